//! How a built-in function meets the types of its arguments.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use chrono_tz::Tz;
use datafusion_common::{DataFusionError, ScalarValue};

use super::columns::Args;
use super::shapes::scalar_integer;
use crate::types::{common_type, type_name};

/// Why a function refuses its arguments or their values. The caller adds which expression it was.
#[derive(Debug)]
pub(super) struct Failure(pub String);

pub(super) type Outcome<T> = Result<T, Failure>;

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self(cause)
    }
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self(cause.into())
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => "division by zero".into(),
            ArrowError::ArithmeticOverflow(detail) => {
                let operands = detail.rsplit(": ").next().unwrap_or_default();
                format!("numeric overflow ({operands})").into()
            }
            other => other.to_string().into(),
        }
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        error.strip_backtrace().into()
    }
}

impl From<fmt::Error> for Failure {
    fn from(error: fmt::Error) -> Self {
        error.to_string().into()
    }
}

/// Computes a function for every row of its arguments.
pub(super) type Kernel = Arc<dyn Fn(&Args) -> Outcome<ArrayRef> + Send + Sync>;

/// A built-in function. Binding is repeated often while planning, so it must be cheap.
pub(super) type Bind = fn(Call) -> Outcome<Binding>;

/// Built-in functions, each under one or more names separated by commas.
pub(super) type Functions = &'static [(&'static str, Bind)];

/// The type that an argument is cast to, or `None` if a parameter does not take it.
pub(super) type Param = fn(&DataType) -> Option<DataType>;

/// A function, specialised for one list of argument types.
pub(super) struct Binding {
    /// The types that the arguments are cast to.
    pub params: Vec<DataType>,
    /// The values of the optional arguments that the call left out.
    pub defaults: Vec<ScalarValue>,
    pub result: DataType,
    pub body: Body,
}

pub(super) enum Body {
    /// Runs on all arguments, and gives the same result for the same values.
    Pure(Kernel),
    /// Runs on all arguments, anew for each row.
    Volatile(Kernel),
    /// `condition, value, …, otherwise`, each computed only for the rows that reach it.
    Case,
    /// `operand, candidate, value, …, otherwise`, likewise.
    Switch,
    /// The first argument that is not null, likewise.
    Coalesce,
}

/// What is known about a call before it runs.
#[derive(Clone)]
pub(super) struct Call {
    pub types: Vec<DataType>,
    pub zone: Tz,
    literals: Vec<Option<ScalarValue>>,
    defaults: Vec<ScalarValue>,
}

impl Call {
    pub fn new(types: Vec<DataType>, literals: Vec<Option<ScalarValue>>, zone: Tz) -> Self {
        Self { types, zone, literals, defaults: Vec::new() }
    }

    /// Supplies the argument at `index` if the call ends just before it.
    pub fn or_default(mut self, index: usize, value: impl Into<ScalarValue>) -> Self {
        if self.types.len() == index {
            let value = value.into();
            self.types.push(value.data_type());
            self.literals.push(Some(value.clone()));
            self.defaults.push(value);
        }
        self
    }

    /// The argument types, if there are exactly `N`.
    pub fn exactly<const N: usize>(&self) -> Outcome<[DataType; N]> {
        self.types.clone().try_into().map_err(|_| self.mismatch())
    }

    /// The types that `params` cast the arguments to.
    pub fn accept(&self, params: &[Param]) -> Outcome<Vec<DataType>> {
        let types = self.types.iter().zip(params).map(|(data_type, param)| param(data_type));
        let types = types.collect::<Option<Vec<_>>>();
        types.filter(|_| params.len() == self.types.len()).ok_or_else(|| self.mismatch())
    }

    /// Like [`Self::accept`], where the last parameter takes one or more arguments.
    pub fn accept_repeated(&self, params: &[Param]) -> Outcome<Vec<DataType>> {
        let repeated = params.iter().chain(params.last().into_iter().cycle()).copied();
        self.accept(&repeated.take(self.types.len().max(params.len())).collect::<Vec<_>>())
    }

    pub fn literal(&self, index: usize) -> Option<&ScalarValue> {
        self.literals.get(index)?.as_ref()
    }

    pub fn integer(&self, index: usize) -> Option<i64> {
        scalar_integer(self.literal(index)?)
    }

    /// The argument at `index`, which must be written as a string.
    pub fn word(&self, index: usize) -> Outcome<&str> {
        let word = self.literal(index).and_then(|value| value.try_as_str()?);
        word.ok_or_else(|| format!("argument {} must be a string literal", index + 1).into())
    }

    /// The error for arguments of the wrong number or types.
    pub fn mismatch(&self) -> Failure {
        let given = &self.types[..self.types.len() - self.defaults.len()];
        let names: Vec<_> = given.iter().map(type_name).collect();
        format!("it does not take arguments of the types ({})", names.join(", ")).into()
    }

    pub fn bind(self, params: Vec<DataType>, result: DataType, body: Body) -> Outcome<Binding> {
        Ok(Binding { params, defaults: self.defaults, result, body })
    }

    pub fn kernel(
        self,
        params: Vec<DataType>,
        result: DataType,
        kernel: impl Fn(&Args) -> Outcome<ArrayRef> + Send + Sync + 'static,
    ) -> Outcome<Binding> {
        self.bind(params, result, Body::Pure(Arc::new(kernel)))
    }
}

/// The one type that all of `types` are cast to.
pub(super) fn unify<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Outcome<DataType> {
    types.into_iter().try_fold(DataType::Null, |so_far, next| {
        common_type(&so_far, next).ok_or_else(|| {
            let (left, right) = (type_name(&so_far), type_name(next));
            format!("{left} and {right} have no common type; CAST one of them").into()
        })
    })
}
