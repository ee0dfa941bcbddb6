//! Functions that a compiled job brings along.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion_common::{exec_datafusion_err, internal_err, plan_datafusion_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use millrace_runtime::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::aggregate::Custom;
use crate::expr::any_arguments;

/// What the planner asks of a function.
pub trait Typed: Send + Sync + 'static {
    /// The type of the result, or why the function does not take such arguments.
    fn result_type(&self, arguments: &[DataType]) -> Result<DataType>;
}

/// A function of one row.
pub trait ScalarFunction: Typed {
    /// The result for each of the `rows` of `arguments`.
    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef>;
}

/// A function of a group of rows, in any order.
pub trait AggregateFunction: Typed {
    /// Those of one row.
    type Arguments;
    /// What is kept of a group.
    type State: Serialize + DeserializeOwned + Send + 'static;
    /// A group's result.
    type Output;

    /// Describes what gives the state its meaning.
    fn layout(&self) -> &str;

    /// Whether [`Self::retract`] may be called.
    fn can_retract(&self) -> bool;

    /// The arguments of each of the `rows` of `columns`, or `None` to skip it.
    fn read(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<Option<Self::Arguments>>>;

    /// The state of no rows.
    fn create(&self) -> Self::State;

    /// Adds a row.
    fn add(&self, state: &mut Self::State, arguments: &Self::Arguments) -> Result<()>;

    /// Takes a row out, perhaps before it is added.
    fn retract(&self, state: &mut Self::State, arguments: &Self::Arguments) -> Result<()>;

    /// Adds all that `other` holds.
    fn merge(&self, state: &mut Self::State, other: &Self::State) -> Result<()>;

    /// The result of a group with at least one row.
    fn result(&self, state: &Self::State) -> Result<Self::Output>;

    /// The results as a column, with a null for each `None`.
    fn write(&self, results: &[Option<Self::Output>]) -> Result<ArrayRef>;
}

/// By name, in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Functions {
    pub scalars: BTreeMap<String, Arc<ScalarUDF>>,
    pub aggregates: BTreeMap<String, (Arc<AggregateUDF>, Custom)>,
}

impl Functions {
    pub fn add_scalar(&mut self, name: String, function: impl ScalarFunction) {
        let declared = Declared::new(&name, Arc::new(function));
        self.scalars.insert(name, Arc::new(ScalarUDF::new_from_impl(declared)));
    }

    pub fn add_aggregate(&mut self, name: String, function: impl AggregateFunction) {
        let function = Arc::new(function);
        let declared = AggregateUDF::new_from_impl(Declared::new(&name, function.clone()));
        self.aggregates.insert(name.clone(), (Arc::new(declared), Custom::new(name, function)));
    }
}

/// A function as DataFusion's planner sees it. Within a session, its name identifies it.
struct Declared<F> {
    name: String,
    signature: Signature,
    function: Arc<F>,
}

impl<F: Typed> Declared<F> {
    fn new(name: &str, function: Arc<F>) -> Self {
        Self { name: name.to_owned(), signature: any_arguments(), function }
    }

    fn result_type(&self, arguments: &[DataType]) -> datafusion_common::Result<DataType> {
        let result = self.function.result_type(arguments);
        result.map_err(|cause| plan_datafusion_err!("{}: {cause}", self.name.to_uppercase()))
    }
}

impl<F: ScalarFunction> ScalarUDFImpl for Declared<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion_common::Result<DataType> {
        self.result_type(arguments)
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion_common::Result<ColumnarValue> {
        let arguments = call.args.into_iter().map(|value| value.into_array(call.number_rows));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let results = self.function.call(&arguments, call.number_rows);
        results.map(ColumnarValue::Array).map_err(|cause| exec_datafusion_err!("{cause}"))
    }
}

impl<F: AggregateFunction> AggregateUDFImpl for Declared<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion_common::Result<DataType> {
        self.result_type(arguments)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> datafusion_common::Result<Box<dyn Accumulator>> {
        internal_err!("{} runs only in a streaming operator", self.name)
    }
}

impl<F> fmt::Debug for Declared<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<F> PartialEq for Declared<F> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<F> Eq for Declared<F> {}

impl<F> Hash for Declared<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
