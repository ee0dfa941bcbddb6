//! Refuses statements whose trees would be too deep to walk, before any tree is built.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Error, Result};

/// How deep brackets and `CASE`s may nest.
pub(crate) const MAX_NESTING: usize = 100;
/// How many operators, joins and set operations may stand on one path through a statement.
const MAX_CHAIN: usize = 1000;

/// The chains open at one level of nesting.
#[derive(Default)]
struct Level {
    operators: usize,
    relations: usize,
}

pub(super) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut enclosing: Vec<Level> = Vec::new();
    let mut level = Level::default();
    for TokenWithSpan { token, span } in tokens {
        let keyword = match token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        match (token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => {
                enclosing.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => {
                level = enclosing.pop().unwrap_or_default();
            }
            (Token::SemiColon, _) => level = Level::default(),
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::SELECT) => level.operators = 0,
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN) => {
                level.relations += 1;
            }
            (_, Keyword::AND | Keyword::OR | Keyword::NOT | Keyword::IS)
            | (Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod, _)
            | (Token::StringConcat | Token::DoubleColon, _) => level.operators += 1,
            _ => continue,
        }
        if enclosing.len() > MAX_NESTING {
            return Err(too_deep(*span));
        }
        let open = enclosing.iter().chain([&level]);
        if open.map(|level| level.operators + level.relations).sum::<usize>() > MAX_CHAIN {
            let message = format!(
                "more than {MAX_CHAIN} operators, joins or set operations in a row; \
                 use IN (…) for a long list of values"
            );
            return Err(Error::at(*span, message));
        }
    }
    Ok(())
}

pub(super) fn too_deep(span: sqlparser::tokenizer::Span) -> Error {
    Error::at(span, format!("nested more than {MAX_NESTING} levels deep"))
}
