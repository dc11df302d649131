//! `CREATE`, `ALTER` and `DROP`.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{
    Action, ColumnSpec, Definition, Elements, Event, ForeignKeySpec, IndexRole, IndexSpec, KeyPart, Name, Placement,
    Statement,
};
use crate::error::{Error, Result, fail};
use crate::types::Collation;

fn define(name: Name, definition: Definition) -> Result<Statement> {
    Ok(Statement::Define(name, definition.into()))
}

impl Cursor {
    pub fn create(&mut self) -> Result<Statement> {
        let is_first = self.parser.index() == 1;
        if let Some(kind) = ["SCHEMA", "VIEW", "TRIGGER", "FUNCTION"].iter().find(|kind| !is_first && self.at(kind)) {
            fail!(111, "'CREATE {kind}' must be the first statement in a query batch.");
        }
        let kinds = [
            "DATABASE",
            "SCHEMA",
            "TABLE",
            "VIEW",
            "FUNCTION",
            "TRIGGER",
            "SECURITY POLICY",
            "PARTITION FUNCTION",
            "PARTITION SCHEME",
        ];
        let Some(kind) = self.eat_any(&kinds) else {
            return self.create_index();
        };
        let name = self.name()?;
        let definition = match kind {
            "DATABASE" => {
                let collation = self.after("COLLATE", Self::collation)?.unwrap_or(Collation::SERVER);
                return Ok(Statement::CreateDatabase { name: name.object, collation });
            }
            "TRIGGER" => return self.create_trigger(name.object),
            "SCHEMA" => {
                self.after("AUTHORIZATION", Self::identifier)?;
                Definition::CreateSchema
            }
            "TABLE" => {
                Definition::CreateTable { elements: self.parenthesized(Self::elements)?, placement: self.placement()? }
            }
            "VIEW" => {
                let columns = self.optional_tuple(Self::identifier)?;
                self.eat("WITH SCHEMABINDING");
                self.expect("AS")?;
                Definition::CreateView { columns, query: self.parser.parse_query()?.into() }
            }
            "FUNCTION" => {
                let parameters = self.tuple(|cursor| Ok(cursor.parameter()?.0))?;
                self.expect("RETURNS TABLE")?;
                self.eat("WITH SCHEMABINDING");
                self.eat("AS");
                self.expect("RETURN")?;
                Definition::CreateFunction { parameters, query: self.parser.parse_query()?.into() }
            }
            "SECURITY POLICY" => {
                self.expect("ADD FILTER PREDICATE")?;
                let (function, arguments) = (self.name()?, self.tuple(Self::expr)?);
                self.expect("ON")?;
                let table = self.name()?;
                let state = |cursor: &mut Self| {
                    cursor.expect("STATE")?;
                    cursor.expect_token(Token::Eq)?;
                    cursor.on_or_off()
                };
                let enabled = self.after("WITH", |cursor| cursor.parenthesized(state))?.unwrap_or(true);
                Definition::CreateSecurityPolicy { function, arguments, table, enabled }
            }
            "PARTITION FUNCTION" => {
                let ty = self.parenthesized(Self::data_type)?;
                self.expect("AS RANGE")?;
                let right = self.eat_any(&["LEFT", "RIGHT"]) == Some("RIGHT");
                self.expect("FOR VALUES")?;
                Definition::CreatePartitionFunction { ty, right, boundaries: self.tuple(Self::expr)? }
            }
            _ => {
                self.expect("AS PARTITION")?;
                let function = self.identifier()?;
                self.eat("ALL");
                self.expect("TO")?;
                self.tuple(Self::identifier)?;
                Definition::CreatePartitionScheme { function }
            }
        };
        if matches!(kind, "VIEW" | "FUNCTION") {
            self.skip_semicolons();
            self.expect_token(Token::EOF)?;
        }
        define(name, definition)
    }

    fn create_trigger(&mut self, name: String) -> Result<Statement> {
        self.expect("ON")?;
        let table = self.name()?;
        self.eat_any(&["AFTER", "FOR"]).ok_or_else(|| Error::unsupported("triggers other than AFTER triggers"))?;
        let events = self.list(|cursor| match cursor.eat_any(&["INSERT", "UPDATE", "DELETE"]) {
            Some("INSERT") => Ok(Event::Insert),
            Some("UPDATE") => Ok(Event::Update),
            Some(_) => Ok(Event::Delete),
            None => Err(cursor.unexpected()),
        })?;
        self.expect("AS")?;
        define(table, Definition::CreateTrigger { name, events, body: self.statements_to_end()?.into() })
    }

    fn clustered(&mut self) -> Option<bool> {
        self.eat_any(&["CLUSTERED", "NONCLUSTERED"]).map(|word| word == "CLUSTERED")
    }

    fn create_index(&mut self) -> Result<Statement> {
        let role = if self.eat("UNIQUE") { IndexRole::Unique } else { IndexRole::Plain };
        let clustered = self.clustered();
        let is_columnstore = clustered == Some(true) && self.eat("COLUMNSTORE");
        self.expect("INDEX")?;
        let name = Some(self.identifier()?);
        self.expect("ON")?;
        let (table, key) = (self.name()?, if is_columnstore { Vec::new() } else { self.tuple(Self::key_part)? });
        let included = self.after("INCLUDE", |cursor| cursor.tuple(Self::identifier))?.unwrap_or_default();
        let (filter, placement) = (self.after("WHERE", Self::expr)?, self.placement()?);
        define(table, Definition::CreateIndex(IndexSpec { name, role, clustered, key, included, filter, placement }))
    }

    /// `ON scheme(column)` and `WITH (options)`, in either order.
    fn placement(&mut self) -> Result<Placement> {
        let mut placement = Placement::default();
        loop {
            if self.eat("ON") {
                let name = self.identifier()?;
                placement.scheme = self.optional_tuple(Self::identifier)?.pop().map(|column| (name, column));
                placement.on_filegroup = placement.scheme.is_none();
            } else if self.at("WITH") && *self.peek(1) == Token::LParen {
                self.expect("WITH")?;
                placement.compression.0.extend(self.tuple(Self::storage_option)?.into_iter().flatten());
            } else {
                return Ok(placement);
            }
        }
    }

    /// Gives the compression and its partitions, if that is what the option sets.
    fn storage_option(&mut self) -> Result<Option<(String, Vec<i64>)>> {
        let option = self.identifier()?.to_uppercase();
        self.expect_token(Token::Eq)?;
        let value = self.parser.next_token().to_string().to_uppercase();
        if option == "DATA_COMPRESSION" {
            let range = |cursor: &mut Self| {
                let first = cursor.integer()?;
                Ok(first..=cursor.after("TO", Self::integer)?.unwrap_or(first))
            };
            let ranges = self.after("ON PARTITIONS", |cursor| cursor.tuple(range))?.unwrap_or_default();
            return Ok(Some((value, ranges.into_iter().flatten().collect())));
        }
        if option == "ONLINE" && *self.peek(0) == Token::LParen {
            self.parenthesized(Self::low_priority)?;
        }
        if value == "ON" && matches!(option.as_str(), "IGNORE_DUP_KEY" | "SYSTEM_VERSIONING" | "MEMORY_OPTIMIZED") {
            return Err(Error::unsupported(option));
        }
        Ok(None)
    }

    fn elements(&mut self) -> Result<Elements> {
        let mut elements = Elements::default();
        self.list(|cursor| {
            if !cursor.constraint(None, &mut elements)? {
                let column = cursor.column(&mut elements)?;
                elements.columns.push(column);
            }
            Ok(())
        })?;
        Ok(elements)
    }

    fn column(&mut self, elements: &mut Elements) -> Result<ColumnSpec> {
        let mut column = ColumnSpec { name: self.identifier()?, ..Default::default() };
        column.computed = self.after("AS", Self::operand)?;
        if column.computed.is_none() {
            column.ty = Some(self.data_type()?);
        }
        loop {
            let options =
                ["NULL", "NOT NULL", "COLLATE", "IDENTITY", "MASKED WITH", "SPARSE", "ROWGUIDCOL", "PERSISTED"];
            match self.eat_any(&options) {
                Some(word @ ("NULL" | "NOT NULL")) => column.nullable = Some(word == "NULL"),
                Some("COLLATE") => column.collation = Some(self.identifier()?),
                Some("IDENTITY") => {
                    column.identity = Some(match self.optional_tuple(Self::integer)?[..] {
                        [seed, step] => (seed, step),
                        _ => (1, 1),
                    });
                }
                Some("MASKED WITH") => {
                    self.parenthesized(Self::storage_option)?;
                    column.traits.masked = true;
                }
                Some("SPARSE") => column.traits.sparse = true,
                Some("ROWGUIDCOL") => column.traits.rowguid = true,
                Some(_) => column.traits.persisted = true,
                None if self.constraint(Some(&column.name), elements)? => {}
                None => return Ok(column),
            }
        }
    }

    /// Reads a constraint of a column or of the table, if one comes next.
    fn constraint(&mut self, column: Option<&str>, elements: &mut Elements) -> Result<bool> {
        let name = self.after("CONSTRAINT", Self::identifier)?;
        if let Some(kind) = self.eat_any(&["PRIMARY KEY", "UNIQUE", "INDEX"]) {
            let (name, role) = match kind {
                "PRIMARY KEY" => (name, IndexRole::PrimaryKey),
                "UNIQUE" => (name, IndexRole::UniqueConstraint),
                _ => (Some(self.identifier()?), IndexRole::Plain),
            };
            let clustered = self.clustered();
            let key = match column {
                Some(column) if *self.peek(0) != Token::LParen => {
                    vec![KeyPart { column: column.into(), descending: false }]
                }
                _ => self.tuple(Self::key_part)?,
            };
            elements.indexes.push(IndexSpec {
                name,
                role,
                clustered,
                key,
                placement: self.placement()?,
                ..Default::default()
            });
        } else if self.eat("CHECK") {
            elements.checks.push((name, self.parenthesized(Self::expr)?));
        } else if self.eat("DEFAULT") {
            let value = self.operand()?;
            let column = self.after("FOR", Self::identifier)?.or(column.map(String::from));
            elements.defaults.push((name, column.ok_or_else(|| self.unexpected())?, value));
        } else if self.eat("FOREIGN KEY") || self.at("REFERENCES") {
            let mut columns = self.optional_tuple(Self::identifier)?;
            if columns.is_empty() {
                columns.extend(column.map(String::from));
            }
            elements.foreign_keys.push(self.references(name, columns)?);
        } else {
            return if name.is_some() { Err(self.unexpected()) } else { Ok(false) };
        }
        Ok(true)
    }

    fn references(&mut self, name: Option<String>, columns: Vec<String>) -> Result<ForeignKeySpec> {
        self.expect("REFERENCES")?;
        let (parent, parent_columns) = (self.name()?, self.optional_tuple(Self::identifier)?);
        let mut key = ForeignKeySpec {
            name,
            columns,
            parent,
            parent_columns,
            on_delete: Action::Refuse,
            on_update: Action::Refuse,
        };
        while let Some(event) = self.eat_any(&["ON DELETE", "ON UPDATE"]) {
            let action = match self.eat_any(&["NO ACTION", "CASCADE", "SET NULL"]) {
                Some("NO ACTION") => Action::Refuse,
                Some("CASCADE") => Action::Cascade,
                Some(_) => Action::SetNull,
                None => return Err(self.unexpected()),
            };
            if event == "ON DELETE" { key.on_delete = action } else { key.on_update = action }
        }
        Ok(key)
    }

    fn names_or_all(&mut self) -> Result<Vec<String>> {
        if self.eat("ALL") { Ok(Vec::new()) } else { self.list(|cursor| Ok(cursor.name()?.object)) }
    }

    pub fn alter(&mut self) -> Result<Statement> {
        if self.eat("DATABASE") {
            return self.alter_database();
        }
        if self.eat("VIEW") {
            let name = self.name()?;
            self.expect("AS")?;
            return define(name, Definition::AlterView(self.parser.parse_query()?.into()));
        }
        if self.eat("INDEX") {
            let index = Some(self.identifier()?);
            self.expect("ON")?;
            let table = self.name()?;
            self.expect("REBUILD")?;
            return define(table, Definition::Rebuild { index, placement: self.placement()? });
        }
        self.expect("TABLE")?;
        let table = self.name()?;
        if self.eat("REBUILD") {
            return define(table, Definition::Rebuild { index: None, placement: self.placement()? });
        }
        let validate = self.eat_any(&["WITH CHECK", "WITH NOCHECK"]).map(|words| words == "WITH CHECK");
        let actions = [
            "ADD",
            "ALTER COLUMN",
            "DROP COLUMN",
            "DROP CONSTRAINT",
            "CHECK CONSTRAINT",
            "NOCHECK CONSTRAINT",
            "ENABLE TRIGGER",
            "DISABLE TRIGGER",
            "ENABLE CHANGE_TRACKING",
            "DISABLE CHANGE_TRACKING",
            "SWITCH",
        ];
        let definition = match self.eat_any(&actions).ok_or_else(|| self.unexpected())? {
            "ADD" => Definition::Add { elements: self.elements()?, validate: validate.unwrap_or(true) },
            "ALTER COLUMN" => Definition::AlterColumn(self.column(&mut Elements::default())?),
            "DROP COLUMN" => Definition::DropColumn(self.identifier()?),
            "DROP CONSTRAINT" => Definition::DropConstraint(self.identifier()?),
            "ENABLE CHANGE_TRACKING" => {
                self.after("WITH", |cursor| cursor.parenthesized(Self::storage_option))?;
                Definition::TrackChanges(true)
            }
            "DISABLE CHANGE_TRACKING" => Definition::TrackChanges(false),
            "SWITCH" => self.switch()?,
            action @ ("CHECK CONSTRAINT" | "NOCHECK CONSTRAINT") => Definition::EnableConstraints {
                names: self.names_or_all()?,
                enable: action == "CHECK CONSTRAINT",
                validate: validate.unwrap_or(false),
            },
            action => Definition::EnableTriggers { names: self.names_or_all()?, enable: action == "ENABLE TRIGGER" },
        };
        define(table, definition)
    }

    fn alter_database(&mut self) -> Result<Statement> {
        let database = self.identifier()?;
        self.expect("SET")?;
        let statement = if self.eat("ALLOW_SNAPSHOT_ISOLATION") {
            Statement::AllowSnapshots { database, allowed: self.on_or_off()? }
        } else if self.eat("READ_COMMITTED_SNAPSHOT") {
            Statement::VersionReads { database, on: self.on_or_off()? }
        } else if self.eat("CHANGE_TRACKING") {
            self.expect_token(Token::Eq)?;
            let on = self.on_or_off()?;
            if on {
                // Nothing is cleaned up unasked, so the options have no effect.
                self.optional_tuple(|cursor| {
                    cursor.storage_option()?;
                    Ok(cursor.eat_any(&["DAYS", "HOURS", "MINUTES"]))
                })?;
            }
            Statement::TrackChanges { database, on }
        } else {
            // A database can be dropped while it is in use.
            self.eat_any(&["SINGLE_USER", "MULTI_USER"]).ok_or_else(|| self.unexpected())?;
            Statement::Block(Vec::new())
        };
        if self.eat("WITH") {
            self.skip_semicolons();
            self.expect("ROLLBACK IMMEDIATE")?;
        }
        Ok(statement)
    }

    fn low_priority(&mut self) -> Result<()> {
        self.expect("WAIT_AT_LOW_PRIORITY")?;
        self.parenthesized(|cursor| {
            cursor.expect("MAX_DURATION")?;
            cursor.expect_token(Token::Eq)?;
            cursor.integer()?;
            cursor.eat("MINUTES");
            cursor.expect_token(Token::Comma)?;
            cursor.storage_option().map(drop)
        })
    }

    fn switch(&mut self) -> Result<Definition> {
        let partition = self.after("PARTITION", Self::expr)?;
        self.expect("TO")?;
        let (target, target_partition) = (self.name()?, self.after("PARTITION", Self::expr)?);
        self.after("WITH", |cursor| cursor.parenthesized(Self::low_priority))?;
        Ok(Definition::Switch {
            partition: partition.map(Box::new),
            target,
            target_partition: target_partition.map(Box::new),
        })
    }

    pub fn enable_trigger(&mut self, enable: bool) -> Result<Statement> {
        self.expect("TRIGGER")?;
        let names = self.names_or_all()?;
        self.expect("ON")?;
        define(self.name()?, Definition::EnableTriggers { names, enable })
    }

    pub fn truncate(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        define(self.name()?, Definition::Truncate)
    }

    pub fn drop(&mut self) -> Result<Statement> {
        let kind = self.eat_any(&["DATABASE", "TABLE", "VIEW", "TRIGGER", "INDEX"]).ok_or_else(|| self.unexpected())?;
        let if_exists = self.eat("IF EXISTS");
        let one = |cursor: &mut Self| {
            let name = cursor.name()?;
            match kind {
                "DATABASE" => Ok(Statement::DropDatabase { name: name.object, if_exists }),
                "TABLE" => define(name, Definition::DropTable { if_exists }),
                "VIEW" => define(name, Definition::DropView { if_exists }),
                "TRIGGER" => define(name, Definition::DropTrigger { if_exists }),
                _ => {
                    cursor.expect("ON")?;
                    define(cursor.name()?, Definition::DropIndex(name.object))
                }
            }
        };
        self.list(one).map(Statement::Block)
    }
}
