//! One side of one table, for reading.

use std::{num::NonZeroUsize, sync::Arc};

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{
    Feed, Limit,
    pages::{FEW_LONG_ROWS, Pages, Paging},
    queue::QUEUE_BYTES,
};
use crate::{
    server::{Connection, Server},
    sql::{
        Key, KeyRange, Row, Side, Statement, TableMapping,
        read::{Read, Selection},
    },
};

#[derive(Clone)]
pub struct Reader {
    pub server: Server,
    pub mapping: Arc<TableMapping>,
    pub side: Side,
    /// The reads use snapshot isolation.
    pub snapshot: bool,
    pub takes_locks: bool,
    /// An index has the key's order. Without one, each read of a range scans and sorts the whole table.
    pub seeks: bool,
    /// On a link that keeps breaking, only small pages get through.
    pub max_page_rows: NonZeroUsize,
}

impl Reader {
    pub fn keys_only(&self) -> Self {
        self.with_mapping(self.mapping.keys_only())
    }

    pub fn with_marked_rows(&self) -> Self {
        self.with_mapping(self.mapping.with_marked_rows())
    }

    pub fn with_mapping(&self, mapping: TableMapping) -> Self {
        Self { mapping: Arc::new(mapping), ..self.clone() }
    }

    /// Says whether rows may be read before they are needed. On a link that keeps breaking they would be lost, and
    /// would use up the little that it carries.
    pub fn reads_ahead(&self) -> bool {
        self.max_page_rows == NonZeroUsize::MAX
    }

    fn queue_bytes(&self) -> usize {
        if self.reads_ahead() { QUEUE_BYTES } else { 1 }
    }

    pub fn read(&self) -> Read<'_> {
        Read::all(&self.mapping, self.side)
    }

    pub fn select(&self, selection: &Selection) -> Read<'_> {
        Read::of(&self.mapping, self.side, selection)
    }

    pub async fn connect(&self) -> Result<Connection> {
        let mut connection = self.server.connect().await?;
        connection.set_snapshot(self.snapshot).await?;
        Ok(connection)
    }

    pub async fn row(&self, statement: Statement) -> Result<Option<Row>> {
        Ok(self.connect().await?.maybe_row(statement).await?)
    }

    pub async fn records<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        Ok(self.connect().await?.records(statement).await?)
    }

    /// Says whether any row is selected.
    pub async fn has_rows(&self, selection: &Selection) -> Result<bool> {
        Ok(self.row(self.select(selection).any_row()).await?.is_some())
    }

    pub async fn key(&self, statement: Statement) -> Result<Option<Key>> {
        Ok(self.row(statement).await?.as_ref().map(Key::whole))
    }

    /// Finds the key that lies about `rows` rows into a range, by seeks alone. Returns `None` if the range has fewer.
    pub async fn key_after(&self, rows: u64, range: &KeyRange) -> Result<Option<Key>> {
        for depth in range.parts() {
            if let Some(key) = self.key(self.read().within_part(range, depth).nth_key(rows)).await? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    pub async fn count(&self, selection: &Selection) -> Result<u64> {
        self.count_in(selection, &KeyRange::default()).await
    }

    pub async fn count_in(&self, selection: &Selection, range: &KeyRange) -> Result<u64> {
        Ok(self.connect().await?.value(self.select(selection).within(range).count()).await?)
    }

    /// Feeds the rows of these queries, one after the other.
    pub fn queries(&self, statements: Vec<Statement>) -> Feed {
        let reader = self.clone();
        Feed::spawn(self.server.traffic(), self.queue_bytes(), |mut queue| async move {
            // A snapshot has one connection, which the consumer of a look-up may need too. So each result is received
            // whole, and the read never waits for the consumer.
            if reader.server.holds_snapshot() && !reader.mapping.key.is_empty() {
                queue.chunk_limit = usize::MAX;
            }
            for statement in &statements {
                queue.fill(&mut reader.connect().await?, statement, &[]).await?;
                queue.flush().await?;
            }
            Ok(())
        })
    }

    /// Feeds the selected rows of a range in key order; for a table with no key, in one read and no order.
    pub fn rows(&self, selection: &Selection, range: &KeyRange) -> Feed {
        if self.mapping.key.is_empty() {
            self.queries(vec![self.select(selection).rows()])
        } else if self.takes_locks && self.seeks && selection.indexed.is_some() {
            self.by_listed_keys(selection, range)
        } else {
            self.pages(selection, range)
        }
    }

    /// A locking read that looks rows up from an index may keep all its locks to its end, and 5,000 of
    /// them lock the table. So the keys come from the index alone, and their rows a few at a time.
    fn by_listed_keys(&self, selection: &Selection, range: &KeyRange) -> Feed {
        let reader = self.clone();
        let selection = selection.clone();
        let unfiltered = TableMapping { filter: None, ..self.mapping.keys_only() };
        let listed = Selection {
            condition: selection.indexed.clone(),
            params: selection.params.clone(),
            ..Selection::default()
        };
        let mut keys = self.with_mapping(unfiltered).pages(&listed, range);
        let batch_keys = Read::match_limit(self.mapping.key.len()).min(self.max_page_rows.get());
        let limit = Limit::of(batch_keys, usize::MAX);
        Feed::spawn(self.server.traffic(), self.queue_bytes(), move |mut queue| async move {
            queue.chunk_limit = 2 * QUEUE_BYTES;
            while keys.has_more().await? {
                let batch = keys.take(limit).await?.iter().map(Key::whole).collect::<Vec<_>>();
                let rows = reader.select(&selection).matching(&reader.mapping.key, &batch).page(limit.rows.get());
                queue.fill(&mut reader.connect().await?, &rows, &reader.mapping.key).await?;
                queue.flush().await?;
            }
            Ok(())
        })
    }

    fn pages(&self, selection: &Selection, range: &KeyRange) -> Feed {
        let paging = if self.server.holds_snapshot() {
            Paging::Whole { seeks: self.seeks }
        } else if !self.seeks {
            Paging::Sorted
        } else if self.side == Side::Source && !self.snapshot {
            Paging::Locking
        } else {
            Paging::Seeking
        };
        let reader = self.clone();
        let selection = selection.clone();
        let range = range.clone();
        Feed::spawn(self.server.traffic(), self.queue_bytes(), move |queue| async move {
            let page = |range: &KeyRange, depth, rows| reader.select(&selection).within_part(range, depth).page(rows);
            Pages { paging, mapping: &reader.mapping, max_rows: reader.max_page_rows.get() }
                .read(|| reader.connect(), range, page, queue)
                .await
        })
    }

    /// Feeds the selected rows whose `columns` have one of `values`.
    pub fn lookup(&self, selection: &Selection, columns: &[usize], values: &[Key]) -> Feed {
        let mut batch_values = Read::match_limit(columns.len()).min(self.max_page_rows.get());
        // In a snapshot each result is held in memory whole. See `queries`.
        if self.server.holds_snapshot() && self.mapping.has_long_values() {
            batch_values = batch_values.min(FEW_LONG_ROWS);
        }
        let batches = values.chunks(batch_values);
        self.queries(batches.map(|values| self.select(selection).matching(columns, values).rows()).collect())
    }

    pub fn rows_with_keys(&self, keys: &[Key]) -> Feed {
        self.lookup(&Selection::default(), &self.mapping.key, keys)
    }
}
