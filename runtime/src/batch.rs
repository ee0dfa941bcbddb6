//! The unit of data on an edge.

use std::any::{Any, type_name};

use crate::keys::Keys;
use crate::{Error, Result};

/// The number of rows at which an operator should cut its output into another batch.
pub const BATCH_ROWS: usize = 8192;

/// Rows in some representation that the engine does not look into.
pub trait Rows: Any + Send {
    /// How many rows there are.
    fn row_count(&self) -> usize;

    /// Roughly the memory they hold, which is what they cost in credit.
    fn byte_size(&self) -> usize;

    /// A copy for another consumer. Rows that only ever have one consumer need none.
    fn duplicate(&self) -> Option<Batch> {
        None
    }

    /// Each row's key, if the rows were repartitioned by one.
    fn keys(&self) -> Option<&Keys> {
        None
    }
}

/// [`Rows`] of any type.
pub struct Batch(Box<dyn Rows>);

impl Batch {
    /// Erases the rows' type.
    pub fn new(rows: impl Rows) -> Self {
        Self(Box::new(rows))
    }

    /// The rows, if they are of this type.
    pub fn downcast_ref<R: Rows>(&self) -> Option<&R> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// Takes the rows back out.
    pub fn downcast<R: Rows>(self) -> Result<R> {
        let rows: Box<dyn Any> = self.0;
        rows.downcast()
            .map(|rows| *rows)
            .map_err(|_| Error::Internal(format!("expected a batch of {}", type_name::<R>())))
    }
}

impl std::ops::Deref for Batch {
    type Target = dyn Rows;

    fn deref(&self) -> &dyn Rows {
        &*self.0
    }
}

impl<T: Clone + Send + 'static> Rows for Vec<T> {
    fn row_count(&self) -> usize {
        self.len()
    }

    fn byte_size(&self) -> usize {
        size_of_val(self.as_slice())
    }

    fn duplicate(&self) -> Option<Batch> {
        Some(Batch::new(self.clone()))
    }
}
