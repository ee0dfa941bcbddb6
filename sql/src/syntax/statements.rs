//! Reads every statement but `CREATE`.

use sqlparser::ast::Ident;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::names::{CATALOG, DATABASE, position};
use super::reader::Reader;
use super::{Alteration, Command, Insert, Listing, ObjectKind, Pattern};
use crate::error::{Error, Result};

/// Flink's statements that have no counterpart here.
const UNSUPPORTED: [&str; 16] = [
    "ADD JAR",
    "ANALYZE",
    "CALL",
    "COMPILE PLAN",
    "DELETE",
    "EXECUTE PLAN",
    "INSERT OVERWRITE",
    "LOAD MODULE",
    "MERGE",
    "REMOVE JAR",
    "SHOW JOBS",
    "STOP JOB",
    "TRUNCATE",
    "UNLOAD MODULE",
    "UPDATE",
    "USE MODULES",
];

const OPENINGS: [&str; 16] = [
    "SELECT",
    "INSERT",
    "CREATE",
    "REPLACE",
    "ALTER",
    "DROP",
    "SET",
    "RESET",
    "USE",
    "SHOW",
    "DESCRIBE",
    "DESC",
    "EXPLAIN",
    "STATEMENT SET",
    "BEGIN STATEMENT SET",
    "END",
];

impl Reader {
    /// Reads all the tokens as one statement.
    pub fn statement(&mut self) -> Result<Command> {
        let command = self.command()?;
        if self.at_end() { Ok(command) } else { Err(self.expected("the end of the statement")) }
    }

    fn command(&mut self) -> Result<Command> {
        if let Some(statement) = UNSUPPORTED.iter().find(|words| self.sees(words)) {
            return Err(Error::unsupported(self.span(), statement));
        }
        self.takes("EXECUTE");
        if self.sees_query(0) {
            return Ok(Command::Query(self.query()?));
        }
        Ok(match self.one_of(&OPENINGS)? {
            "INSERT" => Command::Insert(vec![self.insert()?]),
            "CREATE" => self.create()?,
            "REPLACE" => self.replace_table()?,
            "ALTER" => self.alter()?,
            "DROP" => self.drop_object()?,
            "SET" if self.at_end() => Command::Show(Listing::Settings),
            "SET" => self.set()?,
            "RESET" if self.at_end() => Command::Reset { key: None },
            "RESET" => Command::Reset { key: Some(self.setting_text()?) },
            "USE" => self.use_default()?,
            "SHOW" => self.show()?,
            "DESCRIBE" | "DESC" => {
                self.takes("EXTENDED");
                Command::Describe(self.table_name()?.name)
            }
            "EXPLAIN" => self.explain()?,
            "STATEMENT SET" => self.statement_set()?,
            "BEGIN STATEMENT SET" => Command::BeginStatementSet,
            _ => Command::EndStatementSet,
        })
    }

    /// Whether a query starts `distance` tokens ahead.
    fn sees_query(&self, distance: usize) -> bool {
        match &self.parser.peek_nth_token_ref(distance).token {
            Token::Word(word) => {
                matches!(word.keyword, Keyword::SELECT | Keyword::WITH | Keyword::VALUES)
            }
            token => *token == Token::LParen,
        }
    }

    /// What follows `INSERT`.
    pub(super) fn insert(&mut self) -> Result<Insert> {
        self.expect("INTO")?;
        let target = self.table_name()?;
        let mut constants = Vec::new();
        if self.takes("PARTITION") {
            constants = self.list(|reader| {
                let column = reader.name()?;
                reader.expect_token(Token::Eq)?;
                Ok((column, reader.expr()?))
            })?;
        }
        let lists_columns = self.sees_bracket() && !self.sees_query(1);
        let columns = if lists_columns { self.list(Self::name)? } else { Vec::new() };
        let query = self.query()?;
        if self.takes("ON CONFLICT") && !self.takes("DO DEDUPLICATE") {
            return Err(Error::unsupported(self.span(), "ON CONFLICT other than DO DEDUPLICATE"));
        }
        Ok(Insert { target, columns, constants, query })
    }

    fn statement_set(&mut self) -> Result<Command> {
        self.expect("BEGIN")?;
        let mut inserts = Vec::new();
        while self.one_of(&["INSERT", "END"])? == "INSERT" {
            inserts.push(self.insert()?);
            self.expect_token(Token::SemiColon)?;
        }
        Ok(Command::Insert(inserts))
    }

    fn explain(&mut self) -> Result<Command> {
        let details = ["PLAN FOR", "CHANGELOG_MODE", "ESTIMATED_COST", "PLAN_ADVICE"];
        while details.iter().any(|detail| self.takes(detail)) {
            let _ = self.parser.consume_token(&Token::Comma);
        }
        let refusal = Error::at(self.span(), "EXPLAIN takes a query, an INSERT or CREATE TABLE AS");
        if self.sees("EXPLAIN") {
            return Err(refusal);
        }
        match self.command()? {
            command @ (Command::Query(_)
            | Command::Insert(_)
            | Command::CreateTable { query: Some(_), .. }) => {
                Ok(Command::Explain(Box::new(command)))
            }
            _ => Err(refusal),
        }
    }

    fn alter(&mut self) -> Result<Command> {
        self.one_of(&["TABLE", "VIEW"])?;
        let name = self.table_name()?.name;
        let change = match self.one_of(&["RENAME TO", "SET", "RESET"])? {
            "SET" => Alteration::Set(self.options()?),
            "RESET" => Alteration::Reset(self.list(Self::string)?),
            _ => Alteration::Rename(self.table_name()?.name),
        };
        Ok(Command::Alter { name, change })
    }

    fn drop_object(&mut self) -> Result<Command> {
        self.takes("TEMPORARY");
        let kind = self.object_kind()?;
        let if_exists = self.takes("IF EXISTS");
        Ok(Command::Drop { kind, name: self.table_name()?.name, if_exists })
    }

    pub(super) fn object_kind(&mut self) -> Result<ObjectKind> {
        let others =
            ["CATALOG", "DATABASE", "FUNCTION", "SYSTEM FUNCTION", "MATERIALIZED", "MODEL"];
        if let Some(other) = others.iter().find(|other| self.sees(other)) {
            return Err(Error::unsupported(self.span(), format!("CREATE or DROP {other}")));
        }
        let kind = ObjectKind::ALL.into_iter().find(|kind| self.takes(kind.name()));
        kind.ok_or_else(|| self.expected("TABLE, VIEW, STREAM or PUMP"))
    }

    fn set(&mut self) -> Result<Command> {
        let key = self.setting_text()?;
        self.expect_token(Token::Eq)?;
        Ok(Command::Set { key, value: self.setting_text()?.value })
    }

    /// A setting's key or value: a string or, as older scripts have it, bare text.
    fn setting_text(&mut self) -> Result<Ident> {
        if let Ok(quoted) = self.string() {
            return Ok(quoted);
        }
        let mut text = Ident::with_span(self.span(), "");
        let mut end = text.span.start;
        while !self.at_end() && self.parser.peek_token_ref().token != Token::Eq {
            let token = self.parser.next_token();
            if token.span.start != end {
                text.value.push(' ');
            }
            text.value += &token.to_string();
            end = token.span.end;
        }
        if text.value.is_empty() { self.string() } else { Ok(text) }
    }

    fn use_default(&mut self) -> Result<Command> {
        if self.takes("CATALOG") {
            position("catalog", &self.name()?, [CATALOG])?;
        } else {
            if self.takes(CATALOG) {
                self.expect_token(Token::Period)?;
            }
            position("database", &self.name()?, [DATABASE])?;
        }
        Ok(Command::Use)
    }

    fn show(&mut self) -> Result<Command> {
        let subjects = [
            "TABLES",
            "VIEWS",
            "FUNCTIONS",
            "COLUMNS",
            "CREATE TABLE",
            "CREATE VIEW",
            "CATALOGS",
            "CURRENT CATALOG",
            "DATABASES",
            "CURRENT DATABASE",
        ];
        Ok(Command::Show(match self.one_of(&subjects)? {
            "TABLES" => Listing::Tables(self.pattern()?),
            "VIEWS" => Listing::Views(self.pattern()?),
            "FUNCTIONS" => Listing::Functions(self.pattern()?),
            "COLUMNS" => {
                self.one_of(&["FROM", "IN"])?;
                return Ok(Command::Describe(self.table_name()?.name));
            }
            "CREATE TABLE" | "CREATE VIEW" => Listing::Definition(self.table_name()?.name),
            "CATALOGS" | "CURRENT CATALOG" => Listing::Catalogs,
            _ => Listing::Databases,
        }))
    }

    fn pattern(&mut self) -> Result<Option<Pattern>> {
        let negated = self.takes("NOT LIKE");
        if !negated && !self.takes("LIKE") {
            return Ok(None);
        }
        Ok(Some(Pattern { like: self.string()?.value, negated }))
    }
}
