//! What the planner says about top-N, deduplication and sorting.

use arrow::datatypes::SchemaRef;
use millrace_runtime::time::Calendar;

use crate::batch::SortKey;

/// How rows that tie are ranked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ranking {
    /// 1, 2, 3.
    RowNumber,
    /// 1, 1, 3.
    Rank,
    /// 1, 1, 2.
    DenseRank,
}

/// The rows of each partition whose rank is in a range.
///
/// The output only appends if there is a `window`, or if the input does and there is no `order`.
#[derive(Debug, Clone)]
pub struct RankSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The input's columns.
    pub schema: SchemaRef,
    /// Whether the input can retract rows.
    pub retracts: bool,
    /// The columns within whose values rows are ranked.
    pub partition: Vec<usize>,
    /// The order. Ties go to the earlier arrival, unless the input retracts.
    pub order: Vec<SortKey>,
    /// The function.
    pub ranking: Ranking,
    /// The first rank that is kept, from 1.
    pub first: u64,
    /// The last, if there is one.
    pub last: Option<u64>,
    /// Whether the rank is added as a last `BIGINT` column.
    pub numbered: bool,
    /// The partition's column with the end of a window, and that time's zone. Rows then come out
    /// once, when the window closes. The input must only append.
    pub window: Option<(usize, Calendar)>,
    /// For how many milliseconds a partition without new rows is kept, at least.
    pub ttl: Option<i64>,
}

/// Which row of each partition a deduplication keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Keep {
    /// The earliest, once the watermark has passed it. The output only appends.
    First,
    /// The latest so far. Rows that are soon replaced may be skipped and others may fall behind
    /// the watermark, so the output has no event time.
    Last,
    /// Each row that was ever the latest, once the watermark has passed it. This is the history
    /// that a temporal join needs.
    EveryVersion,
}

/// One row for each partition of an input that only appends.
#[derive(Debug, Clone)]
pub struct DeduplicateSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The columns of input and output.
    pub schema: SchemaRef,
    /// The columns that tell duplicates.
    pub partition: Vec<usize>,
    /// The event time, or `None` for the order of arrival.
    pub time: Option<usize>,
    /// Which row is kept.
    pub keep: Keep,
    /// For how many milliseconds a partition without new rows is kept, at least.
    pub ttl: Option<i64>,
}

/// All rows in order, from one subtask. The output only appends.
#[derive(Debug, Clone)]
pub struct SortSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The columns of input and output.
    pub schema: SchemaRef,
    /// Whether the input can retract rows.
    pub retracts: bool,
    /// The order.
    pub order: Vec<SortKey>,
    /// Whether the first key is the event time, ascending, so that rows can leave as the watermark
    /// passes them. Otherwise they leave when the input ends.
    pub by_event_time: bool,
}

/// For each key, the newest row that has not been retracted. This is what a sink with that key
/// must hold when the query's own key is another.
#[derive(Debug, Clone)]
pub struct MaterializeSpec {
    /// The name that its state is restored by.
    pub name: String,
    /// The columns of input and output.
    pub schema: SchemaRef,
    /// The columns of the key.
    pub key: Vec<usize>,
    /// For how many milliseconds a key without new rows is kept, at least.
    pub ttl: Option<i64>,
}
