//! Aggregate functions as columns of accumulators, for groups, windows and `OVER` alike.
//!
//! A [`Program`] is a list of [`Call`]s made ready to run, and [`Aggregates`] holds their state for
//! many groups. Every row has a weight, 1 or -1. Sums are exact and are rounded or checked for
//! overflow only when they are read, so neither retractions nor the order of combining leave a
//! trace in a result.

mod aggregates;
mod annex;
mod approximate;
mod custom;
mod distinct;
mod exact;
mod fold;
mod form;
mod least;
#[cfg(test)]
pub(crate) mod model;
mod program;
mod sequence;
mod series;
mod sum;
#[cfg(test)]
mod tests;
mod variance;

use arrow::datatypes::DataType;

pub use aggregates::Aggregates;
pub use annex::Annex;
pub use custom::Custom;
pub use fold::Read;
pub use program::Program;

/// An aggregate function.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Function {
    /// The rows in which no argument is null.
    Count,
    /// Null for no values.
    Sum,
    /// Zero for no values.
    Sum0,
    /// Cut towards zero for integers, and rounded half up for decimals.
    Avg,
    /// NaN is the largest number.
    Min,
    /// NaN is the largest number.
    Max,
    /// The square root of [`Self::VarPop`].
    StddevPop,
    /// The square root of [`Self::VarSamp`].
    StddevSamp,
    /// Null for no values.
    VarPop,
    /// Null for fewer than two values.
    VarSamp,
    /// Within about 1%, and exact for few values or where values can leave.
    ApproxCountDistinct,
    /// In the order of arrival; skips nulls unless told otherwise.
    FirstValue,
    /// In the order of arrival; skips nulls unless told otherwise.
    LastValue,
    /// The strings in the order of arrival.
    ListAgg {
        /// What goes between two of them.
        separator: String,
    },
    /// The values in the order of arrival; keeps nulls unless told otherwise.
    ArrayAgg,
    /// One of a compiled job's own.
    Custom(Custom),
}

impl Function {
    /// The function with this lower-case name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Count,
            "sum" => Self::Sum,
            "sum0" => Self::Sum0,
            "avg" => Self::Avg,
            "min" => Self::Min,
            "max" => Self::Max,
            "stddev_pop" => Self::StddevPop,
            "stddev_samp" => Self::StddevSamp,
            "var_pop" => Self::VarPop,
            "var_samp" => Self::VarSamp,
            "approx_count_distinct" => Self::ApproxCountDistinct,
            "first_value" => Self::FirstValue,
            "last_value" => Self::LastValue,
            "listagg" => Self::ListAgg { separator: ",".into() },
            "array_agg" => Self::ArrayAgg,
            _ => return None,
        })
    }

    fn follows_arrival(&self) -> bool {
        matches!(self, Self::FirstValue | Self::LastValue | Self::ListAgg { .. } | Self::ArrayAgg)
    }
}

/// An aggregate function applied to columns.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Call {
    /// The function.
    pub function: Function,
    /// Its arguments; none for `COUNT(*)`.
    pub args: Vec<usize>,
    /// Whether equal values count once.
    pub distinct: bool,
    /// A boolean column that must be true for a row to count.
    pub filter: Option<usize>,
    /// `IGNORE NULLS` or `RESPECT NULLS`, if either was written.
    pub ignore_nulls: Option<bool>,
    /// The type of the result.
    pub result: DataType,
    /// The call as SQL, for errors.
    pub text: String,
}

/// How rows leave an aggregate again, which decides what it must remember.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// They stay.
    Never,
    /// In the order in which they came, as from a sliding frame. Such accumulators are not merged.
    OldestFirst,
    /// In any order, even ahead of their addition.
    Any,
}
