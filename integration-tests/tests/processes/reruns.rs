//! Running an embedded job again after its files have changed.

use std::fs;

use crate::harness::Sandbox;

const SCRIPT: &str = "
    SET 'parallelism.default' = '1';
    SET 'execution.checkpointing.dir' = 'checkpoints';
    SET 'execution.checkpointing.interval' = '10 ms';
    CREATE TABLE numbers (n INT) WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json', 'rows-per-second' = '100');
    CREATE TABLE copies WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv') AS SELECT n FROM numbers;";

#[test]
fn a_failed_job_goes_on_once_its_input_is_mended_and_its_past_is_intact() {
    let sandbox = Sandbox::new();
    let write = |name: &str, content: &str| fs::write(sandbox.path(name), content).unwrap();
    let run = || sandbox.run("millrace sql job.sql");
    fs::create_dir(sandbox.path("in")).unwrap();
    write("job.sql", SCRIPT);
    write("in/a", "{\"n\":1}\n");
    write("in/b", &"{\"n\":2}\n".repeat(200));
    write("in/c", "stray\n");
    run().failed(&["in/c, line 1"]);

    fs::remove_file(sandbox.path("in/c")).unwrap();
    write("in/a", "{\"n\":7}\n");
    run().failed(&["in/a has changed"]);
    write("in/a", "{\"n\":1}\n");
    run().succeeded();
    assert_eq!(sandbox.committed("out"), [vec!["1"], vec!["2"; 200]].concat());

    let metadata = sandbox
        .files("checkpoints")
        .into_iter()
        .filter(|file| file.parent().unwrap().ends_with("metadata"));
    metadata.for_each(|file| fs::remove_file(file).unwrap());
    run().failed(&["metadata", "is gone"]);
    write("job.sql", &SCRIPT.replace("'out'", "'in/out'"));
    run().failed(&["would read it again"]);
}
