//! Aggregates: per window where the keys hold one, and otherwise updating.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_expr::expr::{AggregateFunctionParams, NullTreatment};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Aggregate, Expr};

use super::{Lowering, columns_of};
use crate::error::{Error, Result};
use crate::plan::stream::exprs::{at, columns_of as reads, moved, position_of};
use crate::plan::stream::{Call, Column, GroupWindow, NodeId, Op, Role};
use crate::plan::windows::{BOUND_TYPE, WindowShape};

/// A column of an aggregate's input, seen from beneath the assignment of windows.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Data(usize),
    /// The window's start (0), end (1) or time (2).
    Window(usize),
}

/// An aggregate's input as it would be without the assignment of windows, which the aggregate can
/// then do itself, at one update for each row however many windows hold it.
struct Unwindowed {
    node: NodeId,
    slots: Vec<Slot>,
    shape: WindowShape,
    time: usize,
    partition: Option<Vec<usize>>,
    /// Filters on the window's start, end and time, to apply after aggregating.
    lifted: Vec<Expr>,
}

impl Unwindowed {
    /// `expr` on the columns beneath, if it reads none of the window's.
    fn data(&self, expr: &Expr) -> Option<Expr> {
        self.translate(expr, |slot| if let Slot::Data(index) = slot { Some(index) } else { None })
    }

    /// `expr` on the window's three columns, if it reads nothing else.
    fn window(&self, expr: &Expr) -> Option<Expr> {
        self.translate(expr, |slot| if let Slot::Window(index) = slot { Some(index) } else { None })
    }

    fn translate(&self, expr: &Expr, position: impl Fn(Slot) -> Option<usize>) -> Option<Expr> {
        let possible = reads(expr).into_iter().all(|column| position(self.slots[column]).is_some());
        possible.then(|| moved(expr, |column| position(self.slots[column]).unwrap_or(column)))
    }
}

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<NodeId> {
        let (input, mut exprs) = self.lower_with(
            &aggregate.input,
            &[&aggregate.group_expr[..], &aggregate.aggr_expr].concat(),
        )?;
        let functions = exprs.split_off(aggregate.group_expr.len());
        let (mut input, keys) = self.plan.extend(input, &exprs)?;
        let mut calls = Vec::new();
        for function in &functions {
            let Expr::AggregateFunction(function) = function else {
                return Err(Error::bug("an aggregate that is no call"));
            };
            calls.push(self.call(&mut input, function.func.name(), &function.params)?);
        }
        let results = columns_of(&aggregate.schema).split_off(keys.len());

        if let Some(beneath) = self.unwindowed(input)?
            && let Some(node) = self.assigning(beneath, &keys, &calls, &results)
        {
            return Ok(node);
        }
        let node = &self.plan[input];
        let Some((start, end, windowing)) = node.window_among(&keys).filter(|_| !node.retracts)
        else {
            return Ok(self.plan.add(Op::Group { keys, calls }, vec![input], results));
        };
        let slot = |key: &usize| match node.columns[*key].role {
            _ if *key == start => Slot::Window(0),
            _ if *key == end => Slot::Window(1),
            role if role == Role::WindowTime(windowing) => Slot::Window(2),
            _ => Slot::Data(*key),
        };
        let slots: Vec<Slot> = keys.iter().map(slot).collect();
        let time = node.columns.iter().find(|column| column.role == Role::WindowTime(windowing));
        let zone = windowing.zoned.then(|| self.zone.name().into());
        let time_type = time
            .map_or(DataType::Timestamp(TimeUnit::Millisecond, zone), |it| it.data_type.clone());
        let window = GroupWindow::Attached { start, end };
        Ok(self.window_group(input, &slots, calls, results, (window, time_type), Vec::new()))
    }

    /// A call on columns, which are added to `input` as needed.
    pub(super) fn call(
        &mut self,
        input: &mut NodeId,
        function: &str,
        params: &AggregateFunctionParams,
    ) -> Result<Call> {
        let mut column = |expr: &Expr| -> Result<usize> {
            let (extended, positions) = self.plan.extend(*input, std::slice::from_ref(expr))?;
            *input = extended;
            Ok(positions[0])
        };
        let mut operands = Vec::new();
        for (index, arg) in params.args.iter().enumerate() {
            match arg {
                // `COUNT(*)` is written `COUNT(1)`. A second argument is a separator or an offset.
                Expr::Literal(value, _)
                    if function == "count" && !params.distinct && !value.is_null() => {}
                Expr::Literal(..)
                    if index == 1 && matches!(function, "listagg" | "lag" | "lead") =>
                {
                    operands.push(arg.clone())
                }
                _ => operands.push(at(column(arg)?)),
            }
        }
        Ok(Call {
            function: function.to_owned(),
            args: operands,
            distinct: params.distinct,
            filter: params.filter.as_deref().map(column).transpose()?,
            ignore_nulls: params.null_treatment.map(|nulls| nulls == NullTreatment::IgnoreNulls),
        })
    }

    /// An aggregate that assigns the windows itself, if `keys` hold them and nothing else reads them.
    fn assigning(
        &mut self,
        beneath: Unwindowed,
        keys: &[usize],
        calls: &[Call],
        results: &[Column],
    ) -> Option<NodeId> {
        let slots: Vec<Slot> = keys.iter().map(|key| beneath.slots[*key]).collect();
        let clock = self.plan[beneath.node]
            .clock(beneath.time)
            .filter(|_| !self.plan[beneath.node].retracts)?;
        let groups_by_window = slots.contains(&Slot::Window(0)) && slots.contains(&Slot::Window(1));
        let is_partition = |partition: &Vec<usize>| {
            partition.iter().all(|key| slots.contains(&Slot::Data(*key)))
                && slots
                    .iter()
                    .all(|slot| !matches!(slot, Slot::Data(key) if !partition.contains(key)))
        };
        if !groups_by_window
            || !(beneath.shape.is_aligned() || beneath.partition.as_ref().is_none_or(is_partition))
        {
            return None;
        }
        let calls = calls.iter().map(|call| {
            let args = call.args.iter().map(|arg| beneath.data(arg)).collect::<Option<_>>()?;
            let filter = match call.filter {
                Some(column) => Some(position_of(&beneath.data(&at(column))?)?),
                None => None,
            };
            Some(Call { args, filter, ..call.clone() })
        });
        let calls = calls.collect::<Option<_>>()?;
        let time_type = self.plan[beneath.node].columns[beneath.time].data_type.clone();
        let window = GroupWindow::Assigned { shape: beneath.shape, clock };
        Some(self.window_group(
            beneath.node,
            &slots,
            calls,
            results.to_vec(),
            (window, time_type),
            beneath.lifted,
        ))
    }

    /// A window aggregate whose output is the keys in `slots`, then the `results` of the calls.
    fn window_group(
        &mut self,
        input: NodeId,
        slots: &[Slot],
        calls: Vec<Call>,
        mut results: Vec<Column>,
        (window, time_type): (GroupWindow, DataType),
        lifted: Vec<Expr>,
    ) -> NodeId {
        let mut keys = Vec::new();
        for slot in slots {
            if let Slot::Data(key) = slot
                && !keys.contains(key)
            {
                keys.push(*key);
            }
        }
        let first_bound = keys.len() + calls.len();
        let key_positions = slots.iter().map(|slot| match slot {
            Slot::Data(key) => keys.iter().position(|it| it == key).unwrap_or_default(),
            Slot::Window(index) => first_bound + index,
        });
        let output: Vec<usize> = key_positions.chain(keys.len()..first_bound).collect();
        let bounds =
            [("window_start", BOUND_TYPE), ("window_end", BOUND_TYPE), ("window_time", time_type)];
        results.extend(bounds.map(|(name, data_type)| Column::new(name, data_type)));
        let node = self.plan.add(
            Op::WindowGroup { keys, calls, window, early: false },
            vec![input],
            results,
        );
        let node = self
            .plan
            .filter(node, lifted.iter().map(|it| moved(it, |index| first_bound + index)).collect());
        self.plan.select(node, output)
    }

    /// Looks through filters, projections and grouping sets for an assignment of windows.
    fn unwindowed(&mut self, id: NodeId) -> Result<Option<Unwindowed>> {
        let node = self.plan[id].clone();
        if let Op::Windows { shape, time, partition } = node.op {
            let slots = (0..node.columns.len() - 3)
                .map(Slot::Data)
                .chain((0..3).map(Slot::Window))
                .collect();
            return Ok(Some(Unwindowed {
                node: node.inputs[0],
                slots,
                shape,
                time,
                partition,
                lifted: Vec::new(),
            }));
        }
        if !matches!(node.op, Op::Filter(_) | Op::Project(_) | Op::Expand(_)) {
            return Ok(None);
        }
        let Some(mut beneath) = self.unwindowed(node.inputs[0])? else { return Ok(None) };
        if let Op::Expand(copies) = &node.op {
            return Ok(self.expanded(beneath, copies, &node.columns));
        }
        if let Op::Filter(predicate) = &node.op {
            let mut conjuncts = Vec::new();
            for conjunct in split_conjunction_owned(predicate.clone()) {
                match (beneath.data(&conjunct), beneath.window(&conjunct)) {
                    (Some(on_data), _) => conjuncts.push(on_data),
                    (_, Some(on_window)) => beneath.lifted.push(on_window),
                    _ => return Ok(None),
                }
            }
            beneath.node = self.plan.filter(beneath.node, conjuncts);
        }
        if let Op::Project(exprs) = &node.op {
            let computed = exprs
                .iter()
                .filter(|expr| position_of(expr).is_none())
                .map(|expr| beneath.data(expr));
            let Some(computed) = computed.collect::<Option<Vec<_>>>() else { return Ok(None) };
            let (extended, positions) = self.plan.extend(beneath.node, &computed)?;
            let mut computed = positions.into_iter().map(Slot::Data);
            let slots = exprs.iter().filter_map(|expr| {
                position_of(expr).map(|it| beneath.slots[it]).or_else(|| computed.next())
            });
            (beneath.slots, beneath.node) = (slots.collect(), extended);
        }
        Ok(Some(beneath))
    }

    /// Makes the `copies` beneath the windows, if each keeps its window and computes nothing of it.
    fn expanded(
        &mut self,
        beneath: Unwindowed,
        copies: &[Vec<Expr>],
        columns: &[Column],
    ) -> Option<Unwindowed> {
        if !beneath.shape.is_aligned() {
            return None;
        }
        let mut rows = vec![vec![at(beneath.time)]; copies.len()];
        let mut kept = vec![self.plan[beneath.node].columns[beneath.time].clone()];
        let mut slots = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let source = |copy: &Vec<Expr>| position_of(&copy[index]).map(|it| beneath.slots[it]);
            if let Some(slot @ Slot::Window(_)) = source(copies.first()?)
                && copies.iter().all(|copy| source(copy) == Some(slot))
            {
                slots.push(slot);
                continue;
            }
            for (row, copy) in rows.iter_mut().zip(copies) {
                row.push(beneath.data(&copy[index])?);
            }
            slots.push(Slot::Data(kept.len()));
            kept.push(column.clone());
        }
        let node = self.plan.add(Op::Expand(rows), vec![beneath.node], kept);
        Some(Unwindowed { node, slots, time: 0, ..beneath })
    }
}
