//! Gathers the items that have the same key.

use millrace_runtime::keys::{Key, Keys};
use millrace_runtime::state::KeyIndex;

/// Items by key, each key's in the order in which they came.
pub(super) struct Groups<T> {
    /// The distinct keys.
    pub keys: Keys,
    items: Vec<T>,
    /// Where each key's items end.
    ends: Vec<usize>,
}

impl<T: Copy + Default> Groups<T> {
    /// Groups `len` items.
    pub fn new<'k>(
        len: usize,
        keys: impl Iterator<Item = Key<'k>>,
        items: impl Iterator<Item = T>,
    ) -> Self {
        let mut index = KeyIndex::with_capacity(len / 2);
        let mut numbers = Vec::with_capacity(len);
        keys.for_each(|key| numbers.push(index.insert(key)));
        let mut cursors = vec![0; index.keys().len()];
        numbers.iter().for_each(|&number| cursors[number as usize] += 1);
        let mut total = 0;
        for cursor in &mut cursors {
            total += std::mem::replace(cursor, total);
        }
        let mut grouped = vec![T::default(); total];
        for (item, number) in items.zip(numbers) {
            let cursor = &mut cursors[number as usize];
            grouped[*cursor] = item;
            *cursor += 1;
        }
        Self { keys: index.into_keys(), items: grouped, ends: cursors }
    }

    /// The items of the key at `index`.
    #[inline]
    pub fn items(&mut self, index: usize) -> &mut [T] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &mut self.items[start..self.ends[index]]
    }
}
