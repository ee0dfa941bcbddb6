//! Apache Parquet, in files.

mod pages;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Extraction, columns_of};
pub use write::{Codec, layout, layout_of_values};
