//! Real jobs over a log whose shards appear, grow and hand over while they run.

use std::collections::BTreeMap;
use std::path::Path;
use std::task::Waker;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::*;
use crate::batch::Batch;
use crate::exchange::{Codec, Routes};
use crate::graph::Graph;
use crate::launch::Embedded;
use crate::location::Location;
use crate::operator::{Operator, Output};
use crate::settings::Settings;
use crate::sink::{Attempt, Sink, SinkWriter};
use crate::source::{Read, SplitReader};
use crate::time::SplitClock;

#[derive(Default)]
struct Shard {
    parents: Vec<String>,
    /// Each row is its own timestamp.
    rows: Vec<Timestamp>,
    is_closed: bool,
    waker: Option<Waker>,
    committed: usize,
}

/// Shards that exist at the first listing are read from their end.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<BTreeMap<String, Shard>>>, Arc<Mutex<Seen>>);

/// By subtask 0, behind a shuffle.
#[derive(Default)]
struct Seen {
    rows: Vec<Timestamp>,
    late: Vec<Timestamp>,
    watermark: Timestamp,
    checkpoints: usize,
    /// How many reads came before any checkpoint had completed.
    early_reads: usize,
    /// At the last listing.
    known: Vec<String>,
}

type Addition<'a> = (&'a str, &'a [&'a str], Vec<Timestamp>, bool);

impl Log {
    /// Adds rows to shards all at once, given their names, parents, and whether they then close.
    fn append<'a>(&self, additions: impl IntoIterator<Item = Addition<'a>>) {
        let mut shards = self.0.lock();
        for (name, parents, rows, is_closed) in additions {
            let shard = shards.entry(name.into()).or_default();
            shard.parents = parents.iter().map(|&parent| parent.into()).collect();
            shard.rows.extend(rows);
            shard.is_closed = is_closed;
            shard.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn wait_until(&self, holds: impl Fn(&Seen) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !holds(&self.1.lock()) {
            assert!(Instant::now() < deadline, "waited in vain");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn wait_for_checkpoints(&self, count: usize) {
        let target = self.1.lock().checkpoints + count;
        self.wait_until(|seen| seen.checkpoints >= target);
    }

    /// Runs a job from its first checkpoint until `meanwhile` returns.
    fn run(&self, folder: &Path, parallelism: usize, interval: Duration, meanwhile: impl FnOnce()) {
        let settings = Settings {
            parallelism: Some(parallelism),
            checkpoint_interval: interval,
            checkpoint_dir: Some(Location::Local(folder.to_owned())),
            ..Settings::default()
        };
        let mut graph = Graph::new("test", settings);
        let rows = graph.source("log", "", Arc::new(self.clone()));
        let timed = graph.stateless("time", [rows.forward()], |c| c.split_clock().map(Stamper));
        let seen = self.1.clone();
        let none = graph.stateless("seen", [timed.broadcast(InProcess)], move |context| {
            Ok(Watcher(if context.subtask == 0 { seen.clone() } else { Arc::default() }))
        });
        graph.sink("nowhere", none.forward(), Arc::new(Nowhere));
        let embedded = Embedded::default();
        std::thread::scope(|scope| {
            let _stop = embedded.cancel.drop_guard_ref();
            scope.spawn(|| embedded.run_to_end(graph).unwrap());
            self.wait_for_checkpoints(1);
            meanwhile();
        });
    }
}

impl Source for Log {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        self.1.lock().known = listing.known.iter().cloned().collect();
        let split = |(name, shard): (&String, &Shard)| Split {
            name: name.clone(),
            start: listing.is_first.then(|| shard.rows.len().to_string().into()),
            parents: shard.parents.clone(),
        };
        Ok(self.0.lock().iter().map(split).collect())
    }

    fn discovery(&self) -> Option<Discovery> {
        let interval = Duration::from_millis(5);
        Some(Discovery { interval, has_lineage: true, forgets_after: Some(interval) })
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        Ok(Box::new(Reader {
            log: self.clone(),
            name: split.into(),
            next: position.map_or(0, index),
        }))
    }

    fn checkpoint_completed(&self, positions: &[(&str, &[u8])]) {
        for (name, position) in positions {
            self.0
                .lock()
                .entry((*name).into())
                .and_modify(|shard| shard.committed = index(position));
        }
        self.1.lock().checkpoints += 1;
    }
}

fn index(position: &[u8]) -> usize {
    str::from_utf8(position).unwrap().parse().unwrap()
}

struct Reader {
    log: Log,
    name: String,
    next: usize,
}

impl SplitReader for Reader {
    fn set_waker(&mut self, waker: Waker) {
        self.log.0.lock().get_mut(&self.name).unwrap().waker = Some(waker);
    }

    fn read(&mut self, _: usize) -> Result<Read> {
        {
            let mut seen = self.log.1.lock();
            seen.early_reads += usize::from(seen.checkpoints == 0);
        }
        let shard = &self.log.0.lock()[&self.name];
        let Some(&row) = shard.rows.get(self.next) else {
            return Ok(if shard.is_closed { Read::End } else { Read::Idle(Duration::MAX) });
        };
        self.next += 1;
        Ok(Read::Rows(Batch::new(vec![row])))
    }

    fn position(&self) -> Result<Vec<u8>> {
        Ok(self.next.to_string().into())
    }
}

struct Stamper(SplitClock);

#[async_trait(?Send)]
impl Operator for Stamper {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let rows: Vec<Timestamp> = batch.downcast()?;
        rows.iter().for_each(|&time| _ = self.0.observe(time, time));
        out.emit(Batch::new(rows)).await
    }
}

struct Watcher(Arc<Mutex<Seen>>);

#[async_trait(?Send)]
impl Operator for Watcher {
    async fn process(&mut self, _: usize, batch: Batch, _: &mut Output) -> Result<()> {
        let Seen { rows, late, watermark, .. } = &mut *self.0.lock();
        let batch: Vec<Timestamp> = batch.downcast()?;
        late.extend(batch.iter().filter(|&time| time <= watermark));
        rows.extend(batch);
        Ok(())
    }

    async fn advance(&mut self, watermark: Timestamp, _: &mut Output) -> Result<()> {
        self.0.lock().watermark = watermark;
        Ok(())
    }
}

struct Nowhere;

impl Sink for Nowhere {
    fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Self))
    }
}

impl SinkWriter for Nowhere {
    fn write(&mut self, _: Batch) -> Result<()> {
        Ok(())
    }
}

struct InProcess;

impl Codec for InProcess {
    type Rows = Vec<Timestamp>;

    fn scatter(&self, _: Self::Rows, _: &Routes) -> Result<Vec<Self::Rows>> {
        unreachable!()
    }

    fn encode(&self, _: &Self::Rows, _: &mut Vec<u8>) -> Result<()> {
        unreachable!()
    }

    fn decode(&self, _: Bytes) -> Result<Self::Rows> {
        unreachable!()
    }
}

const OFTEN: Duration = Duration::from_millis(10);

#[test]
fn new_splits_are_read_once_and_in_time_across_restores_and_rescaling() {
    let (log, folder) = (Log::default(), tempfile::tempdir().unwrap());
    let mut end = 1;
    let mut add_three = || {
        let names = [end, end + 100, end + 200].map(|first| (first.to_string(), first));
        log.append(
            names.iter().map(|(name, at)| (&name[..], &[][..], (*at..at + 100).collect(), false)),
        );
        end += 300;
        end - 1
    };
    for parallelism in [3, 1, 4] {
        log.run(folder.path(), parallelism, OFTEN, || {
            for _ in 0..3 {
                let last = add_three();
                log.wait_until(|seen| seen.watermark == last);
            }
            log.wait_for_checkpoints(3 * parallelism);
        });
        // These appear while the job is down, and are not read from their end.
        add_three();
        log.1.lock().watermark = 0;
    }
    let Seen { rows, late, .. } = &mut *log.1.lock();
    rows.sort_unstable();
    assert!(late.is_empty(), "{late:?}");
    assert_eq!(*rows, Vec::from_iter(1..end - 300));
    assert_eq!(log.0.lock()["1"].committed, 100);
}

#[test]
fn children_follow_their_parents_on_any_subtask_and_are_not_late() {
    for parallelism in 1..=4 {
        let (log, folder) = (Log::default(), tempfile::tempdir().unwrap());
        log.run(folder.path(), parallelism, OFTEN, || {
            log.append([
                ("ahead", &[][..], (1000..1100).collect(), false),
                ("left", &["root"], (100..200).collect(), true),
                ("merged", &["left", "right", "expired"], (300..400).collect(), false),
                ("right", &["root"], (200..300).collect(), true),
                ("root", &[], (1..100).collect(), true),
            ]);
            log.wait_until(|seen| seen.watermark == 1099);
        });
        let Seen { rows, late, .. } = &*log.1.lock();
        assert_eq!((rows.len(), &late[..]), (499, &[][..]));
        let generations = rows.iter().filter(|&&time| time < 1000).map(|time| (time + 100) / 200);
        assert!(generations.is_sorted());
    }
}

#[test]
fn a_start_at_the_end_is_checkpointed_at_once_and_a_quiet_reader_is_woken() {
    let (log, folder) = (Log::default(), tempfile::tempdir().unwrap());
    log.append([("a", &[][..], vec![1], false)]);
    log.run(folder.path(), 1, Duration::from_secs(3600), || {});
    log.append([("a", &[][..], vec![2], false)]);
    log.run(folder.path(), 1, OFTEN, || {
        log.wait_until(|seen| seen.watermark == 2);
        log.wait_for_checkpoints(2);
        log.append([("a", &[][..], vec![3], false)]);
        log.wait_until(|seen| seen.watermark == 3);
    });
    assert_eq!(log.1.lock().rows, [2, 3]);
    assert_eq!(log.1.lock().early_reads, 0);
}

#[test]
fn a_finished_split_is_remembered_only_while_it_is_listed() {
    let (log, folder) = (Log::default(), tempfile::tempdir().unwrap());
    log.run(folder.path(), 2, OFTEN, || {
        log.append([("gone", &[][..], vec![1], true), ("stays", &[], vec![2], true)]);
        log.wait_until(|seen| seen.rows.len() == 2);
        log.wait_for_checkpoints(6);
        log.0.lock().remove("gone");
        log.wait_until(|seen| seen.known == ["stays"]);
        log.wait_for_checkpoints(8);
    });
    log.0.lock().insert("gone".into(), Shard { rows: vec![3], ..Shard::default() });
    log.run(folder.path(), 1, OFTEN, || log.wait_until(|seen| seen.rows.len() == 3));
    assert_eq!(log.1.lock().rows[2], 3);
}

#[test]
fn a_split_that_listings_miss_for_a_while_is_not_read_again() {
    let read =
        |name: &str| SplitState { name: name.into(), finished: true, ..SplitState::default() };
    let mut roster = Roster::new(&Log::default(), &[read("a"), read("b")]);
    let (both, start) = (["a", "b"].map(Split::named), Instant::now());
    let at = |millis| start + Duration::from_millis(millis);
    for (millis, listed) in [(0, &both[1..]), (4, &both[1..]), (5, &both[..]), (6, &both[1..])] {
        assert!(roster.admit(listed).is_empty() && roster.forget(listed, at(millis)).is_empty());
    }
    assert_eq!(roster.forget(&both[1..], at(11)), ["a"]);
}
