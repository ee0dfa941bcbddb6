//! Makes a syntax error point at its cause.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::reader::{Reader, is_word};
use super::respell::closing_bracket;
use crate::error::{Error, Position};

/// The keywords that a misspelled word before an error is compared with.
const CLAUSE_WORDS: [&str; 20] = [
    "SELECT",
    "FROM",
    "WHERE",
    "GROUP",
    "ORDER",
    "HAVING",
    "LIMIT",
    "JOIN",
    "UNION",
    "WINDOW",
    "PARTITION",
    "INTERVAL",
    "BETWEEN",
    "DISTINCT",
    "TABLE",
    "VALUES",
    "WITH",
    "WATERMARK",
    "PRIMARY",
    "PRECEDING",
];

/// How many brackets are read again in search of the cause.
const MAX_RETRIES: usize = 200;

pub(super) fn improve(error: Error, tokens: &[TokenWithSpan]) -> Error {
    let mut error = hidden_cause(&error, tokens).unwrap_or(error);
    let last = tokens.last().and_then(|token| Position::of(token.span));
    error.position = error.position.or(last);
    error.message = error.message.replace("found EOF", "found the end of the statement");
    let place = tokens.iter().position(|token| Position::of(token.span) == error.position);
    if let Some(place) = place
        && !error.message.contains("did you mean")
        && let Some((word, keyword)) = tokens[..=place].iter().rev().take(3).find_map(slip)
    {
        error.message += &format!("; did you mean {keyword} for `{word}`?");
    }
    error
}

/// When a subquery or call does not parse, sqlparser tries the text as something else and reports
/// that attempt. Reading the innermost such part alone shows what really went wrong.
fn hidden_cause(error: &Error, tokens: &[TokenWithSpan]) -> Option<Error> {
    let mut parts: Vec<(usize, usize)> = (0..tokens.len())
        .filter(|start| opens_subquery(&tokens[*start..]) || opens_case(&tokens[*start..]))
        .take(MAX_RETRIES)
        .map(|start| {
            let length =
                closing_bracket(&tokens[start..]).map_or(tokens.len() - start, |end| end + 1);
            (start + length, start)
        })
        .collect();
    parts.sort_by_key(|(end, start)| (*end, std::cmp::Reverse(*start)));
    parts.into_iter().find_map(|(end, start)| {
        let mut reader = Reader::new(tokens[start..end].to_vec());
        let cause = if reader.takes("CASE") {
            reader.parser.parse_case_expr().err()?.into()
        } else {
            reader.query().err()?
        };
        (Position::of(tokens[start].span) <= error.position).then_some(cause)
    })
}

fn opens_subquery(tokens: &[TokenWithSpan]) -> bool {
    matches!(tokens, [open, TokenWithSpan { token: Token::Word(word), .. }, ..]
        if open.token == Token::LParen && matches!(word.keyword, Keyword::SELECT | Keyword::WITH))
}

fn opens_case(tokens: &[TokenWithSpan]) -> bool {
    tokens.first().is_some_and(|token| is_word(&token.token, "CASE"))
}

/// The word of `token` and the keyword that it is one slip away from.
fn slip(token: &TokenWithSpan) -> Option<(&str, &'static str)> {
    let Token::Word(word) = &token.token else { return None };
    let upper = word.value.to_uppercase();
    let keyword = CLAUSE_WORDS
        .into_iter()
        .find(|keyword| strsim::damerau_levenshtein(keyword, &upper) == 1)?;
    (word.quote_style.is_none() && word.keyword == Keyword::NoKeyword)
        .then_some((word.value.as_str(), keyword))
}
