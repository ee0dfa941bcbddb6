//! REST as a client sees it, checked against its own description.

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::harness::{Cluster, Sandbox, eventually};

const SCRIPT: &str = "
    SET 'execution.checkpointing.interval' = '200 ms';
    SET 'pipeline.name' = 'a \"quoted\\ name';
    CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '50');
    SELECT n % 3 AS remainder, COUNT(*) AS total FROM numbers GROUP BY n % 3;";

fn send(cluster: &Cluster<'_>, method: Method, path: &str, body: &Value) -> (u16, Value) {
    let request = Client::new().request(method, format!("{}{path}", cluster.url));
    let answer = request.bearer_auth(&cluster.token).body(body.to_string()).send().unwrap();
    (answer.status().as_u16(), answer.json().unwrap())
}

/// Waits for an operation that was accepted, and gives its outcome.
fn outcome(cluster: &Cluster<'_>, path: &str, (status, receipt): (u16, Value)) -> Value {
    assert_eq!(status, 202, "{receipt}");
    eventually("an operation to end", || {
        let mut report =
            cluster.get(&format!("{path}/{}", receipt["request-id"].as_str().unwrap()));
        (report["status"]["id"] == "COMPLETED").then(|| report["operation"].take())
    })
}

#[test]
fn every_described_endpoint_exists_and_is_guarded() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[]);
    let reader = sandbox.run("millrace token --read-only").succeeded().stdout;
    let description = cluster.get("/openapi.json");
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.contains_key("/metrics") && paths.contains_key("/jobs/{job}/stop"));
    for (path, methods) in paths {
        let path = path.replace(['{', '}'], "");
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            assert_eq!(cluster.request(&method, &path, None).0, 401, "{method} {path}");
            let (status, _) = cluster.request(&method, &path, Some(reader.trim()));
            assert_eq!(status == 403, method != "GET", "{method} {path}");
            let (status, body) = cluster.request(&method, &path, Some(&cluster.token));
            assert!(status != 405 && !body.contains("no such endpoint"), "{method} {path}: {body}");
            assert!(status == 200 || body.starts_with("{\"errors\":["), "{method} {path}: {body}");
        }
    }
    let text = description.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name}");
    }
    assert_eq!(cluster.request("GET", "/openapi.json", None).0, 401);
    assert_eq!(cluster.request("GET", "/ui/app/main.js", None).0, 200);
    assert_eq!(cluster.request("GET", "/ui/../Cargo.toml", None).0, 404);
}

#[test]
fn a_job_is_run_watched_and_stopped_through_a_follower() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start_group(&sandbox, &[2], "");
    let follower = (cluster.leader() + 1) % cluster.urls.len();
    cluster.url = cluster.urls[follower].clone();
    let unknown = json!({ "artifact": "0".repeat(64) });
    assert_eq!(send(&cluster, Method::POST, "/jobs", &unknown).0, 400);
    let (status, refusal) = send(&cluster, Method::POST, "/sql", &json!({"script": "SELECT nope"}));
    assert!(status == 400 && refusal["errors"][0].as_str().unwrap().contains("nope"), "{refusal}");
    let (status, job) = send(&cluster, Method::POST, "/sql", &json!({ "script": SCRIPT }));
    assert_eq!(status, 200, "{job}");
    let id = job["jid"].as_str().unwrap();
    let path = |rest: &str| format!("/jobs/{id}/{rest}");

    let output = eventually("results", || {
        Some(cluster.get(&path("output"))).filter(|output| output["lines"][1].is_object())
    });
    let heading: Value =
        serde_json::from_str(output["lines"][0]["line"].as_str().unwrap()).unwrap();
    assert_eq!(heading["columns"][1], json!({"name": "total", "type": "BIGINT"}));
    let later = cluster.get(&path(&format!("output?from={}", output["next"].as_str().unwrap())));
    assert_ne!(later["lines"][0], output["lines"][0]);

    eventually("a checkpoint with state", || {
        let latest = cluster.get(&path("checkpoints"))["latest"]["completed"].take();
        (latest["state_size"].as_u64() > Some(0)).then_some(())
    });
    let nodes = cluster.get(&path("plan"))["plan"]["nodes"].take();
    assert_eq!(
        (&nodes[0]["description"], &nodes[0]["operator"]),
        (&json!("numbers"), &json!("SOURCE"))
    );
    assert!(
        nodes.as_array().unwrap().iter().any(|node| node["inputs"][0]["ship_strategy"] == "HASH")
    );
    assert_eq!(cluster.get(&path("exceptions"))["exceptionHistory"]["entries"], json!([]));
    let (_, metrics) = cluster.request("GET", "/metrics", Some(&cluster.token));
    let running =
        format!(r#"millrace_job_running{{job_id="{id}",job_name="a \"quoted\\ name"}} 1"#);
    assert!(
        metrics.contains(&running) && metrics.contains("\nmillrace_slots_free 1\n"),
        "{metrics}"
    );

    let rescaling = send(&cluster, Method::PATCH, &path("rescaling?parallelism=2"), &json!({}));
    assert_eq!(outcome(&cluster, &path("rescaling"), rescaling), json!({}));
    eventually("two subtasks", || {
        cluster.get(&path("operators"))["operators"][0]["subtasks"][1].is_object().then_some(())
    });
    for (verb, folder) in [("savepoints", "target-directory"), ("stop", "targetDirectory")] {
        let accepted =
            send(&cluster, Method::POST, &path(verb), &json!({folder: sandbox.path(verb)}));
        let outcome = outcome(&cluster, &path("savepoints"), accepted);
        assert!(outcome["location"].as_str().is_some_and(|it| it.contains(verb)), "{outcome}");
        assert!(!sandbox.files(verb).is_empty());
    }
    assert_eq!(cluster.get(&path("status"))["status"], "FINISHED");
}

#[test]
fn a_job_is_cancelled_when_its_latest_lease_runs_out() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, &[2]);
    let start =
        || send(&cluster, Method::POST, "/sql", &json!({ "script": SCRIPT })).1["jid"].take();
    let jobs = [start(), start()];
    let [kept, abandoned] = jobs.map(|id| format!("/jobs/{}", id.as_str().unwrap()));
    for (job, seconds) in [(&kept, 3), (&kept, 600), (&abandoned, 600), (&abandoned, 4)] {
        let path = format!("{job}/lease?seconds={seconds}");
        assert_eq!(send(&cluster, Method::PATCH, &path, &json!({})).0, 200);
    }
    eventually("its end", || (cluster.get(&abandoned)["state"] == "CANCELED").then_some(()));
    assert_eq!(cluster.get(&kept)["end-time"], -1);
}
