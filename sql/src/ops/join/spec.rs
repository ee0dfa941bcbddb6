//! What the planner says about a join.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use millrace_runtime::Result;
use millrace_runtime::time::Calendar;

/// A join. Each pair holds the left input's item and then the right one's.
#[derive(Clone)]
pub struct JoinSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// Which rows come out.
    pub kind: JoinKind,
    /// The inputs.
    pub sides: [JoinSide; 2],
    /// The equalities. Without any, every row meets every other in one subtask.
    pub keys: Vec<JoinKey>,
    /// The rest of the condition.
    pub residual: Option<Residual>,
    /// When rows meet.
    pub timing: JoinTiming,
    /// The output's columns, counted through the left input's and on through the right one's.
    pub output: Vec<usize>,
    /// For how many milliseconds a regular join keeps a row of each input; `None` is for ever.
    pub ttl: [Option<i64>; 2],
}

/// One input of a join.
#[derive(Debug, Clone)]
pub struct JoinSide {
    /// Its columns.
    pub schema: SchemaRef,
    /// Whether it can retract rows.
    pub retracts: bool,
}

/// Which rows a join gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum JoinKind {
    /// Pairs that match.
    Inner,
    /// Pairs, and left rows without a match.
    Left,
    /// Pairs, and right rows without a match.
    Right,
    /// Pairs, and all rows without a match.
    Full,
    /// Left rows with a match.
    Semi,
    /// Left rows without one.
    Anti,
}

impl JoinKind {
    pub(super) fn shows_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether rows of `side` can be in the result by themselves.
    pub(super) fn keeps(self, side: usize) -> bool {
        match self {
            Self::Inner => false,
            Self::Left | Self::Semi | Self::Anti => side == super::LEFT,
            Self::Right => side == super::RIGHT,
            Self::Full => true,
        }
    }

    /// Whether a row of a side that is kept is in the result by itself.
    pub(super) fn shows_alone(self, is_matched: bool) -> bool {
        is_matched == (self == Self::Semi)
    }
}

/// Two columns of one type that must be equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JoinKey {
    /// Each is counted within its own input.
    pub columns: [usize; 2],
    /// Whether null equals null.
    pub null_safe: bool,
}

/// Says which rows of a batch pass; null does not.
pub type PairTest = dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync;

/// A condition on pairs of rows.
#[derive(Clone)]
pub struct Residual {
    /// The columns that it reads, counted as [`JoinSpec::output`] is.
    pub reads: Vec<usize>,
    /// Gets all columns of both inputs, of which those that it does not read have the type `Null`.
    pub test: Arc<PairTest>,
    /// The condition as text. Stored counts of matches are restored only if it is the same.
    pub text: String,
}

/// When the rows of a join meet. Columns are counted within their own input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinTiming {
    /// At any time. Outer and anti joins retract a row when its first match arrives.
    Regular,
    /// When left time minus right time is within bounds. For inner and outer joins of inputs that
    /// only append, as the output then does.
    Interval {
        /// The event times, or `None` for processing time.
        times: Option<[usize; 2]>,
        /// The least difference, in milliseconds.
        lower: i64,
        /// The greatest.
        upper: i64,
    },
    /// When their window closes. Inputs and output only append.
    Window {
        /// The windows' ends, which are among the keys.
        ends: [usize; 2],
        /// The zone whose wall time those are in.
        calendar: Calendar,
    },
    /// A left row meets the version of its key's right row that holds at its event time. For
    /// inner and left joins.
    Temporal {
        /// The event times.
        times: [usize; 2],
    },
    /// A left row meets the right rows that are there when it arrives, and follows the left
    /// input's watermark. For inner, left, semi and anti joins.
    Lookup {
        /// Whether left rows wait for the end of the right input. The result is then that of a
        /// regular join, without its retractions.
        awaits_right: bool,
    },
}
