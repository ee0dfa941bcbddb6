//! Rows as a table for people.

use arrow::array::{Array, RecordBatch};
use comfy_table::{Cell, CellAlignment, ContentArrangement, Table, presets};
use millrace_runtime::{Error, Result};
use millrace_sql::tables::write_value;

/// The narrowest that columns are made, on average, to fit a width.
const COLUMN_WIDTH: usize = 12;

/// A line for each row or, with a `width`, as many as it takes to stay within it.
pub fn render(rows: &RecordBatch, width: Option<u16>) -> Result<String> {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED);
    if let Some(width) =
        width.filter(|&width| usize::from(width) >= rows.num_columns() * COLUMN_WIDTH)
    {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table.set_header(rows.schema_ref().fields().iter().map(|field| harmless(field.name())));
    for row in 0..rows.num_rows() {
        table.add_row(
            rows.columns().iter().map(|column| cell(column, row)).collect::<Result<Vec<_>>>()?,
        );
    }
    Ok(table.to_string())
}

fn cell(column: &dyn Array, row: usize) -> Result<Cell> {
    let mut text = Vec::new();
    write_value(column, row, &mut text).map_err(|error| Error::Value(error.to_string()))?;
    let side =
        if column.data_type().is_numeric() { CellAlignment::Right } else { CellAlignment::Left };
    Ok(Cell::new(harmless(&String::from_utf8_lossy(&text))).set_alignment(side))
}

/// Spells out control characters, which a terminal would obey.
fn harmless(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn values_cannot_steer_the_terminal() {
        let rows = RecordBatch::try_from_iter([(
            "a\n",
            Arc::new(StringArray::from(vec!["\x1b[2J"])) as _,
        )]);
        let text = render(&rows.unwrap(), None).unwrap();
        assert!(text.contains(r"a\n") && text.contains(r"\u{1b}[2J"), "{text}");
    }
}
