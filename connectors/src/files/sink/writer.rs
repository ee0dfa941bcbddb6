//! One subtask's open files, and when they roll.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use millrace_runtime::batch::Batch;
use millrace_runtime::sink::{Prepared, SinkWriter};
use millrace_runtime::{Error, IoContext, Result, encoding};

use super::{Delivery, FileSink, Layout, Rolling, Stage, WholeFile};
use crate::files::Compression;
use crate::format::Encode;
use crate::messages::Messages;
use crate::syntax::excerpt;

/// How much of a file is gathered before it is compressed and written.
const CHUNK_BYTES: usize = 256 << 10;
/// What all open files together may hold in memory.
const MAX_HELD_BYTES: usize = 64 << 20;
/// File systems take 255 bytes for a name, and S3 1,024 for a key. A path that is too long must
/// be refused now, since it would fail only once its checkpoint has completed.
const MAX_NAME_BYTES: usize = 255;
const MAX_FOLDERS_BYTES: usize = 700;

pub(super) struct FileWriter {
    sink: Arc<FileSink>,
    stem: String,
    lines: Option<(Box<dyn Encode>, Messages)>,
    output: Output,
    /// By subfolder.
    open: BTreeMap<String, Part>,
    closed: Vec<Delivery>,
    begun: u64,
}

struct Output {
    stage: Box<dyn Stage>,
    compression: Option<Compression>,
}

/// An open file.
struct Part {
    delivery: Delivery,
    /// Whether the last piece was begun since the last barrier.
    has_open_piece: bool,
    size: usize,
    buffer: Vec<u8>,
    whole: Option<Box<dyn WholeFile>>,
    opened: Instant,
    written: Instant,
}

impl Part {
    fn append(&mut self, bytes: &[u8], output: &mut Output) -> Result<()> {
        (self.size, self.written) = (self.size + bytes.len(), Instant::now());
        if self.buffer.is_empty() && bytes.len() >= CHUNK_BYTES {
            return self.stage(bytes, output);
        }
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= CHUNK_BYTES { self.stage_buffer(output) } else { Ok(()) }
    }

    fn stage(&mut self, bytes: &[u8], output: &mut Output) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let Delivery { name, pieces, .. } = &mut self.delivery;
        if !std::mem::replace(&mut self.has_open_piece, true) {
            pieces.push(format!(".{}.{}", name.rsplit('/').next().unwrap_or(name), pieces.len()));
        }
        let packed = output.compression.map(|compression| compression.pack(bytes));
        let packed = packed.transpose().or_cannot("compress", &*name)?;
        output.stage.append(&pieces[pieces.len() - 1], packed.as_deref().unwrap_or(bytes))
    }

    fn stage_buffer(&mut self, output: &mut Output) -> Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        self.stage(&buffer, output)
    }

    fn flush(&mut self, output: &mut Output) -> Result<()> {
        self.whole.iter_mut().try_for_each(|file| file.flush(&mut self.buffer))?;
        self.stage_buffer(output)
    }

    fn close(mut self, output: &mut Output) -> Result<Delivery> {
        self.whole.iter_mut().try_for_each(|file| file.close(&mut self.buffer))?;
        self.stage_buffer(output)?;
        Ok(Delivery { is_closed: true, ..self.delivery })
    }

    fn held(&self) -> usize {
        self.buffer.len() + self.whole.as_ref().map_or(0, |file| file.held())
    }

    fn is_due(&self, rolling: &Rolling) -> bool {
        self.size >= rolling.size
            || rolling.interval.is_some_and(|age| self.opened.elapsed() >= age)
            || rolling.inactivity.is_some_and(|pause| self.written.elapsed() >= pause)
    }
}

impl FileWriter {
    pub fn new(sink: Arc<FileSink>, stem: String, stage: Box<dyn Stage>) -> Result<Self> {
        let (lines, compression) = match &sink.layout {
            Layout::Lines(encoders, compression) => {
                (Some((encoders()?, Messages::lines())), *compression)
            }
            Layout::Whole(_) => (None, None),
        };
        let output = Output { stage, compression };
        Ok(Self { sink, stem, lines, output, open: BTreeMap::new(), closed: Vec::new(), begun: 0 })
    }

    /// Takes out the file that the folder's next rows go to.
    fn part(&mut self, folder: &str) -> Result<Part> {
        match self.open.remove(folder) {
            Some(part) if !part.is_due(&self.sink.rolling) => return Ok(part),
            Some(part) => self.closed.push(part.close(&mut self.output)?),
            None => check_length(folder)?,
        }
        let suffix = self.output.compression.map_or("", Compression::suffix);
        let name =
            format!("{folder}{}-{:06}.{}{suffix}", self.stem, self.begun, self.sink.extension);
        self.begun += 1;
        Ok(Part {
            delivery: Delivery { name, pieces: Vec::new(), is_closed: false },
            has_open_piece: false,
            size: 0,
            buffer: Vec::new(),
            whole: match &self.sink.layout {
                Layout::Whole(create) => Some(create()?),
                Layout::Lines(..) => None,
            },
            opened: Instant::now(),
            written: Instant::now(),
        })
    }

    fn write_to(&mut self, folder: &str, batch: Batch) -> Result<()> {
        let Some((mut encoder, mut lines)) = self.lines.take() else {
            return self.write_whole(folder, batch);
        };
        lines.clear();
        encoder.encode(batch, &mut lines)?;
        let mut start = 0;
        while start < lines.byte_len() {
            let mut part = self.part(folder)?;
            if part.size == 0 {
                part.append(encoder.header(), &mut self.output)?;
            }
            let room = self.sink.rolling.size.saturating_sub(part.size).max(1);
            let end = lines.boundary_from(start.saturating_add(room));
            part.append(&lines.as_bytes()[start..end], &mut self.output)?;
            self.open.insert(folder.to_owned(), part);
            start = end;
        }
        self.lines = Some((encoder, lines));
        Ok(())
    }

    fn write_whole(&mut self, folder: &str, batch: Batch) -> Result<()> {
        let mut part = self.part(folder)?;
        if let Some(file) = &mut part.whole {
            file.write(batch, &mut part.buffer)?;
            (part.size, part.written) = (file.size(), Instant::now());
        }
        part.stage_buffer(&mut self.output)?;
        self.open.insert(folder.to_owned(), part);
        Ok(())
    }

    fn close(&mut self, is_due: impl Fn(&Part) -> bool) -> Result<()> {
        for (_, part) in self.open.extract_if(.., |_, part| is_due(part)) {
            self.closed.push(part.close(&mut self.output)?);
        }
        Ok(())
    }
}

fn check_length(folder: &str) -> Result<()> {
    if folder.len() <= MAX_FOLDERS_BYTES
        && folder.split('/').all(|name| name.len() <= MAX_NAME_BYTES)
    {
        return Ok(());
    }
    Err(Error::Value(format!(
        "the partition {} is too long: a folder's name may have {MAX_NAME_BYTES} bytes, and all \
         of them together {MAX_FOLDERS_BYTES}. Partition by shorter values",
        excerpt(folder.as_bytes())
    )))
}

impl SinkWriter for FileWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let parts = match &self.sink.partition {
            Some(partition) => partition(batch)?,
            None => vec![(String::new(), batch)],
        };
        parts.into_iter().try_for_each(|(folder, rows)| self.write_to(&folder, rows))?;
        if self.open.values().map(Part::held).sum::<usize>() > MAX_HELD_BYTES {
            self.open.values_mut().try_for_each(|part| part.flush(&mut self.output))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.close(|_| true)
    }

    fn prepare(&mut self) -> Result<Option<Prepared>> {
        let rolling = self.sink.rolling;
        let spans_checkpoints =
            self.lines.is_some() && rolling.interval.or(rolling.inactivity).is_some();
        self.close(|part| !spans_checkpoints || part.is_due(&rolling))?;
        let mut files = std::mem::take(&mut self.closed);
        for part in self.open.values_mut() {
            part.flush(&mut self.output)?;
            part.has_open_piece = false;
            files.push(part.delivery.clone());
        }
        if files.is_empty() {
            return Ok(None);
        }
        let mut pending = Vec::new();
        encoding::encode(&files, &mut pending)?;
        Ok(Some(Prepared { pending, make_durable: self.output.stage.seal() }))
    }

    fn has_open_output(&self) -> bool {
        !self.open.is_empty()
    }
}
