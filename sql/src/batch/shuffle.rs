//! Taking changes to the subtasks that own their keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Int64Type, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use millrace_runtime::batch::Batch;
use millrace_runtime::encoding::Reader;
use millrace_runtime::exchange::{Codec, Keyed, Routes, runs_of};
use millrace_runtime::graph::{Edge, Graph, Outlet};
use millrace_runtime::operator::MapBatches;
use millrace_runtime::{Bytes, Error, Result};

use super::{Changes, OrEngineError, columns_at, encode_keys, record_batch, show_columns};

/// `changes` with the columns at `key` as each row's key.
pub fn keyed(changes: Changes, key: &[usize]) -> Result<Keyed<Changes>> {
    let keys = encode_keys(&columns_at(&changes.rows, key), changes.len())?;
    Ok(Keyed { keys, rows: changes })
}

/// An edge that delivers `input` as `Keyed<Changes>` to the owners of the columns at `key`.
/// Without any, all rows go to one subtask. `name` is that of the node that will read it.
pub fn shuffle_by(graph: &mut Graph, name: &str, input: Outlet, key: &[usize]) -> Edge {
    let (key, shown) = (key.to_vec(), key.to_vec());
    let node = graph.stateless(&format!("{name} (keys)"), [input.forward()], move |_| {
        let key = key.clone();
        Ok(MapBatches(move |batch: Batch| Ok(Batch::new(keyed(batch.downcast()?, &key)?))))
    });
    node.by_key(ChangesCodec).showing_keys(move |keyed: &Keyed<Changes>, row| {
        show_columns(&keyed.rows.rows, shown.iter().copied(), row)
    })
}

/// Sends [`Changes`] as Arrow IPC, with their kinds and carried watermarks as last columns. Two
/// leading bytes say which of those there are.
#[derive(Debug, Clone, Copy, Default)]
pub struct ChangesCodec;

impl Codec for ChangesCodec {
    type Rows = Changes;

    fn scatter(&self, changes: Changes, routes: &Routes) -> Result<Vec<Changes>> {
        routes.picks.iter().map(|picks| changes.take(picks)).collect()
    }

    fn concat(&self, parts: Vec<Changes>) -> Result<Vec<Changes>> {
        let runs = runs_of(parts, |a, b| a.rows.schema_ref() == b.rows.schema_ref());
        runs.iter().map(|run| Changes::concat(run)).collect()
    }

    fn encode(&self, changes: &Changes, out: &mut Vec<u8>) -> Result<()> {
        let Changes { rows, retracted, carried } = changes.clone();
        out.extend([u8::from(retracted.is_some()), u8::from(carried.is_some())]);
        let (schema, mut columns, len) = rows.into_parts();
        let mut fields = schema.fields().to_vec();
        let retracted = retracted.map(|mask| Arc::new(BooleanArray::new(mask, None)) as ArrayRef);
        let carried = carried.map(|times| Arc::new(Int64Array::new(times, None)) as ArrayRef);
        for extra in retracted.into_iter().chain(carried) {
            fields.push(Arc::new(Field::new("", extra.data_type().clone(), false)));
            columns.push(extra);
        }
        let rows = record_batch(Arc::new(Schema::new(fields)), columns, len)?;
        let mut writer = StreamWriter::try_new(out, rows.schema_ref()).or_engine()?;
        writer.write(&rows).and_then(|()| writer.finish()).or_engine()
    }

    fn decode(&self, bytes: Bytes) -> Result<Changes> {
        let malformed = || Error::Internal("a peer sent a malformed batch".into());
        let mut reader = Reader::new(&bytes);
        let [has_retracted, has_carried] = reader.array()?.map(|flag| flag != 0);
        // Columns stay in the message, unless they must be aligned.
        let mut message = Buffer::from(bytes.slice_ref(reader.rest()));
        let rows = StreamDecoder::new().decode(&mut message).or_engine()?;
        let (schema, mut columns, len) = rows.ok_or_else(malformed)?.into_parts();
        let carried = has_carried.then(|| {
            let pop = columns.pop().ok_or_else(malformed)?;
            pop.as_primitive_opt::<Int64Type>().map(|it| it.values().clone()).ok_or_else(malformed)
        });
        let retracted = has_retracted.then(|| {
            let pop = columns.pop().ok_or_else(malformed)?;
            pop.as_boolean_opt().map(|it| it.values().clone()).ok_or_else(malformed)
        });
        let schema = Arc::new(Schema::new(&schema.fields()[..columns.len()]));
        Ok(Changes {
            rows: record_batch(schema, columns, len)?,
            retracted: retracted.transpose()?,
            carried: carried.transpose()?,
        })
    }
}
