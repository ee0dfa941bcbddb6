//! Random work on tables, lists and timers, with write-backs, evictions and restores in between,
//! against plain maps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use rand::prelude::*;

use super::*;
use crate::keys::{KEY_GROUPS, Key, Keys};
use crate::time::Timestamp;

const ALL_GROUPS: Range<u16> = 0..KEY_GROUPS as u16;

struct State {
    store: Store,
    counts: Scopes<Cells<u32>>,
    lists: Table<Lists>,
    timers: Timers,
}

#[derive(Default, Debug, PartialEq)]
struct Model {
    counts: BTreeMap<(Timestamp, Vec<u8>), u32>,
    lists: BTreeMap<Vec<u8>, Vec<u8>>,
    timers: BTreeSet<(Timestamp, u16, Vec<u8>)>,
}

impl State {
    fn open(folder: &Path, groups: Range<u16>, from: Vec<Frozen>) -> Self {
        let narrow = |(place, image): (usize, &ShardImage)| {
            let own = image.groups.start.max(groups.start)..image.groups.end.min(groups.end);
            let (has_strays, folder) = (own != image.groups, folder.join(place.to_string()));
            std::fs::create_dir_all(folder.parent().unwrap()).unwrap();
            std::fs::rename(&image.folder, &folder).unwrap();
            ShardImage { has_strays, files: image.files.clone(), ..ShardImage::empty(folder, own) }
        };
        let shards = from.iter().flat_map(|frozen| &frozen.shards).enumerate().map(narrow);
        let shards = shards.filter(|image| !image.groups.is_empty()).collect();
        let inheritance = Inheritance { shards, ..Inheritance::default() };
        let store = Store::open(folder.into(), &Budget::new(1 << 30), groups, inheritance).unwrap();
        Self {
            counts: Scopes::open(&store, "counts", Cells::default()).unwrap(),
            lists: Table::open(&store, "lists", Lists::default()).unwrap(),
            timers: Timers::open(&store, "timers"),
            store,
        }
    }

    fn caches(&mut self) -> (Store, [&mut dyn Cache; 3]) {
        (self.store.clone(), [&mut self.counts, &mut self.lists, &mut self.timers])
    }

    fn checkpoint(&mut self, id: u64) -> Option<Frozen> {
        let (store, mut caches) = self.caches();
        store.write_back(&mut caches).unwrap();
        store.checkpoint(id).unwrap().map(|frozen| futures::executor::block_on(frozen).unwrap())
    }

    fn drain_into(mut self, model: &mut Model) {
        for (scope, table) in self.counts.range(..) {
            let mut scan = table.scan().unwrap();
            while let Some(Entries { keys, values, slots }) = scan.next_piece(7).unwrap() {
                for (key, &slot) in keys.picked(slots).zip(slots) {
                    let entry = (scope, key.bytes.to_vec());
                    assert_eq!(model.counts.insert(entry, *values.get(slot).unwrap()), None);
                }
            }
        }
        let mut scan = self.lists.scan().unwrap();
        while let Some(Entries { keys, values, slots }) = scan.next_piece(7).unwrap() {
            let lists = keys.picked(slots).zip(slots);
            model
                .lists
                .extend(lists.map(|(key, &slot)| (key.bytes.into(), values.get(slot).into())));
        }
        let (times, keys) = self.timers.take_due(Timestamp::MAX, usize::MAX).unwrap();
        model
            .timers
            .extend(times.into_iter().zip(keys.iter()).map(|(t, k)| (t, k.group, k.bytes.into())));
    }
}

fn step(state: &mut State, model: &mut Model, random: &mut StdRng) {
    let bytes: Vec<_> = (0..8).map(|_| vec![0; random.random_range(0..30)]).collect();
    let keys: Keys = bytes.iter().map(|bytes| Key::new(bytes)).collect();
    let (time, byte) = (random.random_range(-3..4), random.random::<u8>());
    match random.random_range(0..25) {
        0..5 => {
            let table = state.counts.table(time);
            for (slot, key) in table.locate(keys.iter()).unwrap().into_iter().zip(bytes) {
                let (cell, entry) = (table.values.get_mut(slot), (time, key));
                assert_eq!(*cell, model.counts.remove(&entry));
                *cell = random.random_bool(0.7).then(|| cell.unwrap_or(0) + 1);
                model.counts.extend(cell.map(|count| (entry, count)));
            }
        }
        5 => {
            state.counts.drop_through(time - 2).unwrap();
            model.counts.retain(|(scope, _), _| *scope > time - 2);
        }
        6..10 => {
            for (slot, key) in state.lists.locate_to_append(keys.iter()).into_iter().zip(bytes) {
                state.lists.values.append(slot, |list| list.push(byte));
                model.lists.entry(key).or_default().push(byte);
            }
        }
        10..12 => {
            for (slot, key) in state.lists.find(keys.iter()).unwrap().into_iter().zip(&bytes) {
                let list = slot.map(|slot| state.lists.values.get(slot));
                assert_eq!(list, model.lists.get(key).map(Vec::as_slice));
            }
        }
        12 => {
            for (slot, key) in state.lists.locate(keys.iter()).unwrap().into_iter().zip(bytes) {
                state.lists.values.edit(slot, |list| list.retain(|&kept| kept > byte));
                model.lists.entry(key).or_default().retain(|&kept| kept > byte);
            }
            model.lists.retain(|_, list| !list.is_empty());
        }
        13..16 => {
            for key in keys.iter() {
                state.timers.set(time, key);
                model.timers.insert((time, key.group, key.bytes.into()));
            }
        }
        16 => {
            let (times, keys) = state.timers.take_due(time, 20).unwrap();
            let expected: Vec<_> =
                model.timers.extract_if(.., |timer| timer.0 <= time).take(20).collect();
            let due =
                times.into_iter().zip(keys.iter()).map(|(t, k)| (t, k.group, k.bytes.to_vec()));
            assert_eq!(due.collect::<Vec<_>>(), expected);
        }
        19..22 => {
            for key in keys.iter() {
                state.timers.cancel(time, key);
                model.timers.remove(&(time, key.group, key.bytes.into()));
            }
        }
        22..24 => {
            let (store, mut caches) = state.caches();
            store.shed(&mut caches).unwrap();
        }
        17..19 => {
            let (store, mut caches) = state.caches();
            store.write_back(&mut caches).unwrap();
        }
        _ => {
            let (store, mut caches) = state.caches();
            store.evict(&mut caches).unwrap();
        }
    }
}

/// The subtasks that take over from `old`.
fn rescale(folder: &Path, old: &mut [State], parallelism: usize) -> Vec<State> {
    let open = |subtask: usize| {
        let frozen = old.iter_mut().filter_map(|state| state.checkpoint(subtask as u64)).collect();
        let groups = crate::keys::groups_of(subtask, parallelism);
        State::open(&folder.join(subtask.to_string()), groups, frozen)
    };
    (0..parallelism).map(open).collect()
}

#[test]
fn state_matches_a_model_across_evictions_restores_and_rescales() {
    // The last detour leaves more shards than are kept apart.
    for (seed, detour) in (0..).zip([1, 2, 3, 2, 4, 9]) {
        let (root, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let folder = |run: &str| root.path().join(run);
        let mut model = Model::default();
        let mut states = rescale(&folder("first"), &mut [], 1);
        (0..300).for_each(|_| step(&mut states[0], &mut model, &mut random));
        states = rescale(&folder("detour"), &mut states, detour);
        states = rescale(&folder("back"), &mut states, 1);
        (0..300).for_each(|_| step(&mut states[0], &mut model, &mut random));
        let mut found = Model::default();
        for state in rescale(&folder("last"), &mut states, 3) {
            state.drain_into(&mut found);
        }
        assert_eq!(found, model, "seed {seed}");
    }
}

#[test]
fn keys_that_come_and_go_neither_reach_the_disk_nor_pile_up() {
    let root = tempfile::tempdir().unwrap();
    let mut state = State::open(root.path(), ALL_GROUPS, Vec::new());
    let table = state.counts.table(0);
    for n in 0..300_000_u32 {
        let slot = table.locate([Key::new(&n.to_le_bytes())].into_iter()).unwrap()[0];
        *table.values.get_mut(slot) = (n == 7).then_some(n);
        table.tidy();
    }
    assert!(table.keys().len() < 70_000);
    let slot = table.locate([Key::new(&7_u32.to_le_bytes())].into_iter()).unwrap()[0];
    assert_eq!(table.values.get_mut(slot).take(), Some(7));
    assert!(state.checkpoint(1).is_none());
}

#[test]
fn more_timers_than_are_read_at_once_fire_in_order() {
    let root = tempfile::tempdir().unwrap();
    let mut state = State::open(root.path(), ALL_GROUPS, Vec::new());
    let mut fired = Vec::new();
    for half in 0..2 {
        (0..10_000).for_each(|n| state.timers.set(1000 * half + 2 * n + half, Key::new(b"")));
        let (store, mut caches) = state.caches();
        if half == 0 { store.evict(&mut caches) } else { store.write_back(&mut caches) }.unwrap();
        fired.extend(
            state.timers.take_due([999, Timestamp::MAX][half as usize], usize::MAX).unwrap().0,
        );
    }
    assert_eq!(fired.len(), 20_000);
    assert!(fired.is_sorted());
}

#[test]
fn a_timer_that_is_put_off_again_and_again_leaves_nothing_behind() {
    let root = tempfile::tempdir().unwrap();
    let (mut state, key) = (State::open(root.path(), ALL_GROUPS, Vec::new()), Key::new(b"key"));
    for time in 0..20_000 {
        state.timers.cancel(time - 1, key);
        state.timers.set(time, key);
        assert_eq!(state.timers.earliest().unwrap(), Some(time));
        assert!(state.timers.tidy() < 4096);
        if time % 5000 == 0 {
            state.checkpoint(time as u64);
        }
    }
    let mut restored = rescale(&root.path().join("next"), &mut [state], 1).remove(0);
    assert_eq!(restored.timers.take_due(Timestamp::MAX, usize::MAX).unwrap().0, [19_999]);
}

#[test]
fn timers_that_are_set_and_cancelled_in_any_order_match_a_model() {
    let (root, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(0));
    let (mut state, mut model) =
        (State::open(root.path(), ALL_GROUPS, Vec::new()), BTreeSet::new());
    for step in 0..6000 {
        // Times move on, so that they are met both before and after they get a bucket.
        let (time, byte) = (step / 40 + random.random_range(0..3), [random.random_range(0..4)]);
        let key = Key::new(&byte);
        match random.random_range(0..100) {
            0..45 => {
                state.timers.set(time, key);
                model.insert((time, key.group));
            }
            45..85 => {
                state.timers.cancel(time, key);
                model.remove(&(time, key.group));
            }
            85..96 => {
                let (times, keys) = state.timers.take_due(time, 1).unwrap();
                let due = times.first().map(|&time| (time, keys.groups()[0]));
                assert_eq!(due, model.extract_if(.., |timer| timer.0 <= time).next());
            }
            96..98 => state.store.write_back(&mut [&mut state.timers]).unwrap(),
            _ => state.store.evict(&mut [&mut state.timers]).unwrap(),
        }
    }
}

#[test]
fn a_queue_matches_a_model_across_evictions_and_restores() {
    let (root, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(0));
    let (mut states, mut model) = (rescale(&root.path().join("0"), &mut [], 1), BTreeSet::new());
    let mut queue = Queue::open(&states[0].store, "queue");
    for step in 1..1500_u32 {
        let (time, store) = (random.random_range(-2..3), states[0].store.clone());
        match random.random_range(0..100) {
            0..55 => {
                for copy in 0..random.random_range(1..20) {
                    // Some are so long that reading takes several goes.
                    let mut bytes =
                        vec![random.random_range(0..2); [0, 3, 9, 9000][step as usize % 4]];
                    bytes.extend(step.to_le_bytes().into_iter().chain([copy]));
                    let group = random.random_range(0..3);
                    queue.push(time, group, &bytes).unwrap();
                    model.insert((time, group, bytes));
                }
            }
            55..92 => {
                let (limit, mut due) = (random.random_range(1..25), Vec::new());
                let take = |time, group, bytes: &[u8]| {
                    due.push((time, group, bytes.to_vec()));
                    due.len() == limit
                };
                queue.take_due(time, take).unwrap();
                assert!(model.extract_if(.., |it| it.0 <= time).take(limit).eq(due), "step {step}");
            }
            92..97 => store.write_back(&mut [&mut queue]).unwrap(),
            97..99 => store.evict(&mut [&mut queue]).unwrap(),
            _ => {
                store.write_back(&mut [&mut queue]).unwrap();
                states = rescale(&root.path().join(step.to_string()), &mut states, 1);
                queue = Queue::open(&states[0].store, "queue");
            }
        }
    }
}

#[test]
fn state_that_outgrows_its_budget_keeps_the_keys_in_use_and_loses_none() {
    let (root, budget) = (tempfile::tempdir().unwrap(), Budget::new(4 << 20));
    let store = Store::open(root.path().into(), &budget, ALL_GROUPS, Inheritance::default());
    let store = store.unwrap();
    let mut table = Table::open(&store, "lists", Lists::default()).unwrap();
    let (hot, mut sheddings_with_hot) = (Key::new(b"hot"), 0);
    let keys = |round: u32| Vec::from_iter((0..20).map(|n: u32| (20 * round + n).to_le_bytes()));
    for round in 0..1000 {
        let keys = keys(round);
        for slot in table.locate(keys.iter().map(|key| Key::new(key))).unwrap() {
            table.values.append(slot, |list| list.extend([round as u8; 1000]));
        }
        let slot = table.locate_one(hot).unwrap();
        table.values.append(slot, |list| list.push(0));
        let before = table.keys().len();
        store.make_room(&mut [&mut table]).unwrap();
        assert!(table.tidy() < 2 << 20);
        let has_shed = table.keys().len() < before;
        sheddings_with_hot += usize::from(has_shed && table.index.get(hot).is_some());
    }
    assert!(sheddings_with_hot > 0 && store.bytes_written() > 0);
    for round in (0..1010).step_by(10) {
        for slot in table.find(keys(round).iter().map(|key| Key::new(key))).unwrap() {
            let list = slot.map(|slot| table.values.get(slot));
            assert_eq!(list, (round < 1000).then_some(&[round as u8; 1000][..]));
        }
    }
    let slot = table.locate_one(hot).unwrap();
    assert_eq!(table.values.get(slot).len(), 1000);
}

#[test]
fn state_that_is_mostly_read_is_compacted_into_few_files() {
    let root = tempfile::tempdir().unwrap();
    let mut state = State::open(root.path(), ALL_GROUPS, Vec::new());
    let keys: Vec<_> = (0..30_000_u32).map(u32::to_le_bytes).collect();
    for keys in keys.chunks(3000) {
        for slot in state.lists.locate(keys.iter().map(|key| Key::new(key))).unwrap() {
            state.lists.values.append(slot, |list| list.push(1));
        }
        state.store.evict(&mut [&mut state.lists]).unwrap();
    }
    let tables =
        |frozen: Frozen| frozen.shards[0].files.iter().filter(|it| it.ends_with(".sst")).count();
    assert_eq!(tables(state.checkpoint(0).unwrap()), 10);
    assert!(!state.lists.find(keys.iter().map(|key| Key::new(key))).unwrap().contains(&None));
    assert!((1..10_000).any(|id| tables(state.checkpoint(id).unwrap()) <= 3));
}

#[test]
fn after_a_rescale_other_key_groups_leave_the_disk() {
    let root = tempfile::tempdir().unwrap();
    let mut states = rescale(&root.path().join("whole"), &mut [], 1);
    let mut random = StdRng::seed_from_u64(0);
    for n in 0..20_000_u32 {
        let slot = states[0].lists.locate_one(Key::new(&n.to_le_bytes())).unwrap();
        states[0].lists.values.append(slot, |list| list.extend(random.random::<[u8; 100]>()));
    }
    let bytes = |frozen: Frozen| -> u64 {
        let files = std::fs::read_dir(&frozen.shards[0].folder).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    };
    let whole = bytes(states[0].checkpoint(9).unwrap());
    let mut quarter = rescale(&root.path().join("quarters"), &mut states, 4).remove(1);
    let mut checkpoints = (0..10_000).filter_map(|id| quarter.checkpoint(id));
    let swept = bytes(checkpoints.find(|frozen| !frozen.shards[0].has_strays).unwrap());
    assert!(swept < whole / 3, "{swept} of {whole}");
}
