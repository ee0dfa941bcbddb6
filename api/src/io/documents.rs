//! Typed rows as the JSON objects that databases take and give.

use std::sync::Arc;

use millrace_connectors::documents::{Documents, Encoders, Reading};
use millrace_connectors::messages::Unpacked;
use millrace_connectors::typed;
use millrace_runtime::batch::Batch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Data, Job};

/// Tells the rows that delete their key.
pub(super) type Deletes<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;

pub(super) fn reading<T: Data + DeserializeOwned>(rows_per_second: Option<u64>) -> Reading {
    let decoders = || {
        let mut decoder = typed::Reading::<T>::json().messages();
        let decode = move |objects: &[Option<&[u8]>]| {
            let Unpacked { rows, origins, bad } = decoder.decode(objects)?;
            Ok(Unpacked { rows: Batch::new(rows), origins, bad })
        };
        Ok(Box::new(decode) as _)
    };
    Reading { fields: None, decoders: Box::new(decoders), rows_per_second }
}

pub(super) fn encoders<T: Data + Serialize>(
    job: &Job,
    key: &[String],
    deletes: Option<Deletes<T>>,
) -> Encoders {
    if deletes.is_some() && key.is_empty() {
        job.refuse("a sink can delete only by a key. Call `key` as well as `delete_if`".into());
    }
    Arc::new(move || {
        let (mut encoder, deletes) = (typed::Writing::<T>::json().messages(), deletes.clone());
        Ok(Box::new(move |batch, out: &mut Documents| {
            let rows: Vec<T> = batch.downcast()?;
            out.deletes.extend(rows.iter().map(|row| deletes.as_ref().is_some_and(|it| it(row))));
            encoder.encode(&rows, &mut out.objects)
        }))
    })
}
