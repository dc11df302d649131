//! Loads the rows of a feed into a table, by a bulk-load stream.

use anyhow::Result;

use super::{Feed, Limit};
use crate::{
    server::{BulkTable, Connection},
    sql::{Key, Literal, Row, Statement, row_bytes},
};

/// Rows that are too long for the stream wait in memory, up to this size.
const SET_ASIDE_BYTES: usize = 4 << 20;

/// SQL Server allows 2,100 parameters in one request.
const MOST_PARAMETERS: usize = 2000;

/// Loads at most one batch, and returns the number of rows. Rows with a value too long for the stream are written by
/// the statement that `insert` makes. `on_row` is called with each row.
///
/// If the feed fails, the stream is dropped unfinished: finishing it would load the part.
pub(super) async fn load(
    connection: &mut Connection,
    table: &BulkTable<'_>,
    feed: &mut Feed,
    limit: Limit,
    insert: impl Fn(Vec<Key>) -> Statement,
    mut on_row: impl FnMut(&Row),
) -> Result<u64> {
    let mut rows = 0;
    let mut bytes = 0;
    let mut next = feed.next_within(limit, rows, bytes).await?;
    while next.is_some() {
        let mut long_rows = Vec::new();
        let mut long_bytes = 0;
        let most_long_rows = (MOST_PARAMETERS / table.width()).max(1);
        // Where all rows are long, no stream is opened at all.
        let mut stream = match &next {
            Some(row) if table.takes(row) => Some(connection.bulk(table).await?),
            _ => None,
        };
        while long_bytes < SET_ASIDE_BYTES
            && long_rows.len() < most_long_rows
            && let Some(row) = next.take_if(|row| stream.is_some() || !table.takes(row))
        {
            on_row(&row);
            let size = row_bytes(&row);
            rows += 1;
            bytes += size;
            match &mut stream {
                Some(stream) if table.takes(&row) => stream.send(row).await?,
                _ => {
                    long_bytes += size;
                    long_rows.push(Key(row.into_iter().map(Literal::from).collect()));
                }
            }
            next = feed.next_within(limit, rows, bytes).await?;
        }
        if let Some(stream) = stream {
            stream.finish().await?;
        }
        if !long_rows.is_empty() {
            connection.execute(insert(long_rows)).await?;
        }
    }
    Ok(rows as u64)
}
