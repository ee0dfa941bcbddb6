//! What has gone wrong with a job since its last checkpoint, and what follows from that.

use millrace_proto::Crash;

const FIRST_BACKOFF_MS: u64 = 100;
const LONGEST_BACKOFF_MS: u64 = 30_000;
/// How often workers may die with no checkpoint between, by their own doing and by any cause.
pub const MAX_OWN_CRASHES: u32 = 3;
pub const MAX_CRASHES: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Setbacks {
    failures: u32,
    crashes: u32,
    own_crashes: u32,
}

impl Setbacks {
    /// Counts a crash. Returns the cause with which the job fails, if this was one too many.
    pub fn crash(&mut self, Crash { cause, was_killed, .. }: &Crash) -> Option<String> {
        self.crashes += 1;
        self.own_crashes += u32::from(!was_killed);
        let remedy = match was_killed {
            true => "If its host ran out of memory, lower `taskmanager.memory.managed.size`",
            false => "`millrace logs` shows what it wrote",
        };
        let count = format!("a worker died {} times with no checkpoint between", self.crashes);
        (self.crashes >= MAX_CRASHES || self.own_crashes >= MAX_OWN_CRASHES)
            .then(|| format!("{count}. {remedy}. The last time, {cause}"))
    }

    /// How many restarts have failed in their turn.
    pub fn failed_restarts(&self) -> usize {
        self.failures.saturating_sub(1) as usize
    }

    /// Counts a failure, and returns the pause before the restart: none at first, then doubling.
    pub fn pause_ms(&mut self) -> u64 {
        self.failures += 1;
        self.failures.checked_sub(2).map_or(0, |doublings| {
            FIRST_BACKOFF_MS.saturating_mul(2u64.saturating_pow(doublings)).min(LONGEST_BACKOFF_MS)
        })
    }
}
