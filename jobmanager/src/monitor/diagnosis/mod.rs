//! Says in plain words why a job is slow or silent. Each rule looks at the last ten seconds or more,
//! and a job that keeps up with its input and moves its watermark meets none.

mod checkpoints;
mod pace;
mod state;
mod time;

use std::time::Duration;

use millrace_proto::{Finding, OperatorProgress};

use super::{History, Load};

/// What the rules look at.
struct Evidence<'a> {
    history: &'a History,
    /// By node and subtask.
    loads: Vec<Vec<Load>>,
    now: u64,
}

/// A node with its subtasks' loads.
#[derive(Clone, Copy)]
struct Node<'a> {
    index: usize,
    operator: &'a OperatorProgress,
    loads: &'a [Load],
}

pub fn diagnose(history: &History, now: u64) -> Vec<Finding> {
    if !history.is_settled() {
        return Vec::new();
    }
    let evidence = Evidence { history, loads: history.loads(), now };
    let mut findings = Vec::new();
    findings.extend(evidence.nodes().filter_map(|node| time::watermark(&evidence, node)));
    if findings.is_empty() {
        findings.extend(time::no_input(&evidence));
    }
    findings.extend(evidence.nodes().filter_map(|node| time::late_rows(&evidence, node)));
    findings.extend(evidence.nodes().filter_map(pace::hot_key));
    findings.extend(pace::bottleneck(&evidence));
    findings.extend(checkpoints::slowness(&evidence));
    findings.extend(evidence.nodes().filter_map(|node| state::growth(&evidence, node)));
    findings
}

impl Evidence<'_> {
    fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let nodes = self.history.plan().iter().zip(&self.loads).enumerate();
        nodes.map(|(index, (operator, loads))| Node { index, operator, loads })
    }
}

impl Node<'_> {
    fn sum(&self, figure: impl Fn(&Load) -> f64) -> f64 {
        self.loads.iter().map(figure).sum()
    }

    fn finding(&self, topic: &str, summary: String, advice: &str) -> Finding {
        Finding { node: Some(self.index as u32), ..finding(topic, summary, advice) }
    }
}

fn finding(topic: &str, summary: String, advice: &str) -> Finding {
    Finding { topic: topic.into(), node: None, summary, advice: advice.into() }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn span(duration: Duration) -> String {
    match duration.as_secs() {
        ..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}
