//! The hooks by which sqlparser learns Flink's, Kinesis's and Spark's expressions.

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Interval, ObjectName, Value,
};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::reader::is_word;

/// `TABLE t PARTITION BY a, b` is read as the call `TABLE(t, a, b)`.
pub(crate) const TABLE_ARGUMENT: &str = "TABLE";
/// Kinesis's ways to round a time down are read as `STEP(time, interval [, origin])`.
pub(crate) const STEP: &str = "STEP";

/// Words that other databases reserve, and that Flink lets stand as an alias without `AS`.
const FREE_WORDS: [Keyword; 10] = [
    Keyword::TOP,
    Keyword::FORMAT,
    Keyword::SETTINGS,
    Keyword::OUTPUT,
    Keyword::SAMPLE,
    Keyword::GLOBAL,
    Keyword::RETURNING,
    Keyword::EXCLUDE,
    Keyword::OPEN,
    Keyword::START,
];

#[derive(Debug)]
pub(super) struct Millrace;

impl Dialect for Millrace {
    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        matches!(ch, '`' | '"')
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || matches!(ch, '_' | '$')
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_comment_optimizer_hint(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_group_by_with_modifier(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_parens_around_table_factor(&self) -> bool {
        true
    }

    fn supports_select_wildcard_except(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_values_as_table_factor(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn is_column_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        FREE_WORDS.contains(keyword) || !RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
    }

    fn is_table_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        FREE_WORDS.contains(keyword) || !RESERVED_FOR_TABLE_ALIAS.contains(keyword)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [first, second] = parser.peek_tokens_ref().map(|token| &token.token);
        let is_call = *second == Token::LParen;
        if is_word(first, "TABLE")
            && (is_call || matches!(second, Token::Word(_) | Token::SingleQuotedString(_)))
        {
            return Some(table_argument(parser));
        }
        if is_call && is_word(first, "STEP") {
            return Some(step(parser));
        }
        if is_call && is_word(first, "FLOOR") && counts_from_an_origin(parser) {
            return Some(floor_from_origin(parser));
        }
        if let Token::Word(word) = first
            && matches!(word.keyword, Keyword::FROM | Keyword::WHERE | Keyword::SELECT)
        {
            // sqlparser would take the word for a column, and stumble somewhere after it.
            return Some(parser.expected_ref("an expression", parser.peek_token_ref()));
        }
        crate::expr::parse_prefix(parser)
    }
}

/// The plain call `name(args…)`.
pub(crate) fn call(name: Ident, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    Expr::Function(Function {
        name: ObjectName::from(vec![name]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn table_argument(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = Ident::with_span(parser.next_token().span, TABLE_ARGUMENT);
    let table = if parser.peek_token_ref().token == Token::LParen {
        parser.parse_prefix()?
    } else {
        let path = parser.parse_object_name(false)?.0;
        Expr::CompoundIdentifier(path.iter().filter_map(|part| part.as_ident().cloned()).collect())
    };
    let mut args = vec![table];
    if parser.parse_keywords(&[Keyword::PARTITION, Keyword::BY]) {
        loop {
            match parser.parse_expr()? {
                Expr::Tuple(columns) => args.extend(columns),
                column => args.push(column),
            }
            // The list has no brackets of its own: it ends before `DESCRIPTOR(` or `name =>`.
            let [comma, _, after] = parser.peek_tokens();
            if comma != Token::Comma || matches!(after, Token::LParen | Token::RArrow) {
                break;
            }
            parser.advance_token();
        }
    }
    Ok(call(name, args))
}

/// `STEP(time BY interval)`.
fn step(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = Ident::with_span(parser.next_token().span, STEP);
    parser.expect_token(&Token::LParen)?;
    let time = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::BY)?;
    let interval = parser.parse_expr()?;
    parser.expect_token(&Token::RParen)?;
    Ok(call(name, vec![time, interval]))
}

/// Whether the tokens ahead are `FLOOR((…) unit /`.
fn counts_from_an_origin(parser: &Parser) -> bool {
    let ahead = |distance| &parser.token_at(parser.index() + distance).token;
    let mut depth = 0;
    for distance in 2.. {
        match ahead(distance) {
            Token::LParen => depth += 1,
            _ if depth == 0 => return false,
            Token::RParen if depth == 1 => {
                let units = ["SECOND", "MINUTE", "HOUR", "DAY"];
                return units.iter().any(|unit| is_word(ahead(distance + 1), unit))
                    && *ahead(distance + 2) == Token::Div;
            }
            Token::RParen => depth -= 1,
            Token::EOF => return false,
            _ => {}
        }
    }
    false
}

/// `FLOOR((time - origin) unit / count TO unit)`.
fn floor_from_origin(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = Ident::with_span(parser.next_token().span, STEP);
    parser.expect_token(&Token::LParen)?;
    parser.expect_token(&Token::LParen)?;
    let start = parser.peek_token();
    let Expr::BinaryOp { left, op: BinaryOperator::Minus, right } = parser.parse_expr()? else {
        return parser.expected("ROWTIME - TIMESTAMP '…'", start);
    };
    parser.expect_token(&Token::RParen)?;
    let unit = parser.parse_date_time_field()?;
    parser.expect_token(&Token::Div)?;
    let count = parser.parse_literal_uint()?;
    parser.expect_keyword_is(Keyword::TO)?;
    let second_unit = parser.peek_token();
    if parser.parse_date_time_field()? != unit {
        return parser.expected(&unit.to_string(), second_unit);
    }
    parser.expect_token(&Token::RParen)?;
    let interval = Expr::Interval(Interval {
        value: Box::new(Expr::value(Value::SingleQuotedString(count.to_string()))),
        leading_field: Some(unit),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    });
    Ok(call(name, vec![*left, interval, *right]))
}
