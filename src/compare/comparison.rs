//! The one walk along the key. The servers sum up each range. Where the sums differ, the keys are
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Keys,
    Rows(RowHash),
    /// Every value is read and compared, and no hash is trusted.
    Values,
}

/// What a few requests have found.
#[derive(Default)]
pub struct Chunk {
    /// These rows of the source are missing or differ in the target, and were read whole.
    pub changes: Vec<ChangedRow>,
    /// Of these, only the keys were read.
    pub keys: Vec<Key>,
    /// Only the target has these. Each is a row of the key columns.
    pub extra: Vec<Row>,
    /// This counts the source's rows. Where they were summed up, they count at the end of their range.
    pub compared: u64,
    pub end: End,
}

#[derive(Debug, Default, PartialEq)]
pub enum End {
    /// More differences may lie among the keys that were just read.
    #[default]
    Open,
    /// All that is left lies after this key.
    At(Key),
    Last,
}

pub struct Comparison {
    source: Reader,
    target: Reader,
    depth: Depth,
    /// This selects every row, and may tag those that are read whole.
    tagged: Selection,
    deadline: Option<Instant>,
    ranges: Option<Ranges>,
    look: Option<CloserLook>,
}

/// A range whose rows are being listed.
struct CloserLook {
    listing: Listing,
    end: End,
    /// It is `None` if the listing has every row of the range.
    rows: Option<u64>,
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
        let mut comparison = Self { source, target, depth, tagged, deadline: None, ranges: None, look: None };
        match comparison.summing() {
            Some(summing) => {
                let source = comparison.source.clone();
                let target = comparison.target.clone();
                comparison.ranges = Some(Ranges::new(source, target, summing, range, size));
            }
            None => comparison.look = Some(comparison.look_closer(range, End::Last, None)),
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

    /// Writes the sums of a first range, for `plan` to show.
    pub fn statement(&self, side: Side) -> Option<Statement> {
        let reader = if side == Side::Source { &self.source } else { &self.target };
        let most = (self.source.seeks && self.target.seeks).then_some(2 * RANGE_ROWS);
        Some(reader.read().sums(self.summing()?, most))
    }

    /// A new range takes about `wanted` rows at most. No read of the target is open between two
    /// calls, so the caller can write to it.
    pub async fn next(&mut self, wanted: Option<u64>) -> Result<Option<Chunk>> {
        let mut look = match (self.look.take(), &mut self.ranges) {
            (Some(look), _) => look,
            (None, None) => return Ok(None),
            (None, Some(ranges)) => {
                let Some((range, sums)) = ranges.next(wanted).await? else { return Ok(None) };
                let end = range.through.clone().filter(|_| !ranges.has_ended()).map_or(End::Last, End::At);
                if sums.differing_buckets.is_empty() {
                    return Ok(Some(Chunk { compared: sums.source_rows, end, ..Chunk::default() }));
                }
                self.look_closer(range, end, Some(sums))
            }
        };
        let Some(Differences { changes, extra, through }) = look.listing.next().await? else {
            return Ok(Some(Chunk { compared: look.rows.unwrap_or(0), end: look.end, ..Chunk::default() }));
        };
        let compared = if look.rows.is_none() { std::mem::take(&mut look.listing.compared) } else { 0 };
        let mut chunk = Chunk { compared, extra, end: through.map_or(End::Open, End::At), ..Chunk::default() };
        match look.has_whole_rows {
            true => chunk.changes = changes,
            false => {
                let width = self.source.mapping.key.len();
                chunk.keys =
                    changes.iter().map(|change| Key(change.row[..width].iter().map(Into::into).collect())).collect();
            }
        }
        // The range's own end follows, and a cursor must not be moved to one key twice.
        if chunk.end == look.end {
            chunk.end = End::Open;
        }
        self.look = Some(look);
        Ok(Some(chunk))
    }

    fn look_closer(&self, range: KeyRange, end: End, sums: Option<Sums>) -> CloserLook {
        let buckets = |side| match sums.as_ref().zip(self.summing()) {
            Some((sums, summing)) => {
                Selection::in_buckets(&self.source.mapping, side, summing, &sums.differing_buckets)
            }
            None => Selection::default(),
        };
        // Without an index, each look-up of keys would read the whole source again. And where the
        // target lacks most rows, they have to be read anyway.
        let is_wanted = |sums: &Sums| !self.source.seeks || sums.target_rows < sums.source_rows / 2;
        let has_whole_rows = self.depth != Depth::Keys && sums.as_ref().is_none_or(is_wanted);
        let list = |reader: &Reader| match (self.depth, reader.side) {
            (_, Side::Source) if has_whole_rows => {
                (reader.clone(), Selection { condition: buckets(reader.side).condition, ..self.tagged.clone() })
            }
            (Depth::Rows(hash), side) if !has_whole_rows => {
                (reader.keys_only(), Selection { tag: Some(hash.of_row(&reader.mapping, side)), ..buckets(side) })
            }
            (_, side) => (reader.clone(), buckets(side)),
        };
        let ((source, in_source), (target, in_target)) = (list(&self.source), list(&self.target));
        let listing = Listing::new(source.rows(&in_source, &range), target, in_target, range, self.deadline);
        CloserLook { listing, end, rows: sums.map(|sums| sums.source_rows), has_whole_rows }
    }

    /// Collects the keys of the rows that differ, or that one side lacks, until there are more than `most`.
    pub async fn differing_keys(mut self, with_extra: bool, most: usize) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        while keys.len() <= most
            && let Some(chunk) = self.next(None).await?
        {
            keys.extend(chunk.changes.iter().map(|change| self.source.mapping.key_of(&change.row)).chain(chunk.keys));
            keys.extend(chunk.extra.iter().filter(|_| with_extra).map(Key::whole));
        }
        Ok(keys)
    }
}
