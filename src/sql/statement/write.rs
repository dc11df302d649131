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

fn keeping_identity(mapping: &TableMapping, script: String) -> String {
    let table = mapping.target.quoted();
    match mapping.has_identity() {
        true => format!("SET IDENTITY_INSERT {table} ON;\n{script}SET IDENTITY_INSERT {table} OFF;\n"),
        false => script,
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

/// For fewer rows, any server seeks each key.
const BOUNDED_ROWS: usize = 200;

/// Returns the column's size in an index, if the work table can hold it just as the target does.
fn key_bytes(column: &ColumnMapping) -> Option<u32> {
    if column.is_direct() { column.wire.key_bytes() } else { None }
}

/// A `#temp` table that holds rows of one mapping in their wire types.
pub struct WorkTable<'a> {
    pub mapping: &'a TableMapping,
    name: String,
    /// Its statements name the range of its keys. See [`Self::for_batch`].
    is_bounded: bool,
}

impl<'a> WorkTable<'a> {
    /// `number` tells apart the work tables of one transaction.
    pub fn new(mapping: &'a TableMapping, number: usize) -> Self {
        Self { mapping, name: format!("#work{number}"), is_bounded: false }
    }

    /// A work table for so many rows. If they are many, its statements tell the server between which keys they lie, so that
    /// no plan reads more of the target than that. A script then has to begin with [`Self::bounds`].
    pub fn for_batch(mapping: &'a TableMapping, rows: usize) -> Self {
        let can_be_bounded = mapping.key_columns().next().is_some_and(|first| key_bytes(first).is_some());
        Self { is_bounded: rows >= BOUNDED_ROWS && can_be_bounded, ..Self::new(mapping, 0) }
    }

    /// The bounds come from the work table, so they hold in the target's own order, whatever that of the source is.
    pub fn bounds(&self) -> String {
        let Some(&first) = self.mapping.key.first().filter(|_| self.is_bounded) else { return String::new() };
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
        let keyed = self.is_keyed();
        let column = |(i, c): (usize, &ColumnMapping)| {
            let collation = c.target.collation.clone().filter(|_| c.wire.is_text());
            let nullable = !(keyed && mapping.key.contains(&i));
            ColumnDef { name: format!("c{i}").into(), ty: c.wire.clone(), collation, nullable, identity: false }
                .declaration()
        };
        let key = keyed.then(|| format!("PRIMARY KEY ({})", mapping.key.iter().map(|c| format!("c{c}")).join(", ")));
        format!(
            "CREATE TABLE {} ({});\n",
            self.name,
            mapping.columns.iter().enumerate().map(column).chain(key).join(", ")
        )
    }

    pub fn drop(&self) -> String {
        format!("DROP TABLE {};\n", self.name)
    }

    /// Inserts rows by parameters, for values that a bulk load cannot take.
    pub fn insert_values(&self, rows: Vec<Key>) -> Statement {
        insert_values(self.mapping, &self.name, &self.columns(), rows)
    }

    /// This holds for the job's row of `alias` that has the key of `w`.
    fn counterpart(&self, alias: &str) -> String {
        let first = self.mapping.key_columns().next().filter(|_| self.is_bounded);
        let within = first.map(|column| format!(" AND {alias}.{} BETWEEN @low AND @high", quote(&column.target.name)));
        self.same_key_in(alias) + &self.mapping.added.and_owned(alias) + &within.unwrap_or_default()
    }

    fn same_key_in(&self, alias: &str) -> String {
        let equal = |&i: &usize| {
            let column = &self.mapping.columns[i];
            format!("{alias}.{} = {}", quote(&column.target.name), column.restore(&format!("w.c{i}")))
        };
        self.mapping.key.iter().map(equal).join(" AND ")
    }

    /// Columns that can differ between two rows with the same key.
    fn changeable(&self) -> impl Iterator<Item = (usize, &ColumnMapping)> {
        let columns = self.mapping.columns.iter().enumerate();
        columns.filter(|(i, c)| !self.mapping.key.contains(i) || c.target.ty.compares_loosely())
    }

    fn differs(&self) -> Option<String> {
        Some(self.changeable().map(|(i, c)| c.differs(&format!("w.c{i}"))).join(" OR ")).filter(|any| !any.is_empty())
    }

    fn joined(&self) -> String {
        format!("{} AS t JOIN {} AS w ON {}", self.mapping.target.quoted(), self.name, self.counterpart("t"))
    }

    /// This holds for a row that an upsert has to write: it differs, or is marked as deleted.
    fn is_outdated(&self) -> Option<String> {
        let marked = self.mapping.added.deleted_column.iter().map(|column| format!("{} IS NOT NULL", column.in_read()));
        Some(marked.chain(self.differs()).join(" OR ")).filter(|any| !any.is_empty())
    }

    fn archive_outdated(&self) -> String {
        let archive = |outdated| self.mapping.added.archive(&format!("{} WHERE {outdated}", self.joined()), "update");
        self.is_outdated().map(archive).unwrap_or_default()
    }

    /// Deletes the rows whose identity outside the key differs, since no `UPDATE` can change that. The
    /// insert that follows writes them anew. It fails if a row is referenced, or `may_delete` is false.
    pub fn remove_other_identities(&self, references: &[ForeignKey], may_delete: bool) -> String {
        let Some((i, identity)) = self.changeable().find(|(_, c)| c.target.identity) else { return String::new() };
        let rows = format!("{} WHERE ({})", self.joined(), identity.differs(&format!("w.c{i}")));
        let referenced = |key: &ForeignKey| {
            format!("EXISTS (SELECT 1 FROM {} AS c WHERE {})", key.child.quoted(), key.joins("c", "t"))
        };
        let (stuck, why) = match may_delete {
            true => (
                references.iter().map(referenced).chain(["1 = 0".to_owned()]).join(" OR "),
                "another table references the row",
            ),
            false => ("1 = 1".to_owned(), "the row may not be deleted to be written anew"),
        };
        let key = self.mapping.key_columns().map(|c| c.as_text(Side::Target, Size::Var(200))).join(", N', ', ");
        let column = text_literal(&format!(
            "the identity column {} has another value in the source at the key ",
            identity.target.name
        ));
        format!(
            "DECLARE @identity nvarchar(2000) = (SELECT TOP (1) REPLACE(CONCAT({column}, {key}, N'; it cannot be updated, and {why}; \
             make it the key, or add it to exclude_columns'), N'%', N'%%') FROM {rows} AND ({stuck}));
             IF @identity IS NOT NULL THROW {IDENTITY_DIFFERS}, @identity, 1;
             {}DELETE t FROM {rows};\n",
            self.mapping.added.archive(&rows, "update")
        )
    }

    /// Rewrites the rows that differ, and brings back those that are marked as deleted.
    pub fn update(&self) -> String {
        let mut script = self.archive_outdated();
        let added = &self.mapping.added;
        let joined = self.joined();
        let assignment =
            |(i, c): &(usize, &ColumnMapping)| format!("{} = {}", quote(&c.target.name), c.restore(&format!("w.c{i}")));
        let assignable = self.changeable().filter(|(_, c)| !c.target.identity).collect_vec();
        if let Some(column) = &added.deleted_column {
            let set = assignable.iter().map(assignment).chain([format!("{} = NULL", quote(&column.name))]).join(", ");
            script += &format!(
                "UPDATE t SET {set}{} FROM {joined} WHERE {} IS NOT NULL;\nSET @inserted = @inserted + @@ROWCOUNT;\n",
                added.and_set_load(),
                column.in_read()
            );
        }
        // Assigning a key sets off its foreign keys, so only rows whose key is respelt get that.
        let (keys, values): (Vec<_>, Vec<_>) =
            assignable.iter().copied().partition(|(i, _)| self.mapping.key.contains(i));
        for (tested, assigned) in [(&keys, &assignable), (&values, &values)] {
            if !tested.is_empty() {
                let set = assigned.iter().map(assignment).join(", ") + &added.and_set_load();
                let differs = tested.iter().map(|(i, c)| c.differs(&format!("w.c{i}"))).join(" OR ");
                script += &format!(
                    "UPDATE t SET {set} FROM {joined} WHERE {differs};\nSET @updated = @updated + @@ROWCOUNT;\n"
                );
            }
        }
        script
    }

    /// Deletes the rows that differ, so that [`Self::insert_missing`] writes them anew.
    pub fn remove_differing(&self) -> String {
        self.is_outdated().map_or_else(String::new, |outdated| {
            format!(
                "{}DELETE t FROM {} WHERE {outdated};\nSET @updated = @@ROWCOUNT;\nSET @inserted = -@updated;\n",
                self.archive_outdated(),
                self.joined()
            )
        })
    }

    /// Inserts the rows whose key is absent; with no key, all of them.
    pub fn insert_missing(&self) -> String {
        let absent = format!(
            " WHERE NOT EXISTS (SELECT 1 FROM {} AS t WHERE {})",
            self.mapping.target.quoted(),
            self.counterpart("t")
        );
        self.insert(if self.mapping.key.is_empty() { "" } else { &absent })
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

    /// Joins a work table of keys to the target rows whose key is spelt exactly so.
    fn listed(&self) -> String {
        let respelt = self.differs().map(|differs| format!("CASE WHEN {differs} THEN 1 ELSE 0 END = 0"));
        format!(
            "{} WHERE {}{}",
            self.joined(),
            respelt.as_deref().unwrap_or("1 = 1"),
            if self.mapping.added.marks { self.mapping.added.and_unmarked() } else { String::new() }
        )
    }

    /// Deletes the listed rows, but none that `references` point at: a cascade would take more.
    pub fn delete_listed(&self, references: &[&ForeignKey]) -> String {
        let delete = |condition: &str| self.mapping.added.remove(&(self.listed() + condition));
        if references.iter().all(|key| key.child != key.parent) {
            return delete(&unreferenced(references));
        }
        // Rows that only reference each other go in one statement, however long their chain.
        let from_outside = |key: &&ForeignKey| {
            let unlisted =
                format!(" AND NOT EXISTS (SELECT 1 FROM {} AS w WHERE {})", self.name, self.counterpart("c"));
            let unlisted = if key.child == key.parent { unlisted.as_str() } else { "" };
            format!("EXISTS (SELECT 1 FROM {} AS c WHERE {}{unlisted})", key.child.quoted(), key.joins("c", "t"))
        };
        format!(
            "IF EXISTS (SELECT 1 FROM {} AND ({})) BEGIN\n{}END ELSE BEGIN\n{}END;\n",
            self.listed(),
            references.iter().map(from_outside).join(" OR "),
            delete(&unreferenced(references)),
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

    /// The listed keys that the target still has.
    pub fn remaining(&self) -> String {
        format!("SELECT {} FROM {};\n", self.mapping.select_list(Side::Target), self.listed())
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
        self.mapping.added.remove(&(self.absent(slice, params) + &unreferenced(references)))
    }

    /// Counts the distinct rows of a keyless slice that the work table lacks.
    pub fn count_unlike(&self, slice: Option<&Slice>) -> Statement {
        let mut params = Params::default();
        let values = self
            .mapping
            .columns
            .iter()
            .enumerate()
            .map(|(i, c)| format!("{} AS c{i}", c.read(Side::Target)))
            .join(", ");
        let held = self.absent(slice, &mut params);
        let columns = self.columns().join(", ");
        let text = format!(
            "SELECT COUNT_BIG(*) FROM (SELECT {values} FROM {held} EXCEPT SELECT {columns} FROM {}) AS a",
            self.name
        );
        self.mapping.added.statement(&text, params)
    }

    /// Values of a foreign key, at `columns` in the work table, that its parent lacks.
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

fn unreferenced(references: &[&ForeignKey]) -> String {
    let none = |key: &&ForeignKey| {
        format!(" AND NOT EXISTS (SELECT 1 FROM {} AS c WHERE {})", key.child.quoted(), key.joins("c", "t"))
    };
    references.iter().map(none).join("")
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
