//! Sends a busy worker's messages in bundles, and those of a worker with time to spare at once.
//!
//! Each write wakes a thread in both processes, which costs far more than a watermark or a receipt.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

/// How long a message waits for others while all slots are busy. Longer pauses starve lanes of credit.
const PAUSE: Duration = Duration::from_millis(1);
const MAX_BUNDLE: usize = 4096;

/// Shared by a worker's slots and streams.
#[derive(Clone, Default)]
pub(crate) struct Bundler {
    slot_rests: Arc<Notify>,
}

impl Bundler {
    /// A slot has nothing to do, perhaps for want of an answer to what it has sent.
    pub fn flush(&self) {
        self.slot_rests.notify_waiters();
    }

    /// What comes through `queue`, with a pause after each bundle that [`Self::flush`] cuts short.
    pub(super) fn bundles<T>(
        &self,
        queue: UnboundedReceiver<T>,
    ) -> impl Stream<Item = Vec<T>> + use<T> {
        let start = (queue, self.slot_rests.clone(), None);
        futures::stream::unfold(start, |(mut queue, slot_rests, pause)| async move {
            OptionFuture::from(pause).await;
            let mut bundle = vec![queue.recv().await?];
            // Listening before the queue is emptied, no flush of a later message can be missed.
            let pause = tokio::time::timeout(PAUSE, slot_rests.clone().notified_owned());
            bundle.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BUNDLE - 1));
            let pause = (bundle.len() < MAX_BUNDLE).then_some(pause);
            Some((bundle, (queue, slot_rests, pause)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn messages_wait_only_behind_another_and_until_a_slot_rests() {
        let (bundler, (sender, queue)) =
            (Bundler::default(), tokio::sync::mpsc::unbounded_channel());
        let mut bundles = bundler.bundles(queue).boxed();
        let mut after_sending = |messages: &[u8]| {
            messages.iter().for_each(|&message| sender.send(message).unwrap());
            bundles.next().now_or_never().flatten()
        };
        assert_eq!(after_sending(&[1]), Some(vec![1]));
        assert_eq!(after_sending(&[2]), None);
        bundler.flush();
        assert_eq!(after_sending(&[3]), Some(vec![2, 3]));
        assert_eq!(after_sending(&[4, 5]), None);
        tokio::time::sleep(5 * PAUSE).await;
        assert_eq!(after_sending(&[]), Some(vec![4, 5]));
        tokio::time::sleep(5 * PAUSE).await;
        assert_eq!(after_sending(&[6]), Some(vec![6]));
    }
}
