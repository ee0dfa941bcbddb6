//! The options of the `filesystem` connector, under Flink's names where it has them.

use std::time::Duration;

use millrace_connectors::columnar::Format;
use millrace_connectors::files::{
    Compression, Encoding, NumberedFiles, Place, ReadOptions, Rolling, S3Options,
};
use millrace_connectors::parquet::Codec;
use millrace_runtime::settings::{parse_bytes, parse_duration};

use crate::tables::options::Options;
use crate::tables::{TableError, format};

/// What the files hold.
#[derive(Debug)]
pub(super) enum FileFormat {
    /// Streams of rows, which are read whatever their compression.
    Text(Format, Option<Compression>),
    Parquet(Codec),
}

pub(super) fn place(options: &mut Options) -> Result<Place, TableError> {
    let path = options
        .text("path")
        .ok_or_else(|| options.missing("path", "a file, a folder or a glob"))?;
    // Requests always are in path style.
    options.without_effect(&["s3.path.style.access"]);
    let s3 = S3Options {
        endpoint: options.text("s3.endpoint").map(str::to_owned),
        region: options.text("s3.region").map(str::to_owned),
        credentials: match (options.secret("s3.access-key"), options.secret("s3.secret-key")) {
            (Some(_), None) => {
                return Err(options.missing("s3.secret-key", "the access key's secret"));
            }
            (None, Some(_)) => return Err(options.missing("s3.access-key", "the access key's id")),
            (id, secret) => id.zip(secret),
        },
    };
    Place::new(path, s3).map_err(|error| TableError::in_option("path", error.to_string()))
}

fn duration(options: &mut Options, key: &str) -> Result<Option<Duration>, TableError> {
    options.parsed(key, "a duration above zero, such as '10 s'", |text| {
        parse_duration(text).filter(|duration| !duration.is_zero())
    })
}

pub(super) fn encoding(options: &mut Options) -> Result<Option<&'static Encoding>, TableError> {
    options.parsed("encoding", "the name of one, such as 'windows-1252' or 'utf-16'", |label| {
        Encoding::for_label_no_replacement(label.as_bytes())
    })
}

pub(super) fn reading(options: &mut Options) -> Result<ReadOptions, TableError> {
    options.unsupported("source.path.regex-pattern", "write a glob as the 'path'")?;
    options.without_effect(&["source.report-statistics"]);
    Ok(ReadOptions {
        rows_per_second: options.count("rows-per-second", 1)?,
        monitor_interval: duration(options, "source.monitor-interval")?,
        follow: options.is_on("source.follow")?,
        numbered_files: options.choice("source.numbered-files", &["rotated", "separate"])?.map(
            |it| if it == "rotated" { NumberedFiles::Rotated } else { NumberedFiles::Separate },
        ),
        // UTF-8 is checked row by row, where a decoder would replace what it cannot read.
        encoding: encoding(options)?.filter(|encoding| encoding.name() != "UTF-8"),
    })
}

pub(super) fn rolling(options: &mut Options) -> Result<Rolling, TableError> {
    options.unsupported(
        "sink.partition-commit.policy.kind",
        "files are committed at checkpoints, with no marker",
    )?;
    options.without_effect(&[
        "auto-compaction",
        "compaction.file-size",
        "partition.time-extractor.kind",
        "partition.time-extractor.timestamp-formatter",
        "partition.time-extractor.timestamp-pattern",
        "sink.partition-commit.delay",
        "sink.partition-commit.trigger",
        "sink.partition-commit.watermark-time-zone",
        "sink.rolling-policy.check-interval",
        "sink.shuffle-by-partition.enable",
    ]);
    let size =
        options.parsed("sink.rolling-policy.file-size", "a size such as '128MB'", |text| {
            parse_bytes(text).filter(|&size| size > 0)
        })?;
    Ok(Rolling {
        size: size.unwrap_or(Rolling::default().size),
        interval: duration(options, "sink.rolling-policy.rollover-interval")?,
        inactivity: duration(options, "sink.rolling-policy.inactivity-interval")?,
    })
}

pub(super) fn file_format(options: &mut Options) -> Result<FileFormat, TableError> {
    let name = options.required_choice("format", &[&format::NAMES[..], &["parquet"]].concat())?;
    if name == "parquet" {
        return parquet(options).map(FileFormat::Parquet);
    }
    let compression = match options.choice("compression", &["none", "gzip", "zstd"])? {
        Some("gzip") => Some(Compression::Gzip),
        Some("zstd") => Some(Compression::Zstd),
        _ => None,
    };
    Ok(FileFormat::Text(format::from_options(options, "")?, compression))
}

fn parquet(options: &mut Options) -> Result<Codec, TableError> {
    // Each timestamp says itself whether it is an instant, and is written in 64 bits.
    options.without_effect(&[
        "parquet.batch-size",
        "parquet.block.size",
        "parquet.enable.dictionary",
        "parquet.page.size",
        "parquet.timestamp.time.unit",
        "parquet.utc-timezone",
        "parquet.write.int64.timestamp",
    ]);
    let codecs = ["SNAPPY", "UNCOMPRESSED", "GZIP", "ZSTD", "LZ4_RAW"];
    Ok(match options.choice("parquet.compression", &codecs)? {
        Some("UNCOMPRESSED") => Codec::Uncompressed,
        Some("GZIP") => Codec::Gzip,
        Some("ZSTD") => Codec::Zstd,
        Some("LZ4_RAW") => Codec::Lz4,
        _ => Codec::Snappy,
    })
}
