//! Reads a table in an order that lets it go on after any row.

use std::sync::Arc;

use futures::TryStreamExt;
use millrace_runtime::source::Source;
use millrace_runtime::{Error, Result, async_trait};

use super::Table;
use super::catalog::{Relation, list, quoted};
use crate::documents::{self, Feed, Reading, Scan};

/// Ranges of a whole-number column, which are read side by side.
#[derive(Debug, Clone)]
pub struct Partitions {
    /// The column.
    pub column: String,
    /// Rows outside of this range are not read.
    pub range: std::ops::RangeInclusive<i64>,
    /// Into how many parts the range is cut.
    pub count: u16,
}

impl Table {
    /// A source that reads the table once.
    pub fn source(&self, partitions: Option<Partitions>, reading: Reading) -> Arc<dyn Source> {
        let fields = reading.fields.clone();
        documents::source(TableScan { table: self.clone(), fields, partitions }, reading)
    }
}

impl Partitions {
    fn ranges(&self) -> impl Iterator<Item = (i128, i128)> {
        let (first, count) = (i128::from(*self.range.start()), i128::from(self.count.max(1)));
        let width = i128::from(*self.range.end()) - first + 1;
        let start = move |part| first + width * part / count;
        (0..count).map(move |part| (start(part), start(part + 1) - 1)).filter(|(a, b)| a <= b)
    }
}

struct TableScan {
    table: Table,
    fields: Option<Vec<String>>,
    partitions: Option<Partitions>,
}

/// What the rows are sorted by. A position is a JSON object of these values, as text.
struct Order {
    /// Each part's label, expression and type.
    parts: Vec<(String, String, String)>,
    /// Equal rows have equal values, and a position ends in how many of them were read.
    has_ties: bool,
}

impl TableScan {
    fn order(&self, relation: &Relation) -> Result<Order> {
        let mut key = relation.primary_key();
        if !relation.is_stored {
            key = relation.fields(&self.table.key)?.into_iter().map(|it| it.column).collect();
        }
        let part = |label: &str, value: &str, of: &str| (label.into(), value.into(), of.into());
        let parts = match key[..] {
            [] if relation.is_stored => {
                vec![part("tableoid", "t.tableoid", "oid"), part("ctid", "t.ctid", "tid")]
            }
            [] => vec![part("row", "(ROW(t.*)::text COLLATE \"C\")", "text")],
            _ => (key.iter())
                .map(|it| part(&it.name, &format!("t.{}", quoted(&it.name)), &it.declared))
                .collect(),
        };
        Ok(Order { parts, has_ties: key.is_empty() && !relation.is_stored })
    }

    /// Its parameters are the labels of the order, and a position or null.
    fn query(
        &self,
        relation: &Relation,
        order: &Order,
        split: &str,
        resumes: bool,
    ) -> Result<String> {
        let values = || order.parts.iter().map(|(_, value, _)| value.clone());
        let mut query = format!(
            "SELECT row_to_json(object.*)::text, json_object($1::text[], ARRAY[{}])::text
             FROM {} t, {} WHERE ",
            list(values().map(|value| value + "::text"), ", "),
            relation.name,
            relation.objects(self.fields.as_deref(), self.table.lists_bytes)?,
        );
        let last = order.parts.iter().zip(1..).map(|((.., data_type), index)| {
            format!("($2::text::json ->> ($1::text[])[{index}])::{data_type}")
        });
        let (sorted, last) = (list(values(), ", "), list(last, ", "));
        query += &match (resumes, order.has_ties) {
            (false, _) => "$2::text IS NULL".into(),
            (true, false) => format!("({sorted}) > ({last})"),
            (true, true) => format!("({sorted}) >= ({last})"),
        };
        if let Some((column, first, last)) = range_of(split) {
            let column = quoted(&relation.field(column)?.column.name);
            query += &format!(" AND t.{column} BETWEEN {first} AND {last}");
        }
        Ok(format!("{query} ORDER BY {sorted}"))
    }
}

/// A split's name says all about it, so it keeps its meaning when the job is edited.
fn range_of(split: &str) -> Option<(&str, i64, i64)> {
    let (column, range) = split.strip_prefix("rows with ")?.rsplit_once(" from ")?;
    let (first, last) = range.split_once(" to ")?;
    Some((column, first.parse().ok()?, last.parse().ok()?))
}

#[async_trait]
impl Scan for TableScan {
    async fn splits(&self) -> Result<Vec<String>> {
        Ok(match &self.partitions {
            None => vec![format!("table {}", self.table.name)],
            Some(partitions) => (partitions.ranges())
                .map(|(first, last)| {
                    format!("rows with {} from {first} to {last}", partitions.column)
                })
                .collect(),
        })
    }

    async fn scan(&self, split: &str, after: Option<&str>, feed: &mut Feed) -> Result<()> {
        let (session, failed) = (self.table.connect().await?, self.table.cannot("read"));
        let order = self.order(&session.relation)?;
        let labels: Vec<&str> = order.parts.iter().map(|(label, ..)| label.as_str()).collect();
        let (after, mut ties_read) = after.map(split_ties).unzip();
        if after.is_some_and(|after| !has_labels(after, &labels)) {
            return Err(Error::Checkpoint(format!(
                "the key of {} has changed since the checkpoint. Start the job afresh",
                self.table.shown()
            )));
        }
        let query = self.query(&session.relation, &order, split, after.is_some())?;
        let parameters: [&(dyn tokio_postgres::types::ToSql + Sync); 2] = [&labels, &after];
        let rows = session.client.query_raw(&query, parameters).await.map_err(failed)?;
        let mut rows = std::pin::pin!(rows);
        let (mut previous, mut ties) = (after.unwrap_or_default().to_owned(), 0);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            let (object, place): (&str, &str) =
                (row.try_get(0).map_err(failed)?, row.try_get(1).map_err(failed)?);
            if !order.has_ties {
                feed.push(object.as_bytes(), place).await;
                continue;
            }
            if place != previous {
                (previous, ties, ties_read) = (place.to_owned(), 0, None);
            }
            ties += 1;
            if Some(ties) > ties_read {
                feed.push(object.as_bytes(), &format!("{place} {ties}")).await;
            }
        }
        Ok(())
    }
}

fn split_ties(position: &str) -> (&str, u64) {
    let counted = position.rsplit_once(' ').and_then(|(row, ties)| Some((row, ties.parse().ok()?)));
    counted.unwrap_or((position, 0))
}

fn has_labels(position: &str, labels: &[&str]) -> bool {
    documents::fields(position.as_bytes()).is_ok_and(|found| {
        found.len() == labels.len() && found.keys().all(|name| labels.contains(&&*name.0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_cover_their_range_once() {
        let ranges = |range, count| {
            Partitions { column: String::new(), range, count }.ranges().collect::<Vec<_>>()
        };
        assert_eq!(ranges(-3..=6, 3), [(-3, -1), (0, 2), (3, 6)]);
        assert_eq!(ranges(1..=2, 5), [(1, 1), (2, 2)]);
        assert_eq!(ranges(i64::MIN..=i64::MAX, 2), [(i64::MIN.into(), -1), (0, i64::MAX.into())]);
    }
}
