//! Statements that replace partitions by `ALTER TABLE ... SWITCH`.
//!
//! Both tables of a switch must have the same columns, indexes, compression and filegroups, and the table that gives a
//! partition must have every constraint of the table that receives it. A *twin* is a copy of the target's definition on
//! the same partition scheme, which meets all of that.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::{Slice, ddl, read::Selection};
use crate::sql::model::{
    ColumnDef, ColumnName, ForeignKey, IndexDef, ObjectName, Params, Side, Statement, TableMapping, quote,
};

/// All that a twin of a partitioned table has to repeat.
#[derive(Debug, Clone)]
pub struct Twin {
    pub columns: Vec<ColumnDef>,
    pub partition_column: ColumnName,
    /// The heap or clustered index comes first.
    pub indexes: Vec<TwinIndex>,
    /// The definitions of the CHECK constraints, as the server prints them.
    pub checks: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct TwinIndex {
    pub kind: IndexKind,
    pub unique: bool,
    pub primary: bool,
    pub def: IndexDef,
    /// The name of the partition scheme.
    pub scheme: String,
    /// The number of each compressed partition, with its `DATA_COMPRESSION`.
    pub compression: Vec<(u64, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    Heap,
    Clustered,
    Nonclustered,
    Columnstore,
}

impl Twin {
    /// Creates an empty table that can trade partitions with the original.
    pub fn create_twin(&self, twin: &ObjectName) -> String {
        let table = twin.quoted();
        let place = |index: &TwinIndex| format!(" ON {} ({})", quote(&index.scheme), quote(&self.partition_column));
        let base = &self.indexes[0];
        let heap_options = if base.kind == IndexKind::Heap { base.options() } else { String::new() };
        let columns = self.columns.iter().map(ColumnDef::declaration).join(", ");
        let mut script = format!("CREATE TABLE {table} ({columns}){}{heap_options};\n", place(base));
        for (i, index) in self.indexes.iter().enumerate() {
            let clause = index.def.clause();
            let kind = if index.kind == IndexKind::Clustered { "CLUSTERED" } else { "NONCLUSTERED" };
            let definition = match index.kind {
                IndexKind::Heap => continue,
                IndexKind::Columnstore => format!("CREATE CLUSTERED COLUMNSTORE INDEX i{i} ON {table}"),
                _ if index.primary => format!("ALTER TABLE {table} ADD PRIMARY KEY {kind} {clause}"),
                _ => {
                    let unique = if index.unique { "UNIQUE " } else { "" };
                    format!("CREATE {unique}{kind} INDEX i{i} ON {table} {clause}")
                }
            };
            script += &format!("{definition}{}{};\n", index.options(), place(index));
        }
        script
    }

    /// Gives a loaded twin the original's constraints, checked and trusted.
    pub fn constrain_twin(&self, twin: &ObjectName, foreign_keys: &[&ForeignKey]) -> String {
        let checks = self.checks.iter().map(|check| format!("ALTER TABLE {} ADD CHECK {check};\n", twin.quoted()));
        let keys = foreign_keys.iter().enumerate().map(|(i, &key)| {
            ddl::add_foreign_key(&ForeignKey {
                name: format!("{}_fk{i}", twin.name),
                child: twin.clone(),
                ..key.clone()
            })
        });
        checks.chain(keys).join("")
    }
}

impl TwinIndex {
    fn options(&self) -> String {
        let settings =
            self.compression.iter().map(|(n, how)| format!("DATA_COMPRESSION = {how} ON PARTITIONS ({n})")).join(", ");
        if settings.is_empty() { settings } else { format!(" WITH ({settings})") }
    }
}

pub fn drop_twin(twin: &ObjectName) -> String {
    format!("DROP TABLE IF EXISTS {};\n", twin.quoted())
}

/// Moves the table's partitions to `outgoing` and those of `incoming` into their place.
pub fn switch(
    table: &ObjectName,
    incoming: &ObjectName,
    outgoing: &ObjectName,
    partitions: RangeInclusive<u64>,
) -> String {
    // A switch needs a schema lock; at low priority it does not queue readers up behind it.
    let wait = "WITH (WAIT_AT_LOW_PRIORITY (MAX_DURATION = 1 MINUTES, ABORT_AFTER_WAIT = SELF))";
    let switch = |from: &ObjectName, to: &ObjectName, n| {
        format!("ALTER TABLE {} SWITCH PARTITION {n} TO {} PARTITION {n} {wait};\n", from.quoted(), to.quoted())
    };
    partitions.map(|n| switch(table, outgoing, n) + &switch(incoming, table, n)).join("")
}

fn same_key(mapping: &TableMapping) -> String {
    mapping.key_columns().map(|c| format!("{} = w.{}", c.target.in_read(), quote(&c.target.name))).join(" AND ")
}

/// The target's rows in the slice whose keys `incoming` lacks.
pub fn absent(mapping: &TableMapping, incoming: &ObjectName, slice: Option<&Slice>) -> Selection {
    let lacks = format!("NOT EXISTS (SELECT 1 FROM {} AS w WHERE {})", incoming.quoted(), same_key(mapping));
    Slice::inside(slice, mapping, Side::Target).and(&lacks)
}

/// Deletes the old versions of rows that have moved into the slice from an earlier partition.
pub fn delete_moved(mapping: &TableMapping, incoming: &ObjectName, slice: &Slice) -> Statement {
    let mut params = Params::default();
    let same_key = same_key(mapping);
    let outside = slice.complement(mapping, Side::Target, &mut params);
    params.finish(format!(
        "DELETE t FROM {} AS t JOIN {} AS w ON {same_key} WHERE {outside};\n",
        mapping.target.quoted(),
        incoming.quoted()
    ))
}

/// Reads the number of the partition that holds the slice's bound, and the value at which that partition begins.
pub fn first_partition(mapping: &TableMapping, slice: &Slice, function: &str, function_id: i64) -> Statement {
    let mut params = Params::default();
    let column = &mapping.columns[slice.column];
    let number = format!("$PARTITION.{}({})", quote(function), column.param(Side::Target, &slice.from, &mut params));
    let boundary =
        format!("SELECT CAST(CAST(value AS {}) AS {}) FROM sys.partition_range_values", column.target.ty, column.wire);
    params.finish(format!(
        "SELECT {number}, ({boundary} WHERE function_id = {function_id} AND boundary_id = {number} - 1)"
    ))
}
