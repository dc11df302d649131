//! What a write means in one target table. The scripts that insert, update and delete its rows in a run come from here.
//! A bulk load straight into the table needs no script, and the fills and `forget` have statements of their own.

use std::sync::Arc;

use itertools::Itertools;

use crate::{
    catalog::{Catalog, Index, Table},
    job::{Deletes, Triggers},
    problem::{self, Problem},
    sql::{
        ColumnName, Compression, Duplicates, ForeignKey, ObjectName, Params, RowHash, Slice, TableMapping,
        read::Selection,
        write::{self, WorkTable},
    },
};

#[derive(Debug, Clone)]
pub struct Destination {
    pub mapping: Arc<TableMapping>,
    /// These foreign keys of the target database point at this table.
    pub referenced_by: Vec<ForeignKey>,
    /// These are the table's own foreign keys.
    pub references: Vec<ForeignKey>,
    /// These are the unique indexes other than the key. Each lists its columns by their positions in the mapping.
    pub unique: Vec<Vec<usize>>,
    /// These unique indexes have no filter, so a row that is marked as deleted still holds its value in them.
    pub unique_among_marked: Vec<Vec<usize>>,
    /// Whether the table has columns that are neither copied nor generated.
    pub has_own_columns: bool,
    pub fires_triggers: bool,
    deletes: Deletes,
    disabled_triggers: Vec<String>,
    /// This is false where a bulk load would bypass a foreign key or a trigger, or where a default would mark its rows.
    may_bulk_load: bool,
    /// Whether a foreign key that this login cannot see may point at the table.
    may_have_unseen_children: bool,
    /// Whether the table's rows may be somebody else's, so that none may be written anew.
    pub may_hold_foreign_rows: bool,
    /// A heap without indexes takes bulk loads side by side under `TABLOCK`, unless a long value
    /// needs an `INSERT` between them.
    pub shares_bulk_lock: bool,
    /// Whether rows in the source's key order are in the clustered index's order.
    pub clustered_by_key: bool,
    pub is_columnstore: bool,
}

impl Destination {
    /// `table` is `None` for one that is yet to be created.
    pub fn new(
        mapping: TableMapping,
        table: Option<&Table>,
        catalog: &Catalog,
        triggers: Option<Triggers>,
        deletes: Deletes,
    ) -> Result<Self, Problem> {
        let key_names = mapping.key_columns().map(|c| c.target.name.clone()).collect_vec();
        if let Some(table) = table {
            refuse_unwritable(table, &mapping.target, &key_names, triggers)?;
        }
        let enabled_triggers = table.map_or(&[][..], |table| &table.triggers);
        let indexes = table.map_or(&[][..], |table| &table.indexes);
        let (referenced_by, references) = foreign_keys(&mapping.target, &catalog.foreign_keys);
        let dialect = catalog.database.dialect;
        let fires_triggers = triggers == Some(Triggers::Fire) && !enabled_triggers.is_empty();
        let clustered_by_key = match table {
            Some(_) => indexes.iter().any(|index| index.clustered && !index.descending && index.has_key(&key_names)),
            None => !key_names.is_empty(),
        };
        // The server checks the ORDER hint of a bulk load. If the target sorts some text differently after all, the
        // rows go through the work table.
        let sorts_alike = mapping.key_columns().all(|c| c.source.ty == c.target.ty && c.collates_alike());
        let mark = mapping.added.deleted_column.as_ref();
        let mark_has_default = mark.and_then(|mark| table?.column(&mark.name)).is_some_and(|c| c.has_default);
        let is_copied = |name: &str| mapping.added.has_column(name) || mapping.target_position(name).is_some();
        let unique = indexes.iter().filter(|index| index.unique && !covers_key(index, &key_names));
        let unique_among_marked = unique.clone().filter(|index| mark.is_some() && !index.filtered);
        Ok(Self {
            unique: unique.filter_map(|index| mapping.positions(&index.columns)).collect(),
            unique_among_marked: unique_among_marked.filter_map(|index| mapping.positions(&index.columns)).collect(),
            has_own_columns: table
                .is_some_and(|table| table.columns.iter().any(|c| !c.generated && !is_copied(&c.def.name))),
            disabled_triggers: if fires_triggers { Vec::new() } else { enabled_triggers.to_vec() },
            may_bulk_load: !mark_has_default
                && (dialect.bulk_load_checks() || (references.is_empty() && !fires_triggers)),
            may_have_unseen_children: !catalog.database.shows_everything
                && (!key_names.is_empty() || indexes.iter().any(|index| index.unique)),
            shares_bulk_lock: table.is_some_and(|table| table.is_heap)
                && mapping.columns.iter().all(|c| c.is_direct() && c.wire.key_bytes().is_some()),
            clustered_by_key: clustered_by_key && sorts_alike && dialect.takes_order_hint(),
            mapping: Arc::new(mapping),
            is_columnstore: table.is_some_and(|table| table.compression == Compression::Columnstore),
            fires_triggers,
            may_hold_foreign_rows: false,
            deletes,
            referenced_by,
            references,
        })
    }

    /// Says whether a bulk load can go straight into the table.
    pub fn takes_bulk(&self) -> bool {
        let has_values = self.mapping.added.deleted_column.is_none() && self.mapping.added.bulk_values().is_some();
        self.may_bulk_load && has_values && self.mapping.columns.iter().all(|c| c.is_direct())
    }

    /// The same table, which takes even new rows by way of the work table.
    pub fn without_bulk(&self) -> Self {
        Self { may_bulk_load: false, ..self.clone() }
    }

    /// Says whether several writers can work on the table at once.
    pub fn takes_parallel_writers(&self) -> bool {
        // Disabling a trigger locks the table's definition, and what a trigger does is unknown.
        self.disabled_triggers.is_empty() && !self.fires_triggers && !self.references_itself()
    }

    pub fn disables_triggers(&self) -> bool {
        !self.disabled_triggers.is_empty()
    }

    /// Says whether a row that the source loses has to go from the target.
    pub fn follows_deletes(&self) -> bool {
        self.deletes != Deletes::Keep
    }

    pub fn marks_deletes(&self) -> bool {
        self.deletes == Deletes::Mark
    }

    /// The foreign keys that can keep a row from going. A marked row stays, so none is in its way.
    pub fn blocking_keys(&self) -> Vec<&ForeignKey> {
        if self.marks_deletes() { Vec::new() } else { self.referenced_by.iter().collect() }
    }

    /// Says whether a delete could cascade into a table that this login cannot see.
    pub fn may_cascade(&self) -> bool {
        self.may_have_unseen_children && !self.marks_deletes()
    }

    /// Writes staged rows that the target is known to lack, unless it has them marked as deleted.
    pub fn insert(&self, rows: &WorkTable) -> String {
        if self.mapping.added.deleted_column.is_some() {
            self.upsert(rows)
        } else {
            self.with_triggers_disabled(&rows.insert_all())
        }
    }

    /// Updates the staged rows that differ, and then inserts those that are missing.
    pub fn upsert(&self, rows: &WorkTable) -> String {
        self.with_triggers_disabled(&(self.remove_other_identities(rows) + &rows.update() + &rows.insert_missing()))
    }

    /// Works like [`Self::upsert`], but new rows come first, so that updated rows of the table can reference them.
    pub fn upsert_new_rows_first(&self, rows: &WorkTable) -> String {
        self.with_triggers_disabled(&(self.remove_other_identities(rows) + &rows.insert_missing() + &rows.update()))
    }

    fn remove_other_identities(&self, rows: &WorkTable) -> String {
        let may_delete = !self.may_have_unseen_children && !self.may_hold_foreign_rows;
        rows.remove_other_identities(&self.referenced_by, may_delete)
    }

    /// Works like [`Self::upsert`], but a row that differs is deleted and written anew.
    pub fn rewrite(&self, rows: &WorkTable) -> String {
        self.with_triggers_disabled(&(rows.remove_differing() + &rows.insert_missing()))
    }

    /// Deletes the rows with the staged keys, except those that `watching` still point at.
    pub fn delete(&self, keys: &WorkTable, watching: &[&ForeignKey]) -> String {
        self.with_triggers_disabled(&keys.delete_listed(watching))
    }

    /// Makes a slice, or with `None` the table, equal to the staged rows.
    pub fn replace(&self, rows: &WorkTable, slice: Option<&Slice>, params: &mut Params) -> String {
        let delete = self.with_triggers_disabled(&rows.delete_absent(slice, &self.blocking_keys(), params));
        if self.mapping.key.is_empty() {
            delete + &self.insert(rows)
        } else if self.references_itself() {
            self.upsert_new_rows_first(rows) + &delete
        } else {
            delete + &self.upsert(rows)
        }
    }

    /// In a table with no key, deletes the rows that `surplus` lists, and inserts the staged ones. The deletes come
    /// first, so that no old row is in a new one's way in a unique index.
    pub fn exchange(
        &self,
        rows: &WorkTable,
        surplus: &WorkTable,
        hash: RowHash,
        within: &Selection,
        duplicates: Duplicates,
    ) -> String {
        self.with_triggers_disabled(&(rows.delete_surplus(surplus, hash, within, duplicates) + &rows.insert_all()))
    }

    pub fn references_itself(&self) -> bool {
        self.references.iter().any(|key| key.parent == key.child)
    }

    /// A table of the same columns and indexes, with no identity, triggers or foreign keys.
    pub fn twin(&self, name: &ObjectName) -> Self {
        let mut mapping = TableMapping { target: name.clone(), ..(*self.mapping).clone() };
        for column in &mut mapping.columns {
            column.target.identity = false;
        }
        Self { disabled_triggers: Vec::new(), may_bulk_load: true, ..self.with_mapping(mapping) }
    }

    /// A script that writes to the table, with its triggers off if the job says so.
    pub fn with_triggers_disabled(&self, script: &str) -> String {
        write::without_triggers(&self.mapping.target, &self.disabled_triggers, script)
    }

    /// The same table in the run with this load.
    pub fn in_load(&self, load_id: i64) -> Self {
        let mut mapping = (*self.mapping).clone();
        mapping.added.load_id = load_id;
        self.with_mapping(mapping)
    }

    /// The same table, with its foreign keys taken from `keys`, whose columns may have been renamed.
    pub fn with_foreign_keys(self, keys: &[ForeignKey]) -> Self {
        let (referenced_by, references) = foreign_keys(&self.mapping.target, keys);
        Self { referenced_by, references, ..self }
    }

    pub fn with_mapping(&self, mapping: TableMapping) -> Self {
        Self { mapping: Arc::new(mapping), ..self.clone() }
    }
}

/// Fails if a write to the table could not be relied on. `key` has the target's names of the key's columns.
fn refuse_unwritable(
    table: &Table,
    name: &ObjectName,
    key: &[ColumnName],
    triggers: Option<Triggers>,
) -> Result<(), Problem> {
    if !table.triggers.is_empty() && triggers.is_none() {
        return Err(problem::target::has_triggers(&table.triggers));
    }
    if table.is_view {
        return Err(problem::target::is_a_view(name));
    }
    if let Some(kind) = table.special {
        return Err(problem::target::is_special(name, kind));
    }
    if let Some(index) = table.indexes.iter().find(|index| index.ignores_duplicates && !covers_key(index, key)) {
        return Err(problem::target::ignores_duplicates(&index.columns));
    }
    Ok(())
}

/// Says whether an index has all columns of the key, so that no two copied rows can have the same value in it.
fn covers_key(index: &Index, key: &[ColumnName]) -> bool {
    !key.is_empty() && key.iter().all(|name| index.has_in_key(name))
}

/// Returns the foreign keys that point at a table, and the table's own.
fn foreign_keys(table: &ObjectName, keys: &[ForeignKey]) -> (Vec<ForeignKey>, Vec<ForeignKey>) {
    let referenced_by = keys.iter().filter(|key| key.parent == *table).cloned().collect();
    let references = keys.iter().filter(|key| key.child == *table).cloned().collect();
    (referenced_by, references)
}
