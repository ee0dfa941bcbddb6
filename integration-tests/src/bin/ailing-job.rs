//! Endless jobs with one ailment each, and a healthy one, chosen by the first argument.

use std::process::ExitCode;
use std::thread::sleep;

use millrace::prelude::*;
use millrace::{
    Cancellation, Next, Result, Run, SinkContext, SinkWriter, Source, SourceReader, TwoPhaseSink,
};

fn main() -> ExitCode {
    millrace::run("ailing-job", |job| {
        let ailment: String = job.next_arg("AILMENT")?;
        job.set("pipeline.name", &ailment)?;
        job.set("execution.checkpointing.interval", "300 ms")?;
        let numbers = |rate| job.source("numbers", Generator::endless(|n| n).rows_per_second(rate));
        match ailment.as_str() {
            "healthy" => count_in_windows(numbers(200).map(|n| n * 5)),
            "late-rows" => {
                count_in_windows(numbers(200).map(|n| if n % 5 == 0 { 0 } else { n * 5 }))
            }
            "silent-split" => {
                count_in_windows(job.source("sensors", Sensors(&["lively", "silent"])))
            }
            "no-input" => job.source("sensors", Sensors(&["dead"])).for_each("discard", |_| Ok(())),
            "bottleneck" => sum_slowly(numbers(100_000), |n| format!("account {}", n % 100)),
            "hot-key" => sum_slowly(numbers(100_000), |n| match n % 10 {
                0 => format!("account {}", n % 1000),
                _ => "whale".into(),
            }),
            "slow-sink" => numbers(20).sink("archive", SlowArchive),
            "growing-state" => numbers(500)
                .map(|n| (n, "x".repeat(500)))
                .key_by(|row| row.0)
                .reduce("every-order", |first, _| first)
                .filter(|_| false)
                .for_each("discard", |_| Ok(())),
            other => return Err(format!("there is no ailment `{other}`").into()),
        }
        Ok(())
    })
}

fn count_in_windows(times: Stream<u64>) {
    times
        .event_time(|&time| time as Timestamp, Watermarks::lag(millis(100)))
        .key_by(|time| time % 7)
        .window(Tumbling::new(secs(1)))
        .aggregate("per-second", Count)
        .for_each("discard", |_| Ok(()));
}

fn sum_slowly(numbers: Stream<u64>, key: fn(&u64) -> String) {
    let add = |sum, n| {
        sleep(millis(2));
        sum ^ n
    };
    numbers.key_by(key).reduce("slow-sum", add).for_each("discard", |_| Ok(()));
}

/// The `lively` split keeps giving times, the `silent` one gives three, and any other none.
struct Sensors(&'static [&'static str]);

struct Sensor {
    given: u64,
    limit: u64,
}

impl Source for Sensors {
    type Row = u64;
    type Position = u64;
    type Reader = Sensor;

    fn splits(&self) -> Result<Vec<String>> {
        Ok(self.0.iter().map(|&split| split.into()).collect())
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn open(&self, split: &str, position: Option<u64>, _: &Cancellation) -> Result<Sensor> {
        let limit = match split {
            "lively" => u64::MAX,
            "silent" => 3,
            _ => 0,
        };
        Ok(Sensor { given: position.unwrap_or(0), limit })
    }
}

impl SourceReader<u64, u64> for Sensor {
    fn next(&mut self) -> Result<Next<u64, u64>> {
        if self.given == self.limit {
            return Ok(Next::Pending(secs(1)));
        }
        sleep(millis(50));
        self.given += 1;
        Ok(Next::Row(self.given * 50, self.given))
    }
}

/// Takes three seconds to close each transaction.
struct SlowArchive;

impl TwoPhaseSink for SlowArchive {
    type Row = u64;
    type Writer = Self;
    type Prepared = ();

    fn destination(&self) -> String {
        "an archive".into()
    }

    fn open(&self, _: &SinkContext) -> Result<Self> {
        Ok(Self)
    }

    fn prepare(&self, _: &mut Self) -> Result<()> {
        sleep(secs(3));
        Ok(())
    }

    fn commit(&self, (): ()) -> Result<()> {
        Ok(())
    }

    fn discard_earlier(&self, _: &Run) -> Result<()> {
        Ok(())
    }
}

impl SinkWriter<u64> for SlowArchive {
    fn write(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}
