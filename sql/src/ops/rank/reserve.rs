//! Top-N over rows that can be retracted.
//!
//! A partition's sorted list reaches somewhat past the last rank. All worse rows lie unsorted in a
//! reserve, which is searched only when the list runs short. The list's slack grows with the square
//! root of the reserve, which balances the cost of rewriting the one and of searching the other.

use millrace_runtime::Result;
use millrace_runtime::encoding::Reader;
use millrace_runtime::state::{Bags, Lists, Slot};

use super::candidates::Candidate;
use super::cut::{Cut, Entry, Member, Members, write_list};
use super::lines::Lines;

const MIN_SLACK: usize = 8;

/// One partition's state.
pub(super) struct Partition<'a> {
    pub lists: &'a mut Lists,
    pub list: Slot,
    pub reserves: &'a mut Bags,
    pub reserve: Slot,
}

/// An entry, and how many copies of it come or go.
type Delta<'a> = (Entry<'a>, i64);

impl Partition<'_> {
    pub fn apply(
        &mut self,
        cut: &Cut,
        changes: &mut [Candidate<'_>],
        lines: &mut Lines,
    ) -> Result<()> {
        changes.sort_unstable_by_key(|change| change.entry);
        let deltas = changes.chunk_by(|a, b| a.entry == b.entry).map(|copies| {
            let sign = |copy: &Candidate<'_>| if copy.is_retraction { -1 } else { 1 };
            (copies[0].entry, copies.iter().map(sign).sum())
        });
        let deltas: Vec<Delta<'_>> = deltas.filter(|&(_, count)| count != 0).collect();
        let mut wanted = self.slack(0);
        while !self.try_apply(cut, &deltas, lines)? {
            self.refill(wanted)?;
            wanted *= 2;
        }
        self.reserves.compact(self.reserve);
        Ok(())
    }

    fn slack(&self, listed: usize) -> usize {
        MIN_SLACK.max(4 * (self.reserves.len(self.reserve) + listed).isqrt())
    }

    /// Changes nothing and says so if rows of the reserve might be within the ranks afterwards.
    fn try_apply(&mut self, cut: &Cut, deltas: &[Delta<'_>], lines: &mut Lines) -> Result<bool> {
        let mut old = Members::new();
        cut.read(self.lists.get(self.list), &mut old)?;
        let has_reserve = self.reserves.len(self.reserve) > 0;
        let (merged, beyond) = merge(cut, &old, deltas, has_reserve);
        let within = merged.iter().position(|member| member.after > cut.last);
        if within.is_none() && has_reserve {
            return Ok(false);
        }
        cut.publish(&merged, lines);

        let (within, slack) = (within.unwrap_or(merged.len()), self.slack(merged.len()));
        let kept = if merged.len() > within + 2 * slack { within + slack } else { merged.len() };
        let demoted = merged[kept..].iter().filter(|member| member.after > 0);
        let mut item = Vec::new();
        for (entry, count) in demoted.map(|member| (member.entry, 1)).chain(beyond) {
            item.clear();
            entry.write(&mut item);
            for _ in 0..count {
                self.reserves.add(self.reserve, &[], &item)?;
            }
            for _ in count..0 {
                self.reserves.remove(self.reserve, &item);
            }
        }
        let has_changed = kept < merged.len() || merged.iter().any(|it| it.before != it.after);
        let list = has_changed.then(|| write_list(&merged[..kept]));
        drop((old, merged));
        if let Some(list) = list {
            self.lists.edit(self.list, |old| *old = list);
        }
        Ok(true)
    }

    /// Moves the best `wanted` rows of the reserve to the end of the list.
    fn refill(&mut self, wanted: usize) -> Result<()> {
        let items = self.reserves.places(self.reserve).map(|place| self.reserves.item(place));
        let entries = items.map(|item| Ok((Entry::read(&mut Reader::new(item))?, item)));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        if wanted < entries.len() {
            entries.select_nth_unstable_by_key(wanted, |(entry, _)| *entry);
            entries.truncate(wanted);
        }
        entries.sort_unstable_by_key(|(entry, _)| *entry);
        let promoted: Vec<Vec<u8>> = entries.into_iter().map(|(_, item)| item.to_vec()).collect();
        for item in promoted {
            self.reserves.remove(self.reserve, &item);
            self.lists.append(self.list, |list| list.extend_from_slice(&item));
        }
        Ok(())
    }
}

/// The members after sorted `deltas`, and the deltas that are for the reserve.
fn merge<'a>(
    cut: &Cut,
    old: &[Member<'a>],
    deltas: &[Delta<'a>],
    has_reserve: bool,
) -> (Members<'a>, Vec<Delta<'a>>) {
    let boundary = old.last().map(|member| member.entry);
    let listed = deltas.partition_point(|(entry, _)| !has_reserve || Some(*entry) <= boundary);
    let (mut merged, mut beyond) = (Members::new(), deltas[listed..].to_vec());
    let (mut old, mut ranks) = (old.iter().copied().peekable(), cut.ranks());
    for &(entry, mut count) in &deltas[..listed] {
        while let Some(mut member) = old.next_if(|member| member.entry <= entry) {
            match count < 0 && member.entry == entry {
                true => count += 1,
                false => member.after = ranks.next(member.entry.order),
            }
            merged.push(member);
        }
        merged.extend((0..count).map(|_| Member {
            entry,
            before: 0,
            after: ranks.next(entry.order),
        }));
        // Copies of the list's last row can be in the reserve too.
        beyond.extend((count < 0).then_some((entry, count)));
    }
    merged.extend(old.map(|member| Member { after: ranks.next(member.entry.order), ..member }));
    (merged, beyond)
}
