//! The built-in scalar functions and operators. A name that starts with `$` stands for syntax.

mod arithmetic;
mod arrays;
mod calendar;
mod clock;
mod comparison;
mod conditional;
mod conversion;
mod decimal;
mod encoding;
mod json_build;
mod json_lookup;
mod json_path;
mod lists;
mod maps;
mod matcher;
mod math;
mod memo;
mod patterns;
mod printf;
mod shifting;
mod strings;
mod substrings;
mod urls;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

pub(super) use comparison::{comparison_type, equal};

use super::binding::{Bind, Binding, Call, Functions, Kernel, Outcome, Param};
use super::columns::Value;

const FAMILIES: [Functions; 18] = [
    arithmetic::FUNCTIONS,
    comparison::FUNCTIONS,
    conversion::FUNCTIONS,
    conditional::FUNCTIONS,
    maps::FUNCTIONS,
    arrays::FUNCTIONS,
    calendar::FUNCTIONS,
    clock::FUNCTIONS,
    encoding::FUNCTIONS,
    json_build::FUNCTIONS,
    json_lookup::FUNCTIONS,
    math::FUNCTIONS,
    patterns::FUNCTIONS,
    printf::FUNCTIONS,
    shifting::FUNCTIONS,
    strings::FUNCTIONS,
    substrings::FUNCTIONS,
    urls::FUNCTIONS,
];

fn all() -> impl Iterator<Item = (&'static str, Bind)> {
    let entries = FAMILIES.into_iter().flatten();
    entries.flat_map(|(names, bind)| names.split(", ").map(|name| (name, *bind)))
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(name, _)| name)
}

pub(super) fn find(name: &str) -> Option<(&'static str, Bind)> {
    all().find(|(known, _)| *known == name)
}

/// Whether two calls with the same arguments may differ.
pub(super) fn is_volatile(name: &str) -> bool {
    let others = ["now", "proctime", "unix_timestamp", "rand", "rand_integer", "uuid"];
    name.starts_with("current_") || name.starts_with("localtime") || others.contains(&name)
}

/// Whether some arguments are computed for only some of the rows.
pub(super) fn is_lazy(name: &str) -> bool {
    matches!(name, "$case" | "$switch" | "if" | "coalesce" | "ifnull" | "nvl")
}

/// Runs a function that is written for DataFusion.
pub(super) fn foreign_kernel(
    function: Arc<ScalarUDF>,
    arg_fields: Vec<FieldRef>,
    return_field: FieldRef,
) -> Kernel {
    static DEFAULTS: std::sync::LazyLock<Arc<ConfigOptions>> =
        std::sync::LazyLock::new(Arc::default);
    let columnar = |value: &Value| match value.constant {
        true => ScalarValue::try_from_array(&value.array, 0).map(ColumnarValue::Scalar),
        false => Ok(ColumnarValue::Array(Arc::clone(&value.array))),
    };
    Arc::new(move |args| {
        let result = function.invoke_with_args(ScalarFunctionArgs {
            args: args.values.iter().map(columnar).collect::<Result<_, _>>()?,
            arg_fields: arg_fields.clone(),
            number_rows: args.rows,
            return_field: Arc::clone(&return_field),
            config_options: Arc::clone(&DEFAULTS),
        })?;
        Ok(result.into_array(args.rows)?)
    })
}

/// Binds to one of DataFusion's functions that means the same as Flink's.
fn delegate(
    call: Call,
    params: &[Param],
    result: DataType,
    function: Arc<ScalarUDF>,
) -> Outcome<Binding> {
    let params = call.accept(params)?;
    let field = |data_type: &DataType| Arc::new(Field::new("", data_type.clone(), true));
    let kernel = foreign_kernel(function, params.iter().map(field).collect(), field(&result));
    call.kernel(params, result, move |args| kernel(args))
}
