//! What one worker of a large job holds and sends.

use bytes::Bytes;
use futures::FutureExt;
use millrace_proto::frame::Content;

use super::*;
use crate::batch::Batch;
use crate::encoding;
use crate::exchange::{Addressed, Codec, Element, Marker, Routes};
use crate::metrics::Metrics;
use crate::operator::MapBatches;
use crate::settings::Settings;

const BUDGET: usize = 64 << 20;
/// Workers and the slots of each: few and large, or many and small.
const SHAPES: [(usize, usize); 5] = [(1, 256), (16, 4), (16, 64), (125, 2), (500, 2)];

struct Numbers;

impl Codec for Numbers {
    type Rows = Vec<u64>;

    fn scatter(&self, rows: Vec<u64>, routes: &Routes) -> Result<Vec<Vec<u64>>> {
        let part = |picks: &Vec<u32>| picks.iter().map(|&row| rows[row as usize]).collect();
        Ok(routes.picks.iter().map(part).collect())
    }

    fn concat(&self, parts: Vec<Vec<u64>>) -> Result<Vec<Vec<u64>>> {
        Ok(vec![parts.concat()])
    }

    fn encode(&self, rows: &Vec<u64>, out: &mut Vec<u8>) -> Result<()> {
        encoding::encode(rows, out)
    }

    fn decode(&self, bytes: Bytes) -> Result<Vec<u64>> {
        encoding::decode(&bytes)
    }
}

/// The first worker of a job with one shuffle.
struct Wired {
    wiring: Wiring,
    senders: Vec<Sender>,
    links: BTreeMap<usize, Link>,
}

impl Wired {
    fn new(workers: usize, slots: usize) -> Self {
        let mut graph = Graph::new("test", Settings::default());
        let first = graph.stateless("first", [], |_| Ok(MapBatches(Ok)));
        graph.stateless("second", [first.by_address(Numbers)], |_| Ok(MapBatches(Ok)));
        let prepare = Prepare { slots: vec![slots as u32; workers], ..Prepare::default() };
        let wiring = Wiring::new(Arc::new(graph), &prepare).unwrap();
        let (senders, links) = wiring.connect(BUDGET);
        Self {
            wiring,
            senders: senders.into_iter().flat_map(Senders::into_values).collect(),
            links,
        }
    }

    fn mark(&mut self, sender: usize, marker: Marker) {
        self.senders[sender].mark(marker, &Metrics::default()).now_or_never().unwrap().unwrap();
    }

    fn frames_to(&mut self, worker: usize) -> Vec<Content> {
        let frames = &mut self.links.get_mut(&worker).unwrap().frames;
        std::iter::from_fn(|| frames.try_recv().ok()?.content).collect()
    }

    /// With `None` for the start of an alignment.
    fn markers_for(&mut self, subtask: usize) -> Vec<Option<Marker>> {
        let inbox = self.wiring.receivers.get_mut(&(1, subtask)).unwrap();
        let markers = std::iter::from_fn(|| inbox.try_recv().ok()).map(|mail| match mail {
            Mail::Delivery(delivery) => match delivery.element {
                Element::Marker(marker) => Some(marker),
                _ => None,
            },
            _ => unreachable!(),
        });
        markers.collect()
    }
}

#[test]
fn links_lanes_and_barriers_grow_with_the_parallelism_and_credit_does_not() {
    for (workers, slots) in SHAPES {
        let mut wired = Wired::new(workers, slots);
        let lanes = || wired.senders.iter().flat_map(|sender| &sender.lanes);
        assert_eq!((wired.links.len(), lanes().count()), (workers - 1, workers * slots));
        assert!(lanes().map(|lane| lane.credit.max_size()).sum::<usize>() <= BUDGET);

        (0..slots).for_each(|sender| wired.mark(sender, Marker::Barrier(1)));
        for worker in 1..workers {
            assert_eq!(wired.frames_to(worker), vec![Content::Barrier(1); slots]);
        }
    }
}

#[test]
fn a_task_hears_of_each_marker_once_however_many_send_it() {
    let mut wired = Wired::new(1, 256);
    (0..256).for_each(|sender| wired.mark(sender, Marker::Watermark(1000 - sender as i64)));
    for marker in [Marker::Barrier(1), Marker::Fence] {
        (0..256).for_each(|sender| wired.mark(sender, marker));
    }
    let expected =
        [Some(Marker::Watermark(745)), None, Some(Marker::Barrier(1)), Some(Marker::Fence)];
    (0..256).for_each(|subtask| assert_eq!(wired.markers_for(subtask), expected));
}

#[test]
fn an_edge_that_ends_says_how_far_any_sender_came() {
    let mut wired = Wired::new(1, 2);
    wired.mark(0, Marker::Watermark(90));
    wired.mark(1, Marker::Watermark(10));
    (0..2).for_each(|sender| wired.mark(sender, Marker::End));
    let expected = [Marker::Watermark(10), Marker::Watermark(90), Marker::End];
    assert_eq!(wired.markers_for(1), expected.map(Some));
}

#[test]
fn a_wide_edge_joins_what_comes_in_a_pause_and_sends_it_ahead_of_the_barrier() {
    let mut wired = Wired::new(8, 2);
    wired.senders[0].rows_wait_until += std::time::Duration::from_secs(3600);
    for row in 1..=100_u64 {
        let batch = Batch::new(Addressed { subtasks: vec![2, 3], rows: vec![row, row] });
        wired.senders[0].send(batch, &Metrics::default()).now_or_never().unwrap().unwrap();
        wired.mark(0, Marker::Watermark(row as i64));
    }
    assert!(wired.senders[0].wake_at().is_some() && wired.frames_to(1).is_empty());
    wired.mark(0, Marker::Barrier(1));
    let frames = wired.frames_to(1);
    let [Content::Parts(parts), Content::Watermark(100), Content::Barrier(1)] = &frames[..] else {
        panic!("{frames:?}")
    };
    let parts = parts.parts.iter().map(|it| (it.subtask, Numbers.decode(it.rows.clone()).unwrap()));
    assert_eq!(Vec::from_iter(parts), [2, 3].map(|subtask| (subtask, Vec::from_iter(1..=100))));
}
