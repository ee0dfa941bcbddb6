//! Reads `CREATE`.

use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{
    ColumnDefinition, ColumnKind, Command, Conflict, Feature, Like, ObjectKind, TableDefinition,
    WatermarkDefinition,
};
use crate::error::{Error, Result};
use crate::types::parse_type;

const FEATURES: [(&str, Feature); 6] = [
    ("CONSTRAINTS", Feature::Constraints),
    ("GENERATED", Feature::Generated),
    ("METADATA", Feature::Metadata),
    ("OPTIONS", Feature::Options),
    ("PARTITIONS", Feature::Partitions),
    ("WATERMARKS", Feature::Watermarks),
];

impl Reader {
    /// What follows `CREATE`.
    pub(super) fn create(&mut self) -> Result<Command> {
        let mut conflict =
            if self.takes("OR REPLACE") { Conflict::Replace } else { Conflict::Fail };
        // Nothing outlives the script, so every object is temporary.
        let _ = self.takes("TEMPORARY") || self.takes("TEMP");
        let kind = self.object_kind()?;
        if self.takes("IF NOT EXISTS") {
            conflict = Conflict::Keep;
        }
        let name = self.table_name()?.name;
        match kind {
            ObjectKind::Table => self.create_table(conflict, name),
            ObjectKind::View => {
                let columns = if self.sees_bracket() { self.list(Self::name)? } else { Vec::new() };
                self.comment()?;
                self.expect("AS")?;
                Ok(Command::CreateView { conflict, name, columns, query: self.query()? })
            }
            ObjectKind::Stream => Ok(Command::CreateStream {
                conflict,
                name,
                columns: self.list(Self::stream_column)?,
            }),
            ObjectKind::Pump => {
                self.takes("STARTED");
                self.expect("AS INSERT")?;
                Ok(Command::CreatePump { conflict, name, insert: self.insert()? })
            }
        }
    }

    /// What follows `REPLACE`.
    pub(super) fn replace_table(&mut self) -> Result<Command> {
        self.expect("TABLE")?;
        let name = self.table_name()?.name;
        self.create_table(Conflict::Replace, name)
    }

    fn create_table(&mut self, conflict: Conflict, name: Ident) -> Result<Command> {
        let mut table = TableDefinition::new(name);
        if self.sees_bracket() {
            self.list(|reader| reader.table_element(&mut table))?;
        }
        self.comment()?;
        if self.sees("DISTRIBUTED") {
            return Err(Error::unsupported(self.span(), "DISTRIBUTED BY"));
        }
        if self.takes("PARTITIONED BY") {
            table.partitioned_by = self.list(Self::name)?;
        }
        if self.takes("WITH") {
            table.options = self.options()?;
        }
        if self.takes("LIKE") {
            table.like = Some(self.like()?);
        }
        let query = if self.takes("AS") { Some(self.query()?) } else { None };
        Ok(Command::CreateTable { conflict, table: Box::new(table), query })
    }

    fn table_element(&mut self, table: &mut TableDefinition) -> Result<()> {
        let span = self.span();
        if self.takes("WATERMARK FOR") {
            let column = self.name()?;
            self.expect("AS")?;
            if table.watermark.replace(WatermarkDefinition { column, expr: self.expr()? }).is_some()
            {
                return Err(Error::at(span, "a table has at most one WATERMARK"));
            }
            return Ok(());
        }
        let key = if self.takes_primary_key()? {
            self.list(Self::name)?
        } else {
            let column = self.column()?;
            let key =
                if self.takes_primary_key()? { vec![column.name.clone()] } else { Vec::new() };
            table.columns.push(column);
            key
        };
        if !key.is_empty() {
            self.takes("NOT ENFORCED");
            if !std::mem::replace(&mut table.primary_key, key).is_empty() {
                return Err(Error::at(span, "a table has at most one PRIMARY KEY"));
            }
        }
        self.comment()
    }

    fn takes_primary_key(&mut self) -> Result<bool> {
        if self.takes("CONSTRAINT") {
            self.name()?;
            return self.expect("PRIMARY KEY").map(|()| true);
        }
        Ok(self.takes("PRIMARY KEY"))
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        let name = self.name()?;
        if self.takes("AS") {
            return Ok(ColumnDefinition {
                name,
                kind: ColumnKind::Computed(Box::new(self.expr()?)),
            });
        }
        let data_type = parse_type(&mut self.parser)?;
        let nullable = self.takes("NULL") || !self.takes("NOT NULL");
        let kind = if self.takes("METADATA") {
            let key = if self.takes("FROM") { self.string()?.value } else { name.value.clone() };
            ColumnKind::Metadata { data_type, key, read_only: self.takes("VIRTUAL") }
        } else {
            ColumnKind::Physical { data_type, nullable }
        };
        Ok(ColumnDefinition { name, kind })
    }

    /// Kinesis folds unquoted names to upper case.
    fn stream_column(&mut self) -> Result<ColumnDefinition> {
        let mut column = self.column()?;
        if !matches!(column.kind, ColumnKind::Physical { .. }) {
            return Err(Error::at(
                column.name.span,
                "a STREAM's column has only a name and a type",
            ));
        }
        if column.name.quote_style.is_none() {
            column.name.value = column.name.value.to_uppercase();
        }
        Ok(column)
    }

    fn comment(&mut self) -> Result<()> {
        if self.takes("COMMENT") {
            self.string()?;
        }
        Ok(())
    }

    fn like(&mut self) -> Result<Like> {
        let mut like = Like { source: self.table_name()?.name, excluded: Vec::new() };
        if !self.parser.consume_token(&Token::LParen) {
            return Ok(like);
        }
        while !self.parser.consume_token(&Token::RParen) {
            let verb = self.one_of(&["INCLUDING", "EXCLUDING", "OVERWRITING"])?;
            let names = FEATURES.map(|(name, _)| name);
            let named = if self.takes("ALL") { None } else { Some(self.one_of(&names)?) };
            for (name, feature) in FEATURES {
                if named.is_none_or(|named| named == name) {
                    like.excluded.retain(|excluded| *excluded != feature);
                    like.excluded.extend((verb == "EXCLUDING").then_some(feature));
                }
            }
        }
        Ok(like)
    }
}
