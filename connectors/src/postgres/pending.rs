//! Appending exactly once.
//!
//! Rows wait in the table `millrace_pending`, under the name of their stretch between two barriers.
//! A checkpoint stores that name. Committing moves the rows in one transaction, so a second commit
//! finds nothing.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Prepared, SinkWriter};
use parking_lot::Mutex;

use super::Table;
use super::session::Session;
use super::writer::Statements;

fn waiting_room(session: &Session) -> String {
    format!("{}.millrace_pending", session.relation.schema)
}

/// The stretch that a writer is in. Its queue is empty whenever the next one begins.
#[derive(Clone)]
pub(super) struct Stretch(Arc<Mutex<Progress>>);

struct Progress {
    writer: String,
    number: u64,
    /// How many requests of this stretch are stored.
    parts: i64,
}

impl Progress {
    fn name(&self) -> String {
        format!("{}-{}", self.writer, self.number)
    }
}

impl Stretch {
    pub fn first(attempt: &Attempt, subtask: usize) -> Self {
        // A job that is started afresh must not reuse a name, whatever its epoch.
        let random = uuid::Uuid::new_v4().simple();
        let writer = format!("{}-{}-{subtask}-{random}", attempt.lineage, attempt.epoch);
        Self(Arc::new(Mutex::new(Progress { writer, number: 0, parts: 0 })))
    }

    pub fn around(self, queue: Box<dyn SinkWriter>) -> Box<dyn SinkWriter> {
        Box::new(Staging { stretch: self, queue })
    }

    /// Storing the same part again, after an answer was lost, changes nothing.
    pub async fn store(
        &self,
        table: &Table,
        session: &Session,
        fields: &[String],
        rows: &str,
    ) -> Result<()> {
        let (name, part) = {
            let progress = self.0.lock();
            (progress.name(), progress.parts)
        };
        let room = waiting_room(session);
        let insert = format!("INSERT INTO {room} VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let stored = session.client.execute(&insert, &[&name, &part, &fields, &rows]).await;
        stored.map_err(table.cannot("keep rows for"))?;
        self.0.lock().parts += 1;
        Ok(())
    }
}

struct Staging {
    stretch: Stretch,
    queue: Box<dyn SinkWriter>,
}

impl SinkWriter for Staging {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.queue.write(batch)
    }

    fn ready(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.queue.ready()
    }

    fn drain(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.queue.drain()
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        let mut progress = self.stretch.0.lock();
        let pending =
            (std::mem::take(&mut progress.parts) > 0).then(|| progress.name().into_bytes());
        progress.number += 1;
        Ok(pending.map(|pending| Prepared { pending, make_durable: Box::new(|| Ok(())) }))
    }
}

/// Moves the rows of these stretches into the table.
pub(super) async fn publish(table: &Table, stretches: &[Vec<u8>]) -> Result<()> {
    let (mut session, failed) = (table.connect().await?, table.cannot("write to"));
    let room = waiting_room(&session);
    let take_part = format!(
        "DELETE FROM {room} WHERE stretch = $1
         AND part = (SELECT min(part) FROM {room} WHERE stretch = $1) RETURNING fields, rows"
    );
    let transaction = session.client.transaction().await.map_err(failed)?;
    for name in stretches.iter().map(|name| String::from_utf8_lossy(name)) {
        // Whoever else is moving this stretch may yet roll back, so its outcome is awaited.
        let lock = format!("SELECT FROM {room} WHERE stretch = $1 ORDER BY part FOR UPDATE");
        transaction.execute(&lock, &[&name]).await.map_err(failed)?;
        while let Some(part) = transaction.query_opt(&take_part, &[&name]).await.map_err(failed)? {
            let fields: Vec<String> = part.try_get(0).map_err(failed)?;
            let statements = Statements::new(table, &session.relation, &fields)?;
            let rows = part.try_get(1).map_err(failed)?;
            statements.run(&transaction, rows, &[]).await.map_err(failed)?;
        }
    }
    transaction.commit().await.map_err(failed)
}

/// Creates the waiting room, or clears it of what earlier attempts have left.
pub(super) async fn clear(table: &Table, attempt: &Attempt) -> Result<()> {
    let (mut session, failed) = (table.connect().await?, table.cannot("keep rows for"));
    let room = waiting_room(&session);
    let transaction = session.client.transaction().await.map_err(failed)?;
    let work = async {
        // Two jobs must not create it at once, and `IF NOT EXISTS` would need the right to create.
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[&room]).await?;
        if transaction.query_one("SELECT to_regclass($1) IS NULL", &[&room]).await?.try_get(0)? {
            let columns = "stretch text, part bigint, fields text[], rows text";
            let create = format!("CREATE TABLE {room} ({columns}, PRIMARY KEY (stretch, part))");
            transaction.batch_execute(&create).await?;
        }
        // A worker of an earlier attempt that wakes up late must leave newer rows alone.
        let delete = format!(
            "DELETE FROM {room} WHERE split_part(stretch, '-', 1) = $1
             AND split_part(stretch, '-', 2)::numeric < $2::text::numeric"
        );
        transaction.execute(&delete, &[&attempt.lineage, &attempt.epoch.to_string()]).await
    };
    work.await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}
