//! The `click-table` example, and reading its tables from outside.

use serde_json::{Value, json};

use crate::harness::{Cluster, Sandbox, eventually};

#[test]
fn the_click_table_example_counts_in_total_and_over_the_last_minute() {
    let printed = Sandbox::new().run("click-table --clicks 8000 -p 1").succeeded().stdout;
    let carts = Vec::from_iter(printed.lines().filter(|line| line.starts_with("/cart")));
    // Its 2000th click is at 79.97 s, and 1500 lie in the window from 20 s to 80 s.
    let expected = ["/cart 1000, 1000 in the last minute", "/cart 2000, 1500 in the last minute"];
    assert_eq!(carts, expected);
}

#[test]
fn a_table_is_read_by_key_on_whichever_worker_owns_it_and_after_a_restart() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, &[2, 1]);
    let job = "click-table -p 3 -d -D execution.checkpointing.interval=100ms";
    cluster.submit(job).wait().succeeded();
    let reader = sandbox.run("millrace token --read-only").succeeded().stdout;
    let get = |cluster: &Cluster, rest: &str| {
        cluster.request("GET", &format!("/jobs/click-table/tables/{rest}"), Some(reader.trim()))
    };
    let total = |cluster: &Cluster, uri: &str| {
        let (status, body) = get(cluster, &format!("totals?key={}", uri.replace('/', "%2F")));
        assert!([200, 503].contains(&status), "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["value"].as_u64()
    };
    for uri in ["/", "/cart", "/search"] {
        eventually("a count to grow", || total(&cluster, uri).filter(|&clicks| clicks > 200));
    }
    // Enough keys to reach every subtask.
    for key in 0..20 {
        assert_eq!(total(&cluster, &key.to_string()), Some(0));
    }

    let mut query = cluster.command();
    query.env("MILLRACE_TOKEN", reader.trim()).args(["query", "click-table", "totals", "a b"]);
    assert_eq!(sandbox.spawn(&mut query).wait().json(), json!({ "key": "a b", "value": 0 }));
    let oldest = cluster.run("query click-table recent /cart").json()["windows"][0].take();
    assert_eq!(oldest["end"].as_i64().unwrap() - oldest["start"].as_i64().unwrap(), 60_000);
    assert!(oldest["value"].as_u64() > Some(0));
    cluster.run("query click-table total /").failed(&["no table `total`", "`totals`"]);
    assert_eq!(get(&cluster, "totals").0, 400);
    assert_eq!(cluster.request("GET", "/jobs/click-table/tables/totals?key=a", None).0, 401);

    let checkpoints = |job: &Value| job["checkpoints"]["completed"].as_u64().unwrap();
    let before = total(&cluster, "/cart").unwrap();
    let taken = checkpoints(&cluster.get("/jobs/click-table"));
    cluster.job_when("two more checkpoints", |job| checkpoints(job) > taken + 1);
    cluster.add_task_manager("--slots 1");
    cluster.task_managers.remove(1);
    cluster.job_when("a restart", |job| job["restarts"] == 1);
    assert!(eventually("an answer", || total(&cluster, "/cart")) >= before);

    cluster.run("cancel click-table").succeeded();
    cluster.run("query click-table totals /").failed(&["CANCELED"]);
}
