//! Reads a whole catalog in one request, and a second if it has masked columns. The views are
//! joined here, by id, which keeps the server's work linear in the number of tables.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::{Catalog, Column, Columnstore, Database, Index, KeyConstraint, Special, Table, Tracking, views::*};
use crate::{
    server::{Connection, Dialect, Error, ResultSet, Server},
    sql::{
        Collation, ColumnDef, ColumnName, Compression, ForeignKey, IndexDef, ObjectName, Params, Size, SqlType,
        build::Builder,
    },
};

impl Catalog {
    pub async fn read(server: &Server) -> Result<Self> {
        Ok(Self::read_part(server, None).await?.0)
    }

    /// Reads only these schemas, unless a foreign key leads out of them. A database may have thousands.
    pub async fn read_schemas(server: &Server, schemas: &BTreeSet<String>) -> Result<Self> {
        match Self::read_part(server, Some(schemas)).await? {
            (catalog, true) => Ok(catalog),
            (_, false) => Self::read(server).await,
        }
    }

    /// With `None`, it reads all schemas.
    pub async fn read_some(server: &Server, schemas: Option<&BTreeSet<String>>) -> Result<Self> {
        match schemas {
            Some(schemas) => Self::read_schemas(server, schemas).await,
            None => Self::read(server).await,
        }
    }

    /// Also returns whether both ends of every foreign key were seen.
    async fn read_part(server: &Server, schemas: Option<&BTreeSet<String>>) -> Result<(Self, bool)> {
        let (mut connection, results) = read_views(server, schemas).await.context("cannot read the catalog")?;
        let dialect = connection.dialect();
        let [
            database,
            schemas,
            objects,
            columns,
            indexes,
            index_columns,
            constraints,
            keys,
            key_columns,
            triggers,
            sizes,
            properties,
            filtered,
            tracked,
            paused,
        ] = results.try_into().ok().context("the server left out a part of the catalog")?;

        let mut parts = Parts {
            columns: ByOwner::new(&columns, |row: &ColumnRow| row.object_id)?,
            indexes: ByOwner::new(&indexes, |row: &IndexRow| row.object_id)?,
            index_columns: ByOwner::new(&index_columns, |row: &IndexColumnRow| row.object_id)?,
            constraints: ByOwner::new(&constraints, |row: &KeyConstraintRow| row.parent_object_id)?,
            key_columns: ByOwner::new(&key_columns, |row: &ForeignKeyColumnRow| row.constraint_object_id)?,
            triggers: ByOwner::new(&triggers, |row: &TriggerRow| row.parent_id)?,
            sizes: ByOwner::new(&sizes, |row: &SizeRow| row.object_id)?,
            properties: ByOwner::new(&properties, |row: &PropertyRow| row.major_id)?,
            filtered: ByOwner::new(&filtered, |row: &FilteredRow| row.target_object_id)?,
            tracked: ByOwner::new(&tracked, |row: &Tracking| row.object_id)?,
            paused: ByOwner::new(&paused, |row: &PausedRow| row.object_id)?,
            masked: HashSet::new(),
            dialect,
        };
        if parts.columns.0.values().flatten().any(|row| row.is_masked == Some(true)) {
            parts.masked.extend(connection.records(MASKED_FOR_US).await?);
        }

        let database = database.records()?.pop().context("this login cannot see its database in sys.databases")?;
        let schemas: HashMap<_, _> =
            schemas.records()?.into_iter().map(|row: SchemaRow| (row.schema_id, row.name)).collect();
        let tables: HashMap<_, _> = objects
            .records()?
            .iter()
            .filter_map(|row: &ObjectRow| Some((row.object_id, parts.table(row, schemas.get(&row.schema_id)?))))
            .collect();
        let foreign_keys: Vec<_> =
            keys.records()?.into_iter().filter_map(|row| parts.foreign_key(row, &tables)).collect();
        let database = Database::new(database, dialect);
        let is_whole = foreign_keys.len() == keys.rows.len();
        Ok((
            Self::new(database, schemas.into_values().collect(), tables.into_values().collect(), foreign_keys),
            is_whole,
        ))
    }
}

/// The views wait for any table whose definition is being changed, as by an index build. They are
/// then read uncommitted. That is harmless for a table of the job, since its rows stay locked.
async fn read_views(
    server: &Server,
    schemas: Option<&BTreeSet<String>>,
) -> Result<(Connection, Vec<ResultSet>), Error> {
    let mut connection = server.connect().await?;
    let optional = match connection.dialect().has_policies_and_tracking() {
        true => format!("{FILTERED_TABLES};{TRACKED_TABLES};{PAUSED_BUILDS}"),
        false => ["SELECT 0 WHERE 1 = 0"; 3].join("; "),
    };
    let mut params = Params::default();
    let queries = queries(bind_schemas(schemas, &mut params).as_deref()) + &optional;
    let results = match connection
        .results(params.clone().finish(format!("SET LOCK_TIMEOUT 5000; {queries}; SET LOCK_TIMEOUT 30000;")))
        .await
    {
        Err(error) if error.code() == Some(Error::LOCK_TIMEOUT) => {
            connection = server.connect().await?;
            connection.reserve();
            connection
                .results(params.finish(format!("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; {queries}")))
                .await
        }
        results => results,
    };
    Ok((connection, results?))
}

pub(super) fn bind_schemas(schemas: Option<&BTreeSet<String>>, params: &mut Params) -> Option<String> {
    schemas.map(|names| names.iter().map(|name| format!("LOWER({})", params.bind(name.as_str()))).join(", "))
}

impl Database {
    fn new(row: DatabaseRow, dialect: Dialect) -> Self {
        // A pool's objective does not show its size, so only the Basic ones are known to be too small.
        let mut tiers = [row.service_objective, row.tier].into_iter().flatten();
        let columnstore = match tiers.find(|tier| ["Basic", "S0", "S1", "S2"].contains(&tier.as_str())) {
            Some(tier) => Columnstore::Missing(tier),
            None if row.major_version == Some(13) => Columnstore::WithoutLongValues,
            None => Columnstore::Whole,
        };
        Self {
            columnstore,
            logs_every_row: row.recovery_model == Some(1),
            server: row.server_name.unwrap_or_default(),
            name: row.name,
            created: row.create_date,
            allows_snapshot: row.snapshot_isolation_state == Some(1),
            versions_reads: row.is_read_committed_snapshot_on == Some(true) || !dialect.escalates_locks(),
            builder: Builder::new(row.edition, row.major_version),
            tracking_version: None,
            hides_transactions: false,
            code_page: row.code_page.unwrap_or(0),
            read_only: row.updateability.as_deref() == Some("READ_ONLY"),
            shows_everything: row.may_view_definitions == Some(true) || !dialect.hides_definitions(),
            dialect,
        }
    }
}

/// The rows of a view, by the id of the object that they describe.
struct ByOwner<T>(HashMap<i64, Vec<T>>);

impl<T: DeserializeOwned> ByOwner<T> {
    fn new(result: &ResultSet, owner: fn(&T) -> i64) -> Result<Self> {
        Ok(Self(result.records()?.into_iter().into_group_map_by(owner)))
    }

    fn of(&self, owner: i64) -> std::slice::Iter<'_, T> {
        self.0.get(&owner).map_or(&[][..], Vec::as_slice).iter()
    }
}

/// The views that describe the parts of tables.
struct Parts {
    columns: ByOwner<ColumnRow>,
    indexes: ByOwner<IndexRow>,
    index_columns: ByOwner<IndexColumnRow>,
    constraints: ByOwner<KeyConstraintRow>,
    key_columns: ByOwner<ForeignKeyColumnRow>,
    triggers: ByOwner<TriggerRow>,
    sizes: ByOwner<SizeRow>,
    properties: ByOwner<PropertyRow>,
    filtered: ByOwner<FilteredRow>,
    tracked: ByOwner<Tracking>,
    paused: ByOwner<PausedRow>,
    masked: HashSet<MaskedRow>,
    dialect: Dialect,
}

impl Parts {
    fn table(&self, row: &ObjectRow, schema: &str) -> Table {
        let id = row.object_id;
        // The heap has the id 0, and the clustered index 1.
        let partitioning = self.index_columns.of(id).find(|part| part.index_id <= 1 && part.partition_ordinal > 0);
        Table {
            id,
            name: ObjectName::new(schema, &row.name),
            is_view: row.is_view,
            special: match row {
                _ if self.columns.of(id).any(ColumnRow::is_graph_internal) => Some(Special::Graph),
                ObjectRow { is_memory_optimized: Some(true), .. } => Some(Special::MemoryOptimized),
                ObjectRow { temporal_type: Some(1), .. } => Some(Special::TemporalHistory),
                _ => None,
            },
            defined: row.defined,
            plain_columns: Vec::new(),
            columns: self
                .columns
                .of(id)
                .filter(|column| !column.is_graph_internal())
                .map(|column| self.column(column, row.is_view))
                .collect(),
            indexes: self
                .indexes
                .of(id)
                .filter_map(|row| self.index(row))
                .sorted_by_key(|index| !index.primary)
                .collect(),
            triggers: self.triggers.of(id).map(|trigger| trigger.name.clone()).collect(),
            filtered: self.filtered.of(id).next().is_some(),
            estimated_rows: self
                .sizes
                .of(id)
                .filter(|size| size.index_id <= 1)
                .filter_map(|size| u64::try_from(size.row_count?).ok())
                .sum(),
            properties: self.properties.of(id).filter_map(|row| Some((row.name.clone(), row.value.clone()?))).collect(),
            tracking: self.tracked.of(id).next().copied(),
            is_heap: self.indexes.of(id).all(|index| index.kind == index_kind::HEAP),
            compression: match self.indexes.of(id).find(|index| index.index_id <= 1) {
                Some(base) if base.kind == index_kind::CLUSTERED_COLUMNSTORE => Compression::Columnstore,
                base => base.map(|base| self.compression(base)).unwrap_or_default(),
            },
            other_indexes: self
                .indexes
                .of(id)
                .filter(|row| self.index(row).is_none())
                .filter_map(|row| row.name.clone())
                .collect(),
            paused_builds: self.paused.of(id).map(|row| row.name.clone()).collect(),
            partitioned_on: partitioning.and_then(|part| self.column_name(id, part.column_id)),
        }
    }

    /// Where its partitions differ, the strongest counts.
    fn compression(&self, index: &IndexRow) -> Compression {
        match self
            .sizes
            .of(index.object_id)
            .find(|size| size.index_id == index.index_id)
            .and_then(|size| size.data_compression)
        {
            Some(1) => Compression::Row,
            Some(2) => Compression::Page,
            _ => Compression::None,
        }
    }

    fn column_name(&self, table: i64, column: i64) -> Option<ColumnName> {
        self.columns.of(table).find(|row| row.column_id == column).map(|row| row.name.clone())
    }

    fn column(&self, row: &ColumnRow, in_view: bool) -> Column {
        // An alias counts as its base type. CLR types have none, and that of json and vector misleads.
        let declared = row.declared_type.as_deref().unwrap_or_default();
        let is_own_type = matches!(declared, "json" | "vector" | "geography" | "geometry" | "hierarchyid");
        let name = row.base_type.as_deref().filter(|_| !is_own_type).unwrap_or(declared);
        let length = row.max_length.unwrap_or(0);
        let precision = row.precision.unwrap_or(0);
        let scale = row.scale.unwrap_or(0);
        let scale = if in_view || row.is_computed { self.dialect.scale_of_expression(precision, scale) } else { scale };
        let ty = match row.encryption_type {
            Some(1..) => SqlType::Unsupported("Always Encrypted".to_owned()),
            _ => SqlType::from_catalog(name, length, precision, scale),
        };
        let collation = row.collation_name.clone().filter(|_| ty.is_text());
        let may_trim = match ty {
            SqlType::Char(size) | SqlType::Binary(size) => {
                matches!((size, row.is_nullable), (Size::Var(_), _) | (Size::Fixed(_), Some(true)))
            }
            _ => false,
        };
        Column {
            trims: may_trim && row.is_ansi_padded == Some(false) && self.dialect.has_exact_catalog(),
            id: row.column_id,
            starts_period: row.generated_always_type == Some(1),
            generated: row.is_computed || row.generated_always_type > Some(0) || ty == SqlType::RowVersion,
            has_default: row.default_object_id.is_some_and(|id| id != 0),
            masked: self.masked.contains(&MaskedRow { object_id: row.object_id, column_id: row.column_id }),
            has_extras: row.is_masked == Some(true) || row.is_sparse == Some(true),
            def: ColumnDef {
                name: row.name.clone(),
                ty,
                collation: collation.and_then(|name| Collation::new(name, row.code_page.unwrap_or(0))),
                nullable: row.is_nullable != Some(false),
                identity: row.is_identity,
            },
        }
    }

    /// Returns `None` for an index with no key columns, such as a heap or a columnstore.
    fn index(&self, row: &IndexRow) -> Option<Index> {
        let table = row.object_id;
        let parts = || self.index_columns.of(table).filter(|part| part.index_id == row.index_id);
        let keys = || parts().filter(|part| part.key_ordinal > 0);
        let name = |part: &IndexColumnRow| self.column_name(table, part.column_id);
        let columns: Vec<_> = keys().map(name).collect::<Option<_>>()?;
        let def = IndexDef {
            keys: columns.iter().cloned().zip(keys().map(|part| part.is_descending_key)).collect(),
            included: parts().filter(|part| part.is_included_column).filter_map(name).collect(),
            filter: row.filter_definition.clone(),
        };
        let constraint = self.constraints.of(table).find(|constraint| {
            if row.is_primary_key { constraint.is_primary_key } else { Some(&constraint.name) == row.name.as_ref() }
        });
        (!columns.is_empty()).then(|| Index {
            name: row.name.clone().unwrap_or_default(),
            def,
            compression: self.compression(row),
            columns,
            constraint: constraint
                .map(|row| KeyConstraint { name: row.name.clone(), system_named: row.is_system_named }),
            clustered: row.kind == index_kind::CLUSTERED,
            unique: row.is_unique,
            primary: row.is_primary_key,
            filtered: row.has_filter,
            ignores_duplicates: row.ignore_dup_key,
            descending: keys().any(|part| part.is_descending_key),
            ordered: matches!(row.kind, index_kind::CLUSTERED | index_kind::NONCLUSTERED)
                && keys().map(|part| part.is_descending_key).all_equal()
                && !parts().any(|part| part.partition_ordinal > 0 && part.key_ordinal != 1),
        })
    }

    /// Returns `None` if this login cannot see both ends.
    fn foreign_key(&self, row: ForeignKeyRow, tables: &HashMap<i64, Table>) -> Option<ForeignKey> {
        let child = tables.get(&row.parent_object_id)?;
        let parent = tables.get(&row.referenced_object_id)?;
        let parts = || self.key_columns.of(row.object_id);
        Some(ForeignKey {
            child: child.name.clone(),
            child_columns: parts()
                .map(|part| self.column_name(child.id, part.parent_column_id))
                .collect::<Option<_>>()?,
            parent: parent.name.clone(),
            parent_columns: parts()
                .map(|part| self.column_name(parent.id, part.referenced_column_id))
                .collect::<Option<_>>()?,
            trusted: !row.is_not_trusted,
            actions: [row.delete_referential_action, row.update_referential_action],
            name: row.name,
        })
    }
}

/// Reads a table's number of rows from the catalog, which costs no scan.
pub async fn count_rows(server: &Server, table: &Table) -> Result<u64> {
    let query = format!(
        "SELECT CAST(COALESCE(SUM(rows), 0) AS bigint) FROM sys.partitions WHERE object_id = {} AND index_id < 2",
        table.id
    );
    Ok(server.connect().await?.value(query).await?)
}
