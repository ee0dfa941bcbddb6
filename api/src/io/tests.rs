use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use millrace_runtime::launch::{Embedded, Finished};
use millrace_runtime::progress;
use parking_lot::Mutex;
use rand::prelude::*;

use crate::arguments::Arguments;
use crate::*;

/// Runs a job that keeps its checkpoints in `folder`.
fn run(folder: &Path, parallelism: usize, build: impl FnOnce(&Job)) -> Result<Finished, String> {
    let job = Job::new("test", Arguments::default());
    job.set("execution.checkpointing.dir", folder.display()).unwrap();
    job.set("execution.checkpointing.interval", "5 ms").unwrap();
    job.set("parallelism.default", parallelism).unwrap();
    build(&job);
    let finished = job.into_graph().and_then(|graph| Embedded::default().run_to_end(graph));
    finished.map_err(|error| error.to_string())
}

type Row = (u32, u32);
type TransactionId = (u64, usize, u64);

/// A database with transactions.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    prepared: BTreeMap<TransactionId, Vec<Row>>,
    committed: Vec<Row>,
}

struct Session(TransactionId, Vec<Row>);

impl Ledger {
    fn len(&self) -> usize {
        self.0.lock().committed.len()
    }

    fn sorted(&self) -> Vec<Row> {
        let mut rows = self.0.lock().committed.clone();
        rows.sort();
        rows
    }
}

impl SinkWriter<Row> for Session {
    fn write(&mut self, row: Row) -> Result<()> {
        self.1.push(row);
        Ok(())
    }
}

impl TwoPhaseSink for Ledger {
    type Row = Row;
    type Writer = Session;
    type Prepared = TransactionId;

    fn destination(&self) -> String {
        "the ledger".into()
    }

    fn open(&self, context: &SinkContext) -> Result<Session> {
        Ok(Session((context.run.epoch, context.subtask, 0), Vec::new()))
    }

    fn prepare(&self, Session(id, rows): &mut Session) -> Result<TransactionId> {
        assert!(!rows.is_empty());
        id.2 += 1;
        self.0.lock().prepared.insert(*id, std::mem::take(rows));
        Ok(*id)
    }

    fn commit(&self, id: TransactionId) -> Result<()> {
        let books = &mut *self.0.lock();
        books.committed.extend(books.prepared.remove(&id).unwrap_or_default());
        Ok(())
    }

    fn discard_earlier(&self, run: &Run) -> Result<()> {
        self.0.lock().prepared.retain(|id, _| id.0 >= run.epoch);
        Ok(())
    }
}

/// Splits of numbered rows. With a `crash`, none gets past its first part, and all fail once the
/// ledger has its second part's number of rows.
#[derive(Clone, Default)]
struct Numbers {
    splits: u32,
    rows: u32,
    crash: Option<(u32, usize)>,
    is_endless: bool,
    ledger: Ledger,
    open_readers: Arc<AtomicUsize>,
}

struct Counter(Numbers, Row);

impl Source for Numbers {
    type Row = Row;
    type Position = u32;
    type Reader = Counter;

    fn splits(&self) -> Result<Vec<String>> {
        Ok((0..self.splits).map(|split| split.to_string()).collect())
    }

    fn is_bounded(&self) -> bool {
        !self.is_endless
    }

    fn open(&self, split: &str, position: Option<u32>, _: &Cancellation) -> Result<Counter> {
        self.open_readers.fetch_add(1, SeqCst);
        Ok(Counter(self.clone(), (split.parse()?, position.unwrap_or(0))))
    }
}

impl SourceReader<Row, u32> for Counter {
    fn next(&mut self) -> Result<Next<Row, u32>> {
        let Self(numbers, (split, next)) = self;
        match numbers.crash {
            Some((_, committed)) if numbers.ledger.len() >= committed => Err("crash".into()),
            Some((limit, _)) if *next >= limit => Ok(Next::Idle(millis(5))),
            _ if *next == numbers.rows => Ok(Next::End),
            _ => {
                std::thread::sleep(std::time::Duration::from_micros(100));
                *next += 1;
                Ok(Next::Row((*split, *next - 1), *next))
            }
        }
    }

    fn close(self) -> Result<()> {
        self.0.open_readers.fetch_sub(1, SeqCst);
        Ok(())
    }
}

impl Numbers {
    fn copy(&self, folder: &Path, parallelism: usize) -> Result<Finished, String> {
        let copy = |job: &Job| job.source("in", self.clone()).sink("out", self.ledger.clone());
        run(folder, parallelism, copy)
    }

    fn all(&self) -> Vec<Row> {
        (0..self.splits).flat_map(|split| (0..self.rows).map(move |row| (split, row))).collect()
    }
}

#[test]
fn splits_reach_a_two_phase_sink_exactly_once_across_crashes_and_rescaling() {
    for seed in 0..4 {
        let (mut random, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let numbers =
            Numbers { splits: random.random_range(1..6), rows: 300, ..Numbers::default() };
        for limit in [100, 200] {
            let committed = (random.random_range(limit - 99..limit) * numbers.splits) as usize;
            let crashing = Numbers { crash: Some((limit, committed)), ..numbers.clone() };
            let failure = crashing.copy(folder.path(), random.random_range(1..4)).unwrap_err();
            assert_eq!(failure, "in `in`: crash");
        }
        assert!(numbers.copy(folder.path(), 2).unwrap().resumed_from.is_some());
        assert!(numbers.copy(folder.path(), 3).unwrap().had_finished);
        assert_eq!(numbers.ledger.sorted(), numbers.all());
        assert!(numbers.ledger.0.lock().prepared.is_empty());
        assert_eq!(numbers.open_readers.load(SeqCst), 0);
        let grown = Numbers { rows: 301, ..numbers }.copy(folder.path(), 1);
        assert!(grown.unwrap_err().contains("has changed"));
    }
}

#[test]
fn none_of_very_many_splits_starves() {
    let bounded = Numbers { splits: 150, rows: 2, ..Numbers::default() };
    bounded.copy(tempfile::tempdir().unwrap().path(), 1).unwrap();
    assert_eq!(bounded.ledger.sorted(), bounded.all());

    let (crash, ledger) = (Some((2, 300)), Ledger::default());
    let endless = Numbers { crash, ledger, is_endless: true, ..bounded };
    endless.copy(tempfile::tempdir().unwrap().path(), 1).unwrap_err();
    assert_eq!(endless.ledger.sorted(), endless.all());
}

/// Emits `rows`, and then fails once the ledger has committed them.
fn crashing_after(rows: std::ops::Range<u32>, ledger: &Ledger) -> SourceFn<Row> {
    let ledger = ledger.clone();
    source_fn(move |out| {
        rows.clone().try_for_each(|row| out.emit((0, row)))?;
        while ledger.len() < rows.len() {
            out.cancellation().sleep(millis(1))?;
        }
        Err("crash".into())
    })
}

fn counting(rows: std::ops::Range<u32>) -> SourceFn<Row> {
    source_fn(move |out| rows.clone().try_for_each(|row| out.emit((0, row))))
}

#[test]
fn a_repeatable_function_goes_on_after_its_checkpoint_unless_its_rows_differ() {
    let (folder, ledger) = (tempfile::tempdir().unwrap(), Ledger::default());
    let copy = |source: SourceFn<Row>| {
        run(folder.path(), 2, |job| {
            job.source("in", source.repeatable()).sink("out", ledger.clone())
        })
    };
    copy(crashing_after(0..50, &ledger)).unwrap_err();
    for changed in [1..80, 0..20] {
        assert!(copy(counting(changed)).unwrap_err().contains("first 50 rows are not those"));
    }
    copy(counting(0..80)).unwrap();
    assert!(copy(counting(0..80)).unwrap().had_finished);
    assert_eq!(ledger.sorted(), Vec::from_iter((0..80).map(|row| (0, row))));
}

#[test]
fn a_function_that_cannot_replay_is_marked_and_restarts_only_if_it_is_live() {
    let (folder, ledger) = (tempfile::tempdir().unwrap(), Ledger::default());
    let copy = |source: SourceFn<Row>| {
        run(folder.path(), 1, |job| {
            job.source("in", source).sink("out", ledger.clone());
            assert!(job.graph(|graph| graph.plan()).contains("in: source that cannot replay"));
        })
    };
    copy(crashing_after(0..5, &ledger)).unwrap_err();
    assert!(copy(counting(0..9)).unwrap_err().contains("holds 5 of its rows"));
    let finished = copy(counting(5..9).live()).unwrap();
    assert!(progress::summary(&finished.progress).contains("`in` cannot replay"));
    assert_eq!(ledger.sorted(), Vec::from_iter((0..9).map(|row| (0, row))));
    assert!(copy(counting(5..9).live()).unwrap_err().contains("has finished before"));
}

#[test]
fn a_blocked_source_holds_up_no_other_and_is_interrupted() {
    let interrupted = Arc::new(AtomicUsize::new(0));
    let (count, seen) = (interrupted.clone(), Arc::new(AtomicUsize::new(0)));
    let has_begun = seen.clone();
    let blocked = source_fn(move |out: &mut Emitter<u8>| {
        let (interrupt, wait) = std::sync::mpsc::channel();
        out.cancellation().on_cancel(move || _ = interrupt.send(()));
        has_begun.store(1, SeqCst);
        wait.recv()?;
        count.fetch_add(1, SeqCst);
        out.emit(0)
    });
    let failure = run(tempfile::tempdir().unwrap().path(), 1, |job| {
        job.source("blocked", blocked).for_each("none", |_| Ok(()));
        job.source("other", Generator::endless(|n| n)).for_each("fails", move |_| {
            if seen.load(SeqCst) == 0 { Ok(()) } else { Err("enough".into()) }
        });
    });
    assert_eq!(failure.unwrap_err(), "in `fails`: enough");
    assert_eq!(interrupted.load(SeqCst), 1);
}

/// Notes its calls, and fails in the one that is named.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<&'static str>>>, &'static str);

impl Diary {
    fn note(&self, call: &'static str) -> Result<()> {
        self.0.lock().push(call);
        if call == self.1 { Err(format!("{call} failed").into()) } else { Ok(()) }
    }

    fn sink(&self) -> impl IntoSink<u8> + use<> {
        let diary = self.clone();
        sink_fn(move |_| diary.note("open").map(|()| diary.clone()))
    }
}

impl SinkWriter<u8> for Diary {
    fn write(&mut self, _: u8) -> Result<()> {
        self.note("write")
    }

    fn flush(&mut self) -> Result<()> {
        self.note("flush")
    }

    fn close(self) -> Result<()> {
        self.note("close")
    }

    fn abort(self) {
        self.0.lock().push("abort");
    }
}

#[test]
fn a_sink_is_flushed_and_closed_and_an_error_in_any_call_fails_the_job() {
    for (failing, calls) in [
        ("", "open write flush close"),
        ("open", "open"),
        ("write", "open write abort"),
        ("flush", "open write flush abort"),
        ("close", "open write flush close"),
    ] {
        let diary = Diary(Arc::default(), failing);
        let folder = tempfile::tempdir().unwrap();
        let outcome = run(folder.path(), 1, |job| job.source("in", [7]).sink("out", diary.sink()));
        let expected = (!failing.is_empty()).then(|| format!("in `out`: {failing} failed"));
        assert_eq!(outcome.err(), expected);
        assert_eq!(diary.0.lock().join(" "), calls);
    }
}

#[test]
fn a_sink_that_was_closed_is_not_opened_again() {
    let (folder, diary) = (tempfile::tempdir().unwrap(), Diary::default());
    for _ in 0..2 {
        run(folder.path(), 1, |job| job.source("in", [7]).sink("out", diary.sink())).unwrap();
    }
    assert_eq!(diary.0.lock().join(" "), "open write flush close");
}

#[test]
fn panics_and_passing_failures_keep_their_kind() {
    let failure = |produce: fn(&mut Emitter<u8>) -> Result<()>| {
        collect(|job| Ok(job.source("in", source_fn(produce)))).unwrap_err()
    };
    assert!(failure(|_| panic!("oh")).to_string().contains("`in`: the job's code panicked: oh"));
    let passing = failure(|_| Err(transient("away"))).downcast::<millrace_runtime::Error>();
    assert!(passing.unwrap().is_transient());
}

#[test]
fn a_collection_keeps_order_and_refuses_to_go_on_from_a_checkpoint() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), Collection::new());
    let numbers = Vec::from_iter(0..20_000);
    let copy = || run(folder.path(), 3, |job| job.source("in", numbers.clone()).sink("out", &rows));
    copy().unwrap();
    assert_eq!(rows.take(), numbers);
    assert!(copy().unwrap_err().contains("--fresh"));
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Sale {
    shop: String,
    n: u32,
}

#[test]
fn bad_rows_are_set_aside_and_good_ones_partitioned_by_any_text() {
    let root = tempfile::tempdir().unwrap();
    let path = |name| root.path().join(name);
    std::fs::write(path("in.csv"), "N;Shop\n1;../a\nx;b\n2;\n").unwrap();
    run(&path("first"), 2, |job| {
        let sales = job.source("sales", Files::csv::<Sale>(path("in.csv")));
        let bad = sales.bad_rows().map(|row| [row.place.as_bytes(), b": ", &row.raw].concat());
        bad.sink("bad", Files::raw(path("out/bad")));
        let files = Files::json(path("out")).compression(Compression::Zstd);
        sales.sink("good", files.partition_by("shop", |sale: &Sale| sale.shop.clone()));
    })
    .unwrap();
    let lines = Arc::new(Mutex::new(Vec::new()));
    for folder in ["out/bad", "out/shop=..%2Fa", "out/shop=__DEFAULT_PARTITION__"] {
        let (lines, checkpoints) = (lines.clone(), tempfile::tempdir().unwrap());
        run(checkpoints.path(), 1, |job| {
            let kept = job
                .source("lines", Files::text(path(folder)))
                .map(move |line| lines.lock().push(line));
            kept.filter(|()| false).sink("none", Print::json());
        })
        .unwrap();
    }
    assert_eq!(*lines.lock(), ["line 3: x;b", r#"{"shop":"../a","n":1}"#, r#"{"shop":"","n":2}"#]);
}
