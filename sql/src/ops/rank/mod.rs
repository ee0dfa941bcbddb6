//! Top-N, deduplication and sorting: the operators that order rows.

mod candidates;
mod cut;
mod first_rows;
mod groups;
mod in_time;
mod lines;
mod materialize;
mod normalize;
mod reserve;
mod sort;
mod spec;
#[cfg(test)]
mod tests;
mod top;
mod window;

use std::sync::Arc;

use arrow::datatypes::Schema;
use millrace_runtime::batch::Batch;
use millrace_runtime::exchange::Keyed;
use millrace_runtime::graph::{Graph, Outlet};
use millrace_runtime::operator::MapBatches;
use millrace_runtime::{Error, Result};

use self::candidates::{Candidates, CandidatesCodec};
use self::cut::{Cut, Ties};
pub use self::spec::{DeduplicateSpec, Keep, MaterializeSpec, RankSpec, Ranking, SortSpec};
use super::common::types_at;
use crate::batch::{SortKey, describe_types, keyed, show_key, shuffle_by, types_of};

/// Adds a top-N, which is also `ORDER BY … LIMIT`. With a window, late rows leave on the side
/// output 1.
pub fn add_rank(graph: &mut Graph, input: Outlet, spec: RankSpec) -> Result<Outlet> {
    if spec.retracts && spec.window.is_some() {
        return Err(Error::Invalid("a window top-N takes rows that are never updated".into()));
    }
    let ties = if spec.retracts { Ties::ByValue } else { Ties::ToOldest };
    Ok(add_cut(graph, input, Cut::new(spec, ties)))
}

/// Adds a deduplication. In event time, the late rows that [`Keep::First`] drops leave on the side
/// output 1.
pub fn add_deduplicate(graph: &mut Graph, input: Outlet, spec: DeduplicateSpec) -> Result<Outlet> {
    let DeduplicateSpec { name, schema, partition, time, keep, ttl } = spec.clone();
    if let (Some(time), Keep::First | Keep::EveryVersion) = (time, keep) {
        let layout = format!("{keep:?} by {time} of {}", describe_rows(&schema, &partition, &[]));
        let input = shuffle_by(graph, &name, input, &partition);
        return Ok(graph.stateful(&name, &layout, [input], move |context| {
            in_time::InTime::open(&spec, time, context)
        }));
    }
    let latest_first = |column| SortKey { column, descending: true, nulls_first: false };
    let spec = RankSpec {
        name,
        schema,
        retracts: false,
        partition,
        order: time.map(latest_first).into_iter().collect(),
        ranking: Ranking::RowNumber,
        first: 1,
        last: Some(1),
        numbered: false,
        window: None,
        ttl,
    };
    let ties = if keep == Keep::First { Ties::ToOldest } else { Ties::ToNewest };
    Ok(add_cut(graph, input, Cut::new(spec, ties)))
}

/// Adds a sort. In event time, late rows leave on the side output 1.
pub fn add_sort(graph: &mut Graph, input: Outlet, spec: SortSpec) -> Result<Outlet> {
    let rows = describe_rows(&spec.schema, &[], &spec.order);
    let layout = format!("sort of {rows}, timed {}, netted {}", spec.by_event_time, spec.retracts);
    let (name, input) = (spec.name.clone(), shuffle_by(graph, &spec.name, input, &[]));
    Ok(graph.stateful(&name, &layout, [input], move |context| Ok(sort::Sort::open(&spec, context))))
}

/// Adds an operator that leaves one row for each key of a changelog.
pub fn add_materialize(graph: &mut Graph, input: Outlet, spec: MaterializeSpec) -> Result<Outlet> {
    let layout = format!("newest of {}", describe_rows(&spec.schema, &spec.key, &[]));
    let (name, input) = (spec.name.clone(), shuffle_by(graph, &spec.name, input, &spec.key));
    Ok(graph.stateful(&name, &layout, [input], move |context| {
        materialize::Materialize::open(&spec, context)
    }))
}

/// Adds an operator that turns upserts and deletions by key into a changelog.
pub fn add_normalize(graph: &mut Graph, input: Outlet, spec: MaterializeSpec) -> Outlet {
    let layout = format!("last upsert of {}", describe_rows(&spec.schema, &spec.key, &[]));
    let (name, input) = (spec.name.clone(), shuffle_by(graph, &spec.name, input, &spec.key));
    graph.stateful(&name, &layout, [input], move |context| {
        normalize::Normalize::open(&spec, context)
    })
}

fn add_cut(graph: &mut Graph, input: Outlet, cut: Cut) -> Outlet {
    let (cut, spec) = (Arc::new(cut.clone()), cut.spec);
    let (name, layout) = (&spec.name, cut.layout());
    if let Some(window) = spec.window {
        let input = shuffle_by(graph, name, input, &spec.partition);
        return graph.stateful(name, &layout, [input], move |context| {
            window::WindowTop::open(cut.clone(), window, context)
        });
    }
    if spec.order.is_empty() && spec.ranking == Ranking::RowNumber && cut.ties == Ties::ToOldest {
        let input = shuffle_by(graph, name, input, &spec.partition);
        return graph.stateful(name, &layout, [input], move |context| {
            first_rows::FirstRows::open(cut.clone(), context)
        });
    }
    let shared = cut.clone();
    let candidates = graph.stateless(&format!("{name} (keys)"), [input.forward()], move |_| {
        let cut = shared.clone();
        Ok(MapBatches(move |batch: Batch| {
            let input = keyed(batch.downcast()?, &cut.spec.partition)?;
            Ok(Batch::new(Candidates::shortlist(&cut, input)?))
        }))
    });
    let types = types_at(&cut.spec.schema, &cut.spec.partition);
    let show = move |keyed: &Keyed<Candidates>, row| show_key(&types, keyed.keys.get(row).bytes);
    graph.stateful(
        name,
        &layout,
        [candidates.by_key(CandidatesCodec).showing_keys(show)],
        move |context| top::Top::open(cut.clone(), context),
    )
}

fn describe_rows(schema: &Schema, partition: &[usize], order: &[SortKey]) -> String {
    let order: Vec<_> = order.iter().map(SortKey::to_string).collect();
    let types = describe_types(&types_of(schema));
    format!("({types}) in partitions {partition:?} by ({})", order.join(", "))
}
