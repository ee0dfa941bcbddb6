//! TLS on every connection, and a token that stays out of sight.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Cluster, Process, Sandbox, eventually, executable};
use crate::payments::assert_exact;

const ROWS: u64 = 4000;

/// A cluster of two task managers that uses the certificates in `tls`, and its URL.
fn start(sandbox: &Sandbox) -> (Process, String) {
    sandbox.run("millrace certificates tls").succeeded();
    let mut cluster =
        sandbox.start("millrace cluster --listen 127.0.0.1:0 --slots 1 --tls-dir tls");
    let url = cluster.url();
    assert!(url.starts_with("https://"), "{url}");
    (cluster, url)
}

fn plain_answer(address: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_job_shuffles_over_tls_while_handshakes_stall() {
    let sandbox = Sandbox::new();
    let (_cluster, url) = start(&sandbox);
    let stall = |sent: &[u8]| {
        let mut stream = TcpStream::connect(url.trim_start_matches("https://")).unwrap();
        stream.write_all(sent).unwrap();
        stream
    };
    let stalled = [stall(&[]), stall(&[22, 3, 1])];
    std::fs::create_dir(sandbox.path("client")).unwrap();
    std::fs::copy(sandbox.path("tls/ca.crt"), sandbox.path("client/ca.crt")).unwrap();

    let mut submit = sandbox.command("millrace");
    submit.args(["submit", "--tls-dir", "client", "-p", "2", "--cluster", &url]);
    let arguments = format!("-- payments {ROWS} {ROWS} --output out");
    sandbox.spawn(submit.arg(executable("test-job")).args(arguments.split(' '))).wait().succeeded();
    assert_exact(&sandbox, "out", ROWS);
    for mut stream in stalled {
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "the server hangs up in the end");
    }
}

#[test]
fn a_worker_accepts_no_plain_connection() {
    let sandbox = Sandbox::new();
    let (_cluster, url) = start(&sandbox);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let flags = format!("--slots 1 --data-dir third --worker-ports {port} --tls-dir tls");
    let _third = sandbox.start(&format!("millrace taskmanager --jobmanager {url} {flags}"));
    let mut submit = sandbox.command("millrace");
    submit.args(["submit", "-d", "--tls-dir", "tls", "-p", "3", "--cluster", &url]);
    submit.arg(executable("test-job")).args("-- payments 100000 10 --output out".split(' '));
    eventually("a third slot", || {
        (sandbox.spawn(&mut submit).wait().code == Some(0)).then_some(())
    });
    let address = format!("127.0.0.1:{port}");
    eventually("the worker to listen", || TcpStream::connect(&address).ok());
    assert!(plain_answer(&address).contains("needs TLS"));
}

#[test]
fn mismatched_settings_are_explained() {
    let sandbox = Sandbox::new();
    let (_cluster, url) = start(&sandbox);
    let (plain, address) = (Cluster::start(&sandbox, &[]), url.trim_start_matches("https://"));
    sandbox.run("millrace certificates other").succeeded();
    let run = |words: String| sandbox.run(&format!("millrace {words}"));

    run(format!("list --cluster {address} --tls-dir tls")).succeeded();
    run(format!("list --cluster {address}")).failed(&["needs TLS", "--tls-dir"]);
    run(format!("list --cluster {url}")).failed(&["needs TLS"]);
    run(format!("list --cluster {} --tls-dir tls", plain.url)).failed(&["does not speak TLS"]);
    run(format!("list --cluster {url} --tls-dir other")).failed(&["not signed by", "ca.crt"]);
    run(format!("list --cluster {url} --tls-dir none")).failed(&["none/ca.crt"]);
    run(format!("taskmanager --jobmanager {url} --tls-dir other")).failed(&["not signed by"]);
    run(format!("taskmanager --jobmanager {address}")).failed(&["needs TLS"]);
    assert!(plain_answer(address).contains("needs TLS"));

    run("certificates other".into()).failed(&["exists already"]);
    let serve = || run("jobmanager --listen 127.0.0.1:0 --tls-dir other".into());
    std::fs::copy(sandbox.path("tls/tls.key"), sandbox.path("other/tls.key")).unwrap();
    serve().failed(&["other/tls.key"]);
    std::fs::copy(sandbox.path("tls/tls.crt"), sandbox.path("other/tls.crt")).unwrap();
    serve().failed(&["other/tls.crt", "not signed by"]);
}

#[test]
fn rest_clients_verify_the_host_and_renewed_certificates_need_no_restart() {
    let sandbox = Sandbox::new();
    let (_cluster, url) = start(&sandbox);
    let client = |folder: &str| {
        let authority = std::fs::read(sandbox.path(folder).join("ca.crt")).unwrap();
        let authority = reqwest::Certificate::from_pem(&authority).unwrap();
        let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([authority]);
        client.build().unwrap()
    };
    let is_trusted_by = |folder| client(folder).get(format!("{url}/healthz")).send().is_ok();
    let token = sandbox.run("millrace token").succeeded().stdout;
    eventually("the job manager to be listed under its https URL", || {
        let overview = client("tls").get(format!("{url}/overview")).bearer_auth(token.trim());
        overview.send().unwrap().text().unwrap().contains(&url).then_some(())
    });
    std::fs::rename(sandbox.path("tls"), sandbox.path("old")).unwrap();
    assert!(is_trusted_by("old"));
    sandbox.run("millrace certificates tls").succeeded();
    assert!(is_trusted_by("tls") && !is_trusted_by("old"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_token_reaches_no_log_no_command_line_and_no_file() {
    const TOKEN: &str = "a-token-that-nobody-may-see";
    let sandbox = Sandbox::new();
    let millrace = |words: &str| {
        let mut command = sandbox.command("millrace");
        command.env("MILLRACE_TOKEN", TOKEN).env("MILLRACE_LOG", "trace").args(words.split(' '));
        let process = sandbox.spawn(&mut command);
        // The harness's own record of the command shows its environment.
        let records = sandbox.files("logs").into_iter().filter(|file| file.ends_with("command"));
        records.for_each(|record| std::fs::remove_file(record).unwrap());
        process
    };
    let mut cluster = millrace("cluster --listen 127.0.0.1:0 --slots 1");
    let (url, job) = (cluster.url(), executable("test-job"));
    let arguments = "payments 100000 10 --output out";
    millrace(&format!("submit -d -p 2 --cluster {url} {} -- {arguments}", job.display()))
        .wait()
        .succeeded();
    eventually("rows to be committed", || sandbox.committed("out").pop());

    let read = |pid: &str, file: &str| std::fs::read(format!("/proc/{pid}/{file}")).unwrap();
    let shows_token = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(TOKEN);
    let mut workers = 0;
    for server in cluster.children().iter().map(|pid| pid.as_raw_nonzero().to_string()) {
        assert!(!shows_token(read(&server, "cmdline")));
        let listed = std::process::Command::new("pgrep").args(["-P", &server]).output().unwrap();
        for worker in str::from_utf8(&listed.stdout).unwrap().lines() {
            assert!(!shows_token(read(worker, "cmdline")) && !shows_token(read(worker, "environ")));
            workers += 1;
        }
    }
    assert_eq!(workers, 2);
    for words in ["status test-job --json", "logs test-job", "cancel test-job"] {
        millrace(&format!("{words} --cluster {url}")).wait().succeeded();
    }
    assert!(!millrace("submit --help").wait().succeeded().stdout.contains(TOKEN));
    for file in
        sandbox.files("").iter().filter(|file| !file.to_string_lossy().contains("artifacts"))
    {
        assert!(!shows_token(std::fs::read(file).unwrap_or_default()), "{}", file.display());
    }
}
