//! Traces and metrics over OTLP, and logs as JSON.

use std::collections::HashSet;

use serde_json::Value;

use super::collector::{Collector, Received, attribute};
use crate::harness::{Cluster, Sandbox, eventually};

/// The names of the spans in the first trace that starts with `root` and has come in whole, which
/// is when it has children called `part` from two other processes.
fn trace(received: &Received, root: &str, part: &str) -> Option<HashSet<String>> {
    let roots =
        received.spans.iter().filter(|(_, it)| it.name == root && it.parent_span_id.is_empty());
    roots.into_iter().find_map(|(job_manager, root)| {
        let spans = || received.spans.iter().filter(|(_, span)| span.trace_id == root.trace_id);
        let parts = spans().filter(|(_, it)| it.name == part && it.parent_span_id == root.span_id);
        let processes = parts.map(|(process, _)| process).chain([job_manager]);
        let pids: HashSet<_> = processes.map(|it| attribute(it, "process.pid").unwrap()).collect();
        (pids.len() == 3).then(|| spans().map(|(_, span)| span.name.clone()).collect())
    })
}

fn check_export(protocol: &str) {
    let collector = Collector::start();
    let sandbox = Sandbox::new();
    sandbox.set_env([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_SERVICE_NAME", "payments"),
        ("OTEL_BSP_SCHEDULE_DELAY", "200"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ("MILLRACE_LOG_FORMAT", "json"),
    ]);
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let id = cluster.submit("ailing-job -d -p 2 -- healthy").wait().succeeded().stdout;

    eventually("a checkpoint's trace", || {
        let names = trace(&collector.received(), "checkpoint", "checkpoint worker")?;
        ["align", "snapshot", "upload", "complete"]
            .iter()
            .all(|&it| names.contains(it))
            .then_some(())
    });
    eventually("the deployment's trace", || {
        trace(&collector.received(), "deploy", "prepare worker")
    });
    eventually("an operator's metrics", || {
        collector.received().metrics.contains("millrace.operator.rows.in").then_some(())
    });
    let spans = collector.received().spans;
    for name in ["submit", "deploy", "checkpoint"] {
        let (process, span) = spans.iter().find(|(_, span)| span.name == name).unwrap();
        assert_eq!(attribute(&span.attributes, "millrace.job.id").unwrap(), id.trim(), "{name}");
        assert_eq!(attribute(process, "service.name").unwrap(), "payments");
    }

    cluster.submit("test-job -- hunter2").wait().failed(&["hunter2"]);
    let refusal = eventually("a refusal's trace", || {
        let spans = collector.received().spans.into_iter().map(|(_, span)| span);
        spans.filter(|it| it.name == "submit").find_map(|it| it.status.filter(|it| it.code != 0))
    });
    assert!(!refusal.message.contains("hunter2"), "an argument may be a password");

    let log = cluster.job_managers[0].stderr();
    assert!(!log.contains("export failed"), "{log}");
    let lines = log.rsplit_once('\n').unwrap().0.lines();
    let entries: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries.iter().any(|it| it["job"] == id.trim() && it["level"] == "INFO"), "{log}");
}

#[test]
fn a_checkpoint_is_one_trace_across_processes_over_http() {
    check_export("http/protobuf");
}

#[test]
fn a_checkpoint_is_one_trace_across_processes_over_grpc() {
    check_export("grpc");
}
