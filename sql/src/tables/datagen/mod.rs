//! The `datagen` connector: random rows, or a sequence.

mod generator;
mod plan;

use std::sync::Arc;

use arrow::datatypes::Schema;
use millrace_runtime::source::{Read, Source, SplitReader};
use millrace_runtime::{Error, Result};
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

    pub fn project(&self, projection: &[usize]) -> Self {
        let columns = projection.iter().map(|&column| self.columns[column].clone()).collect();
        Self { columns, ..*self }
    }
}

/// Split `i/n` makes the rows numbered `i`, `i + n`, `i + 2n` and so on.
impl Source for Datagen {
    fn splits(&self, parallelism: usize, known: &[&str]) -> Result<Vec<String>> {
        let count = if known.is_empty() { parallelism } else { 0 };
        Ok((0..count).map(|index| format!("{index}/{count}")).collect())
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let reader = || {
            let (first, step) = split.split_once('/')?;
            let next = match position {
                Some(position) => u64::from_le_bytes(position.try_into().ok()?),
                None => first.parse().ok()?,
            };
            let step = step.parse().ok().filter(|&step| step > 0)?;
            Some(Reader { table: self.clone(), next, step, rng: SmallRng::from_os_rng() })
        };
        let foreign =
            || Error::Checkpoint(format!("datagen cannot go on from the position of `{split}`"));
        Ok(Box::new(reader().ok_or_else(foreign)?))
    }

    fn rows_per_second(&self) -> Option<u64> {
        Some(self.rows_per_second)
    }
}

struct Reader {
    table: Datagen,
    next: u64,
    step: u64,
    rng: SmallRng,
}

impl SplitReader for Reader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let remaining = self.next..self.table.rows.unwrap_or(u64::MAX);
        if remaining.is_empty() {
            return Ok(Read::End);
        }
        let count = max_rows.min(self.table.rows_per_batch as usize);
        let numbers: Vec<u64> = remaining.step_by(self.step as usize).take(count).collect();
        self.next = self.next.saturating_add(numbers.len() as u64 * self.step);

        let generators = &self.table.columns;
        let schema =
            Schema::new(generators.iter().map(|column| column.field.clone()).collect::<Vec<_>>());
        let columns = generators.iter().map(|column| column.generate(&numbers, &mut self.rng));
        let columns = columns.collect::<Result<_, _>>().or_engine()?;
        Ok(Read::Rows(
            Changes::inserts(record_batch(Arc::new(schema), columns, numbers.len())?).into(),
        ))
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.next.to_le_bytes().into())
    }
}
