//! `connected-components INPUT OUTPUT`: reads a graph with an edge such as `4 7` on each line, and
//! writes each vertex with the least vertex that it is connected to.

use std::process::ExitCode;

use millrace::prelude::*;
use serde::{Deserialize, Serialize};

type Vertex = u64;

/// What a vertex is told.
#[derive(Clone, Serialize, Deserialize)]
enum News {
    Neighbour(Vertex),
    ConnectedTo(Vertex),
}

fn both_ways(line: String) -> millrace::Result<Vec<(Vertex, News)>> {
    let ends: Result<Vec<Vertex>, _> = line.split_whitespace().map(str::parse).collect();
    match ends.as_deref() {
        Ok(&[a, b]) => Ok(vec![(a, News::Neighbour(b)), (b, News::Neighbour(a))]),
        Ok([]) => Ok(Vec::new()),
        _ => Err(format!("`{line}` is no edge. Write two whole numbers on each line").into()),
    }
}

/// Each vertex tells its neighbours the least vertex it knows of, whenever that is news to them.
fn gossip(news: Stream<(Vertex, News)>) -> Stream<(Vertex, Vertex)> {
    let mut process = news.key_by(|(vertex, _)| *vertex).process("vertices");
    let (least, neighbours) = (process.value("least"), process.list("neighbours"));
    process.on_row(move |context, (vertex, news)| {
        let known = least.get(context)?.unwrap_or(vertex);
        match news {
            News::Neighbour(neighbour) => {
                neighbours.push(context, &neighbour)?;
                context.emit((neighbour, known));
            }
            News::ConnectedTo(other) if other < known => {
                least.set(context, other)?;
                neighbours.get(context)?.into_iter().for_each(|to| context.emit((to, other)));
            }
            News::ConnectedTo(_) => {}
        }
        Ok(())
    })
}

fn main() -> ExitCode {
    millrace::run("connected-components", |job| {
        job.source("edges", Files::text(job.next_arg::<String>("INPUT")?))
            .try_flat_map(both_ways)
            .iterate("gossip", |news| {
                let told = gossip(news);
                (told.clone().map(|(vertex, other)| (vertex, News::ConnectedTo(other))), told)
            })
            .group_by(|(vertex, _)| *vertex)
            .aggregate(
                "components",
                Min::of(|&(vertex, other): &(Vertex, Vertex)| vertex.min(other)),
            )
            .map(|(vertex, least)| format!("{vertex} {least}"))
            .sink("output", Files::text(job.next_arg::<String>("OUTPUT")?));
        Ok(())
    })
}
