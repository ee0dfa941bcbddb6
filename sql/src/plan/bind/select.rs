//! The clauses of one `SELECT`, in the order in which they apply.

use datafusion_expr::{Expr, SortExpr};
use sqlparser::ast::{
    self, AccessExpr, Distinct, Ident, OrderByExpr, Select, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Span;

use super::expression::{Context, condition, path_of};
use super::query::{Orderable, generated_name};
use super::scope::{Named, ROWTIME, Visibility, WATERMARK};
use super::{Binder, Relation};
use crate::error::{Error, Locate, Result};
use crate::plan::stream::UNNAMED;
use crate::syntax::names::{position, unknown};

/// An expression that is evaluated after grouping and `OVER`, with where it was written.
pub(super) struct Output {
    pub value: Expr,
    pub span: Span,
}

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: &Select,
        order_by: &[OrderByExpr],
    ) -> Result<Orderable> {
        let span = select.select_token.0.span;
        if let Some(clause) = unsupported_clause(select) {
            return Err(Error::unsupported(span, clause));
        }
        let mut input = self.from(select)?;
        if let Some(selection) = &select.selection {
            let predicate = self.predicate("WHERE", selection, Context::of(&input))?;
            input = input.filter(predicate)?;
        }
        let aliases: Vec<(&Ident, &ast::Expr)> =
            select.projection.iter().filter_map(alias).collect();
        let grouping = self.grouping(select, &aliases, &mut input)?;
        let visible_schema = grouping.schema(&input)?;
        let context = Context {
            schema: &visible_schema,
            windows: &select.named_window,
            group_window: grouping.window.as_ref(),
            ..Context::of(&input)
        };
        let (mut columns, mut outputs) = self.select_list(&select.projection, context)?;
        let context = Context { aliases: &aliases, ..context };
        let mut keys = Vec::new();
        for key in order_by {
            let bound = self.sort_key(key, &columns, context)?;
            outputs.push(Output { value: bound.expr.clone(), span: key.span() });
            keys.push(bound);
        }
        for clause in [&select.qualify, &select.having].into_iter().flatten() {
            let value = condition(self.expr(clause, context)?, context.schema).at_node(clause)?;
            outputs.push(Output { value, span: clause.span() });
        }

        let Relation { mut plan, scope } = input;
        let mut hidden: Vec<Named> = scope
            .rowtime()
            .map(|it| Named::hidden(ROWTIME, it.value.clone()))
            .into_iter()
            .collect();
        if let [only] = scope.watermarks().collect::<Vec<_>>()[..] {
            hidden.push(Named::hidden(WATERMARK, only.value.clone()));
        }
        if grouping.applies(select, &outputs)? {
            hidden =
                grouping.window.iter().map(|it| Named::hidden(ROWTIME, it.time.clone())).collect();
            plan = self.aggregate(plan, &grouping, &mut outputs).at(span)?;
        }
        if let Some(having) = outputs.pop_if(|_| select.having.is_some()) {
            plan = super::filter(plan, having.value).at(having.span)?;
        }
        plan = self.compute_overs(plan, &mut outputs).at(span)?;
        if let Some(qualify) = outputs.pop_if(|_| select.qualify.is_some()) {
            plan = super::filter(plan, qualify.value).at(qualify.span)?;
        }

        let sort_values = outputs.split_off(columns.len());
        columns.iter_mut().zip(outputs).for_each(|(column, output)| column.value = output.value);
        let distinct = select.distinct == Some(Distinct::Distinct);
        columns.extend(hidden.into_iter().filter(|_| !distinct));
        let width = columns.len();
        let sort_columns = sort_columns(&mut columns, sort_values, distinct)?;
        let mut relation = self.project(plan, columns).at(span)?;
        if distinct {
            relation = self.distinct(relation)?;
        }
        let keys = keys.iter().zip(sort_columns);
        let keys: Vec<SortExpr> = keys
            .map(|(key, index)| key.with_expr(relation.scope.columns[index].value.clone()))
            .collect();
        relation.scope.columns.truncate(width);
        Ok(Orderable { relation, keys })
    }

    fn select_list(
        &mut self,
        items: &[SelectItem],
        context: Context,
    ) -> Result<(Vec<Named>, Vec<Output>)> {
        let (mut columns, mut outputs) = (Vec::<Named>::new(), Vec::new());
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let name =
                        natural_name(expr, context)?.unwrap_or(generated_name(columns.len()));
                    columns.push(Named::shown(name, self.expr(expr, context)?));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    columns.push(Named::shown(&alias.value, self.expr(expr, context)?));
                }
                SelectItem::Wildcard(options) => {
                    if context.scope.shown().next().is_none() {
                        return Err(Error::at(item.span(), "SELECT * needs a FROM"));
                    }
                    columns.extend(wildcard(context.scope.shown().cloned().collect(), options)?);
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let path = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                    columns.extend(wildcard(self.members(path, context)?, options)?);
                }
                other => return Err(Error::unsupported(other.span(), format!("`{other}`"))),
            }
            let added = columns[outputs.len()..].iter();
            outputs.extend(
                added.map(|column| Output { value: column.value.clone(), span: item.span() }),
            );
        }
        Ok((columns, outputs))
    }

    /// What `path.*` stands for: a table's columns or a row's fields.
    fn members(&mut self, path: Vec<Ident>, context: Context) -> Result<Vec<Named>> {
        if let [table] = &path[..] {
            let columns = context.scope.of_table(table).into_iter();
            let columns: Vec<Named> =
                columns.filter(|it| it.visibility != Visibility::Hidden).cloned().collect();
            if !columns.is_empty() {
                return Ok(columns);
            }
            if context.scope.resolve(&path)?.is_none() {
                return Err(unknown("table", table, context.scope.tables()));
            }
        }
        let row = ast::Expr::CompoundIdentifier(path);
        let value = self.expr(&row, context)?;
        let fields = self.fields_of(&value, context.schema)?;
        fields.ok_or_else(|| Error::at(row.span(), format!("`{row}` is neither a table nor a ROW")))
    }
}

/// The position among `columns` of each sort value; those that are not selected are added.
fn sort_columns(
    columns: &mut Vec<Named>,
    values: Vec<Output>,
    distinct: bool,
) -> Result<Vec<usize>> {
    let positions = values.into_iter().map(|Output { value, span }| {
        match columns.iter().position(|column| column.value == value) {
            Some(index) => Ok(index),
            None if distinct => {
                Err(Error::at(span, "SELECT DISTINCT can be ordered only by what it selects"))
            }
            None => {
                columns.push(Named::hidden(UNNAMED, value));
                Ok(columns.len() - 1)
            }
        }
    });
    positions.collect()
}

fn wildcard(mut columns: Vec<Named>, options: &WildcardAdditionalOptions) -> Result<Vec<Named>> {
    if let Some(except) = &options.opt_except {
        for name in std::iter::once(&except.first_element).chain(&except.additional_elements) {
            columns.remove(position("column", name, columns.iter().map(|it| it.name.as_str()))?);
        }
    }
    Ok(columns.into_iter().map(|column| Named::shown(column.name, column.value)).collect())
}

pub(super) fn alias(item: &SelectItem) -> Option<(&Ident, &ast::Expr)> {
    match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((alias, expr)),
        _ => None,
    }
}

/// A column keeps the spelling that it was declared with; a field is named after its last part.
fn natural_name(expr: &ast::Expr, context: Context) -> Result<Option<String>> {
    if let ast::Expr::CompoundFieldAccess { access_chain, .. } = expr
        && let Some(AccessExpr::Dot(ast::Expr::Identifier(field))) = access_chain.last()
    {
        return Ok(Some(field.value.clone()));
    }
    let Some(path) = path_of(expr) else { return Ok(None) };
    Ok(match context.scope.resolve(path)? {
        Some((column, length)) if length == path.len() => Some(column.name.clone()),
        _ => path.last().map(|last| last.value.clone()),
    })
}

fn unsupported_clause(select: &Select) -> Option<&'static str> {
    let clauses = [
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
    ];
    clauses.into_iter().find_map(|(present, name)| present.then_some(name))
}
