//! Turns a query's syntax tree into a logical plan.
//!
//! Names and clauses are resolved here, because their rules differ from DataFusion's: letter case,
//! the hidden `ROWTIME`, group windows, columns that share a name. Each scalar expression is then
//! planned by DataFusion's `SqlToRel`. Every column of the plan gets a name that is unique in the
//! statement, so that the optimiser never has to tell two apart by their table.

mod correlation;
mod expression;
mod foreign;
mod from;
mod group_window;
mod grouping;
mod grouping_sets;
mod insert;
mod join;
mod over;
mod pivot;
mod query;
mod scope;
mod select;
mod set_operation;
mod subquery;
mod table;
mod unnest;
mod window_table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use chrono_tz::Tz;
use datafusion_common::{Column, DFSchema, DFSchemaRef};
use datafusion_expr::{Expr, ExprSchemable, Filter, LogicalPlan, Projection};
use sqlparser::ast::Cte;

pub(crate) use self::scope::Relation;
use self::scope::{Named, Scope};
use self::subquery::with_sought_values;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::expr::{Library, Provider};
use crate::syntax::Options;

/// Parts a column's written name from the number that makes it unique.
const NUMBER_MARK: char = '#';

pub(crate) struct Binder<'a> {
    catalog: &'a Catalog,
    zone: Tz,
    provider: Provider,
    /// How many columns have been given each name.
    names: HashMap<String, usize>,
    /// The `WITH` queries in force, innermost last.
    ctes: Vec<Arc<Cte>>,
    /// The rows that a correlated subquery can refer to, innermost last.
    outer: Vec<(Scope, DFSchemaRef)>,
    /// The `STATE_TTL` hints of the `FROM` being bound that have not found their table yet.
    lifetimes: Options,
    /// The views and streams being expanded, innermost last.
    expanding: Vec<String>,
    /// How many tables, views and `WITH` queries have been read.
    references: usize,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, zone: Tz) -> Self {
        Self {
            catalog,
            zone,
            provider: Provider::new(Library::new(zone).with(&catalog.functions)),
            names: HashMap::new(),
            ctes: Vec::new(),
            outer: Vec::new(),
            lifetimes: Vec::new(),
            expanding: Vec::new(),
            references: 0,
        }
    }

    /// A name like `written` that no other column of the statement has.
    fn unique_name(&mut self, written: &str) -> String {
        let count = self.names.entry(written.to_owned()).or_default();
        *count += 1;
        if *count == 1 && !written.contains(NUMBER_MARK) {
            written.to_owned()
        } else {
            format!("{written}{NUMBER_MARK}{count}")
        }
    }

    /// A schema of new columns, and references to them.
    fn new_columns<'n>(
        &mut self,
        columns: impl IntoIterator<Item = (&'n str, DataType)>,
    ) -> Result<(DFSchema, Vec<Expr>)> {
        let fields: Vec<Field> = columns
            .into_iter()
            .map(|(name, data_type)| Field::new(self.unique_name(name), data_type, true))
            .collect();
        let references = fields.iter().map(|field| column(field.name())).collect();
        Ok((DFSchema::from_unqualified_fields(fields.into(), HashMap::new())?, references))
    }

    /// Computes `columns` over `input`, so that each is one column of the plan, in their order.
    fn project(&mut self, input: LogicalPlan, mut columns: Vec<Named>) -> Result<Relation> {
        let mut passed = HashSet::new();
        let mut exprs = Vec::with_capacity(columns.len());
        for named in &mut columns {
            match &named.value {
                Expr::Column(plain) if passed.insert(plain.clone()) => {
                    exprs.push(named.value.clone())
                }
                _ => {
                    let name = self.unique_name(&named.name);
                    exprs.push(std::mem::replace(&mut named.value, column(&name)).alias(name));
                }
            }
        }
        let input = with_sought_values(input, &mut exprs)?;
        let plan = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?);
        Ok(Relation { plan, scope: Scope { columns } })
    }

    /// `relation` with exactly its shown columns.
    fn visible(&mut self, relation: Relation) -> Result<Relation> {
        self.project(relation.plan, relation.scope.shown().cloned().collect())
    }
}

impl Relation {
    /// The shown columns' names and types. A repeated name gets a number, as in Flink.
    pub fn fields(&self) -> Result<Vec<Field>> {
        let mut taken = HashSet::new();
        let mut fields = Vec::new();
        for column in self.scope.shown() {
            let numbered = (0..).map(|number| format!("{}{number}", column.name));
            let name = std::iter::once(column.name.clone())
                .chain(numbered)
                .find(|it| taken.insert(it.clone()));
            fields.push(Field::new(name.unwrap_or_default(), self.type_of(&column.value)?, true));
        }
        Ok(fields)
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self.plan.schema())?)
    }

    fn filter(self, predicate: Expr) -> Result<Self> {
        Ok(Self { plan: filter(self.plan, predicate)?, ..self })
    }
}

fn filter(input: LogicalPlan, mut predicate: Expr) -> Result<LogicalPlan> {
    let input = with_sought_values(input, std::slice::from_mut(&mut predicate))?;
    Ok(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?))
}

fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// The name that the script knows a plan's column by.
pub(crate) fn written_name(unique: &str) -> &str {
    unique.rsplit_once(NUMBER_MARK).map_or(unique, |(written, _)| written)
}
