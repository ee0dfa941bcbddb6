//! Forwards what a process writes, in whole lines so that workers' output does not mingle.

use std::time::Duration;

use millrace_proto::{JobOutput, Output};
use millrace_runtime::cluster::Connection;
use millrace_runtime::{IoContext, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

const READ_BYTES: usize = 64 << 10;
/// A longer line is forwarded in pieces.
const MAX_LINE_BYTES: usize = 8 << 20;
const TAIL_BYTES: usize = 1000;
/// How long a silent pipe is read after the exit, if the process's own children keep it open.
const LINGER: Duration = Duration::from_secs(1);

pub struct Forwarder<'a> {
    pub connection: &'a Connection,
    /// Without one, the output is dropped.
    pub job: Option<String>,
    pub exited: &'a CancellationToken,
}

impl Forwarder<'_> {
    /// Forwards a pipe to its end and returns its last lines. While the job manager is slow to take
    /// the output the pipe fills, and the process waits.
    pub async fn run(
        &self,
        pipe: Option<impl AsyncRead + Unpin>,
        is_stderr: bool,
    ) -> Result<String> {
        let Some(mut pipe) = pipe else { return Ok(String::new()) };
        let (mut pending, mut tail) = (Vec::new(), Vec::new());
        loop {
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
            if let Some(job) = self.job.clone().filter(|_| !lines.is_empty()) {
                let output = Some(Output { is_stderr, lines });
                self.connection.hosting().append_output(JobOutput { job, output }).await?;
            }
            if read == 0 {
                return Ok(String::from_utf8_lossy(&tail).trim().to_owned());
            }
        }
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
