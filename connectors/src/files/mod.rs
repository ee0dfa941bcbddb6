//! Files on a disk or in S3, and standard input and output: a source, and an exactly-once sink.

mod compression;
mod listing;
mod place;
mod s3;
mod sink;
mod source;
#[cfg(test)]
pub(crate) mod tests;

pub use compression::Compression;
pub use encoding_rs::Encoding;
pub use place::{Entry, Place};
pub use s3::S3Options;
pub use sink::{
    DEFAULT_PARTITION, FileSink, Layout, Partition, Rolling, WholeFile, push_partition_folder,
};
pub use source::{Contents, FileSource, MAX_ROW_BYTES, NumberedFiles, ReadOptions, read_text};
