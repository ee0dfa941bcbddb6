//! The `uppercase` example, whose source and sink are its own.

use crate::harness::{Cluster, Sandbox};

#[test]
fn uppercase_writes_its_one_file_embedded_and_on_a_cluster() {
    let sandbox = Sandbox::new();
    let text = String::from_iter((0..30_000).map(|n| format!("straße {n}\n\n")));
    std::fs::write(sandbox.path("in.txt"), &text).unwrap();
    let output = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
    for _ in 0..2 {
        sandbox.run("uppercase in.txt embedded.txt").succeeded();
        assert!(output("embedded.txt") == text.to_uppercase());
    }
    let plan = sandbox.run("uppercase in.txt unused.txt --show-plan").succeeded().stdout;
    assert!(plan.contains("lines: source that cannot replay"), "{plan}");
    assert!(!sandbox.path("unused.txt").exists());

    let cluster = Cluster::start(&sandbox, &[1]);
    let status = cluster.submit("uppercase --json -- in.txt submitted.txt").wait().json();
    assert!(output("submitted.txt") == text.to_uppercase());
    assert_eq!(status["operators"][0]["cannot-replay"], true);
    let shown = cluster.run("status uppercase").succeeded().stdout;
    assert!(shown.contains("`lines` cannot replay"), "{shown}");
}

#[test]
fn uppercase_names_what_is_wrong_with_its_files() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("in.txt"), b"fine\nnot \xff UTF-8\n").unwrap();
    sandbox.run("uppercase absent.txt out.txt").failed(&["absent.txt"]);
    sandbox.run("uppercase in.txt ./in.txt").failed(&["overwrite"]);
    sandbox.run("uppercase in.txt out.txt").failed(&["in.txt, line 2", "UTF-8"]);
    sandbox.run("uppercase in.txt absent/out.txt").failed(&["`file`", "absent/out.txt"]);
    sandbox.run("uppercase in.txt out.txt -p 2").failed(&["parallelism 1"]);
}
