//! The items of `FROM`.

use datafusion_common::DFSchema;
use datafusion_expr::JoinType;
use millrace_runtime::settings::parse_duration;
use sqlparser::ast::{
    self, FunctionArg, Ident, JoinConstraint, ObjectName, Select, Spanned, TableAlias, TableFactor,
    TableWithJoins,
};

use super::expression::arguments;
use super::query::one_empty_row;
use super::unnest::unnest_call;
use super::{Binder, Relation};
use crate::error::{Error, Locate, Result};
use crate::plan::extension::{Step, Streaming};
use crate::syntax::names::unknown;
use crate::syntax::{TableName, hinted_pairs};

impl Binder<'_> {
    pub(super) fn from(&mut self, select: &Select) -> Result<Relation> {
        // The other hints are about strategy, and change no result.
        let mut lifetimes = Vec::new();
        for hint in &select.optimizer_hints {
            lifetimes.extend(hinted_pairs("STATE_TTL", &hint.text, select.select_token.0.span)?);
        }
        let enclosing = std::mem::replace(&mut self.lifetimes, lifetimes);
        let relation = self.all_tables(select)?;
        match std::mem::replace(&mut self.lifetimes, enclosing).first() {
            Some((name, _)) => Err(unknown("table in STATE_TTL", name, relation.scope.tables())),
            None => Ok(relation),
        }
    }

    fn all_tables(&mut self, select: &Select) -> Result<Relation> {
        let mut relation = match select.from.first() {
            Some(first) => self.joined_tables(first)?,
            None => one_empty_row(),
        };
        // As in Flink, a comma binds like CROSS JOIN, so later conditions see every earlier table.
        for item in select.from.iter().skip(1) {
            relation =
                self.join(relation, &item.relation, JoinType::Inner, &JoinConstraint::None)?;
            relation = self.joins(relation, &item.joins)?;
        }
        for view in &select.lateral_views {
            relation = self.lateral_view(relation, view).at_node(view)?;
        }
        Ok(relation)
    }

    fn joined_tables(&mut self, tables: &TableWithJoins) -> Result<Relation> {
        let first = self.table_factor(&tables.relation)?;
        self.joins(first, &tables.joins)
    }

    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        if let Some(call) = unnest_call(factor) {
            return self.unnest(one_empty_row(), call, false);
        }
        let (relation, alias) = match factor {
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                return Err(Error::unsupported(factor.span(), "TABLESAMPLE"));
            }
            TableFactor::Table { version: Some(_), name, .. } => {
                let message = "FOR SYSTEM_TIME AS OF belongs on the right of a JOIN or LEFT JOIN";
                return Err(Error::at(name.span(), message));
            }
            TableFactor::Table { name, args: Some(args), alias, .. } => {
                (self.table_function(name, &args.args)?, alias)
            }
            TableFactor::Table { name, alias, .. } => {
                (self.named_table(&TableName::new(name)?)?, alias)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(call), alias } => {
                (self.table_function(&call.name, arguments(call))?, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => (self.inner_query(subquery)?, alias),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined_tables(table_with_joins)?, alias)
            }
            TableFactor::Pivot { alias, .. } => (self.pivot(factor).at_node(factor)?, alias),
            TableFactor::Unpivot { alias, .. } => (self.unpivot(factor).at_node(factor)?, alias),
            TableFactor::MatchRecognize { .. } => {
                return Err(Error::unsupported(factor.span(), "MATCH_RECOGNIZE"));
            }
            TableFactor::Function { .. } => {
                return Err(Error::unsupported(factor.span(), "LATERAL TABLE"));
            }
            other => return Err(Error::unsupported(other.span(), format!("`{other}` in FROM"))),
        };
        self.with_lifetime(aliased(relation, alias.as_ref())?)
    }

    fn with_lifetime(&mut self, relation: Relation) -> Result<Relation> {
        let hinted =
            self.lifetimes.iter().position(|(name, _)| !relation.scope.of_table(name).is_empty());
        let Some((name, ttl)) = hinted.map(|index| self.lifetimes.remove(index)) else {
            return Ok(relation);
        };
        let ttl = parse_duration(&ttl).ok_or_else(|| {
            Error::at(name.span, format!("`{ttl}` is no duration such as `36 h`"))
        })?;
        let node = Streaming::extending(
            Step::Lifetime(ttl),
            vec![relation.plan],
            Vec::new(),
            &DFSchema::empty(),
        )?;
        Ok(Relation { plan: node.into_plan(), scope: relation.scope })
    }

    fn table_function(&mut self, name: &ObjectName, args: &[FunctionArg]) -> Result<Relation> {
        let span = name.span();
        self.window_table(&Ident::with_span(span, name.to_string()), args).at(span)
    }
}

pub(super) fn aliased(mut relation: Relation, alias: Option<&TableAlias>) -> Result<Relation> {
    alias.map_or(Ok(()), |alias| relation.scope.alias(alias))?;
    Ok(relation)
}
