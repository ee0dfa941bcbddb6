//! An embedded run as a person sees it: live progress, Ctrl-C, and a summary.

use std::time::Instant;

use super::{Embedded, Finished};
use crate::Result;
use crate::control::{Outcome, Update};
use crate::graph::Graph;
use crate::progress::{self, LiveLine};

/// Runs a job in this process until it ends or is interrupted, and reports on standard error.
pub fn run_in_terminal(graph: Graph, fresh: bool) -> Result<Outcome> {
    let (finished, summary) = watch_in_terminal(graph, &Embedded { fresh, ..Embedded::default() })?;
    eprintln!("{summary}");
    Ok(finished.outcome)
}

/// Like [`run_in_terminal`], but leaves it to the caller to show the closing summary.
pub fn watch_in_terminal(graph: Graph, embedded: &Embedded) -> Result<(Finished, String)> {
    let (name, started) = (graph.name().to_owned(), Instant::now());
    let (mut line, mut last_checkpoint, mut checkpoints) = (LiveLine::default(), None, 0);
    let runtime = super::background_runtime()?;
    let cancel = embedded.cancel.clone();
    runtime.spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            cancel.cancel();
        }
    });
    let finished = runtime.block_on(embedded.run(graph, |update| match update {
        Update::Progress(progress) => line.show(progress, last_checkpoint),
        Update::Checkpoint(completed) => {
            tracing::info!(completed.id, completed.bytes, ?completed.duration, "checkpoint");
            last_checkpoint = Some(completed.id);
            checkpoints += 1;
        }
        Update::Began(_) | Update::Running => {}
    }));
    runtime.shutdown_background();
    line.clear();
    crate::telemetry::flush();
    let finished = finished?;
    if finished.had_finished {
        let summary =
            format!("`{name}` had already finished on this input; --fresh runs it again.");
        return Ok((finished, summary));
    }
    let ending = match finished.outcome {
        Outcome::Finished => "finished in",
        Outcome::Cancelled => "was interrupted after",
    };
    let resumed = finished.resumed_from.map(|id| format!(", resumed from checkpoint {id}"));
    let summary = format!(
        "`{name}` {ending} {:.2} s: {}; checkpoints: {checkpoints}{}.",
        started.elapsed().as_secs_f64(),
        progress::summary(&finished.progress),
        resumed.unwrap_or_default()
    );
    Ok((finished, summary))
}
