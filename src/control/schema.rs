//! Creates our tables, or adds our columns to those that another tool left.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{
    Control,
    lock::{LockName, Mode},
};
use crate::{
    catalog::Catalog,
    problem::{self, Problem},
    server::Server,
    sql::{ObjectName, Params, Statement, ddl},
};

/// Each column is given by its name and its definition.
struct TableDefinition {
    /// An existing table has to have these columns, or it is not ours.
    base: &'static [(&'static str, &'static str)],
    /// These columns are nullable, and are added to a table that lacks them.
    added: &'static [(&'static str, &'static str)],
}

const PROCESSING: TableDefinition = TableDefinition {
    base: &[
        ("ID", "int IDENTITY(1, 1) NOT NULL PRIMARY KEY"),
        ("GroupSequence", "int NOT NULL"),
        ("ObjectSequence", "int NOT NULL"),
        ("SourceObject", "varchar(255) NOT NULL"),
        ("SourceObjectType", "varchar(50) NOT NULL"),
        ("PrevProcessingDT", "datetime NULL"),
        ("ProcessingDT", "datetime NULL"),
        ("StartedDT", "datetime NULL"),
        ("FinishedDT", "datetime NULL"),
    ],
    added: &[
        ("InsertDT", "datetime"),
        ("InsertedBy", "nvarchar(128)"),
        ("UpdateDT", "datetime"),
        ("UpdatedBy", "nvarchar(128)"),
        ("IsDeleted", "bit"),
        ("SourceName", "nvarchar(520)"),
        ("SourceIdentity", "nvarchar(1000)"),
        ("RunToken", "varchar(80)"),
        ("SyncState", "nvarchar(max)"),
        ("CurrentToUtc", "datetime2(3)"),
        ("LastError", "nvarchar(max)"),
        ("FormatVersion", "int"),
        ("LastOutcome", "varchar(20)"),
        ("LastTurnUtc", "datetime2(3)"),
        ("LastNotes", "nvarchar(max)"),
        ("LastRunUtc", "datetime2(7)"),
        ("Reload", "nvarchar(max)"),
        ("SourceDatabase", "nvarchar(128)"),
        ("CutOffs", "nvarchar(200)"),
        ("SourceShape", "nvarchar(16)"),
    ],
};

const WINDOWS: TableDefinition = TableDefinition {
    base: &[
        ("LoadID", "int IDENTITY(1, 1) NOT NULL PRIMARY KEY"),
        ("LoadFrom", "datetime NULL"),
        ("LoadTo", "datetime NULL"),
    ],
    added: &[
        ("Outcome", "varchar(20)"),
        ("ControlTable", "nvarchar(520)"),
        ("RunToken", "varchar(80)"),
        ("StartedUtc", "datetime2(3)"),
        ("FinishedUtc", "datetime2(3)"),
        ("SourceMilliseconds", "bigint"),
        ("SourceCpuMilliseconds", "bigint"),
        ("SourceLogicalReads", "bigint"),
    ],
};

const LOG: TableDefinition = TableDefinition {
    base: &[
        ("LogID", "bigint IDENTITY(1, 1) NOT NULL PRIMARY KEY"),
        ("LoadID", "int NOT NULL"),
        ("SourceName", "nvarchar(520) NOT NULL"),
        ("Mode", "varchar(20) NULL"),
        ("Outcome", "varchar(20) NOT NULL"),
        ("RowsRead", "bigint NOT NULL"),
        ("RowsInserted", "bigint NOT NULL"),
        ("RowsUpdated", "bigint NOT NULL"),
        ("RowsDeleted", "bigint NOT NULL"),
        ("Milliseconds", "bigint NOT NULL"),
        ("Error", "nvarchar(max) NULL"),
    ],
    added: &[
        ("Notes", "nvarchar(max)"),
        ("SourceMilliseconds", "bigint"),
        ("SourceDatabase", "nvarchar(128)"),
        ("ErrorCode", "varchar(40)"),
    ],
};

const NAMES: TableDefinition = TableDefinition {
    base: &[
        ("ID", "int IDENTITY(1, 1) NOT NULL PRIMARY KEY"),
        ("SourceDatabase", "nvarchar(128) NULL"),
        ("SourceName", "nvarchar(520) NULL"),
        ("Standing", "varchar(10) NOT NULL"),
        ("LastError", "nvarchar(max) NULL"),
    ],
    added: &[],
};

const RECORDS: TableDefinition = TableDefinition {
    base: &[
        ("ID", "nvarchar(36) NOT NULL PRIMARY KEY"),
        ("TargetTable", "nvarchar(520) NOT NULL"),
        ("LockName", "nvarchar(255) NOT NULL"),
        ("Version", "int NOT NULL"),
        ("Revision", "int NOT NULL"),
        ("Record", "nvarchar(max) NOT NULL"),
    ],
    added: &[],
};

const HOLDERS: TableDefinition = TableDefinition {
    base: &[
        ("LockName", "nvarchar(50) NOT NULL PRIMARY KEY"),
        ("ControlTable", "nvarchar(520) NOT NULL"),
        ("Command", "nvarchar(20) NOT NULL"),
        ("HostName", "nvarchar(255) NOT NULL"),
        ("ProcessID", "bigint NOT NULL"),
        ("StartedUtc", "datetime2(3) NOT NULL"),
        ("Activity", "nvarchar(max) NULL"),
        ("ActivityUtc", "datetime2(3) NULL"),
    ],
    added: &[],
};

fn definitions(control: &Control) -> Vec<(&ObjectName, TableDefinition)> {
    let mut definitions = vec![
        (&control.table, PROCESSING),
        (&control.windows, WINDOWS),
        (&control.log, LOG),
        (&control.records, RECORDS),
        (&control.holders, HOLDERS),
    ];
    if control.keeps_names {
        definitions.push((&control.names, NAMES));
    }
    definitions
}

/// Fails if one of our names belongs to a table of another kind, which must not be altered.
pub fn refuse_foreign_tables(control: &Control, catalog: &Catalog) -> Result<()> {
    for (name, definition) in definitions(control) {
        let Some(table) = catalog.table(name) else { continue };
        let missing =
            definition.base.iter().map(|column| column.0).filter(|column| table.column(column).is_none()).join(", ");
        ensure!(missing.is_empty(), problem::control::not_ours(name, &missing));
    }
    Ok(())
}

pub async fn create_tables(control: &Control, target: &Server, catalog: &Catalog) -> Result<()> {
    let mut changes: Vec<Statement> = Vec::new();
    if !catalog.has_schema(&control.table.schema) {
        changes.push(ddl::ensure_schema(&control.table.schema).into());
    }
    changes.extend(definitions(control).into_iter().filter_map(|(name, definition)| definition.change(name, catalog)));
    // Each database reads its own rows, and must not pay for those of all.
    let lacks_index = control.has_databases
        && catalog.table(&control.table).is_none_or(|table| !table.has_index_led_by("SourceDatabase"));
    if lacks_index {
        changes.push(ddl::ensure_index(&control.table, &["SourceDatabase"]).into());
    }
    control.define(target, changes, problem::control::cannot_create_tables()).await
}

impl Control {
    /// Makes the changes in one transaction, under a lock. Jobs with control tables of their own share the schema and
    /// the other tables in it, and may start together.
    pub(super) async fn define(&self, target: &Server, changes: Vec<Statement>, refused: Problem) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut connection = target.connect().await?;
        connection.begin(&LockName::of_definitions(target).take(Mode::Exclusive, Duration::from_secs(60))).await?;
        for change in changes {
            connection.execute(change).await.with_context(|| refused.clone())?;
        }
        connection.commit("").await?;
        Ok(())
    }
}

impl TableDefinition {
    /// Returns the statement that creates the table or adds its missing columns, if one is needed. The statement does
    /// nothing if another job has made the change meanwhile.
    fn change(&self, name: &ObjectName, catalog: &Catalog) -> Option<Statement> {
        let existing = catalog.table(name);
        let table = name.quoted();
        let mut params = Params::default();
        let id = format!("OBJECT_ID({})", params.bind(table.as_str()));
        let missing =
            self.added.iter().filter(|(column, _)| existing.is_none_or(|table| table.column(column).is_none()));
        let text = match existing {
            None => {
                let base = self.base.iter().map(|(column, definition)| format!("{column} {definition}"));
                let columns = base.chain(missing.map(|(column, ty)| format!("{column} {ty} NULL"))).join(", ");
                format!("IF {id} IS NULL CREATE TABLE {table} ({columns});")
            }
            Some(_) => {
                let absent = |column| {
                    format!("NOT EXISTS (SELECT 1 FROM sys.columns WHERE object_id = {id} AND name = '{column}')")
                };
                missing
                    .map(|(column, ty)| format!("IF {} ALTER TABLE {table} ADD {column} {ty} NULL;\n", absent(column)))
                    .join("")
            }
        };
        (!text.is_empty()).then(|| params.finish(text))
    }
}
