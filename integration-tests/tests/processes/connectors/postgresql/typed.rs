//! The Rust API.

use millrace::prelude::*;
use millrace::{Postgres, collect};
use serde::{Deserialize, Serialize};

use super::Database;
use crate::harness::PASSWORD;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Item {
    id: u64,
    version: u64,
    bytes: Option<Vec<u8>>,
}

fn item(n: u64) -> Item {
    Item { id: n % 4, version: n, bytes: (n % 4 != 1).then(|| vec![n as u8; n as usize % 4]) }
}

#[test]
fn rows_are_upserted_deleted_read_and_looked_up() {
    let database = Database::with(
        "CREATE TABLE items (id int PRIMARY KEY, version bigint, bytes bytea); CREATE TABLE log (LIKE items)",
    );
    let table = |name| Postgres::<Item>::table(database.url(), name).login("millrace", PASSWORD);
    let items = || table("items").key(["id"]);
    collect(|job| {
        job.set("execution.checkpointing.dir", database.sandbox.path("checkpoints").display())?;
        job.set("parallelism.default", 1)?;
        let changes = job.source("changes", Generator::new(200, item));
        changes.clone().sink("items", items().delete_if(|item| item.version == 199));
        changes.clone().sink("log", table("log").exactly_once());
        Ok(changes)
    })
    .unwrap();
    assert_eq!(database.psql("SELECT count(*), sum(version) FROM log"), ["200|19900"]);
    assert_eq!(collect(|job| Ok(job.source("items", items()))).unwrap(), [196, 197, 198].map(item));

    let mut found = collect(|job| {
        let by_both = table("log").key(["id", "version"]).cached(10, minutes(1));
        Ok(job.source("numbers", Generator::new(2, |n| n + 2)).look_up("log", by_both, |&n| (n, 6)))
    })
    .unwrap();
    found.sort_by_key(|(n, _)| *n);
    assert_eq!(found, [(2, vec![item(6)]), (3, vec![])]);
}
