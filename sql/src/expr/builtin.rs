//! A built-in function, as DataFusion's logical plans hold it.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use chrono_tz::Tz;
use datafusion_common::{
    Column, DFSchema, Result, ScalarValue, exec_datafusion_err, plan_datafusion_err,
};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility, lit,
};

use super::binding::{Bind, Binding, Call, Outcome};
use super::{compile, functions};

#[derive(Clone, Debug)]
pub(super) struct Builtin {
    name: &'static str,
    zone: Tz,
    bind: Bind,
    signature: Signature,
}

impl Builtin {
    pub fn named(name: &str, zone: Tz) -> Option<Self> {
        let (name, bind) = functions::find(name)?;
        let volatility =
            if functions::is_volatile(name) { Volatility::Volatile } else { Volatility::Immutable };
        // Binding checks the arguments, so DataFusion must take them as they are.
        let anything = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        Some(Self { name, zone, bind, signature: Signature::one_of(anything, volatility) })
    }

    /// The built-in behind `udf`, if it is one.
    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        (udf.inner().as_ref() as &dyn Any).downcast_ref()
    }

    pub fn bind(
        &self,
        types: Vec<DataType>,
        literals: Vec<Option<ScalarValue>>,
    ) -> Outcome<Binding> {
        (self.bind)(Call::new(types, literals, self.zone))
    }

    pub fn call(self, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(args)
    }

    fn plan(&self, types: Vec<DataType>, literals: Vec<Option<ScalarValue>>) -> Result<Binding> {
        let name = self.name.trim_start_matches('$').to_uppercase();
        self.bind(types, literals)
            .map_err(|failure| plan_datafusion_err!("cannot use {name} here: {}", failure.0))
    }
}

/// The built-in `name`, which must be one whose result does not depend on the job's zone.
pub(super) fn operator(name: &str) -> Result<Builtin> {
    Builtin::named(name, Tz::UTC).ok_or_else(|| plan_datafusion_err!("{name} is not supported"))
}

/// The value of `expr`, if it is written as a literal.
pub(super) fn literal_of(expr: &Expr) -> Option<ScalarValue> {
    expr.as_literal().cloned()
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.zone) == (other.name, other.zone)
    }
}

impl Eq for Builtin {}

impl Hash for Builtin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Builtin {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.plan(types.to_vec(), vec![None; types.len()])?.result)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types = args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let literals = args.scalar_arguments.iter().map(|value| value.cloned()).collect();
        Ok(Arc::new(Field::new(self.name, self.plan(types, literals)?.result, true)))
    }

    /// Keeps the optimiser from hoisting an argument out of the branch that guards it.
    fn short_circuits(&self) -> bool {
        functions::is_lazy(self.name)
    }

    /// Only the optimiser calls this, to learn what an expression makes of nulls and empty groups.
    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut fields, mut columns, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        for value in args.args {
            operands.push(match value {
                ColumnarValue::Scalar(value) => lit(value),
                ColumnarValue::Array(array) => {
                    let name = fields.len().to_string();
                    fields.push(Field::new(&name, array.data_type().clone(), true));
                    columns.push(array);
                    Expr::Column(Column::from_name(name))
                }
            });
        }
        let schema = Arc::new(Schema::new(fields));
        let options = RecordBatchOptions::new().with_row_count(Some(args.number_rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
        let compiled = compile(&self.clone().call(operands), &DFSchema::try_from(schema)?)?;
        let result = compiled.evaluate(&batch).map_err(|error| exec_datafusion_err!("{error}"))?;
        Ok(ColumnarValue::Array(result))
    }
}
