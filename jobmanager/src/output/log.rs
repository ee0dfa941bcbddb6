//! One member's copy of a job's output.
//!
//! The log is a run of segment files, each named by the position at which it starts. A record is a
//! length in four big-endian bytes, and an encoded `Output`. Records may repeat and positions differ
//! between members, so a reader goes by the numbers that each source gave its outputs.

mod pages;

use std::collections::{HashMap, VecDeque};
use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use millrace_proto::{Output, OutputRequest};
use millrace_runtime::{Error, IoContext, Result};
use prost::Message;
use tokio::sync::watch;

pub use self::pages::Bookmark;

const SEGMENT_BYTES: u64 = 16 << 20;
const SEGMENTS_KEPT: usize = 4;
const READ_BYTES: u64 = 1 << 20;
const HEADER_BYTES: u64 = 4;
const DROPPED: &str = "[earlier output is no longer kept]\n";
const MISSED: &str = "[some output is missing on this job manager]\n";

pub struct OutputLog {
    folder: PathBuf,
    segment_bytes: u64,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// Of the segments, in order.
    starts: VecDeque<u64>,
    end: u64,
    /// The segment that this process is writing. An earlier process may have torn its last record.
    current: Option<u64>,
    is_closed: bool,
    /// The positions of the readers that must miss nothing.
    holds: HashMap<String, u64>,
    ignores_holds: bool,
}

impl OutputLog {
    pub fn open(folder: PathBuf) -> Self {
        let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let segment = |entry: std::fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse::<u64>().ok()?, entry.metadata().ok()?.len()))
        };
        let mut segments: Vec<_> = entries.filter_map(segment).filter(|s| s.1 > 0).collect();
        segments.sort();
        let state = State {
            starts: segments.iter().map(|&(start, _)| start).collect(),
            end: segments.last().map_or(0, |(start, length)| start + length),
            ..State::default()
        };
        let state = watch::Sender::new(state);
        Self { folder, segment_bytes: SEGMENT_BYTES, state }
    }

    /// Waits while a reader that holds the job back is a segment behind.
    pub async fn append(self: Arc<Self>, output: Output) -> Result<()> {
        let has_room = |state: &State| {
            let is_near = |&at: &u64| state.end.saturating_sub(at) < self.segment_bytes;
            state.ignores_holds || state.holds.values().all(is_near)
        };
        let _ = self.state.subscribe().wait_for(has_room).await;
        let write = move || {
            let mut written = Ok(());
            self.state.send_modify(|state| written = self.write(state, &output));
            written.or_cannot("write in", &self.folder)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// Keeps a reader that has stalled from delaying the job's end.
    pub fn stop_holding_back(&self) {
        self.state.send_modify(|state| state.ignores_holds = true);
    }

    /// Says that nothing more will be written.
    pub fn close(&self) {
        self.state.send_modify(|state| state.is_closed = true);
    }

    /// The output not yet seen: up to its present end, or with `follow` until the log is closed.
    pub fn read(self: Arc<Self>, request: OutputRequest) -> impl Stream<Item = Result<Output>> {
        let until = if request.follow { u64::MAX } else { self.state.borrow().end };
        let hold = request.hold_back.then(crate::new_id);
        let reader = Reader { log: self, position: 0, until, hold, seen: request.seen };
        reader.report_position();
        let batches = stream::try_unfold(reader, |mut reader| async {
            let batch = reader.next().await?;
            Ok::<_, Error>(batch.map(|batch| (stream::iter(batch.into_iter().map(Ok)), reader)))
        });
        batches.try_flatten()
    }

    fn write(&self, state: &mut State, output: &Output) -> io::Result<()> {
        let start = match state.current.filter(|start| state.end - start < self.segment_bytes) {
            Some(start) => start,
            None => self.begin_segment(state)?,
        };
        let length = (output.encoded_len() as u32).to_be_bytes();
        let record = [&length[..], &output.encode_to_vec()].concat();
        let file = OpenOptions::new().write(true).open(self.segment(start))?;
        file.write_all_at(&record, state.end - start)?;
        state.end += record.len() as u64;
        Ok(())
    }

    fn begin_segment(&self, state: &mut State) -> io::Result<u64> {
        std::fs::create_dir_all(&self.folder)?;
        File::create(self.segment(state.end))?;
        state.current = Some(state.end);
        state.starts.push_back(state.end);
        for start in state.starts.drain(..state.starts.len().saturating_sub(SEGMENTS_KEPT)) {
            let _ = std::fs::remove_file(self.segment(start));
        }
        Ok(state.end)
    }

    /// Some records from `position` on, and the position after them.
    fn read_some(&self, mut position: u64) -> io::Result<(Vec<Output>, u64)> {
        let state = self.state.borrow();
        let following = state.starts.partition_point(|&start| start <= position);
        let limit = state.starts.get(following).copied().unwrap_or(state.end);
        let Some(start) = following.checked_sub(1).map(|index| state.starts[index]) else {
            return Ok((vec![notice(DROPPED)], limit));
        };
        let mut file = BufReader::new(File::open(self.segment(start))?);
        drop(state);
        file.seek(SeekFrom::Start(position - start))?;
        let (mut records, enough) = (Vec::new(), limit.min(position + READ_BYTES));
        while position < enough {
            match read_record(&mut (&mut file).take(limit - position)) {
                Ok(record) => {
                    position += HEADER_BYTES + record.len() as u64;
                    records.extend(Output::decode(&record[..]));
                }
                Err(torn) if torn.kind() == io::ErrorKind::UnexpectedEof => position = limit,
                Err(error) => return Err(error),
            }
        }
        Ok((records, position))
    }

    fn segment(&self, start: u64) -> PathBuf {
        self.folder.join(start.to_string())
    }
}

fn read_record(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut record) = ([0; HEADER_BYTES as usize], Vec::new());
    file.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if file.take(length.into()).read_to_end(&mut record)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(record)
}

/// It has no source and no number.
fn notice(text: &str) -> Output {
    Output { is_stderr: true, lines: text.into(), ..Output::default() }
}

struct Reader {
    log: Arc<OutputLog>,
    position: u64,
    until: u64,
    hold: Option<String>,
    /// By source, the number of the last output passed on.
    seen: HashMap<u64, u64>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<Output>>> {
        let (log, position) = (self.log.clone(), self.position);
        if position >= self.until {
            return Ok(None);
        }
        let mut state = log.state.subscribe();
        let _ = state.wait_for(|state| state.end > position || state.is_closed).await;
        if state.borrow().end <= position {
            return Ok(None);
        }
        let read = move || log.read_some(position).or_cannot("read in", &log.folder);
        let records;
        (records, self.position) = tokio::task::spawn_blocking(read).await??;
        self.report_position();
        Ok(Some(self.unseen(records)))
    }

    fn unseen(&mut self, records: Vec<Output>) -> Vec<Output> {
        let mut unseen = Vec::new();
        for output in records {
            let last = self.seen.get(&output.source).copied();
            if output.number == 0 {
                // A reader that has seen something learns of its losses from the numbers.
                unseen.extend(self.seen.is_empty().then_some(output));
            } else if last < Some(output.number) {
                unseen.extend(last.filter(|last| last + 1 < output.number).map(|_| notice(MISSED)));
                self.seen.insert(output.source, output.number);
                unseen.push(output);
            }
        }
        unseen
    }

    fn report_position(&self) {
        if let Some(hold) = &self.hold {
            self.log.state.send_modify(|state| _ = state.holds.insert(hold.clone(), self.position));
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(hold) = &self.hold {
            self.log.state.send_modify(|state| _ = state.holds.remove(hold));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(number: u64) -> Output {
        let (is_stderr, lines) = (number.is_multiple_of(3), format!("line {number}\n").into());
        Output { is_stderr, lines, source: 7, number }
    }

    async fn collect(records: impl Stream<Item = Result<Output>>) -> Vec<Output> {
        records.try_collect().await.unwrap()
    }

    #[tokio::test]
    async fn a_reader_from_another_member_gets_no_repeat_and_is_told_of_a_gap() {
        let folder = tempfile::tempdir().unwrap();
        let log = Arc::new(OutputLog::open(folder.path().into()));
        for number in [1, 2, 3, 3, 5] {
            log.clone().append(line(number)).await.unwrap();
        }
        let request = OutputRequest { seen: [(7, 2)].into(), ..OutputRequest::default() };
        assert_eq!(collect(log.read(request)).await, [line(3), notice(MISSED), line(5)]);
    }

    #[tokio::test]
    async fn a_reader_that_holds_back_misses_nothing_and_a_late_one_is_told() {
        let folder = tempfile::tempdir().unwrap();
        let log =
            Arc::new(OutputLog { segment_bytes: 50, ..OutputLog::open(folder.path().into()) });
        let request = OutputRequest { follow: true, hold_back: true, ..OutputRequest::default() };
        let (records, writer) = (log.clone().read(request), log.clone());
        tokio::spawn(async move {
            for number in 1..200 {
                writer.clone().append(line(number)).await.unwrap();
            }
            writer.close();
        });
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        assert_eq!(collect(records).await, (1..200).map(line).collect::<Vec<_>>());

        let late = collect(log.read(OutputRequest::default())).await;
        assert_eq!(late[0].lines, b"[earlier output is no longer kept]\n");
        assert_eq!(late.last(), Some(&line(199)));
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), SEGMENTS_KEPT);
    }

    #[tokio::test]
    async fn a_record_torn_by_a_crash_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Arc::new(OutputLog::open(folder.path().into()));
        let log = open();
        log.clone().append(line(1)).await.unwrap();
        log.clone().append(line(2)).await.unwrap();
        OpenOptions::new().write(true).open(log.segment(0)).unwrap().set_len(30).unwrap();
        open().append(line(2)).await.unwrap();
        assert_eq!(collect(open().read(OutputRequest::default())).await, [line(1), line(2)]);
    }
}
