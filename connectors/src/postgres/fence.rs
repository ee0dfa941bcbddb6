//! Keeps a worker that has outlived its attempt from writing old rows over newer ones.
//!
//! The database records the latest epoch of each sink. An attempt raises it before it writes, and
//! each transaction checks it under a lock that raising it waits for. A record is a large object,
//! since that is the only thing that any user may create and that outlasts a session. Each user
//! writes its own and reads the others', because a job's user can change between attempts.

use std::collections::BTreeMap;

use millrace_runtime::sink::Attempt;
use millrace_runtime::{Error, Result};
use tokio_postgres::{Client, IsolationLevel, Transaction};

use super::Table;

type Answer<T> = Result<T, tokio_postgres::Error>;

/// Records are found by this.
const COMMENT: &str = "Millrace: the latest attempt of each sink that upserts";
/// Past this number, the sink that was started longest ago is forgotten until its next attempt.
const MAX_SINKS: usize = 1000;

/// Only those who may write the table are believed.
const READ: &str = "SELECT oid, is_own, lo_get(oid) FROM pg_largeobject_metadata
    JOIN pg_description ON objoid = oid AND classoid = 'pg_largeobject'::regclass,
    LATERAL (SELECT pg_get_userbyid(lomowner) = current_user AS is_own) owner
    WHERE description = $1 AND (is_own
      OR has_any_column_privilege(lomowner, $2::text, 'INSERT') AND EXISTS (
        SELECT FROM aclexplode(lomacl) WHERE grantee = 0 AND privilege_type = 'SELECT'))
    ORDER BY oid";

/// The halves of the key of a lineage's advisory lock.
const SINK: &str = "hashtext('millrace'), hashtext($1)";
const LOCK_OWN_RECORD: &str =
    "SELECT pg_advisory_xact_lock(hashtext('millrace user'), hashtext(current_user))";

/// The user's own sessions come first, since a refusal ends the statement.
const END_WRITERS: &str = "SELECT pg_terminate_backend(pid)
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND mode = 'ShareLock' AND objsubid = 2
      AND classid = hashtext('millrace')::oid AND objid = hashtext($1)::oid
      AND datname = current_database()
    ORDER BY usename <> session_user";

/// White space covers the rest of a longer old record.
const WRITE: &str = "SELECT lo_put($1, 0, $2::bytea
    || convert_to(repeat(' ', length(lo_get($1)) - length($2::bytea)), 'UTF8'))";

/// Epochs by lineage.
type Epochs = BTreeMap<String, u64>;

/// The user's record. It has several if it has taken over another user's objects.
#[derive(Default)]
struct Own {
    oid: Option<u32>,
    epochs: Epochs,
}

/// Makes `attempt` the only one of its sink that can write.
pub(super) async fn raise(table: &Table, attempt: &Attempt) -> Result<()> {
    let (mut session, failed) = (table.connect().await?, table.cannot("take over the writing to"));
    let (lineage, relation) = (&attempt.lineage, &session.relation.name);
    let mut transaction = begin(&mut session.client).await.map_err(failed)?;
    // An attempt that is itself outdated must not end its successor's sessions.
    check(table, relation, &transaction, attempt).await?;
    shut_out_writers(&mut transaction, lineage).await.map_err(failed)?;
    transaction.execute(LOCK_OWN_RECORD, &[]).await.map_err(failed)?;
    let Own { oid, mut epochs } = check(table, relation, &transaction, attempt).await?;
    epochs.remove(lineage);
    let mut kept = Vec::from_iter(epochs);
    kept.sort_by_key(|&(_, epoch)| std::cmp::Reverse(epoch));
    kept.truncate(MAX_SINKS - 1);
    let epochs: Epochs = kept.into_iter().chain([(lineage.clone(), attempt.epoch)]).collect();
    let record = serde_json::to_vec(&epochs).map_err(|it| Error::Internal(it.to_string()))?;
    let oid = match oid {
        Some(oid) => oid,
        None => create(&transaction).await.map_err(failed)?,
    };
    transaction.execute(WRITE, &[&oid, &record]).await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}

/// A frozen worker would keep its transaction, and so its lock, until the server's timeout. Where
/// the server does not let its session be ended, that is awaited.
async fn shut_out_writers(transaction: &mut Transaction<'_>, lineage: &str) -> Answer<()> {
    let try_lock = format!("SELECT pg_try_advisory_xact_lock({SINK})");
    if transaction.query_one(&try_lock, &[&lineage]).await?.try_get(0)? {
        return Ok(());
    }
    // A session belongs to the user who logged in. Rolling back restores the role.
    let aside = transaction.transaction().await?;
    aside.batch_execute("SET LOCAL ROLE NONE").await?;
    if let Err(error) = aside.execute(END_WRITERS, &[&lineage]).await {
        let cause = crate::remote::with_causes(&error);
        tracing::warn!("waiting for a transaction of an earlier attempt to end: {cause}");
    }
    aside.rollback().await?;
    let lock = format!("SELECT pg_advisory_xact_lock({SINK})");
    transaction.execute(&lock, &[&lineage]).await.map(drop)
}

async fn create(transaction: &Transaction<'_>) -> Answer<u32> {
    let oid: u32 = transaction.query_one("SELECT lo_create(0)", &[]).await?.try_get(0)?;
    // Other users' attempts read it, and so does `pg_dump`.
    let describe = format!(
        "COMMENT ON LARGE OBJECT {oid} IS '{COMMENT}'; GRANT SELECT ON LARGE OBJECT {oid} TO PUBLIC"
    );
    transaction.batch_execute(&describe).await.map(|()| oid)
}

/// A transaction that ends before any later attempt writes. `relation` is the table's quoted name.
pub(super) async fn enter<'a>(
    table: &Table,
    relation: &str,
    client: &'a mut Client,
    attempt: &Attempt,
) -> Result<Transaction<'a>> {
    let failed = table.cannot("write to");
    let transaction = begin(client).await.map_err(failed)?;
    let lock = format!("SELECT pg_advisory_xact_lock_shared({SINK})");
    transaction.execute(&lock, &[&attempt.lineage]).await.map_err(failed)?;
    check(table, relation, &transaction, attempt).await?;
    Ok(transaction)
}

/// At a stricter level, records would be read as they were before the wait for a lock.
async fn begin(client: &mut Client) -> Answer<Transaction<'_>> {
    client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await
}

/// Fails if any record has a later attempt.
async fn check(
    table: &Table,
    relation: &str,
    transaction: &Transaction<'_>,
    attempt: &Attempt,
) -> Result<Own> {
    let (mut own, failed) = (Own::default(), table.cannot("look up the latest attempt for"));
    for record in transaction.query(READ, &[&COMMENT, &relation]).await.map_err(failed)? {
        // What someone has overwritten fences nobody, and must not stop every user's jobs.
        let epochs: Epochs =
            serde_json::from_slice(record.try_get(2).map_err(failed)?).unwrap_or_default();
        if epochs.get(&attempt.lineage).is_some_and(|&latest| latest > attempt.epoch) {
            return Err(Error::Invalid(format!(
                "a later run of this job has taken over {}. Stop one of the two; if there is no \
                 other run, this host's clock is behind",
                table.shown()
            )));
        }
        if record.try_get(1).map_err(failed)? {
            own.oid.get_or_insert(record.try_get(0).map_err(failed)?);
            for (lineage, epoch) in epochs {
                let latest = own.epochs.entry(lineage).or_default();
                *latest = epoch.max(*latest);
            }
        }
    }
    Ok(own)
}
