//! Reads files, each of which is one split.

mod ahead;
mod feed;
mod follow;
mod generations;
mod lanes;
#[cfg(feature = "parquet")]
mod parquet;
mod position;
mod stream;
mod watch;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use encoding_rs::Encoding;
use millrace_runtime::batch::Batch;
use millrace_runtime::source::{Crowding, Discovery, Listing, Read, Source, Split, SplitReader};
use millrace_runtime::{Error, Result, launch};
use parking_lot::Mutex;

use self::ahead::{Opening, Reader};
use self::feed::{Direct, Prefetched, Text};
use self::follow::Follower;
pub use self::generations::NumberedFiles;
use self::lanes::Spread;
use self::position::{Position, read_head};
pub use self::stream::MAX_ROW_BYTES;
use self::stream::StreamReader;
use self::watch::Watch;
use super::place::{Entry, Kind, Place, unreadable};
use crate::census::Census;
use crate::format::Decoder;

/// How one file becomes rows.
pub enum Contents {
    /// It is a stream of rows, which may be compressed.
    Text(Box<dyn Decoder<Batch>>),
    /// It is Parquet.
    #[cfg(feature = "parquet")]
    Parquet(crate::parquet::Extraction),
}

/// How files are read.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The most rows to read in a second, in total across subtasks.
    pub rows_per_second: Option<u64>,
    /// How often to look for new files. If `None`, only when the job starts.
    pub monitor_interval: Option<Duration>,
    /// Whether to wait at the end of each file for more, as with a log.
    pub follow: bool,
    /// What numbered files beside such a log are, where their names do not tell.
    pub numbered_files: Option<NumberedFiles>,
    /// Of text that is not UTF-8.
    pub encoding: Option<&'static Encoding>,
}

impl ReadOptions {
    /// Whether reading comes to an end.
    pub fn is_bounded(&self) -> bool {
        self.monitor_interval.is_none() && !self.follow
    }

    /// Refuses what cannot be done at `place`.
    pub fn check(&self, place: &Place) -> Result<()> {
        let problem = match &place.0 {
            Kind::Standard if !self.is_bounded() => {
                "standard input is read until it is closed, and is neither watched nor followed"
            }
            Kind::S3(..) if self.follow => {
                "objects in S3 do not grow, and cannot be followed. Watch for new ones instead"
            }
            _ if self.follow && self.encoding.is_some() => "only UTF-8 can be followed",
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.into()))
    }
}

/// The files at a place.
pub struct FileSource(Arc<Shared>);

type ContentsOf = dyn Fn(&Entry) -> Result<Contents> + Send + Sync;

struct Shared {
    place: Place,
    options: ReadOptions,
    contents: Box<ContentsOf>,
    census: Arc<Census>,
    watch: Mutex<Watch>,
    /// Some file has been met in which a position cannot be reached at once.
    is_slow_to_reopen: AtomicBool,
}

impl FileSource {
    /// A source that reads each file as `contents` says.
    pub fn new(
        place: Place,
        options: ReadOptions,
        contents: impl Fn(&Entry) -> Result<Contents> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            census: Arc::new(Census::new(place.to_string())),
            is_slow_to_reopen: matches!(place.0, Kind::S3(..)).into(),
            watch: Mutex::default(),
            contents: Box::new(contents),
            place,
            options,
        }))
    }
}

/// Up to `limit` bytes from the start of a file, unpacked and as UTF-8.
pub fn read_text(
    file: &Entry,
    encoding: Option<&'static Encoding>,
    limit: usize,
) -> Result<Vec<u8>> {
    use std::io::Read as _;
    let mut start = Vec::new();
    let read = text_of(file, encoding)?.bytes.take(limit as u64).read_to_end(&mut start);
    read.map(|_| start).map_err(|cause| unreadable(&file.name, cause))
}

fn text_of(file: &Entry, encoding: Option<&'static Encoding>) -> Result<Text> {
    Text::new(file.read_from(0)?, encoding).map_err(|cause| unreadable(&file.name, cause))
}

impl Shared {
    fn decoder(&self, file: &Entry) -> Result<Box<dyn Decoder<Batch>>> {
        match (self.contents)(file)? {
            Contents::Text(decoder) => Ok(decoder),
            #[cfg(feature = "parquet")]
            Contents::Parquet(_) => Err(Error::Invalid("only text can be followed".into())),
        }
    }

    fn open(self: &Arc<Self>, name: &str, position: Position) -> Result<Reader> {
        let Some(file) = self.place.entry(name)? else {
            if position.offset > 0 || self.options.monitor_interval.is_none() {
                return Err(gone(name));
            }
            tracing::warn!("{name} was taken away before it was read");
            return Ok(Box::new(Withdrawn));
        };
        let position = Position { version: file.version(), ..position };
        match (self.contents)(&file)? {
            Contents::Text(decoder) => self.open_text(&file, position, decoder),
            #[cfg(feature = "parquet")]
            Contents::Parquet(extraction) => {
                self.is_slow_to_reopen.store(true, Ordering::Relaxed);
                let census = self.census.clone();
                Ok(Box::new(parquet::ParquetReader::open(&file, extraction, position, census)?))
            }
        }
    }

    fn open_text(
        self: &Arc<Self>,
        file: &Entry,
        position: Position,
        decoder: Box<dyn Decoder<Batch>>,
    ) -> Result<Reader> {
        let (name, census) = (&file.name, self.census.clone());
        let failed = |cause| unreadable(name, cause);
        let Text { bytes: mut text, is_plain } = match self.place.0 {
            Kind::Standard => {
                Text::new(take_standard_input()?, self.options.encoding).map_err(failed)?
            }
            _ => text_of(file, self.options.encoding)?,
        };
        self.is_slow_to_reopen.fetch_or(!is_plain, Ordering::Relaxed);
        let head = match position.offset {
            0 => Vec::new(),
            offset if is_plain && !self.place.is_standard() => {
                read_head(std::mem::replace(&mut text, file.read_from(offset)?)).map_err(failed)?
            }
            _ => position
                .catch_up(&mut text)
                .map_err(failed)?
                .ok_or_else(|| changed(name, &position))?,
        };
        let (input, start) = (Direct { name: name.clone(), text }, (position, &head[..]));
        let feed = match self.place.0 {
            Kind::Local(_) => {
                let reader = StreamReader::new(name, input, start, decoder, census)?;
                return Ok(match is_plain && file.size > lanes::MIN_BYTES {
                    true => Box::new(Spread::new(self.clone(), file, reader)?),
                    false => Box::new(reader),
                });
            }
            Kind::S3(..) => Prefetched::from_server(input)?,
            Kind::Standard => Prefetched::from_pipe(input)?,
        };
        Ok(Box::new(StreamReader::new(name, feed, start, decoder, census)?))
    }
}

fn take_standard_input() -> Result<std::io::Stdin> {
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    if launch::is_hosted() {
        return Err(Error::Invalid("a job on a cluster has no standard input. Read a file".into()));
    }
    if IS_TAKEN.swap(true, Ordering::Relaxed) {
        return Err(Error::Invalid(
            "standard input can be read only once, and not by a second table, statement or attempt. \
             Save it to a file"
                .into(),
        ));
    }
    Ok(std::io::stdin())
}

fn gone(name: &str) -> Error {
    Error::Checkpoint(format!(
        "{name} is gone, and the job has not processed all of it. Put it back, or start the job \
         over with --fresh"
    ))
}

fn changed(name: &str, position: &Position) -> Error {
    Error::Checkpoint(format!(
        "{name} has changed within its first {} lines, which the job has already processed. Put \
         them back as they were, or start the job over with --fresh",
        position.lines.max(1)
    ))
}

impl Source for FileSource {
    fn splits(&self, listing: &Listing<'_>) -> Result<Vec<Split>> {
        let Shared { place, options, watch, .. } = &*self.0;
        let files = match options.monitor_interval {
            None if listing.is_first || !options.follow => place.list()?,
            _ => place.list_if_any()?.unwrap_or_default(),
        };
        let files = match options.monitor_interval {
            Some(_) if !options.follow => watch.lock().settled(files, listing.known),
            _ => files,
        };
        let logs: HashSet<_> =
            files.iter().filter(|_| options.follow).map(|it| &it.name[..]).collect();
        let is_log = |name: &str| logs.contains(name) || listing.known.contains(name);
        let mut splits = Vec::new();
        for Entry { name, .. } in &files {
            if !(options.follow && generations::is_rotated(name, options.numbered_files, is_log)?) {
                splits.push(Split::named(name));
            }
        }
        Ok(splits)
    }

    fn discovery(&self) -> Option<Discovery> {
        let every = |interval| Discovery {
            forgets_after: Some(Discovery::LONG_ABSENCE),
            ..Discovery::every(interval)
        };
        self.0.options.monitor_interval.map(every)
    }

    fn open(&self, split: &str, position: Option<&[u8]>) -> Result<Box<dyn SplitReader>> {
        let (source, name, position) =
            (self.0.clone(), split.to_owned(), Position::decode(position)?);
        Ok(match source.place.0 {
            _ if source.options.follow => Box::new(Follower::open(source, split, position)?),
            Kind::Local(_) => source.open(split, position)?,
            _ => Box::new(Opening::new(position.encode()?, move || source.open(&name, position))?),
        })
    }

    fn verify(&self, split: &str, position: &[u8]) -> Result<()> {
        let (source, stored) = (&self.0, Position::decode(Some(position))?);
        // These are compared when they are opened.
        if source.options.follow || source.place.is_standard() || stored.offset == 0 {
            return Ok(());
        }
        let file = source.place.entry(split)?.ok_or_else(|| gone(split))?;
        let is_same = match (source.contents)(&file)? {
            _ if !stored.version.is_empty() && stored.version == file.version() => true,
            Contents::Text(_) => {
                let head = stored.catch_up(text_of(&file, source.options.encoding)?.bytes);
                head.map_err(|cause| unreadable(split, cause))?.is_some()
            }
            #[cfg(feature = "parquet")]
            Contents::Parquet(_) => parquet::fingerprint(&file)? == stored.crc,
        };
        if is_same { Ok(()) } else { Err(changed(split, &stored)) }
    }

    fn is_withdrawn(&self, split: &str, position: Option<&[u8]>) -> bool {
        Position::decode(position).is_ok_and(|read| read.offset == 0)
            && self.0.place.entry(split).is_ok_and(|file| file.is_none())
    }

    fn would_read(&self, folder: &Path) -> bool {
        super::listing::covers(self.0.place.to_string().as_ref(), folder)
    }

    fn rows_per_second(&self) -> Option<u64> {
        self.0.options.rows_per_second
    }

    fn can_replay(&self) -> bool {
        !self.0.place.is_standard()
    }

    fn when_crowded(&self) -> Crowding {
        match self.0.is_slow_to_reopen.load(Ordering::Relaxed) {
            _ if self.0.options.follow => Crowding::StayOpen,
            true => Crowding::Queue,
            false => Crowding::TakeTurns,
        }
    }
}

/// A file that has left a watched folder unread.
struct Withdrawn;

impl SplitReader for Withdrawn {
    fn read(&mut self, _: usize) -> Result<Read> {
        Ok(Read::End)
    }

    fn position(&self) -> Result<Vec<u8>> {
        Position::default().encode()
    }
}
