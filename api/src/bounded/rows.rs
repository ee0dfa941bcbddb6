//! Hands gathered rows to the job's functions.

use std::cell::RefCell;
use std::rc::Rc;

use millrace_runtime::state::Merge;

use super::gather::Order;
use crate::Stored;
use crate::error::{EngineError, EngineResult};

/// The rows of one group or partition. They come from disk as they are asked for, so there may be
/// more than fit in memory. A function may return an iterator that is built on this one.
pub struct Rows<T>(Rc<dyn Supply<T>>);

impl<T> Iterator for Rows<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.next()
    }
}

trait Supply<T> {
    fn next(&self) -> Option<T>;
}

/// Reads a merge one section at a time: the rows whose order has the same `S`.
pub(super) struct Cursor<S, O, T>(Rc<RefCell<Place<S, O, T>>>);

struct Place<S, O, T> {
    merge: Merge<(S, O), T>,
    section: Option<S>,
    /// [`Rows`] cannot return this, so it ends early and the operator fails before any result.
    failure: Option<EngineError>,
}

impl<S: Order, O: Order, T: Stored> Cursor<S, O, T> {
    pub fn new(merge: Merge<(S, O), T>) -> Self {
        Self(Rc::new(RefCell::new(Place { merge, section: None, failure: None })))
    }

    /// Skips what is left of the current section, and names the next.
    pub fn next_section(&self) -> EngineResult<Option<S>> {
        let mut place = self.0.borrow_mut();
        while place.next().is_some() {}
        place.check()?;
        Ok(place.merge.peek().map(|(section, _)| section.clone()))
    }

    /// The rows of `section`, which are none unless it is the next.
    pub fn rows(&self, section: S) -> Rows<T> {
        self.0.borrow_mut().section = Some(section);
        Rows(self.0.clone())
    }

    /// Whether the current section has more rows.
    pub fn has_more(&self) -> bool {
        self.0.borrow().has_more()
    }

    /// Up to `limit` more rows of the current section.
    pub fn read(&self, limit: usize, into: &mut Vec<T>) -> EngineResult<()> {
        let mut place = self.0.borrow_mut();
        into.clear();
        into.extend(std::iter::from_fn(|| place.next()).take(limit));
        place.check()
    }

    /// A cursor that reads the same rows from here on.
    pub fn fork(&self) -> Self {
        let Place { merge, section, failure } = &*self.0.borrow();
        let (merge, section, failure) = (merge.clone(), section.clone(), failure.clone());
        Self(Rc::new(RefCell::new(Place { merge, section, failure })))
    }

    pub fn check(&self) -> EngineResult<()> {
        self.0.borrow().check()
    }
}

impl<S: Order, O: Order, T: Stored> Place<S, O, T> {
    #[inline]
    fn has_more(&self) -> bool {
        let is_current = |(section, _): &(S, O)| Some(section) == self.section.as_ref();
        self.failure.is_none() && self.merge.peek().is_some_and(is_current)
    }

    #[inline]
    fn next(&mut self) -> Option<T> {
        if !self.has_more() {
            return None;
        }
        self.merge.pop().map_err(|error| self.failure = Some(error)).ok()?.map(|(_, row)| row)
    }

    #[inline]
    fn check(&self) -> EngineResult<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl<S: Order, O: Order, T: Stored> Supply<T> for RefCell<Place<S, O, T>> {
    fn next(&self) -> Option<T> {
        self.borrow_mut().next()
    }
}
