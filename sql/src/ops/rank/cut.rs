//! A partition's best rows as a sorted list, and how new rows change it.

use millrace_runtime::Result;
use millrace_runtime::encoding::{Reader, put_bytes};
use smallvec::SmallVec;

use super::candidates::Candidate;
use super::lines::Lines;
use super::{RankSpec, Ranking, describe_rows};

/// Which of two rows that tie comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ties {
    ToOldest,
    ToNewest,
    /// By their encoding, so that a retraction knows where its row is.
    ByValue,
}

/// A row with its sort key. A list is entries end to end, each part behind its length.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry<'a> {
    pub order: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        Ok(Self { order: reader.sized()?, row: reader.sized()? })
    }

    #[inline]
    pub fn write(&self, list: &mut Vec<u8>) {
        put_bytes(list, self.order);
        put_bytes(list, self.row);
    }

    #[inline]
    fn written_len(&self) -> usize {
        2 * size_of::<u32>() + self.order.len() + self.row.len()
    }
}

/// An entry with its rank before and after a change; 0 where it is not in the list.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub entry: Entry<'a>,
    pub before: u64,
    pub after: u64,
}

pub(super) type Members<'a> = SmallVec<[Member<'a>; 16]>;

/// Ranks sort keys that come in order.
pub(super) struct Ranks<'a> {
    ranking: Ranking,
    previous: Option<&'a [u8]>,
    count: u64,
    rank: u64,
}

impl<'a> Ranks<'a> {
    #[inline]
    pub fn next(&mut self, order: &'a [u8]) -> u64 {
        self.count += 1;
        self.rank = match self.ranking {
            Ranking::RowNumber => self.count,
            _ if self.previous.replace(order) == Some(order) => self.rank,
            Ranking::Rank => self.count,
            Ranking::DenseRank => self.rank + 1,
        };
        self.rank
    }
}

/// Which ranks are kept.
#[derive(Clone)]
pub(super) struct Cut {
    pub spec: RankSpec,
    pub ties: Ties,
    pub last: u64,
}

impl Cut {
    pub fn new(spec: RankSpec, ties: Ties) -> Self {
        Self { last: spec.last.unwrap_or(u64::MAX), spec, ties }
    }

    /// Everything that gives the stored state its meaning.
    pub fn layout(&self) -> String {
        let RankSpec { schema, partition, order, ranking, first, numbered, window, .. } =
            &self.spec;
        let rows = describe_rows(schema, partition, order);
        let zone = window.map_or("no", |(_, calendar)| calendar.name());
        let Self { ties, last, .. } = self;
        format!(
            "{ranking:?} {first} to {last} of {rows}, ties {ties:?}, numbered {numbered}, {zone} windows"
        )
    }

    pub fn ranks<'a>(&self) -> Ranks<'a> {
        Ranks { ranking: self.spec.ranking, previous: None, count: 0, rank: 0 }
    }

    pub fn shows(&self, rank: u64) -> bool {
        (self.spec.first.max(1)..=self.last).contains(&rank)
    }

    /// Replaces `members` by the entries of `list`, none of which has a rank after yet.
    pub fn read<'a>(&self, list: &'a [u8], members: &mut Members<'a>) -> Result<()> {
        let (mut reader, mut ranks) = (Reader::new(list), self.ranks());
        members.clear();
        while !reader.rest().is_empty() {
            let entry = Entry::read(&mut reader)?;
            members.push(Member { entry, before: ranks.next(entry.order), after: 0 });
        }
        Ok(())
    }

    /// Adds rows that are never retracted, given in their order of arrival, to a list that has
    /// none past the last rank. Returns the new list if it differs.
    pub fn add(
        &self,
        list: &[u8],
        new: &mut [Candidate<'_>],
        lines: Option<&mut Lines>,
    ) -> Result<Option<Vec<u8>>> {
        let newest_wins = self.ties == Ties::ToNewest;
        if newest_wins {
            new.reverse();
        }
        new.sort_by_key(|candidate| candidate.entry.order);
        let (mut old, mut merged) = (Members::new(), Members::new());
        self.read(list, &mut old)?;
        let (mut old, mut ranks) = (old.iter().copied().peekable(), self.ranks());
        let mut has_changed = false;
        for &Candidate { entry, .. } in &*new {
            let is_ahead = |member: &Member<'_>| match member.entry.order.cmp(entry.order) {
                std::cmp::Ordering::Equal => !newest_wins,
                unequal => unequal.is_lt(),
            };
            while let Some(member) = old.next_if(is_ahead) {
                merged.push(Member { after: ranks.next(member.entry.order), ..member });
            }
            match ranks.next(entry.order) {
                after if after <= self.last => merged.push(Member { entry, before: 0, after }),
                _ => break,
            }
            has_changed = true;
        }
        if !has_changed {
            return Ok(None);
        }
        merged.extend(old.map(|member| Member { after: ranks.next(member.entry.order), ..member }));
        if let Some(lines) = lines {
            self.publish(&merged, lines);
        }
        let kept = merged.partition_point(|member| member.after <= self.last);
        Ok(Some(write_list(&merged[..kept])))
    }

    /// Adds to `lines` how the output changes: first what goes, then what comes.
    pub fn publish(&self, members: &[Member<'_>], lines: &mut Lines) {
        let has_moved = |member: &&Member<'_>| match self.spec.numbered {
            true => member.before != member.after,
            false => self.shows(member.before) != self.shows(member.after),
        };
        for member in members.iter().filter(has_moved).filter(|it| self.shows(it.before)) {
            lines.push(member.entry.row, member.before, true);
        }
        for member in members.iter().filter(has_moved).filter(|it| self.shows(it.after)) {
            lines.push(member.entry.row, member.after, false);
        }
    }
}

/// The list of those `members` that have a rank after the change.
pub(super) fn write_list(members: &[Member<'_>]) -> Vec<u8> {
    let entries = members.iter().filter(|member| member.after > 0).map(|member| member.entry);
    let mut list = Vec::with_capacity(entries.clone().map(|entry| entry.written_len()).sum());
    entries.for_each(|entry| entry.write(&mut list));
    list
}
