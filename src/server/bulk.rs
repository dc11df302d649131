//! Bulk-load streams.

use tiberius::{BulkLoadRequest, SortOrder, SqlBulkCopyOption, TokenRow};
use tokio_util::compat::Compat;

use super::{Connection, Error, connection::Watch, login::MeteredSocket};
use crate::sql::{Row, Value};

#[derive(Debug, Clone, Copy, Default)]
pub struct BulkOptions {
    pub table_lock: bool,
    pub fire_triggers: bool,
}

/// Where a bulk load goes. All names are quoted already.
pub struct BulkTable<'a> {
    name: &'a str,
    columns: Vec<&'a str>,
    /// The columns by which the rows are sorted.
    order: Vec<(&'a str, SortOrder)>,
    options: BulkOptions,
    /// The values that every row gets in the last columns.
    added: &'a [Value],
    /// The server would store an empty text in these columns as NULL.
    lose_empty_text: Vec<usize>,
}

impl<'a> BulkTable<'a> {
    /// `sorted_by` lists the columns, by position, in whose ascending order the rows arrive.
    pub fn new(name: &'a str, columns: &'a [String], sorted_by: &[usize], options: BulkOptions) -> Self {
        let order = sorted_by.iter().map(|&c| (columns[c].as_str(), SortOrder::Ascending)).collect();
        Self {
            name,
            columns: columns.iter().map(String::as_str).collect(),
            order,
            options,
            added: &[],
            lose_empty_text: Vec::new(),
        }
    }

    /// Every row gets these values in the last columns.
    pub fn adding(self, added: &'a [Value]) -> Self {
        Self { added, ..self }
    }

    /// A row with an empty text in one of these columns, by position, stays out of the stream.
    pub fn losing_empty_text(self, columns: Vec<usize>) -> Self {
        Self { lose_empty_text: columns, ..self }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Says whether the stream can carry this row. The driver's bulk encoder refuses a value over 65,535 bytes.
    pub fn takes(&self, row: &Row) -> bool {
        let fits = |value: &Value| match value {
            // A text has no more UTF-16 units than UTF-8 bytes, so only a long text has to be counted.
            Value::String(Some(text)) => text.len() <= 0x7fff || text.encode_utf16().nth(0x7fff).is_none(),
            Value::Binary(Some(bytes)) => bytes.len() <= 0xffff,
            _ => true,
        };
        let is_empty = |&column: &usize| matches!(&row[column], Value::String(Some(text)) if text.is_empty());
        row.iter().all(fits) && !self.lose_empty_text.iter().any(is_empty)
    }
}

impl Connection {
    /// Starts a bulk load. If the load is dropped unfinished, nothing is loaded and the connection is closed.
    pub async fn bulk<'a>(&'a mut self, table: &'a BulkTable<'a>) -> Result<Bulk<'a>, Error> {
        use SqlBulkCopyOption::{CheckConstraints, FireTriggers, KeepIdentity, KeepNulls, TableLock};
        let mut options = KeepIdentity | KeepNulls | CheckConstraints;
        options.set(TableLock, table.options.table_lock);
        options.set(FireTriggers, table.options.fire_triggers);
        // This takes three requests: the driver asks for the columns, declares them, and then sends the rows.
        let (client, watch) = self.start(3)?;
        let request = watch
            .over(Box::pin(client.bulk_insert_with_options(table.name, &table.columns, options, &table.order)))
            .await?;
        Ok(Bulk { request, watch, added: table.added })
    }
}

pub struct Bulk<'a> {
    request: BulkLoadRequest<'a, Compat<MeteredSocket>>,
    watch: Watch<'a>,
    added: &'a [Value],
}

impl Bulk<'_> {
    pub async fn send(&mut self, row: Row) -> Result<(), Error> {
        let mut tokens = TokenRow::with_capacity(row.len() + self.added.len());
        for value in row {
            tokens.push(value);
        }
        for value in self.added {
            match value {
                // The text is borrowed, so that it is not copied for each row.
                Value::String(Some(text)) => tokens.push(tiberius::ColumnData::String(Some(text.as_ref().into()))),
                _ => tokens.push(value.clone()),
            }
        }
        self.watch.over(self.request.send(tokens)).await
    }

    /// Ends the load. The server reports its errors only here.
    pub async fn finish(self) -> Result<(), Error> {
        self.watch.over(self.request.finalize()).await?;
        *self.watch.mid_request = false;
        Ok(())
    }
}
