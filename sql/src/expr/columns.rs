//! Typed access to a kernel's arguments, and the loops that most kernels share.
//!
//! A *kind* ([`Text`], [`Long`], …) stands for a parameter or result of a function: it says which
//! types are accepted, reads a column, and names the builder of a result.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, Datum,
    PrimitiveArray, PrimitiveBuilder, StringArray, StringBuilder, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, DurationMillisecondType, Float64Type, Int32Type,
    Int64Type, IntervalYearMonthType,
};

use super::binding::{Failure, Outcome};

/// Fills `$out` with `$body`, an `Option`, for each row where no argument is null, and with null
/// for the others. Each `state = value` is set up once a batch, and sees the arguments as columns.
macro_rules! each_row {
    ($args:expr, $out:expr, $($state:ident = $init:expr,)*
     |$($name:ident: $kind:ident),+| $body:expr) => {{
        let mut positions = 0..;
        $(let $name = $kind::read($args.value(positions.next().unwrap_or_default())?)?;)+
        $(let mut $state = $init;)*
        let mut out = $out;
        for row in 0..$args.rows {
            match ($($name.get(row),)+) {
                ($(Some($name),)+) => out.append_option($body),
                _ => out.append_null(),
            }
        }
        $crate::expr::columns::Finish::into_array(out)
    }};
}

/// Binds a function that is [`each_row!`] over parameters and a result of fixed kinds.
macro_rules! rowwise {
    ($call:expr, $($state:ident = $init:expr,)*
     |$($name:ident: $kind:ident),+| -> $out:ident $body:block) => {{
        let call: $crate::expr::binding::Call = $call;
        let params = call.accept(&[$($kind::param),+])?;
        call.kernel(params, $out::TYPE, move |args| {
            each_row!(args, $out::builder(args.rows), $($state = $init,)* |$($name: $kind),+| $body)
        })
    }};
}

/// A column, or one value that stands for every row.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub array: ArrayRef,
    pub constant: bool,
}

impl Value {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }

    pub fn constant(array: ArrayRef) -> Self {
        Self { array, constant: true }
    }

    /// Where in `array` the value of `row` is.
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn to_array(&self, rows: usize) -> Outcome<ArrayRef> {
        if self.array.len() == rows {
            return Ok(Arc::clone(&self.array));
        }
        Ok(take(&self.array, &UInt32Array::from_value(0, rows), None)?)
    }

    /// The error for a column that is not of the type which planning promised.
    pub fn unexpected(&self) -> Failure {
        format!("internal error: an argument has the unplanned type {}", self.array.data_type())
            .into()
    }
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.constant)
    }
}

/// A kernel's input.
pub(super) struct Args<'a> {
    pub values: &'a [Value],
    pub rows: usize,
}

impl<'a> Args<'a> {
    pub fn value(&self, index: usize) -> Outcome<&'a Value> {
        self.values.get(index).ok_or_else(|| "internal error: an argument is missing".into())
    }

    /// The argument at `index`, with a value for each row.
    pub fn array(&self, index: usize) -> Outcome<ArrayRef> {
        self.value(index)?.to_array(self.rows)
    }

    pub fn arrays(&self) -> Outcome<Vec<ArrayRef>> {
        self.values.iter().map(|value| value.to_array(self.rows)).collect()
    }
}

/// An argument whose Arrow array is an `A`.
pub(super) struct Reader<'a, A> {
    pub array: &'a A,
    /// Zero for a constant, so that every row reads its one value without a branch.
    mask: usize,
}

impl<'a, A: Array + 'static> Reader<'a, A> {
    pub fn read(value: &'a Value) -> Outcome<Self> {
        let array = value.array.as_any().downcast_ref().ok_or_else(|| value.unexpected())?;
        Ok(Self { array, mask: if value.constant { 0 } else { usize::MAX } })
    }

    /// Where in `array` the value of `row` is, unless it is null.
    #[inline]
    pub fn position(&self, row: usize) -> Option<usize> {
        let index = row & self.mask;
        self.array.is_valid(index).then_some(index)
    }
}

pub(super) type Number<'a, T> = Reader<'a, PrimitiveArray<T>>;
pub(super) type Int<'a> = Number<'a, Int32Type>;
pub(super) type Long<'a> = Number<'a, Int64Type>;
pub(super) type Double<'a> = Number<'a, Float64Type>;
pub(super) type Decimal<'a> = Number<'a, Decimal128Type>;
pub(super) type Millis<'a> = Number<'a, DurationMillisecondType>;
pub(super) type Months<'a> = Number<'a, IntervalYearMonthType>;
pub(super) type Text<'a> = Reader<'a, StringArray>;
pub(super) type Bytes<'a> = Reader<'a, BinaryArray>;
pub(super) type Bool<'a> = Reader<'a, BooleanArray>;

impl<T: ArrowPrimitiveType> Number<'_, T> {
    pub const TYPE: DataType = T::DATA_TYPE;

    pub fn param(given: &DataType) -> Option<DataType> {
        let widens = match Self::TYPE {
            DataType::Float64 => given.is_numeric(),
            DataType::Int32 | DataType::Int64 => given.is_integer(),
            _ => false,
        };
        (widens || given.is_null() || *given == Self::TYPE).then_some(Self::TYPE)
    }

    pub fn builder(rows: usize) -> PrimitiveBuilder<T> {
        PrimitiveBuilder::with_capacity(rows)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<T::Native> {
        self.position(row).map(|index| self.array.value(index))
    }
}

impl<'a> Text<'a> {
    pub const TYPE: DataType = DataType::Utf8;

    pub fn param(given: &DataType) -> Option<DataType> {
        (!given.is_nested()).then_some(Self::TYPE)
    }

    pub fn builder(rows: usize) -> TextBuilder {
        TextBuilder { strings: StringBuilder::with_capacity(rows, rows * 16), full: false }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a str> {
        self.position(row).map(|index| self.array.value(index))
    }

    /// The value of every row, if the argument is a constant other than null.
    pub fn constant(&self) -> Option<&'a str> {
        if self.mask == 0 { self.get(0) } else { None }
    }
}

impl<'a> Bytes<'a> {
    pub const TYPE: DataType = DataType::Binary;

    pub fn param(given: &DataType) -> Option<DataType> {
        matches!(given, DataType::Binary | DataType::Utf8 | DataType::Null).then_some(Self::TYPE)
    }

    pub fn builder(rows: usize) -> BinaryBuilder {
        BinaryBuilder::with_capacity(rows, rows * 16)
    }

    pub fn get(&self, row: usize) -> Option<&'a [u8]> {
        self.position(row).map(|index| self.array.value(index))
    }
}

impl Bool<'_> {
    pub const TYPE: DataType = DataType::Boolean;

    pub fn param(given: &DataType) -> Option<DataType> {
        matches!(given, DataType::Boolean | DataType::Null).then_some(Self::TYPE)
    }

    pub fn builder(rows: usize) -> BooleanBuilder {
        BooleanBuilder::with_capacity(rows)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<bool> {
        self.position(row).map(|index| self.array.value(index))
    }
}

/// A parameter that takes every type as it is.
pub(super) fn any(given: &DataType) -> Option<DataType> {
    Some(given.clone())
}

/// The strings of `array`, which planning promised.
pub(super) fn strings(array: &ArrayRef) -> Outcome<&StringArray> {
    array.as_string_opt().ok_or_else(|| Value::column(Arc::clone(array)).unexpected())
}

/// A builder of strings that fails where Arrow's would panic.
pub(super) struct TextBuilder {
    strings: StringBuilder,
    full: bool,
}

impl TextBuilder {
    #[inline]
    pub fn append_option(&mut self, text: Option<impl AsRef<str>>) {
        let Some(text) = text else { return self.append_null() };
        let text = text.as_ref();
        self.full |= self.strings.values_slice().len() + text.len() > i32::MAX as usize;
        self.strings.append_value(if self.full { "" } else { text });
    }

    pub fn append_null(&mut self) {
        self.strings.append_null();
    }
}

/// A builder that has all its rows.
pub(super) trait Finish {
    fn into_array(self) -> Outcome<ArrayRef>;
}

impl Finish for TextBuilder {
    fn into_array(mut self) -> Outcome<ArrayRef> {
        if self.full {
            return Err("the strings of one batch are longer than 2 GB".into());
        }
        Ok(Arc::new(self.strings.finish()))
    }
}

impl<T: ArrowPrimitiveType> Finish for PrimitiveBuilder<T> {
    fn into_array(mut self) -> Outcome<ArrayRef> {
        Ok(Arc::new(self.finish()))
    }
}

impl Finish for BooleanBuilder {
    fn into_array(mut self) -> Outcome<ArrayRef> {
        Ok(Arc::new(self.finish()))
    }
}

impl Finish for BinaryBuilder {
    fn into_array(mut self) -> Outcome<ArrayRef> {
        Ok(Arc::new(self.finish()))
    }
}
