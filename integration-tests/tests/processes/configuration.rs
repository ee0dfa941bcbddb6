//! The config file, the environment, completions and exit codes.

use crate::harness::{Cluster, Ran, Sandbox, eventually};

fn write(sandbox: &Sandbox, file: &str, text: &str) {
    let path = sandbox.path(file);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

#[test]
fn flags_win_over_the_environment_and_that_over_the_file() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[]);
    let url = &cluster.url;
    let config = format!("cluster = ['{url}']\n[taskmanager]\nslots = 3\ndata-dir = 'data'");
    write(&sandbox, "etc/millrace.toml", &config);
    let slots = |variables: &[(&str, &str)], flags: &[&str]| {
        let mut command = sandbox.command("millrace");
        command.args(["taskmanager", "--config", "etc/millrace.toml"]).args(flags);
        let process = sandbox.spawn(command.envs(variables.iter().copied()));
        eventually("it to register", || {
            let hosts = cluster.get("/taskmanagers")["taskmanagers"].take();
            let pid = process.pid().as_raw_nonzero().get();
            hosts.as_array()?.iter().find(|host| host["pid"] == pid)?["slotsNumber"].as_u64()
        })
    };
    let five = [("MILLRACE_TASKMANAGER_SLOTS", "5")];
    assert_eq!([slots(&[], &[]), slots(&five, &[]), slots(&five, &["--slots", "7"])], [3, 5, 7]);
    assert!(sandbox.path("etc/data").is_dir(), "paths are relative to the file");
}

#[test]
fn the_users_file_names_the_cluster_and_the_token() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[1]);
    let config = format!("cluster = '{}'\ntoken-file = 'wrong'", cluster.url);
    write(&sandbox, "home/.config/millrace/config.toml", &config);
    write(&sandbox, "home/.config/millrace/wrong", "guess");
    sandbox.run("millrace list").failed(&["refused the token"]);
    let mut sql = sandbox.command("millrace");
    sql.env("MILLRACE_TOKEN", &cluster.token).args(["sql", "-d", "-e", "SELECT 1"]);
    sandbox.spawn(&mut sql).wait().succeeded();
    cluster.job_when("it has finished", |job| job["state"] == "FINISHED");
}

#[test]
fn a_mistake_anywhere_in_the_file_is_refused() {
    let sandbox = Sandbox::new();
    for (text, complaint) in [
        ("tls_dir = 'tls'", "no setting `tls_dir`; did you mean `tls-dir`?"),
        ("json = true", "no setting `json`"),
        ("[taskmanager]\nslot = 1", "no setting `taskmanager.slot`; did you mean `slots`?"),
        ("[taskmanager]\nslots = 'many'", "`taskmanager.slots` cannot be `many`"),
        ("[task-manager]", "no section `task-manager`; did you mean `taskmanager`?"),
        ("jobmanager = 'host:1'", "as a [section]"),
        ("\ncluster = ", "line 2"),
    ] {
        write(&sandbox, "bad.toml", text);
        let ran = sandbox.run("millrace token --config bad.toml").failed(&["bad.toml", complaint]);
        assert_eq!(ran.code, Some(2));
    }
    sandbox.run("millrace token --config missing.toml").failed(&["missing.toml"]);
}

#[test]
fn exit_codes_tell_failures_from_mistakes_and_outages() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[1]);
    write(&sandbox, "zero.json", "{\"n\": 0}\n");
    let sql = |mut command: std::process::Command, text: &str| -> Ran {
        sandbox.spawn(command.args(["sql", "-e", text])).wait()
    };
    for (text, code) in [("SELECT 1", 0), ("SELECT 1 / n FROM 'zero.json'", 1), ("SELEKT", 2)] {
        assert_eq!(sql(sandbox.command("millrace"), text).code, Some(code), "{text}");
        assert_eq!(sql(cluster.command(), text).code, Some(code), "{text}");
    }
    assert_eq!(cluster.run("status nothing").code, Some(2));
    assert_eq!(cluster.run("list --jsno").code, Some(2));
    cluster.kill_job_manager(0);
    assert_eq!(cluster.run("list").code, Some(3));
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    write(&sandbox, "script", &sandbox.run("millrace completions bash").succeeded().stdout);
    let probe = "source ./script; COMP_WORDS=(millrace taskmanager --sl); COMP_CWORD=2; \
                 _millrace millrace --sl taskmanager; echo $COMPREPLY";
    let ran = sandbox.spawn(sandbox.command("/bin/bash").args(["-c", probe])).wait();
    assert_eq!(ran.succeeded().stdout, "--slots\n");
}

#[test]
fn workers_share_a_task_managers_memory_by_their_slots() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[]);
    let mut host = cluster.command();
    host.args(["taskmanager", "--slots", "4", "--memory", "24gb"]);
    let _host = sandbox.spawn(host.env("MILLRACE_LOG", "millrace_runtime::worker=debug"));
    eventually("its slots", || (cluster.get("/overview")["slots-total"] == 4).then_some(()));
    let setting = "taskmanager.memory.managed.size";
    for (parallelism, own, gibibytes) in
        [(1, None, 3_u64), (3, Some("1gb"), 1), (3, Some("99gb"), 9)]
    {
        let own = own.map(|size| format!("SET '{setting}' = '{size}';")).unwrap_or_default();
        let script = format!("SET 'parallelism.default' = '{parallelism}'; {own} SELECT 1");
        let ran = sandbox.spawn(cluster.command().args(["sql", "-e", &script])).wait().succeeded();
        assert!(ran.stderr.contains(&format!("bytes={}", gibibytes << 30)), "{}", ran.stderr);
    }
}
