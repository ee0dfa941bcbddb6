//! Each finding, provoked by a real job.

use serde_json::Value;

use crate::harness::{Cluster, Sandbox, eventually};

/// A job of `ailing-job`, its parallelism, the topic that it provokes, and words of that finding.
const AILMENTS: [(&str, u32, &str, &[&str]); 7] = [
    ("silent-split", 2, "watermark", &["Split `silent` of `sensors`", "another split has reached"]),
    ("no-input", 1, "no-input", &["No row has come from `sensors`"]),
    ("late-rows", 1, "late-rows", &["`per-second` too late"]),
    ("bottleneck", 2, "bottleneck", &["`slow-sum` is the bottleneck"]),
    ("hot-key", 2, "hot-key", &["The key `\"whale\"` is hot in `slow-sum`"]),
    ("slow-sink", 1, "checkpoints", &["Checkpoints take", "`archive` preparing its output"]),
    ("growing-state", 1, "state", &["`every-order` grows without bound"]),
];

fn findings(cluster: &Cluster<'_>, job: &str) -> Vec<Value> {
    let status = cluster.get(&format!("/jobs/{job}"));
    assert_eq!(status["end-time"], -1, "{status}");
    status["diagnosis"].as_array().unwrap().clone()
}

#[test]
fn each_ailment_is_named_and_a_healthy_job_has_none() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[6, 6]);
    for (job, parallelism, ..) in [("healthy", 2, "", &[][..])].into_iter().chain(AILMENTS) {
        cluster.submit(&format!("ailing-job -d -p {parallelism} -- {job}")).wait().succeeded();
    }

    for (job, _, topic, words) in AILMENTS {
        eventually(&format!("`{job}` to be diagnosed"), || {
            findings(&cluster, job).into_iter().find(|finding| {
                let summary = finding["summary"].as_str().unwrap();
                finding["topic"] == topic && words.iter().all(|words| summary.contains(words))
            })
        });
    }
    assert!(findings(&cluster, "bottleneck").iter().all(|finding| finding["topic"] != "hot-key"));
    let status = cluster.run("status silent-split").succeeded().stdout;
    assert!(status.contains("Split `silent` of `sensors` has held the watermark"), "{status}");
    let sample = cluster.get("/jobs/late-rows/samples")["late"][0].take();
    assert_eq!((&sample["operator"], &sample["row"]), (&"per-second".into(), &"0".into()));

    // By then every rule has had enough time and checkpoints to speak.
    eventually("the healthy job to have a past", || {
        let checkpoints = cluster.get("/jobs/healthy/checkpoints")["counts"]["completed"].as_u64();
        (checkpoints > Some(35)).then_some(())
    });
    assert_eq!(findings(&cluster, "healthy"), [] as [Value; 0]);
    assert!(cluster.run("status healthy").succeeded().stdout.contains("Nothing stands out"));
}
