//! Decides when a file that has appeared in a watched folder is complete.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use crate::files::Entry;

/// A file that was written to more recently than this may still be being copied in.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

/// The size and the time of each file in the last listing.
#[derive(Default)]
pub struct Watch(HashMap<String, (u64, SystemTime)>);

impl Watch {
    /// The files that are known, or ready to be read.
    pub fn settled(&mut self, mut files: Vec<Entry>, known: &BTreeSet<String>) -> Vec<Entry> {
        let now = files.iter().map(|file| (file.name.clone(), (file.size, file.modified)));
        let before = std::mem::replace(&mut self.0, now.collect());
        // Another file may take a name before that is forgotten.
        for (name, &seen) in before.iter().filter(|(name, _)| known.contains(*name)) {
            self.0.entry(name.clone()).or_insert(seen);
        }
        files.retain(|file| {
            let is_same = before.get(&file.name).map(|&seen| seen == (file.size, file.modified));
            if known.contains(&file.name) {
                if is_same == Some(false) {
                    tracing::warn!(
                        "{} has changed since it was found, and a watched file is read only once. \
                         Move complete files into the folder, or follow them ('source.follow')",
                        file.name
                    );
                }
                return true;
            }
            // A time in the future comes from another machine's clock.
            let has_settled =
                file.modified.elapsed().map_or(is_same == Some(true), |age| age > SETTLED_AFTER);
            file.is_remote() || (file.size > 0 && has_settled)
        });
        files
    }
}
