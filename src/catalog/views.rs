//! The queries on the `sys` views, and a struct for the rows of each.

use chrono::NaiveDateTime;
use serde::Deserialize;

use crate::sql::ColumnName;

const PROPERTY_COLUMNS: &str = "major_id, CAST(name AS nvarchar(128)) AS name, CAST(value AS nvarchar(4000)) AS value";
const IS_OURS: &str = "class = 1 AND name LIKE N'stagecopy %'";

/// Reads our extended properties without waiting for any lock. `schemas` is as in [`queries`].
pub(super) fn properties_without_waiting(schemas: Option<&str>) -> String {
    let in_schemas = schemas.map(|names| {
        format!(
            " AND major_id IN (SELECT object_id FROM sys.tables WITH (NOLOCK) WHERE schema_id IN \
             (SELECT schema_id FROM sys.schemas WITH (NOLOCK) WHERE LOWER(name) IN ({names})))"
        )
    });
    format!(
        "SELECT {PROPERTY_COLUMNS} FROM sys.extended_properties WITH (NOLOCK) WHERE {IS_OURS}{}",
        in_schemas.unwrap_or_default()
    )
}

/// Writes one query for each struct below, from [`DatabaseRow`] to [`PropertyRow`] and in that order. `schemas` is a
/// SQL list of names in lower case, to which the queries are limited.
///
/// The properties come last, so that comparing them with an earlier reading shows whether a table has changed while the
/// rest was read.
pub(super) fn queries(schemas: Option<&str>) -> String {
    let schemas = schemas.map(|names| format!("(SELECT schema_id FROM sys.schemas WHERE LOWER(name) IN ({names}))"));
    let in_schemas = schemas.as_ref().map_or("1 = 1".to_owned(), |ids| format!("schema_id IN {ids}"));
    // This condition holds if the column `{prefix}_id` has the id of a table or view in those schemas.
    let is_wanted = |prefix: &str| match schemas {
        Some(_) => format!(
            "{prefix}_id IN (SELECT object_id FROM sys.tables WHERE {in_schemas} UNION ALL SELECT object_id FROM sys.views WHERE {in_schemas})"
        ),
        None => "1 = 1".to_owned(),
    };
    let object = is_wanted("object");
    let parent_object = is_wanted("parent_object");
    let referenced_object = is_wanted("referenced_object");
    let parent = is_wanted("parent");
    let major = is_wanted("major");
    format!("
SELECT CAST(@@SERVERNAME AS nvarchar(128)) AS server_name, CAST(DB_NAME() AS nvarchar(128)) AS name, create_date, snapshot_isolation_state,
    is_read_committed_snapshot_on, recovery_model, CAST(SERVERPROPERTY('EngineEdition') AS int) AS edition,
    CAST(SERVERPROPERTY('ProductMajorVersion') AS int) AS major_version,
    CAST(COLLATIONPROPERTY(CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128)), 'CodePage') AS int) AS code_page,
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)) AS updateability,
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'Edition') AS nvarchar(128)) AS tier,
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'ServiceObjective') AS nvarchar(128)) AS service_objective,
    HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') AS may_view_definitions
FROM sys.databases WHERE name = DB_NAME();

SELECT schema_id, CAST(name AS nvarchar(128)) AS name FROM sys.schemas WHERE {in_schemas};

SELECT object_id, schema_id, CAST(name AS nvarchar(128)) AS name, 0 AS is_view, is_memory_optimized, create_date AS defined, temporal_type
FROM sys.tables WHERE is_ms_shipped = 0 AND {in_schemas}
UNION ALL SELECT object_id, schema_id, CAST(name AS nvarchar(128)), 1, CAST(0 AS bit), modify_date, 0 FROM sys.views WHERE is_ms_shipped = 0 AND {in_schemas};

SELECT object_id, column_id, CAST(name AS nvarchar(128)) AS name, TYPE_NAME(system_type_id) AS base_type,
    TYPE_NAME(user_type_id) AS declared_type, max_length, precision, scale, collation_name,
    CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS int) AS code_page, is_nullable, is_identity, is_computed,
    generated_always_type, default_object_id, encryption_type, is_masked, is_sparse, is_hidden, is_ansi_padded
FROM sys.columns WHERE is_column_set = 0 AND {object} ORDER BY object_id, column_id;

SELECT object_id, index_id, CAST(name AS nvarchar(128)) AS name, type AS kind, is_unique, is_primary_key, has_filter,
    CAST(filter_definition AS nvarchar(4000)) AS filter_definition, ignore_dup_key
FROM sys.indexes WHERE is_disabled = 0 AND is_hypothetical = 0 AND {object} ORDER BY object_id, index_id;

SELECT object_id, index_id, column_id, key_ordinal, is_descending_key, is_included_column, partition_ordinal
FROM sys.index_columns WHERE {object} ORDER BY object_id, index_id, key_ordinal, column_id;

SELECT parent_object_id, CAST(name AS nvarchar(128)) AS name, is_system_named,
    CASE WHEN type = 'PK' THEN 1 ELSE 0 END AS is_primary_key
FROM sys.key_constraints WHERE {parent_object};

SELECT object_id, CAST(name AS nvarchar(128)) AS name, parent_object_id, referenced_object_id, is_not_trusted,
    delete_referential_action, update_referential_action
FROM sys.foreign_keys WHERE is_disabled = 0 AND ({parent_object} OR {referenced_object}) ORDER BY object_id;

SELECT constraint_object_id, parent_column_id, referenced_column_id
FROM sys.foreign_key_columns WHERE {parent_object} ORDER BY constraint_object_id, constraint_column_id;

SELECT parent_id, CAST(name AS nvarchar(128)) AS name FROM sys.triggers WHERE is_disabled = 0 AND {parent};

SELECT object_id, index_id, CAST(SUM(rows) AS bigint) AS row_count, MAX(CAST(data_compression AS int)) AS data_compression
FROM sys.partitions WHERE {object} GROUP BY object_id, index_id;

SELECT {PROPERTY_COLUMNS} FROM sys.extended_properties WHERE {IS_OURS} AND {major};
")
}

#[derive(Deserialize)]
pub(super) struct DatabaseRow {
    pub server_name: Option<String>,
    pub name: String,
    pub create_date: Option<NaiveDateTime>,
    pub snapshot_isolation_state: Option<u8>,
    pub is_read_committed_snapshot_on: Option<bool>,
    pub recovery_model: Option<u8>,
    /// `tier` and `service_objective` are NULL outside Azure.
    pub tier: Option<String>,
    pub service_objective: Option<String>,
    pub edition: Option<u32>,
    pub major_version: Option<u32>,
    pub code_page: Option<u32>,
    pub updateability: Option<String>,
    pub may_view_definitions: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct SchemaRow {
    pub schema_id: i64,
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct ObjectRow {
    pub object_id: i64,
    pub schema_id: i64,
    pub name: String,
    pub is_view: bool,
    pub is_memory_optimized: Option<bool>,
    pub defined: Option<NaiveDateTime>,
    pub temporal_type: Option<u8>,
}

#[derive(Deserialize)]
pub(super) struct ColumnRow {
    pub object_id: i64,
    pub column_id: i64,
    pub name: ColumnName,
    pub base_type: Option<String>,
    pub declared_type: Option<String>,
    pub max_length: Option<i64>,
    pub precision: Option<u8>,
    pub scale: Option<u8>,
    pub collation_name: Option<String>,
    pub code_page: Option<u32>,
    pub is_nullable: Option<bool>,
    pub is_identity: bool,
    pub is_computed: bool,
    pub generated_always_type: Option<u8>,
    pub default_object_id: Option<i64>,
    pub encryption_type: Option<i64>,
    pub is_masked: Option<bool>,
    pub is_sparse: Option<bool>,
    pub is_hidden: Option<bool>,
    pub is_ansi_padded: Option<bool>,
}

impl ColumnRow {
    /// Says whether this is one of a graph table's hidden columns. The only other hidden columns are those of a period,
    /// which are generated and can be read by name.
    pub fn is_graph_internal(&self) -> bool {
        self.is_hidden == Some(true) && self.generated_always_type.unwrap_or(0) == 0
    }
}

#[derive(Deserialize)]
pub(super) struct IndexRow {
    pub object_id: i64,
    pub index_id: i64,
    pub name: Option<String>,
    pub kind: u8,
    pub is_unique: bool,
    pub is_primary_key: bool,
    pub has_filter: bool,
    pub filter_definition: Option<String>,
    pub ignore_dup_key: bool,
}

/// Values of `sys.indexes.type`.
pub(super) mod index_kind {
    pub const HEAP: u8 = 0;
    pub const CLUSTERED: u8 = 1;
    pub const NONCLUSTERED: u8 = 2;
    pub const CLUSTERED_COLUMNSTORE: u8 = 5;
}

#[derive(Deserialize)]
pub(super) struct IndexColumnRow {
    pub object_id: i64,
    pub index_id: i64,
    pub column_id: i64,
    pub key_ordinal: u8,
    pub is_descending_key: bool,
    pub is_included_column: bool,
    pub partition_ordinal: u8,
}

#[derive(Deserialize)]
pub(super) struct KeyConstraintRow {
    pub parent_object_id: i64,
    pub name: String,
    pub is_system_named: bool,
    pub is_primary_key: bool,
}

#[derive(Deserialize)]
pub(super) struct ForeignKeyRow {
    pub object_id: i64,
    pub name: String,
    pub parent_object_id: i64,
    pub referenced_object_id: i64,
    pub is_not_trusted: bool,
    pub delete_referential_action: u8,
    pub update_referential_action: u8,
}

#[derive(Deserialize)]
pub(super) struct ForeignKeyColumnRow {
    pub constraint_object_id: i64,
    pub parent_column_id: i64,
    pub referenced_column_id: i64,
}

#[derive(Deserialize)]
pub(super) struct TriggerRow {
    pub parent_id: i64,
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct SizeRow {
    pub object_id: i64,
    pub index_id: i64,
    pub row_count: Option<i64>,
    pub data_compression: Option<u8>,
}

#[derive(Deserialize)]
pub(super) struct PropertyRow {
    pub major_id: i64,
    pub name: String,
    pub value: Option<String>,
}

/// Lists the columns that are masked for this login. SQL Server 2022 can grant UNMASK on one column; earlier versions
/// answer NULL to that question.
pub(super) const MASKED_FOR_US: &str = "
SELECT c.object_id, c.column_id FROM sys.columns AS c
JOIN sys.objects AS o ON o.object_id = c.object_id JOIN sys.schemas AS s ON s.schema_id = o.schema_id WHERE c.is_masked = 1
AND COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK'), 0) = 0
AND COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(s.name) + '.' + QUOTENAME(o.name), 'OBJECT', 'UNMASK', c.name, 'COLUMN'), 0) = 0";

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct MaskedRow {
    pub object_id: i64,
    pub column_id: i64,
}

/// Lists the tables whose rows an enabled security policy filters.
pub(super) const FILTERED_TABLES: &str = "
SELECT p.target_object_id FROM sys.security_predicates AS p JOIN sys.security_policies AS s ON s.object_id = p.object_id
WHERE s.is_enabled = 1 AND p.predicate_type = 0";

#[derive(Deserialize)]
pub(super) struct FilteredRow {
    pub target_object_id: i64,
}

/// Lists the tables under Change Tracking. The names come from joins, since `OBJECT_NAME` would wait for a table whose
/// definition is being changed, at any isolation level.
pub(super) const TRACKED_TABLES: &str = "
SELECT c.object_id, begin_version, min_valid_version,
    HAS_PERMS_BY_NAME(QUOTENAME(s.name) + '.' + QUOTENAME(o.name), 'OBJECT', 'VIEW CHANGE TRACKING') AS may_read
FROM sys.change_tracking_tables AS c
JOIN sys.tables AS o ON o.object_id = c.object_id JOIN sys.schemas AS s ON s.schema_id = o.schema_id";

/// Lists the paused index builds. SQL Server 2016 lacks the view, but does not look for it in a branch that is not
/// taken.
pub(super) const PAUSED_BUILDS: &str = "
IF OBJECT_ID('sys.index_resumable_operations') IS NULL SELECT 0 WHERE 1 = 0
ELSE SELECT object_id, CAST(name AS nvarchar(128)) AS name FROM sys.index_resumable_operations WHERE state = 1";

#[derive(Deserialize)]
pub(super) struct PausedRow {
    pub object_id: i64,
    pub name: String,
}
