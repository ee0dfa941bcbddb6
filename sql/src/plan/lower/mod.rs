//! Lowers a logical plan to a streaming one, choosing for each node the operator that its inputs'
//! time attributes allow. A node's columns stay in the order of the logical plan's schema.

mod aggregate;
mod join;
mod rank;

use chrono_tz::Tz;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::Exists;
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Expr, LogicalPlan, Subquery, lit};

pub(crate) use self::rank::is_ranking;
use super::bind::written_name;
use super::extension::{Step, Streaming};
use super::stream::exprs::{at, position_of};
use super::stream::{Column, NodeId, Op, Plan};
use super::windows::WindowShape;
use crate::error::{Error, Position, Result};

pub(super) struct Lowering<'a> {
    pub plan: &'a mut Plan,
    pub zone: Tz,
    /// `execution.runtime-mode` is `batch`: no row is late, since time stands still until the end.
    pub batch: bool,
    /// Whether failing rows go to `error_stream`, for tables that do not say.
    pub diverts_errors: bool,
}

impl Lowering<'_> {
    pub fn lower(&mut self, logical: &LogicalPlan) -> Result<NodeId> {
        let columns = || columns_of(logical.schema());
        match logical {
            LogicalPlan::Projection(projection) => {
                let (input, exprs) = self.lower_with(&projection.input, &projection.expr)?;
                Ok(self.plan.project(input, exprs, columns()))
            }
            LogicalPlan::Filter(filter) => {
                let conjuncts =
                    split_conjunction_owned(positional(&filter.predicate, filter.input.schema())?);
                if let LogicalPlan::Window(window) = filter.input.as_ref() {
                    return self.over(window, conjuncts);
                }
                let input = self.lower(&filter.input)?;
                Ok(self.plan.filter(input, conjuncts))
            }
            LogicalPlan::SubqueryAlias(alias) => self.lower(&alias.input),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.over(window, Vec::new()),
            LogicalPlan::Sort(sort) => self.sort(sort),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => {
                let inputs =
                    union.inputs.iter().map(|input| self.lower(input)).collect::<Result<_>>()?;
                Ok(self.plan.add(Op::Union, inputs, Vec::new()))
            }
            LogicalPlan::Values(values) => {
                let rows = values.values.iter().map(|row| all_positional(row, &DFSchema::empty()));
                Ok(self.values(columns(), rows.collect::<Result<_>>()?))
            }
            LogicalPlan::EmptyRelation(empty) => {
                Ok(self.values(columns(), vec![Vec::new(); usize::from(empty.produce_one_row)]))
            }
            LogicalPlan::Subquery(subquery) => Err(correlation(Some(subquery))),
            LogicalPlan::Extension(extension) => {
                let node = extension.node.as_any().downcast_ref::<Streaming>();
                let node = node.ok_or_else(|| Error::bug("a foreign plan node"))?;
                self.streaming(node)
                    .map_err(|error| Error { position: error.position.or(node.position), ..error })
            }
            other => Err(Error::bug(format!("no operator for {}", other.display()))),
        }
    }

    /// Lowers `input`, and the `exprs` that read it.
    fn lower_with(&mut self, input: &LogicalPlan, exprs: &[Expr]) -> Result<(NodeId, Vec<Expr>)> {
        Ok((self.lower(input)?, all_positional(exprs, input.schema())?))
    }

    fn values(&mut self, columns: Vec<Column>, rows: Vec<Vec<Expr>>) -> NodeId {
        let types = columns.iter().map(|column| column.data_type.clone()).collect();
        self.plan.add(Op::Values { types, rows }, Vec::new(), columns)
    }

    fn streaming(&mut self, node: &Streaming) -> Result<NodeId> {
        let mut columns = columns_of(&node.schema);
        match (&node.step, &node.inputs[..]) {
            (Step::Scan(table), _) => {
                let op = Op::Scan {
                    table: table.clone(),
                    columns: (0..columns.len()).collect(),
                    limit: None,
                };
                let scan = self.plan.add(op, Vec::new(), columns);
                Ok(match table.connector.input().and_then(|input| input.time_column()) {
                    Some(time) if self.batch => self.plan.then(scan, Op::HoldTime { time }),
                    _ => scan,
                })
            }
            (Step::Watermark { table }, _) => {
                let (input, exprs) = self.lower_with(table, &node.exprs)?;
                let time = position_of(&exprs[0])
                    .ok_or_else(|| Error::bug("an event time that is no column"))?;
                let shown = columns.split_off(self.plan[input].width());
                if !self.batch {
                    let op = Op::Watermark { time, watermark: exprs[1].clone(), shown: true };
                    return Ok(self.plan.add(op, vec![input], shown));
                }
                let held = self.plan.then(input, Op::HoldTime { time });
                let no_watermark = lit(ScalarValue::try_new_null(&columns[time].data_type)?);
                self.plan.compute(held, (0..columns.len()).map(at).chain([no_watermark]).collect())
            }
            (Step::Normalize, [input]) => {
                let (input, exprs) = self.lower_with(input, &node.exprs)?;
                let key = exprs.iter().map(position_of).collect::<Option<_>>();
                let key = key.ok_or_else(|| Error::bug("a primary key that is no column"))?;
                Ok(self.plan.then(input, Op::Normalize { key }))
            }
            (&Step::Lifetime(ttl), [input]) => {
                let input = self.lower(input)?;
                Ok(self.plan.then(input, Op::Lifetime(ttl)))
            }
            (Step::Expand, [input]) => {
                let (input, exprs) = self.lower_with(input, &node.exprs)?;
                let projections = exprs.chunks(columns.len()).map(<[Expr]>::to_vec).collect();
                Ok(self.plan.add(Op::Expand(projections), vec![input], columns))
            }
            (Step::TemporalJoin { keep_unmatched }, [left, right]) => {
                self.temporal_join(left, right, &node.exprs, *keep_unmatched)
            }
            (&Step::Unnest { keep_empty }, [input]) => {
                // The operator uses up a copy of the collection; pruning drops the original if it can.
                let (input, exprs) = self.lower_with(input, &node.exprs)?;
                let collection = self.plan[input].width();
                let input =
                    self.plan.compute(input, (0..collection).map(at).chain(exprs).collect())?;
                Ok(self.plan.add(
                    Op::Unnest { collection, keep_empty },
                    vec![input],
                    columns.split_off(collection),
                ))
            }
            (step, [input]) => {
                let (input, exprs) = self.lower_with(input, &node.exprs)?;
                let width = self.plan[input].width();
                let (mut input, operands) = self.plan.extend(input, &exprs)?;
                let op = match *step {
                    Step::Windows { shape, per_group } => {
                        input = self.with_clock(input, operands[0], shape)?;
                        let partition = (!per_group).then(|| operands[1..].to_vec());
                        Op::Windows { shape, time: operands[0], partition }
                    }
                    _ => Op::Repeat { times: operands[0] },
                };
                Ok(self.add_beside(op, input, width, columns.split_off(width)))
            }
            _ => Err(Error::bug("a plan node with the wrong inputs")),
        }
    }

    /// Adds `op`, and drops again the operands that were computed for it after the first `width`
    /// columns of `input`.
    fn add_beside(&mut self, op: Op, input: NodeId, width: usize, added: Vec<Column>) -> NodeId {
        let start = self.plan[input].width();
        let end = start + added.len();
        let node = self.plan.add(op, vec![input], added);
        self.plan.select(node, (0..width).chain(start..end))
    }

    /// Windows on a timestamp that is no time attribute close when the input ends. If it never
    /// does they stay open, and their aggregates are updated like any other.
    fn with_clock(&mut self, input: NodeId, time: usize, shape: WindowShape) -> Result<NodeId> {
        let node = &self.plan[input];
        if node.clock(time).is_none() && node.bounded && !node.retracts {
            return Ok(self.plan.then(input, Op::HoldTime { time }));
        }
        if !shape.is_aligned() && (node.clock(time).is_none() || node.retracts) {
            return Err(Error::new(format!(
                "{shape} needs rows that are never updated and a time attribute, which `{}` is not \
                 here; use a column with a WATERMARK, or PROCTIME()",
                node.columns[time].name
            )));
        }
        Ok(input)
    }
}

fn columns_of(schema: &DFSchema) -> Vec<Column> {
    let fields = schema.fields().iter();
    fields.map(|field| Column::new(written_name(field.name()), field.data_type().clone())).collect()
}

/// `expr` with the columns of `schema` named by position.
fn positional(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    let mut refusal = None;
    let rewritten = expr.clone().transform_up(|part| match part {
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        Expr::Column(column) => Ok(Transformed::yes(at(schema.index_of_column(&column)?))),
        other => {
            match &other {
                Expr::Exists(Exists { subquery, .. }) | Expr::ScalarSubquery(subquery) => {
                    refusal = Some(correlation(Some(subquery)))
                }
                Expr::OuterReferenceColumn(..) => refusal = Some(correlation(None)),
                _ => {}
            }
            Ok(Transformed::no(other))
        }
    })?;
    refusal.map_or(Ok(rewritten.data), Err)
}

fn all_positional(exprs: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    exprs.iter().map(|expr| positional(expr, schema)).collect()
}

/// Refuses a subquery that the optimiser could not turn into a join.
fn correlation(subquery: Option<&Subquery>) -> Error {
    let message = "this subquery is not supported. It may refer only to the query directly \
        around it, and only in its WHERE; write it as a join";
    Error {
        message: message.into(),
        position: subquery.and_then(|it| it.spans.first()).map(Position::from),
    }
}
