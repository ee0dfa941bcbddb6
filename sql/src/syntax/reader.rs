//! The small steps of reading a statement, on top of sqlparser's parser.

use sqlparser::ast::{Expr, Ident, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::dialect::Millrace;
use super::limits::{MAX_NESTING, too_deep};
use super::names::nearest;
use super::{Options, TableName};
use crate::error::{Error, Position, Result};

/// sqlparser descends several times for one level of brackets.
const DESCENTS_PER_LEVEL: usize = 5;

const MAX_CHOICES_SHOWN: usize = 3;

/// Whether `token` is the unquoted `word`, in any letter case.
pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(it) if it.quote_style.is_none() && it.value.eq_ignore_ascii_case(word))
}

pub(super) struct Reader {
    pub parser: Parser<'static>,
}

impl Reader {
    pub fn new(tokens: Vec<TokenWithSpan>) -> Self {
        let parser = Parser::new(&Millrace).with_recursion_limit(MAX_NESTING * DESCENTS_PER_LEVEL);
        Self { parser: parser.with_tokens_with_locations(tokens) }
    }

    /// Where the next token is or, at the end, the last one.
    pub fn span(&self) -> Span {
        match self.parser.peek_token_ref() {
            TokenWithSpan { token: Token::EOF, .. } => self.parser.get_current_token().span,
            next => next.span,
        }
    }

    /// Whether the space-separated `words` come next.
    pub fn sees(&self, words: &str) -> bool {
        let mut words = words.split(' ').enumerate();
        words.all(|(index, word)| is_word(&self.parser.peek_nth_token_ref(index).token, word))
    }

    /// Passes over `words` if they come next.
    pub fn takes(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        self.one_of(&[words]).map(drop)
    }

    /// Takes the first of `choices` that comes next.
    pub fn one_of<'a>(&mut self, choices: &[&'a str]) -> Result<&'a str> {
        if let Some(choice) = choices.iter().find(|choice| self.takes(choice)) {
            return Ok(choice);
        }
        let more = if choices.len() > MAX_CHOICES_SHOWN { " or the like" } else { "" };
        let mut error =
            self.expected(&(choices[..choices.len().min(MAX_CHOICES_SHOWN)].join(" or ") + more));
        let found = self.parser.peek_token_ref().to_string();
        if let Some(near) = nearest(&found, choices.iter().copied()).filter(|_| choices.len() > 1) {
            error.message += &format!("; did you mean {near}?");
        }
        Err(error)
    }

    pub fn expected(&self, what: &str) -> Error {
        Error::at(self.span(), format!("expected {what}, found {}", self.parser.peek_token_ref()))
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        Ok(self.parser.expect_token(&token).map(drop)?)
    }

    pub fn at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
    }

    pub fn sees_bracket(&self) -> bool {
        self.parser.peek_token_ref().token == Token::LParen
    }

    /// `(item, item, …)`.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let mut items = Vec::new();
        while !self.parser.consume_token(&Token::RParen) {
            if !items.is_empty() && !self.parser.consume_token(&Token::Comma) {
                return Err(self.expected("a comma or )"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn name(&mut self) -> Result<Ident> {
        match self.parser.peek_token_ref().token {
            Token::Word(_) => Ok(self.parser.parse_identifier()?),
            _ => Err(self.expected("a name")),
        }
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        let span = self.span();
        let mut table = TableName::new(&self.parser.parse_object_name(false)?)?;
        table.name.span = span;
        Ok(table)
    }

    /// A string literal, with its place.
    pub fn string(&mut self) -> Result<Ident> {
        match self.parser.peek_token() {
            TokenWithSpan { token: Token::SingleQuotedString(text), span } => {
                self.parser.advance_token();
                Ok(Ident::with_quote_and_span('\'', span, text))
            }
            _ => Err(self.expected("a string in single quotes")),
        }
    }

    /// `('key' = 'value', …)`.
    pub fn options(&mut self) -> Result<Options> {
        self.list(|reader| {
            let key = reader.string()?;
            reader.expect_token(Token::Eq)?;
            Ok((key, reader.string()?.value))
        })
    }

    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        Ok(self.parser.parse_query()?)
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return too_deep(Span::empty());
        };
        // sqlparser gives the place only as the end of its message.
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Position { line: line.parse().ok()?, column: column.parse().ok()? }))
        });
        let message = located.map_or(text.as_str(), |(message, _)| message);
        Self {
            message: message
                .replacen("Expected: ", "expected ", 1)
                .replacen("found: ", "found ", 1),
            position: located.map(|(_, position)| position),
        }
    }
}
