//! Edges between tasks, in one process or across the network.
//!
//! A subtask's [`Sender`] has a [`Lane`] to each worker, where a [`Junction`] joins the edge's lanes
//! and delivers into the tasks' inboxes. Nothing exists for each pair of subtasks.
//!
//! Inboxes are unbounded, so a receiver always reads its network streams, and a lane that is blocked
//! for alignment cannot hold up another. What bounds them is each lane's credit, which comes back
//! when the last delivery from a parcel is dropped.

mod bundles;
mod credit;
mod gate;
mod junction;
mod keyed;
mod lane;
mod network;
mod sender;
mod unkeyed;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use bundles::Bundler;
use bytes::Bytes;
pub(crate) use credit::Credit;
pub(crate) use gate::Gate;
pub(crate) use junction::Junction;
pub use keyed::{Codec, Keyed, Routes, runs_of};
pub(crate) use keyed::{KeyedShuffle, Shuffle};
pub(crate) use lane::{Lane, Path};
use millrace_proto::{SplitChanges, Ticket};
pub use network::Network;
pub(crate) use network::{Link, Peer, serve};
pub(crate) use sender::Sender;
use tokio::sync::mpsc;
pub use unkeyed::Addressed;
pub(crate) use unkeyed::{AddressedShuffle, Broadcast};

use crate::batch::Batch;
use crate::time::Timestamp;

/// An edge with this many receivers is wide: its batches would be cut into slivers, so both ends
/// join them.
pub(crate) const WIDE: usize = 16;

/// What a lane carries.
enum Parcel {
    /// Each part with the subtask that it is for.
    Rows(Vec<(usize, Part)>),
    Marker(Marker),
}

impl Parcel {
    fn parts(&self) -> &[(usize, Part)] {
        match self {
            Self::Rows(parts) => parts,
            Self::Marker(_) => &[],
        }
    }
}

/// Rows for one subtask.
pub(crate) enum Part {
    Batch(Batch),
    /// From another process. The receiving task decodes them, on its own thread.
    Encoded(Bytes),
}

/// What a task gets from an edge.
pub(crate) enum Element {
    Rows(Part),
    Marker(Marker),
    /// The first sender's barrier for this checkpoint has come.
    Aligning(u64),
}

/// What goes to every subtask on an edge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marker {
    /// It falls when a split that is behind joins in. Operators see only the highest so far.
    Watermark(Timestamp),
    /// Do not wait for this channel's watermark until it sends again.
    Idle,
    Barrier(u64),
    /// Aligned like a barrier, with no checkpoint: all that any subtask sent before it is processed
    /// before anything that follows it.
    Fence,
    /// No more rows or watermarks; barriers still follow.
    End,
}

/// Frees a parcel's credit when dropped.
pub(crate) enum Receipt {
    Local(Arc<Credit>, u64),
    Remote(mpsc::UnboundedSender<Ticket>, Ticket),
}

impl Drop for Receipt {
    fn drop(&mut self) {
        match self {
            Self::Local(credit, number) => credit.release(*number),
            Self::Remote(sender, ticket) => _ = sender.send(*ticket),
        }
    }
}

pub(crate) struct Delivery {
    /// The operator's input that it is for.
    pub port: usize,
    pub element: Element,
    pub receipt: Arc<Receipt>,
}

/// What a task waits for.
pub(crate) enum Mail {
    Delivery(Delivery),
    /// To sources only.
    Trigger(u64),
    /// To sources only.
    Flow(Flow),
    /// To sources only, and to all of them, since all must send the fence.
    Splits(Arc<SplitChanges>),
    /// To sources only, of which the one with this name ends.
    EndSource(String),
    Commit(u64),
    /// To tables only, with an encoded key.
    Query(Vec<u8>, crate::query::Reply),
}

/// Whether sources read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Open,
    Paused,
    /// They end where they are, for good.
    Drained,
}

pub(crate) type Inbox = mpsc::UnboundedSender<Mail>;

/// Each local task's inbox and number of inputs, by its first node and subtask.
pub(crate) type Inboxes = HashMap<(u32, u32), (Inbox, usize)>;
