//! What crosses the shuffle of a windowed aggregation.

use std::mem::discriminant;
use std::sync::Arc;

use bytes::Bytes;

use super::{Partials, PartialsCodec, WindowFunction, WindowSpec};
use crate::Result;
use crate::batch::Rows;
use crate::encoding::Reader;
use crate::exchange::{Codec, Routes, runs_of};

pub(super) enum Load<F: WindowFunction> {
    Rows(F::Rows),
    /// Their scope is the end of their slice.
    Partials(Partials<F::Accumulators>),
}

impl<F: WindowFunction> Rows for Load<F> {
    fn row_count(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.row_count(),
            Self::Partials(partials) => partials.row_count(),
        }
    }

    fn byte_size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.byte_size(),
            Self::Partials(partials) => partials.byte_size(),
        }
    }
}

pub(super) struct LoadCodec<F>(pub Arc<WindowSpec<F>>);

impl<F: WindowFunction> LoadCodec<F> {
    fn partials(&self) -> impl Codec<Rows = Partials<F::Accumulators>> {
        let spec = self.0.clone();
        PartialsCodec(move || spec.function.accumulators())
    }
}

impl<F: WindowFunction> Codec for LoadCodec<F> {
    type Rows = Load<F>;

    fn scatter(&self, load: Load<F>, routes: &Routes) -> Result<Vec<Load<F>>> {
        Ok(match load {
            Load::Rows(rows) => {
                self.0.function.scatter(rows, routes)?.into_iter().map(Load::Rows).collect()
            }
            Load::Partials(partials) => {
                self.partials().scatter(partials, routes)?.into_iter().map(Load::Partials).collect()
            }
        })
    }

    fn concat(&self, loads: Vec<Load<F>>) -> Result<Vec<Load<F>>> {
        let mut joined = Vec::new();
        for run in runs_of(loads, |a, b| discriminant(a) == discriminant(b)) {
            let (mut rows, mut partials) = (Vec::new(), Vec::new());
            for load in run {
                match load {
                    Load::Rows(part) => rows.push(part),
                    Load::Partials(part) => partials.push(part),
                }
            }
            joined.extend(self.0.function.concat(rows)?.into_iter().map(Load::Rows));
            joined.extend(self.partials().concat(partials)?.into_iter().map(Load::Partials));
        }
        Ok(joined)
    }

    fn encode(&self, load: &Load<F>, out: &mut Vec<u8>) -> Result<()> {
        out.push(matches!(load, Load::Partials(_)).into());
        match load {
            Load::Rows(rows) => self.0.function.encode(rows, out),
            Load::Partials(partials) => self.partials().encode(partials, out),
        }
    }

    fn decode(&self, bytes: Bytes) -> Result<Load<F>> {
        match Reader::new(&bytes).array()? {
            [0] => self.0.function.decode(bytes.slice(1..)).map(Load::Rows),
            _ => self.partials().decode(bytes.slice(1..)).map(Load::Partials),
        }
    }
}
