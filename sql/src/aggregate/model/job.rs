//! Runs an operator as a real job over the model's rows.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use millrace_runtime::Result;
use millrace_runtime::batch::Batch;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::MapBatches;
use millrace_runtime::testing::{Harness, Stage};
use millrace_runtime::time::NO_WATERMARK;
use rand::prelude::*;

use super::{Row, TIME, changes, lines};
use crate::batch::Changes;

/// A job's input.
pub struct Script {
    /// Splits of batches of rows, each with whether it is retracted.
    pub splits: Vec<Vec<Vec<(Row, bool)>>>,
    /// How far the watermark is behind a split's latest time.
    pub lag: i64,
}

impl Script {
    const BATCHES: usize = 8;

    /// One split whose watermark is its latest time.
    pub fn of(batches: &[&[Row]]) -> Self {
        let batches = batches.iter().map(|rows| rows.iter().map(|&row| (row, false)).collect());
        Self { splits: vec![batches.collect()], lag: 0 }
    }

    /// Times start before 1970, mostly rise by `pace` or less, tie often, and are sometimes late.
    pub fn random(random: &mut StdRng, splits: usize, pace: i64, retracts: bool) -> Self {
        let mut split = || {
            let (mut clock, mut live) = (-20 * pace, Vec::new());
            let mut change = |random: &mut StdRng| {
                if retracts && !live.is_empty() && random.random_bool(0.35) {
                    return (live.swap_remove(random.random_range(0..live.len())), true);
                }
                clock += pace * [0, 0, 1, 1, 1, 4].choose(random).unwrap();
                let behind = pace * [0, 0, 0, 1, 2, 3, 9].choose(random).unwrap();
                live.push(Row::random(random, clock - behind));
                (live[live.len() - 1], false)
            };
            let batch = |_| (0..random.random_range(1..20)).map(|_| change(random)).collect();
            (0..Self::BATCHES).map(batch).collect()
        };
        Self { splits: (0..splits).map(|_| split()).collect(), lag: 2 * pace }
    }

    /// Straight through for an even seed, and else across restarts, rescaling and spilling.
    pub fn stages(seed: u64) -> Vec<Stage> {
        match seed % 2 {
            0 => vec![Stage::new(1 + seed as usize / 2 % 3)],
            _ => vec![Stage::new(2).until(3), Stage::new(3).spilling().until(6), Stage::new(1)],
        }
    }

    /// Each row that is not retracted in the end, with the watermark that it met.
    pub fn rows(&self) -> Vec<(Row, i64)> {
        let mut rows: Vec<(Row, i64)> = Vec::new();
        for split in &self.splits {
            let mut watermark = NO_WATERMARK;
            for &(row, retracted) in split.iter().flatten() {
                match retracted {
                    true => _ = rows.remove(rows.iter().rposition(|it| it.0 == row).unwrap()),
                    false => rows.push((row, watermark)),
                }
                watermark = watermark.max(row.time - self.lag);
            }
        }
        rows
    }
}

/// What a job emitted.
pub struct Outcome {
    /// For each stage, its lines behind `+` or `-`.
    pub stages: Vec<Vec<String>>,
    pub late_rows: u64,
}

impl Outcome {
    /// The rows that are left in the end, sorted. No row may be retracted unless it is there.
    pub fn table(&self) -> Vec<String> {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for (sign, line) in self.stages.iter().flatten().map(|change| change.split_at(1)) {
            let count = counts.entry(line).or_default();
            assert!(sign == "+" || *count > 0, "{line} was retracted but not there");
            *count = if sign == "+" { *count + 1 } else { *count - 1 };
        }
        counts.into_iter().flat_map(|(line, count)| vec![line.to_owned(); count]).collect()
    }

    pub fn only_appends(&self) -> bool {
        self.stages.iter().flatten().all(|change| change.starts_with('+'))
    }

    #[track_caller]
    pub fn assert_table(&self, mut expected: Vec<String>, case: impl std::fmt::Debug) {
        expected.sort();
        let table = self.table();
        table.iter().zip(&expected).for_each(|(is, should)| assert_eq!(is, should, "{case:?}"));
        assert_eq!(table.len(), expected.len(), "{case:?}");
    }
}

pub fn run(
    script: &Script,
    stages: &[Stage],
    add: impl Fn(&mut Graph, Outlet) -> Result<Outlet>,
) -> Outcome {
    run_with(script, stages, add).unwrap()
}

/// Like [`run`], for a job that may fail.
pub fn run_with(
    script: &Script,
    stages: &[Stage],
    add: impl Fn(&mut Graph, Outlet) -> Result<Outlet>,
) -> Result<Outcome> {
    let (mut harness, lag) = (Harness::default(), script.lag);
    let splits = script.splits.iter().map(|split| split.iter().map(|it| changes(it)).collect());
    let source = harness.source(splits.collect());
    let committed = harness.run(stages, |graph| {
        let rows = graph.source("rows", "", source.clone());
        let timed = graph.stateless("time", [rows.forward()], move |context| {
            let clock = context.split_clock()?;
            Ok(MapBatches(move |batch: Batch| {
                let changes: Changes = batch.downcast()?;
                let times = changes.rows.column(TIME).as_primitive::<TimestampMillisecondType>();
                let carried = times.values().iter().map(|&time| clock.observe(time, time - lag));
                Ok(Changes { carried: Some(carried.collect()), ..changes }.into())
            }))
        });
        add(graph, timed)
    })?;
    let signed = |batch: Batch| {
        let changes: Changes = batch.downcast().unwrap();
        let lines = lines(changes.rows.columns(), changes.len()).into_iter().enumerate();
        lines.map(move |(row, line)| {
            format!("{}{line}", if changes.is_retraction(row) { '-' } else { '+' })
        })
    };
    let late_rows = committed.late_rows();
    let stages = committed.stages.into_iter().map(|it| it.into_iter().flat_map(signed).collect());
    Ok(Outcome { stages: stages.collect(), late_rows })
}
