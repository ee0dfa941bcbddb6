//! One attempt of a job: steers its workers, readies the next ones for a move, and sees them end.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millrace_proto::{Checkpoint, JobRecord, JobStatus, PROTOCOL_VERSION};
use millrace_runtime::checkpoint::{CheckpointKey, Storage};
use millrace_runtime::control::{self, Entry, Outcome, Plan, Recorder, Remote, WorkerLink};
use millrace_runtime::{Error, Result};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use crate::crew::Crew;
use crate::leader::Leader;
use crate::scheduler::{Ending, Event};

/// For a worker to write its last output and close its state.
const GRACE_AFTER_SUCCESS: Duration = Duration::from_secs(10);
/// Long enough to tell a worker that has died from one that has to be killed.
const GRACE_OTHERWISE: Duration = Duration::from_millis(300);
const STORAGE_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Workers, with the links to them.
pub type Linked = (Crew, Vec<WorkerLink>);

pub struct Attempt {
    pub leader: Leader,
    pub status: JobStatus,
    pub epoch: u64,
    pub abort: CancellationToken,
}

/// The scheduler's orders to move, and the workers that have been started for the latest.
pub struct Moves {
    pub orders: UnboundedReceiver<JobRecord>,
    pub standby: Option<Linked>,
}

impl Attempt {
    /// Always ends with [`Event::Ended`].
    pub async fn run(self, (crew, mut links): Linked, mut entry: Entry, mut moves: Moves) {
        let outcome = loop {
            let steered = self.abort.run_until_cancelled(self.steer(links, entry, &mut moves));
            match steered.await.unwrap_or(Ok(Outcome::Cancelled)) {
                Err(error) if error.is_transient() && crew.has_broken_link() => {
                    self.give_up_move(&mut moves, &error);
                    (links, entry) = (crew.relink(), Entry::Adopt);
                }
                outcome => break outcome,
            }
        };
        let (ending, grace) = match outcome {
            Ok(Outcome::Suspended) => {
                self.leader.hand_over(self.ended(Ending::Suspended), moves.standby);
                crew.disband(GRACE_AFTER_SUCCESS).await;
                return;
            }
            Ok(Outcome::Finished) => (Ending::Finished(crate::now()), GRACE_AFTER_SUCCESS),
            Ok(Outcome::Stopped) => (Ending::Stopped(crate::now()), GRACE_AFTER_SUCCESS),
            Ok(Outcome::Cancelled) => (Ending::Aborted, GRACE_OTHERWISE),
            Err(cause) if cause.is_transient() => {
                (Ending::Transient(cause.to_string()), GRACE_OTHERWISE)
            }
            Err(cause) => (Ending::Fatal(cause.to_string()), GRACE_OTHERWISE),
        };
        drop(moves);
        let ending = match (ending, crew.disband(grace).await) {
            (Ending::Transient(_), Some(it)) if it.is_hosts_fault => Ending::Transient(it.cause),
            (Ending::Transient(_), Some(crash)) => Ending::Crashed(crash),
            (ending, _) => ending,
        };
        self.leader.tell(self.ended(ending));
    }

    async fn steer(
        &self,
        mut links: Vec<WorkerLink>,
        entry: Entry,
        moves: &mut Moves,
    ) -> Result<Outcome> {
        let (job, epoch) = (&self.status.id, self.epoch);
        let (remote, requests) = self.leader.controls.open(job, &mut links);
        let record = self.leader.record(job).await?;
        if let Some(parent) = &record.drains_into {
            // Whoever ordered it asks again, and gets the answer from the job's status.
            drop(remote.drain(parent.parse()?));
        }
        let description = record.description.clone().unwrap_or_default();
        // Only an executable has a platform. SQL runs in the task manager's own release.
        if record.platform.is_some() && description.protocol_version != PROTOCOL_VERSION {
            return Err(Error::Invalid(
                "the job is built with another release of Millrace. Build it with the cluster's, \
                 and start it from its last checkpoint"
                    .into(),
            ));
        }
        let load = || async {
            let storage = Storage::open(&self.status.checkpoint_folder.parse()?)?;
            Ok::<_, Error>((recorded(&storage, &record).await?, storage))
        };
        let (checkpoint, storage) = loop {
            match load().await {
                // Running workers ride out an outage of the store.
                Err(error) if error.is_transient() && entry == Entry::Adopt => {
                    tokio::time::sleep(STORAGE_RETRY_PAUSE).await;
                }
                loaded => break loaded?,
            }
        };
        let plan = Plan {
            job: job.clone(),
            lineage: record.lineage.clone(),
            epoch,
            fingerprint: description.fingerprint,
            storage: Some(storage.clone()),
            checkpoint,
            entry,
            interval: Duration::from_millis(description.checkpoint_interval_ms),
            timeout: Duration::from_millis(description.checkpoint_timeout_ms),
            retained: description.retained_checkpoints.max(1) as usize,
            record: self.recorder(),
        };
        self.leader.monitor.watch(job, plan.interval, &mut links);
        let observe = |update| {
            self.leader.monitor.update(job, &update);
            self.leader.tell(Event::Updated { job: job.clone(), epoch, update });
        };
        let obey_moves = async {
            while let Some(next) = moves.orders.recv().await {
                let (_, links) = moves.standby.insert(Crew::start(&self.leader.hosts, &next));
                if let Err(error) = self.suspend_for(links, &next, &storage, &remote).await {
                    self.give_up_move(moves, &error);
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = control::run_attempt(plan, links, requests, &self.abort, observe) => outcome,
            never = obey_moves => never,
        }
    }

    /// The next workers fetch the state while the job runs, so that little is left for the pause.
    async fn suspend_for(
        &self,
        links: &mut [WorkerLink],
        next: &JobRecord,
        storage: &Storage,
        remote: &Remote,
    ) -> Result<()> {
        if !links.is_empty() {
            // A later checkpoint may have replaced this one meanwhile.
            if let Ok(Some(older)) = recorded(storage, next).await {
                control::prefetch(links, storage, &older).await?;
            }
            remote.checkpoint().await?;
            let record = self.leader.record(&self.status.id).await?;
            let newer = recorded(storage, &record).await.ok().flatten().unwrap_or_default();
            control::prefetch(links, storage, &newer).await?;
        }
        remote.suspend().await.map(drop)
    }

    fn give_up_move(&self, moves: &mut Moves, cause: &Error) {
        if let Some((Crew { epoch, .. }, _)) = moves.standby.take() {
            let (job, cause) = (self.status.id.clone(), cause.to_string());
            self.leader.tell(Event::MoveFailed { job, epoch, cause });
        }
    }

    fn recorder(&self) -> Recorder {
        let (leader, job) = (self.leader.clone(), self.status.id.clone());
        Arc::new(move |checkpoint| {
            leader.ask(Event::Completed { job: job.clone(), checkpoint }).boxed()
        })
    }

    fn ended(&self, ending: Ending) -> Event {
        Event::Ended { job: self.status.id.clone(), epoch: self.epoch, ending }
    }
}

/// The checkpoint that the record names.
async fn recorded(storage: &Storage, record: &JobRecord) -> Result<Option<Checkpoint>> {
    let Some(key) = record.checkpoint else { return Ok(None) };
    let mut checkpoint = storage.load(CheckpointKey { epoch: key.epoch, id: key.id }).await?;
    checkpoint.states.retain(|state| !record.dropped_state.contains(&state.operator));
    Ok(Some(checkpoint))
}
