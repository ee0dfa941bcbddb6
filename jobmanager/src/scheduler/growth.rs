//! When a job that follows the free slots may take more of them.

/// How long the same slots must have been on offer.
pub const SETTLE_MS: u64 = 5000;
/// Each recent loss of slots doubles the wait, this often at most.
const MAX_DOUBLINGS: u32 = 6;
/// Losses are forgotten once there has been none for this long.
const MEMORY_MS: u64 = 600_000;

/// Keeps a task manager that comes and goes from making a job flap.
#[derive(Debug, Default)]
pub(super) struct Growth {
    /// The parallelism that could be had, and when to take it.
    offer: Option<(u32, u64)>,
    losses: u32,
    forgotten_at: u64,
}

impl Growth {
    /// Notes the higher parallelism that could be had now, if any, and says whether to take it.
    pub fn is_due(&mut self, offered: Option<u32>, now: u64) -> bool {
        let due = now + (SETTLE_MS << self.recent_losses(now).min(MAX_DOUBLINGS));
        let standing = self.offer.filter(|&(parallelism, _)| Some(parallelism) == offered);
        self.offer = standing.or(offered.map(|parallelism| (parallelism, due)));
        self.offer.take_if(|(_, due)| *due <= now).is_some()
    }

    pub fn note_loss(&mut self, now: u64) {
        (self.losses, self.forgotten_at) = (self.recent_losses(now) + 1, now + MEMORY_MS);
    }

    pub fn deadline(&self) -> Option<u64> {
        self.offer.map(|(_, due)| due)
    }

    fn recent_losses(&self, now: u64) -> u32 {
        if now < self.forgotten_at { self.losses } else { 0 }
    }
}
