//! What the tests of files share.

mod follow;
mod sink;
mod source;

use std::sync::Arc;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::source::{Listing, Read, Source, SplitReader};
use millrace_runtime::{BadRow, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path as Key;
use tempfile::TempDir;

use super::place::Kind;
use super::s3::Bucket;
use super::*;
use crate::format::converting;
use crate::remote;
use crate::typed::Reading;

/// A place that is gone after the test.
pub struct Folder(Place, Option<TempDir>);

impl Folder {
    pub fn on_disk() -> Self {
        let root = tempfile::Builder::new().prefix(".[a]").tempdir().unwrap();
        Self(Place(Kind::Local(root.path().into())), Some(root))
    }

    pub fn in_bucket() -> Self {
        Self(Place(Kind::S3(Bucket::in_memory(), "data".into())), None)
    }

    pub fn place(&self) -> Place {
        self.0.clone()
    }

    fn within(&self, name: &str) -> Place {
        Place(match &self.0.0 {
            Kind::S3(bucket, key) => {
                Kind::S3(bucket.clone(), Key::parse(format!("{key}/{name}")).unwrap())
            }
            _ => Kind::Local(self.1.as_ref().unwrap().path().join(name)),
        })
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let content = content.as_ref();
        match &self.within(name).0 {
            Kind::S3(bucket, key) => {
                let put = bucket.call("write", key, |store| async move {
                    store.put(key, content.to_vec().into()).await
                });
                remote::block_on(put).unwrap();
            }
            Kind::Local(path) => {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, content).unwrap();
            }
            Kind::Standard => unreachable!(),
        }
    }

    pub fn sink(&self, layout: Layout) -> FileSink {
        FileSink {
            place: self.place(),
            extension: "txt",
            layout,
            partition: None,
            rolling: Rolling::default(),
        }
    }
}

fn source<T: Clone + Send + 'static>(
    place: Place,
    options: ReadOptions,
    format: Reading<T>,
) -> FileSource {
    FileSource::new(place, options, move |_| {
        Ok(Contents::Text(converting(format.decoder(), |rows| Ok(Batch::new(rows)))))
    })
}

fn attempt(epoch: u64) -> Attempt {
    Attempt { lineage: "job".into(), epoch }
}

/// What a barrier leaves for its checkpoint.
fn prepare(writer: &mut dyn SinkWriter) -> Option<Vec<u8>> {
    let prepared = writer.prepare().unwrap()?;
    (prepared.make_durable)().unwrap();
    Some(prepared.pending)
}

pub fn write_all<T: Clone + Send + 'static>(
    sink: FileSink,
    batches: impl IntoIterator<Item = Vec<T>>,
) {
    let sink: Arc<dyn Sink> = sink.build().unwrap();
    sink.recover(&attempt(1), None).unwrap();
    let mut writer = sink.open(&attempt(1), 0).unwrap();
    batches.into_iter().for_each(|rows| writer.write(Batch::new(rows)).unwrap());
    writer.finish().unwrap();
    sink.commit(&Vec::from_iter(prepare(&mut *writer))).unwrap();
}

/// The next rows, once the reader has any; `None` at its end.
fn next<T: Clone + Send + 'static>(
    reader: &mut dyn SplitReader,
    max_rows: usize,
) -> Result<Option<Vec<T>>> {
    let started = std::time::Instant::now();
    loop {
        match reader.read(max_rows)? {
            Read::Rows(batch) => return batch.downcast().map(Some),
            Read::Pending(pause) | Read::Idle(pause) => std::thread::sleep(pause / 10),
            Read::End => return Ok(None),
        }
        assert!(started.elapsed().as_secs() < 60, "no rows come");
    }
}

/// All good and bad rows, from readers that are restored after each batch.
pub fn drain<T: Clone + Send + 'static>(
    source: &FileSource,
    max_rows: usize,
) -> (Vec<T>, Vec<BadRow>) {
    let (mut rows, mut bad) = (Vec::new(), Vec::new());
    for split in source.splits(&Listing::first(1)).unwrap() {
        let mut reader = source.open(&split.name, None).unwrap();
        while let Some(batch) = next(&mut *reader, max_rows).unwrap() {
            rows.extend(batch);
            bad.extend(reader.bad_rows());
            let position = reader.position().unwrap();
            source.verify(&split.name, &position).unwrap();
            reader = source.open(&split.name, Some(&position)).unwrap();
        }
    }
    (rows, bad)
}
