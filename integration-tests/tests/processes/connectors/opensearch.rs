//! OpenSearch. It takes long to start, so one test has all the cases.

use std::fs;

use millrace::prelude::*;
use millrace::{OpenSearch, collect};
use millrace_connectors::opensearch::{Index, Writing};
use millrace_connectors::remote::http::Endpoint;
use reqwest::Method;
use serde_json::{Value, json};

use super::fencing::{Writer, attempt, encoders, old_attempts_are_fenced};
use super::{Connection, Kind, Row, Sink, survives};
use crate::harness::{Ran, Sandbox, Server};

const SINKS: [(&str, Kind); 2] = [("appended", Kind::AtLeastOnce), ("upserted", Kind::Upsert)];

struct Cluster<'a> {
    server: Server,
    sandbox: &'a Sandbox,
}

impl Cluster<'_> {
    fn request(&self, method: Method, path: &str, body: impl ToString) -> Value {
        let client =
            reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).timeout(None);
        let request =
            client.build().unwrap().request(method, format!("{}/{path}", self.server.url()));
        let request = request.header("content-type", "application/json").body(body.to_string());
        let answer = request.send().unwrap();
        assert!(answer.status().is_success(), "{}", answer.text().unwrap());
        answer.json().unwrap()
    }

    fn create(&self, index: &str, shards: usize) {
        let settings = json!({"number_of_shards": shards, "max_result_window": 100_000});
        self.request(Method::PUT, index, json!({"settings": settings}));
    }

    fn hits(&self, index: &str) -> Vec<Value> {
        self.request(Method::POST, &format!("{index}/_refresh"), "");
        let count = self.request(Method::GET, &format!("{index}/_count"), "")["count"].take();
        let mut found = self.request(Method::GET, &format!("{index}/_search?size={count}"), "");
        serde_json::from_value(found["hits"]["hits"].take()).unwrap()
    }

    /// Each document as `INDEX/ID`.
    fn places(&self, index: &str) -> Vec<String> {
        let place = |hit: &Value| format!("{}/{}", hit["_index"], hit["_id"]).replace('"', "");
        let mut places: Vec<_> = self.hits(index).iter().map(place).collect();
        places.sort();
        places
    }

    fn options(&self, index: &str) -> String {
        format!(
            "'connector' = 'opensearch', 'hosts' = '{}', 'index' = '{index}'",
            self.server.url()
        )
    }

    fn run(&self, script: &str) -> Ran {
        self.sandbox.spawn(self.sandbox.command("millrace").args(["sql", "-e", script])).wait()
    }
}

impl Connection for Cluster<'_> {
    fn source(&mut self, rows: &[Row]) -> Option<String> {
        self.create("input", 3);
        let lines = rows.iter().map(|row| format!("{{\"index\":{{}}}}\n{}\n", json!(row)));
        self.request(Method::POST, "input/_bulk?refresh=true", lines.collect::<String>());
        Some(self.options("input") + ", 'scan.scroll.max-size' = '500'")
    }

    fn sinks(&mut self) -> Vec<Sink> {
        SINKS.iter().for_each(|(index, _)| self.create(index, 1));
        SINKS.iter().map(|&(index, kind)| Sink { options: self.options(index), kind }).collect()
    }

    fn written(&mut self, sink: usize) -> Vec<Row> {
        let hits = self.hits(SINKS[sink].0).into_iter();
        hits.map(|mut hit| serde_json::from_value(hit["_source"].take()).unwrap()).collect()
    }

    fn cut_off(&mut self) {
        self.server.cut_off();
    }

    fn reconnect(&mut self) {
        self.server.reconnect();
    }
}

#[test]
fn opensearch_survives_and_does_what_its_options_say() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster { server: Server::opensearch(&sandbox), sandbox: &sandbox };
    survives(&sandbox, &mut cluster);
    an_alias_and_a_query_narrow_what_is_read(&cluster);
    values_name_index_and_id_and_a_refused_document_is_reported(&cluster);
    typed_rows_are_upserted_deleted_and_read(&cluster);
    a_shrunk_index_is_read_whole(&cluster);
    an_old_attempt_cannot_write_and_other_clients_can(&cluster);
}

fn an_old_attempt_cannot_write_and_other_clients_can(cluster: &Cluster<'_>) {
    let put = |n: i64, query: &str| {
        let path = format!("fenced/_doc/{n}{query}");
        cluster.request(Method::PUT, &path, json!({"n": n, "amount": 0}))
    };
    let rows = || {
        let number = |hit: &Value, field| hit["_source"][field].as_i64().unwrap();
        let hits = cluster.hits("fenced");
        let mut rows =
            Vec::from_iter(hits.iter().map(|it| (number(it, "n"), number(it, "amount"))));
        rows.sort_unstable();
        rows
    };
    let index = Index { endpoint: Endpoint::new(cluster.server.url()), name: "fenced".into() };
    let sink = index.sink(Writing { key: vec!["n".into()], ..Writing::default() }, encoders());
    put(1, "");
    old_attempts_are_fenced(&sink, rows);

    let [mut writer, _] = Writer::start(&sink, &attempt("job"));
    writer.write(&[(2, Some(5)), (3, Some(5))]).unwrap();
    for edited in [2, 3, 3] {
        put(edited, "");
    }
    writer.write(&[(2, Some(6)), (3, None)]).unwrap();
    assert_eq!(rows(), [(2, 6)]);
    put(4, &format!("?version_type=external&version={}", i64::MAX));
    let refusal = writer.write(&[(4, Some(6))]).unwrap_err();
    assert!(!refusal.is_transient() && refusal.to_string().contains("too high"), "{refusal}");
}

/// Its documents share sequence numbers in threes, which pages of 500 cut apart.
fn a_shrunk_index_is_read_whole(cluster: &Cluster<'_>) {
    cluster.request(Method::PUT, "input/_settings", json!({"index.blocks.write": true}));
    let settings = json!({"settings": {"index.number_of_shards": 1}});
    cluster.request(Method::POST, "input/_shrink/shrunk?timeout=3m", settings);
    let options = cluster.options("shrunk") + ", 'scan.scroll.max-size' = '500'";
    let ran = cluster
        .run(&format!("CREATE TABLE t (n INT) WITH ({options}); SELECT COUNT(*) AS n FROM t;"));
    assert_eq!(ran.json()["n"], cluster.hits("input").len());
}

fn an_alias_and_a_query_narrow_what_is_read(cluster: &Cluster<'_>) {
    cluster.request(
        Method::PUT,
        "input/_alias/early",
        json!({"filter": {"range": {"n": {"lt": 100}}}}),
    );
    let count = |index: &str| {
        let (options, query) = (cluster.options(index), json!({"range": {"n": {"gte": 90}}}));
        cluster.run(&format!(
            "CREATE TABLE t (n INT) WITH ({options}, 'scan.query' = '{query}'); SELECT COUNT(*) AS n FROM t;"
        ))
    };
    assert_eq!(count("early").json()["n"], 10);
    count("missing").failed(&["no such index"]);
    count("missing*").failed(&["no index matches"]);
}

fn values_name_index_and_id_and_a_refused_document_is_reported(cluster: &Cluster<'_>) {
    cluster.request(
        Method::PUT,
        "day-2026.01.02",
        json!({"mappings": {"properties": {"v": {"type": "long"}}}}),
    );
    let rows = "at,a,b,v\n2026-01-02 03:00:00,x/y,1,5\n2026-01-02 03:00:00,z,2,five\n2026-01-03 00:00:00,z,3,6\n";
    fs::write(cluster.sandbox.path("rows.csv"), rows).unwrap();
    let write = |more: &str| {
        cluster.run(&format!(
            "CREATE TABLE t (`at` TIMESTAMP(3), a STRING, b BIGINT, v STRING, PRIMARY KEY (a, b) NOT ENFORCED)
             WITH ({}{more}); INSERT INTO t SELECT * FROM 'rows.csv';",
            cluster.options("day-{at|yyyy.MM.dd}")
        ))
    };
    write("").failed(&["document `z_2`", "five"]);
    let ran = write(", 'failure-handler' = 'ignore'").succeeded();
    assert!(ran.stderr.contains("left out"), "{}", ran.stderr);
    assert_eq!(cluster.places("day-*"), ["day-2026.01.02/x/y_1", "day-2026.01.03/z_3"]);
}

fn typed_rows_are_upserted_deleted_and_read(cluster: &Cluster<'_>) {
    let row = |n: u64| Row { n: n as i64 % 3, account: "a\nb".into(), amount: n as i64 };
    let index = || OpenSearch::<Row>::index(cluster.server.url(), "typed");
    collect(|job| {
        job.set("execution.checkpointing.dir", cluster.sandbox.path("checkpoints").display())?;
        job.set("parallelism.default", 1)?;
        let rows = job.source("rows", Generator::new(30, row));
        rows.clone().sink("typed", index().key(["n"]).delete_if(|row| row.amount == 28));
        Ok(rows)
    })
    .unwrap();
    assert_eq!(cluster.places("typed"), ["typed/0", "typed/2"]);
    assert_eq!(collect(|job| Ok(job.source("typed", index()))).unwrap(), [row(27), row(29)]);
}
