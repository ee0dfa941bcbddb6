//! From a logical expression to the tree of kernels that evaluates it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Expr, ExprSchemable, Operator, lit};

use super::binding::{Body, Kernel, Outcome};
use super::builtin::{Builtin, literal_of, operator};
use super::cast::strict_cast;
use super::columns::{Args, Value};
use super::describe;
use super::evaluate::{EvalError, Node, Rows, Step, true_rows};
use super::functions::foreign_kernel;
use super::planner::refusal;

/// An expression that is ready to run on batches.
#[derive(Clone)]
pub struct Compiled {
    root: Arc<Node>,
    data_type: DataType,
    text: Arc<str>,
}

/// Prepares `expr` for batches whose columns are those of `schema`, in order.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Compiled> {
    let Typed { node, data_type } = Compiler { schema }.expression(expr)?;
    Ok(Compiled { root: Arc::new(node), data_type, text: describe(expr).into() })
}

impl Compiled {
    /// The type of the values.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The value for each row of `batch`.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, EvalError> {
        if batch.num_rows() == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let value = self.root.evaluate(&Rows::all(batch.columns(), batch.num_rows()))?;
        value.to_array(batch.num_rows()).map_err(|failure| EvalError::new(&self.text, failure))
    }

    /// For each row of `batch`, whether this condition is true rather than false or null.
    pub fn matches(&self, batch: &RecordBatch) -> Result<BooleanArray, EvalError> {
        let values = self.evaluate(batch)?;
        match values.as_boolean_opt() {
            Some(values) => Ok(BooleanArray::new(true_rows(values), None)),
            None if self.data_type.is_null() => Ok(vec![false; values.len()].into()),
            None => Err(EvalError::new(&self.text, "a condition must be a BOOLEAN".into())),
        }
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

struct Typed {
    node: Node,
    data_type: DataType,
}

struct Compiler<'a> {
    schema: &'a DFSchema,
}

impl Compiler<'_> {
    fn expression(&self, expr: &Expr) -> Result<Typed> {
        let apply = |name: &str, args: &[&Expr]| self.call(expr, &operator(name)?, args);
        let null_of = |data_type| ScalarValue::try_new_null(data_type).map(lit);
        let (same, distinct) = ("IS NOT DISTINCT FROM", "IS DISTINCT FROM");
        match expr {
            Expr::Alias(alias) => self.expression(&alias.expr),
            Expr::Literal(value, _) => constant(value),
            Expr::Column(column) => {
                let index = self.schema.index_of_column(column)?;
                let data_type = self.schema.field(index).data_type().clone();
                Ok(Typed { node: Node::Column(index), data_type })
            }
            Expr::ScalarFunction(call) => match Builtin::of(&call.func) {
                Some(function) => self.call(expr, function, &Vec::from_iter(&call.args)),
                None => self.foreign(expr, call),
            },
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
                self.junction(expr, binary.op)
            }
            Expr::BinaryExpr(binary) => {
                apply(&binary.op.to_string(), &[&binary.left, &binary.right])
            }
            Expr::Not(inner) => apply("$not", &[inner]),
            Expr::Negative(inner) => apply("$negate", &[inner]),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => apply("$is_null", &[inner]),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => apply("$is_not_null", &[inner]),
            Expr::IsTrue(inner) => apply(same, &[inner, &lit(true)]),
            Expr::IsFalse(inner) => apply(same, &[inner, &lit(false)]),
            Expr::IsNotTrue(inner) => apply(distinct, &[inner, &lit(true)]),
            Expr::IsNotFalse(inner) => apply(distinct, &[inner, &lit(false)]),
            // The remaining forms come from the optimiser, not from SQL text.
            Expr::Cast(cast) => apply("$cast", &[&cast.expr, &null_of(cast.field.data_type())?]),
            Expr::TryCast(cast) => {
                apply("$try_cast", &[&cast.expr, &null_of(cast.field.data_type())?])
            }
            Expr::Case(case) => {
                let null = lit(ScalarValue::Null);
                let mut args = Vec::from_iter(case.expr.as_deref());
                args.extend(case.when_then_expr.iter().flat_map(|(when, then)| [&**when, then]));
                args.push(case.else_expr.as_deref().unwrap_or(&null));
                apply(if case.expr.is_some() { "$switch" } else { "$case" }, &args)
            }
            Expr::InList(list) => {
                let args = [*list.expr.clone()].into_iter().chain(list.list.clone()).collect();
                let found = operator("$in")?.call(args);
                self.expression(&if list.negated { Expr::Not(Box::new(found)) } else { found })
            }
            other => not_impl_err!("{} is not supported in this position", describe(other)),
        }
    }

    /// A whole chain of `AND`s or of `OR`s, as one node.
    fn junction(&self, expr: &Expr, op: Operator) -> Result<Typed> {
        let text: Arc<str> = describe(expr).into();
        let (mut pending, mut args) = (vec![expr], Vec::new());
        while let Some(next) = pending.pop() {
            match next {
                Expr::BinaryExpr(link) if link.op == op => {
                    pending.extend([&*link.right, &*link.left]);
                }
                _ => args.push(convert(self.expression(next)?, &DataType::Boolean, &text)),
            }
        }
        let step = Step::Junction { decisive: op == Operator::Or };
        Ok(Typed { node: Node::Apply { step, args, text }, data_type: DataType::Boolean })
    }

    /// A function from outside this module, which takes its arguments as they are.
    fn foreign(&self, expr: &Expr, call: &ScalarFunction) -> Result<Typed> {
        let field = |expr: &Expr| expr.to_field(self.schema).map(|(_, field)| field);
        let arg_fields = call.args.iter().map(field).collect::<Result<Vec<_>>>()?;
        let args = call.args.iter().map(|arg| self.expression(arg).map(|typed| typed.node));
        let return_field = field(expr)?;
        let data_type = return_field.data_type().clone();
        let step = Step::Volatile(foreign_kernel(Arc::clone(&call.func), arg_fields, return_field));
        let (args, text) = (args.collect::<Result<_>>()?, describe(expr).into());
        Ok(Typed { node: Node::Apply { step, args, text }, data_type })
    }

    fn call(&self, expr: &Expr, function: &Builtin, args: &[&Expr]) -> Result<Typed> {
        let mut typed = args.iter().map(|arg| self.expression(arg)).collect::<Result<Vec<_>>>()?;
        let types = typed.iter().map(|arg| arg.data_type.clone()).collect();
        let binding = function
            .bind(types, args.iter().map(|arg| literal_of(arg)).collect())
            .map_err(|failure| refusal(expr, &failure.0))?;
        for default in &binding.defaults {
            typed.push(constant(default)?);
        }
        let text: Arc<str> = describe(expr).into();
        let args = typed.into_iter().zip(&binding.params);
        let args: Vec<_> = args.map(|(arg, param)| convert(arg, param, &text)).collect();
        let step = match binding.body {
            Body::Pure(kernel) => {
                rehearse(&kernel, &args, &binding.params)
                    .map_err(|failure| refusal(expr, &failure.0))?;
                Step::Pure(kernel)
            }
            Body::Volatile(kernel) => Step::Volatile(kernel),
            Body::Case => Step::Case,
            Body::Switch => Step::Switch,
            Body::Coalesce => Step::Coalesce,
        };
        Ok(Typed { node: fold(Node::Apply { step, args, text }), data_type: binding.result })
    }
}

fn constant(value: &ScalarValue) -> Result<Typed> {
    Ok(Typed { node: Node::Constant(value.to_array()?), data_type: value.data_type() })
}

/// An implicit cast, whose failure is reported as part of the expression `text`.
fn convert(arg: Typed, to: &DataType, text: &Arc<str>) -> Node {
    if arg.data_type == *to {
        return arg.node;
    }
    let to = to.clone();
    let step = Step::Pure(Arc::new(move |args| strict_cast(&args.array(0)?, &to)));
    fold(Node::Apply { step, args: vec![arg.node], text: Arc::clone(text) })
}

/// Computes a constant expression now. One that fails is kept, to fail if a row ever reaches it.
fn fold(node: Node) -> Node {
    let Node::Apply { step, args, .. } = &node else { return node };
    if matches!(step, Step::Volatile(_)) || !args.iter().all(Node::is_constant) {
        return node;
    }
    node.evaluate(&Rows::all(&[], 1)).map_or(node, |value| Node::Constant(value.array))
}

/// Runs `kernel` on no rows, so that a bad constant pattern is refused before the job starts.
fn rehearse(kernel: &Kernel, args: &[Node], params: &[DataType]) -> Outcome<()> {
    if args.iter().all(Node::is_constant) {
        return Ok(());
    }
    let empty = |(arg, param): (&Node, &DataType)| match arg {
        Node::Constant(array) => Value::constant(Arc::clone(array)),
        _ => Value::column(new_empty_array(param)),
    };
    let values: Vec<_> = args.iter().zip(params).map(empty).collect();
    kernel(&Args { values: &values, rows: 0 }).map(drop)
}
