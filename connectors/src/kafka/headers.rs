//! Reads a record's headers.
//!
//! rdkafka unwraps a name that is not UTF-8, and has no safe way to get at its bytes. So that one
//! call is caught, and kept out of the log.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

use crate::records::Header;

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// `None` if a name is not UTF-8.
pub(super) fn of(message: &BorrowedMessage<'_>) -> Option<Vec<Header>> {
    static SILENCE: Once = Once::new();
    let Some(headers) = message.headers() else { return Some(Vec::new()) };
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                report(panic);
            }
        }));
    });
    IS_READING.set(true);
    let read = panic::catch_unwind(AssertUnwindSafe(|| {
        headers.iter().map(|it| (it.key.to_owned(), it.value.map(Vec::from))).collect()
    }));
    IS_READING.set(false);
    read.ok()
}
