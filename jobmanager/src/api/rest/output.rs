//! What a job's workers have printed.

use std::collections::VecDeque;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Answer, Failure, Job};
use crate::cluster::Cluster;
use crate::output::Bookmark;

const MAX_TAIL: usize = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Part {
    /// The `next` of an earlier answer.
    from: Option<String>,
    /// Read to the end, and give only the last lines: this many, and at most 10,000.
    tail: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct Page {
    lines: Vec<Line>,
    /// Where to go on.
    next: String,
    /// Whether more is there already.
    more: bool,
    /// Whether some output after `from` is no longer kept.
    skipped: bool,
}

#[derive(Serialize, ToSchema)]
struct Line {
    /// `stdout` or `stderr`.
    stream: &'static str,
    line: String,
}

/// About a megabyte of a job's standard output and standard error.
#[utoipa::path(get, path = "/jobs/{job}/output", params(Job, Part), responses((status = OK, body = Page)))]
pub async fn output(
    State(cluster): State<Cluster>,
    Job { job }: Job,
    Query(Part { from, tail }): Query<Part>,
) -> Answer<Page> {
    let from = from.filter(|text| !text.is_empty());
    let bookmark = from.map_or(Some(Bookmark::default()), |text| Bookmark::parse(&text));
    let bookmark = bookmark.ok_or_else(|| Failure::invalid("`from` must be an answer's `next`"))?;
    let mut pages = cluster.outputs.of(&job.id).pages(bookmark, cluster.leader()?.term);
    let kept = tail.map_or(usize::MAX, |tail| tail.min(MAX_TAIL));
    let (mut lines, mut skipped) = (VecDeque::new(), false);
    while let Some(page) = pages.next().await? {
        for output in &page {
            // The log's own notices have no number.
            skipped |= output.number == 0;
            let stream = if output.is_stderr { "stderr" } else { "stdout" };
            let text = String::from_utf8_lossy(&output.lines);
            lines.extend(text.lines().map(|line| Line { stream, line: line.to_owned() }));
            lines.drain(..lines.len().saturating_sub(kept));
        }
        if tail.is_none() && !lines.is_empty() {
            break;
        }
    }
    let (next, more) = (pages.bookmark().to_string(), pages.has_more());
    Ok(Json(Page { lines: lines.into(), next, more, skipped }))
}
