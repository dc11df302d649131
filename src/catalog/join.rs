//! Joins the rows of the `sys` views into a catalog. They are joined here, by id, which keeps the server's work linear
//! in the number of tables.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::{Catalog, Column, Columnstore, Database, Index, KeyConstraint, Special, Table, Tracking, views::*};
use crate::{
    server::{Dialect, ResultSet},
    sql::{
        Collation, ColumnDef, ColumnName, Compression, ForeignKey, IndexDef, ObjectName, Size, SqlType, build::Builder,
    },
};

pub(super) struct Joined {
    pub catalog: Catalog,
    /// No foreign key was left out because one of its two tables was not read.
    pub has_all_foreign_keys: bool,
}

impl Database {
    fn new(row: DatabaseRow, dialect: Dialect) -> Self {
        // These tiers of Azure SQL Database have no columnstores. The service objective of an elastic pool does not
        // show the pool's size, so only a Basic pool is known to be too small.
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
            has_read_committed_snapshot: row.is_read_committed_snapshot_on == Some(true) || !dialect.escalates_locks(),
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

/// The rows of all views that were read.
pub(super) struct ViewRows {
    database: ResultSet,
    schemas: ResultSet,
    objects: ResultSet,
    foreign_keys: ResultSet,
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
    /// The columns that are masked for this login. They take a request of their own.
    pub masked: HashSet<MaskedRow>,
    dialect: Dialect,
}

impl ViewRows {
    /// `results` are those of [`queries`], followed by the filtered tables, the tracked tables and the paused builds.
    pub fn new(results: Vec<ResultSet>, dialect: Dialect) -> Result<Self> {
        let [
            database,
            schemas,
            objects,
            columns,
            indexes,
            index_columns,
            constraints,
            foreign_keys,
            key_columns,
            triggers,
            sizes,
            properties,
            filtered,
            tracked,
            paused,
        ] = results.try_into().ok().context("the server left out a part of the catalog")?;
        Ok(Self {
            database,
            schemas,
            objects,
            foreign_keys,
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
        })
    }

    /// Says whether any column has a mask, whether or not it applies to this login.
    pub fn has_masks(&self) -> bool {
        self.columns.0.values().flatten().any(|row| row.is_masked == Some(true))
    }

    pub fn join(&self) -> Result<Joined> {
        let database = self.database.records()?.pop().context("this login cannot see its database in sys.databases")?;
        let schemas: Vec<SchemaRow> = self.schemas.records()?;
        let schemas: HashMap<_, _> = schemas.into_iter().map(|row| (row.schema_id, row.name)).collect();
        let mut tables = HashMap::new();
        for row in self.objects.records::<ObjectRow>()? {
            if let Some(schema) = schemas.get(&row.schema_id) {
                tables.insert(row.object_id, self.table(&row, schema));
            }
        }
        let key_rows: Vec<ForeignKeyRow> = self.foreign_keys.records()?;
        let foreign_keys = key_rows.into_iter().filter_map(|row| self.foreign_key(row, &tables)).collect_vec();
        let has_all_foreign_keys = foreign_keys.len() == self.foreign_keys.rows.len();
        let catalog = Catalog::new(
            Database::new(database, self.dialect),
            schemas.into_values().collect(),
            tables.into_values().collect(),
            foreign_keys,
        );
        Ok(Joined { catalog, has_all_foreign_keys })
    }

    fn table(&self, row: &ObjectRow, schema: &str) -> Table {
        let id = row.object_id;
        let columns = self.columns.of(id).filter(|column| !column.is_graph_internal());
        let indexes = self.indexes.of(id).filter_map(|index| self.index(index));
        let other_indexes = self.indexes.of(id).filter(|index| self.index(index).is_none());
        let partitioning =
            self.index_columns.of(id).find(|part| holds_rows(part.index_id) && part.partition_ordinal > 0);
        Table {
            id,
            name: ObjectName::new(schema, &row.name),
            is_view: row.is_view,
            special: self.special(row),
            defined: row.defined,
            plain_columns: Vec::new(),
            columns: columns.map(|column| self.column(column, row.is_view)).collect(),
            indexes: indexes.sorted_by_key(|index| !index.primary).collect(),
            triggers: self.triggers.of(id).map(|trigger| trigger.name.clone()).collect(),
            filtered: self.filtered.of(id).next().is_some(),
            estimated_rows: self.estimated_rows(id),
            properties: self.properties.of(id).filter_map(|row| Some((row.name.clone(), row.value.clone()?))).collect(),
            tracking: self.tracked.of(id).next().copied(),
            is_heap: self.indexes.of(id).all(|index| index.kind == index_kind::HEAP),
            compression: self.table_compression(id),
            other_indexes: other_indexes.filter_map(|index| index.name.clone()).collect(),
            paused_builds: self.paused.of(id).map(|row| row.name.clone()).collect(),
            partitioned_on: partitioning.and_then(|part| self.column_name(id, part.column_id)),
        }
    }

    fn special(&self, row: &ObjectRow) -> Option<Special> {
        if self.columns.of(row.object_id).any(ColumnRow::is_graph_internal) {
            Some(Special::Graph)
        } else if row.is_memory_optimized == Some(true) {
            Some(Special::MemoryOptimized)
        } else if row.temporal_type == Some(1) {
            Some(Special::TemporalHistory)
        } else {
            None
        }
    }

    fn estimated_rows(&self, table: i64) -> u64 {
        let sizes = self.sizes.of(table).filter(|size| holds_rows(size.index_id));
        sizes.filter_map(|size| u64::try_from(size.row_count?).ok()).sum()
    }

    fn table_compression(&self, table: i64) -> Compression {
        match self.indexes.of(table).find(|index| holds_rows(index.index_id)) {
            Some(base) if base.kind == index_kind::CLUSTERED_COLUMNSTORE => Compression::Columnstore,
            Some(base) => self.index_compression(base),
            None => Compression::None,
        }
    }

    /// Where the partitions of an index differ, the query has chosen the strongest compression.
    fn index_compression(&self, index: &IndexRow) -> Compression {
        let size = self.sizes.of(index.object_id).find(|size| size.index_id == index.index_id);
        match size.and_then(|size| size.data_compression) {
            Some(1) => Compression::Row,
            Some(2) => Compression::Page,
            _ => Compression::None,
        }
    }

    fn column_name(&self, table: i64, column: i64) -> Option<ColumnName> {
        self.columns.of(table).find(|row| row.column_id == column).map(|row| row.name.clone())
    }

    fn column_type(&self, row: &ColumnRow, in_view: bool) -> SqlType {
        if row.encryption_type.is_some_and(|kind| kind > 0) {
            return SqlType::Unsupported("Always Encrypted".to_owned());
        }
        // An alias type counts as its base type. CLR types have no base type, and that of json and vector misleads.
        let name = match row.declared_type.as_deref().unwrap_or_default() {
            declared @ ("json" | "vector" | "geography" | "geometry" | "hierarchyid") => declared,
            declared => row.base_type.as_deref().unwrap_or(declared),
        };
        let length = row.max_length.unwrap_or(0);
        let precision = row.precision.unwrap_or(0);
        let scale = row.scale.unwrap_or(0);
        let scale = if in_view || row.is_computed { self.dialect.scale_of_expression(precision, scale) } else { scale };
        SqlType::from_catalog(name, length, precision, scale)
    }

    fn column(&self, row: &ColumnRow, in_view: bool) -> Column {
        let ty = self.column_type(row, in_view);
        let collation = match &row.collation_name {
            Some(name) if ty.is_text() => Collation::new(name.clone(), row.code_page.unwrap_or(0)),
            _ => None,
        };
        // Under `ANSI_PADDING OFF`, a column of fixed size trims its values only if it allows NULL.
        let may_trim = match ty {
            SqlType::Char(Size::Var(_)) | SqlType::Binary(Size::Var(_)) => true,
            SqlType::Char(Size::Fixed(_)) | SqlType::Binary(Size::Fixed(_)) => row.is_nullable == Some(true),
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
                collation,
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
        if columns.is_empty() {
            return None;
        }
        let def = IndexDef {
            keys: columns.iter().cloned().zip(keys().map(|part| part.is_descending_key)).collect(),
            included: parts().filter(|part| part.is_included_column).filter_map(name).collect(),
            filter: row.filter_definition.clone(),
        };
        let constraint = self.constraints.of(table).find(|constraint| {
            if row.is_primary_key { constraint.is_primary_key } else { Some(&constraint.name) == row.name.as_ref() }
        });
        Some(Index {
            name: row.name.clone().unwrap_or_default(),
            def,
            compression: self.index_compression(row),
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

/// Says whether an index holds the table's own rows. The heap has the id 0, and the clustered index 1.
fn holds_rows(index_id: i64) -> bool {
    index_id <= 1
}
