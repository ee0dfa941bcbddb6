//! Where the lanes of one edge meet in a worker.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Delivery, Element, Gate, Inbox, Mail, Marker, Parcel, Receipt};

/// Aligns an edge's barriers and combines its watermarks once for all of the worker's subtasks,
/// each of which then sees the edge as a single stream. It works on the thread that brings a parcel.
pub(crate) struct Junction {
    port: usize,
    senders: usize,
    subtasks: Range<usize>,
    inboxes: Vec<Inbox>,
    gate: Mutex<Gate<Arrival>>,
}

struct Arrival {
    sender: usize,
    parcel: Parcel,
    receipt: Receipt,
}

impl Junction {
    /// `inboxes` are those of the consuming task, from the subtask `first` on.
    pub fn new(port: usize, senders: usize, first: usize, inboxes: Vec<Inbox>) -> Arc<Self> {
        let (subtasks, gate) = (first..first + inboxes.len(), Mutex::new(Gate::new(senders)));
        Arc::new(Self { port, senders, subtasks, inboxes, gate })
    }

    /// Whether [`Self::receive`] may be given this.
    pub(super) fn expects(&self, sender: usize, parcel: &Parcel) -> bool {
        let mut parts = parcel.parts().iter();
        sender < self.senders && parts.all(|(subtask, _)| self.subtasks.contains(subtask))
    }

    pub(super) fn receive(&self, sender: usize, parcel: Parcel, receipt: Receipt) {
        let mut gate = self.gate.lock();
        let mut next = gate.admit(sender, Arrival { sender, parcel, receipt });
        while let Some(arrival) = next {
            self.pass(&mut gate, arrival);
            next = gate.next_released();
        }
    }

    fn pass(&self, gate: &mut Gate<Arrival>, Arrival { sender, parcel, receipt }: Arrival) {
        let receipt = Arc::new(receipt);
        // A task that is gone has already failed the job.
        let deliver = |inbox: &Inbox, element| {
            let delivery = Delivery { port: self.port, element, receipt: receipt.clone() };
            let _ = inbox.send(Mail::Delivery(delivery));
        };
        let tell_all = |element: &dyn Fn() -> Element| {
            self.inboxes.iter().for_each(|inbox| deliver(inbox, element()));
        };
        match parcel {
            Parcel::Rows(parts) => {
                gate.on_rows(sender);
                for (subtask, part) in parts {
                    deliver(&self.inboxes[subtask - self.subtasks.start], Element::Rows(part));
                }
            }
            Parcel::Marker(marker) => {
                if let (Marker::Barrier(checkpoint), false) = (marker, gate.is_aligning()) {
                    tell_all(&|| Element::Aligning(checkpoint));
                }
                for marker in gate.on_marker(sender, marker) {
                    // A task whose other inputs are idle goes by how far any sender has come.
                    if let Some(time) = gate.unsaid_furthest().filter(|_| marker == Marker::End) {
                        tell_all(&|| Element::Marker(Marker::Watermark(time)));
                    }
                    tell_all(&|| Element::Marker(marker));
                }
            }
        }
    }
}
