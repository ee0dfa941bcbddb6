//! The examples with keyed state, timers, an interval join and SQL.

use crate::harness::{Cluster, Sandbox};

#[test]
fn fraud_reports_a_large_payment_right_after_a_tiny_one() {
    let sandbox = Sandbox::new();
    let payments = [
        (1, 5, 0),
        (2, 5, 0),
        (3, 5, 0),
        (3, 900, 1),
        (3, 70_000, 2),
        (1, 60_000, 60_000),
        (2, 60_000, 60_001),
    ];
    let lines = payments.map(|(account, cents, at)| {
        format!("{{\"account\":{account},\"cents\":{cents},\"at\":{at}}}\n")
    });
    std::fs::write(sandbox.path("payments"), lines.concat()).unwrap();
    assert_eq!(sandbox.run("fraud payments").succeeded().stdout, lines[5]);
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    assert_eq!(cluster.submit("fraud -p 2 -- payments").wait().succeeded().stdout, lines[5]);
}

#[test]
fn paid_orders_pairs_payments_within_ten_minutes() {
    let sandbox = Sandbox::new();
    for (file, events) in [("orders", [(1, 0), (2, 0)]), ("payments", [(1, 600_000), (2, 600_001)])]
    {
        let lines = events.map(|(order, at)| format!("{{\"order\":{order},\"at\":{at}}}\n"));
        std::fs::write(sandbox.path(file), lines.concat()).unwrap();
    }
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let ran = cluster.submit("paid-orders -p 2 -- orders payments").wait().succeeded();
    assert_eq!(ran.stdout, "order 1 was paid after 600 s\n");
}

#[test]
fn click_sections_runs_its_sql_across_workers() {
    let sandbox = Sandbox::new();
    let clicks = [("/shop/tea", 0), ("/help", 1), ("/shop/cups", 59_999), ("/shop/tea", 60_000)];
    let lines = clicks.map(|(uri, at)| format!("{{\"uri\":\"{uri}\",\"at\":{at}}}\n"));
    std::fs::write(sandbox.path("clicks"), lines.concat()).unwrap();
    let cluster = Cluster::start(&sandbox, &[1, 1]);
    let ran = cluster.submit("click-sections -p 2 -- clicks").wait().succeeded();
    let mut counts: Vec<_> = ran.stdout.lines().collect();
    counts.sort_unstable();
    assert_eq!(counts, ["help 1", "shop 1", "shop 2"]);
}
