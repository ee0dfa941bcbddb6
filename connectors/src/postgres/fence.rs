//! Keeps a worker that has outlived its attempt from writing old rows over newer ones.
//!
//! The database records the latest epoch of each sink. An attempt raises it before it writes, and
//! each transaction checks it under a lock that raising it waits for. The record is a large object,
//! one for each user, since that is the only thing that any user may create and that outlasts
//! a session.

use std::collections::BTreeMap;

use millrace_runtime::sink::Attempt;
use millrace_runtime::{Error, Result};
use tokio_postgres::{Client, IsolationLevel, Transaction};

use super::Table;

/// The record is found by this.
const COMMENT: &str = "Millrace: the latest attempt of each sink that upserts";
/// Past this number, the sink that was started longest ago is forgotten until its next attempt.
const MAX_SINKS: usize = 1000;

const READ: &str = "SELECT oid, lo_get(oid) FROM pg_largeobject_metadata
    JOIN pg_description ON objoid = oid AND classoid = 'pg_largeobject'::regclass
    WHERE description = $1 AND pg_get_userbyid(lomowner) = current_user";

/// The halves of an advisory lock's key. The second is a lineage, or empty for the record itself.
const LOCK: &str = "hashtext('millrace'), hashtext($1)";

/// A frozen worker would keep its transaction, and so its lock, until the server's timeout.
const END_WRITERS: &str = "SELECT pg_terminate_backend(pid)
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND mode = 'ShareLock' AND objsubid = 2
      AND classid = hashtext('millrace')::oid AND objid = hashtext($1)::oid
      AND datname = current_database() AND usename = current_user";

/// Epochs by lineage.
type Epochs = BTreeMap<String, u64>;

/// Makes `attempt` the only one of its sink that can write.
pub(super) async fn raise(table: &Table, attempt: &Attempt) -> Result<()> {
    let (mut session, failed) = (table.connect().await?, table.cannot("take over the writing to"));
    let (lineage, lock) = (&attempt.lineage, format!("SELECT pg_advisory_xact_lock({LOCK})"));
    let transaction = begin(&mut session.client).await.map_err(failed)?;
    transaction.execute(&lock, &[&""]).await.map_err(failed)?;
    let (old, mut epochs) = check(table, &transaction, attempt).await?;
    epochs.insert(lineage.clone(), attempt.epoch);
    if epochs.len() > MAX_SINKS {
        let others = epochs.iter().filter(|(other, _)| *other != lineage);
        let oldest = others.min_by_key(|(_, epoch)| **epoch).map(|(other, _)| other.clone());
        oldest.and_then(|oldest| epochs.remove(&oldest));
    }
    let record = serde_json::to_vec(&epochs).map_err(|it| Error::Internal(it.to_string()))?;
    let work = async {
        transaction.execute(END_WRITERS, &[lineage]).await?;
        transaction.execute(&lock, &[lineage]).await?;
        let oid = match old {
            Some(oid) => oid,
            None => create(&transaction).await?,
        };
        // Writing in place keeps a reader's snapshot valid. White space covers a longer old record.
        let write = "SELECT lo_put($1, 0, $2::bytea
            || convert_to(repeat(' ', length(lo_get($1)) - length($2::bytea)), 'UTF8'))";
        transaction.execute(write, &[&oid, &record]).await
    };
    work.await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}

async fn create(transaction: &Transaction<'_>) -> Result<u32, tokio_postgres::Error> {
    let oid: u32 = transaction.query_one("SELECT lo_create(0)", &[]).await?.try_get(0)?;
    // `pg_dump` fails on a large object that its user cannot read.
    let describe = format!(
        "COMMENT ON LARGE OBJECT {oid} IS '{COMMENT}'; GRANT SELECT ON LARGE OBJECT {oid} TO PUBLIC"
    );
    transaction.batch_execute(&describe).await.map(|()| oid)
}

/// A transaction that ends before any later attempt writes.
pub(super) async fn enter<'a>(
    table: &Table,
    client: &'a mut Client,
    attempt: &Attempt,
) -> Result<Transaction<'a>> {
    let failed = table.cannot("write to");
    let transaction = begin(client).await.map_err(failed)?;
    let lock = format!("SELECT pg_advisory_xact_lock_shared({LOCK})");
    transaction.execute(&lock, &[&attempt.lineage]).await.map_err(failed)?;
    check(table, &transaction, attempt).await?;
    Ok(transaction)
}

/// At a stricter level, the record would be read as it was before the wait for a lock.
async fn begin(client: &mut Client) -> Result<Transaction<'_>, tokio_postgres::Error> {
    client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await
}

/// The record's id and content, unless a later attempt is in it.
async fn check(
    table: &Table,
    transaction: &Transaction<'_>,
    attempt: &Attempt,
) -> Result<(Option<u32>, Epochs)> {
    let failed = table.cannot("look up the latest attempt for");
    let found = transaction.query_opt(READ, &[&COMMENT]).await.map_err(failed)?;
    let Some(found) = found else { return Ok((None, Epochs::new())) };
    let oid: u32 = found.try_get(0).map_err(failed)?;
    let epochs: Epochs =
        serde_json::from_slice(found.try_get(1).map_err(failed)?).map_err(|_| {
            Error::Invalid(format!(
                "the record of attempts for {} is damaged. Remove it with SELECT lo_unlink({oid})",
                table.shown()
            ))
        })?;
    if epochs.get(&attempt.lineage).is_some_and(|&latest| latest > attempt.epoch) {
        return Err(Error::Invalid(format!(
            "a later run of this job has taken over {}. Stop one of the two; if there is no other \
             run, this host's clock is behind",
            table.shown()
        )));
    }
    Ok((Some(oid), epochs))
}
