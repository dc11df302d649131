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
/// How many more rows than the source's stretch one read of the target may return.
const EXTRA_ROWS: usize = 4_000;

#[derive(Debug, Default)]
pub struct Differences {
    pub changes: Vec<ChangedRow>,
    /// The keys of rows that only the target has, as rows of the key columns.
    pub extra: Vec<Row>,
    /// With these, all differences up to this key have been returned. It is not set at the end of the range.
    pub through: Option<Key>,
}

pub struct Listing {
    source: Feed,
    target: Reader,
    in_target: Selection,
    deadline: Option<Instant>,
    /// What is left of the range.
    range: KeyRange,
    stretch: Option<Stretch>,
    ended: bool,
    /// Source rows so far.
    pub compared: u64,
}

struct Stretch {
    /// A row is taken out once the target has shown it equal.
    rows: Vec<Option<ChangedRow>>,
    /// Where the target's next row is expected.
    next: usize,
    /// The map is made only once the two sides are out of step.
    places: Option<HashMap<Key, usize>>,
    through: Option<Key>,
}

impl Stretch {
    /// The source's row with the key of this one.
    fn counterpart(&mut self, row: &Row, mapping: &TableMapping) -> Option<&mut Option<ChangedRow>> {
        let expected = self.rows.get(self.next).and_then(Option::as_ref);
        if !expected.is_some_and(|change| mapping.key.iter().all(|&c| change.row[c] == row[c])) {
            let keys = self.rows.iter().zip(0..).filter_map(|(slot, i)| Some((mapping.key_of(&slot.as_ref()?.row), i)));
            self.next = *self.places.get_or_insert_with(|| keys.collect()).get(&mapping.key_of(row))?;
        }
        self.next += 1;
        Some(&mut self.rows[self.next - 1])
    }
}

impl Listing {
    /// `source` feeds the rows of `range` in key order. If those `in_target` have a tag, it is compared with the source's.
    pub fn new(source: Feed, target: Reader, in_target: Selection, range: KeyRange, deadline: Option<Instant>) -> Self {
        if target.reads_ahead() {
            source.read_ahead(STRETCH_BYTES);
        }
        Self { source, target, in_target, deadline, range, stretch: None, ended: false, compared: 0 }
    }

    /// The next few differences. No read of the target is open between two calls, so the caller
    /// can write to it.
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
        let mut seen = 0;
        let mut last = None;
        while let Some(row) = rows.next().await? {
            match stretch.counterpart(&row, mapping) {
                Some(slot @ Some(_)) if slot.as_ref().is_some_and(|change| change.row == row) => *slot = None,
                Some(Some(change)) => {
                    change.columns = Some((0..row.len()).filter(|&c| change.row[c] != row[c]).collect())
                }
                _ => differences.extra.push(mapping.key.iter().map(|&c| row[c].clone()).collect()),
            }
            (seen, last) = (seen + 1, Some(row));
        }
        if seen == page {
            self.range.advance(mapping.key_of(&last.expect("a page has rows")))?;
            self.stretch = Some(stretch);
        } else {
            differences.through = stretch.through.clone().filter(|_| !self.ended);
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
        let through = match self.ended {
            true => self.range.through.clone(),
            false => rows.last().map(|row| mapping.key_of(row)),
        };

        let width = mapping.columns.len() + usize::from(self.in_target.tag.is_some());
        let rows = rows.into_iter().map(|row| Some(ChangedRow::missing(row, width))).collect();
        Ok(Stretch { rows, next: 0, places: None, through })
    }
}
