//! The statements of a script. Queries and expressions are sqlparser's.

use sqlparser::ast::{DataType, Expr, Ident, Query};
use sqlparser::tokenizer::Span;

use super::TableName;

/// `'key' = 'value'` pairs in the order written; a key remembers its place.
pub(crate) type Options = Vec<(Ident, String)>;

/// One statement of a script, ready for a [`Session`](crate::Session).
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) command: Command,
    pub(crate) span: Span,
    /// Of its tokens, so that layout and comments make no difference.
    pub(crate) digest: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Query(Box<Query>),
    /// One `INSERT`, or the several of `EXECUTE STATEMENT SET`.
    Insert(Vec<Insert>),
    BeginStatementSet,
    EndStatementSet,
    CreateTable {
        conflict: Conflict,
        table: Box<TableDefinition>,
        query: Option<Box<Query>>,
    },
    CreateView {
        conflict: Conflict,
        name: Ident,
        columns: Vec<Ident>,
        query: Box<Query>,
    },
    CreateStream {
        conflict: Conflict,
        name: Ident,
        columns: Vec<ColumnDefinition>,
    },
    CreatePump {
        conflict: Conflict,
        name: Ident,
        insert: Insert,
    },
    Alter {
        name: Ident,
        change: Alteration,
    },
    Drop {
        kind: ObjectKind,
        name: Ident,
        if_exists: bool,
    },
    Set {
        key: Ident,
        value: String,
    },
    Reset {
        key: Option<Ident>,
    },
    /// `USE` of the only catalog or database.
    Use,
    Show(Listing),
    Describe(Ident),
    Explain(Box<Command>),
}

/// What `CREATE` does when the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    Fail,
    Keep,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ObjectKind {
    Table,
    View,
    Stream,
    Pump,
}

impl ObjectKind {
    pub const ALL: [Self; 4] = [Self::Table, Self::View, Self::Stream, Self::Pump];

    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::Stream => "stream",
            Self::Pump => "pump",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    pub target: TableName,
    /// The target's columns that the query fills; all of them if empty.
    pub columns: Vec<Ident>,
    /// `PARTITION (day = '2026-01-01')`: columns filled with a constant.
    pub constants: Vec<(Ident, Expr)>,
    pub query: Box<Query>,
}

#[derive(Clone, Debug)]
pub(crate) struct TableDefinition {
    pub name: Ident,
    pub columns: Vec<ColumnDefinition>,
    pub watermark: Option<WatermarkDefinition>,
    pub primary_key: Vec<Ident>,
    pub partitioned_by: Vec<Ident>,
    pub options: Options,
    pub like: Option<Like>,
}

impl TableDefinition {
    pub fn new(name: Ident) -> Self {
        Self {
            name,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            partitioned_by: Vec::new(),
            options: Vec::new(),
            like: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnDefinition {
    pub name: Ident,
    pub kind: ColumnKind,
}

#[derive(Clone, Debug)]
pub(crate) enum ColumnKind {
    Physical { data_type: DataType, nullable: bool },
    Metadata { data_type: DataType, key: String, read_only: bool },
    Computed(Box<Expr>),
}

#[derive(Clone, Debug)]
pub(crate) struct WatermarkDefinition {
    pub column: Ident,
    pub expr: Expr,
}

/// `LIKE source (EXCLUDING …)`.
#[derive(Clone, Debug)]
pub(crate) struct Like {
    pub source: Ident,
    pub excluded: Vec<Feature>,
}

/// A part of a table's definition that `LIKE` can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Constraints,
    Generated,
    Metadata,
    Options,
    Partitions,
    Watermarks,
}

#[derive(Clone, Debug)]
pub(crate) enum Alteration {
    Rename(Ident),
    Set(Options),
    Reset(Vec<Ident>),
}

#[derive(Clone, Debug)]
pub(crate) enum Listing {
    Catalogs,
    Databases,
    Tables(Option<Pattern>),
    Views(Option<Pattern>),
    Functions(Option<Pattern>),
    Settings,
    Definition(Ident),
}

/// `[NOT] LIKE 'pattern'` after `SHOW`.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub like: String,
    pub negated: bool,
}
