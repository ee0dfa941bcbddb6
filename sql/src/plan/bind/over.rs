//! Calls with `OVER`.

use std::sync::Arc;

use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::utils::find_window_exprs;
use datafusion_expr::{
    Expr, ExprSchemable, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowFunctionDefinition,
};
use sqlparser::ast::{self, Function, Ident, NamedWindowExpr, Spanned, WindowSpec, WindowType};

use super::expression::Context;
use super::grouping::replace;
use super::query::{directed, whole_number};
use super::select::Output;
use super::{Binder, column};
use crate::error::{Error, Locate, Result};
use crate::plan::is_ranking;
use crate::plan::stream::UNNAMED;
use crate::syntax::names::position;

/// `OVER ()`, with which `SqlToRel` plans a call while its real window is bound here.
fn empty_window() -> WindowSpec {
    WindowSpec {
        window_name: None,
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    }
}

impl Binder<'_> {
    pub(super) fn over(&mut self, function: &Function, context: Context) -> Result<Expr> {
        let mut call = function.clone();
        let spec = match call.over.replace(WindowType::WindowSpec(empty_window())) {
            Some(WindowType::WindowSpec(spec)) => inherit(spec, context.windows)?,
            Some(WindowType::NamedWindow(name)) => named(&name, context.windows)?,
            None => empty_window(),
        };
        let Expr::WindowFunction(mut bound) = self.call_without_window(call, context)? else {
            return Err(Error::at(
                function.name.span(),
                format!("{} cannot take OVER", function.name),
            ));
        };
        let params = &mut bound.params;
        for key in &spec.partition_by {
            params.partition_by.push(self.expr(key, context)?);
        }
        for key in &spec.order_by {
            params.order_by.push(directed(self.expr(&key.expr, context)?, key));
        }
        params.window_frame = match &spec.window_frame {
            Some(frame) => self.frame(frame, context).at(function.name.span())?,
            None => WindowFrame::new((!spec.order_by.is_empty()).then_some(false)),
        };
        let whole = params.window_frame.start_bound.is_unbounded()
            && params.window_frame.end_bound.is_unbounded();
        if params.order_by.is_empty() && !whole {
            // Kinesis leaves the order out: its frames always run along ROWTIME.
            let rowtime = context.scope.rowtime().ok_or_else(|| {
                Error::at(function.name.span(), "this window frame needs an ORDER BY")
            })?;
            params.order_by.push(rowtime.value.clone().sort(true, true));
        }
        check_frame(&params.window_frame, &params.order_by, context.schema)
            .at(function.name.span())?;
        Ok(Expr::WindowFunction(bound))
    }

    fn frame(&mut self, frame: &ast::WindowFrame, context: Context) -> Result<WindowFrame> {
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
            ast::WindowFrameUnits::Groups => {
                return Err(Error::new("a GROUPS frame is not supported"));
            }
        };
        let mut distance = |written: &Option<Box<ast::Expr>>| match written.as_deref() {
            None => Ok(ScalarValue::UInt64(None)),
            Some(interval @ ast::Expr::Interval(_)) if units == WindowFrameUnits::Range => {
                match self.length(interval, context)? {
                    ..0 => Err(Error::at(interval.span(), "a frame's bound cannot be negative")),
                    millis => Ok(ScalarValue::DurationMillisecond(Some(millis))),
                }
            }
            Some(count) => Ok(ScalarValue::Int64(Some(whole_number(count)? as i64))),
        };
        let mut bound = |written: &ast::WindowFrameBound| match written {
            ast::WindowFrameBound::CurrentRow => Ok(WindowFrameBound::CurrentRow),
            ast::WindowFrameBound::Preceding(written) => {
                distance(written).map(WindowFrameBound::Preceding)
            }
            ast::WindowFrameBound::Following(written) => {
                distance(written).map(WindowFrameBound::Following)
            }
        };
        let start = bound(&frame.start_bound)?;
        let end = bound(frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow))?;
        Ok(WindowFrame::new_bounds(units, start, end))
    }

    /// Computes every `OVER` of `outputs`, and rewrites those to read the results.
    pub(super) fn compute_overs(
        &mut self,
        mut plan: LogicalPlan,
        outputs: &mut [Output],
    ) -> Result<LogicalPlan> {
        // Calls over the same rows share a node. Each ranking has its own, on top, where a filter
        // on it can make it a top-N.
        let mut nodes: Vec<Vec<Expr>> = Vec::new();
        let mut calls = find_window_exprs(outputs.iter().map(|output| &output.value));
        calls.sort_by_key(is_ranking);
        for call in calls {
            match nodes.iter_mut().find(|node| !is_ranking(&call) && same_rows(&node[0], &call)) {
                Some(node) => node.push(call),
                None => nodes.push(vec![call]),
            }
        }
        let mut results = Vec::new();
        for calls in nodes {
            let (extended, values) = self.add_overs(plan, &calls)?;
            plan = extended;
            results.extend(calls.into_iter().zip(values));
        }
        for output in outputs {
            output.value = replace(std::mem::take(&mut output.value), &results)?;
        }
        Ok(plan)
    }

    /// Adds `ROW_NUMBER() OVER (ORDER BY order)`.
    pub(super) fn number_rows(
        &mut self,
        plan: LogicalPlan,
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let function = self
            .provider
            .library
            .window("row_number")
            .ok_or_else(|| Error::bug("no ROW_NUMBER"))?;
        let mut call =
            WindowFunction::new(WindowFunctionDefinition::WindowUDF(function), Vec::new());
        call.params.order_by = order;
        let (plan, mut values) = self.add_overs(plan, &[Expr::WindowFunction(Box::new(call))])?;
        Ok((plan, values.remove(0)))
    }

    fn add_overs(&mut self, plan: LogicalPlan, calls: &[Expr]) -> Result<(LogicalPlan, Vec<Expr>)> {
        let names: Vec<String> = calls.iter().map(|_| self.unique_name(UNNAMED)).collect();
        let calls = calls.iter().zip(&names).map(|(call, name)| call.clone().alias(name)).collect();
        let plan = LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?);
        Ok((plan, names.iter().map(|name| column(name)).collect()))
    }
}

fn check_frame(frame: &WindowFrame, order: &[SortExpr], schema: &DFSchema) -> Result<()> {
    let (start, end) = (&frame.start_bound, &frame.end_bound);
    if matches!(start, WindowFrameBound::Following(it) if it.is_null())
        || matches!(end, WindowFrameBound::Preceding(it) if it.is_null())
    {
        return Err(Error::new(
            "a frame cannot start at UNBOUNDED FOLLOWING or end at UNBOUNDED PRECEDING",
        ));
    }
    for bound in [start, end].into_iter().filter(|_| frame.units == WindowFrameUnits::Range) {
        let (WindowFrameBound::Preceding(distance) | WindowFrameBound::Following(distance)) = bound
        else {
            continue;
        };
        let key = match order {
            [key] => Some(key.expr.get_type(schema)?),
            _ => None,
        };
        let fits = match (distance, key) {
            (ScalarValue::DurationMillisecond(_), key) => key.is_some_and(|key| key.is_temporal()),
            (ScalarValue::Int64(_), key) => key.is_some_and(|key| key.is_numeric()),
            _ => true,
        };
        if !fits {
            return Err(Error::new(
                "RANGE with a distance needs one ORDER BY key: a time for an INTERVAL, a number for a number",
            ));
        }
    }
    Ok(())
}

fn same_rows(a: &Expr, b: &Expr) -> bool {
    matches!((a, b), (Expr::WindowFunction(a), Expr::WindowFunction(b))
        if a.params.partition_by == b.params.partition_by && a.params.order_by == b.params.order_by)
}

/// A window can build only on those defined before it.
fn named(name: &Ident, windows: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let index = position("window", name, windows.iter().map(|window| window.0.value.as_str()))?;
    match &windows[index].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &windows[..index]),
        NamedWindowExpr::WindowSpec(spec) => inherit(spec.clone(), &windows[..index]),
    }
}

/// `(base ORDER BY …)` with what it takes from `base`.
fn inherit(mut spec: WindowSpec, windows: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(base) = spec.window_name.take() else { return Ok(spec) };
    let base = named(&base, windows)?;
    spec.partition_by.splice(0..0, base.partition_by);
    spec.order_by.splice(0..0, base.order_by);
    spec.window_frame = spec.window_frame.or(base.window_frame);
    Ok(spec)
}
