//! The way from one subtask to all of a worker's subtasks, on one edge.

use std::ops::Range;
use std::sync::Arc;

use millrace_proto::{LaneId, Ticket};

use super::{Credit, Junction, Parcel, Part, Peer, Receipt};
use crate::Result;

pub(crate) struct Lane {
    /// Those that it leads to.
    pub subtasks: Range<usize>,
    pub credit: Arc<Credit>,
    pub path: Path,
}

pub(crate) enum Path {
    /// With the lane's place among the junction's.
    Local(Arc<Junction>, usize),
    Remote(Peer, LaneId),
}

impl Lane {
    /// Waits for credit, then sends.
    pub(super) async fn send(&self, parcel: Parcel) -> Result<()> {
        let sizes = parcel.parts().iter().map(|(_, part)| match part {
            Part::Batch(batch) => batch.byte_size(),
            Part::Encoded(bytes) => bytes.len(),
        });
        let number = self.credit.acquire(sizes.sum()).await;
        match &self.path {
            Path::Local(junction, sender) => {
                junction.receive(*sender, parcel, Receipt::Local(self.credit.clone(), number));
                Ok(())
            }
            Path::Remote(peer, lane) => peer.send(Ticket { lane: Some(*lane), number }, parcel),
        }
    }
}
