//! Compares a table range by range, in key order. The servers sum up each range. Where the sums differ, the keys are
//! listed with their hashes, so that only the rows which differ need be fetched.

use anyhow::Result;
use tokio::time::Instant;

use super::{
    Sums,
    listing::{Differences, Listing},
    ranges::{RANGE_ROWS, Ranges, TableSize},
};
use crate::{
    sql::{Key, KeyRange, Row, RowHash, Salt, Side, Statement, Summing, read::Selection},
    transfer::{ChangedRow, Reader},
};

/// What a comparison looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Keys,
    Rows(RowHash),
    /// Every value is read and compared, and no hash is trusted.
    Values,
}

/// What one step of a comparison has found.
#[derive(Default)]
pub struct Chunk {
    /// These rows of the source are missing or differ in the target, and were read whole.
    pub changes: Vec<ChangedRow>,
    /// These rows are missing or differ too, but only their keys were read.
    pub keys: Vec<Key>,
    /// Only the target has these rows. Each holds just the key columns.
    pub extra: Vec<Row>,
    /// This counts the source's rows. The rows of a range that was summed up are counted in its last chunk.
    pub compared: u64,
    pub end: End,
}

/// How far the comparison is complete after a chunk.
#[derive(Debug, Default, PartialEq)]
pub enum End {
    /// More differences may lie among the keys that were just read.
    #[default]
    Open,
    /// Every difference up to and including this key has been returned.
    At(Key),
    /// The comparison has ended.
    Last,
}

pub struct Comparison {
    source: Reader,
    target: Reader,
    depth: Depth,
    /// This selects every row, and may tag those that are read whole.
    tagged: Selection,
    deadline: Option<Instant>,
    /// It is `None` for [`Depth::Values`], which lists all rows without summing them up.
    ranges: Option<Ranges>,
    listed: Option<ListedRange>,
}

/// A range whose rows are being listed.
struct ListedRange {
    listing: Listing,
    end: End,
    /// The sums have counted this many rows of the source. It is `None` if there were no sums.
    summed_rows: Option<u64>,
    /// The source sends whole rows, and not only keys and hashes.
    has_whole_rows: bool,
}

impl Comparison {
    pub fn new(source: Reader, target: Reader, depth: Depth, range: KeyRange, size: TableSize) -> Self {
        Self::tagged(source, target, depth, range, size, Selection::default())
    }

    pub fn tagged(
        source: Reader,
        target: Reader,
        depth: Depth,
        range: KeyRange,
        size: TableSize,
        tagged: Selection,
    ) -> Self {
        let (source, target) =
            if depth == Depth::Keys { (source.keys_only(), target.keys_only()) } else { (source, target) };
        let mut comparison = Self { source, target, depth, tagged, deadline: None, ranges: None, listed: None };
        match comparison.summing() {
            Some(summing) => {
                let source = comparison.source.clone();
                let target = comparison.target.clone();
                comparison.ranges = Some(Ranges::new(source, target, summing, range, size));
            }
            None => comparison.listed = Some(comparison.list_range(range, End::Last, None)),
        }
        comparison
    }

    /// At this moment a chunk ends with the rows that it has.
    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    fn summing(&self) -> Option<Summing> {
        match self.depth {
            Depth::Keys => Some(Summing::Keys(Salt::new(fastrand::u64(..)))),
            Depth::Rows(hash) => Some(Summing::Rows(hash)),
            Depth::Values => None,
        }
    }

    /// Returns the statement that sums up a first range, for `plan` to show.
    pub fn statement(&self, side: Side) -> Option<Statement> {
        let reader = if side == Side::Source { &self.source } else { &self.target };
        let most = (self.source.seeks && self.target.seeks).then_some(2 * RANGE_ROWS);
        Some(reader.read().sums(self.summing()?, most))
    }

    /// A new range takes about `wanted` rows at most. No read of the target is open between two
    /// calls, so the caller can write to it.
    pub async fn next(&mut self, wanted: Option<u64>) -> Result<Option<Chunk>> {
        let mut listed = if let Some(listed) = self.listed.take() {
            listed
        } else {
            let Some(ranges) = &mut self.ranges else { return Ok(None) };
            let Some((range, sums)) = ranges.next(wanted).await? else { return Ok(None) };
            let end = match &range.through {
                Some(key) if !ranges.has_ended() => End::At(key.clone()),
                _ => End::Last,
            };
            if sums.differing_buckets.is_empty() {
                return Ok(Some(Chunk { compared: sums.source_rows, end, ..Chunk::default() }));
            }
            self.list_range(range, end, Some(sums))
        };
        let Some(Differences { changes, extra, through }) = listed.listing.next().await? else {
            return Ok(Some(Chunk { compared: listed.summed_rows.unwrap_or(0), end: listed.end, ..Chunk::default() }));
        };
        let compared = if listed.summed_rows.is_none() { std::mem::take(&mut listed.listing.compared) } else { 0 };
        let mut chunk = Chunk { compared, extra, end: through.map_or(End::Open, End::At), ..Chunk::default() };
        if listed.has_whole_rows {
            chunk.changes = changes;
        } else {
            let width = self.source.mapping.key.len();
            chunk.keys =
                changes.iter().map(|change| Key(change.row[..width].iter().map(Into::into).collect())).collect();
        }
        // The range's last chunk will end at this key too, and a cursor must not be moved to one key twice.
        if chunk.end == listed.end {
            chunk.end = End::Open;
        }
        self.listed = Some(listed);
        Ok(Some(chunk))
    }

    fn list_range(&self, range: KeyRange, end: End, sums: Option<Sums>) -> ListedRange {
        let differing_buckets = |side| match sums.as_ref().zip(self.summing()) {
            Some((sums, summing)) => {
                Selection::in_buckets(&self.source.mapping, side, summing, &sums.differing_buckets)
            }
            None => Selection::default(),
        };
        // Without an index, each look-up of keys would read the whole source again. And where the
        // target lacks most rows, they have to be read anyway.
        let are_whole_rows_cheaper = |sums: &Sums| !self.source.seeks || sums.target_rows < sums.source_rows / 2;
        let has_whole_rows = self.depth != Depth::Keys && sums.as_ref().is_none_or(are_whole_rows_cheaper);
        let read_of = |reader: &Reader| match (self.depth, reader.side) {
            (_, Side::Source) if has_whole_rows => (
                reader.clone(),
                Selection { condition: differing_buckets(reader.side).condition, ..self.tagged.clone() },
            ),
            (Depth::Rows(hash), side) if !has_whole_rows => (
                reader.keys_only(),
                Selection { tag: Some(hash.of_row(&reader.mapping, side)), ..differing_buckets(side) },
            ),
            (_, side) => (reader.clone(), differing_buckets(side)),
        };
        let (source, in_source) = read_of(&self.source);
        let (target, in_target) = read_of(&self.target);
        let listing = Listing::new(source.rows(&in_source, &range), target, in_target, range, self.deadline);
        ListedRange { listing, end, summed_rows: sums.map(|sums| sums.source_rows), has_whole_rows }
    }

    /// Collects the keys of the rows that differ or that the target lacks, until there are more than `most`.
    /// `with_extra` adds those that only the target has.
    pub async fn differing_keys(mut self, with_extra: bool, most: usize) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        while keys.len() <= most
            && let Some(chunk) = self.next(None).await?
        {
            keys.extend(chunk.changes.iter().map(|change| self.source.mapping.key_of(&change.row)).chain(chunk.keys));
            if with_extra {
                keys.extend(chunk.extra.iter().map(Key::whole));
            }
        }
        Ok(keys)
    }
}
