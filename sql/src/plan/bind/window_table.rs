//! `TUMBLE`, `HOP`, `CUMULATE` and `SESSION` as table functions.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, ObjectName, Spanned};

use super::expression::{Context, arguments, function_name, path_of, positional};
use super::scope::{Named, ROWTIME, Visibility};
use super::{Binder, Relation};
use crate::error::{Error, Position, Result};
use crate::plan::extension::{Step, Streaming};
use crate::plan::windows::WindowShape;
use crate::syntax::names::{position, unknown};
use crate::syntax::{TABLE_ARGUMENT, TableName};

/// Each function's parameters. `OFFSET` may be left out.
const SIGNATURES: [(&str, &[&str]); 4] = [
    ("TUMBLE", &["DATA", "TIMECOL", "SIZE", "OFFSET"]),
    ("HOP", &["DATA", "TIMECOL", "SLIDE", "SIZE", "OFFSET"]),
    ("CUMULATE", &["DATA", "TIMECOL", "STEP", "SIZE", "OFFSET"]),
    ("SESSION", &["DATA", "TIMECOL", "GAP"]),
];

const ADDED: [&str; 3] = ["window_start", "window_end", "window_time"];

impl Binder<'_> {
    pub(super) fn window_table(&mut self, name: &Ident, args: &[FunctionArg]) -> Result<Relation> {
        let (function, parameters) = SIGNATURES
            .into_iter()
            .find(|(function, _)| name.value.eq_ignore_ascii_case(function))
            .ok_or_else(|| {
                unknown("table function", name, SIGNATURES.map(|(function, _)| function))
            })?;
        let args = in_order(function, parameters, args)?;
        let (input, partition) = self.table_argument(args[0])?;
        let context = Context::of(&input);
        let clock = self.expr(descriptor(args[1])?, context)?;
        let lengths = args[2..].iter().map(|arg| self.length(arg, context));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        let length = |index: usize| lengths.get(index).copied().unwrap_or_default();
        let shape = match function {
            "TUMBLE" => WindowShape::Tumble { size: length(0), offset: length(1) },
            "HOP" => WindowShape::Hop { slide: length(0), size: length(1), offset: length(2) },
            "CUMULATE" => {
                WindowShape::Cumulate { step: length(0), size: length(1), offset: length(2) }
            }
            _ => WindowShape::Session { gap: length(0) },
        };
        if shape.is_aligned() && !partition.is_empty() {
            return Err(Error::new(format!("{function} takes no PARTITION BY; only SESSION does")));
        }
        let (columns, added) = self.window_columns(&clock, context.schema)?;
        let mut exprs = vec![clock];
        for key in partition {
            exprs.push(self.row_expr("PARTITION BY", key, context)?);
        }

        let Relation { plan, mut scope } = input;
        let step = Step::Windows { shape: shape.checked()?, per_group: false };
        let node = Streaming::extending(step, vec![plan], exprs, &columns)?;
        // A window over a window's result replaces its bounds.
        scope
            .columns
            .retain(|it| it.visibility == Visibility::Shown && !ADDED.contains(&&*it.name));
        scope.columns.push(Named::hidden(ROWTIME, added[2].clone()));
        scope.columns.extend(ADDED.into_iter().zip(added).map(|(name, it)| Named::shown(name, it)));
        let plan = Streaming { position: Position::of(name.span), ..node }.into_plan();
        Ok(Relation { plan, scope })
    }

    /// The rows and partition keys of `TABLE t [PARTITION BY …]` or `(SELECT …)`.
    fn table_argument<'e>(&mut self, arg: &'e ast::Expr) -> Result<(Relation, Vec<&'e ast::Expr>)> {
        let mut parts = match arg {
            ast::Expr::Function(call) if function_name(call) == TABLE_ARGUMENT => {
                positional(arguments(call))
            }
            bare => vec![bare],
        };
        let relation = match parts.remove(0) {
            ast::Expr::Subquery(query) => self.inner_query(query)?,
            other => {
                let path = path_of(other)
                    .ok_or_else(|| Error::at(arg.span(), "expected TABLE and a name"))?;
                self.named_table(&TableName::new(&ObjectName::from(path.to_vec()))?)?
            }
        };
        Ok((relation, parts))
    }
}

/// The arguments in the order of `parameters`, whether they were given by position or by name.
fn in_order<'e>(
    function: &str,
    parameters: &[&str],
    args: &'e [FunctionArg],
) -> Result<Vec<&'e ast::Expr>> {
    let usage = |fault: String| {
        Error::new(format!(
            "{fault}: expected {function}({})",
            parameters.join(", ").replace(", OFFSET", " [, OFFSET]")
        ))
    };
    let mut slots = vec![None; parameters.len()];
    for (index, arg) in args.iter().enumerate() {
        let (index, value) = match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (index, value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                (position("parameter", name, parameters.iter().copied())?, value)
            }
            other => return Err(usage(format!("`{other}` is no argument"))),
        };
        let slot = slots.get_mut(index).ok_or_else(|| usage("too many arguments".into()))?;
        if slot.replace(value).is_some() {
            return Err(usage(format!("{} is given twice", parameters[index])));
        }
    }
    match parameters.iter().zip(&slots).find(|(name, slot)| slot.is_none() && **name != "OFFSET") {
        Some((name, _)) => Err(usage(format!("{name} is missing"))),
        None => Ok(slots.into_iter().flatten().collect()),
    }
}

fn descriptor(arg: &ast::Expr) -> Result<&ast::Expr> {
    if let ast::Expr::Function(call) = arg
        && function_name(call) == "DESCRIPTOR"
        && let [column] = positional(arguments(call))[..]
    {
        return Ok(column);
    }
    Err(Error::at(arg.span(), "expected DESCRIPTOR(time column)"))
}
