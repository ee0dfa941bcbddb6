//! The I/O around the scheduler, for one reign.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use millrace_proto::change::Kind as Change;
use millrace_proto::{JobRecord, JobState, JobStatus, Overview};
use millrace_runtime::Result;
use millrace_runtime::control::Entry;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::attempt::{Attempt, Linked, Moves};
use crate::cluster::Cluster;
use crate::crew::Crew;
use crate::leader::{Leader, Message};
use crate::now;
use crate::scheduler::{Command, Event, Scheduler};
use crate::submission::discard_checkpoints;

pub struct Driver {
    pub leader: Leader,
    cluster: Cluster,
    scheduler: Scheduler,
    messages: mpsc::UnboundedReceiver<Message>,
    tasks: JoinSet<()>,
    /// By job, the ways to abort and to move its latest attempt.
    attempts: HashMap<String, (CancellationToken, mpsc::UnboundedSender<JobRecord>)>,
}

impl Driver {
    /// Takes the replicated jobs over. Their task managers may register once this has returned.
    pub async fn recover(cluster: Cluster, term: u64) -> Result<Self> {
        let scheduler = Scheduler::recover(cluster.group.records().await?, now());
        let (leader, messages) = Leader::new(cluster.group.clone(), term);
        cluster.shown.send_replace(Overview::default());
        let (tasks, attempts) = Default::default();
        let mut driver = Self { leader, cluster, scheduler, messages, tasks, attempts };
        driver.tick().await?;
        Ok(driver)
    }

    /// Ends when this member can replicate no more.
    pub async fn run(mut self) -> Result<Infallible> {
        let mut view = self.cluster.group.view.clone();
        loop {
            let wait = self.scheduler.deadline().map(|at| at.saturating_sub(now()));
            let wait = wait.map_or(Duration::MAX, Duration::from_millis);
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => self.receive(message).await?,
                () = tokio::time::sleep(wait) => self.tick().await?,
                Ok(()) = view.changed() => self.show_hosts(),
            }
        }
    }

    async fn receive(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Event { event, at, verdict, standby } => {
                let outcome = match self.scheduler.handle(event, at) {
                    Ok(commands) => Ok(self.obey(commands, standby).await?),
                    Err(refusal) => Err(refusal),
                };
                let _ = verdict.map(|verdict| verdict.send(outcome));
            }
            Message::Record(job, answer) => {
                let _ = self.scheduler.record(&job).map(|record| answer.send(*record).is_ok());
            }
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<()> {
        let commands = self.scheduler.handle(Event::Tick, now())?;
        self.obey(commands, None).await
    }

    async fn obey(&mut self, commands: Vec<Command>, mut standby: Option<Linked>) -> Result<()> {
        let hosts = self.leader.hosts.clone();
        for command in commands {
            match command {
                Command::Store(record) => self.store(*record).await?,
                Command::Deploy(record) => {
                    let ready = standby.take_if(|(crew, _)| crew.is_for(&record));
                    let workers = ready.unwrap_or_else(|| Crew::start(&hosts, &record));
                    let status = record.status.iter();
                    let is_first = status.map(|it| it.restarts + it.moves).sum::<u32>() == 0;
                    self.launch(
                        *record,
                        workers,
                        if is_first { Entry::First } else { Entry::Restart },
                    );
                }
                Command::Adopt(record) => {
                    let workers = Crew::inherit(&hosts, &record);
                    self.launch(*record, workers, Entry::Adopt);
                }
                Command::Move(next) => {
                    let _ = self.attempts.get(next.id()).map(|(_, to)| to.send(*next).is_ok());
                }
                Command::Abort(job) => self.attempts.get(&job).iter().for_each(|a| a.0.cancel()),
                Command::Show(status) => self.show(*status),
                Command::Forget(record) => self.forget(&record).await?,
                Command::Dismiss(task_manager) => hosts.dismiss(&task_manager),
            }
        }
        self.show_hosts();
        Ok(())
    }

    async fn commit(&self, change: Change) -> Result<()> {
        self.leader.group.commit(self.leader.term, Some(change)).await
    }

    async fn store(&mut self, record: JobRecord) -> Result<()> {
        self.commit(Change::Store(record.clone())).await?;
        if state_of(&record) == JobState::Finished {
            discard_later(&record);
        }
        Ok(())
    }

    fn launch(&mut self, record: JobRecord, workers: Linked, entry: Entry) {
        let (status, abort) = (record.status.unwrap_or_default(), CancellationToken::new());
        let (order, orders) = mpsc::unbounded_channel();
        self.attempts.insert(status.id.clone(), (abort.clone(), order));
        let attempt = Attempt { leader: self.leader.clone(), status, epoch: record.epoch, abort };
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(attempt.run(workers, entry, Moves { orders, standby: None }));
    }

    fn show(&mut self, status: JobStatus) {
        let output = self.cluster.outputs.of(&status.id);
        if status.state() == JobState::Cancelling {
            output.stop_holding_back();
        } else if status.state().has_ended() {
            output.close();
            self.attempts.remove(&status.id);
            self.leader.controls.close(&status.id);
            self.leader.monitor.prune(&self.cluster.overview.borrow());
        }
        self.cluster.shown.send_modify(|overview| {
            let Some(shown) = overview.jobs.iter_mut().find(|job| job.id == status.id) else {
                return overview.jobs.push(status);
            };
            if let Some(new) = status.failures.last().filter(|&f| shown.failures.last() != Some(f))
            {
                tracing::warn!(job = status.id, "{}", new.message);
            }
            if shown.state != status.state {
                tracing::info!(job = status.id, status.name, "{}", status.state().as_str_name());
            }
            *shown = status;
        });
    }

    fn show_hosts(&self) {
        let hosts = (self.scheduler.task_managers(), self.cluster.group.members());
        self.cluster.shown.send_modify(|shown| (shown.task_managers, shown.members) = hosts);
    }

    async fn forget(&mut self, record: &JobRecord) -> Result<()> {
        self.commit(Change::Forget(record.id().to_owned())).await?;
        self.cluster.shown.send_modify(|shown| shown.jobs.retain(|job| job.id != record.id()));
        if state_of(record) != JobState::Failed {
            discard_later(record);
        }
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.leader.hosts.close();
    }
}

fn state_of(record: &JobRecord) -> JobState {
    record.status.as_ref().map(JobStatus::state).unwrap_or_default()
}

/// Checkpoints in a folder that the job has named are the user's to delete.
fn discard_later(record: &JobRecord) {
    if let Some(status) = record.status.as_ref().filter(|_| record.is_in_cluster_folder) {
        tokio::spawn(discard_checkpoints(status.checkpoint_folder.clone()));
    }
}
