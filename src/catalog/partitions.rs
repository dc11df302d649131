//! The physical layout of one partitioned table.

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;

use super::{Table, views::index_kind};
use crate::{
    server::Server,
    sql::{
        ColumnName, IndexDef,
        switch::{IndexKind, Twin, TwinIndex},
    },
};

#[derive(Debug)]
pub struct Partitioning {
    pub layout: Twin,
    pub function: String,
    pub function_id: i64,
    pub partitions: u64,
    /// `RANGE RIGHT`: a boundary value belongs to the partition above it.
    pub range_right: bool,
}

#[derive(Deserialize)]
struct IndexRow {
    index_id: i64,
    kind: u8,
    is_unique: bool,
    is_primary_key: bool,
    filter_definition: Option<String>,
    is_disabled: bool,
    scheme_name: Option<String>,
    function_name: Option<String>,
    function_id: Option<i64>,
    fanout: Option<u64>,
    boundary_value_on_right: Option<bool>,
}

#[derive(Deserialize)]
struct IndexColumnRow {
    index_id: i64,
    name: ColumnName,
    key_ordinal: u8,
    is_descending_key: bool,
    is_included_column: bool,
    partition_ordinal: u8,
}

#[derive(Deserialize)]
struct PartitionRow {
    index_id: i64,
    partition_number: u64,
    data_compression_desc: String,
}

#[derive(Deserialize)]
struct CheckRow {
    /// The definition is NULL for a login that may not see it.
    definition: Option<String>,
}

impl Partitioning {
    /// Returns `None` if the table has something that a twin cannot repeat, or that forbids a switch.
    pub async fn read(server: &Server, table: &Table) -> Result<Option<Self>> {
        let id = table.id;
        let queries = format!(
            "SELECT i.index_id, i.type AS kind, i.is_unique, i.is_primary_key, i.filter_definition, i.is_disabled,
                s.name AS scheme_name, f.name AS function_name, f.function_id, f.fanout, f.boundary_value_on_right
            FROM sys.indexes AS i LEFT JOIN sys.partition_schemes AS s ON s.data_space_id = i.data_space_id
                LEFT JOIN sys.partition_functions AS f ON f.function_id = s.function_id
            WHERE i.object_id = {id} AND i.is_hypothetical = 0 ORDER BY i.index_id;
            SELECT x.index_id, c.name, x.key_ordinal, x.is_descending_key, x.is_included_column, x.partition_ordinal
            FROM sys.index_columns AS x JOIN sys.columns AS c ON c.object_id = x.object_id AND c.column_id = x.column_id
            WHERE x.object_id = {id} ORDER BY x.index_id, x.key_ordinal, x.index_column_id;
            SELECT index_id, partition_number, data_compression_desc FROM sys.partitions WHERE object_id = {id};
            SELECT definition FROM sys.check_constraints WHERE parent_object_id = {id} AND is_disabled = 0;
            SELECT 1 FROM sys.columns WHERE object_id = {id} AND (is_sparse = 1 OR is_rowguidcol = 1 OR is_filestream = 1);"
        );
        let results = server.connect().await?.results(queries).await?;
        let [indexes, index_columns, partitions, checks, special_columns] =
            results.try_into().ok().context("the server left out a part of the catalog")?;
        if !special_columns.rows.is_empty() {
            return Ok(None);
        }
        Ok(Self::new(table, &indexes.records()?, &index_columns.records()?, &partitions.records()?, checks.records()?))
    }

    fn new(
        table: &Table,
        indexes: &[IndexRow],
        index_columns: &[IndexColumnRow],
        partitions: &[PartitionRow],
        checks: Vec<CheckRow>,
    ) -> Option<Self> {
        let base = indexes.first()?;
        let partition_column = table.partitioned_on.clone()?;
        let mut twin_indexes = Vec::new();
        for index in indexes {
            let columns = index_columns.iter().filter(|column| column.index_id == index.index_id).collect_vec();
            // In a case-sensitive database, `a` and `A` are two columns.
            let is_aligned = index.function_id == base.function_id
                && columns.iter().any(|c| c.partition_ordinal > 0 && c.name.as_str() == partition_column.as_str());
            if !is_aligned || index.is_disabled {
                return None;
            }
            twin_indexes.push(twin_index(index, &columns, partitions)?);
        }
        Some(Self {
            layout: Twin {
                columns: table.columns.iter().map(|c| c.def.clone()).collect(),
                indexes: twin_indexes,
                checks: checks.into_iter().map(|check| check.definition).collect::<Option<_>>()?,
                partition_column,
            },
            function: base.function_name.clone()?,
            function_id: base.function_id?,
            partitions: base.fanout?,
            range_right: base.boundary_value_on_right?,
        })
    }
}

/// Returns `None` for an index that is not partitioned, or is of a kind that a twin cannot repeat.
fn twin_index(index: &IndexRow, columns: &[&IndexColumnRow], partitions: &[PartitionRow]) -> Option<TwinIndex> {
    let kind = match index.kind {
        index_kind::HEAP => IndexKind::Heap,
        index_kind::CLUSTERED => IndexKind::Clustered,
        index_kind::NONCLUSTERED => IndexKind::Nonclustered,
        index_kind::CLUSTERED_COLUMNSTORE => IndexKind::Columnstore,
        _ => return None,
    };
    let keys = columns.iter().filter(|column| column.key_ordinal > 0);
    let included = columns.iter().filter(|column| column.is_included_column);
    let compressed = partitions.iter().filter(|partition| {
        partition.index_id == index.index_id
            && matches!(partition.data_compression_desc.as_str(), "ROW" | "PAGE" | "COLUMNSTORE_ARCHIVE")
    });
    Some(TwinIndex {
        kind,
        unique: index.is_unique,
        primary: index.is_primary_key,
        def: IndexDef {
            keys: keys.map(|column| (column.name.clone(), column.is_descending_key)).collect(),
            included: included.map(|column| column.name.clone()).collect(),
            filter: index.filter_definition.clone(),
        },
        scheme: index.scheme_name.clone()?,
        compression: compressed.map(|p| (p.partition_number, p.data_compression_desc.clone())).collect(),
    })
}
