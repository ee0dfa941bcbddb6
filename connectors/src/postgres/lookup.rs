//! Finds the rows of many keys with one query, behind a cache.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use millrace_runtime::{Error, Result};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Table;
use super::catalog::{Purpose, list, quoted, rows_of_parameter};
use super::session::Session;
use super::sink::json_array;
use crate::messages::Messages;
use crate::remote;

/// Which answers one subtask remembers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cache {
    /// The most rows; a key without any counts as one.
    pub max_rows: NonZeroUsize,
    /// How long after it was fetched an answer is used.
    pub after_write: Duration,
    /// How long after it was last used an answer is used.
    pub after_access: Duration,
    /// Whether it is remembered that a key has no rows.
    pub keeps_misses: bool,
}

/// One subtask's way to a table's rows by key.
pub struct Lookup {
    server: Arc<Server>,
    cache: Option<Cache>,
    answers: LruCache<Vec<u8>, Answer>,
    cached_rows: usize,
}

struct Answer {
    rows: Arc<Messages>,
    fetched: Instant,
    used: Instant,
}

struct Server {
    table: Table,
    fields: Option<Vec<String>>,
    session: Mutex<Option<Session>>,
}

impl Table {
    /// Looks rows up by the table's key, which need not be unique, and gives their `fields` or all.
    pub fn lookup(&self, fields: Option<Vec<String>>, cache: Option<Cache>) -> Lookup {
        let server = Arc::new(Server { table: self.clone(), fields, session: Mutex::default() });
        Lookup { server, cache, answers: LruCache::unbounded(), cached_rows: 0 }
    }
}

impl Lookup {
    /// The rows of each key. Keys and rows are JSON objects.
    pub async fn find(&mut self, keys: &[&[u8]]) -> Result<Vec<Arc<Messages>>> {
        let now = Instant::now();
        let mut found: Vec<_> = keys.iter().map(|key| self.recall(key, now)).collect();
        let missing: Vec<usize> = (0..keys.len()).filter(|&key| found[key].is_none()).collect();
        if !missing.is_empty() {
            let wanted = json_array(missing.iter().map(|&key| keys[key]))?;
            let (server, count) = (self.server.clone(), missing.len());
            let fetch = async move { remote::persist(|| server.fetch(&wanted, count)).await };
            let fetched = AbortOnDropHandle::new(remote::runtime()?.spawn(fetch)).await??;
            for (key, rows) in missing.into_iter().zip(fetched.into_iter().map(Arc::new)) {
                self.remember(keys[key], &rows, now);
                found[key] = Some(rows);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    fn recall(&mut self, key: &[u8], now: Instant) -> Option<Arc<Messages>> {
        let (cache, answer) = (self.cache.as_ref()?, self.answers.get_mut(key)?);
        if now - answer.fetched < cache.after_write && now - answer.used < cache.after_access {
            answer.used = now;
            return Some(answer.rows.clone());
        }
        self.cached_rows -= self.answers.pop(key)?.weight();
        None
    }

    fn remember(&mut self, key: &[u8], rows: &Arc<Messages>, now: Instant) {
        let Some(cache) = self.cache.as_ref().filter(|it| it.keeps_misses || !rows.is_empty())
        else {
            return;
        };
        let answer = Answer { rows: rows.clone(), fetched: now, used: now };
        self.cached_rows += answer.weight();
        self.cached_rows -= self.answers.put(key.to_vec(), answer).map_or(0, |old| old.weight());
        while self.cached_rows > cache.max_rows.get()
            && let Some((_, oldest)) = self.answers.pop_lru()
        {
            self.cached_rows -= oldest.weight();
        }
    }
}

impl Answer {
    fn weight(&self) -> usize {
        self.rows.len().max(1)
    }
}

impl Server {
    async fn fetch(&self, keys: &str, count: usize) -> Result<Vec<Messages>> {
        let (table, mut kept) = (&self.table, self.session.lock().await);
        let session = match kept.take() {
            Some(session) if !session.client.is_closed() => session,
            _ => table.connect().await?,
        };
        let (relation, failed) = (&session.relation, table.cannot("look rows up in"));
        let key = relation.fields(&table.key)?;
        let equal = (key.iter().enumerate())
            .map(|(index, part)| format!("t.{} = r.c{index}", quoted(&part.column.name)));
        let query = format!(
            "SELECT r.place, row_to_json(object.*)::text FROM ({}) r JOIN {} t ON {}, {}",
            rows_of_parameter(&key, Purpose::Comparing),
            relation.name,
            list(equal, " AND "),
            relation.objects(self.fields.as_deref(), table.lists_bytes)?
        );
        let mut found = vec![Messages::default(); count];
        for row in session.client.query(&query, &[&keys]).await.map_err(failed)? {
            let (place, object): (i64, &str) =
                (row.try_get(0).map_err(failed)?, row.try_get(1).map_err(failed)?);
            let rows = found.get_mut((place as usize).wrapping_sub(1));
            let rows = rows.ok_or_else(|| Error::Internal("a lookup found a stray row".into()))?;
            rows.push(Some(object.as_bytes()));
        }
        *kept = Some(session);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_expire_and_make_room() {
        let [after_access, after_write] = [4, 7].map(Duration::from_secs);
        let max_rows = NonZeroUsize::new(3).unwrap();
        let cache = Cache { max_rows, after_write, after_access, keeps_misses: false };
        let (mut lookup, start) = (Table::new("", "").lookup(None, Some(cache)), Instant::now());
        for (key, count) in [(b"a", 2), (b"b", 1), (b"c", 0), (b"d", 1)] {
            let mut rows = Messages::default();
            (0..count).for_each(|_| rows.push(Some(b"{}")));
            lookup.remember(key, &Arc::new(rows), start);
        }
        let mut has =
            |key, seconds| lookup.recall(key, start + Duration::from_secs(seconds)).is_some();
        assert_eq!([has(b"a", 0), has(b"c", 0), has(b"d", 4)], [false; 3]);
        assert_eq!([has(b"b", 3), has(b"b", 6), has(b"b", 7)], [true, true, false]);
        assert_eq!(lookup.cached_rows, 0);
    }
}
