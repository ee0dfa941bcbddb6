//! The job managers as a Raft group that replicates job records. One alone is a group of one.
//!
//! The [`Replica`] holds all the logic. A thread here feeds it, since its writes wait for the disk.

mod database;
mod log;
mod peers;
mod replica;
mod roster;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, mpsc as blocking};
use std::time::{Duration, Instant};

use futures::future::join_all;
use millrace_proto::change::Kind;
use millrace_proto::{Change, Envelope, JobRecord, Member};
use millrace_runtime::{Error, Result};
use tokio::sync::{mpsc, oneshot, watch};

use self::database::Database;
#[cfg(test)]
pub use self::log::{Disk, Log, Write};
pub use self::peers::{PEERS_HEADER, Peers};
pub use self::replica::{Leadership, Replica};
#[cfg(test)]
pub use self::roster::member_id;
pub use self::roster::{Seat, seat_of};

const TICK: Duration = Duration::from_millis(100);
const ENTRIES_KEPT: u64 = 256;

/// This member's part in the group.
#[derive(Clone)]
pub struct Group {
    pub peers: Arc<Peers>,
    pub view: watch::Receiver<View>,
    inputs: blocking::Sender<Input>,
}

/// What this member knows of the group.
#[derive(Default, PartialEq)]
pub struct View {
    pub leadership: Option<Leadership>,
    /// By seat. Only the leader hears from all.
    pub reachable: Vec<bool>,
    /// By id, each job's artifact until the job has ended.
    pub jobs: BTreeMap<String, Option<String>>,
}

enum Input {
    Received(Box<Envelope>),
    Closed(Seat),
    Propose(u64, Box<Change>, oneshot::Sender<()>),
    Read(oneshot::Sender<Vec<JobRecord>>),
    Stop,
}

impl Group {
    /// The future takes part in the group, and ends only if the log cannot be written.
    pub fn open(
        folder: &Path,
        peers: Peers,
    ) -> Result<(Self, impl Future<Output = Result<()>> + use<>)> {
        let (database, log) = Database::open(folder, peers.seat, peers.members.len())?;
        if log.member.group == 0 && peers.members.len() > 1 {
            tracing::info!("waiting for a leader, or for all of {} to form a group", peers.list());
        }
        let replica = Replica::new(log, ENTRIES_KEPT)?;
        let ((inputs, received), view) = (blocking::channel(), watch::Sender::default());
        let group = Self { peers: Arc::new(peers), view: view.subscribe(), inputs };
        let (peers, stop) = (group.peers.clone(), StopOnDrop(group.inputs.clone()));
        let running = async move {
            let (_stop, mut outboxes, mut deliveries) = (stop, BTreeMap::new(), Vec::new());
            for seat in peers.others() {
                let (outbox, queued) = mpsc::channel(peers::QUEUED_MESSAGES);
                outboxes.insert(seat, outbox);
                deliveries.push(peers.deliver(seat, queued));
            }
            let thread = Thread { replica, database, outboxes, view, proposals: VecDeque::new() };
            let thread = tokio::task::spawn_blocking(move || thread.run(&received));
            tokio::try_join!(async { thread.await? }, async { Ok(join_all(deliveries).await) })
                .map(drop)
        };
        Ok((group, running))
    }

    pub fn receive(&self, envelope: Envelope) {
        let _ = self.inputs.send(Input::Received(Box::new(envelope)));
    }

    /// Says that the stream from `seat` has ended.
    pub fn lose_contact(&self, seat: Seat) {
        let _ = self.inputs.send(Input::Closed(seat));
    }

    /// Returns once a quorum has the change. Without one, it only proves that this member has led
    /// in `term` up to now. After an error the change may or may not take effect.
    pub async fn commit(&self, term: u64, kind: Option<Kind>) -> Result<()> {
        let (done, committed) = oneshot::channel();
        let _ = self.inputs.send(Input::Propose(term, Box::new(Change { kind }), done));
        committed.await.map_err(|_| deposed())
    }

    /// The records as this member has applied them.
    pub async fn records(&self) -> Result<Vec<JobRecord>> {
        let (answer, answered) = oneshot::channel();
        let _ = self.inputs.send(Input::Read(answer));
        answered.await.map_err(|_| deposed())
    }

    pub fn members(&self) -> Vec<Member> {
        let view = self.view.borrow();
        let members = view.reachable.iter().enumerate().map(|(seat, &is_reachable)| Member {
            url: self.peers.shown(seat),
            is_leader: view.leadership.is_some_and(|leadership| leadership.seat == seat),
            is_reachable,
        });
        members.collect()
    }

    /// Awaits a call to `seat`, unless that member is or falls out of reach.
    pub async fn while_reachable<T>(&self, seat: Seat, call: impl Future<Output = T>) -> Option<T> {
        let mut view = self.view.clone();
        tokio::select! {
            biased;
            _ = view.wait_for(|view| view.reachable.get(seat) != Some(&true)) => None,
            answer = call => Some(answer),
        }
    }
}

/// The error of a call that was under way when its leader stepped down.
pub fn deposed() -> Error {
    Error::Unavailable("the job managers' leader has changed".into())
}

struct StopOnDrop(blocking::Sender<Input>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Input::Stop);
    }
}

struct Thread {
    replica: Replica,
    database: Database,
    outboxes: BTreeMap<Seat, mpsc::Sender<Envelope>>,
    view: watch::Sender<View>,
    /// Each one's term and index, in order.
    proposals: VecDeque<(u64, u64, oneshot::Sender<()>)>,
}

impl Thread {
    fn run(mut self, inputs: &blocking::Receiver<Input>) -> Result<()> {
        let mut ticked = Instant::now();
        loop {
            self.advance()?;
            let first = inputs.recv_timeout(TICK.saturating_sub(ticked.elapsed()));
            for input in first.into_iter().chain(inputs.try_iter()) {
                match input {
                    Input::Received(envelope) => self.replica.receive(&envelope)?,
                    Input::Closed(seat) => self.replica.lose_contact(seat),
                    Input::Propose(term, change, done) => {
                        let index = self.replica.propose(term, &change);
                        self.proposals.extend(index.map(|index| (term, index, done)));
                    }
                    Input::Read(answer) => {
                        _ = answer.send(self.replica.jobs().values().cloned().collect());
                    }
                    Input::Stop => return Ok(()),
                }
            }
            // Ticks that were missed stay missed: a stall here is no sign that the leader is gone.
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.replica.tick();
            }
        }
    }

    fn advance(&mut self) -> Result<()> {
        let applied_before = self.replica.applied();
        for (seat, envelope) in self.replica.advance(&mut self.database)? {
            let _ = self.outboxes.get(&seat).map(|outbox| outbox.try_send(envelope).is_ok());
        }
        let (reign, applied) = (self.replica.reign(), self.replica.applied());
        self.proposals.retain(|&(term, ..)| Some(term) == reign);
        while let Some((.., done)) = self.proposals.pop_front_if(|(_, index, _)| *index <= applied)
        {
            let _ = done.send(());
        }
        let (leadership, reachable) = (self.replica.leadership(), self.replica.reachable());
        self.view.send_if_modified(|view| {
            let is_same = view.leadership == leadership && view.reachable == reachable;
            if is_same && applied == applied_before {
                return false;
            }
            let jobs = self.replica.jobs().iter();
            let jobs = jobs.map(|(id, record)| (id.clone(), artifact_needed(record))).collect();
            std::mem::replace(view, View { leadership, reachable, jobs }) != *view
        });
        Ok(())
    }
}

fn artifact_needed(record: &JobRecord) -> Option<String> {
    record.status.as_ref().filter(|status| !status.state().has_ended())?;
    Some(record.program.as_ref()?.artifact.clone())
}
