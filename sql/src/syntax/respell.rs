//! Clauses that no dialect hook reaches, respelled token by token as ones that sqlparser reads.
//!
//! | Written | Read as |
//! |---|---|
//! | `SELECT STREAM` | one `SELECT` token whose text is [`SELECT_STREAM`] |
//! | `WINDOWED BY STAGGER (PARTITION BY a RANGE i)` | `GROUP BY a, STAGGER(i)` |
//! | `t /*+ OPTIONS('k' = 'v') */` | the name `t.'k'.'v'`, which `TableName` takes apart |

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace, Word};

use super::Options;
use super::reader::{Reader, is_word};
use crate::error::{Error, Result};

pub(crate) const SELECT_STREAM: &str = "SELECT STREAM";
pub(crate) const STAGGER: &str = "STAGGER";

/// The tokens without white space and plain comments, respelled.
pub(super) fn respell(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let mut dense: Vec<TokenWithSpan> = Vec::new();
    for token in tokens {
        match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                let after_select = dense.last().is_some_and(|it| is_word(&it.token, "SELECT"));
                match comment.strip_prefix('+') {
                    // sqlparser keeps these with their query.
                    Some(_) if after_select => dense.push(token.clone()),
                    Some(hints) => dense.extend(option_hints(hints, token.span)?),
                    None => {}
                }
            }
            Token::Whitespace(_) => {}
            _ => dense.push(token.clone()),
        }
    }
    dense.windows(3).try_for_each(refuse_by_name)?;
    let mut respelled = Vec::with_capacity(dense.len());
    let mut rest = &dense[..];
    while let [first, after @ ..] = rest {
        rest = if starts_with(rest, &["SELECT", "STREAM"]) && opens_select_list(&rest[2..]) {
            let word =
                Word { value: SELECT_STREAM.into(), quote_style: None, keyword: Keyword::SELECT };
            respelled.push(TokenWithSpan::new(Token::Word(word), first.span));
            &rest[2..]
        } else if starts_with(rest, &["WINDOWED", "BY", STAGGER]) {
            stagger(first.span, &rest[3..], &mut respelled)?
        } else {
            respelled.push(first.clone());
            after
        };
    }
    Ok(respelled)
}

/// Kinesis's forms that sqlparser would stumble over without naming them.
fn refuse_by_name(tokens: &[TokenWithSpan]) -> Result<()> {
    let [first, second, third] = tokens else { return Ok(()) };
    if is_word(&first.token, "CURSOR") && second.token == Token::LParen {
        return Err(Error::unsupported(first.span, "CURSOR"));
    }
    if ["FROM", "JOIN"].iter().any(|word| is_word(&first.token, word))
        && is_word(&third.token, "OVER")
    {
        let message =
            "OVER after a stream's name is not supported; bound both ROWTIMEs in the join's ON";
        return Err(Error::at(third.span, message));
    }
    Ok(())
}

fn starts_with(tokens: &[TokenWithSpan], words: &[&str]) -> bool {
    tokens.len() >= words.len()
        && tokens.iter().zip(words).all(|(token, word)| is_word(&token.token, word))
}

/// Whether what follows `SELECT STREAM` is a select list, so that `stream` is not a column.
fn opens_select_list(tokens: &[TokenWithSpan]) -> bool {
    match tokens.first().map(|token| &token.token) {
        Some(Token::Word(word)) => !matches!(word.keyword, Keyword::FROM | Keyword::AS),
        Some(Token::Mul | Token::LParen | Token::Number(..) | Token::SingleQuotedString(_)) => true,
        _ => false,
    }
}

/// Respells the bracket after `WINDOWED BY STAGGER`, and returns the tokens after it.
fn stagger<'a>(
    span: Span,
    tokens: &'a [TokenWithSpan],
    respelled: &mut Vec<TokenWithSpan>,
) -> Result<&'a [TokenWithSpan]> {
    let misspelled =
        || Error::at(span, "expected WINDOWED BY STAGGER (PARTITION BY … RANGE INTERVAL …)");
    let close = closing_bracket(tokens).ok_or_else(misspelled)?;
    let range = tokens[..close].iter().rposition(|token| is_word(&token.token, "RANGE"));
    let range = range.ok_or_else(misspelled)?;
    let placed = |token| TokenWithSpan::new(token, span);
    respelled.extend(["GROUP", "BY"].map(Token::make_keyword).map(placed));
    if starts_with(&tokens[1..range], &["PARTITION", "BY"]) {
        respelled.extend_from_slice(&tokens[3..range]);
        respelled.push(placed(Token::Comma));
    } else if range > 1 {
        return Err(misspelled());
    }
    respelled.extend([Token::make_word(STAGGER, None), Token::LParen].map(placed));
    respelled.extend_from_slice(&tokens[range + 1..=close]);
    Ok(&tokens[close + 1..])
}

/// The position of the `)` that closes the `(` with which `tokens` start.
pub(super) fn closing_bracket(tokens: &[TokenWithSpan]) -> Option<usize> {
    if tokens.first()?.token != Token::LParen {
        return None;
    }
    let mut depth = 0;
    tokens.iter().position(|token| {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}

/// The pairs of the hint `name('key' = 'value', …)` among `hints`, all placed at `span`.
pub(crate) fn hinted_pairs(name: &str, hints: &str, span: Span) -> Result<Options> {
    let mut tokens = super::tokenize(hints).map_err(|error| Error::at(span, error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.iter_mut().for_each(|token| token.span = span);
    match tokens.iter().position(|token| is_word(&token.token, name)) {
        Some(index) => Reader::new(tokens.split_off(index + 1)).options(),
        None => Ok(Vec::new()),
    }
}

/// The name parts that stand for the `OPTIONS` among `hints`.
fn option_hints(hints: &str, span: Span) -> Result<impl Iterator<Item = TokenWithSpan>> {
    let texts = hinted_pairs("OPTIONS", hints, span)?
        .into_iter()
        .flat_map(|(key, value)| [key.value, value]);
    let parts = texts.flat_map(|text| [Token::Period, Token::SingleQuotedString(text)]);
    Ok(parts.map(move |token| TokenWithSpan::new(token, span)))
}
