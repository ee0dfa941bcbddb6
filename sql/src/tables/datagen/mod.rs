//! The `datagen` connector: random rows, or a sequence.

mod generator;
mod plan;

use std::sync::Arc;

use arrow::datatypes::Schema;
use millrace_connectors::generator::{Generator as NumberedRows, MakeRows};
use millrace_runtime::source::Source;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::generator::Generator;
use super::options::Options;
use super::{TableError, TableSpec};
use crate::batch::{Changes, OrEngineError, record_batch};

/// The most characters and elements in a batch, and so in a row.
const BATCH_VALUES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub(super) struct Datagen {
    columns: Vec<Generator>,
    rows: Option<u64>,
    rows_per_second: u64,
    rows_per_batch: u64,
}

impl Datagen {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let columns = spec.physical.fields().iter().enumerate().map(|(index, field)| {
            let length = spec.lengths.get(index).copied().flatten();
            plan::generator(field, &format!("fields.{}", field.name()), length, spec.zone, options)
        });
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let values =
            columns.iter().fold(1, |sum: u64, column| sum.saturating_add(column.values_per_row()));
        if values > BATCH_VALUES {
            return Err(TableError::new(format!(
                "a generated row may hold {BATCH_VALUES} characters and elements at most; lower the lengths"
            )));
        }
        let sequences = columns.iter().filter_map(Generator::rows);
        Ok(Self {
            rows: sequences.chain(options.count("number-of-rows", 0)?).min(),
            rows_per_second: options.count("rows-per-second", 1)?.unwrap_or(10_000),
            rows_per_batch: BATCH_VALUES / values,
            columns,
        })
    }

    pub fn is_bounded(&self) -> bool {
        self.rows.is_some()
    }

    pub fn source(&self, projection: &[usize]) -> Arc<dyn Source> {
        let columns: Vec<_> =
            projection.iter().map(|&column| self.columns[column].clone()).collect();
        let schema = Arc::new(Schema::new(Vec::from_iter(
            columns.iter().map(|column| column.field.clone()),
        )));
        let make: MakeRows = Arc::new(move |numbers| {
            let (numbers, mut rng) =
                (Vec::from_iter(numbers), SmallRng::from_rng(&mut rand::rng()));
            let columns = columns.iter().map(|column| column.generate(&numbers, &mut rng));
            let columns = columns.collect::<Result<_, _>>().or_engine()?;
            Ok(Changes::inserts(record_batch(schema.clone(), columns, numbers.len())?).into())
        });
        Arc::new(NumberedRows {
            count: self.rows,
            rows_per_second: Some(self.rows_per_second),
            rows_per_batch: self.rows_per_batch as usize,
            make,
        })
    }
}
