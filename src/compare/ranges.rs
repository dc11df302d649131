//! Cuts a stretch of a table into ranges that are short on both sides, and has each summed up.

use anyhow::Result;

use super::Sums;
use crate::{
    sql::{KeyRange, Side, Summing},
    state::Rules,
    transfer::Reader,
};

/// A statement on this many rows is short, so little is lost when it is interrupted.
pub const RANGE_ROWS: u64 = 100_000;
/// Where values can be of any length, the ranges start at this many rows, and grow to about `RANGE_BYTES`.
const FIRST_LONG_RANGE_ROWS: u64 = 100;
const RANGE_BYTES: u64 = 64 << 20;

/// What a comparison may take for granted about the size of its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableSize {
    Small,
    Any,
}

impl TableSize {
    pub fn of(rules: Rules) -> Self {
        if rules.is_small { Self::Small } else { Self::Any }
    }
}

pub struct Ranges {
    source: Reader,
    target: Reader,
    summing: Summing,
    /// It is `None` after the last range.
    rest: Option<KeyRange>,
    /// This is the size of the next range. It is `None` where no index has the key's order, since each range would then
    /// cost the whole table.
    rows: Option<u64>,
    /// This side finds the end of each range. At first that is the target, to spare the source. It is `None` while the
    /// table is thought to be small, and is not cut at all.
    cut_on: Option<Side>,
}

impl Ranges {
    pub fn new(source: Reader, target: Reader, summing: Summing, range: KeyRange, size: TableSize) -> Self {
        let rows = if target.mapping.has_long_values() { FIRST_LONG_RANGE_ROWS } else { RANGE_ROWS };
        let rows = (source.seeks && target.seeks).then_some(rows);
        let cut_on = (size == TableSize::Any || !target.reads_ahead()).then_some(Side::Target);
        Self { source, target, summing, rest: Some(range), rows, cut_on }
    }

    pub fn has_ended(&self) -> bool {
        self.rest.is_none()
    }

    /// Returns the next range, of about `wanted` rows at most, and its sums.
    ///
    /// A side that has not cut the range stops summing at twice the size. If it gets that far, the range is too long
    /// there, and that side cuts it again.
    pub async fn next(&mut self, wanted: Option<u64>) -> Result<Option<(KeyRange, Sums)>> {
        let Some(mut range) = self.rest.take() else { return Ok(None) };
        let most_for_link = (self.target.max_page_rows.get() as u64).saturating_mul(4);
        let size = self.rows.map(|rows| rows.min(most_for_link));
        let end = range.through.clone();
        let most = size.map(|rows| rows * 2);
        let mut have_not_cut = vec![Side::Source, Side::Target];
        let mut cutter = self.cut_on;
        if cutter.is_none() && wanted.is_some() {
            cutter = Some(Side::Target);
        }
        let cut_after = match (size, wanted) {
            (Some(size), Some(wanted)) => Some(size.min(wanted)),
            _ => size.or(wanted),
        };
        loop {
            if let Some(side) = cutter
                && let Some(rows) = cut_after
            {
                let reader = if side == Side::Source { &self.source } else { &self.target };
                if let Some(key) = reader.key_after(rows, &range).await?.filter(|key| Some(key) != end.as_ref()) {
                    self.rest = Some(KeyRange { after: Some(key.clone()), through: end.clone() });
                    range.through = Some(key);
                }
                have_not_cut.retain(|&other| other != side);
            }
            let statement = |reader: &Reader| {
                let most_here = if have_not_cut.contains(&reader.side) { most } else { None };
                reader.read().within(&range).sums(self.summing, most_here)
            };
            let sums = Sums::of(&self.source, &self.target, statement).await?;
            cutter = have_not_cut.iter().copied().find(|&side| most == Some(sums.rows(side)));
            if cutter.is_none() {
                let fitting = RANGE_BYTES * sums.source_rows.max(1) / sums.bytes.max(1);
                self.rows = self.rows.map(|rows| fitting.clamp(1, (rows * 10).min(RANGE_ROWS)));
                return Ok(Some((range, sums)));
            }
            self.cut_on = cutter;
        }
    }
}
