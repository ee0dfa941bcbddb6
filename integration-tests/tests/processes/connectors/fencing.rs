//! Writers of several attempts at once, as when a frozen worker wakes after its job has restarted.

use std::sync::Arc;

use futures::executor::block_on;
use millrace_connectors::documents::Encoders;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Result, time};

/// The key `n`, and the `amount` that it gets, or `None` to delete it.
type Change = (i64, Option<i64>);

pub fn encoders() -> Encoders {
    Arc::new(|| {
        Ok(Box::new(|batch, out| {
            for (n, amount) in batch.downcast::<Vec<Change>>()? {
                let object = serde_json::json!({"n": n, "amount": amount});
                out.objects.push(Some(object.to_string().as_bytes()));
                out.deletes.push(amount.is_none());
            }
            Ok(())
        }))
    })
}

/// One that is later than all before it.
pub fn attempt(job: &str) -> Attempt {
    std::thread::sleep(std::time::Duration::from_millis(2));
    Attempt { lineage: job.into(), epoch: time::now().unsigned_abs() }
}

pub struct Writer(Box<dyn SinkWriter>);

impl Writer {
    /// Of two subtasks.
    pub fn start(sink: &impl Sink, attempt: &Attempt) -> [Self; 2] {
        sink.recover(attempt, None).unwrap();
        [0, 1].map(|subtask| Self(sink.open(attempt, subtask).unwrap()))
    }

    pub fn write(&mut self, changes: &[Change]) -> Result<()> {
        self.0.write(Batch::new(changes.to_vec()))?;
        block_on(self.0.drain())
    }
}

/// `rows` gives each `n` with its `amount`, in order. At first that is `(1, 0)` alone.
pub fn old_attempts_are_fenced(sink: &impl Sink, rows: impl Fn() -> Vec<(i64, i64)>) {
    let [mut connected, mut unconnected] = Writer::start(sink, &attempt("job"));
    connected.write(&[(1, Some(1)), (2, Some(1))]).unwrap();
    assert_eq!(rows(), [(1, 1), (2, 1)]);
    let [mut second, _] = Writer::start(sink, &attempt("job"));
    let [mut third, _] = Writer::start(sink, &attempt("job"));
    third.write(&[(1, Some(2)), (2, None), (3, Some(2))]).unwrap();
    third.write(&[(1, Some(3))]).unwrap();
    // The job has even ended.
    drop(third);
    for (writer, change) in
        [(&mut connected, (1, Some(9))), (&mut unconnected, (2, Some(9))), (&mut second, (3, None))]
    {
        let refusal = writer.write(&[change]).unwrap_err().to_string();
        assert!(refusal.contains("later"), "{refusal}");
    }
    assert_eq!(rows(), [(1, 3), (3, 2)]);

    // As a job does that starts afresh, or from a savepoint however old.
    let [mut other, _] = Writer::start(sink, &attempt("other"));
    other.write(&[(1, None), (2, Some(4)), (3, Some(4))]).unwrap();
    assert_eq!(rows(), [(2, 4), (3, 4)]);
}
