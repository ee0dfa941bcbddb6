//! Clauses that no dialect hook reaches, respelled token by token as ones that sqlparser reads.
//!
//! | Written | Read as |
//! |---|---|
//! | `SELECT STREAM` | one `SELECT` token whose text is [`SELECT_STREAM`] |
//! | `WINDOWED BY STAGGER (PARTITION BY a RANGE i)` | `GROUP BY a, STAGGER(i)` |
//! | `t /*+ OPTIONS('k' = 'v') */` | the name `t.'k'.'v'`, which `TableName` takes apart |

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Whitespace, Word};

use super::reader::{Reader, is_word};
use crate::error::{Error, Result};

pub(crate) const SELECT_STREAM: &str = "SELECT STREAM";
pub(crate) const STAGGER: &str = "STAGGER";

/// The tokens without white space and comments, respelled.
pub(super) fn respell(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let mut dense = Vec::new();
    for token in tokens {
        match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                if let Some(hints) = comment.strip_prefix('+') {
                    dense.extend(option_hints(hints, token.span)?);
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

/// The name parts that stand for the `OPTIONS` among `hints`. Hints about strategy change no
/// result, and are passed over.
fn option_hints(hints: &str, span: Span) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = super::tokenize(hints).map_err(|error| Error::at(span, error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.iter_mut().for_each(|token| token.span = span);
    let mut parts = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if is_word(&token.token, "STATE_TTL") {
            let message = "the STATE_TTL hint is not supported; SET 'table.exec.state.ttl' instead";
            return Err(Error::at(span, message));
        }
        if is_word(&token.token, "OPTIONS") {
            for (key, value) in Reader::new(tokens[index + 1..].to_vec()).options()? {
                for text in [key.value, value] {
                    parts.extend([Token::Period, Token::SingleQuotedString(text)]);
                }
            }
        }
    }
    Ok(parts.into_iter().map(|token| TokenWithSpan::new(token, span)).collect())
}
