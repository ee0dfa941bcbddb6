//! Forwards what a process writes, in whole lines so that workers' output does not mingle.

use std::collections::VecDeque;
use std::time::Duration;

use millrace_proto::{JobOutput, Output};
use millrace_runtime::{IoContext, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::TaskManager;

const READ_BYTES: usize = 64 << 10;
/// A longer line is forwarded in pieces.
const MAX_LINE_BYTES: usize = 8 << 20;
/// What a process can write while there is no leader, before it has to wait.
const BACKLOG_BYTES: usize = 16 << 20;
/// Pieces are joined into messages of about this size.
const MESSAGE_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 1000;
/// How long a silent pipe is read after the exit, if the process's own children keep it open.
const LINGER: Duration = Duration::from_secs(1);

pub struct Forwarder<'a> {
    pub manager: &'a TaskManager,
    /// Without one, the output is dropped.
    pub job: Option<String>,
    pub exited: &'a CancellationToken,
}

/// Lines that have been read and not yet sent.
#[derive(Default)]
struct Backlog {
    messages: VecDeque<Vec<u8>>,
    bytes: usize,
    is_complete: bool,
}

impl Backlog {
    fn push(&mut self, lines: Vec<u8>) {
        self.bytes += lines.len();
        match self.messages.back_mut().filter(|last| last.len() < MESSAGE_BYTES) {
            Some(last) => last.extend(lines),
            None => self.messages.push_back(lines),
        }
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        self.messages.pop_front().inspect(|lines| self.bytes -= lines.len())
    }
}

impl Forwarder<'_> {
    /// Forwards a pipe to its end and returns its last lines. While the job manager is slow to take
    /// the output the backlog fills, then the pipe, and the process waits.
    pub async fn run(
        &self,
        pipe: Option<impl AsyncRead + Unpin>,
        is_stderr: bool,
    ) -> Result<String> {
        let Some(pipe) = pipe else { return Ok(String::new()) };
        let backlog = watch::Sender::default();
        Ok(tokio::try_join!(self.read(pipe, &backlog), self.send(&backlog, is_stderr))?.0)
    }

    async fn read(
        &self,
        mut pipe: impl AsyncRead + Unpin,
        backlog: &watch::Sender<Backlog>,
    ) -> Result<String> {
        let (mut pending, mut tail) = (Vec::new(), Vec::new());
        loop {
            let _ = backlog.subscribe().wait_for(|backlog| backlog.bytes < BACKLOG_BYTES).await;
            pending.reserve(READ_BYTES);
            let read = tokio::select! {
                biased;
                read = pipe.read_buf(&mut pending) => read.or_cannot("read", "a worker's output")?,
                () = self.abandoned() => 0,
            };
            if read == 0 && !pending.is_empty() {
                pending.push(b'\n');
            }
            let lines = take_lines(&mut pending, read.max(1));
            tail.extend_from_slice(&lines[lines.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            if !lines.is_empty() {
                backlog.send_modify(|backlog| backlog.push(lines));
            }
            if read == 0 {
                backlog.send_modify(|backlog| backlog.is_complete = true);
                return Ok(String::from_utf8_lossy(&tail).trim().to_owned());
            }
        }
    }

    async fn send(&self, backlog: &watch::Sender<Backlog>, is_stderr: bool) -> Result<()> {
        let (source, _) = uuid::Uuid::new_v4().as_u64_pair();
        for number in 1.. {
            let _ = backlog.subscribe().wait_for(|it| it.bytes > 0 || it.is_complete).await;
            let mut next = None;
            backlog.send_modify(|backlog| next = backlog.pop());
            let Some(lines) = next else { break };
            let Some(job) = self.job.clone() else { continue };
            let message =
                &JobOutput { job, output: Some(Output { is_stderr, lines, source, number }) };
            let append = self.manager.call(|connection| async move {
                Ok(connection.hosting().append_output(message.clone()).await?)
            });
            append.await?;
        }
        Ok(())
    }

    async fn abandoned(&self) {
        self.exited.cancelled().await;
        tokio::time::sleep(LINGER).await;
    }
}

/// Takes the whole lines out of `pending`, where only the last `new` bytes can hold a line's end.
fn take_lines(pending: &mut Vec<u8>, new: usize) -> Vec<u8> {
    let end = match pending.iter().rev().take(new).position(|&byte| byte == b'\n') {
        Some(unfinished) => pending.len() - unfinished,
        None if pending.len() > MAX_LINE_BYTES => pending.len(),
        None => return Vec::new(),
    };
    let rest = pending.split_off(end);
    std::mem::replace(pending, rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_waits_unless_it_is_too_long() {
        let mut pending = b"one\ntwo\nthr".to_vec();
        assert_eq!(take_lines(&mut pending, 11), b"one\ntwo\n");
        assert_eq!(take_lines(&mut pending, 3), b"");
        assert_eq!(pending, b"thr");
        pending.resize(MAX_LINE_BYTES + 1, b'e');
        assert_eq!(take_lines(&mut pending, 100).len(), MAX_LINE_BYTES + 1);
    }
}
