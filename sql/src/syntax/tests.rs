use super::*;

fn read_as(sql: &str) -> String {
    match parse(sql).unwrap().remove(0).command {
        Command::Query(query) => query.to_string(),
        other => panic!("not a query: {other:?}"),
    }
}

fn refusal(sql: &str) -> String {
    parse(sql).unwrap_err().to_string()
}

#[test]
fn a_statement_set_is_one_statement() {
    let script = "SET a.b-c = 10 s;; EXECUTE STATEMENT SET BEGIN
        INSERT INTO a SELECT CASE WHEN x THEN ';' END; INSERT INTO b (x) VALUES (1); END; SHOW TABLES";
    let commands: Vec<_> = parse(script).unwrap().into_iter().map(|it| it.command).collect();
    assert!(
        matches!(&commands[..], [Command::Set { key, value }, Command::Insert(inserts), Command::Show(_)]
        if key.value == "a.b-c" && value == "10 s" && inserts.len() == 2)
    );
}

#[test]
fn a_shell_waits_for_the_semicolon() {
    assert!(is_complete("SELECT 1; -- done"));
    for open in [
        "SELECT 1",
        "SELECT ';",
        "SELECT `a;",
        "/* ;",
        "STATEMENT SET BEGIN INSERT INTO a VALUES (1);",
    ] {
        assert!(!is_complete(open), "{open}");
    }
}

#[test]
fn other_spellings_become_calls() {
    assert_eq!(
        read_as("SELECT * FROM SESSION(TABLE t PARTITION BY a, b, DESCRIPTOR(ts), gap)"),
        "SELECT * FROM SESSION(TABLE(t, a, b), DESCRIPTOR(ts), gap)"
    );
    assert_eq!(
        read_as("SELECT STREAM a FROM t WINDOWED BY STAGGER (PARTITION BY a RANGE i)"),
        "SELECT a FROM t GROUP BY a, STAGGER(i)"
    );
    assert_eq!(
        read_as("SELECT stream, FLOOR((ROWTIME - epoch) SECOND / 10 TO SECOND)"),
        "SELECT stream, STEP(ROWTIME, INTERVAL '10' SECOND, epoch)"
    );
}

#[test]
fn errors_point_at_their_cause() {
    assert_eq!(
        refusal("SELECT a\nFORM t"),
        "line 2, column 6: expected the end of the statement, found t; did you mean FROM for `FORM`?"
    );
    assert!(
        refusal("SELECT * FROM (SELECT a, FROM t)").starts_with("line 1, column 26: expected an")
    );
    assert!(refusal("SELCT 1").ends_with("did you mean SELECT?"));
    assert!(refusal("SELECT 1 +").starts_with("line 1, column 10:"));
    assert!(refusal("CREATE FUNCTION f AS 'F'").ends_with("FUNCTION is not supported"));
}

#[test]
fn depth_is_limited() {
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(parse(&nested(100)).is_ok());
    assert!(refusal(&nested(100_000)).contains("nested more than 100 levels"));
    assert!(refusal(&format!("SELECT {}1", "NOT ".repeat(100_000))).contains("more than 1000"));
    assert!(refusal(&format!("SELECT 1{}", " + 1".repeat(100_000))).contains("more than 1000"));
}
