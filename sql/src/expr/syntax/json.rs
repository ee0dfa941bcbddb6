//! The clauses of the JSON functions, read into plain arguments.

use sqlparser::ast::{CastKind, DataType, Expr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::prefix::{Parsed, words};
use super::{call, null, string};
use crate::types::parse_type;

const BEHAVIOURS: [&str; 8] =
    ["NULL", "ERROR", "DEFAULT", "EMPTY ARRAY", "EMPTY OBJECT", "TRUE", "FALSE", "UNKNOWN"];

/// `JSON_VALUE`, `JSON_QUERY` or `JSON_EXISTS`, as a call with the arguments
/// `json, path, typed null, wrapper, on empty, its default, on error, its default`.
pub(super) fn lookup(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let json = parser.parse_expr()?;
    parser.expect_token(&Token::Comma)?;
    let path = parser.parse_expr()?;
    let data_type =
        if words(parser, "RETURNING") { parse_type(parser)? } else { DataType::String(None) };
    let returning =
        Expr::Cast { kind: CastKind::Cast, expr: Box::new(null()), data_type, format: None };
    let wrapper = string(wrapper(parser)?);
    let mut on_empty = [string("NULL"), null()];
    let mut on_error = [string(if name == "json_exists" { "FALSE" } else { "NULL" }), null()];
    while let Some(behaviour) = BEHAVIOURS.into_iter().find(|phrase| words(parser, phrase)) {
        let default = if behaviour == "DEFAULT" { parser.parse_expr()? } else { null() };
        if words(parser, "ON EMPTY") {
            on_empty = [string(behaviour), default];
        } else if words(parser, "ON ERROR") {
            on_error = [string(behaviour), default];
        } else {
            return parser.expected("ON EMPTY or ON ERROR", parser.peek_token());
        }
    }
    Ok(call(name, [json, path, returning, wrapper].into_iter().chain(on_empty).chain(on_error)))
}

fn wrapper(parser: &mut Parser) -> Parsed<&'static str> {
    let forms = [
        ("WITHOUT", "WITHOUT"),
        ("WITH CONDITIONAL", "CONDITIONAL"),
        ("WITH UNCONDITIONAL", "WITH"),
        ("WITH", "WITH"),
    ];
    match forms.into_iter().find(|(phrase, _)| words(parser, phrase)) {
        None => Ok("WITHOUT"),
        Some((_, form)) if words(parser, "ARRAY WRAPPER") || words(parser, "WRAPPER") => Ok(form),
        Some(_) => parser.expected("ARRAY WRAPPER", parser.peek_token()),
    }
}

/// `JSON_OBJECT` or `JSON_ARRAY`, as a call with the arguments `on null, which are JSON, items…`.
/// The second has a letter for each item: `j` if it is JSON text already, else `v`.
pub(super) fn constructor(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let is_object = name == "json_object";
    let mut items = Vec::new();
    let mut on_null = null_clause(parser);
    while on_null.is_none() && parser.peek_token_ref().token != Token::RParen {
        if !items.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        if is_object {
            let _ = words(parser, "KEY");
            items.push(key(parser)?);
        }
        items.push(parser.parse_expr()?);
        on_null = null_clause(parser);
    }
    let on_null = on_null.unwrap_or(if is_object { "NULL" } else { "ABSENT" });
    let kinds: String = items.iter().map(|item| if is_json(item) { 'j' } else { 'v' }).collect();
    Ok(call(name, [string(on_null), string(kinds)].into_iter().chain(items)))
}

/// A key, and the `VALUE` or colon that follows it.
fn key(parser: &mut Parser) -> Parsed<Expr> {
    let before_colon = parser.peek_nth_token_ref(1).token == Token::Colon;
    let key = if before_colon { parser.parse_prefix()? } else { parser.parse_expr()? };
    if !words(parser, "VALUE") && !parser.consume_token(&Token::Colon) {
        return parser.expected("VALUE", parser.peek_token());
    }
    Ok(key)
}

fn null_clause(parser: &mut Parser) -> Option<&'static str> {
    ["NULL", "ABSENT"].into_iter().find(|first| words(parser, &format!("{first} ON NULL")))
}

fn is_json(item: &Expr) -> bool {
    let Expr::Function(function) = item else { return false };
    matches!(&*function.name.to_string().to_lowercase(), "json_object" | "json_array" | "json")
}
