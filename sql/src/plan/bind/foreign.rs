//! Functions that other systems have and Millrace lacks, for which the nearest name would mislead.

use sqlparser::ast::Ident;

use crate::error::Error;

/// Their names, and what to write instead.
const INSTEAD: [(&[&str], &str); 11] = [
    (&["ARRAY"], "ARRAY[a, b]"),
    (&["COLLECT", "COLLECT_LIST"], "ARRAY_AGG(value)"),
    (&["COLLECT_SET"], "ARRAY_AGG(DISTINCT value)"),
    (&["COUNT_IF"], "COUNT(*) FILTER (WHERE condition)"),
    (&["DATE_TRUNC"], "FLOOR(time TO unit)"),
    (&["EXPLODE"], "CROSS JOIN UNNEST(array) or LATERAL VIEW explode(array) in FROM"),
    (&["EXPLODE_OUTER"], "LEFT JOIN UNNEST(array) ON TRUE in FROM"),
    (&["GET_JSON_OBJECT"], "JSON_VALUE or JSON_QUERY"),
    (&["MAX_BY", "MIN_BY"], "a filter on ROW_NUMBER() OVER (…)"),
    (&["NTILE", "PERCENT_RANK", "CUME_DIST"], "RANK() OVER (…) and COUNT(*) OVER (…)"),
    (&["WINDOW_TIME"], "the window_time column of TUMBLE or HOP in FROM"),
];

/// The error for a call of `name`, if it is one of these functions.
pub(super) fn refusal(name: &Ident) -> Option<Error> {
    let upper = name.value.to_uppercase();
    let (_, instead) = INSTEAD.iter().find(|(names, _)| names.contains(&upper.as_str()))?;
    Some(Error::at(name.span, format!("the function {upper} is not supported; use {instead}")))
}
