//! Binds a scalar expression.
//!
//! Whatever depends on the query around it (a name, a subquery, a window) is bound here and leaves
//! a typed hole. `SqlToRel` plans the rest, and the holes are filled again.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, DFSchemaRef};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan};
use sqlparser::ast::{
    self, AccessExpr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    NamedWindowDefinition, Spanned, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use sqlparser::tokenizer::Span;

use super::foreign;
use super::group_window::GroupWindow;
use super::scope::WATERMARK;
use super::subquery::outer_references;
use super::{Binder, Named, Relation, Scope};
use crate::error::{Error, Locate, Result};
use crate::expr::cast;
use crate::syntax::names::{matching, unknown};
use crate::syntax::{STEP, call};
use crate::types::{common_type, type_name};

/// What an expression can refer to.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// The rows that it is evaluated on, as far as they are known.
    pub rows: &'a LogicalPlan,
    pub scope: &'a Scope,
    pub schema: &'a DFSchemaRef,
    /// The select list's aliases, tried after the input's columns.
    pub aliases: &'a [(&'a Ident, &'a ast::Expr)],
    pub windows: &'a [NamedWindowDefinition],
    pub group_window: Option<&'a GroupWindow>,
}

impl<'a> Context<'a> {
    pub fn of(relation: &'a Relation) -> Self {
        let (scope, schema) = (&relation.scope, relation.plan.schema());
        Self { rows: &relation.plan, scope, schema, aliases: &[], windows: &[], group_window: None }
    }
}

/// The bound parts of an expression, by the names that stand for them.
#[derive(Default)]
pub(super) struct Holes {
    fields: Vec<Field>,
    values: HashMap<String, Expr>,
}

impl Holes {
    /// What stands for `value` from now on; `label` is how messages call it.
    pub fn add(&mut self, label: Ident, value: Expr, schema: &DFSchema) -> Result<ast::Expr> {
        let mut name = label.value;
        while self.values.get(&name).is_some_and(|other| *other != value) {
            name.push('\'');
        }
        if !self.values.contains_key(&name) {
            self.fields.push(Field::new(&name, value.get_type(schema)?, true));
            self.values.insert(name.clone(), value);
        }
        Ok(ast::Expr::Identifier(Ident::with_quote_and_span('`', label.span, name)))
    }
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr, context: Context) -> Result<Expr> {
        let mut expr = expr.clone();
        let mut holes = Holes::default();
        Resolver { binder: self, context, holes: &mut holes, done: Vec::new() }
            .resolve(&mut expr)?;
        self.plan(expr, holes)
    }

    /// Binds the arguments of `call`, and plans it with the window that it has.
    pub(super) fn call_without_window(
        &mut self,
        mut call: Function,
        context: Context,
    ) -> Result<Expr> {
        let mut holes = Holes::default();
        Resolver { binder: self, context, holes: &mut holes, done: Vec::new() }
            .resolve(&mut call)?;
        self.plan(ast::Expr::Function(call), holes)
    }

    /// Binds an expression that `clause` evaluates row by row.
    pub(super) fn row_expr(
        &mut self,
        clause: &str,
        expr: &ast::Expr,
        context: Context,
    ) -> Result<Expr> {
        let bound = self.expr(expr, context)?;
        if bound
            .exists(|it| Ok(matches!(it, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))?
        {
            let message =
                format!("{clause} cannot hold an aggregate or OVER; compute it in a subquery");
            return Err(Error::at(expr.span(), message));
        }
        Ok(bound)
    }

    /// The library's function `name` applied to `args`.
    pub(super) fn call(&self, name: &str, args: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
        let mut holes = Holes::default();
        let args = args.into_iter().map(|arg| holes.add(Ident::new("value"), arg, schema));
        let args = args.collect::<Result<_>>()?;
        self.plan(call(Ident::new(name), args), holes)
    }

    /// Each field of `value`, if it is a row.
    pub(super) fn fields_of(&self, value: &Expr, schema: &DFSchema) -> Result<Option<Vec<Named>>> {
        let DataType::Struct(fields) = value.get_type(schema)? else { return Ok(None) };
        let names = fields.iter().map(|field| field.name());
        let fields =
            names.map(|name| Ok(Named::shown(name, self.field(value.clone(), name, schema)?)));
        fields.collect::<Result<_>>().map(Some)
    }

    fn field(&self, row: Expr, name: &str, schema: &DFSchema) -> Result<Expr> {
        let mut holes = Holes::default();
        let root = Box::new(holes.add(Ident::new("row"), row, schema)?);
        let access_chain = vec![AccessExpr::Dot(ast::Expr::Identifier(Ident::new(name)))];
        self.plan(ast::Expr::CompoundFieldAccess { root, access_chain }, holes)
    }

    fn plan(&self, expr: ast::Expr, holes: Holes) -> Result<Expr> {
        let schema = DFSchema::from_unqualified_fields(holes.fields.into(), HashMap::new())?;
        let planned = self.plan_typed(&expr, &schema);
        let planned = planned.map_err(|error| self.innermost_fault(expr, &schema, error))?;
        let filled = planned.transform_up(|part| match part.try_as_col() {
            Some(hole) => {
                Ok(Transformed::yes(holes.values.get(&hole.name).cloned().unwrap_or(part)))
            }
            None => Ok(Transformed::no(part)),
        });
        Ok(filled?.data)
    }

    fn plan_typed(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let planned = self.provider.plan(expr.clone(), schema)?;
        planned.get_type(schema)?;
        Ok(planned)
    }

    /// Places `error` at the smallest part of `expr` that cannot be planned.
    fn innermost_fault(&self, mut expr: ast::Expr, schema: &DFSchema, error: Error) -> Error {
        let fault = visit_expressions_mut(&mut expr, |part| {
            let stands_alone = matches!(
                part,
                ast::Expr::Function(_) | ast::Expr::BinaryOp { .. } | ast::Expr::Cast { .. }
            );
            match stands_alone.then(|| self.plan_typed(part, schema).at(part.span())) {
                Some(Err(error)) => {
                    ControlFlow::Break(self.unknown_function(part).unwrap_or(error))
                }
                _ => ControlFlow::Continue(()),
            }
        });
        fault.break_value().unwrap_or_else(|| Error::at(expr.span(), error.message))
    }

    fn unknown_function(&self, expr: &ast::Expr) -> Option<Error> {
        let ast::Expr::Function(function) = expr else { return None };
        let name = function.name.0.last()?.as_ident()?;
        let library = &self.provider.library;
        let known = [library.scalar_names(), library.aggregate_names(), library.window_names()];
        let known: Vec<String> = known.iter().flatten().map(|name| name.to_uppercase()).collect();
        let is_among =
            |names: Vec<String>| names.iter().any(|known| known.eq_ignore_ascii_case(&name.value));
        if function.over.is_none()
            && is_among(library.window_names())
            && !is_among(library.aggregate_names())
        {
            return Some(Error::at(name.span, format!("{name} needs OVER (…)")));
        }
        if function.over.is_some() && is_among(library.scalar_names()) {
            return Some(Error::at(name.span, format!("{name} cannot take OVER")));
        }
        let is_known = known.contains(&name.value.to_uppercase());
        let slip = || unknown("function", name, known.iter().map(String::as_str));
        (!is_known).then(|| foreign::refusal(name).unwrap_or_else(slip))
    }

    /// The value that `path` starts with, and how many of its parts name that value.
    fn name(&mut self, path: &[Ident], context: Context) -> Result<(Expr, usize)> {
        if let Some((column, length)) = context.scope.resolve(path)? {
            return Ok((column.value.clone(), length));
        }
        if let [name, ..] = path
            && let [(_, aliased)] = matching(&name.value, context.aliases, |it| &it.0.value)[..]
        {
            return Ok((self.expr(aliased, Context { aliases: &[], ..context })?, 1));
        }
        for (scope, schema) in self.outer.iter().rev() {
            if let Some((column, length)) = scope.resolve(path)? {
                return Ok((outer_references(column.value.clone(), schema)?, length));
            }
        }
        let mut everything = context.scope.clone();
        everything.columns.extend(self.outer.iter().flat_map(|(scope, _)| scope.columns.clone()));
        Err(everything.unknown(path))
    }
}

struct Resolver<'r, 'b> {
    binder: &'r mut Binder<'b>,
    context: Context<'r>,
    holes: &'r mut Holes,
    /// For each expression being visited, its replacement. That is put in on the way out, so that
    /// the visit does not take a hole for a name.
    done: Vec<Option<ast::Expr>>,
}

impl Resolver<'_, '_> {
    fn resolve(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn replacement(&mut self, expr: &mut ast::Expr) -> Result<Option<ast::Expr>> {
        let (binder, context) = (&mut *self.binder, self.context);
        let value = match &mut *expr {
            ast::Expr::Identifier(name) => {
                return self.path(vec![name.clone()], Vec::new()).map(Some);
            }
            ast::Expr::CompoundIdentifier(path) => {
                return self.path(path.clone(), Vec::new()).map(Some);
            }
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                return self.access(root, std::mem::take(access_chain)).map(Some);
            }
            ast::Expr::Function(function) if function.over.is_some() => {
                binder.over(function, context)?
            }
            ast::Expr::Function(function) if function_name(function) == STEP => {
                binder.step(function, context)?.rounded
            }
            ast::Expr::Function(function) if function_name(function) == WATERMARK => {
                current_watermark(function, context.scope).at(function.name.span())?
            }
            ast::Expr::Function(function) => match binder.window_bound(function, context)? {
                Some(bound) => bound,
                None => return Ok(None),
            },
            other => match binder.subquery_expr(other, context).at_node(other)? {
                Some(subquery) => subquery,
                None => return Ok(None),
            },
        };
        let label = Ident::with_span(expr.span(), expr.to_string());
        self.holes.add(label, value, context.schema).map(Some)
    }

    /// `a.b.c`, followed by the subscripts and fields of `rest`.
    fn path(&mut self, path: Vec<Ident>, rest: Vec<AccessExpr>) -> Result<ast::Expr> {
        let (value, length) = self.binder.name(&path, self.context)?;
        let names: Vec<&str> = path[..length].iter().map(|part| part.value.as_str()).collect();
        let span = Span::union_iter(path.iter().map(|part| part.span));
        let root =
            self.holes.add(Ident::with_span(span, names.join(".")), value, self.context.schema)?;
        let fields =
            path.into_iter().skip(length).map(|it| AccessExpr::Dot(ast::Expr::Identifier(it)));
        let access_chain: Vec<AccessExpr> = fields.chain(rest).collect();
        if access_chain.is_empty() {
            return Ok(root);
        }
        Ok(ast::Expr::CompoundFieldAccess { root: Box::new(root), access_chain })
    }

    fn access(&mut self, root: &mut ast::Expr, mut chain: Vec<AccessExpr>) -> Result<ast::Expr> {
        for access in &mut chain {
            if let AccessExpr::Subscript(subscript) = access {
                self.resolve(subscript)?;
            }
        }
        let Some(mut path) = path_of(root).map(<[Ident]>::to_vec) else {
            self.resolve(root)?;
            return Ok(ast::Expr::CompoundFieldAccess {
                root: Box::new(root.clone()),
                access_chain: chain,
            });
        };
        while let Some(AccessExpr::Dot(ast::Expr::Identifier(part))) = chain.first() {
            path.push(part.clone());
            chain.remove(0);
        }
        self.path(path, chain)
    }
}

impl VisitorMut for Resolver<'_, '_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        match self.replacement(expr) {
            Ok(replacement) => {
                if replacement.is_some() {
                    *expr = ast::Expr::value(Value::Null);
                }
                self.done.push(replacement);
                ControlFlow::Continue(())
            }
            Err(error) => ControlFlow::Break(error),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        if let Some(replacement) = self.done.pop().flatten() {
            *expr = replacement;
        }
        ControlFlow::Continue(())
    }
}

/// The watermark of the table that the call's argument is a column of.
fn current_watermark(call: &Function, scope: &Scope) -> Result<Expr> {
    let misused = || {
        Error::new(
            "CURRENT_WATERMARK takes the event time of a table, before any grouping or UNION",
        )
    };
    let [argument] = positional(arguments(call))[..] else { return Err(misused()) };
    let path = path_of(argument).ok_or_else(misused)?;
    let (time, _) = scope.resolve(path)?.ok_or_else(|| scope.unknown(path))?;
    let watermark = scope.watermarks().find(|watermark| watermark.table == time.table);
    watermark.map(|watermark| watermark.value.clone()).ok_or_else(misused)
}

/// The parts of `expr`, if it is a name.
pub(super) fn path_of(expr: &ast::Expr) -> Option<&[Ident]> {
    match expr {
        ast::Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        ast::Expr::CompoundIdentifier(path) => Some(path),
        ast::Expr::Nested(inner) => path_of(inner),
        _ => None,
    }
}

/// In upper case.
pub(super) fn function_name(function: &Function) -> String {
    let name = function.name.0.last().and_then(|part| part.as_ident());
    name.map(|name| name.value.to_uppercase()).unwrap_or_default()
}

pub(super) fn arguments(function: &Function) -> &[FunctionArg] {
    match &function.args {
        FunctionArguments::List(list) => &list.args,
        _ => &[],
    }
}

/// The expressions among `args` that have no name.
pub(super) fn positional(args: &[FunctionArg]) -> Vec<&ast::Expr> {
    let exprs = args.iter().filter_map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    exprs.collect()
}

/// `predicate` as a truth value.
pub(super) fn condition(predicate: Expr, schema: &DFSchema) -> Result<Expr> {
    match predicate.get_type(schema)? {
        DataType::Boolean | DataType::Null => Ok(cast(predicate, &DataType::Boolean, schema)?),
        other => Err(Error::new(format!("a condition must be BOOLEAN, not {}", type_name(&other)))),
    }
}

/// The type that values of all `types` can be cast to.
pub(super) fn unify(types: impl IntoIterator<Item = DataType>) -> Result<DataType> {
    types.into_iter().try_fold(DataType::Null, |so_far, next| {
        common_type(&so_far, &next).ok_or_else(|| {
            let (a, b) = (type_name(&so_far), type_name(&next));
            Error::new(format!("{a} and {b} have no common type; CAST one of them"))
        })
    })
}

/// `a` and `b` cast to one type.
pub(super) fn comparable(a: Expr, b: Expr, schema: &DFSchema) -> Result<(Expr, Expr)> {
    let common = unify([a.get_type(schema)?, b.get_type(schema)?])?;
    Ok((cast(a, &common, schema)?, cast(b, &common, schema)?))
}
