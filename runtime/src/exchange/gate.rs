//! Joins channels into one stream: aligns barriers and combines watermarks.

use std::collections::{BTreeSet, VecDeque};

use super::Marker;
use crate::time::{NO_WATERMARK, Timestamp};

#[derive(Clone)]
struct Channel {
    watermark: Timestamp,
    is_blocked: bool,
    is_timed: bool,
    has_ended: bool,
}

/// The channels are an edge's lanes, or a task's inputs. `D` is a delivery, which the gate only
/// holds back. Only a completed alignment looks at all channels.
pub(crate) struct Gate<D> {
    channels: Vec<Channel>,
    /// The channels that are neither idle nor ended, by their watermarks.
    active: BTreeSet<(Timestamp, usize)>,
    ended: usize,
    blocked: usize,
    watermark: Timestamp,
    /// The highest watermark that any channel has had.
    furthest: Timestamp,
    is_idle: bool,
    /// Since idleness was last passed on.
    has_passed_rows: bool,
    /// Arrived behind a barrier. They keep their credit, which is what stops their senders.
    held: VecDeque<(usize, D)>,
    released: VecDeque<(usize, D)>,
}

impl<D> Gate<D> {
    pub fn new(channels: usize) -> Self {
        let channel = Channel {
            watermark: NO_WATERMARK,
            is_blocked: false,
            is_timed: true,
            has_ended: false,
        };
        Self {
            channels: vec![channel; channels],
            active: (0..channels).map(|index| (NO_WATERMARK, index)).collect(),
            ended: 0,
            blocked: 0,
            watermark: NO_WATERMARK,
            furthest: NO_WATERMARK,
            is_idle: false,
            has_passed_rows: false,
            held: VecDeque::new(),
            released: VecDeque::new(),
        }
    }

    /// Makes the channels that `is_untimed` picks idle until they end.
    pub fn without_time_on(mut self, is_untimed: impl Fn(usize) -> bool) -> Self {
        for index in (0..self.channels.len()).filter(|&index| is_untimed(index)) {
            self.channels[index].is_timed = false;
            self.deactivate(index);
        }
        self
    }

    /// Gives the delivery back unless its channel waits for alignment. Call only once
    /// [`Self::next_released`] has nothing more.
    pub fn admit(&mut self, channel: usize, delivery: D) -> Option<D> {
        if !self.channels[channel].is_blocked {
            return Some(delivery);
        }
        self.held.push_back((channel, delivery));
        None
    }

    /// The next delivery that an alignment held back.
    pub fn next_released(&mut self) -> Option<D> {
        while let Some((channel, delivery)) = self.released.pop_front() {
            if let Some(delivery) = self.admit(channel, delivery) {
                return Some(delivery);
            }
        }
        None
    }

    pub fn watermark_of(&self, index: usize) -> Timestamp {
        self.channels[index].watermark
    }

    pub fn is_aligning(&self) -> bool {
        self.blocked > 0
    }

    /// The highest watermark that any channel has had, unless it is the one last passed on.
    pub fn unsaid_furthest(&self) -> Option<Timestamp> {
        Some(self.furthest).filter(|&furthest| furthest > self.watermark)
    }

    pub fn on_rows(&mut self, index: usize) {
        let channel = &self.channels[index];
        if channel.is_timed {
            self.active.insert((channel.watermark, index));
            self.has_passed_rows = true;
        }
    }

    /// Returns the markers to pass on.
    pub fn on_marker(&mut self, index: usize, marker: Marker) -> Vec<Marker> {
        match marker {
            Marker::Barrier(_) | Marker::Fence => {
                return self.align(index).then_some(marker).into_iter().collect();
            }
            Marker::Watermark(_) if !self.channels[index].is_timed => {}
            Marker::Watermark(watermark) => {
                self.deactivate(index);
                self.channels[index].watermark = watermark;
                self.active.insert((watermark, index));
                self.furthest = self.furthest.max(watermark);
            }
            Marker::Idle => self.deactivate(index),
            Marker::End => {
                self.deactivate(index);
                let had_ended = std::mem::replace(&mut self.channels[index].has_ended, true);
                self.ended += usize::from(!had_ended);
            }
        }
        self.combine()
    }

    fn deactivate(&mut self, index: usize) {
        self.active.remove(&(self.channels[index].watermark, index));
    }

    fn align(&mut self, index: usize) -> bool {
        self.channels[index].is_blocked = true;
        self.blocked += 1;
        let is_aligned = self.blocked == self.channels.len();
        if is_aligned {
            self.channels.iter_mut().for_each(|channel| channel.is_blocked = false);
            self.blocked = 0;
            self.held.append(&mut self.released);
            std::mem::swap(&mut self.held, &mut self.released);
        }
        is_aligned
    }

    fn combine(&mut self) -> Vec<Marker> {
        if self.ended == self.channels.len() {
            return vec![Marker::End];
        }
        let slowest = self.active.first().map(|&(watermark, _)| watermark);
        // With no channel active, the order in which they fell silent must not matter.
        let watermark = slowest.unwrap_or(self.furthest);
        let was_idle = std::mem::replace(&mut self.is_idle, slowest.is_none());
        let mut markers = Vec::new();
        if watermark != self.watermark || was_idle && !self.is_idle {
            self.watermark = watermark;
            markers.push(Marker::Watermark(self.watermark));
        }
        if self.is_idle && (!was_idle || !markers.is_empty() || self.has_passed_rows) {
            self.has_passed_rows = false;
            markers.push(Marker::Idle);
        }
        markers
    }
}

#[cfg(test)]
mod tests {
    use super::Marker::{Barrier, End, Idle, Watermark};
    use super::*;

    #[test]
    fn the_slowest_active_channel_sets_the_watermark() {
        let mut gate = Gate::<()>::new(3);
        assert_eq!(gate.on_marker(0, Watermark(30)), []);
        assert_eq!(gate.on_marker(1, Watermark(20)), []);
        assert_eq!(gate.on_marker(2, End), [Watermark(20)]);
        assert_eq!(gate.on_marker(0, Idle), []);
        assert_eq!(gate.on_marker(1, Idle), [Watermark(30), Idle]);
        assert_eq!(gate.on_marker(1, Watermark(25)), [Watermark(25)]);
        assert_eq!(gate.on_marker(0, End), []);
        assert_eq!(gate.on_marker(1, End), [End]);
    }

    #[test]
    fn a_channel_whose_watermark_falls_holds_time_back_again() {
        let mut gate = Gate::<()>::new(2);
        assert_eq!(gate.on_marker(0, Watermark(90)), []);
        assert_eq!(gate.on_marker(1, Watermark(10)), [Watermark(10)]);
        assert_eq!(gate.on_marker(0, Watermark(10)), []);
        assert_eq!(gate.on_marker(1, Idle), []);
    }

    #[test]
    fn an_untimed_port_neither_holds_nor_moves_the_watermark() {
        let mut gate = Gate::<()>::new(2).without_time_on(|port| port == 1);
        gate.on_rows(1);
        assert_eq!(gate.on_marker(0, Watermark(10)), [Watermark(10)]);
        assert_eq!(gate.on_marker(1, Watermark(99)), []);
        assert_eq!(gate.on_marker(0, End), [Idle]);
        assert_eq!(gate.on_marker(1, End), [End]);
    }

    #[test]
    fn idleness_is_passed_on_again_after_rows() {
        let mut gate = Gate::<()>::new(1);
        assert_eq!([gate.on_marker(0, Idle), gate.on_marker(0, Idle)], [vec![Idle], vec![]]);
        gate.on_rows(0);
        assert_eq!(gate.on_marker(0, Idle), [Idle]);
    }

    #[test]
    fn deliveries_behind_a_barrier_wait_and_keep_their_order() {
        let mut gate = Gate::new(2);
        assert_eq!(gate.on_marker(0, Barrier(1)), []);
        assert_eq!([gate.admit(0, "a"), gate.admit(0, "barrier"), gate.admit(0, "b")], [None; 3]);
        assert_eq!(gate.admit(1, "c"), Some("c"));
        assert_eq!(gate.on_marker(1, Barrier(1)), [Barrier(1)]);
        assert_eq!([gate.next_released(), gate.next_released()], [Some("a"), Some("barrier")]);
        assert_eq!(gate.on_marker(0, Barrier(2)), []);
        assert_eq!(gate.next_released(), None);
        assert_eq!(gate.on_marker(1, Barrier(2)), [Barrier(2)]);
        assert_eq!(gate.next_released(), Some("b"));
    }
}
