//! Presents Rust's functions and aggregates to SQL.

use std::marker::PhantomData;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use millrace::raw::to_engine;
use millrace::{Aggregate, Stored};
use millrace_connectors::columnar::values::{RowReader, Shape, to_column};
use millrace_runtime::{Error, Result, encoding};
use millrace_sql::custom::{AggregateFunction, ScalarFunction, Typed};
use millrace_sql::expr::cast_array;

/// An aggregate that can take a row out again, which SQL needs over updating input and in a
/// sliding `OVER` frame.
pub trait Retract<T>: Aggregate<T> {
    /// Undoes [`Aggregate::add`]. Behind a shuffle, this may come ahead of the `add` that it undoes.
    fn retract(&self, accumulator: &mut Self::Accumulator, row: &T) -> millrace::Result<()>;
}

/// Converts a function's arguments `A` and its results `R`.
pub(crate) struct Signature<A, R> {
    arguments: Shape,
    result: Shape,
    types: PhantomData<fn(A) -> R>,
}

impl<A: Stored, R: Stored> Signature<A, R> {
    pub fn new() -> Result<Self> {
        let (arguments, result) = (Shape::of::<A>()?.into_arguments(), Shape::of::<R>()?);
        Ok(Self { arguments, result, types: PhantomData })
    }

    fn result_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.read(&Vec::from_iter(arguments.iter().map(new_empty_array)), 0)?;
        Ok(self.result.data_type())
    }

    /// `None` for a row with a null where Rust has no `Option`.
    fn read(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<A>>> {
        let names = Vec::from_iter((1..=columns.len()).map(|number| format!("argument {number}")));
        let columns = Vec::from_iter(names.iter().map(String::as_str).zip(columns));
        let mut reader = RowReader::new(&self.arguments, &columns, cast_array)?;
        let read = |row| (!reader.lacks_a_value(row)).then(|| reader.read(row)).transpose();
        (0..rows).map(read).collect()
    }

    fn write(&self, results: &[Option<R>]) -> Result<ArrayRef> {
        to_column(&self.result, results.iter().map(Option::as_ref))
    }
}

pub(crate) struct Scalar<A, R, F> {
    pub signature: Signature<A, R>,
    pub function: F,
}

impl<A: Stored, R: Stored, F: Send + Sync + 'static> Typed for Scalar<A, R, F> {
    fn result_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.signature.result_type(arguments)
    }
}

impl<A: Stored, R: Stored, F> ScalarFunction for Scalar<A, R, F>
where
    F: Fn(A) -> millrace::Result<R> + Send + Sync + 'static,
{
    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let arguments = self.signature.read(arguments, rows)?.into_iter();
        let results = arguments.map(|row| row.map(&self.function).transpose().map_err(to_engine));
        self.signature.write(&results.collect::<Result<Vec<_>>>()?)
    }
}

type Undo<A, G> = fn(&G, &mut <G as Aggregate<A>>::Accumulator, &A) -> millrace::Result<()>;

pub(crate) struct Aggregating<A, G: Aggregate<A>> {
    signature: Signature<A, G::Output>,
    aggregate: G,
    retract: Option<Undo<A, G>>,
    layout: String,
}

impl<A: Stored, G: Aggregate<A, Output: Stored>> Aggregating<A, G> {
    pub fn new(aggregate: G, retract: Option<Undo<A, G>>) -> Result<Self> {
        let layout = format!("{} {}", aggregate.kind(), encoding::shape_of::<G::Accumulator>()?);
        Ok(Self { signature: Signature::new()?, aggregate, retract, layout })
    }
}

impl<A: Stored, G: Aggregate<A, Output: Stored>> Typed for Aggregating<A, G> {
    fn result_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.signature.result_type(arguments)
    }
}

impl<A: Stored, G: Aggregate<A, Output: Stored>> AggregateFunction for Aggregating<A, G> {
    type Arguments = A;
    type State = G::Accumulator;
    type Output = G::Output;

    fn layout(&self) -> &str {
        &self.layout
    }

    fn can_retract(&self) -> bool {
        self.retract.is_some()
    }

    fn read(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<A>>> {
        self.signature.read(columns, rows)
    }

    fn create(&self) -> G::Accumulator {
        self.aggregate.create()
    }

    fn add(&self, state: &mut G::Accumulator, arguments: &A) -> Result<()> {
        self.aggregate.add(state, arguments).map_err(to_engine)
    }

    fn retract(&self, state: &mut G::Accumulator, arguments: &A) -> Result<()> {
        let retract = self.retract.ok_or_else(|| Error::Internal("a row was retracted".into()))?;
        retract(&self.aggregate, state, arguments).map_err(to_engine)
    }

    fn merge(&self, state: &mut G::Accumulator, other: &G::Accumulator) -> Result<()> {
        self.aggregate.merge(state, other).map_err(to_engine)
    }

    fn result(&self, state: &G::Accumulator) -> Result<G::Output> {
        self.aggregate.result(state.clone()).map_err(to_engine)
    }

    fn write(&self, results: &[Option<G::Output>]) -> Result<ArrayRef> {
        self.signature.write(results)
    }
}
