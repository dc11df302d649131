//! A table with no key is a bag of rows. A row's hash stands for its key, and a count says how often it is there.

use itertools::Itertools;

use super::{
    RowHash,
    read::{Read, Selection},
    write::WorkTable,
};
use crate::sql::model::{ColumnDef, ColumnMapping, KeyRange, Params, Side, SqlType, Statement, TableMapping};

/// A query selects buckets by a parameter with one character for each. With more than this, that parameter would be a
/// (max) value.
const MOST_BUCKETS: u64 = 4000;

/// How the rows of a bag are shared out by their hashes.
#[derive(Debug, Clone, Copy)]
pub struct Buckets {
    pub hash: RowHash,
    count: usize,
}

impl Buckets {
    /// Chooses the number of buckets. A bucket that differs is read whole, so each should have few rows. But every run
    /// fetches the sum of each bucket, so there should not be too many.
    pub fn of(mapping: &TableMapping, hash: RowHash, rows: u64) -> Self {
        let wanted = if mapping.has_long_values() { rows } else { rows / 64 };
        Self { hash, count: wanted.next_power_of_two().min(MOST_BUCKETS) as usize }
    }

    pub fn all(self) -> Vec<usize> {
        (0..self.count).collect()
    }

    /// Returns the bucket of a hash. This has to agree with [`Self::in_sql`].
    pub fn of_hash(self, hash: i64) -> usize {
        (hash % self.count as i64).unsigned_abs() as usize
    }

    fn in_sql(self) -> String {
        format!("ABS(hash % {})", self.count)
    }

    /// Writes a WHERE clause, unless all buckets are wanted.
    fn where_clause(self, wanted: &[usize], params: &mut Params) -> String {
        if wanted.len() == self.count {
            return String::new();
        }
        let mut mask = vec!['0'; self.count];
        for &bucket in wanted {
            mask[bucket] = '1';
        }
        format!(
            " WHERE SUBSTRING({}, CAST({} AS int) + 1, 1) = N'1'",
            params.bind(String::from_iter(mask)),
            self.in_sql()
        )
    }
}

impl Selection {
    /// The rows whose value in one column lies in a range. Those with NULL belong to the first range.
    pub fn between(mapping: &TableMapping, side: Side, column: usize, range: &KeyRange) -> Self {
        let mapped = &mapping.columns[column];
        let mut params = Params::default();
        let name = mapped.column(side).in_read();
        let after = range.after.as_ref().map(|key| mapped.param(side, &key.0[0], &mut params));
        let through = range.through.as_ref().map(|key| mapped.param(side, &key.0[0], &mut params));
        let condition = match (after, through) {
            (None, None) => None,
            (None, Some(through)) => Some(format!("{name} IS NULL OR {name} <= {through}")),
            (Some(after), None) => Some(format!("{name} > {after}")),
            (Some(after), Some(through)) => Some(format!("{name} > {after} AND {name} <= {through}")),
        };
        Self { condition, params, ..Self::default() }
    }
}

impl Read<'_> {
    /// Writes a FROM clause whose rows have `columns` and `hash`. `columns` is empty, or ends with a comma. The TOP
    /// makes the server compute each hash only once.
    fn hashed(&self, hash: RowHash, columns: &str) -> String {
        format!(
            "FROM (SELECT TOP ({}) {columns}{} AS hash {}) AS a",
            i64::MAX,
            hash.of_row(self.mapping, self.side),
            self.table_and_where()
        )
    }

    /// Reads each bucket's number, rows and sum.
    pub fn bucket_sums(self, buckets: Buckets) -> Statement {
        let bucket = buckets.in_sql();
        let total = buckets.hash.total();
        let from = self.hashed(buckets.hash, "");
        self.finish(format!(
            "SELECT bucket, COUNT_BIG(*) AS row_count, CAST({total} AS nvarchar(40)) AS total, 0 AS bytes \
             FROM (SELECT {bucket} AS bucket, hash {from}) AS b GROUP BY bucket"
        ))
    }

    /// Reads each hash in these buckets, and how many rows have it.
    pub fn counted_hashes(mut self, buckets: Buckets, wanted: &[usize]) -> Statement {
        let from = self.hashed(buckets.hash, "");
        let only = buckets.where_clause(wanted, &mut self.selection.params);
        self.finish(format!("SELECT hash, COUNT_BIG(*) {from}{only} GROUP BY hash"))
    }

    /// Reads the rows in these buckets, each with its hash as its last column.
    pub fn rows_with_hashes(mut self, buckets: Buckets, wanted: &[usize], is_by_bucket: bool) -> Statement {
        let columns = self.mapping.columns.iter().enumerate();
        let named = columns.map(|(i, c)| format!("{} AS c{i}, ", c.read(self.side))).join("");
        let names = (0..self.mapping.columns.len()).map(|i| format!("c{i}, ")).join("");
        let from = self.hashed(buckets.hash, &named);
        let only = buckets.where_clause(wanted, &mut self.selection.params);
        let order = if is_by_bucket { format!(" ORDER BY {}", buckets.in_sql()) } else { String::new() };
        self.finish(format!("SELECT {names}hash {from}{only}{order}"))
    }
}

impl TableMapping {
    /// The columns of a work table that lists hashes, each with how many of its rows are to stay.
    pub fn of_surplus() -> Self {
        let columns = ["hash", "staying"].map(|name| ColumnMapping::plain(&ColumnDef::not_null(name, SqlType::BigInt)));
        Self { columns: columns.into(), key: vec![0], ..Self::default() }
    }
}

/// What becomes of the rows that have a surplus hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duplicates {
    AllGo,
    SomeStay,
}

impl WorkTable<'_> {
    /// Deletes the selected rows that have a hash in `surplus`. Nothing tells one duplicate from another, so all of
    /// them are deleted. The ones that are to stay are first copied into this work table, from which the insert that
    /// has to follow writes them anew.
    pub fn delete_surplus(
        &self,
        surplus: &WorkTable,
        hash: RowHash,
        within: &Selection,
        duplicates: Duplicates,
    ) -> String {
        let mapping = self.mapping;
        let table = self.mapping.target.quoted();
        let listed = surplus.name();
        let hash = hash.of_row(mapping, Side::Target);
        let own = format!("({}){}", within.condition.as_deref().unwrap_or("1 = 1"), mapping.added.and_owned("t"));
        let mut script = String::new();
        if duplicates == Duplicates::SomeStay {
            let named = mapping.numbered_select_list(Side::Target);
            let work = self.name();
            let names = self.columns().join(", ");
            // In `surplus`, c0 is the hash and c1 the number of rows that stay. Those rows count as neither deleted nor
            // inserted, so both counts start below zero.
            script = format!(
                "INSERT INTO {work} ({names}) SELECT {names} FROM (SELECT {named}, w.c1 AS staying, ROW_NUMBER() OVER (PARTITION BY w.c0 ORDER BY w.c0) AS n \
                 FROM {table} AS t JOIN {listed} AS w ON w.c0 = {hash} WHERE w.c1 > 0 AND {own}) AS a WHERE n <= staying;\n\
                 SET @deleted = @deleted - @@ROWCOUNT;\nSET @inserted = @deleted;\n"
            );
        }
        script + &mapping.added.remove(&format!("{table} AS t WHERE {own} AND {hash} IN (SELECT c0 FROM {listed})"))
    }
}
