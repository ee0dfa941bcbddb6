//! `UNNEST`, and Spark's `LATERAL VIEW explode(…)`.

use arrow::datatypes::DataType;
use sqlparser::ast::{self, JoinConstraint, LateralView, Spanned, TableAlias, TableFactor, Value};

use super::expression::{Context, arguments, function_name, positional};
use super::query::generated_name;
use super::scope::{Named, Scope};
use super::{Binder, Relation};
use crate::error::{Error, Result};
use crate::plan::extension::{Step, Streaming};
use crate::types::type_name;

/// `UNNEST(args) [WITH ORDINALITY] [AS alias]`.
pub(super) struct UnnestCall<'a> {
    args: Vec<&'a ast::Expr>,
    with_ordinality: bool,
    alias: Option<&'a TableAlias>,
}

pub(super) fn unnest_call(factor: &TableFactor) -> Option<UnnestCall<'_>> {
    let (name, args, with_ordinality, alias) = match factor {
        TableFactor::Table { name, args: Some(args), with_ordinality, alias, .. } => {
            (name, &args.args, with_ordinality, alias)
        }
        TableFactor::Function { name, args, with_ordinality, alias, .. } => {
            (name, args, with_ordinality, alias)
        }
        _ => return None,
    };
    let call = UnnestCall {
        args: positional(args),
        with_ordinality: *with_ordinality,
        alias: alias.as_ref(),
    };
    name.to_string().eq_ignore_ascii_case("UNNEST").then_some(call)
}

impl Binder<'_> {
    pub(super) fn join_unnest(
        &mut self,
        left: Relation,
        call: UnnestCall,
        keep_empty: bool,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let joined = self.unnest(left, call, keep_empty)?;
        match constraint {
            JoinConstraint::None => Ok(joined),
            JoinConstraint::On(ast::Expr::Value(on)) if on.value == Value::Boolean(true) => {
                Ok(joined)
            }
            JoinConstraint::On(on) if !keep_empty => {
                let on = self.predicate("ON", on, Context::of(&joined))?;
                joined.filter(on)
            }
            _ => Err(Error::new("this join with UNNEST is not supported; use ON TRUE and a WHERE")),
        }
    }

    pub(super) fn unnest(
        &mut self,
        input: Relation,
        call: UnnestCall,
        keep_empty: bool,
    ) -> Result<Relation> {
        let [collection] = call.args[..] else {
            return Err(Error::new("UNNEST takes one array or map"));
        };
        let (mut relation, element, place) = self.elements(input, collection, keep_empty)?;
        let fields = self.fields_of(&element.value, relation.plan.schema())?;
        let mut added = Scope { columns: fields.unwrap_or(vec![element]) };
        added.columns.extend(call.with_ordinality.then_some(place));
        if let Some(alias) = call.alias {
            if let ([only], []) = (&mut added.columns[..], &alias.columns[..]) {
                only.name.clone_from(&alias.name.value);
            }
            added.alias(alias)?;
        }
        relation.scope.columns.extend(added.columns);
        Ok(relation)
    }

    pub(super) fn lateral_view(&mut self, input: Relation, view: &LateralView) -> Result<Relation> {
        let collection = match &view.lateral_view {
            ast::Expr::Function(call) if function_name(call) == "EXPLODE" => {
                positional(arguments(call))
            }
            _ => Vec::new(),
        };
        let [collection] = collection[..] else {
            return Err(Error::new("LATERAL VIEW takes only explode(array or map)"));
        };
        let is_map = matches!(
            input.type_of(&self.expr(collection, Context::of(&input))?)?,
            DataType::Map(..)
        );
        let (mut relation, element, _) = self.elements(input, collection, view.outer)?;
        let entry = self.fields_of(&element.value, relation.plan.schema())?.filter(|_| is_map);
        let mut added =
            Scope { columns: entry.unwrap_or(vec![Named::shown("col", element.value)]) };
        added.qualify(&view.lateral_view_name.to_string());
        added.rename(&view.lateral_col_alias)?;
        relation.scope.columns.extend(added.columns);
        Ok(relation)
    }

    /// A row for each element of `collection`, with the columns of the element and of its place.
    fn elements(
        &mut self,
        input: Relation,
        collection: &ast::Expr,
        keep_empty: bool,
    ) -> Result<(Relation, Named, Named)> {
        let bound = self.row_expr("UNNEST", collection, Context::of(&input))?;
        let element_type = match input.type_of(&bound)? {
            DataType::List(element) | DataType::Map(element, _) => element.data_type().clone(),
            other => {
                let message = format!("UNNEST takes an ARRAY or a MAP, not {}", type_name(&other));
                return Err(Error::at(collection.span(), message));
            }
        };
        let (added, references) =
            self.new_columns([("element", element_type), ("ordinality", DataType::Int32)])?;
        let node = Streaming::extending(
            Step::Unnest { keep_empty },
            vec![input.plan],
            vec![bound],
            &added,
        )?;
        Ok((
            Relation { plan: node.into_plan(), scope: input.scope },
            Named::shown(generated_name(0), references[0].clone()),
            Named::shown("ORDINALITY", references[1].clone()),
        ))
    }
}
