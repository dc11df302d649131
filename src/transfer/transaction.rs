//! Transactions that write to the target.

use std::ops::AddAssign;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;

use super::{Feed, Limit, bulk};
use crate::{
    server::{BulkOptions, BulkTable, Connection, Server},
    shape::Destination,
    sql::{
        ColumnMapping, Key, Params, Row, Size, SqlType, Statement, Value,
        write::{self, WorkTable},
    },
};

/// This many rows may be written in one transaction to a table that has readers. A statement that takes 5,000 locks is
/// given a table lock, which would block reports. A row can take two locks in one index, and its page another.
pub const MAX_LIVE_ROWS: usize = 2_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

/// What a bulk load locks in its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    Rows,
    /// This allows minimal logging. A table that has constants is never locked whole.
    Table,
}

/// An open transaction. Dropping it rolls back.
pub struct TargetTransaction {
    pub connection: Connection,
    /// These statements are sent with the commit, which saves a round trip.
    deferred: String,
    /// These statements drop the work tables.
    cleanup: String,
    counts: Counts,
}

impl TargetTransaction {
    pub async fn begin(target: &Server, work_tables: &[&WorkTable<'_>]) -> Result<Self> {
        Self::begin_with(target, "", work_tables).await
    }

    /// Begins a transaction, runs `script` in it, and creates the work tables, all in one request.
    pub async fn begin_with(target: &Server, script: &str, work_tables: &[&WorkTable<'_>]) -> Result<Self> {
        let mut connection = target.connect().await?;
        let creation: String = work_tables.iter().map(|table| table.create()).collect();
        connection.begin(&format!("{script}{creation}")).await?;
        let cleanup = work_tables.iter().map(|table| table.drop()).collect();
        Ok(Self { connection, deferred: String::new(), cleanup, counts: Counts::default() })
    }

    /// Begins a transaction, and inserts one batch of rows that the target is known not to have. Returns the open
    /// transaction, the number of rows, and the last row's key.
    pub async fn insert(
        target: &Server,
        script_before: &str,
        to: &Destination,
        feed: &mut Feed,
        limit: Limit,
        locking: Locking,
    ) -> Result<(Self, u64, Key)> {
        let mapping = &*to.mapping;
        let mut last = LastKey::default();
        let note_key = |row: &Row| last.note(row, &mapping.key);
        let mut transaction;
        let rows;
        if to.takes_bulk() {
            transaction = Self::begin_with(target, script_before, &[]).await?;
            rows = transaction.load_directly(to, feed, limit, locking, note_key).await?;
        } else {
            let work = WorkTable::new(mapping, 0);
            transaction = Self::begin_with(target, script_before, &[&work]).await?;
            rows = transaction.stage_batch(&work, feed, limit, note_key).await?;
            transaction.write(to, to.insert(&work)).await?;
        }
        Ok((transaction, rows, Key::whole(&last.0)))
    }

    /// Bulk-loads one batch straight into the target, and returns the number of rows.
    async fn load_directly(
        &mut self,
        to: &Destination,
        feed: &mut Feed,
        limit: Limit,
        locking: Locking,
        on_row: impl FnMut(&Row),
    ) -> Result<u64> {
        let mapping = &*to.mapping;
        let (added, values): (Vec<_>, Vec<_>) = mapping.added.bulk_values().unwrap_or_default().into_iter().unzip();
        let mut whole = mapping.clone();
        whole.columns.extend(added.into_iter().map(ColumnMapping::plain));
        let name = mapping.target.quoted();
        let columns = whole.target_columns();
        // The constants lead the target's key. Each has one value in all rows, so their collation cannot affect the
        // order.
        let constants = (mapping.columns.len()..).take(mapping.added.constants.len());
        let sorted_by: Vec<_> =
            if to.clustered_by_key { constants.chain(mapping.key.iter().copied()).collect() } else { Vec::new() };
        // Other jobs may be writing a table that has constants.
        let table_lock = locking == Locking::Table && mapping.added.constants.is_empty();
        let mut table =
            BulkTable::new(&name, &columns, &sorted_by, BulkOptions { table_lock, fire_triggers: to.fires_triggers })
                .adding(&values);
        if !self.connection.dialect().bulk_loads_empty_ntext() {
            let ntext = mapping.columns.iter().positions(|column| column.target.ty == SqlType::NChar(Size::Legacy));
            table = table.losing_empty_text(ntext.collect());
        }
        let insert = |mut rows: Vec<Key>| {
            for row in &mut rows {
                row.0.extend(values.iter().map(Into::into));
            }
            let mut insert = write::insert_rows(&whole, rows);
            insert.text = to.with_triggers_disabled(&insert.text);
            insert
        };
        let rows = bulk::load(&mut self.connection, &table, feed, limit, insert, on_row).await?;
        self.counts.inserted = rows;
        Ok(rows)
    }

    /// Fills a work table, and returns the number of rows.
    pub async fn stage(&mut self, work: &WorkTable<'_>, feed: &mut Feed) -> Result<u64> {
        self.stage_batch(work, feed, Limit::NONE, |_| ()).await
    }

    async fn stage_batch(
        &mut self,
        work: &WorkTable<'_>,
        feed: &mut Feed,
        limit: Limit,
        on_row: impl FnMut(&Row),
    ) -> Result<u64> {
        let columns = work.columns();
        let table = BulkTable::new(work.name(), &columns, &[], BulkOptions { table_lock: true, fire_triggers: false });
        bulk::load(&mut self.connection, &table, feed, limit, |rows| work.insert_values(rows), on_row).await
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn defer(&mut self, script: String) {
        self.deferred += &script;
    }

    /// Defers a destination's script, unless it has parameters, which the commit cannot take.
    pub async fn write(&mut self, to: &Destination, script: String) -> Result<()> {
        let statement = to.mapping.added.statement(&script, Params::default());
        if statement.params.is_empty() {
            self.defer(statement.text);
        } else {
            self.run_counted(statement).await?;
        }
        Ok(())
    }

    /// Runs a destination's script now, and returns what it changed.
    pub async fn run(&mut self, to: &Destination, script: &str, params: Params) -> Result<Counts> {
        self.run_counted(to.mapping.added.statement(script, params)).await
    }

    async fn run_counted(&mut self, script: Statement) -> Result<Counts> {
        let counts = self.connection.record(Statement { text: write::counted(&script.text), ..script }).await?;
        self.counts += counts;
        Ok(counts)
    }

    /// Runs what was deferred.
    pub async fn flush(&mut self) -> Result<()> {
        let script = std::mem::take(&mut self.deferred);
        if !script.is_empty() {
            self.run_counted(script.into()).await?;
        }
        Ok(())
    }

    /// Runs what was deferred, and commits unless the statements of `fence` throw. Returns all that the transaction
    /// changed.
    pub async fn commit(mut self, fence: &str) -> Result<Counts> {
        let script = format!("{}{fence}{}", self.deferred, self.cleanup);
        if self.deferred.is_empty() {
            self.connection.commit(&script).await?;
        } else {
            let result = self.connection.commit(&write::counted(&script)).await?;
            self.counts += result.records()?.pop().unwrap_or_default();
        }
        Ok(self.counts)
    }
}

/// The key values of the latest row. One vector serves for all rows, to save an allocation for each.
#[derive(Default)]
struct LastKey(Vec<Value>);

impl LastKey {
    fn note(&mut self, row: &Row, key: &[usize]) {
        self.0.clear();
        self.0.extend(key.iter().map(|&c| row[c].clone()));
    }
}
