//! Reads each shard in the order of its sequence numbers.
//!
//! Those are the same in every copy of a shard and outlast merges and restarts, whereas a scroll or
//! a point in time expires while a job is down. A shard of a shrunk index has the numbers of each
//! shard that went into it, so several documents can share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_runtime::source::Source;
use millrace_runtime::{Error, Result, async_trait};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Index;
use crate::documents::{self, Feed, Reading, Scan};
use crate::remote::http::Client;

const SHARDS: &str = "index.number_of_shards";
const UUID: &str = "index.uuid";

impl Index {
    /// A source that reads the documents which match `query`, or all, `page_size` at a time.
    pub fn source(
        &self,
        query: Option<Value>,
        page_size: usize,
        reading: Reading,
    ) -> Arc<dyn Source> {
        let query = query.unwrap_or_else(|| json!({"match_all": {}}));
        // Decoders take a field's name in any letter case, so the server cannot pick the fields.
        let needs_fields = reading.fields.as_ref().is_none_or(|fields| !fields.is_empty());
        documents::source(
            IndexScan { index: self.clone(), query, needs_fields, page_size },
            reading,
        )
    }
}

struct IndexScan {
    index: Index,
    query: Value,
    needs_fields: bool,
    page_size: usize,
}

#[derive(Deserialize)]
struct Settings {
    settings: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Page {
    timed_out: bool,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_source")]
    document: Option<Box<RawValue>>,
    sort: (i64,),
}

/// A sequence number, and the ids of the documents with that number which have been read.
#[derive(Default, Serialize, Deserialize)]
struct Position(i64, Vec<String>);

impl Position {
    fn pass(&mut self, hit: &Hit) {
        if std::mem::replace(&mut self.0, hit.sort.0) != hit.sort.0 {
            self.1.clear();
        }
        self.1.push(hit.id.clone());
    }
}

impl IndexScan {
    /// Each shard's name as a split: its index, that index's identity, and its number.
    async fn shards(&self, client: &Client) -> Result<Vec<String>> {
        let path = [&self.index.name, "_settings", &format!("{SHARDS},{UUID}")];
        let request = client.request(Method::GET, &path)?.query(&[("flat_settings", "true")]);
        let answer = client.send(&format!("list `{}`", self.index.name), request).await?;
        let mut shards = Vec::new();
        for (index, Settings { settings }) in client.parse::<BTreeMap<String, _>>(&answer)? {
            let count = settings.get(SHARDS).and_then(|count| count.parse::<u16>().ok());
            let (count, uuid) = count.zip(settings.get(UUID)).ok_or_else(|| {
                Error::Invalid(format!("{} does not show the shards of `{index}`", client.name))
            })?;
            shards.extend((0..count).map(|shard| format!("{index}/{uuid}/{shard}")));
        }
        Ok(shards)
    }

    async fn check_identity(&self, client: &Client, split: &str) -> Result<()> {
        if self.shards(client).await?.iter().any(|shard| shard == split) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "shard {split} is no longer part of {}: its index was deleted or replaced while it \
             was being read. Start the job afresh",
            self.index.shown()
        )))
    }

    /// The request names what the user did, so that an alias's filter applies.
    async fn page(
        &self,
        client: &Client,
        split: &str,
        Position(number, read): &Position,
    ) -> Result<Vec<Hit>> {
        let (index, shard) =
            (split.split('/').next(), split.rsplit('/').next().unwrap_or_default());
        let filter = [
            &self.query,
            &json!({"term": {"_index": index}}),
            &json!({"range": {"_seq_no": {"gte": number}}}),
        ];
        let body = json!({
            "query": {"bool": {"filter": filter, "must_not": {"ids": {"values": read}}}},
            "sort": ["_seq_no"],
            "size": self.page_size,
            "track_total_hits": false,
            "_source": self.needs_fields,
        });
        let request = client.request(Method::POST, &[&self.index.name, "_search"])?.query(&[
            ("preference", &*format!("_shards:{shard}")),
            ("allow_partial_search_results", "false"),
        ]);
        let action = format!("read `{}`", self.index.name);
        match client.parse(&client.send(&action, request.json(&body)).await?)? {
            Page { timed_out: false, hits } => Ok(hits.hits),
            _ => Err(Error::Unavailable(format!("cannot {action}: the search timed out"))),
        }
    }
}

#[async_trait]
impl Scan for IndexScan {
    async fn splits(&self) -> Result<Vec<String>> {
        let shards = self.shards(&self.index.client()?).await?;
        if shards.is_empty() {
            return Err(Error::Invalid(format!("no index matches {}", self.index.shown())));
        }
        Ok(shards)
    }

    async fn scan(&self, split: &str, after: Option<&str>, feed: &mut Feed) -> Result<()> {
        let client = self.index.client()?;
        let mut after =
            after.map_or(Ok(Position::default()), serde_json::from_str).map_err(|_| {
                Error::Checkpoint(format!("the stored position in shard {split} is damaged"))
            })?;
        self.check_identity(&client, split).await?;
        loop {
            let hits = self.page(&client, split, &after).await?;
            for hit in &hits {
                let document = match &hit.document {
                    Some(document) => document.get(),
                    None if !self.needs_fields => "{}",
                    None => {
                        let index = self.index.shown();
                        return Err(Error::Invalid(format!("{index} keeps no `_source` to read")));
                    }
                };
                after.pass(hit);
                feed.push(document.as_bytes(), &json!(after).to_string()).await;
            }
            if hits.len() < self.page_size {
                // An index that was replaced meanwhile would just have seemed short.
                return self.check_identity(&client, split).await;
            }
        }
    }
}
