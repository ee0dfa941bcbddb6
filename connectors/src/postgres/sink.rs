//! Writes rows in transactions, each of which takes all that has gathered.

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};
use millrace_runtime::{Error, Result, async_trait};

use super::pending::{self, Stretch};
use super::session::Session;
use super::writer::Statements;
use super::{Table, fence};
use crate::documents::{self, Documents, Encode, Encoders};
use crate::remote::{self, Deliver};

const REQUEST_BYTES: usize = 2 << 20;

/// How rows get into a table.
#[derive(Clone)]
pub struct Writing {
    /// The rows' fields, or `None` to learn them from the rows.
    pub fields: Option<Vec<String>>,
    /// Writes them.
    pub encoders: Encoders,
    /// Whether rows without a key are appended exactly once, by way of another table.
    pub is_exact: bool,
}

impl Table {
    /// A sink that upserts and deletes by the table's key, or appends if it has none.
    pub fn sink(&self, writing: Writing) -> impl Sink + use<> {
        let is_exact = writing.is_exact && self.key.is_empty();
        TableSink { table: self.clone(), writing: Writing { is_exact, ..writing } }
    }
}

struct TableSink {
    table: Table,
    writing: Writing,
}

impl TableSink {
    /// Finds a missing table, column or unique index before any row is read.
    async fn check(&self, attempt: &Attempt) -> Result<()> {
        let mut session = self.table.connect().await?;
        match &self.writing.fields {
            Some(fields) => write(&self.table, &mut session, attempt, fields, "[]", &[]).await,
            None => Ok(()),
        }
    }
}

impl Sink for TableSink {
    fn destination(&self) -> Option<String> {
        Some(self.table.shown())
    }

    fn recover(&self, attempt: &Attempt, restored: Option<&[Vec<u8>]>) -> Result<()> {
        if !self.table.key.is_empty() {
            remote::block_on(remote::persist(|| fence::raise(&self.table, attempt)))?;
        }
        remote::block_on(remote::persist(|| self.check(attempt)))?;
        self.commit(restored.unwrap_or_default())?;
        match self.writing.is_exact {
            true => remote::block_on(remote::persist(|| pending::clear(&self.table, attempt))),
            false => Ok(()),
        }
    }

    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        let stretch = self.writing.is_exact.then(|| Stretch::first(attempt, subtask));
        let writer = remote::queued(Requests {
            table: self.table.clone(),
            attempt: attempt.clone(),
            encode: (self.writing.encoders)()?,
            learns_fields: self.writing.fields.is_none(),
            fields: self.writing.fields.clone().unwrap_or_default(),
            rows: Documents::default(),
            session: None,
            stretch: stretch.clone(),
        })?;
        Ok(match stretch {
            Some(stretch) => stretch.around(writer),
            None => writer,
        })
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        if pending.is_empty() {
            return Ok(());
        }
        remote::block_on(remote::persist(|| pending::publish(&self.table, pending)))
    }
}

struct Requests {
    table: Table,
    attempt: Attempt,
    encode: Encode,
    learns_fields: bool,
    fields: Vec<String>,
    rows: Documents,
    session: Option<Session>,
    stretch: Option<Stretch>,
}

#[async_trait]
impl Deliver for Requests {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let before = self.rows.deletes.len();
        (self.encode)(batch, &mut self.rows)?;
        if self.learns_fields {
            for (object, _) in self.rows.iter().skip(before) {
                for name in documents::fields(object)?.into_keys() {
                    if !self.fields.iter().any(|known| *known == name.0) {
                        self.fields.push(name.0.into_owned());
                    }
                }
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.rows.objects.byte_len() >= REQUEST_BYTES
    }

    async fn send(&mut self) -> Result<()> {
        if self.rows.deletes.is_empty() {
            return Ok(());
        }
        // After a failure the session is dropped, whatever state it was left in.
        let mut session = match self.session.take() {
            Some(session) if !session.client.is_closed() => session,
            _ => self.table.connect().await?,
        };
        let rows = json_array(self.rows.iter().map(|(object, _)| object))?;
        match &self.stretch {
            Some(stretch) => stretch.store(&self.table, &session, &self.fields, &rows).await?,
            None => {
                let Self { table, attempt, fields, rows: Documents { deletes, .. }, .. } = &*self;
                write(table, &mut session, attempt, fields, &rows, deletes).await?
            }
        }
        self.rows.clear();
        self.session = Some(session);
        Ok(())
    }
}

/// The transaction keeps a statement whose client has died from taking effect behind a restart.
async fn write(
    table: &Table,
    session: &mut Session,
    attempt: &Attempt,
    fields: &[String],
    rows: &str,
    deletes: &[bool],
) -> Result<()> {
    let failed = table.cannot("write to");
    let statements = Statements::new(table, &session.relation, fields)?;
    let transaction = match table.key.is_empty() {
        true => session.client.transaction().await.map_err(failed)?,
        false => fence::enter(table, &session.relation.name, &mut session.client, attempt).await?,
    };
    statements.run(&transaction, rows, deletes).await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}

pub(super) fn json_array<'a>(objects: impl Iterator<Item = &'a [u8]>) -> Result<String> {
    let array = [b"[", &objects.collect::<Vec<_>>().join(&b',')[..], b"]"].concat();
    String::from_utf8(array).map_err(|_| Error::Internal("a row's JSON is not UTF-8".into()))
}
