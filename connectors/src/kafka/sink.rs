//! Writes to a topic.

use std::path::PathBuf;

use futures::future::LocalBoxFuture;
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::operator::Context;
use millrace_runtime::sink::{Attempt, Sink, SinkWriter};

use super::Brokers;
use super::commit::{Committer, TRANSACTION_BYTES};
use super::producer::{Limits, POLL_INTERVAL, Producer};
use super::source::check_topic;
use super::spool::{Label, Spool, SpoolWriter};
use super::transactions::Transactions;
use crate::records::{Outgoing, Pack, Packers};
use crate::remote::{self, Outage};

/// Where a sink writes.
#[derive(Debug, Clone)]
pub struct Target {
    /// The cluster.
    pub brokers: Brokers,
    /// The topic.
    pub topic: String,
    /// Which partition a record goes to.
    pub partitioner: Partitioner,
}

/// Which partition a record goes to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Partitioner {
    /// That of its key, as Java's producer chooses it, or any if it has none.
    #[default]
    ByKey,
    /// One for each subtask.
    Fixed,
    /// Any, whatever its key.
    Spread,
}

/// How often a record may reach the topic's readers.
#[derive(Debug, Clone)]
pub enum Guarantee {
    /// Once, for those that read committed records, after its checkpoint has completed.
    ExactlyOnce(Transactional),
    /// At once, and again after a restart.
    AtLeastOnce,
}

/// What exactly-once output needs in the cluster.
#[derive(Debug, Clone)]
pub struct Transactional {
    /// Starts each transactional id. The rest tells jobs, sinks and subtasks apart.
    pub id_prefix: String,
    /// A compacted topic, which is created if need be. Any number of jobs may share it.
    pub marker_topic: String,
}

impl Default for Transactional {
    fn default() -> Self {
        Self { id_prefix: "millrace".into(), marker_topic: "__millrace_commits".into() }
    }
}

/// The sink. It connects when the job starts.
pub struct KafkaSink {
    target: Target,
    packers: Packers,
    exactly_once: Option<(String, Committer<Transactions>)>,
}

impl KafkaSink {
    /// `packers` decide the type of its batches.
    pub fn new(target: Target, guarantee: Guarantee, packers: Packers) -> Result<Self> {
        check_topic(&target.topic)?;
        let exactly_once = match guarantee {
            Guarantee::AtLeastOnce => None,
            Guarantee::ExactlyOnce(Transactional { id_prefix, marker_topic }) => {
                check_topic(&marker_topic)?;
                let cluster = Transactions { target: target.clone(), marker_topic };
                Some((id_prefix, Committer::new(cluster, TRANSACTION_BYTES)))
            }
        };
        Ok(Self { target, packers, exactly_once })
    }
}

/// What a sink's transactional ids have before their subtask, in every attempt of its job.
fn id_stem(prefix: &str, attempt: &Attempt) -> String {
    format!("{prefix}-{}-", attempt.lineage)
}

fn patiently(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut outage = Outage::default();
    while let Err(error) = work() {
        remote::block_on(outage.wait(error))?;
    }
    Ok(())
}

impl Sink for KafkaSink {
    /// Without the brokers' addresses, which may change while the cluster stays the same.
    fn destination(&self) -> Option<String> {
        let markers = self.exactly_once.as_ref().map(|(_, it)| &it.cluster().marker_topic);
        let markers = markers.map(|topic| format!(", with markers in {topic}"));
        Some(format!("the Kafka topic {}{}", self.target.topic, markers.unwrap_or_default()))
    }

    fn recover(&self, attempt: &Attempt, _: Option<&[Vec<u8>]>) -> Result<()> {
        patiently(|| {
            // With an id, which it never uses, properties that rule transactions out are found now.
            let id = self.exactly_once.as_ref().map(|(prefix, _)| id_stem(prefix, attempt));
            Producer::new(&self.target, 0, id.as_deref())?.partition_count()?;
            let Some((prefix, committer)) = &self.exactly_once else { return Ok(()) };
            committer.forget_sessions();
            committer.cluster().create_marker_topic()?;
            committer.take_over(&id_stem(prefix, attempt), attempt.epoch)
        })
    }

    fn open(&self, attempt: &Attempt, subtask: usize) -> Result<Box<dyn SinkWriter>> {
        let (pack, limits) = ((self.packers)()?, Limits::of(&self.target)?);
        let packer = Packer { pack, limits, records: Outgoing::default() };
        let Some((prefix, committer)) = &self.exactly_once else {
            let producer = Producer::new(&self.target, subtask, None)?;
            return Ok(Box::new(Direct { packer, producer, sent: 0 }));
        };
        committer.forget_sessions();
        let label = Label {
            transactional_id: format!("{}{subtask}", id_stem(prefix, attempt)),
            subtask: subtask as u64,
            epoch: attempt.epoch,
            sequence: 0,
        };
        Ok(Box::new(Spooling { packer, label, folder: PathBuf::new(), file: None }))
    }

    fn commit_spooled(&self, attempt: &Attempt, files: &[PathBuf]) -> Result<()> {
        let Some((_, committer)) = &self.exactly_once else { return Ok(()) };
        let mut spools = files.iter().map(|file| Spool::open(file)).collect::<Result<Vec<_>>>()?;
        patiently(|| committer.commit(&mut spools, attempt.epoch))
    }
}

struct Packer {
    pack: Box<dyn Pack>,
    limits: Limits,
    records: Outgoing,
}

impl Packer {
    fn pack(&mut self, batch: Batch) -> Result<()> {
        self.records.clear();
        self.pack.pack(batch, &mut self.records)?;
        self.records.records_from(0).try_for_each(|record| self.limits.check(record))
    }
}

/// Hands records to the producer as they come.
struct Direct {
    packer: Packer,
    producer: Producer,
    /// How many of the last batch's records the producer has had room for.
    sent: usize,
}

impl SinkWriter for Direct {
    fn write(&mut self, batch: Batch) -> Result<()> {
        self.sent = 0;
        self.packer.pack(batch)
    }

    fn ready(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            for record in self.packer.records.records_from(self.sent) {
                while !self.producer.offer(record)? {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                self.sent += 1;
            }
            self.producer.is_drained().map(drop)
        })
    }

    fn drain(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            while !self.producer.is_drained()? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        })
    }
}

/// Keeps records on disk until their checkpoint has completed.
struct Spooling {
    packer: Packer,
    label: Label,
    folder: PathBuf,
    file: Option<SpoolWriter>,
}

impl SinkWriter for Spooling {
    fn start(&mut self, context: &Context<'_>) -> Result<()> {
        self.folder = context.folder().to_owned();
        Ok(())
    }

    fn write(&mut self, batch: Batch) -> Result<()> {
        self.packer.pack(batch)?;
        for record in self.packer.records.records_from(0) {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    self.label.sequence += 1;
                    none.insert(SpoolWriter::create(&self.folder, &self.label)?)
                }
            };
            file.push(record)?;
        }
        Ok(())
    }

    fn spooled_bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.written)
    }

    fn close_spool(&mut self) -> Result<Option<PathBuf>> {
        self.file.take().map(SpoolWriter::close).transpose()
    }
}
