//! A job manager's process and its disk.

use millrace_proto::MemberState;
use millrace_runtime::{Error, Result};

use super::reign::Reign;
use super::world::{Packet, Shared};
use crate::group::{Disk, Log, Replica, Write, seat_of};

/// Few, so that members that were away need snapshots.
const ENTRIES_KEPT: u64 = 12;

pub struct Member {
    pub disk: Drive,
    /// Absent while the process is down.
    pub replica: Option<Replica>,
    pub reign: Option<Reign>,
    /// A frozen process keeps its beliefs, and does nothing.
    pub is_frozen: bool,
}

pub struct Drive {
    pub log: Log,
    /// Whether the process dies at its next write, and if so, whether that write survives.
    pub power_cut: Option<bool>,
}

impl Disk for Drive {
    fn write(&mut self, write: &Write) -> Result<()> {
        if self.power_cut != Some(false) {
            self.log.update(write.clone());
        }
        self.power_cut.take().map_or(Ok(()), |_| Err(Error::Unavailable("power cut".into())))
    }
}

impl Member {
    pub fn new(id: u64, seats: usize) -> Self {
        let member = MemberState { id, seats: seats as u32, ..MemberState::default() };
        let disk = Drive { log: Log { member, ..Log::default() }, power_cut: None };
        let mut member = Self { disk, replica: None, reign: None, is_frozen: false };
        member.start();
        member
    }

    pub fn id(&self) -> u64 {
        self.disk.log.member.id
    }

    pub fn describe(&self) -> String {
        let Log { member, snapshot, .. } = &self.disk.log;
        let view = self.replica.as_ref().map(|it| (it.leadership(), it.applied()));
        let jobs = self.replica.as_ref().filter(|_| self.reign.is_some()).map(Replica::jobs);
        format!("{member:?}, voters {:?}, {view:?}, {jobs:?}", snapshot.voters)
    }

    pub fn start(&mut self) {
        self.is_frozen = false;
        let start = || Replica::new(self.disk.log.clone(), ENTRIES_KEPT).unwrap();
        self.replica.get_or_insert_with(start);
    }

    pub fn crash(&mut self) {
        (self.replica, self.reign) = (None, None);
    }

    pub fn running(&mut self) -> Option<&mut Replica> {
        self.replica.as_mut().filter(|_| !self.is_frozen)
    }

    /// Does all that follows from what the member has been told.
    pub fn work(&mut self, shared: &mut Shared) {
        self.advance(shared);
        if let (Some(reign), Some(replica)) = (&mut self.reign, &mut self.replica)
            && !self.is_frozen
        {
            reign.work(replica, shared);
            self.advance(shared);
        }
    }

    fn advance(&mut self, shared: &mut Shared) {
        let id = self.id();
        let Some(replica) = self.replica.as_mut().filter(|_| !self.is_frozen) else { return };
        let applied = replica.applied();
        let sent = match replica.advance(&mut self.disk) {
            Err(error) if error.is_transient() => return self.crash(),
            sent => sent.unwrap().into_iter(),
        };
        shared.network.extend(sent.map(|(to, it)| Packet::Raft(seat_of(id), to, Box::new(it))));
        if replica.applied() != applied {
            shared.oracle.applied(replica.applied(), replica.jobs());
        }
        if replica.reign() != self.reign.as_ref().map(|reign| reign.term) {
            self.reign = replica.reign().map(|term| {
                shared.oracle.reign_begins(term, id, replica.jobs());
                Reign::begin(term, replica, shared.now)
            });
        }
    }
}
