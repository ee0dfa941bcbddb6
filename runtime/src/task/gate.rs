//! Joins a task's channels into one stream: aligns barriers and combines watermarks.

use std::collections::VecDeque;

use crate::exchange::Marker;
use crate::time::{NO_WATERMARK, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Active,
    Idle,
    Ended,
}

struct Channel {
    port: usize,
    status: Status,
    watermark: Timestamp,
    is_blocked: bool,
    is_timed: bool,
}

/// What the task must do after a marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Passed {
    Marker(Marker),
    PortEnded(usize),
}

/// `D` is a delivery, which the gate only holds back.
pub(super) struct Gate<D> {
    channels: Vec<Channel>,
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
    /// `ports` has the operator's input that each channel feeds.
    pub fn new(ports: impl IntoIterator<Item = usize>) -> Self {
        let channel = |port| Channel {
            port,
            status: Status::Active,
            watermark: NO_WATERMARK,
            is_blocked: false,
            is_timed: true,
        };
        Self {
            channels: ports.into_iter().map(channel).collect(),
            watermark: NO_WATERMARK,
            furthest: NO_WATERMARK,
            is_idle: false,
            has_passed_rows: false,
            held: VecDeque::new(),
            released: VecDeque::new(),
        }
    }

    /// Makes the channels of the ports that `is_untimed` picks idle until they end.
    pub fn without_time_on(mut self, is_untimed: impl Fn(usize) -> bool) -> Self {
        for channel in self.channels.iter_mut().filter(|channel| is_untimed(channel.port)) {
            (channel.is_timed, channel.status) = (false, Status::Idle);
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

    /// Notes rows on a channel, and returns their port.
    pub fn on_rows(&mut self, channel: usize) -> usize {
        let channel = &mut self.channels[channel];
        if channel.is_timed {
            channel.status = Status::Active;
            self.has_passed_rows = true;
        }
        channel.port
    }

    pub fn on_marker(&mut self, index: usize, marker: Marker) -> Vec<Passed> {
        let channel = &mut self.channels[index];
        let mut passed = Vec::new();
        match marker {
            Marker::Barrier(_) | Marker::Fence => {
                channel.is_blocked = true;
                return self.align().then_some(Passed::Marker(marker)).into_iter().collect();
            }
            Marker::Watermark(_) if !channel.is_timed => {}
            Marker::Watermark(watermark) => {
                channel.status = Status::Active;
                channel.watermark = watermark;
                self.furthest = self.furthest.max(watermark);
            }
            Marker::Idle => channel.status = Status::Idle,
            Marker::End => {
                channel.status = Status::Ended;
                let port = channel.port;
                if self.channels.iter().all(|c| c.port != port || c.status == Status::Ended) {
                    passed.push(Passed::PortEnded(port));
                }
            }
        }
        passed.extend(self.combine().into_iter().map(Passed::Marker));
        passed
    }

    fn align(&mut self) -> bool {
        let is_aligned = self.channels.iter().all(|channel| channel.is_blocked);
        if is_aligned {
            self.channels.iter_mut().for_each(|channel| channel.is_blocked = false);
            self.held.append(&mut self.released);
            std::mem::swap(&mut self.held, &mut self.released);
        }
        is_aligned
    }

    fn combine(&mut self) -> Vec<Marker> {
        let with = |status| self.channels.iter().filter(move |channel| channel.status == status);
        let slowest = with(Status::Active).map(|channel| channel.watermark).min();
        if slowest.is_none() && with(Status::Idle).next().is_none() {
            return vec![Marker::End];
        }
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
    use super::Passed::{Marker as Pass, PortEnded};
    use super::*;

    #[test]
    fn the_slowest_active_channel_sets_the_watermark() {
        let mut gate = Gate::<()>::new([0, 0, 1]);
        assert_eq!(gate.on_marker(0, Watermark(30)), []);
        assert_eq!(gate.on_marker(1, Watermark(20)), []);
        assert_eq!(gate.on_marker(2, End), [PortEnded(1), Pass(Watermark(20))]);
        assert_eq!(gate.on_marker(0, Idle), []);
        assert_eq!(gate.on_marker(1, Idle), [Pass(Watermark(30)), Pass(Idle)]);
        assert_eq!(gate.on_marker(1, Watermark(25)), [Pass(Watermark(25))]);
        assert_eq!(gate.on_marker(0, End), []);
        assert_eq!(gate.on_marker(1, End), [PortEnded(0), Pass(End)]);
    }

    #[test]
    fn a_channel_whose_watermark_falls_holds_time_back_again() {
        let mut gate = Gate::<()>::new([0, 0]);
        assert_eq!(gate.on_marker(0, Watermark(90)), []);
        assert_eq!(gate.on_marker(1, Watermark(10)), [Pass(Watermark(10))]);
        assert_eq!(gate.on_marker(0, Watermark(10)), []);
        assert_eq!(gate.on_marker(1, Idle), []);
    }

    #[test]
    fn an_untimed_port_neither_holds_nor_moves_the_watermark() {
        let mut gate = Gate::<()>::new([0, 1]).without_time_on(|port| port == 1);
        assert_eq!(gate.on_rows(1), 1);
        assert_eq!(gate.on_marker(0, Watermark(10)), [Pass(Watermark(10))]);
        assert_eq!(gate.on_marker(1, Watermark(99)), []);
        assert_eq!(gate.on_marker(0, End), [PortEnded(0), Pass(Idle)]);
        assert_eq!(gate.on_marker(1, End), [PortEnded(1), Pass(End)]);
    }

    #[test]
    fn idleness_is_passed_on_again_after_rows() {
        let mut gate = Gate::<()>::new([0]);
        assert_eq!([gate.on_marker(0, Idle), gate.on_marker(0, Idle)], [vec![Pass(Idle)], vec![]]);
        gate.on_rows(0);
        assert_eq!(gate.on_marker(0, Idle), [Pass(Idle)]);
    }

    #[test]
    fn deliveries_behind_a_barrier_wait_and_keep_their_order() {
        let mut gate = Gate::new([0, 0]);
        assert_eq!(gate.on_marker(0, Barrier(1)), []);
        assert_eq!([gate.admit(0, "a"), gate.admit(0, "barrier"), gate.admit(0, "b")], [None; 3]);
        assert_eq!(gate.admit(1, "c"), Some("c"));
        assert_eq!(gate.on_marker(1, Barrier(1)), [Pass(Barrier(1))]);
        assert_eq!([gate.next_released(), gate.next_released()], [Some("a"), Some("barrier")]);
        assert_eq!(gate.on_marker(0, Barrier(2)), []);
        assert_eq!(gate.next_released(), None);
        assert_eq!(gate.on_marker(1, Barrier(2)), [Pass(Barrier(2))]);
        assert_eq!(gate.next_released(), Some("b"));
    }
}
