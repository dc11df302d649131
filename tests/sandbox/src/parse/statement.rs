//! The statements that the sandbox understands.

use std::fmt;
use std::sync::Arc;

use sqlparser::ast::{Expr, ObjectName, Query, TableWithJoins, With};

use crate::types::{Collation, Type};

/// Up to three parts: database, schema, object.
#[derive(Clone, Debug, Default)]
pub struct Name {
    pub database: Option<String>,
    pub schema: Option<String>,
    pub object: String,
}

impl Name {
    pub fn schema(&self) -> &str {
        self.schema.as_deref().unwrap_or("dbo")
    }

    pub fn is_temporary(&self) -> bool {
        self.object.starts_with('#')
    }
}

impl From<&ObjectName> for Name {
    fn from(name: &ObjectName) -> Self {
        let mut parts = name
            .0
            .iter()
            .rev()
            .map(|part| part.as_ident().map(|ident| ident.value.clone()).filter(|part| !part.is_empty()));
        let mut next = || parts.next().flatten();
        Self { object: next().unwrap_or_default(), schema: next(), database: next() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.database, &self.schema].into_iter().flatten() {
            write!(f, "{part}.")?;
        }
        f.write_str(&self.object)
    }
}

#[derive(Debug)]
pub enum Statement {
    Select(Box<Query>),
    Insert(Insert),
    /// `UPDATE`, or `DELETE` if it has no assignments.
    Change(Box<Change>),
    InsertBulk(InsertBulk),
    Block(Vec<Statement>),
    If {
        condition: Box<Expr>,
        then: Box<Statement>,
        otherwise: Option<Box<Statement>>,
    },
    While {
        condition: Box<Expr>,
        body: Box<Statement>,
    },
    Return,
    Declare {
        variable: String,
        ty: Type,
    },
    Assign {
        variable: String,
        value: Box<Expr>,
    },
    Set(Setting),
    Throw {
        number: Box<Expr>,
        message: Box<Expr>,
    },
    Print(Box<Expr>),
    WaitFor(Box<Expr>),
    Execute(Execute),
    Begin,
    Commit,
    Rollback,
    Use(String),
    CreateDatabase {
        name: String,
        collation: Collation,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    VersionReads {
        database: String,
        on: bool,
    },
    AllowSnapshots {
        database: String,
        allowed: bool,
    },
    TrackChanges {
        database: String,
        on: bool,
    },
    /// DDL on the database or `#temp` table that the name points into.
    Define(Name, Box<Definition>),
}

#[derive(Debug)]
pub enum Setting {
    XactAbort(bool),
    NoCount(bool),
    AnsiPadding(bool),
    LockTimeout(i64),
    Snapshot(bool),
    IdentityInsert(Name, bool),
    /// Accepted, and without effect here.
    Other,
}

#[derive(Debug)]
pub struct Execute {
    pub status: Option<String>,
    pub procedure: String,
    pub arguments: Vec<(Option<String>, Expr)>,
}

#[derive(Debug)]
pub struct Insert {
    pub table: Name,
    pub columns: Option<Vec<String>>,
    /// `None` for `DEFAULT VALUES`.
    pub source: Option<Box<Query>>,
    pub output: Option<Output>,
}

/// The items of an `OUTPUT` clause.
pub type Output = Vec<sqlparser::ast::SelectItem>;

#[derive(Debug)]
pub struct Change {
    pub with: Option<With>,
    pub top: Option<Expr>,
    pub target: ObjectName,
    pub assignments: Vec<(String, Expr)>,
    pub output: Option<Output>,
    pub from: Vec<TableWithJoins>,
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug, Default)]
pub struct InsertBulk {
    pub table: Name,
    pub columns: Vec<(String, Type, Option<Collation>)>,
    pub check_constraints: bool,
    pub fire_triggers: bool,
    pub keep_nulls: bool,
    pub order: Vec<KeyPart>,
}

#[derive(Debug)]
pub enum Definition {
    CreateSchema,
    CreateTable {
        elements: Elements,
        placement: Placement,
    },
    /// One with no key columns is a columnstore, which only the catalog shows.
    CreateIndex(IndexSpec),
    /// Without an index, it is the heap or the clustered index.
    Rebuild {
        index: Option<String>,
        placement: Placement,
    },
    CreateView {
        columns: Vec<String>,
        query: Arc<Query>,
    },
    AlterView(Arc<Query>),
    /// An inline table-valued function, which only a security policy can call.
    CreateFunction {
        parameters: Vec<String>,
        query: Arc<Query>,
    },
    CreateSecurityPolicy {
        function: Name,
        arguments: Vec<Expr>,
        table: Name,
        enabled: bool,
    },
    CreateTrigger {
        name: String,
        events: Vec<Event>,
        body: Arc<Vec<Statement>>,
    },
    CreatePartitionFunction {
        ty: Type,
        right: bool,
        boundaries: Vec<Expr>,
    },
    CreatePartitionScheme {
        function: String,
    },
    DropTable {
        if_exists: bool,
    },
    DropView {
        if_exists: bool,
    },
    DropTrigger {
        if_exists: bool,
    },
    DropIndex(String),
    Truncate,
    TrackChanges(bool),
    Add {
        elements: Elements,
        validate: bool,
    },
    AlterColumn(ColumnSpec),
    DropColumn(String),
    DropConstraint(String),
    /// No names means all.
    EnableConstraints {
        names: Vec<String>,
        enable: bool,
        validate: bool,
    },
    EnableTriggers {
        names: Vec<String>,
        enable: bool,
    },
    Switch {
        partition: Option<Box<Expr>>,
        target: Name,
        target_partition: Option<Box<Expr>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Insert,
    Update,
    Delete,
}

/// What the body of a `CREATE TABLE` lists, with column constraints moved to the table.
#[derive(Debug, Default)]
pub struct Elements {
    pub columns: Vec<ColumnSpec>,
    pub indexes: Vec<IndexSpec>,
    pub checks: Vec<(Option<String>, Expr)>,
    pub foreign_keys: Vec<ForeignKeySpec>,
    /// Constraint name, column and value.
    pub defaults: Vec<(Option<String>, String, Expr)>,
}

#[derive(Debug, Default)]
pub struct ColumnSpec {
    pub name: String,
    /// `None` for a computed column.
    pub ty: Option<Type>,
    pub computed: Option<Expr>,
    /// A name, since it may be `DATABASE_DEFAULT`.
    pub collation: Option<String>,
    pub nullable: Option<bool>,
    /// Seed and step.
    pub identity: Option<(i64, i64)>,
    pub traits: ColumnTraits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColumnTraits {
    pub masked: bool,
    pub sparse: bool,
    pub rowguid: bool,
    pub persisted: bool,
    /// Made under `SET ANSI_PADDING OFF`.
    pub padding_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IndexRole {
    #[default]
    Plain,
    Unique,
    UniqueConstraint,
    PrimaryKey,
}

#[derive(Clone, Debug)]
pub struct KeyPart {
    pub column: String,
    pub descending: bool,
}

#[derive(Debug, Default)]
pub struct IndexSpec {
    pub name: Option<String>,
    pub role: IndexRole,
    pub clustered: Option<bool>,
    pub key: Vec<KeyPart>,
    pub included: Vec<String>,
    pub filter: Option<Expr>,
    pub placement: Placement,
}

#[derive(Debug, Default)]
pub struct Placement {
    /// Partition scheme and column.
    pub scheme: Option<(String, String)>,
    /// `ON` a filegroup, which keeps an index out of its table's partition scheme.
    pub on_filegroup: bool,
    pub compression: Compression,
}

/// Each `DATA_COMPRESSION` setting with its partitions; none means all.
#[derive(Clone, Debug, Default)]
pub struct Compression(pub Vec<(String, Vec<i64>)>);

impl Compression {
    pub fn of(&self, partition: i64) -> &str {
        let applies = |(_, partitions): &&(String, Vec<i64>)| partitions.is_empty() || partitions.contains(&partition);
        self.0.iter().find(applies).map_or("NONE", |(level, _)| level)
    }
}

#[derive(Debug)]
pub struct ForeignKeySpec {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub parent: Name,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// Numbered as in `sys.foreign_keys`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Refuse = 0,
    Cascade = 1,
    SetNull = 2,
}
