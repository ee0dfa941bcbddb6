//! The statements that write rows.

use millrace_runtime::{Error, Result};
use tokio_postgres::Transaction;

use super::Table;
use super::catalog::{Purpose, Relation, list, quoted, rows_of_parameter};

/// Both take a JSON array of rows. With a key, they also take whether each row deletes.
pub(super) struct Statements {
    insert: String,
    delete: Option<String>,
}

impl Statements {
    /// For rows with the fields `names`.
    pub fn new(table: &Table, relation: &Relation, names: &[String]) -> Result<Self> {
        let fields = relation.fields(names)?;
        let column = |index: usize| quoted(&fields[index].column.name);
        let value = |index: usize| format!("r.c{index}");
        let (target, rows) = (&relation.name, rows_of_parameter(&fields, Purpose::Storing));
        let insert = format!(
            "INSERT INTO {target} ({}) OVERRIDING SYSTEM VALUE SELECT {}",
            list((0..fields.len()).map(column), ", "),
            list((0..fields.len()).map(value), ", ")
        );
        if table.key.is_empty() {
            return Ok(Self { insert: format!("{insert} FROM ({rows}) r"), delete: None });
        }
        let key = table.key.iter().map(|part| {
            names.iter().position(|name| name == part).ok_or_else(|| {
                Error::Invalid(format!("the rows for {} lack the key `{part}`", table.shown()))
            })
        });
        let key = key.collect::<Result<Vec<_>>>()?;
        let each_part = || key.iter().copied();
        // The server picks each key's last row, since only it knows which keys are equal. Sorted
        // keys also keep concurrent writers from deadlocking.
        let values = list(each_part().map(value), ", ");
        let last = format!(
            "(SELECT DISTINCT ON ({values}) r.*, ($2::boolean[])[r.place] AS deletes
              FROM ({rows}) r ORDER BY {values}, r.place DESC) r"
        );
        let others = (0..fields.len()).filter(|index| !key.contains(index)).map(column);
        let update = match list(others.map(|it| format!("{it} = excluded.{it}")), ", ") {
            assignments if assignments.is_empty() => "NOTHING".into(),
            assignments => format!("UPDATE SET {assignments}"),
        };
        let same_key = each_part().map(|part| format!("t.{} = {}", column(part), value(part)));
        Ok(Self {
            insert: format!(
                "{insert} FROM {last} WHERE NOT r.deletes ON CONFLICT ({}) DO {update}",
                list(each_part().map(column), ", ")
            ),
            delete: Some(format!(
                "DELETE FROM {target} t USING {last} WHERE r.deletes AND {}",
                list(same_key, " AND ")
            )),
        })
    }

    pub async fn run(
        &self,
        transaction: &Transaction<'_>,
        rows: &str,
        deletes: &[bool],
    ) -> Result<(), tokio_postgres::Error> {
        let Some(delete) = &self.delete else {
            return transaction.execute(&self.insert, &[&rows]).await.map(drop);
        };
        // Deleting first frees values that another unique index would not let two rows share.
        if deletes.contains(&true) {
            transaction.execute(delete, &[&rows, &deletes]).await?;
        }
        transaction.execute(&self.insert, &[&rows, &deletes]).await.map(drop)
    }
}
