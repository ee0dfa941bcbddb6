//! The rows of `VALUES`.

use std::sync::Arc;

use arrow::compute::concat;
use arrow::datatypes::{Schema, SchemaRef};
use millrace_runtime::source::{Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{Error, Result};

use crate::batch::{Changes, OrEngineError, record_batch};
use crate::expr::Compiled;

/// One split, whose position is the number of rows read.
#[derive(Clone)]
pub(crate) struct Values {
    pub rows: Arc<Vec<Vec<Compiled>>>,
    pub output: SchemaRef,
}

impl Source for Values {
    fn splits(&self, _: &Listing<'_>) -> Result<Vec<Split>> {
        Ok(vec![Split::named("values")])
    }

    fn open(&self, _: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let stored = position.map(<[u8; 8]>::try_from).transpose();
        let stored = stored
            .map_err(|_| Error::Checkpoint("the stored position in VALUES is damaged".into()))?;
        Ok(Box::new(Reader {
            values: self.clone(),
            read: stored.map_or(0, u64::from_le_bytes) as usize,
        }))
    }
}

struct Reader {
    values: Values,
    read: usize,
}

impl SplitReader for Reader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let Values { rows, output } = &self.values;
        let Some(rows) = rows.get(self.read..).and_then(|rest| rest.chunks(max_rows.max(1)).next())
        else {
            return Ok(Read::End);
        };
        let one_row = record_batch(Arc::new(Schema::empty()), Vec::new(), 1)?;
        let mut columns = Vec::new();
        for index in 0..output.fields().len() {
            let cells = rows.iter().map(|row| row[index].evaluate(&one_row).map_err(Into::into));
            let cells = cells.collect::<Result<Vec<_>>>()?;
            columns.push(concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_engine()?);
        }
        self.read += rows.len();
        Ok(Read::Rows(Changes::inserts(record_batch(output.clone(), columns, rows.len())?).into()))
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok((self.read as u64).to_le_bytes().to_vec())
    }
}
