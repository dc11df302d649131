//! Reads a key range in key order, a page at a time.

use anyhow::Result;

use super::queue::{QUEUE_BYTES, Queue};
use crate::{
    server::Connection,
    sql::{Key, KeyRange, Statement, TableMapping},
};

/// A page of this size keeps each read of the source short.
pub const PAGE_ROWS: u64 = 50_000;
const FIRST_LOCKING_PAGE_ROWS: u64 = 4_000;
/// Rows with long values are read this many at a time, until their size is known.
pub(super) const FEW_LONG_ROWS: usize = 16;
/// This is large enough for all rows to come in one page, for a table that each page would have to scan.
const SINGLE_PAGE_ROWS: u64 = 2_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Paging {
    /// Each page is a seek that blocks nobody.
    Seeking,
    /// If a read that takes locks had to wait for our writer, the source's users would wait too. So its pages are small
    /// enough to be received whole.
    Locking,
    /// No index has the key's order, so all rows come in one sorted read.
    Sorted,
    /// All reads share one connection, so each page is taken in whole before it is handed on.
    Whole { seeks: bool },
}

pub(super) struct Pages<'a> {
    pub paging: Paging,
    pub mapping: &'a TableMapping,
    pub max_rows: usize,
}

impl Pages<'_> {
    /// `page` makes the statement for one page. It gets the rest of the range, the depth of the part to read (see
    /// [`KeyRange::parts`]), and the number of rows.
    pub async fn read<F: Future<Output = Result<Connection>>>(
        self,
        connect: impl Fn() -> F,
        mut range: KeyRange,
        page: impl Fn(&KeyRange, usize, usize) -> Statement,
        mut queue: Queue,
    ) -> Result<()> {
        let key = &self.mapping.key;
        match self.paging {
            Paging::Seeking | Paging::Sorted => {}
            Paging::Locking => queue.chunk_limit = 2 * QUEUE_BYTES,
            Paging::Whole { .. } => queue.chunk_limit = usize::MAX,
        }
        let mut page_rows = self.first_page_rows();
        let mut parts = range.parts();
        while let Some(depth) = parts.next() {
            let asked = if self.paging == Paging::Sorted { page_rows } else { page_rows.min(self.max_rows as u64) };
            let received = queue.fill(&mut connect().await?, &page(&range, depth, asked as usize), key).await?;
            if received == asked {
                range.advance(Key::of(queue.chunk.last().expect("a page has rows"), key))?;
                parts = range.parts();
                page_rows = self.next_page_rows(page_rows, &queue);
            }
            queue.flush().await?;
        }
        Ok(())
    }

    fn first_page_rows(&self) -> u64 {
        match self.paging {
            Paging::Seeking => PAGE_ROWS,
            Paging::Sorted => SINGLE_PAGE_ROWS,
            Paging::Whole { .. } if self.mapping.has_long_values() => FEW_LONG_ROWS as u64,
            Paging::Locking | Paging::Whole { .. } => FIRST_LOCKING_PAGE_ROWS,
        }
    }

    /// Pages that have to fit in memory are sized by the average of the rows that `queue` has had so far.
    fn next_page_rows(&self, page_rows: u64, queue: &Queue) -> u64 {
        let page_bytes = match self.paging {
            Paging::Seeking | Paging::Sorted => return page_rows,
            Paging::Locking => QUEUE_BYTES * 3 / 2,
            Paging::Whole { seeks: true } => QUEUE_BYTES * 4,
            Paging::Whole { seeks: false } => QUEUE_BYTES * 16,
        };
        let most = match self.paging {
            Paging::Whole { seeks: false } if self.mapping.has_long_values() => page_rows * 16,
            Paging::Whole { seeks: false } => page_rows * 256,
            _ => PAGE_ROWS.min(page_rows * 16),
        };
        let fitting = page_bytes as u64 * queue.rows / queue.bytes;
        // The sizes are powers of two, so that the server caches few plans.
        1 << fitting.clamp(1, most).ilog2()
    }
}
