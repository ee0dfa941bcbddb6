//! Turns a script's text into statements.
//!
//! sqlparser reads queries and expressions. Statements are read here with its parser's methods, and
//! the spellings that it does not know are added in [`dialect`] (expressions) and [`respell`]
//! (clauses).

mod ast;
mod ddl;
mod diagnose;
mod dialect;
mod limits;
pub(crate) mod names;
mod reader;
mod respell;
mod statements;
#[cfg(test)]
mod tests;

use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};
use xxhash_rust::xxh3::xxh3_64;

pub use self::ast::Statement;
pub(crate) use self::ast::*;
use self::dialect::Millrace;
pub(crate) use self::dialect::{STEP, TABLE_ARGUMENT, call};
pub(crate) use self::names::TableName;
use self::reader::{Reader, is_word};
pub(crate) use self::respell::{SELECT_STREAM, STAGGER, hinted_pairs};
use crate::error::{Error, Result};
use crate::stack::with_deep_stack;

/// Reads every statement of `script`, so that a slip at its end is found before any job runs.
pub fn parse(script: &str) -> Result<Vec<Statement>> {
    let tokens = tokenize(script)?;
    with_deep_stack(|| split(&tokens).0.into_iter().map(parse_statement).collect())
}

/// Whether `text` ends with a finished statement, so that a shell can stop asking for lines.
pub fn is_complete(text: &str) -> bool {
    match tokenize(text) {
        Ok(tokens) => split(&tokens).1,
        Err(error) => !["Unterminated", "EOF"].iter().any(|open| error.message.contains(open)),
    }
}

/// The type that `text` names.
pub(crate) fn read_type(text: &str) -> Result<sqlparser::ast::DataType> {
    let mut reader = Reader::new(respell::respell(&tokenize(text)?)?);
    let data_type = crate::types::parse_type(&mut reader.parser)?;
    if reader.at_end() { Ok(data_type) } else { Err(reader.expected("the end of the type")) }
}

fn tokenize(script: &str) -> Result<Vec<TokenWithSpan>> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    Tokenizer::new(&Millrace, script).tokenize_with_location().map_err(|error| {
        let Location { line, column } = error.location;
        let start = Location::new(line, column);
        Error::at(Span::new(start, start), error.message)
    })
}

/// The tokens of each statement, and whether the last one has its semicolon.
fn split(tokens: &[TokenWithSpan]) -> (Vec<&[TokenWithSpan]>, bool) {
    let mut statements = Vec::new();
    let mut start = None;
    let mut in_statement_set = false;
    let mut previous = [&Token::EOF; 2];
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        match token {
            Token::Whitespace(_) => continue,
            Token::SemiColon if !in_statement_set => {
                statements.extend(start.take().map(|start| &tokens[start..=index]));
            }
            _ => {
                start.get_or_insert(index);
                if is_word(token, "BEGIN") && is_word(previous[0], "STATEMENT") {
                    in_statement_set = is_word(previous[1], "SET");
                } else if is_word(token, "END") && *previous[1] == Token::SemiColon {
                    in_statement_set = false;
                }
            }
        }
        previous = [previous[1], token];
    }
    statements.extend(start.map(|start| &tokens[start..]));
    (statements, start.is_none())
}

fn parse_statement(tokens: &[TokenWithSpan]) -> Result<Statement> {
    let span = tokens.first().map_or(Span::empty(), |token| token.span);
    limits::check(tokens)?;
    let tokens = respell::respell(tokens)?;
    match Reader::new(tokens.clone()).statement() {
        Ok(command) => {
            let words =
                tokens.iter().filter(|it| it.token != Token::SemiColon).map(|it| format!("{it}\0"));
            Ok(Statement { command, span, digest: xxh3_64(words.collect::<String>().as_bytes()) })
        }
        Err(error) => Err(diagnose::improve(error, &tokens)),
    }
}
