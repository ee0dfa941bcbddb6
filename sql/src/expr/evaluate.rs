//! Runs a tree of kernels, each on the rows that reach it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, interleave, or_kleene, take};

use super::binding::{Failure, Kernel};
use super::columns::{Args, Bool, Value};
use super::functions::equal;

/// An expression has no value for some row.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause} in {expression}")]
pub struct EvalError {
    /// The innermost expression that failed, as SQL.
    pub expression: String,
    /// What went wrong, such as `division by zero`.
    pub cause: String,
}

impl EvalError {
    pub(super) fn new(expression: &str, failure: Failure) -> Self {
        Self { expression: expression.into(), cause: failure.0 }
    }
}

pub(super) enum Node {
    Column(usize),
    /// An array of one value.
    Constant(ArrayRef),
    Apply {
        step: Step,
        args: Vec<Node>,
        text: Arc<str>,
    },
}

/// What a node does with its arguments; see [`super::binding::Body`].
pub(super) enum Step {
    Pure(Kernel),
    Volatile(Kernel),
    Case,
    Switch,
    Coalesce,
    /// `OR` if a true operand settles the result, `AND` if a false one does.
    Junction {
        decisive: bool,
    },
}

/// Some of the rows of a batch, never none.
pub(super) struct Rows<'a> {
    columns: &'a [ArrayRef],
    selection: Option<UInt32Array>,
    count: usize,
}

impl<'a> Rows<'a> {
    pub fn all(columns: &'a [ArrayRef], count: usize) -> Self {
        Self { columns, selection: None, count }
    }

    /// Those of these rows that are at `positions`, which ascend.
    fn only(&self, positions: &[u32]) -> Self {
        let selection = match &self.selection {
            selection if positions.len() == self.count => selection.clone(),
            Some(outer) => {
                let rows = positions.iter().map(|position| outer.value(*position as usize));
                Some(UInt32Array::from_iter_values(rows))
            }
            None => Some(positions.to_vec().into()),
        };
        Self { columns: self.columns, selection, count: positions.len() }
    }

    fn column(&self, index: usize) -> Result<ArrayRef, Failure> {
        let column = self.columns.get(index).ok_or("internal error: a column is missing")?;
        match &self.selection {
            Some(selection) => Ok(take(column, selection, None)?),
            None => Ok(Arc::clone(column)),
        }
    }
}

/// An argument's error, which has its expression, or this node's own, which still needs one.
enum Fault {
    Inner(EvalError),
    Own(Failure),
}

impl From<EvalError> for Fault {
    fn from(error: EvalError) -> Self {
        Self::Inner(error)
    }
}

impl<T: Into<Failure>> From<T> for Fault {
    fn from(failure: T) -> Self {
        Self::Own(failure.into())
    }
}

impl Node {
    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<Value, EvalError> {
        let (step, args, text) = match self {
            Self::Constant(array) => return Ok(Value::constant(Arc::clone(array))),
            Self::Column(index) => {
                let column = rows.column(*index).map(Value::column);
                return column.map_err(|failure| EvalError::new("a column", failure));
            }
            Self::Apply { step, args, text } => (step, args.as_slice(), text),
        };
        let value = match (step, args) {
            (Step::Pure(kernel), _) => call(kernel, args, rows, true),
            (Step::Volatile(kernel), _) => call(kernel, args, rows, false),
            (Step::Switch, [operand, branches @ ..]) => {
                case(Some(operand.evaluate(rows)?), branches, rows)
            }
            (Step::Case | Step::Switch, _) => case(None, args, rows),
            (Step::Coalesce, _) => coalesce(args, rows),
            (Step::Junction { decisive }, _) => junction(args, *decisive, rows),
        };
        value.map_err(|fault| match fault {
            Fault::Inner(error) => error,
            Fault::Own(failure) => EvalError::new(text, failure),
        })
    }
}

fn call(kernel: &Kernel, args: &[Node], rows: &Rows, pure: bool) -> Result<Value, Fault> {
    let values = args.iter().map(|arg| arg.evaluate(rows)).collect::<Result<Vec<_>, _>>()?;
    let constant = pure && values.iter().all(|value| value.constant);
    let array = kernel(&Args { values: &values, rows: if constant { 1 } else { rows.count } })?;
    Ok(Value { array, constant })
}

/// The rows of `values` that are true, not false or null.
pub(super) fn true_rows(values: &BooleanArray) -> BooleanBuffer {
    match values.nulls() {
        Some(nulls) => values.values() & nulls.inner(),
        None => values.values().clone(),
    }
}

/// A result put together from values that were each computed for some of the rows.
struct Patchwork {
    parts: Vec<ArrayRef>,
    /// For each row, its part and its position there.
    picks: Vec<(usize, usize)>,
}

impl Patchwork {
    fn new(rows: &Rows) -> Self {
        Self { parts: Vec::new(), picks: vec![(0, 0); rows.count] }
    }

    /// Computes `node` for the rows at `positions`, over anything computed for them before.
    fn fill(&mut self, node: &Node, rows: &Rows, positions: &[u32]) -> Result<Value, EvalError> {
        let value = node.evaluate(&rows.only(positions))?;
        for (index, position) in positions.iter().enumerate() {
            self.picks[*position as usize] = (self.parts.len(), value.index(index));
        }
        self.parts.push(Arc::clone(&value.array));
        Ok(value)
    }

    fn finish(self) -> Result<Value, Fault> {
        let parts: Vec<&dyn Array> = self.parts.iter().map(AsRef::as_ref).collect();
        Ok(Value::column(match self.parts.as_slice() {
            [only] if only.len() == self.picks.len() => Arc::clone(only),
            _ => interleave(&parts, &self.picks)?,
        }))
    }
}

fn case(operand: Option<Value>, branches: &[Node], rows: &Rows) -> Result<Value, Fault> {
    let mut result = Patchwork::new(rows);
    let mut open: Vec<u32> = (0..rows.count as u32).collect();
    for branch in branches.chunks(2) {
        let taken = match branch {
            _ if open.is_empty() => break,
            [when, _] => take_matching(operand.as_ref(), when, rows, &mut open)?,
            _ => std::mem::take(&mut open),
        };
        if let Some(value) = branch.last().filter(|_| !taken.is_empty()) {
            result.fill(value, rows, &taken)?;
        }
    }
    result.finish()
}

/// Moves out of `open` the rows where `when` is true or, given an operand, equal to it.
fn take_matching(
    operand: Option<&Value>,
    when: &Node,
    rows: &Rows,
    open: &mut Vec<u32>,
) -> Result<Vec<u32>, Fault> {
    let mut hits = when.evaluate(&rows.only(open))?;
    // A constant is compared with every row, which costs less than gathering the open ones.
    let covers_all = operand.is_some() && hits.constant;
    if let Some(operand) = operand {
        let operand = match operand.constant || covers_all {
            true => operand.clone(),
            false => Value::column(take(&operand.array, &UInt32Array::from(open.clone()), None)?),
        };
        let constant = operand.constant && hits.constant;
        hits = Value { array: Arc::new(equal(&operand, &hits)?), constant };
    }
    let is_hit = true_rows(Bool::read(&hits)?.array);
    let (mut taken, mut takes, mut stays) = (vec![0; open.len()], 0, 0);
    // Written to both lists and counted in one, since a branch here is unpredictable.
    for index in 0..open.len() {
        let position = open[index];
        let hit = is_hit.value(hits.index(if covers_all { position as usize } else { index }));
        (taken[takes], open[stays]) = (position, position);
        takes += usize::from(hit);
        stays += usize::from(!hit);
    }
    taken.truncate(takes);
    open.truncate(stays);
    Ok(taken)
}

fn coalesce(args: &[Node], rows: &Rows) -> Result<Value, Fault> {
    let mut result = Patchwork::new(rows);
    let mut open: Vec<u32> = (0..rows.count as u32).collect();
    for arg in args {
        let value = result.fill(arg, rows, &open)?;
        let Some(nulls) = value.array.logical_nulls() else { break };
        let still_null = open.iter().enumerate().filter(|(at, _)| nulls.is_null(value.index(*at)));
        open = still_null.map(|(_, position)| *position).collect();
        if open.is_empty() {
            break;
        }
    }
    result.finish()
}

fn junction(args: &[Node], decisive: bool, rows: &Rows) -> Result<Value, Fault> {
    let undecided = if decisive { BooleanBuffer::new_unset } else { BooleanBuffer::new_set };
    let mut so_far = BooleanArray::new(undecided(rows.count), None);
    for arg in args {
        let mut open = if decisive { !so_far.values() } else { so_far.values().clone() };
        if let Some(nulls) = so_far.nulls() {
            open = &open | &!nulls.inner();
        }
        let open_rows = open.count_set_bits();
        if open_rows == 0 {
            break;
        }
        // While many rows are open it is faster to try all, and to be exact only after an error.
        let attempt = (open_rows > rows.count / 4).then(|| arg.evaluate(rows));
        let next = match attempt {
            Some(Ok(value)) => value.to_array(rows.count)?,
            _ => {
                let mut sparse = Patchwork::new(rows);
                sparse.fill(arg, rows, &open.set_indices_u32().collect::<Vec<_>>())?;
                sparse.finish()?.array
            }
        };
        let next = Value::column(next);
        let next = Bool::read(&next)?.array;
        so_far = if decisive { or_kleene(&so_far, next)? } else { and_kleene(&so_far, next)? };
    }
    Ok(Value::column(Arc::new(so_far)))
}
