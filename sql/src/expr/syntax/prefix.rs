//! Expressions that start with a word and that sqlparser does not read as Flink writes them.

use sqlparser::ast::{
    CastKind, CeilFloorKind, DateTimeField, Expr, Ident, Interval, TrimWhereField, Value,
};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{call, json, string};
use crate::expr::time::Unit;
use crate::types::parse_type;

pub(super) type Parsed<T> = Result<T, ParserError>;

/// Reads the expression at the parser's position if Flink has a grammar of its own for it.
/// A dialect calls this from its `parse_prefix`.
pub fn parse_prefix(parser: &mut Parser) -> Option<Parsed<Expr>> {
    let Token::Word(word) = &parser.peek_token_ref().token else { return None };
    if word.quote_style.is_some() {
        return None;
    }
    let name = word.value.to_ascii_lowercase();
    let inside: fn(&mut Parser, &str) -> Parsed<Expr> =
        match (name.as_str(), &parser.peek_nth_token_ref(1).token) {
            (
                "interval",
                Token::SingleQuotedString(_) | Token::Number(..) | Token::Minus | Token::Plus,
            ) => return Some(interval(parser)),
            ("map" | "array", Token::LBracket) => return Some(constructor(parser, &name)),
            ("cast" | "try_cast", Token::LParen) => cast,
            ("floor" | "ceil" | "ceiling", Token::LParen) => rounding,
            ("trim", Token::LParen) => trim,
            ("extract", Token::LParen) => extract,
            ("position", Token::LParen) => position,
            ("timestampadd" | "timestampdiff", Token::LParen) => with_unit,
            ("json_value" | "json_query" | "json_exists", Token::LParen) => json::lookup,
            ("json_object" | "json_array", Token::LParen) => json::constructor,
            _ => return None,
        };
    parser.advance_token();
    parser.advance_token();
    let expr = inside(parser, &name);
    Some(expr.and_then(|expr| parser.expect_token(&Token::RParen).map(|_| expr)))
}

/// Consumes the next words if they are `phrase`, in any letter case.
pub(super) fn words(parser: &mut Parser, phrase: &str) -> bool {
    let found = phrase.split(' ').enumerate().all(|(offset, expected)| {
        matches!(&parser.peek_nth_token_ref(offset).token, Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
    });
    if found {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    found
}

fn cast(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let data_type = parse_type(parser)?;
    let _ = words(parser, "NOT NULL") || words(parser, "NULL");
    let kind = if name == "cast" { CastKind::Cast } else { CastKind::TryCast };
    Ok(Expr::Cast { kind, expr, data_type, format: None })
}

fn constructor(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    parser.advance_token();
    parser.advance_token();
    let items = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RBracket)?;
    Ok(call(&format!("${name}"), items))
}

fn rounding(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let expr = Box::new(parser.parse_expr()?);
    let field = if words(parser, "TO") { unit(parser)? } else { DateTimeField::NoDateTime };
    let field = CeilFloorKind::DateTimeField(field);
    Ok(if name == "floor" { Expr::Floor { expr, field } } else { Expr::Ceil { expr, field } })
}

fn trim(parser: &mut Parser, _: &str) -> Parsed<Expr> {
    let sides = [TrimWhereField::Both, TrimWhereField::Leading, TrimWhereField::Trailing];
    let trim_where = sides.into_iter().find(|side| words(parser, &side.to_string()));
    let _ = words(parser, "FROM");
    let (mut expr, mut trim_what) = (Box::new(parser.parse_expr()?), None);
    if words(parser, "FROM") {
        trim_what = Some(std::mem::replace(&mut expr, Box::new(parser.parse_expr()?)));
    }
    Ok(Expr::Trim { trim_where, trim_what, expr, trim_characters: None })
}

fn extract(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let field = parser.parse_identifier()?.value;
    parser.expect_keyword_is(Keyword::FROM)?;
    Ok(call(name, [string(field), parser.parse_expr()?]))
}

fn position(parser: &mut Parser, _: &str) -> Parsed<Expr> {
    // Below this precedence, `IN` would be read as an operator.
    let before_in = sqlparser::dialect::AnsiDialect {}.prec_value(Precedence::Between);
    let mut args = vec![parser.parse_subexpr(before_in)?];
    parser.expect_keyword_is(Keyword::IN)?;
    args.push(parser.parse_expr()?);
    if words(parser, "FROM") {
        args.push(parser.parse_expr()?);
    }
    Ok(call("locate", args))
}

fn with_unit(parser: &mut Parser, name: &str) -> Parsed<Expr> {
    let mut args = vec![string(unit(parser)?)];
    parser.expect_token(&Token::Comma)?;
    args.extend(parser.parse_comma_separated(Parser::parse_expr)?);
    Ok(call(name, args))
}

fn interval(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    let negated = !parser.consume_token(&Token::Plus) && parser.consume_token(&Token::Minus);
    let token = parser.next_token();
    let (Token::SingleQuotedString(text) | Token::Number(text, _)) = &token.token else {
        return parser.expected("the length of the interval, such as '5'", token);
    };
    let text = match text.trim().strip_prefix('-') {
        _ if !negated => text.clone(),
        Some(positive) => positive.into(),
        None => format!("-{}", text.trim()),
    };
    let spelled_out = text.ends_with(char::is_alphabetic);
    let leading_field = if spelled_out { None } else { Some(unit_with_precision(parser)?) };
    let ranged = !spelled_out && words(parser, "TO");
    Ok(Expr::Interval(Interval {
        value: Box::new(Expr::Value(Value::SingleQuotedString(text).with_span(token.span))),
        leading_field,
        leading_precision: None,
        last_field: if ranged { Some(unit_with_precision(parser)?) } else { None },
        fractional_seconds_precision: None,
    }))
}

/// A unit such as `DAY(3)`. Any length is accepted, whatever the precision says.
fn unit_with_precision(parser: &mut Parser) -> Parsed<DateTimeField> {
    let unit = unit(parser)?;
    parser.parse_optional_precision_scale()?;
    Ok(unit)
}

fn unit(parser: &mut Parser) -> Parsed<DateTimeField> {
    let token = parser.next_token();
    let unit = match &token.token {
        Token::Word(word) => Unit::named(&word.value).ok(),
        _ => None,
    };
    Ok(match unit {
        Some(Unit::Year) => DateTimeField::Year,
        Some(Unit::Month) => DateTimeField::Month,
        Some(Unit::Day) => DateTimeField::Day,
        Some(Unit::Hour) => DateTimeField::Hour,
        Some(Unit::Minute) => DateTimeField::Minute,
        Some(Unit::Second) => DateTimeField::Second,
        Some(Unit::Millisecond) => DateTimeField::Millisecond,
        Some(other) => DateTimeField::Custom(Ident::new(other.name())),
        None => return parser.expected("a unit of time, such as SECOND or DAY", token),
    })
}
