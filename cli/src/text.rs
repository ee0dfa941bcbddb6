//! Statuses in words and tables.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use comfy_table::{Table, presets};
use millrace_proto::{JobState, JobStatus, Member, Overview};
use millrace_runtime::{IoContext, Result, progress, time};

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub fn print(line: impl Display) -> Result<ExitCode> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause),
        _ => Ok(ExitCode::SUCCESS),
    }
    .or_cannot("write to", "standard output")
}

/// The jobs, and the slots that are left.
pub fn list(overview: &Overview) -> String {
    let mut table = table();
    table.set_header(["ID", "NAME", "STATE", "PARALLELISM", "SUBMITTED", "NET TIME", "RESTARTS"]);
    table.add_rows(overview.jobs.iter().map(|job| {
        [
            job.id.clone(),
            printable(&job.name),
            job.state().as_str_name().into(),
            job.parallelism.to_string(),
            instant(job.submitted_at),
            net_time(job),
            job.restarts.to_string(),
        ]
    }));
    let hosts = &overview.task_managers;
    format!(
        "{}\nTask managers: {}; free slots: {} of {}.{}",
        if table.is_empty() { "No jobs.".into() } else { table.trim_fmt() },
        hosts.len(),
        hosts.iter().map(|host| host.free_slots).sum::<u32>(),
        hosts.iter().flat_map(|host| &host.registration).map(|host| host.slots).sum::<u32>(),
        members(overview),
    )
}

/// A line on the job managers, if there are several.
fn members(overview: &Overview) -> String {
    let members = overview.members.iter().map(|member| match member {
        Member { url, is_leader: true, .. } => format!("{url} (leader)"),
        Member { url, is_reachable: false, .. } => format!("{url} (out of reach)"),
        Member { url, .. } => url.clone(),
    });
    match members.collect::<Vec<_>>() {
        several if several.len() > 1 => format!("\nJob managers: {}.", several.join(", ")),
        _ => String::new(),
    }
}

/// The job's parallelism, with the range in which it follows the free slots.
pub fn parallelism(job: &JobStatus) -> String {
    match (job.parallelism, job.min_parallelism, job.max_parallelism) {
        (now, min, max) if min < max => format!("{now} ({min} to {max})"),
        (now, wanted, _) if now != wanted => format!("{now} (to be {wanted})"),
        (now, ..) => now.to_string(),
    }
}

/// All that is known about a job.
pub fn status(job: &JobStatus) -> String {
    let figures = job.progress.clone().unwrap_or_default();
    let mut table = table();
    let mut row = |name: &str, value: String| _ = table.add_row([name, &value]);
    row("Job", format!("{} ({})", printable(&job.name), job.id));
    row("State", state(job));
    for finding in &job.diagnosis {
        row("Diagnosis", format!("{}\n{}", printable(&finding.summary), finding.advice));
    }
    if job.diagnosis.is_empty() && job.state() == JobState::Running {
        row("Diagnosis", "Nothing stands out.".into());
    }
    row("Submitted", instant(job.submitted_at));
    row("Net time", net_time(job));
    let workers = job.workers.iter().map(|w| format!("; {} on {}", w.slots, w.task_manager));
    row("Parallelism", format!("{}{}", parallelism(job), workers.collect::<String>()));
    row("Rows", progress::summary(&figures));
    if let Some(split) = progress::slowest_split(&figures) {
        let watermark = progress::show_watermark(split.watermark);
        row("Watermark", format!("{watermark}, held back by {}", printable(&split.name)));
    }
    let latest = job.last_checkpoint.map(|last| {
        let (at, took) = (instant(last.completed_at), last.duration_ms);
        format!("; the latest is {}, at {at}: {} bytes in {took} ms", last.id, last.bytes)
    });
    row("Checkpoints", format!("{}{}", job.completed_checkpoints, latest.unwrap_or_default()));
    if let Some(failure) = &job.checkpoint_failure {
        row("Checkpoints failing", format!("{}: {}", instant(failure.at), failure.message));
    }
    row("Checkpoint folder", job.checkpoint_folder.clone());
    job.last_savepoint.iter().for_each(|path| row("Savepoint", path.clone()));
    row("Restarts", job.restarts.to_string());
    for failure in &job.failures {
        row("Failure", format!("{}: {}", instant(failure.at), failure.message));
    }
    table.trim_fmt()
}

/// The job's state, with what it is waiting for.
pub fn state(job: &JobStatus) -> String {
    let name = job.state().as_str_name();
    match (job.state(), job.restart_at) {
        (JobState::Waiting, _) => format!(
            "{name} for slots: the job needs {} and lacks {}. Add some with `millrace taskmanager`",
            job.min_parallelism, job.missing_slots
        ),
        (_, Some(at)) => format!("{name} in {}", seconds(at.saturating_sub(now()))),
        _ => name.into(),
    }
}

/// The closing words on a job that has ended.
pub fn summary(job: &JobStatus) -> String {
    let ending = match job.state() {
        JobState::Finished if job.was_stopped => "was stopped after",
        JobState::Finished => "finished in",
        JobState::Failed => "failed after",
        _ => "was cancelled after",
    };
    let mut text = format!(
        "`{}` {ending} {} (net job time): {}; checkpoints: {}; restarts: {}.",
        printable(&job.name),
        net_time(job),
        progress::summary(&job.progress.clone().unwrap_or_default()),
        job.completed_checkpoints,
        job.restarts
    );
    if let Some(path) = job.last_savepoint.as_ref().filter(|_| job.was_stopped) {
        text += &match job.was_drained {
            true => format!("\nIt was drained, and cannot go on from its savepoint {path}"),
            false => format!("\nTo go on from its savepoint: --from-savepoint {path}"),
        };
    } else if job.state() != JobState::Finished && job.last_checkpoint.is_some() {
        let folder = &job.checkpoint_folder;
        text += &format!("\nTo go on from its last checkpoint: --from-savepoint {folder}");
    }
    text
}

fn table() -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table
}

/// Keeps a name from steering the terminal.
fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

fn net_time(job: &JobStatus) -> String {
    seconds(job.net_time_ms(now()).unwrap_or(0))
}

fn seconds(ms: u64) -> String {
    match ms {
        ..600_000 => format!("{:.2} s", ms as f64 / 1000.0),
        _ => humantime::format_duration(Duration::from_secs(ms / 1000)).to_string(),
    }
}

fn instant(ms: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
}

fn now() -> u64 {
    time::now().unsigned_abs()
}
