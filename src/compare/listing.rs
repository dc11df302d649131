//! Lists the rows of one range on both sides, and finds those that differ.
//!
//! The servers do all the sorting: a stretch of source rows is held in memory, and the target is
//! asked for the same key range. The client only tests values for equality.

use std::collections::HashMap;

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    sql::{Key, KeyRange, Row, TableMapping, read::Selection},
    transfer::{ChangedRow, Feed, Limit, Reader},
};

const STRETCH_ROWS: usize = 25_000;
const STRETCH_BYTES: usize = 4 << 20;
/// One read of the target may return this many more rows than the source's stretch has.
const EXTRA_ROWS: usize = 4_000;

#[derive(Debug, Default)]
pub struct Differences {
    pub changes: Vec<ChangedRow>,
    /// Only the target has these rows. Each holds just the key columns.
    pub extra: Vec<Row>,
    /// All differences up to this key have now been returned. It is `None` within a stretch, and at the end of the
    /// range.
    pub through: Option<Key>,
}

pub struct Listing {
    source: Feed,
    target: Reader,
    in_target: Selection,
    deadline: Option<Instant>,
    /// This is what is left of the range.
    range: KeyRange,
    stretch: Option<Stretch>,
    ended: bool,
    /// This counts the source's rows that have been read.
    pub compared: u64,
}

/// Consecutive rows of the source, held in memory.
struct Stretch {
    /// A row is taken out once the target has shown it equal.
    rows: Vec<Option<ChangedRow>>,
    /// This is the place in `rows` at which the target's next row is expected.
    next: usize,
    /// This has the place of each key in `rows`. It is made only once the two sides are out of step.
    places: Option<HashMap<Key, usize>>,
    through: Option<Key>,
}

impl Stretch {
    /// Finds the slot of the source's row that has the same key as this row of the target.
    fn counterpart(&mut self, row: &Row, mapping: &TableMapping) -> Option<&mut Option<ChangedRow>> {
        let expected = self.rows.get(self.next).and_then(Option::as_ref);
        if !expected.is_some_and(|change| mapping.key.iter().all(|&c| change.row[c] == row[c])) {
            let places = self.places.get_or_insert_with(|| {
                let unmatched = self.rows.iter().enumerate().filter_map(|(place, slot)| Some((place, slot.as_ref()?)));
                unmatched.map(|(place, change)| (mapping.key_of(&change.row), place)).collect()
            });
            self.next = *places.get(&mapping.key_of(row))?;
        }
        self.next += 1;
        Some(&mut self.rows[self.next - 1])
    }
}

impl Listing {
    /// `source` feeds the rows of `range` in key order. If `in_target` has a tag, that is compared with the source's
    /// tag like a column.
    pub fn new(source: Feed, target: Reader, in_target: Selection, range: KeyRange, deadline: Option<Instant>) -> Self {
        if target.reads_ahead() {
            source.read_ahead(STRETCH_BYTES);
        }
        Self { source, target, in_target, deadline, range, stretch: None, ended: false, compared: 0 }
    }

    /// Returns the next few differences. No read of the target is open between two calls, so the caller can write to
    /// it.
    pub async fn next(&mut self) -> Result<Option<Differences>> {
        let mut stretch = match self.stretch.take() {
            Some(stretch) => stretch,
            None if self.ended => return Ok(None),
            None => self.next_stretch().await?,
        };
        let mapping = &self.target.mapping;
        // The sizes are round, so that the server caches few plans.
        let extra = EXTRA_ROWS.min(self.target.max_page_rows.get());
        let page = (stretch.rows.len() + extra).next_multiple_of(extra);
        let range = KeyRange { after: self.range.after.clone(), through: stretch.through.clone() };
        let statement = self.target.select(&self.in_target).within(&range).page(page);
        let mut connection = self.target.connect().await?;
        let mut rows = connection.stream(&statement).await?;
        let mut differences = Differences::default();
        let mut received = 0;
        let mut last = None;
        while let Some(row) = rows.next().await? {
            match stretch.counterpart(&row, mapping) {
                Some(slot @ Some(_)) if slot.as_ref().is_some_and(|change| change.row == row) => *slot = None,
                Some(Some(change)) => {
                    change.columns = Some((0..row.len()).filter(|&c| change.row[c] != row[c]).collect())
                }
                _ => differences.extra.push(mapping.key.iter().map(|&c| row[c].clone()).collect()),
            }
            received += 1;
            last = Some(row);
        }
        if received == page {
            self.range.advance(mapping.key_of(&last.expect("a page has rows")))?;
            self.stretch = Some(stretch);
        } else {
            if !self.ended {
                differences.through = stretch.through.clone();
            }
            self.range.after = stretch.through;
            differences.changes = stretch.rows.into_iter().flatten().collect();
        }
        Ok(Some(differences))
    }

    async fn next_stretch(&mut self) -> Result<Stretch> {
        let mapping = &self.target.mapping;
        // Where each read of the target is a scan, there should be few of them.
        let scale = if self.target.seeks { 1 } else { 8 };
        let limit = Limit::of(STRETCH_ROWS * scale, STRETCH_BYTES * scale);
        let limit = Limit { rows: limit.rows.min(self.target.max_page_rows), ..limit.until(self.deadline) };
        let rows = self.source.take(limit).await?;
        self.compared += rows.len() as u64;
        self.ended = self.source.has_ended();
        let through = if self.ended { self.range.through.clone() } else { rows.last().map(|row| mapping.key_of(row)) };

        let width = mapping.columns.len() + usize::from(self.in_target.tag.is_some());
        let rows = rows.into_iter().map(|row| Some(ChangedRow::missing(row, width))).collect();
        Ok(Stretch { rows, next: 0, places: None, through })
    }
}
