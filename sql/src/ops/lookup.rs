//! The join that asks a database for each row's partners, a batch of keys at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, SchemaRef};
use foldhash::HashMap;
use millrace_runtime::batch::{BATCH_ROWS, Batch};
use millrace_runtime::encoding::{self, Reader};
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::keys::Key;
use millrace_runtime::operator::{Operator, Output};
use millrace_runtime::state::{Bags, Cache, Expiry, Table};
use millrace_runtime::time::Timestamp;
use millrace_runtime::{Result, async_trait};

use super::common::type_list;
use crate::batch::{
    BATCH_BYTES, Changes, OrEngineError, Packed, columns_at, decode_rows, encode_keys, encode_rows,
    record_batch, shuffle_by, types_of,
};
use crate::expr::Compiled;

/// One subtask's way to a table's rows by key.
#[async_trait(?Send)]
pub(crate) trait Find {
    /// The rows of distinct keys without nulls. It may give more than are equal to a key in SQL.
    async fn find(&mut self, keys: RecordBatch) -> Result<Found>;
}

pub(crate) type Finders = Arc<dyn Fn() -> Result<Box<dyn Find>> + Send + Sync>;

pub(crate) struct Found {
    pub rows: RecordBatch,
    /// For each row, the index of its key; ascending.
    pub keys: Vec<u32>,
}

pub(crate) struct LookupSpec {
    pub name: String,
    pub finders: Finders,
    /// The left columns that are looked up.
    pub key: Vec<usize>,
    /// Which of the rows found count, and the right columns that they give.
    pub filter: Option<Compiled>,
    pub values: Vec<Compiled>,
    /// The left columns and then the right ones, and the whole condition on them.
    pub pairs: SchemaRef,
    pub condition: Compiled,
    /// The columns of `pairs` that are emitted.
    pub output: Vec<usize>,
    pub keeps_unmatched: bool,
    /// Whether left rows can be retracted.
    pub retracts: bool,
    pub ttl: Option<i64>,
}

pub(crate) fn add_lookup(graph: &mut Graph, input: Outlet, spec: LookupSpec) -> Outlet {
    let (name, spec) = (spec.name.clone(), Arc::new(spec));
    let open = |spec: &Arc<LookupSpec>, given| {
        Ok(Lookup { finder: (spec.finders)()?, spec: spec.clone(), given })
    };
    if !spec.retracts {
        return graph.stateless(&name, [input.forward()], move |_| open(&spec, None));
    }
    let (types, key) = (type_list(&types_of(&spec.pairs)), &spec.key);
    let layout = format!("last {} of {types} looked up by {key:?}", spec.values.len());
    let input = shuffle_by(graph, &name, input, key);
    graph.stateful(&name, &layout, [input], move |context| {
        let partners = Table::open(context.store(), "partners", Bags::new(0))?;
        let expiry = Expiry::open(context.store(), "expiry", spec.ttl)?;
        open(&spec, Some(Given { partners, expiry }))
    })
}

struct Lookup {
    spec: Arc<LookupSpec>,
    finder: Box<dyn Find>,
    given: Option<Given>,
}

/// A retraction must take back what its row was joined with, whatever the table holds by now.
struct Given {
    /// For each distinct left row, the right rows that each of its copies got.
    partners: Table<Bags>,
    expiry: Expiry,
}

/// The right rows for one batch.
struct Matches {
    columns: Vec<ArrayRef>,
    encoded: Packed,
    /// For each left row, the index of its key.
    keys: Vec<Option<u32>>,
    /// For each right row, the same; ascending.
    right_keys: Vec<u32>,
}

/// The rows that are ready to be emitted.
#[derive(Default)]
struct Pairs {
    left: Vec<u32>,
    /// One without bytes stands for nulls.
    right: Packed,
}

impl Lookup {
    async fn fetch(&mut self, changes: &Changes) -> Result<Matches> {
        let columns = columns_at(&changes.rows, &self.spec.key);
        let encoded = encode_keys(&columns, changes.len())?;
        let (mut numbers, mut firsts) = (HashMap::default(), Vec::new());
        let keys = (0..changes.len()).map(|row| {
            let asks = !changes.is_retraction(row) && columns.iter().all(|it| it.is_valid(row));
            asks.then(|| {
                *numbers.entry(encoded.get(row).bytes).or_insert_with(|| {
                    firsts.push(row as u32);
                    firsts.len() as u32 - 1
                })
            })
        });
        let keys = keys.collect();
        let distinct = Changes::inserts(changes.rows.project(&self.spec.key).or_engine()?);
        let mut found = self.finder.find(distinct.take(&firsts)?.rows).await?;
        if let Some(filter) = &self.spec.filter {
            let passes = filter.matches(&found.rows)?;
            let mut each = passes.iter();
            found.keys.retain(|_| each.next() == Some(Some(true)));
            found.rows = filter_record_batch(&found.rows, &passes).or_engine()?;
        }
        let columns = self.spec.values.iter().map(|value| Ok(value.evaluate(&found.rows)?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let encoded = encode_rows(&columns, found.keys.len())?;
        Ok(Matches { columns, encoded, keys, right_keys: found.keys })
    }

    /// From the left row `first` on, each row's partners, for as many rows as make a batch.
    fn partners(
        &self,
        changes: &Changes,
        matches: &Matches,
        first: usize,
    ) -> Result<Vec<Vec<u32>>> {
        let (mut left, mut right, mut end) = (Vec::new(), Vec::new(), first);
        while end < changes.len() && left.len() < BATCH_ROWS {
            if let Some(key) = matches.keys[end] {
                let bound = |key| matches.right_keys.partition_point(|&it| it < key) as u32;
                right.extend(bound(key)..bound(key + 1));
                left.resize(right.len(), end as u32);
            }
            end += 1;
        }
        let take =
            |columns, picks: &[u32]| take_arrays(columns, &UInt32Array::from(picks.to_vec()), None);
        let mut columns = take(changes.rows.columns(), &left).or_engine()?;
        columns.extend(take(&matches.columns, &right).or_engine()?);
        let pairs = record_batch(self.spec.pairs.clone(), columns, left.len())?;
        let mut partners = vec![Vec::new(); end - first];
        for (pair, passes) in self.spec.condition.matches(&pairs)?.iter().enumerate() {
            if passes == Some(true) {
                partners[left[pair] as usize - first].push(right[pair]);
            }
        }
        Ok(partners)
    }

    async fn emit(&self, changes: &Changes, pairs: Pairs, out: &mut Output) -> Result<()> {
        let types: Vec<DataType> =
            self.spec.values.iter().map(|it| it.data_type().clone()).collect();
        let left = changes.take(&pairs.left)?;
        let mut columns = left.rows.columns().to_vec();
        columns.extend(decode_rows(&types, pairs.right.iter())?);
        let shown = self.spec.output.iter().map(|&column| columns[column].clone()).collect();
        let schema = Arc::new(self.spec.pairs.project(&self.spec.output).or_engine()?);
        out.emit(left.with_columns(schema, shown)?.into()).await
    }
}

impl Given {
    /// Notes the `partners` of an addition, or gives a retraction those of its row.
    fn settle(&mut self, slot: u32, retracts: bool, partners: &mut Packed) -> Result<()> {
        let bags = &mut self.partners.values;
        if !retracts {
            let mut item = Vec::new();
            encoding::put_u32(&mut item, partners.len() as u32);
            for partner in partners.iter() {
                encoding::put_bytes(&mut item, partner);
            }
            return bags.add(slot, &[], &item).map(drop);
        }
        partners.clear();
        let Some(oldest) = bags.next(slot, &mut 0) else { return Ok(()) };
        let item = bags.item(oldest).to_vec();
        bags.remove(slot, &item);
        bags.compact(slot);
        let mut reader = Reader::new(&item);
        for _ in 0..reader.u32()? {
            partners.push(reader.sized()?);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Operator for Lookup {
    async fn process(&mut self, _: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (changes, slots) = match &mut self.given {
            None => (batch.downcast::<Changes>()?, Vec::new()),
            Some(given) => {
                let Keyed::<Changes> { keys, rows: changes } = batch.downcast()?;
                let rows = encode_rows(changes.rows.columns(), changes.len())?;
                let groups = || keys.groups().iter().zip(rows.iter());
                let whole_rows = || groups().map(|(group, row)| Key::in_group(*group, row));
                given.expiry.renew(whole_rows())?;
                (changes, given.partners.locate(whole_rows())?)
            }
        };
        let matches = self.fetch(&changes).await?;
        let (mut pairs, mut partners, mut row) = (Pairs::default(), Packed::default(), 0);
        while row < changes.len() {
            for found in self.partners(&changes, &matches, row)? {
                partners.clear();
                found.iter().for_each(|&right| partners.push(matches.encoded.get(right as usize)));
                if found.is_empty() && self.spec.keeps_unmatched {
                    partners.push(&[]);
                }
                if let Some(given) = &mut self.given {
                    given.settle(slots[row], changes.is_retraction(row), &mut partners)?;
                }
                partners.iter().for_each(|partner| pairs.right.push(partner));
                pairs.left.resize(pairs.right.len(), row as u32);
                row += 1;
                if pairs.left.len() >= 2 * BATCH_ROWS || pairs.right.byte_len() >= BATCH_BYTES {
                    self.emit(&changes, std::mem::take(&mut pairs), out).await?;
                }
            }
        }
        self.emit(&changes, pairs, out).await
    }

    fn wake_at(&self) -> Option<Timestamp> {
        self.given.as_ref()?.expiry.wake_at()
    }

    async fn wake(&mut self, now: Timestamp, _: &mut Output) -> Result<()> {
        let Some(Given { partners, expiry }) = &mut self.given else { return Ok(()) };
        for slot in partners.locate(expiry.take_expired(now)?.iter())? {
            partners.values.clear(slot);
        }
        Ok(())
    }

    fn state(&mut self) -> Vec<&mut dyn Cache> {
        match &mut self.given {
            Some(Given { partners, expiry }) => vec![partners, expiry],
            None => Vec::new(),
        }
    }
}
