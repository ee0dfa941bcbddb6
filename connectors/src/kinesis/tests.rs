use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Listing, Read, Source, SplitReader};
use millrace_runtime::{Result, time};

use super::stand_in::StandIn;
use super::*;
use crate::generator::{Generator, MakeRows};
use crate::records::testing::{Kept, Runs, wait_until};
use crate::records::typed::{self, Message};
use crate::typed::{Reading, Writing};

const THROTTLED: &str = "ProvisionedThroughputExceededException";

fn source(kinesis: &StandIn, start: Start) -> KinesisSource {
    let consumption = Consumption {
        start,
        poll_interval: Duration::from_millis(2),
        // New shards must be found by the ends of their parents.
        discovery_interval: Duration::from_secs(3600),
        records_per_request: 7,
        idle_timeout: Some(Duration::ZERO),
        ..Consumption::new(kinesis.stream.clone())
    };
    KinesisSource::new(consumption, typed::read_values(Reading::<u32>::json()))
}

/// The next rows, or none once the shard is idle.
fn next(reader: &mut dyn SplitReader, max_rows: usize) -> Result<Vec<u32>> {
    loop {
        match reader.read(max_rows)? {
            Read::Rows(rows) => return rows.downcast(),
            Read::Pending(_) => std::thread::sleep(Duration::from_millis(1)),
            Read::Idle(_) | Read::End => return Ok(Vec::new()),
        }
    }
}

#[test]
fn parents_are_read_before_their_children_through_expiry_and_throttling() {
    let (kinesis, kept) = (StandIn::start(), Kept::<u32>::new());
    kinesis.append("root", 0..100);
    kinesis.reshard(&["root"], &["left", "right"]);
    kinesis.append("left", 100..110);
    kinesis.append("right", 110..200);
    let troubles = ["empty", THROTTLED, "ExpiredIteratorException"];
    kinesis.state.lock().troubles.extend(troubles);
    let outcome = Runs::new().run(source(&kinesis, Start::TrimHorizon), kept.sink(), || {
        kept.wait_for(200);
        kinesis.state.lock().troubles.extend(troubles);
        kinesis.append("right", 200..300);
        kinesis.reshard(&["left", "right"], &["merged"]);
        kinesis.append("merged", 300..400);
        kept.wait_for(400);
    });
    outcome.unwrap();
    let mut rows = kept.rows();
    assert!(rows.is_sorted_by_key(|row| (row + 100) / 200), "{rows:?}");
    rows.sort_unstable();
    assert_eq!(rows, Vec::from_iter(0..400));
}

#[test]
fn latest_stays_the_same_place_and_empty_pages_are_no_idleness() {
    let kinesis = StandIn::start();
    kinesis.append("a", 0..5);
    let appended = time::now();
    wait_until(|| time::now() > appended);
    let source = source(&kinesis, Start::Latest);
    let start = source.splits(&Listing::first(1)).unwrap().remove(0).start;
    kinesis.append("a", 5..9);
    kinesis.state.lock().troubles.extend(["empty"; 3]);
    let mut reader = source.open("a", start.as_deref()).unwrap();
    assert_eq!(next(&mut *reader, 3).unwrap(), [5, 6, 7]);
    let mut reader = source.open("a", Some(&reader.position().unwrap())).unwrap();
    assert_eq!([(); 2].map(|()| next(&mut *reader, 3).unwrap()), [vec![8], vec![]]);
}

#[test]
fn no_position_lies_inside_an_aggregated_record() {
    let kinesis = StandIn::start();
    let parts = b"\xf3\x89\x9a\xc2\x0a\x01k\x1a\x03\x1a\x011\x1a\x03\x1a\x012----------------";
    kinesis.append("a", 0..4);
    kinesis.state.lock().shards.get_mut("a").unwrap().records[1].1 = parts.into();
    let mut reader = source(&kinesis, Start::TrimHorizon).open("a", None).unwrap();
    assert_eq!(next(&mut *reader, 2).unwrap(), [0, 1, 2]);
}

#[test]
fn a_position_that_is_older_than_the_stream_keeps_records_is_an_error() {
    let kinesis = StandIn::start();
    let source = source(&kinesis, Start::TrimHorizon);
    let resumed = |hours: i64| {
        let shard = hours.to_string();
        kinesis.append(&shard, 0..2);
        kinesis.state.lock().shards.get_mut(&shard).unwrap().records[0].0 -= hours * 3_600_000;
        let mut reader = source.open(&shard, None)?;
        next(&mut *reader, 1)?;
        next(&mut *source.open(&shard, Some(&reader.position()?))?, 1)
    };
    assert_eq!(resumed(47).unwrap(), [1]);
    assert!(
        resumed(49).unwrap_err().to_string().contains("49 hours back, and the stream keeps 48")
    );
}

#[test]
fn a_reader_may_start_beyond_what_the_stream_keeps_but_not_fall_behind_it() {
    let kinesis = StandIn::start();
    kinesis.append("a", 0..28);
    for (last_of_page, hours) in [(6, 49), (13, 47), (20, 49)] {
        kinesis.state.lock().shards.get_mut("a").unwrap().records[last_of_page].0 -=
            hours * 3_600_000;
    }
    let mut reader = source(&kinesis, Start::TrimHorizon).open("a", None).unwrap();
    (0..3).for_each(|_| assert_eq!(next(&mut *reader, 7).unwrap().len(), 7));
    assert!(next(&mut *reader, 7).unwrap_err().to_string().contains("49 hours back"));
}

#[test]
fn a_missing_stream_is_an_error_that_will_repeat() {
    let error = source(&StandIn::start(), Start::Latest).splits(&Listing::first(1)).unwrap_err();
    assert!(
        !error.is_transient() && error.to_string().contains("`s`: ResourceNotFound"),
        "{error}"
    );
}

fn write(kinesis: &StandIn, count: u64, message: fn(u64) -> Message<String>) -> Result<()> {
    let make: MakeRows =
        Arc::new(move |numbers| Ok(Batch::new(Vec::from_iter(numbers.map(message)))));
    let source =
        Generator { count: Some(count), rows_per_second: None, rows_per_batch: 1000, make };
    let sink =
        KinesisSink::new(kinesis.stream.clone(), typed::write_messages(Writing::<String>::text()));
    Runs::new().run(source, sink, || {})
}

#[test]
fn only_the_refused_records_of_a_batch_are_sent_again() {
    let kinesis = StandIn::start();
    kinesis.state.lock().refuses_every = Some(3);
    kinesis.state.lock().troubles.push_back(THROTTLED);
    write(&kinesis, 3000, |n| Message::new(format!("{n:04}")).with_key((n % 2).to_string()))
        .unwrap();
    let mut accepted = kinesis.state.lock().accepted.clone();
    accepted.sort_by(|a, b| a.1.cmp(&b.1));
    assert_eq!(
        accepted,
        Vec::from_iter((0..3000).map(|n| ((n % 2).to_string(), format!("{n:04}").into())))
    );
}

#[test]
fn what_kinesis_will_never_take_fails_the_job() {
    let kinesis = StandIn::start();
    let refusal = |message| write(&kinesis, 1, message).unwrap_err().to_string();
    assert!(refusal(|_| Message::new("x".repeat(1 << 20))).contains("the limit is 1048576"));
    assert!(refusal(|_| Message::new(String::new()).with_key("")).contains("1 to 256"));
    kinesis.state.lock().troubles.push_back("AccessDeniedException");
    assert!(refusal(|_| Message::new("x".into())).contains("AccessDenied"));
}
