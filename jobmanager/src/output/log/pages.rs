//! A log in pages, for readers that poll.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use millrace_proto::Output;
use millrace_runtime::Result;

use super::{OutputLog, Reader};

/// Where a reader has got to. The default is the start.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bookmark {
    /// Of the leader that gave it out. At any other, `position` means nothing.
    term: u64,
    position: u64,
    /// As in the [`Reader`].
    seen: HashMap<u64, u64>,
}

impl OutputLog {
    /// The output after `bookmark` and up to its present end. `term` is this leader's.
    pub fn pages(self: Arc<Self>, bookmark: Bookmark, term: u64) -> Pages {
        let position = if bookmark.term == term { bookmark.position } else { 0 };
        let until = self.state.borrow().end;
        Pages {
            reader: Reader { log: self, position, until, hold: None, seen: bookmark.seen },
            term,
        }
    }
}

pub struct Pages {
    reader: Reader,
    term: u64,
}

impl Pages {
    /// About a megabyte, less what the reader had seen.
    pub async fn next(&mut self) -> Result<Option<Vec<Output>>> {
        self.reader.next().await
    }

    pub fn has_more(&self) -> bool {
        self.reader.position < self.reader.until
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { term: self.term, position: self.reader.position, seen: self.reader.seen.clone() }
    }
}

impl Bookmark {
    /// Reads what `to_string` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.split('-').map(|number| u64::from_str_radix(number, 16).ok());
        let numbers = numbers.collect::<Option<Vec<_>>>()?;
        let ([[term, position], seen @ ..], []) = numbers.as_chunks() else { return None };
        let seen = seen.iter().map(|&[source, number]| (source, number)).collect();
        Some(Self { term: *term, position: *position, seen })
    }
}

impl Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.term, self.position)?;
        self.seen.iter().try_for_each(|(source, number)| write!(f, "-{source:x}-{number:x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bookmark_repeats_nothing_at_this_leader_or_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let (log, mut bookmark) =
            (Arc::new(OutputLog::open(folder.path().into())), Bookmark::default());
        for (number, term) in [(1, 1), (2, 1), (3, 2)] {
            let output = Output { lines: b"line\n".into(), source: 7, number, is_stderr: false };
            log.clone().append(output.clone()).await.unwrap();
            let mut pages = log.clone().pages(bookmark, term);
            assert_eq!(pages.next().await.unwrap(), Some(vec![output]));
            assert!(!pages.has_more());
            bookmark = Bookmark::parse(&pages.bookmark().to_string()).unwrap();
        }
        assert_eq!(["", "1", "1-2-3", "x-y"].map(Bookmark::parse), [const { None }; 4]);
    }
}
