//! The examples that read a bounded input to its end.

use rand::prelude::*;

use crate::harness::{Cluster, Sandbox};

#[test]
fn word_count_prints_each_word_once() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("text"), "to be  or\tnot\r\n\nto be,\u{a0}été to").unwrap();
    for parallelism in [1, 3] {
        let ran = sandbox.run(&format!("word-count text -p {parallelism}")).succeeded();
        let mut lines: Vec<_> = ran.stdout.lines().collect();
        lines.sort();
        assert_eq!(lines, ["be 1", "be, 1", "not 1", "or 1", "to 3", "été 1"]);
    }
}

/// Writes a graph of paths, each through a range of vertices, and returns the expected lines.
fn write_paths(sandbox: &Sandbox, paths: u64, length: u64) -> Vec<String> {
    let (mut random, mut edges) = (StdRng::seed_from_u64(1), Vec::new());
    for path in 0..paths {
        let mut vertices = Vec::from_iter(path * length..(path + 1) * length);
        vertices.shuffle(&mut random);
        edges.extend(vertices.windows(2).map(|ends| format!("{} {}\n", ends[0], ends[1])));
    }
    edges.shuffle(&mut random);
    std::fs::write(sandbox.path("edges"), edges.concat()).unwrap();
    let line = |vertex| format!("{vertex} {}", vertex / length * length);
    let mut expected: Vec<_> = (0..paths * length).map(line).collect();
    expected.sort();
    expected
}

#[test]
fn connected_components_finds_each_vertexs_least_relative() {
    let sandbox = Sandbox::new();
    let expected = write_paths(&sandbox, 20, 30);
    sandbox.run("connected-components edges out -p 3").succeeded();
    assert_eq!(sandbox.committed("out"), expected);
}

/// News travels one edge for each lap, so long paths keep the loop going for many checkpoints.
#[test]
fn a_loop_survives_the_death_of_a_task_manager() {
    let sandbox = Sandbox::new();
    let expected = write_paths(&sandbox, 4, 6000);
    let mut cluster = Cluster::start(&sandbox, &[1, 2]);
    let job = cluster
        .submit("connected-components -p 3 -- edges out -Dexecution.checkpointing.interval=50ms");
    cluster.job_when("two checkpoints", |job| job["checkpoints"]["completed"].as_u64() >= Some(2));
    drop(cluster.task_managers.remove(0));
    cluster.add_task_manager("--slots 1");
    let ran = job.wait().succeeded();
    assert!(ran.stderr.contains("Restart "), "{}", ran.stderr);
    assert!(sandbox.committed("out") == expected);
}
