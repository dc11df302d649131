//! Statements that change the target. The table is `t` and the work table `w`.
//!
//! They add the rows that they touch to `@inserted`, `@updated` and `@deleted`; see [`counted`]. They
//! also need the variables of the mapping's [`crate::sql::AddedColumns`].

use itertools::Itertools;

use super::Slice;
use super::thrown::IDENTITY_DIFFERS;
use crate::sql::model::{
    ColumnDef, ColumnMapping, ColumnName, ForeignKey, Key, ObjectName, Params, Side, Size, Statement, TableMapping,
    quote, text_literal,
};

/// Wraps a script so that its last result is the rows inserted, updated and deleted.
pub fn counted(script: &str) -> String {
    format!(
        "DECLARE @inserted bigint = 0, @updated bigint = 0, @deleted bigint = 0;\n{script}SELECT @inserted AS inserted, @updated AS updated, @deleted AS deleted;\n"
    )
}

/// Wraps a script so that these triggers do not fire. Only for use inside a transaction.
pub fn without_triggers(table: &ObjectName, triggers: &[String], script: &str) -> String {
    let all = |verb| {
        triggers.iter().map(|t| format!("ALTER TABLE {} {verb} TRIGGER {};\n", table.quoted(), quote(t))).join("")
    };
    format!("{}{script}{}", all("DISABLE"), all("ENABLE"))
}

/// Wraps a script so that it may insert values into the target's identity column.
fn keeping_identity(mapping: &TableMapping, script: String) -> String {
    let table = mapping.target.quoted();
    if mapping.has_identity() {
        format!("SET IDENTITY_INSERT {table} ON;\n{script}SET IDENTITY_INSERT {table} OFF;\n")
    } else {
        script
    }
}

/// A parameterised `INSERT` of rows of wire values.
fn insert_values(mapping: &TableMapping, table: &str, columns: &[String], rows: Vec<Key>) -> Statement {
    let mut params = Params::default();
    let mut values =
        |row: Key| mapping.columns.iter().zip(row.0).map(|(c, value)| c.insert_value(value, &mut params)).join(", ");
    let rows = rows.into_iter().map(&mut values).join("), (");
    params.finish(format!("INSERT INTO {table} ({}) VALUES ({rows});\n", columns.join(", ")))
}

/// Inserts rows straight into the target.
pub fn insert_rows(mapping: &TableMapping, rows: Vec<Key>) -> Statement {
    let mut insert = insert_values(mapping, &mapping.target.quoted(), &mapping.target_columns(), rows);
    insert.text = keeping_identity(mapping, insert.text);
    insert
}

/// From this many rows on, a batch names its range of keys. For fewer rows, any server seeks each key.
const BOUNDED_ROWS: usize = 200;

/// Returns the column's size in an index, if the work table can hold it just as the target does.
fn key_bytes(column: &ColumnMapping) -> Option<u32> {
    if column.is_direct() { column.wire.key_bytes() } else { None }
}

/// A `#temp` table that holds rows of one mapping in their wire types.
pub struct WorkTable<'a> {
    pub mapping: &'a TableMapping,
    name: String,
    /// The statements name the range of the work table's keys. See [`Self::for_batch`].
    is_bounded: bool,
}

impl<'a> WorkTable<'a> {
    /// `number` tells apart the work tables of one transaction.
    pub fn new(mapping: &'a TableMapping, number: usize) -> Self {
        Self { mapping, name: format!("#work{number}"), is_bounded: false }
    }

    /// A work table for a batch of `rows` rows. For a large batch, the statements tell the server between which keys
    /// the rows lie, so that no plan reads more of the target than that range. A script then has to begin with
    /// [`Self::bounds`].
    pub fn for_batch(mapping: &'a TableMapping, rows: usize) -> Self {
        let can_be_bounded = mapping.key_columns().next().is_some_and(|first| key_bytes(first).is_some());
        Self { is_bounded: rows >= BOUNDED_ROWS && can_be_bounded, ..Self::new(mapping, 0) }
    }

    /// Declares `@low` and `@high`, the bounds of the key's first column. They come from the work table, so they hold
    /// in the target's own order, whatever the source's order is.
    pub fn bounds(&self) -> String {
        if !self.is_bounded {
            return String::new();
        }
        let Some(&first) = self.mapping.key.first() else { return String::new() };
        let ty = &self.mapping.columns[first].wire;
        let name = &self.name;
        let keys = format!("SELECT TOP (1) c{first} FROM {name} WHERE c{first} IS NOT NULL ORDER BY c{first}");
        format!("DECLARE @low {ty} = ({keys});\nDECLARE @high {ty} = ({keys} DESC);\n")
    }

    /// Says whether the key can be the work table's primary key.
    fn is_keyed(&self) -> bool {
        let all_bytes: Option<u32> = self.mapping.key_columns().map(key_bytes).sum();
        all_bytes.is_some_and(|bytes| (1..=900).contains(&bytes))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn columns(&self) -> Vec<String> {
        (0..self.mapping.columns.len()).map(|c| format!("c{c}")).collect()
    }

    /// Types and collations are spelt out: tempdb has its own collation and no alias types.
    pub fn create(&self) -> String {
        let mapping = self.mapping;
        let is_keyed = self.is_keyed();
        let mut parts = Vec::new();
        for (i, mapped) in mapping.columns.iter().enumerate() {
            let column = ColumnDef {
                name: format!("c{i}").into(),
                ty: mapped.wire.clone(),
                collation: if mapped.wire.is_text() { mapped.target.collation.clone() } else { None },
                nullable: !(is_keyed && mapping.key.contains(&i)),
                identity: false,
            };
            parts.push(column.declaration());
        }
        if is_keyed {
            parts.push(format!("PRIMARY KEY ({})", mapping.key.iter().map(|c| format!("c{c}")).join(", ")));
        }
        format!("CREATE TABLE {} ({});\n", self.name, parts.join(", "))
    }

    pub fn drop(&self) -> String {
        format!("DROP TABLE {};\n", self.name)
    }

    /// Inserts rows by parameters, for values that a bulk load cannot take.
    pub fn insert_values(&self, rows: Vec<Key>) -> Statement {
        insert_values(self.mapping, &self.name, &self.columns(), rows)
    }

    /// This condition holds for the job's row of `alias` that has the key of `w`.
    fn counterpart(&self, alias: &str) -> String {
        let mut condition = self.same_key_in(alias) + &self.mapping.added.and_owned(alias);
        if self.is_bounded
            && let Some(first) = self.mapping.key_columns().next()
        {
            condition += &format!(" AND {alias}.{} BETWEEN @low AND @high", quote(&first.target.name));
        }
        condition
    }

    fn same_key_in(&self, alias: &str) -> String {
        let equal = |&i: &usize| {
            let column = &self.mapping.columns[i];
            format!("{alias}.{} = {}", quote(&column.target.name), column.restore(&format!("w.c{i}")))
        };
        self.mapping.key.iter().map(equal).join(" AND ")
    }

    /// The columns that can differ between two rows with the same key, with their positions. A column of the key is
    /// among them if `=` can call two of its values equal, as with `a` and `A`.
    fn changeable(&self) -> impl Iterator<Item = (usize, &ColumnMapping)> {
        let columns = self.mapping.columns.iter().enumerate();
        columns.filter(|(i, c)| !self.mapping.key.contains(i) || c.target.ty.compares_loosely())
    }

    /// This condition holds where `t` differs from `w`. It is `None` if no column can differ.
    fn differs(&self) -> Option<String> {
        let condition = self.changeable().map(|(i, c)| c.differs(&format!("w.c{i}"))).join(" OR ");
        if condition.is_empty() { None } else { Some(condition) }
    }

    fn joined(&self) -> String {
        format!("{} AS t JOIN {} AS w ON {}", self.mapping.target.quoted(), self.name, self.counterpart("t"))
    }

    /// This condition holds for a row that an upsert has to write, because the row differs or is marked as deleted.
    fn outdated_condition(&self) -> Option<String> {
        let Some(column) = &self.mapping.added.deleted_column else { return self.differs() };
        let marked = format!("{} IS NOT NULL", column.in_read());
        match self.differs() {
            Some(differs) => Some(format!("{marked} OR {differs}")),
            None => Some(marked),
        }
    }

    fn archive_outdated(&self) -> String {
        let Some(outdated) = self.outdated_condition() else { return String::new() };
        self.mapping.added.archive(&format!("{} WHERE {outdated}", self.joined()), "update")
    }

    /// Deletes the rows that have another value in an identity column outside the key, since no `UPDATE` can change
    /// that value. The insert that follows writes them anew. The script fails if such a row is referenced, or if there
    /// is one and `may_delete` is false.
    pub fn remove_other_identities(&self, references: &[ForeignKey], may_delete: bool) -> String {
        let Some((i, identity)) = self.changeable().find(|(_, c)| c.target.identity) else { return String::new() };
        let rows = format!("{} WHERE ({})", self.joined(), identity.differs(&format!("w.c{i}")));
        let referenced = |key: &ForeignKey| {
            format!("EXISTS (SELECT 1 FROM {} AS c WHERE {})", key.child.quoted(), key.joins("c", "t"))
        };
        let (must_stay, why) = if may_delete {
            let is_referenced = references.iter().map(referenced).chain(["1 = 0".to_owned()]).join(" OR ");
            (is_referenced, "another table references the row")
        } else {
            ("1 = 1".to_owned(), "the row may not be deleted to be written anew")
        };
        let key = self.mapping.key_columns().map(|c| c.as_text(Side::Target, Size::Var(200))).join(", N', ', ");
        let column = text_literal(&format!(
            "the identity column {} has another value in the source at the key ",
            identity.target.name
        ));
        format!(
            "DECLARE @identity nvarchar(2000) = (SELECT TOP (1) REPLACE(CONCAT({column}, {key}, N'; it cannot be updated, and {why}; \
             make it the key, or add it to exclude_columns'), N'%', N'%%') FROM {rows} AND ({must_stay}));
             IF @identity IS NOT NULL THROW {IDENTITY_DIFFERS}, @identity, 1;
             {}DELETE t FROM {rows};\n",
            self.mapping.added.archive(&rows, "update")
        )
    }

    /// Rewrites the rows that differ, and brings back those that are marked as deleted.
    pub fn update(&self) -> String {
        let assignable = self.changeable().filter(|(_, c)| !c.target.identity).collect_vec();
        let (keys, values): (Vec<_>, Vec<_>) =
            assignable.iter().copied().partition(|(i, _)| self.mapping.key.contains(i));
        let mut script = self.archive_outdated();
        script += &self.unmark(&assignable);
        // Assigning to a key sets off its foreign keys, so the key is assigned only where its spelling has changed.
        script += &self.update_differing(&keys, &assignable);
        script += &self.update_differing(&values, &values);
        script
    }

    /// Brings back the rows that are marked as deleted, with new values in `assigned`. They count as inserted.
    fn unmark(&self, assigned: &[(usize, &ColumnMapping)]) -> String {
        let added = &self.mapping.added;
        let Some(column) = &added.deleted_column else { return String::new() };
        let set = assigned.iter().map(assignment).chain([format!("{} = NULL", quote(&column.name))]).join(", ");
        format!(
            "UPDATE t SET {set}{} FROM {} WHERE {} IS NOT NULL;\nSET @inserted = @inserted + @@ROWCOUNT;\n",
            added.and_set_load(),
            self.joined(),
            column.in_read()
        )
    }

    /// Sets the `assigned` columns in the rows that differ in one of the `tested` columns.
    fn update_differing(&self, tested: &[(usize, &ColumnMapping)], assigned: &[(usize, &ColumnMapping)]) -> String {
        if tested.is_empty() {
            return String::new();
        }
        let set = assigned.iter().map(assignment).join(", ") + &self.mapping.added.and_set_load();
        let joined = self.joined();
        let differs = tested.iter().map(|(i, c)| c.differs(&format!("w.c{i}"))).join(" OR ");
        format!("UPDATE t SET {set} FROM {joined} WHERE {differs};\nSET @updated = @updated + @@ROWCOUNT;\n")
    }

    /// Deletes the rows that differ, so that [`Self::insert_missing`] writes them anew. They count as updated, so
    /// `@inserted` starts below zero by their number.
    pub fn remove_differing(&self) -> String {
        let Some(outdated) = self.outdated_condition() else { return String::new() };
        format!(
            "{}DELETE t FROM {} WHERE {outdated};\nSET @updated = @@ROWCOUNT;\nSET @inserted = -@updated;\n",
            self.archive_outdated(),
            self.joined()
        )
    }

    /// Inserts the rows whose key is absent; with no key, all of them.
    pub fn insert_missing(&self) -> String {
        if self.mapping.key.is_empty() {
            return self.insert_all();
        }
        let table = self.mapping.target.quoted();
        self.insert(&format!(" WHERE NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {})", self.counterpart("t")))
    }

    pub fn insert_all(&self) -> String {
        self.insert("")
    }

    fn insert(&self, condition: &str) -> String {
        let mapping = self.mapping;
        let values = mapping.columns.iter().enumerate().map(|(i, c)| c.restore(&format!("w.c{i}"))).join(", ");
        let table = mapping.target.quoted();
        let columns = mapping.target_columns().join(", ");
        let (extra_columns, extra_values) = mapping.added.inserted();
        let insert = format!(
            "INSERT INTO {table} ({columns}{extra_columns}) SELECT {values}{extra_values} FROM {} AS w{condition};\n",
            self.name
        );
        keeping_identity(mapping, insert + "SET @inserted = @inserted + @@ROWCOUNT;\n")
    }

    /// Joins a work table of keys to the target rows whose keys have exactly the same spelling.
    fn listed_rows(&self) -> String {
        let spelt_alike = match self.differs() {
            Some(differs) => format!("CASE WHEN {differs} THEN 1 ELSE 0 END = 0"),
            None => "1 = 1".to_owned(),
        };
        let added = &self.mapping.added;
        let unmarked = if added.marks { added.and_unmarked() } else { String::new() };
        format!("{} WHERE {spelt_alike}{unmarked}", self.joined())
    }

    /// Deletes the listed rows, except those that another row references by one of `references`, since a cascade would
    /// delete that row too.
    pub fn delete_listed(&self, references: &[&ForeignKey]) -> String {
        let delete = |condition: &str| self.mapping.added.remove(&(self.listed_rows() + condition));
        if references.iter().all(|key| key.child != key.parent) {
            return delete(&and_unreferenced(references));
        }
        // The table references itself. If the listed rows are referenced only by each other, one statement deletes them
        // all, however long their chain is.
        let referenced_from_outside = |key: &&ForeignKey| {
            let unlisted = if key.child == key.parent {
                format!(" AND NOT EXISTS (SELECT 1 FROM {} AS w WHERE {})", self.name, self.counterpart("c"))
            } else {
                String::new()
            };
            format!("EXISTS (SELECT 1 FROM {} AS c WHERE {}{unlisted})", key.child.quoted(), key.joins("c", "t"))
        };
        format!(
            "IF EXISTS (SELECT 1 FROM {} AND ({})) BEGIN\n{}END ELSE BEGIN\n{}END;\n",
            self.listed_rows(),
            references.iter().map(referenced_from_outside).join(" OR "),
            delete(&and_unreferenced(references)),
            delete("")
        )
    }

    /// Fills the work table by parameters, which for a few keys saves the requests of a bulk load.
    pub fn insert_keys(&self, keys: &[Key], params: &mut Params) -> String {
        let mut row = |key: &Key| {
            self.mapping.columns.iter().zip(&key.0).map(|(c, value)| c.insert_value(value.clone(), params)).join(", ")
        };
        format!("INSERT INTO {} VALUES ({});\n", self.name, keys.iter().map(&mut row).join("), ("))
    }

    /// Reads the listed keys that the target still has.
    pub fn remaining(&self) -> String {
        format!("SELECT {} FROM {};\n", self.mapping.select_list(Side::Target), self.listed_rows())
    }

    /// The target rows in a slice that the work table lacks; with no key, the whole slice.
    fn absent(&self, slice: Option<&Slice>, params: &mut Params) -> String {
        let inside =
            slice.map_or_else(|| "1 = 1".to_owned(), |slice| slice.condition(self.mapping, Side::Target, params));
        let table = self.mapping.target.quoted();
        let added = &self.mapping.added;
        let from = format!("{table} AS t WHERE {inside}{}{}", added.and_owned("t"), added.and_unmarked());
        if self.mapping.key.is_empty() { from } else { format!("{from} AND {}", self.lacks_row()) }
    }

    /// This condition holds for a target row whose key the work table lacks.
    pub fn lacks_row(&self) -> String {
        format!("NOT EXISTS (SELECT 1 FROM {} AS w WHERE {})", self.name, self.same_key_in("t"))
    }

    pub fn count_absent(&self, slice: Option<&Slice>) -> Statement {
        let mut params = Params::default();
        let text = format!("SELECT COUNT_BIG(*) FROM {}", self.absent(slice, &mut params));
        self.mapping.added.statement(&text, params)
    }

    pub fn delete_absent(&self, slice: Option<&Slice>, references: &[&ForeignKey], params: &mut Params) -> String {
        self.mapping.added.remove(&(self.absent(slice, params) + &and_unreferenced(references)))
    }

    /// Counts the distinct rows of a keyless slice that the work table lacks.
    pub fn count_unlike(&self, slice: Option<&Slice>) -> Statement {
        let mut params = Params::default();
        let values = self.mapping.numbered_select_list(Side::Target);
        let target_rows = self.absent(slice, &mut params);
        let columns = self.columns().join(", ");
        let text = format!(
            "SELECT COUNT_BIG(*) FROM (SELECT {values} FROM {target_rows} EXCEPT SELECT {columns} FROM {}) AS a",
            self.name
        );
        self.mapping.added.statement(&text, params)
    }

    /// Reads the values of a foreign key that its parent table lacks. `columns` are the positions of those values in
    /// the work table.
    pub fn missing_parents(&self, key: &ForeignKey, columns: &[usize], limit: usize) -> String {
        let names = || columns.iter().map(|c| format!("w.c{c}"));
        let equal = |(&c, parent): (&usize, &ColumnName)| {
            format!("p.{} = {}", quote(parent), self.mapping.columns[c].restore(&format!("w.c{c}")))
        };
        format!(
            "SELECT DISTINCT TOP ({limit}) {} FROM {} AS w WHERE {} AND NOT EXISTS (SELECT 1 FROM {} AS p WHERE {})",
            names().join(", "),
            self.name,
            names().map(|name| format!("{name} IS NOT NULL")).join(" AND "),
            key.parent.quoted(),
            columns.iter().zip(&key.parent_columns).map(equal).join(" AND "),
        )
    }
}

/// Sets a column of `t` to the value at this position of `w`.
fn assignment((position, column): &(usize, &ColumnMapping)) -> String {
    format!("{} = {}", quote(&column.target.name), column.restore(&format!("w.c{position}")))
}

/// Continues a condition, so that it holds only for rows of `t` that no row references by these foreign keys.
fn and_unreferenced(references: &[&ForeignKey]) -> String {
    let no_child = |key: &&ForeignKey| {
        format!(" AND NOT EXISTS (SELECT 1 FROM {} AS c WHERE {})", key.child.quoted(), key.joins("c", "t"))
    };
    references.iter().map(no_child).join("")
}

pub fn delete_all(table: &ObjectName) -> String {
    format!("DELETE FROM {};\nSET @deleted = @deleted + @@ROWCOUNT;\n", table.quoted())
}

/// Deletes all rows that have the job's constants.
pub fn delete_own(mapping: &TableMapping) -> String {
    format!("DELETE t FROM {} AS t WHERE 1 = 1{};\n", mapping.target.quoted(), mapping.added.and_owned("t"))
}

/// Takes an intent lock on the table until the transaction ends. While another session holds one,
/// the server does not turn a writer's row locks into a table lock.
pub fn prevent_escalation(table: &ObjectName) -> String {
    format!("SELECT 1 FROM {} WITH (UPDLOCK, HOLDLOCK) WHERE 1 = 0;\n", table.quoted())
}
