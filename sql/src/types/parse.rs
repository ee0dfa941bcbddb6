//! Flink's grammar of type names, where it goes beyond sqlparser's.

use sqlparser::ast::{
    ArrayElemTypeDef, DataType, Ident, MapBracketKind, ObjectName, StructBracketKind, StructField,
    TimezoneInfo,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// How deeply `ARRAY`, `MAP` and `ROW` types may nest.
const MAX_DEPTH: usize = 64;

/// Parses a type. A `NULL` or `NOT NULL` that follows it is left to the caller.
pub fn parse_type(parser: &mut Parser) -> Result<DataType, ParserError> {
    let mut reader = TypeReader { parser, closed_early: false };
    let data_type = reader.any(0)?;
    if reader.closed_early {
        return reader.parser.expected("one > fewer", reader.parser.get_current_token().clone());
    }
    Ok(data_type)
}

struct TypeReader<'a, 'p> {
    parser: &'a mut Parser<'p>,
    /// The tokenizer reads `>>` as one token; this is set while its second half is unspent.
    closed_early: bool,
}

impl TypeReader<'_, '_> {
    fn any(&mut self, mut depth: usize) -> Result<DataType, ParserError> {
        self.check(depth)?;
        let mut data_type = self.without_suffix(depth)?;
        while !self.closed_early && self.parser.parse_keyword(Keyword::ARRAY) {
            depth += 1;
            self.check(depth)?;
            data_type = array(data_type);
        }
        Ok(data_type)
    }

    fn check(&self, depth: usize) -> Result<(), ParserError> {
        if depth > MAX_DEPTH {
            let expected = format!("a type nested at most {MAX_DEPTH} deep");
            return self.parser.expected(&expected, self.parser.peek_token());
        }
        Ok(())
    }

    fn without_suffix(&mut self, depth: usize) -> Result<DataType, ParserError> {
        let Token::Word(word) = self.parser.peek_token().token else {
            return self.parser.expected("a type", self.parser.peek_token());
        };
        let name = word.value.to_ascii_uppercase();
        if !matches!(&*name, "ARRAY" | "MAP" | "MULTISET" | "ROW" | "TIMESTAMP" | "TIMESTAMP_LTZ") {
            return self.parser.parse_data_type();
        }
        self.parser.advance_token();
        match &*name {
            "ROW" => self.row(depth),
            "TIMESTAMP" | "TIMESTAMP_LTZ" => self.timestamp(name == "TIMESTAMP_LTZ"),
            _ => {
                self.parser.expect_token(&Token::Lt)?;
                let first = self.inner(depth)?;
                let data_type = match &*name {
                    "ARRAY" => array(first),
                    "MULTISET" => custom("MULTISET", Some(first.to_string())),
                    _ => {
                        self.parser.expect_token(&Token::Comma)?;
                        let value = Box::new(self.inner(depth)?);
                        DataType::Map(Box::new(first), value, MapBracketKind::AngleBrackets)
                    }
                };
                self.close_angle().map(|()| data_type)
            }
        }
    }

    /// An element or field type, whose nullability is accepted and not kept.
    fn inner(&mut self, depth: usize) -> Result<DataType, ParserError> {
        let data_type = self.any(depth + 1)?;
        if !self.closed_early && !self.parser.parse_keyword(Keyword::NULL) {
            let _ = self.parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
        }
        Ok(data_type)
    }

    fn row(&mut self, depth: usize) -> Result<DataType, ParserError> {
        let angled = !self.parser.consume_token(&Token::LParen);
        if angled {
            self.parser.expect_token(&Token::Lt)?;
        }
        let mut fields = Vec::new();
        loop {
            let field_name = Some(self.parser.parse_identifier()?);
            fields.push(StructField { field_name, field_type: self.inner(depth)?, options: None });
            if self.closed_early {
                break;
            }
            if matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
                self.parser.advance_token(); // The field's description.
            }
            if !self.parser.consume_token(&Token::Comma) {
                break;
            }
        }
        if angled {
            self.close_angle()?;
        } else {
            self.parser.expect_token(&Token::RParen)?;
        }
        Ok(DataType::Struct(fields, StructBracketKind::AngleBrackets))
    }

    fn timestamp(&mut self, local: bool) -> Result<DataType, ParserError> {
        use Keyword::{LOCAL, TIME, WITH, WITHOUT, ZONE};
        let precision = self.parser.parse_optional_precision()?;
        if local || self.parser.parse_keywords(&[WITH, LOCAL, TIME, ZONE]) {
            return Ok(custom("TIMESTAMP_LTZ", precision.map(|digits| digits.to_string())));
        }
        if self.parser.parse_keywords(&[WITH, TIME, ZONE]) {
            return Ok(DataType::Timestamp(precision, TimezoneInfo::WithTimeZone));
        }
        let _ = self.parser.parse_keywords(&[WITHOUT, TIME, ZONE]);
        Ok(DataType::Timestamp(precision, TimezoneInfo::None))
    }

    fn close_angle(&mut self) -> Result<(), ParserError> {
        if std::mem::take(&mut self.closed_early) {
            return Ok(());
        }
        self.closed_early = self.parser.consume_token(&Token::ShiftRight);
        if !self.closed_early {
            self.parser.expect_token(&Token::Gt)?;
        }
        Ok(())
    }
}

fn array(element: DataType) -> DataType {
    DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(element)))
}

fn custom(name: &str, modifier: Option<String>) -> DataType {
    DataType::Custom(ObjectName::from(vec![Ident::new(name)]), modifier.into_iter().collect())
}
