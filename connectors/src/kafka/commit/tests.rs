//! The protocol against a model of Kafka's documented transactions, with a fault at every step.
//!
//! In the model, fencing an id aborts its open transaction and makes its older producers fail; a
//! transaction's records and marker become visible together or never; and a broker may abort an
//! open transaction whenever it likes, as it does on a timeout.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::*;
use crate::kafka::spool::SpoolWriter;

#[derive(Default)]
struct Kafka {
    /// By id: the producer's epoch, and its open transaction.
    producers: BTreeMap<String, (u64, Option<Vec<u32>>)>,
    visible: Vec<u32>,
    committed: Markers,
    attempted: Markers,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// The request does not arrive.
    LostRequest,
    /// It takes effect, and its answer does not arrive.
    LostAnswer,
    /// The process stalls until all open transactions have timed out.
    Timeout,
    /// The process stalls, and meanwhile this many steps of a worker that was thought dead run.
    Zombie(usize),
}

type Interruption = Box<dyn FnOnce() + Send>;

/// One process's connection. Its fault strikes at the step with that number.
#[derive(Clone)]
struct Link {
    kafka: Arc<Mutex<Kafka>>,
    fault: Arc<Mutex<Option<(usize, Fault)>>>,
    zombie: Arc<Mutex<Option<Interruption>>>,
}

impl Link {
    fn new(kafka: &Arc<Mutex<Kafka>>, fault: Option<(usize, Fault)>) -> Self {
        Self { kafka: kafka.clone(), fault: Arc::new(Mutex::new(fault)), zombie: Arc::default() }
    }

    fn step<T>(&self, request: impl FnOnce(&mut Kafka) -> Option<T>) -> Result<T> {
        let mut planned = self.fault.lock();
        let fault = planned.take_if(|(steps, _)| *steps == 0).map(|(_, fault)| fault);
        planned.iter_mut().for_each(|(steps, _)| *steps -= 1);
        match fault {
            Some(Fault::Timeout) => {
                let mut kafka = self.kafka.lock();
                let open = kafka.producers.values_mut().filter(|(_, open)| open.is_some());
                open.for_each(|producer| *producer = (producer.0 + 1, None));
            }
            Some(Fault::Zombie(_)) => self.zombie.lock().take().unwrap()(),
            _ => {}
        }
        let answer = match fault {
            Some(Fault::LostRequest) => None,
            Some(Fault::LostAnswer) => request(&mut self.kafka.lock()).and(None),
            _ => request(&mut self.kafka.lock()),
        };
        answer.ok_or_else(|| Error::Unavailable("lost or fenced".into()))
    }
}

struct Producer {
    link: Link,
    id: String,
    epoch: u64,
}

impl Producer {
    fn transaction<'a>(&self, kafka: &'a mut Kafka) -> Option<&'a mut Option<Vec<u32>>> {
        let (epoch, open) = kafka.producers.get_mut(&self.id).unwrap();
        (*epoch == self.epoch).then_some(open)
    }
}

impl Cluster for Link {
    type Session = Producer;

    fn fence(&self, id: &str, _: usize) -> Result<Producer> {
        self.step(|kafka| {
            let producer = kafka.producers.entry(id.into()).or_default();
            *producer = (producer.0 + 1, None);
            Some(Producer { link: self.clone(), id: id.into(), epoch: producer.0 })
        })
    }

    fn committed_markers(&self) -> Result<Markers> {
        self.step(|kafka| Some(kafka.committed.clone()))
    }

    fn attempted_markers(&self) -> Result<Markers> {
        self.step(|kafka| Some(kafka.attempted.clone()))
    }
}

impl Session for Producer {
    fn begin(&mut self) -> Result<()> {
        self.link.step(|kafka| {
            assert!(self.transaction(kafka)?.replace(Vec::new()).is_none());
            Some(())
        })
    }

    fn send(&mut self, record: Record<'_>) -> Result<()> {
        let value = u32::from_le_bytes(record.value.unwrap().try_into().unwrap());
        self.link.step(|kafka| self.transaction(kafka).map(|it| it.as_mut().unwrap().push(value)))
    }

    fn commit(&mut self, marker: Marker) -> Result<()> {
        self.link.step(|kafka| {
            self.transaction(kafka)?;
            kafka.attempted.insert(self.id.clone(), marker);
            Some(())
        })?;
        self.link.step(|kafka| {
            let records = self.transaction(kafka)?.take().unwrap();
            kafka.visible.extend(records);
            kafka.committed.insert(self.id.clone(), marker);
            Some(())
        })
    }
}

/// Three records of a subtask, which take two transactions. A record is its epoch, subtask,
/// sequence and place as decimal digits.
fn spool(folder: &Path, epoch: u32, subtask: u32, sequence: u32) -> PathBuf {
    let label = Label {
        transactional_id: format!("job-{subtask}"),
        subtask: subtask.into(),
        epoch: epoch.into(),
        sequence: sequence.into(),
    };
    let mut writer =
        SpoolWriter::create(&folder.join(format!("{epoch}-{subtask}")), &label).unwrap();
    for place in 0..3 {
        let value = (1000 * epoch + 100 * subtask + 10 * sequence + place).to_le_bytes();
        writer.push(Record { value: Some(&value), ..Record::default() }).unwrap();
        writer.end_frame().unwrap();
    }
    writer.close().unwrap()
}

fn process(link: Link) -> Committer<Link> {
    Committer::new(link, 40)
}

fn commit(process: &Committer<Link>, files: &[PathBuf], epoch: u64) -> Result<()> {
    let mut spools: Vec<_> = files.iter().map(|file| Spool::open(file).unwrap()).collect();
    process.commit(&mut spools, epoch)
}

/// A job that is scaled from two subtasks to one while their output is pending.
struct Job {
    _folder: tempfile::TempDir,
    before: [PathBuf; 3],
    after: [PathBuf; 1],
}

impl Job {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let before =
            [(0, 1), (0, 2), (1, 1)].map(|(subtask, n)| spool(folder.path(), 1, subtask, n));
        Self { before, after: [spool(folder.path(), 2, 0, 1)], _folder: folder }
    }

    fn first_attempt(&self, process: &Committer<Link>) -> Result<()> {
        commit(process, &self.before[..2], 1).and_then(|()| commit(process, &self.before[2..], 1))
    }

    fn second_attempt(&self, process: &Committer<Link>) -> Result<()> {
        process.take_over("job-", 2)?;
        commit(process, &self.before, 2)?;
        commit(process, &self.after, 2)
    }
}

#[track_caller]
fn assert_exact(kafka: &Mutex<Kafka>, case: impl std::fmt::Debug) {
    let visible = &kafka.lock().visible;
    let of =
        |subtask| Vec::from_iter(visible.iter().copied().filter(|it| it / 100 % 10 == subtask));
    assert_eq!(of(0), [1010, 1011, 1012, 1020, 1021, 1022, 2010, 2011, 2012], "{case:?}");
    assert_eq!(of(1), [1110, 1111, 1112], "{case:?}");
    assert_eq!(visible.last(), Some(&2012), "{case:?}");
}

/// More than any attempt takes.
const STEPS: usize = 48;

fn every_fault() -> impl Iterator<Item = (usize, Fault)> + Clone {
    let faults = [Fault::LostRequest, Fault::LostAnswer, Fault::Timeout];
    (0..STEPS).flat_map(move |step| faults.map(|fault| (step, fault)))
}

#[test]
fn a_crash_at_any_step_and_another_at_any_step_of_the_recovery_repeat_and_lose_nothing() {
    let job = Job::new();
    for first in every_fault().filter(|(_, fault)| !matches!(fault, Fault::Timeout)) {
        for second in every_fault() {
            let kafka = Arc::default();
            let _ = job.first_attempt(&process(Link::new(&kafka, Some(first))));
            let _ = job.second_attempt(&process(Link::new(&kafka, Some(second))));
            job.second_attempt(&process(Link::new(&kafka, None))).unwrap();
            assert_exact(&kafka, (first, second));
            assert!(kafka.lock().producers.values().all(|(_, open)| open.is_none()));
        }
    }
}

#[test]
fn a_process_goes_on_by_itself_after_a_fault_at_any_step() {
    let (job, mut failures) = (Job::new(), Vec::new());
    for fault in every_fault() {
        let kafka = Arc::default();
        let process = process(Link::new(&kafka, Some(fault)));
        if job.second_attempt(&process).is_err() {
            failures.push(fault.0);
            job.second_attempt(&process).unwrap();
        }
        assert_exact(&kafka, fault);
    }
    assert!((30..STEPS - 1).contains(failures.last().unwrap()), "{failures:?}");
}

#[test]
fn a_worker_that_outlives_its_attempt_does_no_harm_whenever_it_wakes() {
    let job = Arc::new(Job::new());
    for case in
        (0..STEPS).flat_map(|step| (0..STEPS).map(move |steps| (step, Fault::Zombie(steps))))
    {
        let (kafka, Fault::Zombie(steps)) = (Arc::default(), case.1) else { unreachable!() };
        let (link, zombie) =
            (Link::new(&kafka, Some(case)), Link::new(&kafka, Some((steps, Fault::LostAnswer))));
        let earlier = job.clone();
        *link.zombie.lock() = Some(Box::new(move || _ = earlier.first_attempt(&process(zombie))));
        let process = process(link);
        job.second_attempt(&process).or_else(|_| job.second_attempt(&process)).unwrap();
        assert_exact(&kafka, case);
    }
}

#[test]
fn a_run_that_a_later_one_has_passed_fails_instead_of_dropping_its_output() {
    let (job, kafka) = (Job::new(), Arc::default());
    commit(&process(Link::new(&kafka, None)), &job.after, 2).unwrap();
    let earlier = process(Link::new(&kafka, None));
    for outcome in [earlier.take_over("job-", 1), job.first_attempt(&earlier)] {
        assert!(outcome.unwrap_err().to_string().contains("a later run"));
    }
}
