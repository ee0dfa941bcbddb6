//! A sink's files of pending output. A checkpoint stores them like a shard of state that has no
//! key groups, so no subtask inherits them, and clean-up and savepoints treat them as any file.
//!
//! Files whose checkpoint has completed are sent in the background, while the next ones fill. Until
//! that is done they stay in every checkpoint.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::Work;
use crate::sink::{Attempt, Sink};
use crate::state::{Frozen, ShardImage};
use crate::{IoContext, Result};

/// A file of this size asks for its checkpoint early. The size doubles each time, so that sending
/// starts soon after the job does, and checkpoints do not stay that frequent.
const FIRST_FULL_BYTES: u64 = 16 << 20;
const LAST_FULL_BYTES: u64 = 128 << 20;
/// A file that fills, one that is being uploaded, and one that is being sent.
const MAX_PENDING_BYTES: u64 = 3 * LAST_FULL_BYTES;

struct Spool {
    path: PathBuf,
    bytes: u64,
    /// The first that covers it.
    checkpoint: u64,
    /// Begins when that has completed.
    sending: Option<Work>,
}

pub(super) struct Spools {
    sink: Arc<dyn Sink>,
    attempt: Attempt,
    background: Handle,
    /// Oldest first.
    files: VecDeque<Spool>,
    /// Remembers which of them checkpoint storage has.
    image: ShardImage,
    full_bytes: u64,
    /// The open file has asked for its checkpoint.
    has_asked: bool,
}

impl Spools {
    pub fn new(sink: Arc<dyn Sink>, attempt: Attempt, background: Handle) -> Self {
        let (files, image) = (VecDeque::new(), ShardImage::empty(PathBuf::new(), 0..0));
        let (full_bytes, has_asked) = (FIRST_FULL_BYTES, false);
        Self { sink, attempt, background, files, image, full_bytes, has_asked }
    }

    /// Whether an open file of this size should not wait for the next checkpoint. Says so once.
    pub fn has_filled(&mut self, open_bytes: u64) -> bool {
        let has_filled = !self.has_asked && open_bytes >= self.full_bytes;
        if has_filled {
            (self.has_asked, self.full_bytes) = (true, LAST_FULL_BYTES.min(2 * self.full_bytes));
        }
        has_filled
    }

    /// Waits while too much is pending. It never waits for a checkpoint, whose barrier it would hold
    /// up itself.
    pub async fn make_room(&mut self, open_bytes: u64) -> Result<()> {
        while open_bytes + self.files.iter().map(|it| it.bytes).sum::<u64>() > MAX_PENDING_BYTES
            && let Some(oldest) = self.files.front().and_then(|file| file.sending.clone())
        {
            oldest.await?;
            self.remove_sent()?;
        }
        Ok(())
    }

    /// Links all files into a folder, so that one can be removed while it is being uploaded.
    pub fn freeze(&mut self, checkpoint: u64, new: Option<PathBuf>) -> Result<Option<Frozen>> {
        self.has_asked = false;
        self.remove_sent()?;
        if let Some(path) = new {
            let bytes = path.metadata().or_worker_cannot("read", &path)?.len();
            self.files.push_back(Spool { path, bytes, checkpoint, sending: None });
        }
        let Some(first) = self.files.front() else { return Ok(None) };
        let folder = first.path.with_file_name(format!("checkpoint-{checkpoint}"));
        std::fs::create_dir(&folder).or_worker_cannot("create", &folder)?;
        let mut files = Vec::new();
        for Spool { path, .. } in &self.files {
            let name = path.file_name().unwrap_or_default();
            files.push(name.to_string_lossy().into_owned());
            let link = folder.join(name);
            std::fs::hard_link(path, &link).or_worker_cannot("create", link)?;
        }
        Ok(Some(Frozen::of(ShardImage { folder, files, ..self.image.clone() })))
    }

    /// Starts to send the files that `checkpoint` covers. The work ends when all have arrived.
    pub fn send_through(&mut self, checkpoint: u64) -> Option<Work> {
        let mut last: Option<Work> = None;
        for file in self.files.iter_mut().take_while(|file| file.checkpoint <= checkpoint) {
            let sending = file.sending.get_or_insert_with(|| {
                let (sink, attempt) = (self.sink.clone(), self.attempt.clone());
                let (earlier, files) = (last.take(), [file.path.clone()]);
                let task = AbortOnDropHandle::new(self.background.spawn(async move {
                    if let Some(earlier) = earlier {
                        earlier.await?;
                    }
                    let send = move || sink.commit_spooled(&attempt, &files);
                    tokio::task::spawn_blocking(send).await?
                }));
                async { task.await? }.boxed().shared()
            });
            last = Some(sending.clone());
        }
        last
    }

    fn remove_sent(&mut self) -> Result<()> {
        while let Some(Spool { path, sending: Some(sending), .. }) = self.files.front()
            && let Some(outcome) = sending.clone().now_or_never()
        {
            outcome?;
            std::fs::remove_file(path).or_worker_cannot("remove", path)?;
            self.files.pop_front();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::mpsc;

    use parking_lot::Mutex;

    use super::*;
    use crate::Error;
    use crate::sink::SinkWriter;

    /// Each file takes the outcome that it is given next.
    struct Gated {
        outcomes: Mutex<mpsc::Receiver<Result<()>>>,
        sent: Mutex<Vec<PathBuf>>,
    }

    impl Sink for Gated {
        fn open(&self, _: &Attempt, _: usize) -> Result<Box<dyn SinkWriter>> {
            unreachable!()
        }

        fn commit_spooled(&self, _: &Attempt, files: &[PathBuf]) -> Result<()> {
            self.outcomes.lock().recv().unwrap().map(|()| self.sent.lock().extend_from_slice(files))
        }
    }

    fn gated() -> (Spools, Arc<Gated>, mpsc::Sender<Result<()>>) {
        let (gate, outcomes) = mpsc::channel();
        let sink = Arc::new(Gated { outcomes: outcomes.into(), sent: Mutex::default() });
        let attempt = Attempt { lineage: String::new(), epoch: 1 };
        (Spools::new(sink.clone(), attempt, Handle::current()), sink, gate)
    }

    /// Closes a file at a barrier, and names those that the checkpoint holds.
    fn barrier(spools: &mut Spools, folder: &Path, checkpoint: u64) -> Vec<String> {
        let path = folder.join(checkpoint.to_string());
        std::fs::write(&path, "x").unwrap();
        spools.freeze(checkpoint, Some(path)).unwrap().unwrap().shards[0].files.clone()
    }

    #[tokio::test]
    async fn a_file_stays_in_checkpoints_until_it_is_sent_and_none_overtakes_it() {
        let ((mut spools, sink, gate), folder) = (gated(), tempfile::tempdir().unwrap());
        let folder = folder.path();
        barrier(&mut spools, folder, 1);
        assert!(spools.send_through(0).is_none());
        let first = spools.send_through(1).unwrap();
        assert_eq!(barrier(&mut spools, folder, 2), ["1", "2"]);
        gate.send(Ok(())).unwrap();
        first.await.unwrap();
        assert_eq!(barrier(&mut spools, folder, 3), ["2", "3"]);
        let rest = spools.send_through(3).unwrap();
        gate.send(Err(Error::Value("refused".into()))).unwrap();
        gate.send(Ok(())).unwrap();
        assert_eq!(rest.await.unwrap_err().to_string(), "refused");
        assert_eq!(*sink.sent.lock(), [folder.join("1")]);
        assert!(!folder.join("1").exists() && spools.freeze(4, None).is_err());
    }

    #[tokio::test]
    async fn much_output_asks_for_a_checkpoint_and_then_waits_for_the_sending() {
        let ((mut spools, _, gate), folder) = (gated(), tempfile::tempdir().unwrap());
        let sizes = [FIRST_FULL_BYTES - 1, FIRST_FULL_BYTES, MAX_PENDING_BYTES];
        assert_eq!(sizes.map(|bytes| spools.has_filled(bytes)), [false, true, false]);
        barrier(&mut spools, folder.path(), 1);
        assert_eq!(sizes.map(|bytes| spools.has_filled(bytes)), [false, false, true]);

        assert!(spools.make_room(MAX_PENDING_BYTES).now_or_never().is_some());
        spools.send_through(1);
        assert!(spools.make_room(MAX_PENDING_BYTES - 1).now_or_never().is_some());
        assert!(spools.make_room(MAX_PENDING_BYTES).now_or_never().is_none());
        gate.send(Ok(())).unwrap();
        spools.make_room(MAX_PENDING_BYTES).await.unwrap();
    }
}
