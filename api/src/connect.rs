//! Bringing two streams together.

use std::sync::Arc;

use millrace_runtime::operator::MapBatches;
use serde::{Deserialize, Serialize};

use crate::{Data, KeyedStream, Stored, Stream};

/// A row from one of two connected streams.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Either<A, B> {
    /// From the stream on which `connect` was called.
    Left(A),
    /// From the other.
    Right(B),
}

impl<T: Data> Stream<T> {
    /// The rows of both streams. The result has event time if both have, and its watermark is that
    /// of the slower.
    pub fn union(self, other: Self) -> Self {
        let inputs = [self.outlet.forward(), other.outlet.forward()];
        let outlet =
            self.job.graph(|graph| graph.stateless("union", inputs, |_| Ok(MapBatches(Ok))));
        let mut both = self.then(outlet);
        both.has_time &= other.has_time;
        both.is_bounded &= other.is_bounded;
        both.is_placed |= other.is_placed;
        both
    }

    /// The rows of two streams of different types, as by [`Self::union`].
    pub fn connect<B: Data>(self, other: Stream<B>) -> Stream<Either<T, B>> {
        self.map(Either::Left).union(other.map(Either::Right))
    }
}

impl<A: Data, B: Data> Stream<Either<A, B>> {
    /// [`Self::map`] with a function for each side.
    pub fn co_map<U: Data>(
        self,
        left: impl Fn(A) -> U + Send + Sync + 'static,
        right: impl Fn(B) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        self.map(move |row| match row {
            Either::Left(row) => left(row),
            Either::Right(row) => right(row),
        })
    }

    /// [`Self::flat_map`] with a function for each side.
    pub fn co_flat_map<U: Data, L: IntoIterator<Item = U>, R: IntoIterator<Item = U>>(
        self,
        left: impl Fn(A) -> L + Send + Sync + 'static,
        right: impl Fn(B) -> R + Send + Sync + 'static,
    ) -> Stream<U> {
        self.flat_map(move |row| {
            let (lefts, rights) = match row {
                Either::Left(row) => (Some(left(row)), None),
                Either::Right(row) => (None, Some(right(row))),
            };
            lefts.into_iter().flatten().chain(rights.into_iter().flatten())
        })
    }
}

impl<K: Stored, T: Stored> KeyedStream<K, T> {
    /// The rows of two keyed streams, whose equal keys then share their state and their windows.
    pub fn connect<B: Stored>(self, other: KeyedStream<K, B>) -> KeyedStream<K, Either<T, B>> {
        let (left, right) = (Arc::clone(&self.key_of), Arc::clone(&other.key_of));
        self.stream.connect(other.stream).key_by(move |row| match row {
            Either::Left(row) => left(row),
            Either::Right(row) => right(row),
        })
    }
}
