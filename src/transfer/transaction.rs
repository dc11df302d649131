//! Transactions that write to the target.

use itertools::Itertools;
use std::ops::AddAssign;

use anyhow::Result;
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

/// A statement that takes 5,000 locks is given a table lock, which would block reports. A row can
/// take two locks in one index, and its page another.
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
    /// Statements that go out with the commit, which saves a round trip.
    deferred: String,
    cleanup: String,
    counts: Counts,
}

impl TargetTransaction {
    pub async fn begin(target: &Server, work_tables: &[&WorkTable<'_>]) -> Result<Self> {
        Self::begin_with(target, "", work_tables).await
    }

    pub async fn begin_with(target: &Server, script: &str, work_tables: &[&WorkTable<'_>]) -> Result<Self> {
        let mut connection = target.connect().await?;
        connection.begin(&work_tables.iter().fold(script.to_owned(), |script, table| script + &table.create())).await?;
        let cleanup = work_tables.iter().map(|table| table.drop()).collect();
        Ok(Self { connection, deferred: String::new(), cleanup, counts: Counts::default() })
    }

    /// Inserts rows that the target is known not to have, up to the limit.
    /// Also returns how many those were, and the last key.
    pub async fn insert(
        target: &Server,
        script_before: &str,
        to: &Destination,
        feed: &mut Feed,
        limit: Limit,
        locking: Locking,
    ) -> Result<(Self, u64, Key)> {
        let mapping = &*to.mapping;
        if !to.takes_bulk() {
            let work = WorkTable::new(mapping, 0);
            let mut transaction = Self::begin_with(target, script_before, &[&work]).await?;
            let mut last = LastKey::default();
            let rows = transaction.stage_batch(&work, feed, limit, |row| last.note(row, &mapping.key)).await?;
            transaction.write(to, to.insert(&work)).await?;
            return Ok((transaction, rows, Key::whole(&last.0)));
        }
        let mut transaction = Self::begin_with(target, script_before, &[]).await?;
        let (added, values): (Vec<_>, Vec<_>) = mapping.added.values().unwrap_or_default().into_iter().unzip();
        let mut whole = mapping.clone();
        whole.columns.extend(added.into_iter().map(ColumnMapping::plain));
        let name = mapping.target.quoted();
        let columns = whole.target_columns();
        // The constants lead the target's key, and text among them sorts alike on any server, since it is all the same.
        let constants = (mapping.columns.len()..).take(mapping.added.constants.len());
        let sorted_by: Vec<_> = constants.chain(mapping.key.iter().copied()).filter(|_| to.clustered_by_key).collect();
        // Other jobs may be writing the table.
        let table_lock = locking == Locking::Table && mapping.added.constants.is_empty();
        let mut table =
            BulkTable::new(&name, &columns, &sorted_by, BulkOptions { table_lock, fire_triggers: to.fires_triggers })
                .adding(&values);
        if !transaction.connection.dialect().bulk_loads_empty_ntext() {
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
        let mut last = LastKey::default();
        let rows =
            bulk::load(&mut transaction.connection, &table, feed, limit, insert, |row| last.note(row, &mapping.key))
                .await?;
        transaction.counts.inserted = rows;
        Ok((transaction, rows, Key::whole(&last.0)))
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
        seen: impl FnMut(&Row),
    ) -> Result<u64> {
        let columns = work.columns();
        let table = BulkTable::new(work.name(), &columns, &[], BulkOptions { table_lock: true, fire_triggers: false });
        bulk::load(&mut self.connection, &table, feed, limit, |rows| work.insert_values(rows), seen).await
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn defer(&mut self, script: String) {
        self.deferred += &script;
    }

    /// Defers a destination's script, unless it has parameters, which the commit cannot take.
    pub async fn write(&mut self, to: &Destination, script: String) -> Result<()> {
        match to.mapping.added.statement(&script, Params::default()) {
            plain if plain.params.is_empty() => self.defer(plain.text),
            statement => _ = self.count(statement).await?,
        }
        Ok(())
    }

    /// Runs a destination's script now, and returns what it changed.
    pub async fn run(&mut self, to: &Destination, script: &str, params: Params) -> Result<Counts> {
        self.count(to.mapping.added.statement(script, params)).await
    }

    async fn count(&mut self, script: Statement) -> Result<Counts> {
        let counts = self.connection.record(Statement { text: write::counted(&script.text), ..script }).await?;
        self.counts += counts;
        Ok(counts)
    }

    /// Runs what was deferred.
    pub async fn flush(&mut self) -> Result<()> {
        let script = std::mem::take(&mut self.deferred);
        if !script.is_empty() {
            self.count(script.into()).await?;
        }
        Ok(())
    }

    /// Commits if `fence` passes, and returns all that the transaction changed.
    pub async fn commit(mut self, fence: &str) -> Result<Counts> {
        let script = format!("{}{fence}{}", self.deferred, self.cleanup);
        if self.deferred.is_empty() {
            self.connection.commit(&script).await?;
        } else {
            self.counts += self.connection.commit(&write::counted(&script)).await?.records()?.pop().unwrap_or_default();
        }
        Ok(self.counts)
    }
}

/// The key cells of the latest row, kept without allocating for each.
#[derive(Default)]
struct LastKey(Vec<Value>);

impl LastKey {
    fn note(&mut self, row: &Row, key: &[usize]) {
        self.0.clear();
        self.0.extend(key.iter().map(|&c| row[c].clone()));
    }
}
