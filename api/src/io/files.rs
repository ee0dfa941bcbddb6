//! Files on a disk or in S3.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_connectors::files::{
    Compression, DEFAULT_PARTITION, Encoding, FileSink, FileSource, NumberedFiles, Partition,
    Place, ReadOptions, Rolling, S3Options, push_partition_folder,
};
use millrace_connectors::{Conventions, CsvOptions};
use millrace_runtime::batch::Batch;

#[cfg(feature = "avro")]
use super::file_formats::Avro;
#[cfg(feature = "parquet")]
use super::file_formats::Parquet;
use super::file_formats::{Csv, Json, RawLines, Readable, Text, Writable};
use super::{IntoSink, IntoSource};
use crate::error::{EngineError, EngineResult};
use crate::{Data, Job, Stream};

/// Files, as a source or as a sink. A location is a path or an `s3://` URL, or `-` for standard
/// input or output.
///
/// A source reads a file, all files under a folder, or those that match a glob, and then ends. A
/// sink writes to a folder exactly once: a file appears when a checkpoint that covers it has
/// completed.
pub struct Files;

/// Files in the format `F`.
pub struct FileLocation<F> {
    location: String,
    format: F,
    s3: S3Options,
    reading: ReadOptions,
    encoding: Option<String>,
    compression: Option<Compression>,
    rolling: Rolling,
}

impl Files {
    /// JSON values, written one on each line.
    pub fn json<T>(location: impl AsRef<Path>) -> FileLocation<Json<T>> {
        FileLocation::new(location.as_ref())
    }

    /// Delimited text: a struct's fields by name under a header, and otherwise in order.
    pub fn csv<T>(location: impl AsRef<Path>) -> FileLocation<Csv<T>> {
        FileLocation::new(location.as_ref())
    }

    /// Lines of text: read as `String`, and written from anything that is `Display`.
    pub fn text(location: impl AsRef<Path>) -> FileLocation<Text> {
        FileLocation::new(location.as_ref())
    }

    /// Lines of any bytes: read as `Vec<u8>`, and written from anything that is `AsRef<[u8]>`.
    pub fn raw(location: impl AsRef<Path>) -> FileLocation<RawLines> {
        FileLocation::new(location.as_ref())
    }

    /// Avro's container files, with a record's fields found by name.
    #[cfg(feature = "avro")]
    pub fn avro<T>(location: impl AsRef<Path>) -> FileLocation<Avro<T>> {
        FileLocation::new(location.as_ref())
    }

    /// Parquet, with a column for each field. Only those columns are read.
    #[cfg(feature = "parquet")]
    pub fn parquet<T>(location: impl AsRef<Path>) -> FileLocation<Parquet<T>> {
        FileLocation::new(location.as_ref())
    }
}

impl<F> FileLocation<F> {
    fn new(location: &Path) -> Self
    where
        F: Default,
    {
        Self {
            location: location.display().to_string(),
            format: F::default(),
            s3: S3Options::default(),
            reading: ReadOptions::default(),
            encoding: None,
            compression: None,
            rolling: Rolling::default(),
        }
    }

    /// Reaches S3 in this way, and not only as the `AWS_*` variables say.
    pub fn s3(self, s3: S3Options) -> Self {
        Self { s3, ..self }
    }

    /// Reads at most this many rows a second, in total across subtasks.
    pub fn rows_per_second(mut self, rows: u64) -> Self {
        self.reading.rows_per_second = Some(rows);
        self
    }

    /// Looks for new files this often, and never ends.
    pub fn watch(mut self, interval: Duration) -> Self {
        self.reading.monitor_interval = Some(interval);
        self
    }

    /// Waits at the end of each file for more, through rotations too, and never ends.
    pub fn follow(mut self) -> Self {
        self.reading.follow = true;
        self
    }

    /// Says what files such as `app-1.log` are, beside a log `app.log` that is followed.
    pub fn numbered_files(mut self, numbered: NumberedFiles) -> Self {
        self.reading.numbered_files = Some(numbered);
        self
    }

    /// Reads text in this encoding, such as `windows-1252` or `utf-16`.
    pub fn encoding(self, name: &str) -> Self {
        Self { encoding: Some(name.to_owned()), ..self }
    }

    /// Compresses what is written. What is read shows its compression itself.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Closes a file at this size, and not at 128 MiB.
    pub fn roll_at_bytes(mut self, size: usize) -> Self {
        self.rolling.size = size;
        self
    }

    /// Closes a file at this age, and not at each checkpoint.
    pub fn roll_every(mut self, interval: Duration) -> Self {
        self.rolling.interval = Some(interval);
        self
    }

    /// Closes a file that has had no rows for this long, and not at each checkpoint.
    pub fn roll_when_idle(mut self, pause: Duration) -> Self {
        self.rolling.inactivity = Some(pause);
        self
    }

    /// Writes each row under a folder `name=VALUE`. Any text stays one folder's name.
    pub fn partition_by<T, V: Display>(
        self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> PartitionedFiles<F, T> {
        PartitionedFiles { files: self, levels: Vec::new() }.partition_by(name, value)
    }

    fn source<T>(self) -> EngineResult<(String, FileSource)>
    where
        F: Readable<T>,
    {
        let (place, mut reading) = (Place::new(&self.location, self.s3)?, self.reading);
        if let Some(name) = &self.encoding {
            let unknown = || EngineError::Invalid(format!("there is no encoding `{name}`"));
            reading.encoding =
                Some(Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(unknown)?);
        }
        reading.check(&place)?;
        let (layout, contents) = (format!("files at {place}"), self.format.contents()?);
        Ok((layout, FileSource::new(place, reading, move |_| Ok(contents()))))
    }

    fn write<T: Data>(self, stream: Stream<T>, name: &str, partition: Option<Partition>)
    where
        F: Writable<T>,
    {
        let sink = Place::new(&self.location, self.s3).and_then(|place| {
            let layout = self.format.layout(self.compression)?;
            FileSink { place, extension: F::EXTENSION, layout, partition, rolling: self.rolling }
                .build()
        });
        if let Some(sink) = stream.job.check(sink) {
            let input = stream.values(name).forward();
            stream.job.graph(|graph| graph.sink(name, input, sink));
        }
    }
}

impl<T> FileLocation<Json<T>> {
    /// Settles the spellings that could mean two things.
    pub fn conventions(mut self, conventions: Conventions) -> Self {
        self.format.conventions = conventions;
        self
    }
}

impl<T> FileLocation<Csv<T>> {
    /// Reads or writes this dialect.
    pub fn options(mut self, options: CsvOptions) -> Self {
        self.format.options = options;
        self
    }
}

impl<T: Data, F: Readable<T>> IntoSource<T> for FileLocation<F> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        let is_bounded = self.reading.is_bounded();
        match job.check(self.source()) {
            Some((layout, source)) => {
                Stream::read(job, name, &layout, Arc::new(source), is_bounded)
            }
            None => Stream::refused(job, name),
        }
    }
}

impl<T: Data, F: Writable<T>> IntoSink<T> for FileLocation<F> {
    fn consume(self, stream: Stream<T>, name: &str) {
        self.write(stream, name, None);
    }
}

type Level<T> = (String, Box<dyn Fn(&T) -> String + Send + Sync>);

/// Files in a folder for each value of something.
pub struct PartitionedFiles<F, T> {
    files: FileLocation<F>,
    levels: Vec<Level<T>>,
}

impl<F, T> PartitionedFiles<F, T> {
    /// Adds a level of folders inside the last.
    pub fn partition_by<V: Display>(
        mut self,
        name: &str,
        value: impl Fn(&T) -> V + Send + Sync + 'static,
    ) -> Self {
        self.levels.push((name.to_owned(), Box::new(move |row| value(row).to_string())));
        self
    }
}

impl<T: Data, F: Writable<T>> IntoSink<T> for PartitionedFiles<F, T> {
    fn consume(self, stream: Stream<T>, name: &str) {
        let Self { files, levels } = self;
        if let Some((hidden, _)) = levels.iter().find(|(name, _)| name.starts_with(['.', '_'])) {
            stream.job.refuse(format!(
                "the folders of the partition `{hidden}` would be hidden. Rename it"
            ));
        }
        let divide = move |batch: Batch| {
            let mut folders = BTreeMap::<_, Vec<T>>::new();
            for row in batch.downcast::<Vec<T>>()? {
                let mut folder = Vec::new();
                for (name, value) in &levels {
                    let value = Some(value(&row)).filter(|value| !value.is_empty());
                    push_partition_folder(
                        name,
                        value.as_deref().unwrap_or(DEFAULT_PARTITION).as_bytes(),
                        &mut folder,
                    );
                }
                folders.entry(folder).or_default().push(row);
            }
            let part = |(folder, rows): (Vec<u8>, _)| {
                (String::from_utf8_lossy(&folder).into_owned(), Batch::new(rows))
            };
            Ok(folders.into_iter().map(part).collect())
        };
        files.write(stream, name, Some(Box::new(divide)));
    }
}
