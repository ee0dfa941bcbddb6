//! Channels between subtasks, in one process or across the network.
//!
//! Every channel delivers into its task's unbounded inbox, so a receiver always reads its network
//! streams and a channel that is blocked for alignment cannot hold up another. What bounds an
//! inbox is each sender's credit, which comes back when a delivery is dropped.

mod credit;
mod keyed;
mod network;
mod unkeyed;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use credit::Credit;
pub use keyed::{Codec, Keyed, Routes};
pub(crate) use keyed::{KeyedShuffle, Shuffle};
use millrace_proto::{ChannelId, SplitChanges};
pub use network::Network;
pub(crate) use network::{Credentials, Inboxes, Peer, serve};
use tokio::sync::mpsc;
pub use unkeyed::Addressed;
pub(crate) use unkeyed::{AddressedShuffle, Broadcast};

use crate::batch::Batch;
use crate::time::Timestamp;

/// What a channel carries.
pub(crate) enum Element {
    Batch(Batch),
    /// A batch from another process. The receiving task decodes it, on its own thread.
    Encoded(Bytes),
    Marker(Marker),
}

/// An element that goes to every channel of an edge.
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

/// Frees an element's credit when dropped.
pub(crate) enum Receipt {
    Local(Arc<Credit>),
    Remote(mpsc::UnboundedSender<ChannelId>, ChannelId),
}

impl Drop for Receipt {
    fn drop(&mut self) {
        match self {
            Self::Local(credit) => credit.release(),
            Self::Remote(sender, channel) => _ = sender.send(*channel),
        }
    }
}

pub(crate) struct Delivery {
    /// The channel's place among the task's inputs.
    pub channel: usize,
    pub element: Element,
    pub receipt: Receipt,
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

/// The sending end of a channel.
pub(crate) struct Channel {
    pub id: ChannelId,
    pub credit: Arc<Credit>,
    pub path: Path,
}

pub(crate) enum Path {
    Local(Inbox),
    Remote(Peer),
}

impl Channel {
    /// Waits for credit, then sends. A receiver that is gone has already failed the job.
    pub async fn send(&self, element: Element) -> crate::Result<()> {
        let bytes = match &element {
            Element::Batch(batch) => batch.byte_size(),
            Element::Encoded(bytes) => bytes.len(),
            Element::Marker(_) => 0,
        };
        self.credit.acquire(bytes).await;
        match &self.path {
            Path::Local(inbox) => {
                let receipt = Receipt::Local(self.credit.clone());
                let channel = self.id.input as usize;
                let _ = inbox.send(Mail::Delivery(Delivery { channel, element, receipt }));
                Ok(())
            }
            Path::Remote(peer) => peer.send(self.id, element),
        }
    }
}
