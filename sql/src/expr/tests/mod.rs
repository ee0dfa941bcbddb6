//! Expressions planned from SQL text and evaluated on a batch.

mod behaviour;
mod recorded;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use chrono_tz::Tz;
use datafusion_common::DFSchema;
use datafusion_expr::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{Library, Provider, cast_array, compile, parse_prefix};

#[derive(Debug)]
struct Scalars;

impl Dialect for Scalars {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic()
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn parse_prefix(
        &self,
        parser: &mut Parser,
    ) -> Option<Result<sqlparser::ast::Expr, ParserError>> {
        parse_prefix(parser)
    }
}

/// A table of test columns in a job whose zone has daylight saving time.
struct Table {
    batch: RecordBatch,
    provider: Provider,
}

impl Table {
    fn new(columns: Vec<(&str, ArrayRef)>) -> Self {
        let rows = columns.first().map_or(1, |(_, column)| column.len());
        let field =
            |(name, column): &(&str, ArrayRef)| Field::new(*name, column.data_type().clone(), true);
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema, columns, &options).unwrap();
        Self { batch, provider: Provider::new(Library::new(Tz::America__Los_Angeles)) }
    }

    fn schema(&self) -> DFSchema {
        DFSchema::try_from(self.batch.schema()).unwrap()
    }

    fn plan(&self, sql: &str) -> Result<Expr, String> {
        let mut parser = Parser::new(&Scalars).try_with_sql(sql).unwrap();
        let expr = parser.parse_expr().map_err(|error| error.to_string())?;
        parser.expect_token(&Token::EOF).map_err(|error| error.to_string())?;
        self.provider.plan(expr, &self.schema()).map_err(|error| error.to_string())
    }

    fn evaluate(&self, sql: &str) -> Result<ArrayRef, String> {
        let compiled =
            compile(&self.plan(sql)?, &self.schema()).map_err(|error| error.to_string())?;
        let values = compiled.evaluate(&self.batch).map_err(|error| error.to_string())?;
        assert_eq!(
            (values.data_type(), values.len()),
            (compiled.data_type(), self.batch.num_rows()),
            "{sql}"
        );
        Ok(values)
    }

    /// The values of `sql` as text, separated by spaces.
    fn show(&self, sql: &str) -> String {
        let texts = cast_array(&self.evaluate(sql).unwrap(), &DataType::Utf8).unwrap();
        let texts = texts.as_string::<i32>().iter().map(|text| text.unwrap_or("NULL"));
        texts.collect::<Vec<_>>().join(" ")
    }
}
