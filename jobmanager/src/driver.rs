//! The I/O around the scheduler.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::{JobRecord, JobState, JobStatus, Overview};
use millrace_runtime::cluster::artifacts::{Artifact, ArtifactStore};
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::hosts::Hosts;
use crate::now;
use crate::output::OutputLog;
use crate::records::{RecordFolder, Records};
use crate::scheduler::{Command, Event, Scheduler};
use crate::tables::Tables;

enum Message {
    /// With the time at which it happened.
    Event(Event, u64),
    Submit(Box<JobRecord>, oneshot::Sender<Result<()>>),
}

/// What the API and the attempts share.
#[derive(Clone)]
pub struct Cluster {
    pub hosts: Hosts,
    pub tables: Tables,
    pub artifacts: Arc<ArtifactStore>,
    /// Shows no job and no change of state that is not durable.
    pub overview: watch::Receiver<Overview>,
    /// Holds the checkpoints of jobs that name no folder.
    pub checkpoints: PathBuf,
    outputs: Arc<Mutex<HashMap<String, Arc<OutputLog>>>>,
    messages: mpsc::UnboundedSender<Message>,
}

impl Cluster {
    pub fn tell(&self, event: Event) {
        let _ = self.messages.send(Message::Event(event, now()));
    }

    /// Adds a job if there are slots for it, and returns once it is durable.
    pub async fn submit(&self, record: JobRecord) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ = self.messages.send(Message::Submit(Box::new(record), answer));
        answered.await.map_err(|_| Error::Unavailable("the job manager is stopping".into()))?
    }

    pub fn output(&self, job: &str) -> Option<Arc<OutputLog>> {
        self.outputs.lock().get(job).cloned()
    }

    /// The job with this id or name, or whose id starts so. A name means its job that has not
    /// ended, or else the latest.
    pub fn find(&self, text: &str) -> Result<JobStatus> {
        let overview = self.overview.borrow();
        let mut found: Vec<_> = overview.jobs.iter().filter(|job| job.name == text).collect();
        let latest = found.last().copied();
        found.retain(|job| !job.state().has_ended());
        if latest.is_none() && !text.is_empty() {
            found.extend(overview.jobs.iter().filter(|job| job.id.starts_with(text)));
        }
        if found.len() > 1 {
            return Err(Error::Invalid(format!(
                "`{text}` fits {} jobs. Give an id from `millrace list`",
                found.len()
            )));
        }
        found.pop().or(latest).cloned().ok_or_else(|| {
            Error::Invalid(format!("there is no job `{text}`. `millrace list` shows the jobs"))
        })
    }
}

pub struct Driver {
    scheduler: Scheduler,
    records: Box<dyn Records>,
    cluster: Cluster,
    messages: mpsc::UnboundedReceiver<Message>,
    overview: watch::Sender<Overview>,
    output_folder: PathBuf,
    /// By job, until it ends.
    artifacts: HashMap<String, Option<Arc<Artifact>>>,
    aborts: HashMap<String, CancellationToken>,
}

impl Driver {
    pub async fn recover(folder: PathBuf) -> Result<(Self, Cluster)> {
        let records = Box::new(RecordFolder(folder.join("jobs")));
        let stored = records.load().await?;
        let (sender, messages) = mpsc::unbounded_channel();
        let overview = watch::Sender::new(Overview::default());
        let cluster = Cluster {
            hosts: Hosts::default(),
            tables: Tables::default(),
            artifacts: Arc::new(ArtifactStore::open(folder.join("artifacts"))?),
            overview: overview.subscribe(),
            checkpoints: folder.join("checkpoints"),
            outputs: Arc::default(),
            messages: sender,
        };
        let mut driver = Self {
            scheduler: Scheduler::recover(stored.clone(), now()),
            records,
            cluster: cluster.clone(),
            messages,
            overview,
            output_folder: folder.join("output"),
            artifacts: HashMap::new(),
            aborts: HashMap::new(),
        };
        for record in &stored {
            driver.hold_artifact(record).await;
        }
        driver.handle(Event::Tick, now()).await?;
        Ok((driver, cluster))
    }

    /// Ends if a record cannot be stored, since going on would break what has been promised.
    pub async fn run(mut self) -> Result<()> {
        loop {
            let wait = self.scheduler.deadline().map(|at| at.saturating_sub(now()));
            let wait = wait.map_or(Duration::MAX, Duration::from_millis);
            match tokio::time::timeout(wait, self.messages.recv()).await {
                Ok(Some(Message::Event(event, at))) => self.handle(event, at).await?,
                Ok(Some(Message::Submit(record, answer))) => {
                    let verdict = self.scheduler.admit(&record);
                    if verdict.is_ok() {
                        self.hold_artifact(&record).await;
                        self.handle(Event::Submitted(record), now()).await?;
                    }
                    let _ = answer.send(verdict);
                }
                Ok(None) | Err(_) => self.handle(Event::Tick, now()).await?,
            }
        }
    }

    async fn handle(&mut self, event: Event, now: u64) -> Result<()> {
        for command in self.scheduler.handle(event, now) {
            match command {
                Command::Store(record) => self.store(&record).await?,
                Command::Deploy(record) => self.deploy(*record),
                Command::Abort(job) => self.aborts.get(&job).iter().for_each(|a| a.cancel()),
                Command::Show(status) => self.show(*status),
                Command::Forget(record) => self.forget(status_of(&record)).await?,
            }
        }
        let task_managers = self.scheduler.task_managers();
        self.overview.send_modify(|overview| overview.task_managers = task_managers);
        Ok(())
    }

    async fn hold_artifact(&mut self, record: &JobRecord) {
        let status = status_of(record);
        if let Some(program) = record.program.as_ref().filter(|_| !status.state().has_ended()) {
            self.artifacts.insert(status.id, self.cluster.artifacts.get(&program.artifact).await);
        }
    }

    async fn store(&mut self, record: &JobRecord) -> Result<()> {
        let status = status_of(record);
        self.records.store(&status.id, record).await?;
        let (job, name, state) = (&status.id, &status.name, status.state());
        tracing::info!(job, name, "{}", state.as_str_name());
        if state == JobState::Finished {
            self.discard_checkpoints(&status);
        }
        Ok(())
    }

    fn deploy(&mut self, record: JobRecord) {
        let (status, abort) = (status_of(&record), CancellationToken::new());
        self.aborts.insert(status.id.clone(), abort.clone());
        let (cluster, output) = (self.cluster.clone(), self.output(&status.id));
        tokio::spawn(Attempt { cluster, record, status, output, abort }.run());
    }

    fn output(&self, job: &str) -> Arc<OutputLog> {
        let open = || Arc::new(OutputLog::open(self.output_folder.join(job)));
        self.cluster.outputs.lock().entry(job.to_owned()).or_insert_with(open).clone()
    }

    fn show(&mut self, status: JobStatus) {
        let output = self.output(&status.id);
        if status.state() == JobState::Cancelling {
            output.stop_holding_back();
        } else if status.state().has_ended() {
            output.close();
            self.aborts.remove(&status.id);
            self.artifacts.remove(&status.id);
        }
        self.overview.send_modify(|overview| {
            let Some(shown) = overview.jobs.iter_mut().find(|job| job.id == status.id) else {
                return overview.jobs.push(status);
            };
            if let Some(new) = status.failures.last().filter(|&f| shown.failures.last() != Some(f))
            {
                tracing::warn!(job = status.id, "{}", new.message);
            }
            *shown = status;
        });
    }

    async fn forget(&mut self, status: JobStatus) -> Result<()> {
        self.overview.send_modify(|overview| overview.jobs.retain(|job| job.id != status.id));
        self.cluster.outputs.lock().remove(&status.id);
        remove_later(self.output_folder.join(&status.id));
        if status.state() != JobState::Failed {
            self.discard_checkpoints(&status);
        }
        self.records.remove(&status.id).await
    }

    /// Those in a folder that the job has named are the user's to delete.
    fn discard_checkpoints(&self, status: &JobStatus) {
        let folder = Path::new(&status.checkpoint_folder);
        if folder.parent() == Some(&self.cluster.checkpoints) {
            remove_later(folder.to_owned());
        }
    }
}

fn status_of(record: &JobRecord) -> JobStatus {
    record.status.clone().unwrap_or_default()
}

fn remove_later(folder: PathBuf) {
    tokio::task::spawn_blocking(|| std::fs::remove_dir_all(folder));
}
