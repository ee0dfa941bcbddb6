//! The input of the `test-job` executable, which the tests in `tests/processes` also model.

use serde::{Deserialize, Serialize};

/// The length of the hopping windows, in milliseconds.
pub const WINDOW_MS: i64 = 3000;
/// How far apart they start.
pub const SLIDE_MS: i64 = 1000;
/// The most by which a payment is out of order.
pub const DISORDER_MS: i64 = 200;

/// One row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Payment {
    /// The key.
    pub account: String,
    /// Milliseconds since 1970.
    pub at: i64,
    /// What is summed.
    pub amount: i64,
}

/// The row numbered `n`.
pub fn payment(n: u64) -> Payment {
    let mixed = n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24;
    Payment {
        account: format!("account-{}", mixed % 211),
        at: n as i64 - (mixed >> 8) as i64 % DISORDER_MS,
        amount: (mixed >> 16) as i64 % 1000,
    }
}
