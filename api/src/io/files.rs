//! Files with a row on each line.

use std::fmt::Display;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_connectors::files::{self, FileSink};
use millrace_connectors::format::{Encoders, converting};
use millrace_connectors::typed::{Reading, Writing};
use millrace_runtime::batch::Batch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{IntoSink, IntoSource};
use crate::{Data, Job, Stream};

/// Files, as a source or as a sink.
///
/// A source reads a file, all files under a folder, or those that match a glob, and then ends. A
/// sink writes to a folder exactly once: a file's name starts with `.` until the checkpoint that
/// covers it has completed.
pub struct Files;

/// The format of [`Files::json`].
pub struct Json<T>(PhantomData<fn() -> T>);

/// The format of [`Files::text`].
pub struct Text;

/// Files in the format `F`.
pub struct FileLocation<F> {
    location: String,
    rows_per_second: Option<u64>,
    format: PhantomData<F>,
}

impl Files {
    /// A JSON value on each line. Blank lines are skipped.
    pub fn json<T>(location: impl AsRef<Path>) -> FileLocation<Json<T>> {
        FileLocation::new(location.as_ref())
    }

    /// Lines of UTF-8 text: read as `String`, and written from anything that is `Display`.
    pub fn text(location: impl AsRef<Path>) -> FileLocation<Text> {
        FileLocation::new(location.as_ref())
    }
}

impl<F> FileLocation<F> {
    fn new(location: &Path) -> Self {
        Self {
            location: location.display().to_string(),
            rows_per_second: None,
            format: PhantomData,
        }
    }

    /// Reads at most this many rows a second, in total across subtasks.
    pub fn rows_per_second(self, rows: u64) -> Self {
        Self { rows_per_second: Some(rows), ..self }
    }

    fn resolve(&self, job: &Job) -> PathBuf {
        job.check(files::resolve(&self.location)).unwrap_or_default()
    }

    fn read<T: Data>(self, job: &Job, name: &str, read: Reading<T>) -> Stream<T> {
        let location = self.resolve(job);
        let layout = format!("files at {}", location.display());
        let decoders: files::Decoders =
            Box::new(move |_| Ok(converting(read.decoder(), |rows| Ok(Batch::new(rows)))));
        let source =
            files::FileSource { location, rows_per_second: self.rows_per_second, decoders };
        Stream::read(job, name, &layout, Arc::new(source), true)
    }

    fn write<T: Data>(
        self,
        stream: Stream<T>,
        name: &str,
        extension: &'static str,
        encoders: Encoders,
    ) {
        let folder = self.resolve(&stream.job);
        stream.write(name, FileSink { folder, extension, encoders, partition: None });
    }
}

impl<T: Data + DeserializeOwned> IntoSource<T> for FileLocation<Json<T>> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<T> {
        self.read(job, name, Reading::json())
    }
}

impl IntoSource<String> for FileLocation<Text> {
    fn into_stream(self, job: &Job, name: &str) -> Stream<String> {
        self.read(job, name, Reading::text())
    }
}

impl<T: Data + Serialize> IntoSink<T> for FileLocation<Json<T>> {
    fn consume(self, stream: Stream<T>, name: &str) {
        self.write(stream, name, "json", Writing::<T>::json().encoders());
    }
}

impl<T: Data + Display> IntoSink<T> for FileLocation<Text> {
    fn consume(self, stream: Stream<T>, name: &str) {
        self.write(stream, name, "txt", Writing::<T>::text().encoders());
    }
}
