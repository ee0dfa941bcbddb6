//! Windows written in `GROUP BY`: Flink's group windows, Spark's and Kinesis's.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion_functions::core::expr_fn::named_struct;
use sqlparser::ast::{self, Function, Select, SelectItem, Spanned};
use sqlparser::tokenizer::Token;

use super::expression::{Context, arguments, function_name, path_of, positional};
use super::grouping::replace;
use super::scope::{Named, ROWTIME, Visibility};
use super::select::Output;
use super::{Binder, written_name};
use crate::error::{Error, Locate, Position, Result};
use crate::expr::{Interval, cast, floor_to, interval_millis, interval_value, period_of};
use crate::plan::extension::{Step, Streaming};
use crate::plan::functions::{step, step_parts};
use crate::plan::windows::{BOUND_TYPE, WindowShape};
use crate::syntax::{SELECT_STREAM, STAGGER, STEP};
use crate::types::type_name;

pub(super) struct GroupWindow {
    shape: WindowShape,
    /// The window's size, if it is written as a rounded time.
    rounding: Option<i64>,
    /// The time that rows are windowed by.
    pub clock: Expr,
    /// The start, end and time of each window.
    pub columns: DFSchema,
    start: Expr,
    end: Expr,
    pub time: Expr,
    /// Names that the window adds for the select list.
    pub names: Vec<Named>,
    /// Expressions of the select list that mean one of the window's columns.
    meanings: Vec<(Expr, Expr)>,
    position: Option<Position>,
}

impl GroupWindow {
    /// Adds the window's columns to `input`, in which `clock` holds the time.
    pub fn assign(&self, input: LogicalPlan, clock: Expr) -> Result<LogicalPlan> {
        let step = Step::Windows { shape: self.shape, per_group: true };
        let node = Streaming::extending(step, vec![input], vec![clock], &self.columns)?;
        Ok(Streaming { position: self.position, ..node }.into_plan())
    }

    /// What the parts of `outputs` that speak of the window mean, in terms of its columns.
    pub fn meanings(&self, outputs: &[Output], schema: &DFSchema) -> Result<Vec<(Expr, Expr)>> {
        let mut meanings = self.meanings.clone();
        let (Some(size), WindowShape::Tumble { offset, .. }) = (self.rounding, self.shape) else {
            return Ok(meanings);
        };
        // `ROWTIME` alone is the window's end, which may lie in the next hour or day. Reduced to
        // a period that holds the whole window, it must give the period of the window's rows.
        let clocks = [self.clock.clone(), local_time(self.clock.clone(), schema)?];
        let last_instant = [(self.clock.clone(), self.time.clone())];
        let mut periods = Vec::new();
        for output in outputs {
            output.value.apply(|part| {
                let period = period_of(part).map(|(time, length)| (time, length, 0));
                if let Some((time, length, origin)) = period.or_else(|| step_parts(part))
                    && clocks.contains(time)
                    && length % size == 0
                    && origin % size == offset
                {
                    periods.push(part.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        for period in periods {
            meanings.push((period.clone(), replace(period, &last_instant)?));
        }
        Ok(meanings)
    }

    /// Only `ROWTIME` stands for the window's end, and not the column that it comes from.
    fn refuse_ungrouped_clock(&self, select: &Select, context: Context) -> Result<()> {
        if !self.meanings.iter().any(|(written, _)| *written == self.clock) {
            return Ok(());
        }
        for item in &select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                && let Some(path) = path_of(expr)
                && let Some((column, _)) = context.scope.resolve(path)?
                && column.value == self.clock
                && !column.name.eq_ignore_ascii_case(ROWTIME)
            {
                let message = format!(
                    "`{}` must be inside an aggregate function. For the window's end, write ROWTIME",
                    column.name
                );
                return Err(Error::at(expr.span(), message));
            }
        }
        Ok(())
    }
}

/// A time rounded down in one of Kinesis's ways.
pub(super) struct Stepped {
    pub rounded: Expr,
    time: Expr,
    shape: WindowShape,
}

impl Binder<'_> {
    /// Removes the window from the `items` of a `GROUP BY`. A rounded time is the window only if
    /// there is no other and none is rounded more finely; otherwise it is a key like any other.
    pub(super) fn take_group_window(
        &mut self,
        items: &mut Vec<&ast::Expr>,
        select: &Select,
        context: Context,
    ) -> Result<Option<GroupWindow>> {
        let mut windows = Vec::new();
        for (index, item) in items.iter().enumerate() {
            windows.extend(
                self.group_window(item, select, context).at_node(*item)?.map(|it| (index, it)),
            );
        }
        windows.sort_by_key(|(_, window)| window.rounding);
        if let Some((second, _)) = windows.get(1).filter(|(_, window)| window.rounding.is_none()) {
            return Err(Error::at(items[*second].span(), "GROUP BY can hold only one window"));
        }
        let Some((index, window)) = windows.into_iter().next() else { return Ok(None) };
        items.remove(index);
        window.refuse_ungrouped_clock(select, context)?;
        Ok(Some(window))
    }

    /// The window that an item of `GROUP BY` is, if it is one.
    fn group_window(
        &mut self,
        item: &ast::Expr,
        select: &Select,
        context: Context,
    ) -> Result<Option<GroupWindow>> {
        let rowtime = context.scope.rowtime().map(|time| time.value.clone());
        let name = match item {
            ast::Expr::Function(function) => function_name(function),
            _ => String::new(),
        };
        let (clock, shape, rounded) = match (item, name.as_str()) {
            (
                ast::Expr::Function(function),
                "TUMBLE" | "HOP" | "SESSION" | "WINDOW" | "SESSION_WINDOW",
            ) => {
                let (clock, shape) = self.window_call(&name, function, context)?;
                (clock, shape, None)
            }
            (ast::Expr::Function(function), STAGGER) => {
                let [size] = positional(arguments(function))[..] else {
                    return Err(Error::new("STAGGER takes one interval"));
                };
                let clock = rowtime
                    .clone()
                    .ok_or_else(|| Error::new("STAGGER needs rows with a ROWTIME"))?;
                (clock, WindowShape::Stagger { size: self.length(size, context)? }, None)
            }
            (ast::Expr::Function(function), STEP) => {
                let Stepped { rounded, time, shape } = self.step(function, context)?;
                if rowtime.as_ref() != Some(&time) {
                    return Ok(None);
                }
                (time, shape, Some(rounded))
            }
            (ast::Expr::Floor { expr, .. }, _) if names_rowtime(expr, select, context)? => {
                let rounded = self.expr(item, context)?;
                let Some((time, size)) = floor_to(&rounded) else { return Ok(None) };
                (time.clone(), WindowShape::Tumble { size, offset: 0 }, Some(rounded))
            }
            _ => return Ok(None),
        };
        let (columns, [start, end, time]) = self.window_columns(&clock, context.schema)?;
        let clock_type = clock.get_type(context.schema)?;
        let rounding = match shape {
            WindowShape::Tumble { size, .. } if rounded.is_some() => Some(size),
            _ => None,
        };
        let mut meanings = Vec::new();
        if let Some(rounded) = rounded {
            meanings.push((rounded, cast(start.clone(), &clock_type, &columns)?));
            meanings.push((clock.clone(), cast(end.clone(), &clock_type, &columns)?));
        } else if name == STAGGER {
            meanings.push((clock.clone(), cast(end.clone(), &clock_type, &columns)?));
        }
        let names = match name.as_str() {
            "WINDOW" | "SESSION_WINDOW" => spark_names(&name.to_lowercase(), &start, &end),
            _ => Vec::new(),
        };
        let (shape, position) = (shape.checked()?, Position::of(item.span()));
        Ok(Some(GroupWindow {
            shape,
            rounding,
            clock,
            columns,
            start,
            end,
            time,
            names,
            meanings,
            position,
        }))
    }

    /// New columns for the start, end and time of windows over `clock`.
    pub(super) fn window_columns(
        &mut self,
        clock: &Expr,
        schema: &DFSchema,
    ) -> Result<(DFSchema, [Expr; 3])> {
        let time_type = timestamp_type(clock, schema)?;
        let columns =
            [("window_start", BOUND_TYPE), ("window_end", BOUND_TYPE), ("window_time", time_type)];
        let (schema, references) = self.new_columns(columns)?;
        Ok((schema, std::array::from_fn(|index| references[index].clone())))
    }

    /// The value of `TUMBLE_START(…)` and its kin, if `function` is one of them.
    pub(super) fn window_bound(
        &mut self,
        function: &Function,
        context: Context,
    ) -> Result<Option<Expr>> {
        let name = function_name(function);
        let (family, part) = match name.split_once('_') {
            Some((
                family @ ("TUMBLE" | "HOP" | "SESSION"),
                part @ ("START" | "END" | "ROWTIME" | "PROCTIME"),
            )) => (family, part),
            _ if name == "WINDOW" || name == "SESSION_WINDOW" => (name.as_str(), "ROW"),
            _ => return Ok(None),
        };
        let (clock, shape) =
            self.window_call(family, function, context).at(function.name.span())?;
        let window =
            context.group_window.filter(|window| window.clock == clock && window.shape == shape);
        let window = window.ok_or_else(|| {
            let message = format!("{name} needs {family}(…) with the same arguments in GROUP BY");
            Error::at(function.name.span(), message)
        })?;
        Ok(Some(match part {
            "START" => window.start.clone(),
            "END" => window.end.clone(),
            "ROW" => bounds_row(&window.start, &window.end),
            _ => window.time.clone(),
        }))
    }

    /// The time and shape of `family(time, lengths…)`.
    fn window_call(
        &mut self,
        family: &str,
        function: &Function,
        context: Context,
    ) -> Result<(Expr, WindowShape)> {
        let args = positional(arguments(function));
        let lengths = args.iter().skip(1).map(|arg| self.length(arg, context));
        let shape = match (family, &lengths.collect::<Result<Vec<_>>>()?[..]) {
            ("TUMBLE" | "WINDOW", &[size]) => WindowShape::Tumble { size, offset: 0 },
            ("TUMBLE", &[size, offset]) => WindowShape::Tumble { size, offset },
            ("HOP", &[slide, size]) | ("WINDOW", &[size, slide]) => {
                WindowShape::Hop { slide, size, offset: 0 }
            }
            ("HOP", &[slide, size, offset]) | ("WINDOW", &[size, slide, offset]) => {
                WindowShape::Hop { slide, size, offset }
            }
            ("SESSION" | "SESSION_WINDOW", &[gap]) => WindowShape::Session { gap },
            _ => {
                let lengths = match family {
                    "TUMBLE" => "size [, offset]",
                    "HOP" => "slide, size [, offset]",
                    "WINDOW" => "size [, slide [, offset]]",
                    _ => "gap",
                };
                return Err(Error::new(format!("expected {family}(time, {lengths})")));
            }
        };
        Ok((or_window_time(self.row_expr(family, args[0], context)?, context)?, shape))
    }

    /// A constant length of time in milliseconds: an interval, or Spark's `'10 minutes'`.
    pub(super) fn length(&mut self, expr: &ast::Expr, context: Context) -> Result<i64> {
        let text = match expr {
            ast::Expr::Value(literal) => literal.value.clone().into_string(),
            ast::Expr::Identifier(quoted) if quoted.quote_style == Some('"') => {
                Some(quoted.value.clone())
            }
            _ => None,
        };
        let millis = match text {
            Some(text) => {
                let interval = ast::Interval {
                    value: Box::new(ast::Expr::value(ast::Value::SingleQuotedString(text))),
                    leading_field: None,
                    leading_precision: None,
                    last_field: None,
                    fractional_seconds_precision: None,
                };
                match interval_value(&interval).at_node(expr)? {
                    Interval::Millis(millis) => Some(millis),
                    Interval::Months(_) => None,
                }
            }
            None => match self.expr(expr, context)? {
                Expr::Literal(ScalarValue::Time32Millisecond(millis), _) => millis.map(i64::from),
                other => interval_millis(&other),
            },
        };
        millis.ok_or_else(|| {
            let message =
                "expected a constant interval of days or less, such as INTERVAL '10' SECOND";
            Error::at(expr.span(), message)
        })
    }

    /// `STEP(time, interval [, origin])`.
    pub(super) fn step(&mut self, function: &Function, context: Context) -> Result<Stepped> {
        let args = positional(arguments(function));
        let [time, size, origin @ ..] = &args[..] else {
            return Err(Error::at(function.span(), "expected STEP(time BY interval)"));
        };
        let (time, size) = (self.expr(time, context)?, self.length(size, context)?);
        let time_type = timestamp_type(&time, context.schema).at_node(function)?;
        WindowShape::Tumble { size, offset: 0 }.checked().at_node(function)?;
        let offset = match origin.first() {
            None => 0,
            Some(origin) => match self.expr(origin, context)? {
                Expr::Literal(value, _) if matches!(value.data_type(), DataType::Timestamp(..)) => {
                    i64::try_from(value.cast_to(&BOUND_TYPE)?)?.rem_euclid(size)
                }
                _ => return Err(Error::at(origin.span(), "expected a TIMESTAMP literal")),
            },
        };
        // Steps follow the local clock, as windows and `FLOOR` do.
        let rounded = step(local_time(time.clone(), context.schema)?, size, offset);
        let rounded = cast(rounded, &time_type, context.schema)?;
        Ok(Stepped { rounded, time, shape: WindowShape::Tumble { size, offset } })
    }
}

/// The timestamp `time` without its zone.
fn local_time(time: Expr, schema: &DFSchema) -> Result<Expr> {
    let DataType::Timestamp(unit, Some(_)) = time.get_type(schema)? else { return Ok(time) };
    Ok(cast(time, &DataType::Timestamp(unit, None), schema)?)
}

fn timestamp_type(time: &Expr, schema: &DFSchema) -> Result<DataType> {
    match time.get_type(schema)? {
        timestamp @ DataType::Timestamp(..) => Ok(timestamp),
        other => Err(Error::new(format!("a window needs a TIMESTAMP, not {}", type_name(&other)))),
    }
}

/// Whether `expr` is Kinesis's `ROWTIME`. In a Flink query, a column of that name is like any other.
fn names_rowtime(expr: &ast::Expr, select: &Select, context: Context) -> Result<bool> {
    let resolved = path_of(expr).map(|path| context.scope.resolve(path)).transpose()?.flatten();
    let is_stream =
        matches!(&select.select_token.0.token, Token::Word(it) if it.value == SELECT_STREAM);
    Ok(resolved.is_some_and(|(column, _)| {
        let is_named = column.name.eq_ignore_ascii_case(ROWTIME);
        let is_event_time = context.scope.rowtime().is_some_and(|time| time.value == column.value);
        if is_stream {
            is_named || is_event_time
        } else {
            is_named && column.visibility == Visibility::Hidden
        }
    }))
}

/// In Spark, the row `window` of a windowed result stands for that result's time.
fn or_window_time(time: Expr, context: Context) -> Result<Expr> {
    let is_bounds = matches!(time.get_type(context.schema)?, DataType::Struct(fields)
        if fields.iter().map(|field| field.name()).eq(["start", "end"]));
    let window_time = context.scope.rowtime().filter(|rowtime| {
        is_bounds
            && rowtime.value.try_as_col().is_some_and(|it| written_name(&it.name) == "window_time")
    });
    Ok(window_time.map_or(time, |rowtime| rowtime.value.clone()))
}

/// `window`, `window.start` and `window.end`.
fn spark_names(window: &str, start: &Expr, end: &Expr) -> Vec<Named> {
    let bound = |name, value: &Expr| Named {
        table: Some(window.to_owned()),
        visibility: Visibility::Qualified,
        ..Named::shown(name, value.clone())
    };
    vec![Named::hidden(window, bounds_row(start, end)), bound("start", start), bound("end", end)]
}

fn bounds_row(start: &Expr, end: &Expr) -> Expr {
    named_struct(vec![lit("start"), start.clone(), lit("end"), end.clone()])
}
