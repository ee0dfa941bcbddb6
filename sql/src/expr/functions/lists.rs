//! Reading and building the `ARRAY` columns of the collection functions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ListArray, MapArray, NullBufferBuilder, UInt32Array, new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, Rows, SortField};

use crate::expr::binding::Outcome;
use crate::expr::columns::{Finish, Reader, Text, TextBuilder, Value};

/// The kind of parameter that gives, for each row, the positions of an array's elements.
pub(super) type List<'a> = Reader<'a, ListArray>;
/// The same for the entries of a map.
pub(super) type Map<'a> = Reader<'a, MapArray>;

fn span(offsets: &[i32], index: usize) -> Range<usize> {
    offsets[index] as usize..offsets[index + 1] as usize
}

impl List<'_> {
    pub fn get(&self, row: usize) -> Option<Range<usize>> {
        self.position(row).map(|index| span(self.array.value_offsets(), index))
    }
}

impl Map<'_> {
    pub fn get(&self, row: usize) -> Option<Range<usize>> {
        self.position(row).map(|index| span(self.array.value_offsets(), index))
    }
}

/// The kind of parameter that gives the position of each row's value, even if that is null.
pub(super) struct Any<'a>(&'a Value);

impl<'a> Any<'a> {
    pub fn read(value: &'a Value) -> Outcome<Self> {
        Ok(Self(value))
    }

    pub fn get(&self, row: usize) -> Option<usize> {
        Some(self.0.index(row))
    }
}

/// The elements of all the arrays in `value`.
pub(super) fn elements(value: &Value) -> Outcome<&ArrayRef> {
    Ok(List::read(value)?.array.values())
}

/// Each of `arrays`, which have one type, as bytes that are equal where its values are.
pub(super) fn comparable(arrays: &[&ArrayRef]) -> Outcome<Vec<Rows>> {
    let field = arrays.first().map(|first| SortField::new(first.data_type().clone()));
    let converter = RowConverter::new(field.into_iter().collect())?;
    let convert = |array: &&ArrayRef| Ok(converter.convert_columns(std::slice::from_ref(*array))?);
    arrays.iter().map(convert).collect()
}

/// Where each row's elements end, and which rows are null.
pub(super) struct Lengths {
    ends: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Lengths {
    pub fn new(rows: usize) -> Self {
        Self { ends: vec![0], nulls: NullBufferBuilder::new(rows) }
    }

    /// Adds a row with this many elements, or a null one.
    pub fn push(&mut self, length: Option<usize>) {
        self.ends.push(self.ends.last().unwrap_or(&0) + length.unwrap_or(0));
        self.nulls.append(length.is_some());
    }

    pub fn finish(mut self) -> Outcome<(OffsetBuffer<i32>, Option<NullBuffer>)> {
        let ends = self.ends.into_iter().map(i32::try_from).collect::<Result<Vec<_>, _>>();
        let ends = ends.map_err(|_| "the collections of one batch have too many elements")?;
        Ok((OffsetBuffer::new(ends.into()), self.nulls.finish()))
    }

    pub fn into_lists(self, values: ArrayRef) -> Outcome<ArrayRef> {
        let (offsets, nulls) = self.finish()?;
        let field = Field::new_list_field(values.data_type().clone(), true);
        Ok(Arc::new(ListArray::try_new(Arc::new(field), offsets, values, nulls)?))
    }
}

/// A source and a position in it.
pub(super) type Pick = (usize, usize);

/// Builds arrays out of values that are picked from `sources`, which have one type.
pub(super) struct Picked<'a> {
    sources: Vec<&'a ArrayRef>,
    picks: Vec<Pick>,
    lengths: Lengths,
}

impl<'a> Picked<'a> {
    pub fn new(sources: Vec<&'a ArrayRef>, rows: usize) -> Self {
        Self { sources, picks: Vec::new(), lengths: Lengths::new(rows) }
    }

    pub fn append_option(&mut self, picks: Option<impl IntoIterator<Item = Pick>>) {
        let before = self.picks.len();
        let length = picks.map(|picks| self.picks.extend(picks));
        self.lengths.push(length.map(|()| self.picks.len() - before));
    }

    pub fn append_null(&mut self) {
        self.lengths.push(None);
    }
}

impl Finish for Picked<'_> {
    fn into_array(self) -> Outcome<ArrayRef> {
        self.lengths.into_lists(gather(&self.sources, &self.picks)?)
    }
}

pub(super) fn gather(sources: &[&ArrayRef], picks: &[Pick]) -> Outcome<ArrayRef> {
    let sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
    if sources.is_empty() {
        return Ok(new_empty_array(&DataType::Null));
    }
    Ok(interleave(&sources, picks)?)
}

/// Builds a column of single values that are picked from `source`.
pub(super) struct Single<'a> {
    source: &'a ArrayRef,
    positions: Vec<Option<u32>>,
}

impl<'a> Single<'a> {
    pub fn new(source: &'a ArrayRef) -> Self {
        Self { source, positions: Vec::new() }
    }

    pub fn append_option(&mut self, position: Option<usize>) {
        self.positions.push(position.map(|position| position as u32));
    }

    pub fn append_null(&mut self) {
        self.positions.push(None);
    }
}

impl Finish for Single<'_> {
    fn into_array(self) -> Outcome<ArrayRef> {
        if self.source.is_empty() {
            return Ok(arrow::array::new_null_array(self.source.data_type(), self.positions.len()));
        }
        Ok(take(self.source, &UInt32Array::from(self.positions), None)?)
    }
}

/// Builds an `ARRAY<STRING>` column.
pub(super) struct TextLists {
    texts: TextBuilder,
    lengths: Lengths,
}

impl TextLists {
    pub fn new(rows: usize) -> Self {
        Self { texts: Text::builder(rows), lengths: Lengths::new(rows) }
    }

    pub fn append_option(&mut self, texts: Option<impl Iterator<Item = Option<impl AsRef<str>>>>) {
        let length = texts.map(|texts| texts.map(|text| self.texts.append_option(text)).count());
        self.lengths.push(length);
    }

    pub fn append_null(&mut self) {
        self.lengths.push(None);
    }
}

impl Finish for TextLists {
    fn into_array(self) -> Outcome<ArrayRef> {
        self.lengths.into_lists(self.texts.into_array()?)
    }
}
