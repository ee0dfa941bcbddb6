//! The two-phase commit around a sink's writer.

use std::sync::Arc;

use futures::FutureExt;
use tokio::runtime::Handle;

use super::spools::Spools;
use super::{Snapshot, Work};
use crate::Result;
use crate::batch::Batch;
use crate::sink::{Attempt, Sink, SinkWriter};

pub(super) struct SinkOperator {
    sink: Arc<dyn Sink>,
    writer: Box<dyn SinkWriter>,
    background: Handle,
    /// Prepared output with the checkpoint that first covered it, oldest first.
    pending: Vec<(u64, Vec<u8>)>,
    /// Covers all that was ever prepared, since a checkpoint may be superseded before it is done.
    durable: Work,
    spools: Spools,
    has_finished: bool,
}

impl SinkOperator {
    pub fn new(
        sink: Arc<dyn Sink>,
        writer: Box<dyn SinkWriter>,
        attempt: Attempt,
        background: Handle,
    ) -> Self {
        let durable = std::future::ready(Ok(())).boxed().shared();
        let (pending, spools) =
            (Vec::new(), Spools::new(sink.clone(), attempt, background.clone()));
        Self { sink, writer, background, pending, durable, spools, has_finished: false }
    }

    pub async fn write(&mut self, batch: Batch) -> Result<()> {
        self.writer.write(batch)?;
        self.writer.ready().await?;
        self.spools.make_room(self.writer.spooled_bytes()).await
    }

    /// Whether to ask for a checkpoint now.
    pub fn is_burdened(&mut self) -> bool {
        self.spools.has_filled(self.writer.spooled_bytes())
    }

    pub async fn drain(&mut self) -> Result<()> {
        self.writer.drain().await
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.has_finished = true;
        self.writer.finish()?;
        self.drain().await
    }

    pub fn prepare(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        if let Some(prepared) = self.writer.prepare()? {
            self.pending.push((snapshot.checkpoint, prepared.pending));
            let earlier = self.durable.clone();
            let latest = self.background.spawn_blocking(prepared.make_durable);
            self.durable = async { earlier.await.and(latest.await?) }.boxed().shared();
        }
        snapshot.state.pending_commits =
            self.pending.iter().map(|(_, what)| what.clone()).collect();
        snapshot.state.has_open_output = self.writer.has_open_output();
        let frozen = self.spools.freeze(snapshot.checkpoint, self.writer.close_spool()?)?;
        snapshot.frozen = frozen.map(|frozen| std::future::ready(Ok(frozen)).boxed());
        snapshot.state.finished = self.has_finished;
        snapshot.durable = Some(self.durable.clone().boxed());
        Ok(())
    }

    /// Commits everything up to `checkpoint`, so a lost notice costs only time. Returns what of that
    /// goes on in the background.
    pub async fn commit(&mut self, checkpoint: u64) -> Result<Option<Work>> {
        // An operator ahead may have kept rows for this moment.
        self.drain().await?;
        let covered = self.pending.extract_if(.., |(since, _)| *since <= checkpoint);
        let covered: Vec<_> = covered.map(|(_, what)| what).collect();
        if !covered.is_empty() {
            let sink = self.sink.clone();
            self.background.spawn_blocking(move || sink.commit(&covered)).await??;
        }
        Ok(self.spools.send_through(checkpoint))
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::Error;
    use crate::sink::Prepared;

    #[derive(Default)]
    struct Ledger(Mutex<Vec<Vec<u8>>>);

    impl Sink for Ledger {
        fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
            Ok(Box::new(Numbering(0)))
        }

        fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
            self.0.lock().extend_from_slice(pending);
            Ok(())
        }
    }

    /// The third output cannot be made durable.
    struct Numbering(u8);

    impl SinkWriter for Numbering {
        fn write(&mut self, _: Batch) -> Result<()> {
            Ok(())
        }

        fn prepare(&mut self) -> Result<Option<Prepared>> {
            self.0 += 1;
            let outcome = if self.0 == 3 { Err(Error::Value("full".into())) } else { Ok(()) };
            Ok(Some(Prepared { pending: vec![self.0], make_durable: Box::new(|| outcome) }))
        }
    }

    #[tokio::test]
    async fn a_later_checkpoint_stands_for_the_earlier_ones() {
        let ledger = Arc::new(Ledger::default());
        let attempt = Attempt { lineage: String::new(), epoch: 1 };
        let mut sink =
            SinkOperator::new(ledger.clone(), Box::new(Numbering(0)), attempt, Handle::current());
        for checkpoint in 1..=4 {
            let state = Default::default();
            let mut snapshot = Snapshot { checkpoint, state, frozen: None, durable: None };
            sink.prepare(&mut snapshot).unwrap();
            assert_eq!(snapshot.state.pending_commits.len() as u64, checkpoint);
            assert_eq!(snapshot.durable.unwrap().await.is_ok(), checkpoint < 3);
        }
        for _ in 0..2 {
            sink.commit(2).await.unwrap();
            assert_eq!(*ledger.0.lock(), [[1], [2]]);
        }
    }
}
