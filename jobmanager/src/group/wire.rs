//! Converts between the `raft` crate's messages and our own, so that the old protobuf parser
//! inside that crate never reads the network or the disk.

use millrace_proto::raft_message::Kind;
use millrace_proto::{RaftEntry, RaftMessage, RaftSnapshot};
use raft::eraftpb::{Entry, EntryType, Message, MessageType, Snapshot};

/// The only messages that members exchange. Proposals, in particular, are never passed on.
const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::Snapshot, MessageType::MsgSnapshot),
];

pub fn pack_message(message: &Message) -> Option<RaftMessage> {
    let (kind, _) = KINDS.into_iter().find(|(_, theirs)| *theirs == message.msg_type)?;
    Some(RaftMessage {
        kind: kind.into(),
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.iter().map(pack_entry).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        snapshot: message.snapshot.as_ref().map(pack_snapshot),
        reject: message.reject,
        reject_hint: message.reject_hint,
    })
}

/// `None` for a message that no member sends, and on which the crate might panic.
pub fn unpack_message(from: u64, to: u64, message: &RaftMessage) -> Option<Message> {
    let (_, msg_type) = KINDS.into_iter().find(|(ours, _)| i32::from(*ours) == message.kind)?;
    let follows = |(entry, n): (&RaftEntry, u64)| Some(entry.index) == message.index.checked_add(n);
    (message.term > 0 && message.entries.iter().zip(1..).all(follows)).then(|| Message {
        msg_type,
        from,
        to,
        term: message.term,
        log_term: message.log_term,
        index: message.index,
        entries: message.entries.iter().map(unpack_entry).collect(),
        commit: message.commit,
        commit_term: message.commit_term,
        snapshot: message.snapshot.as_ref().map(unpack_snapshot).into(),
        reject: message.reject,
        reject_hint: message.reject_hint,
        ..Message::default()
    })
}

/// A change travels as the entry's context, since the crate claims the data of some entries.
pub fn pack_entry(entry: &Entry) -> RaftEntry {
    RaftEntry {
        term: entry.term,
        index: entry.index,
        change: entry.context.to_vec(),
        changes_voters: entry.entry_type == EntryType::EntryConfChange,
    }
}

pub fn unpack_entry(entry: &RaftEntry) -> Entry {
    Entry {
        term: entry.term,
        index: entry.index,
        context: entry.change.clone().into(),
        entry_type: match entry.changes_voters {
            true => EntryType::EntryConfChange,
            false => EntryType::EntryNormal,
        },
        ..Entry::default()
    }
}

pub fn pack_snapshot(snapshot: &Snapshot) -> RaftSnapshot {
    let metadata = snapshot.get_metadata();
    RaftSnapshot {
        term: metadata.term,
        index: metadata.index,
        voters: metadata.get_conf_state().voters.clone(),
        jobs: snapshot.data.to_vec(),
    }
}

pub fn unpack_snapshot(snapshot: &RaftSnapshot) -> Snapshot {
    let mut unpacked = Snapshot { data: snapshot.jobs.clone().into(), ..Snapshot::default() };
    let metadata = unpacked.mut_metadata();
    (metadata.term, metadata.index) = (snapshot.term, snapshot.index);
    metadata.mut_conf_state().voters = snapshot.voters.clone();
    unpacked
}
