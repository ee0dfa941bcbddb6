//! Random input for the property tests, and what their models have in common.

use millrace_runtime::testing::Stage;
use rand::prelude::*;

use crate::prelude::*;

/// A key, a time and a number that no other row has.
pub(crate) type Row = (u8, Timestamp, u32);
/// The rows' numbers in each window.
pub(crate) type Contents = Windowed<u8, Vec<u32>>;

pub(crate) const LAG: i64 = 10;

pub(crate) struct Numbers;

impl Aggregate<Row> for Numbers {
    type Accumulator = Vec<u32>;
    type Output = Vec<u32>;

    fn create(&self) -> Vec<u32> {
        Vec::new()
    }

    fn add(&self, numbers: &mut Vec<u32>, row: &Row) -> crate::Result<()> {
        self.merge(numbers, &vec![row.2])
    }

    fn merge(&self, numbers: &mut Vec<u32>, other: &Vec<u32>) -> crate::Result<()> {
        numbers.extend(other);
        Ok(())
    }

    fn result(&self, numbers: Vec<u32>) -> crate::Result<Vec<u32>> {
        Ok(sorted(numbers))
    }
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// Splits that start before 1970, run at their own pace and are out of order by up to `disorder`.
pub(crate) fn random_splits(random: &mut StdRng, disorder: i64) -> Vec<Vec<Vec<Row>>> {
    let mut numbers = 0..;
    let split = |_| {
        let (mut time, pace) = (-100, random.random_range(2..8));
        let batch = |_| {
            let rows = random.random_range(1..15);
            let row = |_| {
                time += random.random_range(0..pace);
                let time = time - random.random_range(0..=disorder);
                (random.random_range(0..4), time, numbers.next().unwrap())
            };
            (0..rows).map(row).collect()
        };
        (0..8).map(batch).collect()
    };
    (0..3).map(split).collect()
}

pub(crate) fn random_stages(random: &mut StdRng) -> Vec<Stage> {
    let stage = |until| {
        let stage = Stage::new(random.random_range(1..5)).until(until);
        if random.random_bool(0.25) { stage.spilling() } else { stage }
    };
    [3, 5, usize::MAX].map(stage).into()
}

/// Every row with the watermark that the rows before it in its split make.
pub(crate) fn with_watermarks(splits: &[Vec<Vec<Row>>]) -> Vec<(Row, Timestamp)> {
    let split = |batches: &Vec<Vec<Row>>| {
        batches.concat().into_iter().scan(Timestamp::MIN, |watermark, row| {
            Some((row, std::mem::replace(watermark, (*watermark).max(row.1 - LAG - 1))))
        })
    };
    splits.iter().flat_map(split).collect()
}

pub(crate) fn timed(rows: Stream<Row>) -> Stream<Row> {
    rows.event_time(|row| row.1, Watermarks::lag(millis(LAG as u64)))
}

/// Each seed's generator, splits and stages.
pub(crate) fn cases(
    disorder: i64,
) -> impl Iterator<Item = (StdRng, Vec<Vec<Vec<Row>>>, Vec<Stage>)> {
    (0..8).map(move |seed| {
        let mut random = StdRng::seed_from_u64(seed);
        let (splits, stages) = (random_splits(&mut random, disorder), random_stages(&mut random));
        (random, splits, stages)
    })
}
