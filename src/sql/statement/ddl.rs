//! Statements that define target tables and their constraints.

use itertools::Itertools;

use super::build;
use crate::sql::model::{ColumnDef, ColumnName, Compression, ForeignKey, ObjectName, quote, text_literal};

/// `CREATE SCHEMA` must be alone in its batch, hence the `EXEC`.
///
/// The readers of a view need no rights on its tables, but only if the view and the tables have one owner. So dbo gets
/// the schema if the login is in `db_owner`, since such a login may give the schema away and still keeps its rights in
/// it.
pub fn ensure_schema(schema: &str) -> String {
    let create = |owner: &str| text_literal(&format!("CREATE SCHEMA {}{owner}", quote(schema)));
    format!(
        "IF SCHEMA_ID({}) IS NULL BEGIN IF IS_MEMBER('db_owner') = 1 EXEC ({}) ELSE EXEC ({}) END;\n",
        text_literal(schema),
        create(" AUTHORIZATION dbo"),
        create("")
    )
}

pub fn create_table(table: &ObjectName, columns: &[ColumnDef], key: &[&ColumnDef], storage: Compression) -> String {
    let parts = columns.iter().map(ColumnDef::declaration).chain(key_constraint(key, storage)).join(", ");
    let mut script = format!("CREATE TABLE {} ({parts}){};\n", table.quoted(), storage.clause());
    if storage == Compression::Columnstore {
        script += &build::create_columnstore(table);
    }
    script
}

/// Returns the most bytes that a key takes in an index, or `None` if there is no key or no index can hold it.
pub fn key_bytes<'a>(key: impl IntoIterator<Item = &'a ColumnDef>) -> Option<u32> {
    key.into_iter().map(|c| c.ty.key_bytes()).sum::<Option<u32>>().filter(|&bytes| bytes > 0)
}

fn key_constraint(key: &[&ColumnDef], storage: Compression) -> Option<String> {
    let bytes = key_bytes(key.iter().copied())?;
    // A primary key would make its columns NOT NULL. A clustered key can have at most 900 bytes.
    let kind = if key.iter().any(|c| c.nullable) { "UNIQUE" } else { "PRIMARY KEY" };
    let index = if bytes > 900 || storage == Compression::Columnstore { "NONCLUSTERED" } else { "CLUSTERED" };
    Some(format!("{kind} {index} ({})", key.iter().map(|c| quote(&c.name)).join(", ")))
}

pub fn add_key(table: &ObjectName, key: &[&ColumnDef], storage: Compression) -> Option<String> {
    Some(format!("ALTER TABLE {} ADD {}{};\n", table.quoted(), key_constraint(key, storage)?, storage.clause()))
}

pub fn drop_constraint(table: &ObjectName, name: &str) -> String {
    format!("ALTER TABLE {} DROP CONSTRAINT {};\n", table.quoted(), quote(name))
}

pub fn drop_table(table: &ObjectName) -> String {
    format!("DROP TABLE {};\n", table.quoted())
}

pub fn truncate(table: &ObjectName) -> String {
    format!("TRUNCATE TABLE {};\n", table.quoted())
}

pub fn add_column(table: &ObjectName, column: &ColumnDef) -> String {
    format!("ALTER TABLE {} ADD {};\n", table.quoted(), column.declaration())
}

/// Does nothing if another job has added the column meanwhile.
pub fn ensure_column(table: &ObjectName, column: &ColumnDef) -> String {
    let [id, name] = [&table.quoted(), column.name.as_str()].map(text_literal);
    let found = format!("SELECT 1 FROM sys.columns WHERE object_id = OBJECT_ID({id}) AND name = {name}");
    format!("IF NOT EXISTS ({found}) {}", add_column(table, column))
}

pub fn rename_column(table: &ObjectName, old: &str, new: &str) -> String {
    let column = text_literal(&format!("{}.{}", table.quoted(), quote(old)));
    format!("EXEC sp_rename {column}, {}, 'COLUMN';\n", text_literal(new))
}

pub fn alter_column(table: &ObjectName, column: &ColumnDef) -> String {
    format!("ALTER TABLE {} ALTER COLUMN {};\n", table.quoted(), column.declaration())
}

/// This is for a server whose `ALTER COLUMN` takes a type and nothing else.
pub fn alter_type(table: &ObjectName, column: &ColumnDef) -> String {
    format!("ALTER TABLE {} ALTER COLUMN {} {};\n", table.quoted(), quote(&column.name), column.ty)
}

pub fn disable_foreign_key(key: &ForeignKey) -> String {
    format!("ALTER TABLE {} NOCHECK CONSTRAINT {};\n", key.child.quoted(), quote(&key.name))
}

/// Turns a foreign key back on, as trusted as it was.
pub fn enable_foreign_key(key: &ForeignKey) -> String {
    let check = if key.trusted { "WITH CHECK " } else { "" };
    format!("ALTER TABLE {} {check}CHECK CONSTRAINT {};\n", key.child.quoted(), quote(&key.name))
}

pub fn add_foreign_key(key: &ForeignKey) -> String {
    let list = |columns: &[ColumnName]| columns.iter().map(|c| quote(c)).join(", ");
    let [on_delete, on_update] = key.actions.map(|action| match action {
        1 => "CASCADE",
        2 => "SET NULL",
        3 => "SET DEFAULT",
        _ => "NO ACTION",
    });
    format!(
        "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}) ON DELETE {on_delete} ON UPDATE {on_update};\n",
        key.child.quoted(),
        quote(&key.name),
        list(&key.child_columns),
        key.parent.quoted(),
        list(&key.parent_columns),
    )
}

pub fn drop_column(table: &ObjectName, column: &str) -> String {
    format!("ALTER TABLE {} DROP COLUMN {};", table.quoted(), quote(column))
}

/// Adds an extended property to a table, or gives it a new value.
pub fn set_property(table: &ObjectName, name: &str, value: &str) -> String {
    let [id, schema, table, name, value] = [&table.quoted(), &table.schema, &table.name, name, value].map(text_literal);
    let arguments = format!("{name}, {value}, N'SCHEMA', {schema}, N'TABLE', {table}");
    format!(
        "IF EXISTS (SELECT 1 FROM sys.extended_properties WHERE class = 1 AND major_id = OBJECT_ID({id}) AND name = {name}) \
         EXEC sp_updateextendedproperty {arguments} ELSE EXEC sp_addextendedproperty {arguments};\n"
    )
}

pub fn drop_property(table: &ObjectName, name: &str) -> String {
    let [schema, table, name] = [&table.schema, &table.name, name].map(text_literal);
    format!("EXEC sp_dropextendedproperty {name}, N'SCHEMA', {schema}, N'TABLE', {table};\n")
}

/// Quotes a name that we have made up, cut to the 128 characters that an identifier may have.
fn quote_cut(name: &str) -> String {
    quote(&name.chars().take(128).collect::<String>())
}

pub fn create_index(table: &ObjectName, columns: &[&str]) -> String {
    let name = quote_cut(&format!("IX_{}_{}", table.name, columns.join("_")));
    format!("CREATE INDEX {name} ON {} ({});", table.quoted(), columns.iter().map(|c| quote(c)).join(", "))
}

/// This statement is only shown as advice, and never run.
pub fn create_covering_index(table: &ObjectName, column: &str, included: &[&str]) -> String {
    let name = quote_cut(&format!("IX_{}_{column}_with_key", table.name));
    format!(
        "CREATE INDEX {name} ON {} ({}) INCLUDE ({});",
        table.quoted(),
        quote(column),
        included.iter().map(|c| quote(c)).join(", ")
    )
}

pub fn create_clustered_index(table: &ObjectName, column: &str) -> String {
    let name = quote_cut(&format!("CX_{}_{column}", table.name));
    format!("CREATE CLUSTERED INDEX {name} ON {} ({});", table.quoted(), quote(column))
}

/// Creates an index, unless one exists whose key has the last of these columns at the same position.
pub fn ensure_index(table: &ObjectName, columns: &[&str]) -> String {
    format!(
        "IF NOT EXISTS (SELECT 1 FROM sys.index_columns AS x JOIN sys.columns AS c ON c.object_id = x.object_id AND c.column_id = x.column_id \
         WHERE x.object_id = OBJECT_ID({}) AND x.key_ordinal = {} AND c.name = {}) {}\n",
        text_literal(&table.quoted()),
        columns.len(),
        text_literal(columns[columns.len() - 1]),
        create_index(table, columns)
    )
}

/// `CREATE VIEW` and `ALTER VIEW` must be alone in their batch, hence the `EXEC`.
pub fn define_view(verb: &str, view: &ObjectName, query: &str) -> String {
    format!("EXEC ({});\n", text_literal(&format!("{verb} VIEW {} AS {query}", view.quoted())))
}

pub fn drop_view(view: &ObjectName) -> String {
    format!("DROP VIEW IF EXISTS {};\n", view.quoted())
}

/// This statement is only shown as advice, and never run.
pub fn enable_read_committed_snapshot(database: &str) -> String {
    format!("ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT ON WITH ROLLBACK IMMEDIATE;", quote(database))
}

/// This statement is only shown as advice, and never run. Change Tracking has to be switched on for the database, once,
/// before it can be for a table.
pub fn enable_tracking(database: &str, table: &ObjectName) -> String {
    format!(
        "IF CHANGE_TRACKING_CURRENT_VERSION() IS NULL ALTER DATABASE {} SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 3 DAYS); ALTER TABLE {} ENABLE CHANGE_TRACKING;",
        quote(database),
        table.quoted()
    )
}

/// This statement is only shown as advice, and never run.
pub fn allow_snapshots(database: &str) -> String {
    format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON;", quote(database))
}

/// Lets a statement wait `millis` for a lock, in place of the usual 30 seconds.
pub fn with_lock_wait(millis: u32, statement: &str) -> String {
    format!("SET LOCK_TIMEOUT {millis};\n{statement}\nSET LOCK_TIMEOUT 30000;")
}
