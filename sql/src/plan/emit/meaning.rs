//! Digests of what a plan's columns and state mean. Checkpoints store them, so they must not change.
//!
//! They leave out what does not make stored state wrong: aliases, filters on rows that are never
//! taken back, and guards against bad rows (`TRY_CAST` for `CAST`, `NULLIF`). Types are for each
//! operator's layout to compare.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;
use xxhash_rust::xxh3::xxh3_64;

use crate::expr::describe;
use crate::plan::explain::kind;
use crate::plan::stream::exprs::position_of;
use crate::plan::stream::{Call, GroupWindow, JoinTiming, Node, Op};
use crate::types::type_name;

/// How a column is computed from the tables.
#[derive(Clone, Copy)]
struct Origin {
    /// Without a last cast, whose result's type the layouts hold.
    value: u64,
    /// With it, for what is computed from the column.
    cast: u64,
}

impl From<u64> for Origin {
    fn from(value: u64) -> Self {
        Self { value, cast: value }
    }
}

pub(super) struct Meaning {
    columns: Vec<Origin>,
    /// Of the state at and before the node. A later operator holds what that has emitted.
    pub state: u64,
    /// Of the filters at and before the node.
    pub filters: u64,
}

impl Meaning {
    /// `node`'s inputs come with whether their rows can be retracted.
    pub fn of(node: &Node, inputs: &[(&Self, bool)]) -> Self {
        let available: Vec<_> = inputs.iter().flat_map(|(it, _)| it.columns.clone()).collect();
        let widths: Vec<_> = inputs.iter().map(|(it, _)| it.columns.len()).collect();
        let mut columns: Vec<_> = node.op.passed(&widths).iter().map(|&it| available[it]).collect();
        let inherited = |part: fn(&Self) -> u64| match inputs {
            [(only, _)] => part(only),
            _ => digest("", inputs.iter().map(|(input, _)| part(input))),
        };
        let (mut state, mut filters) = (inherited(|it| it.state), inherited(|it| it.filters));

        let mut read = Vec::new();
        node.op.clone().move_columns(&mut |column| {
            read.push(available[column].value);
            column
        });
        let work = digest(&format!("{} {}", kind(&node.op), parameters(&node.op)), read);
        let origin = |expr: &Expr| origin(expr, &available);
        let call = |call: &Call| {
            let label =
                format!("{} {} {}", call.function, call.distinct, call.ignore_nulls == Some(true));
            let filter = call.filter.map(|column| available[column].value);
            let operands = call.args.iter().map(|arg| origin(arg).value).chain(filter);
            Origin::from(digest(&label, operands.chain([work])))
        };
        match &node.op {
            Op::Scan { table, columns: read, .. } => {
                let name =
                    |&column: &usize| format!("{}.{}", table.name, table.fields[column].name());
                columns.extend(read.iter().map(|column| Origin::from(digest(&name(column), []))));
            }
            Op::Project(exprs) => columns.extend(exprs.iter().map(origin)),
            Op::Expand(rows) => {
                let column = |it: usize| either(rows.iter().map(|row| origin(&row[it])));
                columns.extend((0..node.width()).map(column));
            }
            Op::Union => {
                let column = |it: usize| either(inputs.iter().map(|(input, _)| input.columns[it]));
                columns = (0..node.width()).map(column).collect();
            }
            Op::Filter(predicate) => {
                filters = digest("", [filters, origin(predicate).value]);
                // Another filter would take back rows that this one had never let through.
                if inputs.iter().any(|&(_, retracts)| retracts) {
                    state = digest("", [state, origin(predicate).value]);
                }
            }
            Op::Remember { calls, .. } => columns.extend(calls.iter().map(origin)),
            Op::Group { calls, .. } | Op::WindowGroup { calls, .. } => {
                columns.extend(calls.iter().map(call));
            }
            Op::Over { calls, .. } => columns.extend(calls.iter().map(|over| call(&over.call))),
            _ => {}
        }
        let added = (0..).map(|place| Origin::from(digest("", [work, place])));
        columns.extend(added.take(node.width().saturating_sub(columns.len())));
        if keeps_state(&node.op) {
            state = digest("", [state, work].into_iter().chain(columns.iter().map(|it| it.value)));
        }
        Self { columns, state, filters }
    }
}

pub(super) fn keeps_state(op: &Op) -> bool {
    match op {
        Op::Windows { shape, .. } => !shape.is_aligned(),
        Op::Remember { .. }
        | Op::Group { .. }
        | Op::WindowGroup { .. }
        | Op::Over { .. }
        | Op::Rank(_)
        | Op::Deduplicate { .. }
        | Op::Sort { .. }
        | Op::Join(_)
        | Op::Materialize { .. }
        | Op::Normalize { .. }
        | Op::Complete => true,
        _ => false,
    }
}

/// What decides a node's results besides the columns that it reads.
fn parameters(op: &Op) -> String {
    match op {
        Op::Windows { shape, .. }
        | Op::WindowGroup { window: GroupWindow::Assigned { shape, .. }, .. } => {
            format!("{shape:?}")
        }
        Op::Rank(rank) => {
            let order = rank.order.iter().map(|key| (key.descending, key.nulls_first));
            format!("{:?}", (rank.ranking, rank.first, rank.last, order.collect::<Vec<_>>()))
        }
        Op::Deduplicate { keep, .. } => format!("{keep:?}"),
        Op::Join(join) => match join.timing {
            JoinTiming::Interval { lower, upper, .. } => format!("{:?} {lower} {upper}", join.kind),
            _ => format!("{:?}", join.kind),
        },
        _ => String::new(),
    }
}

fn origin(expr: &Expr, columns: &[Origin]) -> Origin {
    let cast = |value: &Expr, to| {
        let value = origin(value, columns).cast;
        Origin { value, cast: digest(&type_name(to), [value]) }
    };
    let label = match expr {
        Expr::Column(_) => return position_of(expr).map_or(0.into(), |column| columns[column]),
        Expr::Alias(alias) => return origin(&alias.expr, columns),
        Expr::Cast(it) => return cast(&it.expr, it.field.data_type()),
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("$cast" | "$try_cast", [value, Expr::Literal(to, _), ..]) => {
                return cast(value, &to.data_type());
            }
            ("nullif" | "$cast_like", [value, _]) => return origin(value, columns),
            (name, _) => name.to_owned(),
        },
        Expr::BinaryExpr(binary) => binary.op.to_string(),
        Expr::Literal(..) => describe(expr),
        other => other.variant_name().to_owned(),
    };
    let mut operands = Vec::new();
    let _ = expr.apply_children(|operand| {
        operands.push(origin(operand, columns).cast);
        Ok(TreeNodeRecursion::Continue)
    });
    digest(&label, operands).into()
}

fn either(origins: impl Iterator<Item = Origin>) -> Origin {
    digest("either", origins.map(|origin| origin.cast)).into()
}

fn digest(label: &str, parts: impl IntoIterator<Item = u64>) -> u64 {
    let parts = parts.into_iter().flat_map(u64::to_le_bytes);
    xxh3_64(&label.bytes().chain([0]).chain(parts).collect::<Vec<_>>())
}
