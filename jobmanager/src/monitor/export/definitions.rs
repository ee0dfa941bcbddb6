//! Every metric: its name, its meaning, and where its values come from.

use millrace_proto::{JobState, JobStatus, OperatorProgress, Overview};

use crate::monitor::{History, Load, Monitor};
use crate::now;

pub struct Definition {
    pub name: &'static str,
    /// `s`, `By`, `1` for a share, or nothing for a count.
    pub unit: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    values: Values,
}

enum Values {
    Cluster(fn(&Overview) -> f64),
    /// The number of jobs in each state.
    States,
    /// This and the rest are only of jobs that have not ended.
    Job(fn(&JobStatus, &History) -> Option<f64>),
    Findings,
    /// Of a running job's operator, given its subtasks.
    Operator(fn(&OperatorProgress, &[Load], &History) -> Option<f64>),
}

use Values::{Cluster, Findings, Job, Operator, States};

const fn gauge(
    name: &'static str,
    unit: &'static str,
    help: &'static str,
    values: Values,
) -> Definition {
    Definition { name, unit, help, is_counter: false, values }
}

const fn counter(name: &'static str, help: &'static str, values: Values) -> Definition {
    Definition { is_counter: true, ..gauge(name, "", help, values) }
}

#[rustfmt::skip]
pub const METRICS: &[Definition] = &[
    gauge("millrace.task_managers", "", "Registered task managers",
        Cluster(|it| it.task_managers.len() as f64)),
    gauge("millrace.slots", "", "Slots on all task managers",
        Cluster(|it| it.task_managers.iter().flat_map(|it| &it.registration).map(|it| f64::from(it.slots)).sum())),
    gauge("millrace.slots.free", "", "Slots that run no job",
        Cluster(|it| it.task_managers.iter().map(|it| f64::from(it.free_slots)).sum())),
    gauge("millrace.jobs", "", "Jobs in each state", States),
    gauge("millrace.job.running", "", "1 while the job runs, 0 while it waits or restarts",
        Job(|job, _| Some(f64::from(job.state() == JobState::Running)))),
    gauge("millrace.job.parallelism", "", "The job's slots",
        Job(|job, _| Some(job.parallelism.into()))),
    gauge("millrace.job.busy", "1", "The share of its time for which the busiest slot has work",
        Job(|job, history| (job.state() == JobState::Running).then(|| history.lately(now()).busy))),
    gauge("millrace.job.watermark.lag", "s", "How far the watermark is behind the clock",
        Job(|_, history| Some(history.lately(now()).watermark_lag_ms? as f64 / 1e3))),
    gauge("millrace.job.findings", "", "What the diagnosis has found, by topic", Findings),
    counter("millrace.job.restarts", "Restarts after failures",
        Job(|job, _| Some(job.restarts.into()))),
    counter("millrace.job.checkpoints", "Completed checkpoints",
        Job(|job, _| Some(job.completed_checkpoints as f64))),
    gauge("millrace.job.checkpoint.duration", "s", "How long the last checkpoint took",
        Job(|job, _| Some(job.last_checkpoint.as_ref()?.duration_ms as f64 / 1e3))),
    gauge("millrace.job.checkpoint.size", "By", "The state in the last checkpoint",
        Job(|job, _| Some(job.last_checkpoint.as_ref()?.bytes as f64))),
    gauge("millrace.job.checkpoint.age", "s", "The time since the last checkpoint completed",
        Job(|job, _| Some(now().saturating_sub(job.last_checkpoint.as_ref()?.completed_at) as f64 / 1e3))),
    counter("millrace.operator.rows.in", "Rows received in this attempt",
        Operator(|it, _, _| Some(it.rows_in as f64))),
    counter("millrace.operator.rows.out", "Rows emitted in this attempt",
        Operator(|it, _, _| Some(it.rows_out as f64))),
    counter("millrace.operator.rows.late", "Rows that came too late",
        Operator(|it, _, _| Some(it.late_rows as f64))),
    counter("millrace.operator.rows.bad", "Rows sent to error_stream",
        Operator(|it, _, _| Some(it.bad_rows as f64))),
    gauge("millrace.operator.busy", "1", "The share of time that its busiest subtask works",
        Operator(|_, loads, _| loads.iter().map(|it| it.busy).reduce(f64::max))),
    gauge("millrace.operator.backpressured", "1", "The largest share of time that a subtask is held up",
        Operator(|_, loads, _| loads.iter().map(|it| it.backpressured).reduce(f64::max))),
    gauge("millrace.operator.watermark", "s", "Its slowest subtask's watermark, since 1970",
        Operator(|_, loads, _| Some(loads.iter().filter_map(|it| it.latest.watermark).min()? as f64 / 1e3))),
    gauge("millrace.operator.state.size", "By", "Its state in the last checkpoint",
        Operator(|it, _, history| Some(history.state.of_operator(&it.name) as f64))),
];

/// A value with its labels' values.
type Sample = (Vec<String>, f64);

impl Definition {
    /// What OpenTelemetry's Prometheus bridge would make of it, so that both ways agree.
    pub fn prometheus_name(&self) -> String {
        let suffix = match self.unit {
            _ if self.is_counter => "_total",
            "s" => "_seconds",
            "By" => "_bytes",
            "1" => "_ratio",
            _ => "",
        };
        self.name.replace('.', "_") + suffix
    }

    pub fn label_names(&self) -> &'static [&'static str] {
        match self.values {
            Cluster(_) => &[],
            States => &["state"],
            Job(_) => &["job_id", "job_name"],
            Findings => &["job_id", "job_name", "topic"],
            Operator(_) => &["job_id", "job_name", "node", "operator", "kind"],
        }
    }

    pub fn samples(&self, overview: &Overview, monitor: &Monitor) -> Vec<Sample> {
        let jobs = overview.jobs.iter().filter(|job| !job.state().has_ended());
        let labels = |job: &JobStatus, more: &[&str]| {
            [&[&*job.id, &*job.name], more].concat().into_iter().map(String::from).collect()
        };
        match self.values {
            Cluster(value) => vec![(Vec::new(), value(overview))],
            States => {
                let count = |state| overview.jobs.iter().filter(|it| it.state() == state).count();
                let states = (0..).map_while(|number| JobState::try_from(number).ok());
                states.map(|it| (vec![it.as_str_name().into()], count(it) as f64)).collect()
            }
            Job(value) => jobs
                .filter_map(|job| Some((labels(job, &[]), monitor.read(job, |it| value(job, it))?)))
                .collect(),
            Findings => jobs
                .flat_map(|job| {
                    let findings = monitor.diagnose(job);
                    let topics = findings.chunk_by(|a, b| a.topic == b.topic);
                    Vec::from_iter(topics.map(|it| (labels(job, &[&it[0].topic]), it.len() as f64)))
                })
                .collect(),
            Operator(value) => {
                let of_job = |job: &JobStatus, history: &History| -> Vec<Sample> {
                    let nodes = history.plan().iter().zip(history.loads()).enumerate();
                    let sample = |(node, (it, loads)): (usize, (&OperatorProgress, Vec<Load>))| {
                        let own = [&node.to_string(), &it.name, it.kind().as_str_name()];
                        Some((labels(job, &own), value(it, &loads, history)?))
                    };
                    nodes.filter_map(sample).collect()
                };
                let running = jobs.filter(|job| job.state() == JobState::Running);
                running.flat_map(|job| monitor.read(job, |history| of_job(job, history))).collect()
            }
        }
    }
}
