//! What the server knows of a table, and the SQL that converts its columns from and to JSON.

use millrace_runtime::{Error, Result, did_you_mean};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::Table;

/// A name is tried as it is written, and then as SQL would read it.
const RELATION: &str = "SELECT oid, oid::regclass::text, relnamespace::regnamespace::text,
      relkind IN ('r', 'p', 'm')
    FROM pg_class WHERE oid = coalesce(to_regclass(quote_ident($1)), to_regclass($1))";

const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, atttypmod),
      format_type(base, -1), base, array_position(conkey, attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
      LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p',
      coalesce(nullif(typbasetype, 0), atttypid) base
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

pub(super) struct Relation {
    /// Both are quoted.
    pub name: String,
    pub schema: String,
    /// Whether its rows have places on disk, as a view's do not.
    pub is_stored: bool,
    pub columns: Vec<Column>,
}

pub(super) struct Column {
    pub name: String,
    /// Its type as SQL, with any length.
    pub declared: String,
    /// Its type as SQL, without the limits of a length or a domain.
    unlimited: String,
    base: Option<Type>,
    /// Its place in the primary key.
    key_part: Option<i32>,
}

/// A field of the job's rows, and its column.
pub(super) struct Field<'a> {
    pub name: &'a str,
    pub column: &'a Column,
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

impl Relation {
    pub async fn find(client: &Client, table: &Table) -> Result<Self> {
        let failed = table.cannot("look up");
        let found = client.query_opt(RELATION, &[&table.name]).await.map_err(failed)?;
        let found = found.ok_or_else(|| {
            Error::Invalid(format!("there is no table {}. Create it first", table.shown()))
        })?;
        let oid: u32 = found.try_get(0).map_err(failed)?;
        let columns = client.query(COLUMNS, &[&oid]).await.map_err(failed)?;
        let relation = || {
            let columns = columns.iter().map(|row| {
                Ok(Column {
                    name: row.try_get(0)?,
                    declared: row.try_get(1)?,
                    unlimited: row.try_get(2)?,
                    base: Type::from_oid(row.try_get(3)?),
                    key_part: row.try_get(4)?,
                })
            });
            Ok(Self {
                name: found.try_get(1)?,
                schema: found.try_get(2)?,
                is_stored: found.try_get(3)?,
                columns: columns.collect::<Result<_, tokio_postgres::Error>>()?,
            })
        };
        relation().map_err(failed)
    }

    pub fn primary_key(&self) -> Vec<&Column> {
        let mut key: Vec<_> = self.columns.iter().filter(|it| it.key_part.is_some()).collect();
        key.sort_by_key(|column| column.key_part);
        key
    }

    /// The column of this name, or else the only one that differs in letter case.
    pub fn field<'a>(&'a self, name: &'a str) -> Result<Field<'a>> {
        let lower = name.to_lowercase();
        let similar: Vec<_> =
            self.columns.iter().filter(|column| column.name.to_lowercase() == lower).collect();
        let exact = similar.iter().find(|column| column.name == name);
        match exact.or(similar.first().filter(|_| similar.len() == 1)) {
            Some(column) if column.base == Some(Type::BYTEA_ARRAY) => Err(Error::Invalid(format!(
                "column `{name}` of {} is an array of bytea, which is not supported",
                self.name
            ))),
            Some(column) => Ok(Field { name, column }),
            None => {
                let nearest = did_you_mean(name, self.columns.iter().map(|it| it.name.as_str()));
                Err(Error::Invalid(format!("{} has no column `{name}`{nearest}", self.name)))
            }
        }
    }

    pub fn fields<'a>(&'a self, names: &'a [String]) -> Result<Vec<Field<'a>>> {
        names.iter().map(|name| self.field(name)).collect()
    }

    /// A part of `FROM` that makes `object` of the `wanted` fields of the row `t`, or of all.
    pub fn objects(&self, wanted: Option<&[String]>, lists_bytes: bool) -> Result<String> {
        let all: Vec<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let values =
            self.fields(wanted.unwrap_or(&all))?.into_iter().map(|Field { name, column }| {
                let value = format!("t.{}", quoted(&column.name));
                let value = match column.base {
                    Some(Type::BYTEA) if lists_bytes => format!(
                        "CASE WHEN {value} IS NOT NULL THEN ARRAY(SELECT get_byte({value}, i)
                     FROM generate_series(0, length({value}) - 1) i) END"
                    ),
                    Some(Type::BYTEA) => format!("replace(encode({value}, 'base64'), chr(10), '')"),
                    _ => value,
                };
                format!("{value} AS {}", quoted(name))
            });
        Ok(format!("LATERAL (SELECT {}) object", list(values, ", ")))
    }
}

/// What a field's value is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// One that does not fit its column is an error.
    Storing,
    /// One that does not fit its column just equals nothing.
    Comparing,
}

/// A query for the objects of the JSON array `$1`. It gives each one's `place`, from 1, and the
/// `fields` as `c0`, `c1` and so on.
pub(super) fn rows_of_parameter(fields: &[Field<'_>], purpose: Purpose) -> String {
    let (mut types, mut names, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (index, Field { name, column }) in fields.iter().enumerate() {
        let read = format!("c{index}");
        let (data_type, value) = column.conversion(&read, purpose);
        types.push(format!("{} {data_type}", quoted(name)));
        values.push(format!("{value} AS {read}"));
        names.push(read);
    }
    format!(
        "SELECT place, {} FROM ROWS FROM (json_to_recordset($1::text::json) AS ({}))
         WITH ORDINALITY AS given ({}, place)",
        list(values, ", "),
        list(types, ", "),
        list(names, ", ")
    )
}

impl Column {
    /// The type as which to read a field, and how to get from that `value` to the column's.
    fn conversion(&self, value: &str, purpose: Purpose) -> (&str, String) {
        let compares = purpose == Purpose::Comparing;
        let own = if compares { &self.unlimited } else { &self.declared };
        match self.base {
            Some(Type::JSON | Type::JSONB) => ("text", format!("{value}::{own}")),
            // Reading an instant as a local time would drop its zone without converting it.
            Some(Type::TIMESTAMP) => (
                "text",
                format!(
                    "CASE WHEN {value} ~ '(Z|:\\d\\d[.\\d]*[+-][\\d:]+)$'
                     THEN {value}::timestamptz::{own} ELSE {value}::{own} END"
                ),
            ),
            Some(Type::BYTEA) => (
                "text",
                format!(
                    "CASE WHEN left({value}, 1) = '[' THEN (SELECT decode(coalesce(string_agg(
                       lpad(to_hex(byte::int), 2, '0'), '' ORDER BY i), ''), 'hex')
                       FROM json_array_elements_text({value}::json) WITH ORDINALITY b (byte, i))
                     ELSE decode({value}, 'base64') END"
                ),
            ),
            Some(Type::INT2 | Type::INT4 | Type::INT8) if compares => (
                "numeric",
                format!(
                    "CASE WHEN {value} = trunc({value}) AND {value} BETWEEN {} AND {}
                     THEN {value}::bigint END",
                    i64::MIN,
                    i64::MAX
                ),
            ),
            Some(Type::UUID) if compares => (
                "text",
                format!(
                    "CASE WHEN {value} ~* '^([0-9a-f]{{4}}-?){{7}}[0-9a-f]{{4}}$' THEN {value}::uuid END"
                ),
            ),
            _ => (own, value.to_owned()),
        }
    }
}
