//! One member of the group: ticks and messages in, writes and messages out, and no I/O of its own.

use std::collections::BTreeMap;

use millrace_proto::change::Kind;
use millrace_proto::{Change, Envelope, JobRecord, JobRecords, MemberState, RaftSnapshot};
use millrace_runtime::{Error, Result};
use prost::Message as _;
use raft::eraftpb::{ConfChange, ConfChangeType, Entry, Message, MessageType};
use raft::{Config, INVALID_ID, RawNode, SnapshotStatus, StateRole};

use super::log::{Disk, Log, Write};
use super::roster::{Roster, Seat, seat_of};
use super::wire;

const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 10;
const MAX_APPEND_BYTES: u64 = 1 << 20;

/// Who leads, and since which election.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leadership {
    pub seat: Seat,
    pub term: u64,
}

pub struct Replica {
    node: RawNode<Log>,
    roster: Roster,
    /// As in [`Envelope`].
    group: u64,
    /// The effect of all applied entries, by id.
    jobs: BTreeMap<String, JobRecord>,
    /// How many applied entries are kept before a snapshot takes their place.
    entries_kept: u64,
    outbox: Vec<(Seat, Envelope)>,
}

impl Replica {
    pub fn new(log: Log, entries_kept: u64) -> Result<Self> {
        let MemberState { id, group, seats, .. } = log.member;
        let roster = Roster::new(id, seats as usize, ELECTION_TICKS);
        let jobs = unpack_jobs(&log.snapshot)?;
        Ok(Self { node: start(log)?, roster, group, jobs, entries_kept, outbox: Vec::new() })
    }

    /// The leader, once this member has applied all that earlier leaders committed.
    pub fn leadership(&self) -> Option<Leadership> {
        let raft = &self.node.raft;
        let is_current = raft.raft_log.match_term(self.applied(), raft.term);
        let leadership = Leadership { seat: seat_of(raft.leader_id), term: raft.term };
        (raft.leader_id != INVALID_ID && is_current).then_some(leadership)
    }

    /// The term in which this member leads.
    pub fn reign(&self) -> Option<u64> {
        let leads = self.node.raft.state == StateRole::Leader;
        self.leadership().filter(|_| leads).map(|leadership| leadership.term)
    }

    /// The index of the last applied entry.
    pub fn applied(&self) -> u64 {
        self.node.raft.raft_log.applied
    }

    pub fn jobs(&self) -> &BTreeMap<String, JobRecord> {
        &self.jobs
    }

    /// By seat, whether a member has lately been heard from.
    pub fn reachable(&self) -> Vec<bool> {
        self.roster.reachable().collect()
    }

    pub fn tick(&mut self) {
        self.roster.tick();
        self.node.tick();
        let raft = &self.node.raft;
        if raft.leader_id == INVALID_ID || !raft.promotable() {
            let hello = |to| Envelope { group: self.group, from: raft.id, to, message: None };
            self.outbox.extend(self.roster.others().map(|(seat, id)| (seat, hello(id))));
        }
    }

    /// The connection from `seat` has closed. If that is the leader's, nobody need wait for it.
    pub fn lose_contact(&mut self, seat: Seat) {
        self.roster.lose(seat);
        let raft = &mut self.node.raft;
        if raft.leader_id != INVALID_ID && seat_of(raft.leader_id) == seat {
            raft.leader_id = INVALID_ID;
            raft.election_elapsed = ELECTION_TICKS;
        }
    }

    pub fn receive(&mut self, envelope: &Envelope) -> Result<()> {
        if self.group != 0 && ![0, self.group].contains(&envelope.group) {
            return Ok(());
        }
        let holds_seat = self.roster.hear(envelope);
        let Some(message) = &envelope.message else {
            if holds_seat {
                self.take_in(envelope.from);
            }
            return Ok(());
        };
        let raft = &self.node.raft;
        let message = wire::unpack_message(envelope.from, envelope.to, message);
        let is_ours = envelope.to == raft.id && envelope.group != 0;
        let Some(message) = message.filter(|_| is_ours) else { return Ok(()) };
        let is_heartbeat = message.msg_type == MessageType::MsgHeartbeat;
        if is_heartbeat && message.term >= raft.term && message.commit > raft.raft_log.last_index()
        {
            return Err(Error::Invalid(
                "this job manager's data folder lacks what it has acknowledged, as an old copy \
                 would. Empty the folder, and the other job managers will fill it again"
                    .into(),
            ));
        }
        self.group = envelope.group;
        // The only error is an answer from a member that has been replaced.
        let _ = self.node.step(message);
        Ok(())
    }

    /// Appends a change if this member still leads in `term`. It has taken effect once the index
    /// returned is applied while that reign lasts.
    pub fn propose(&mut self, term: u64, change: &Change) -> Option<u64> {
        self.reign().filter(|&reign| reign == term)?;
        self.node.propose(change.encode_to_vec(), Vec::new()).ok()?;
        Some(self.node.raft.raft_log.last_index())
    }

    /// Makes durable all that has happened, and returns what may then be sent.
    pub fn advance(&mut self, disk: &mut impl Disk) -> Result<Vec<(Seat, Envelope)>> {
        if self.group == 0
            && let Some(voters) = self.roster.founders()
        {
            self.found(voters, disk)?;
        }
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            let snapshot = Some(ready.snapshot()).filter(|snapshot| !snapshot.is_empty());
            let snapshot = snapshot.map(wire::pack_snapshot);
            if let Some(snapshot) = &snapshot {
                self.jobs = unpack_jobs(snapshot)?;
            }
            if ready.must_sync() {
                let entries = ready.entries().iter().map(wire::pack_entry).collect();
                self.save(Write { member: self.member(), snapshot, entries }, disk)?;
            }
            let mut messages = ready.take_messages();
            messages.extend(ready.take_persisted_messages());
            let mut committed = ready.take_committed_entries();
            let mut rest = self.node.advance_append(ready);
            messages.extend(rest.take_messages());
            committed.extend(rest.take_committed_entries());

            let mut voters = None;
            for entry in &committed {
                voters = self.apply(entry)?.or(voters);
            }
            self.node.advance_apply();
            self.compact(voters, disk)?;
            messages.iter().for_each(|message| self.send(message));
        }
        Ok(std::mem::take(&mut self.outbox))
    }

    fn found(&mut self, voters: Vec<u64>, disk: &mut impl Disk) -> Result<()> {
        self.group = self.node.raft.id;
        let member = MemberState { term: 1, commit: 1, ..self.member() };
        let snapshot = Some(RaftSnapshot { term: 1, index: 1, voters, jobs: Vec::new() });
        self.save(Write { member, snapshot, entries: Vec::new() }, disk)?;
        self.node = start(self.node.store().clone())?;
        Ok(())
    }

    /// As the leader, takes the next step towards making `id` the voter for its seat. The former
    /// one goes first, so that the group never needs two votes from one host.
    fn take_in(&mut self, id: u64) {
        let voters = &self.node.store().snapshot.voters;
        if self.reign().is_none() || self.node.raft.has_pending_conf() || voters.contains(&id) {
            return;
        }
        let (kind, change) = match voters.iter().find(|&&voter| seat_of(voter) == seat_of(id)) {
            Some(&former) => (Kind::RemoveVoter(former), remove_voter(former)),
            None => (Kind::AddVoter(id), add_voter(id)),
        };
        let _ = self.node.propose_conf_change(Change { kind: Some(kind) }.encode_to_vec(), change);
    }

    /// Returns the voters if it has changed them.
    fn apply(&mut self, entry: &Entry) -> Result<Option<Vec<u64>>> {
        let mut reconfigure = |change| self.node.apply_conf_change(&change).map_err(broken);
        match Change::decode(&entry.context[..]).map_err(broken)?.kind {
            Some(Kind::AddVoter(id)) => return Ok(Some(reconfigure(add_voter(id))?.voters)),
            Some(Kind::RemoveVoter(id)) => return Ok(Some(reconfigure(remove_voter(id))?.voters)),
            Some(Kind::Store(record)) => _ = self.jobs.insert(record.id().to_owned(), record),
            Some(Kind::Forget(id)) => _ = self.jobs.remove(&id),
            None => {}
        }
        Ok(None)
    }

    /// Takes a snapshot if the voters have changed or the log has grown long.
    fn compact(&mut self, voters: Option<Vec<u64>>, disk: &mut impl Disk) -> Result<()> {
        let (log, index) = (self.node.store(), self.applied());
        if voters.is_none() && index - log.snapshot.index < self.entries_kept {
            return Ok(());
        }
        let snapshot = Some(RaftSnapshot {
            term: self.node.raft.raft_log.term(index).map_err(broken)?,
            index,
            voters: voters.unwrap_or_else(|| log.snapshot.voters.clone()),
            jobs: JobRecords { records: self.jobs.values().cloned().collect() }.encode_to_vec(),
        });
        let entries = log.entries.iter().filter(|entry| entry.index > index).cloned().collect();
        self.save(Write { member: self.member(), snapshot, entries }, disk)
    }

    fn member(&self) -> MemberState {
        let (state, group) = (self.node.raft.hard_state(), self.group);
        let (term, vote, commit) = (state.term, state.vote, state.commit);
        MemberState { group, term, vote, commit, ..self.node.store().member }
    }

    fn save(&mut self, write: Write, disk: &mut impl Disk) -> Result<()> {
        disk.write(&write).map(|()| self.node.mut_store().update(write))
    }

    fn send(&mut self, message: &Message) {
        if message.msg_type == MessageType::MsgSnapshot {
            // If it is lost, the next append is refused and it is sent again.
            self.node.report_snapshot(message.to, SnapshotStatus::Finish);
        }
        let raft = &mut self.node.raft;
        if message.msg_type == MessageType::MsgRequestPreVoteResponse && !message.reject {
            // Standing now would split the vote with a candidate that is waiting for its disk.
            (raft.leader_id, raft.election_elapsed) = (INVALID_ID, ELECTION_TICKS / 2);
        }
        let (from, to) = (raft.id, message.to);
        let envelope = |message| Envelope { group: self.group, from, to, message: Some(message) };
        self.outbox.extend(wire::pack_message(message).map(|m| (seat_of(to), envelope(m))));
    }
}

fn start(log: Log) -> Result<RawNode<Log>> {
    // Timeouts that differ by seat keep elections apart as random ones would, and repeatably.
    let timeout = ELECTION_TICKS + seat_of(log.member.id);
    let config = Config {
        id: log.member.id,
        applied: log.snapshot.index,
        heartbeat_tick: HEARTBEAT_TICKS,
        election_tick: ELECTION_TICKS,
        min_election_tick: timeout,
        max_election_tick: timeout + 1,
        max_size_per_msg: MAX_APPEND_BYTES,
        check_quorum: true,
        pre_vote: true,
        ..Config::default()
    };
    let silent = slog::Logger::root(slog::Discard, slog::o!());
    let mut node = RawNode::new(&config, log, &silent).map_err(broken)?;
    // This disturbs no leader, since it only asks for pre-votes.
    if node.raft.promotable() {
        node.campaign().map_err(broken)?;
        node.raft.election_elapsed = ELECTION_TICKS - HEARTBEAT_TICKS;
    }
    Ok(node)
}

fn unpack_jobs(snapshot: &RaftSnapshot) -> Result<BTreeMap<String, JobRecord>> {
    let records = JobRecords::decode(&snapshot.jobs[..]).map_err(broken)?.records;
    Ok(records.into_iter().map(|record| (record.id().to_owned(), record)).collect())
}

fn add_voter(node_id: u64) -> ConfChange {
    ConfChange { change_type: ConfChangeType::AddNode, node_id, ..ConfChange::default() }
}

fn remove_voter(node_id: u64) -> ConfChange {
    ConfChange { change_type: ConfChangeType::RemoveNode, node_id, ..ConfChange::default() }
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::Internal(format!("the job managers' log is inconsistent: {cause}"))
}
