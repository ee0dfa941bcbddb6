use super::*;

fn shown(script: &str) -> String {
    match Fixture::new().execute(script).unwrap() {
        Outcome::Rows(rows) => lines(&rows).join(" | "),
        Outcome::Text(text) | Outcome::Notice(text) => text,
        other => panic!("nothing shown: {other:?}"),
    }
}

#[test]
fn the_catalog_can_be_listed_and_changed() {
    assert_eq!(
        shown("DROP TABLE counts; DROP VIEW IF EXISTS nothing; SHOW TABLES LIKE 'c%'"),
        "clicks"
    );
    assert_eq!(
        shown("ALTER VIEW l RENAME TO m; USE default_database; SHOW VIEWS"),
        "m | r | users"
    );
    assert_eq!(shown("RESET; SET table.exec.state.ttl = 1 h; SET"), "table.exec.state.ttl 1 h");
    assert!(shown("SET 'table.exec.mini-batch.enabled' = 'true'").contains("has no effect"));
    assert!(
        shown("DESCRIBE endless").ends_with("pt TIMESTAMP_LTZ(3) true null AS PROCTIME() null")
    );
}

#[test]
fn a_shown_definition_creates_the_same_table() {
    let create = "CREATE TABLE t (`a b` INT NOT NULL PRIMARY KEY NOT ENFORCED, r ROW<x ARRAY<INT>>,
        f STRING METADATA FROM 'file.name' VIRTUAL, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3),
        WATERMARK FOR ts AS ts - INTERVAL '1' SECOND) WITH ('connector' = 'filesystem', 'path' = 'it''s', 'format' = 'json')";
    let definition = shown(&format!("{create}; SHOW CREATE TABLE t"));
    assert_eq!(shown(&format!("{definition}; SHOW CREATE TABLE t")), definition);
    assert_eq!(shown(&format!("{definition}; DESC t")), shown(&format!("{create}; DESC t")));
}

#[test]
fn a_failed_or_explained_statement_changes_nothing() {
    let mut fixture = Fixture::new();
    assert!(fixture.execute("CREATE VIEW v AS SELECT nope").is_err());
    fixture.execute("EXPLAIN CREATE TABLE v WITH ('connector' = 'print') AS SELECT 1").unwrap();
    fixture.execute("CREATE VIEW v AS SELECT 1").unwrap();
}

#[test]
fn an_insert_fills_the_columns_that_it_names() {
    let mut fixture = Fixture::new();
    fixture.execute("SET 'execution.checkpointing.dir' = '$DIR/checkpoints'").unwrap();
    run(&fixture.job("BEGIN STATEMENT SET; INSERT INTO counts (n, usr) VALUES (1, 'a'); INSERT INTO counts (n) VALUES (2); END")).unwrap();
    let read = "SELECT n, usr = 'a' FROM counts /*+ OPTIONS('csv.null-literal' = '') */ AS c";
    assert_eq!(final_rows(&fixture.job(read)), "1 true | 2 null");
}

#[test]
fn pumps_run_when_the_script_ends() {
    let mut fixture = Fixture::new();
    fixture
        .execute(
            "CREATE STREAM s (usr VARCHAR(4), \"half\" INTEGER);
             CREATE PUMP p AS INSERT INTO s SELECT STREAM usr, n / 2.0 FROM clicks WHERE n = 4;
             CREATE PUMP q AS INSERT INTO s (usr) SELECT STREAM usr FROM clicks WHERE n = 1",
        )
        .unwrap();
    let job = fixture.session.finish().unwrap().unwrap();
    let names: Vec<_> =
        job.results().unwrap().schema.fields().iter().map(|it| it.name().clone()).collect();
    assert_eq!(names, ["USR", "half"]);
    assert_eq!(final_rows(&job), "a null | null 2");
}

#[test]
fn a_job_is_the_same_whatever_its_layout_and_speed() {
    let fingerprint = |script: &str| {
        let table = "CREATE TABLE t (a INT) WITH ('connector' = 'print');";
        let mut fixture = Fixture { session: Session::new(), folder: TempDir::new().unwrap() };
        fixture.job(&format!("{table}{script}")).graph(None).unwrap().fingerprint()
    };
    let original = fingerprint("INSERT INTO t VALUES (1)");
    assert_eq!(
        original,
        fingerprint("SET 'parallelism.default' = '3'; INSERT INTO t -- again\nVALUES (1);")
    );
    assert_ne!(original, fingerprint("INSERT INTO t VALUES (2)"));
}
