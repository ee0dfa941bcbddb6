//! An embedded run as a person sees it: live progress, Ctrl-C or SIGTERM, and a summary.

use std::time::Instant;

use super::{Embedded, Finished};
use tokio::signal::unix::{SignalKind, signal};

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
    let (stop, cancel) = (embedded.stop.clone(), embedded.cancel.clone());
    runtime.spawn(async move {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut terminations = signal(SignalKind::terminate())?;
        // A second signal does not wait for the savepoint.
        for token in [stop, cancel] {
            tokio::select! {
                _ = interrupts.recv() => token.cancel(),
                _ = terminations.recv() => token.cancel(),
            }
        }
        std::io::Result::Ok(())
    });
    let finished = runtime.block_on(embedded.run(graph, |update| match update {
        Update::Progress(progress) => line.show(progress, last_checkpoint),
        Update::Checkpoint(completed) => {
            tracing::info!(completed.id, completed.bytes, ?completed.duration, "checkpoint");
            last_checkpoint = Some(completed.id);
            checkpoints += 1;
        }
        _ => {}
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
        Outcome::Stopped => "was stopped after",
        Outcome::Cancelled | Outcome::Suspended => "was interrupted after",
    };
    let resumed = finished.resumed_from.map(|id| format!(", resumed from checkpoint {id}"));
    let saved = finished.savepoint.as_ref().map(|location| format!("\nSavepoint: {location}"));
    let summary = format!(
        "`{name}` {ending} {:.3} s: {}; checkpoints: {checkpoints}{}.{}",
        started.elapsed().as_secs_f64(),
        progress::summary(&finished.progress),
        resumed.unwrap_or_default(),
        saved.unwrap_or_default()
    );
    Ok((finished, summary))
}
