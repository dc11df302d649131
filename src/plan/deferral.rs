//! The rows that were inserted after the run began. They wait for the next run in every table
//! alike, or a line could arrive without its header.

use chrono::{DurationRound, TimeDelta};

use super::{Age, PlannedMode, window::tick};
use crate::{
    job::Clock,
    server::ClockReading,
    sql::{ColumnDef, Params, SqlType, read::Selection},
};

/// A locking read also meets rows that were inserted after it began. So a stamp counts as being in the future only if
/// it is more than this many seconds after the start of the read.
const READ_SECONDS: i32 = 5;

/// Tells which rows were inserted after the run began. Only rows that the target lacks are left for the next run. A row
/// that the target has is always updated, since one that is restamped all the time would otherwise wait for ever.
pub struct Deferral<'a> {
    pub(super) insert_stamp: Option<&'a ColumnDef>,
    pub(super) stamp_clock: Clock,
    pub(super) mode: &'a PlannedMode,
    pub(super) clock: &'a ClockReading,
}

impl Deferral<'_> {
    /// Gives the tag [`Age::Deferred`] to the rows that have to wait if the target lacks them.
    pub fn tag(&self, mut rows: Selection) -> Selection {
        if let Some(is_late) = self.is_late(&mut rows.params) {
            // A NULL costs the least to send and to read.
            let otherwise = rows.tag.as_deref().unwrap_or("NULL");
            rows.tag = Some(format!("CASE WHEN {is_late} THEN {} ELSE {otherwise} END", Age::Deferred as i64));
        }
        rows
    }

    /// Returns the condition that a row was inserted after the run began, if the table has an insert stamp.
    fn is_late(&self, params: &mut Params) -> Option<String> {
        let stamp = self.insert_stamp?;
        let offset = match self.stamp_clock {
            // The stamps may be in UTC or in local time. With the higher offset, no earlier insert can look late.
            Clock::Auto => self.clock.offset().max(0),
            _ if matches!(stamp.ty, SqlType::DateTimeOffset(_)) => 0,
            Clock::Utc => 0,
            Clock::Server => self.clock.offset(),
            Clock::Zone(zone) => self.clock.now.with_timezone(&zone).fixed_offset().offset().local_minus_utc(),
        };
        // A stamp may have been rounded up, so only a whole tick after the start is surely after it.
        let start = self.clock.now.naive_utc() + TimeDelta::seconds(offset.into());
        let tick = tick(&stamp.ty);
        let after_start = params.bind_moment(start.duration_trunc(tick).unwrap_or(start) + tick, &stamp.ty);
        // A stamp in the future is wrong. Its row is not deferred, or it would wait until that time has come.
        let present = format!("DATEADD(second, {}, SYSUTCDATETIME())", offset + READ_SECONDS);
        let mut is_late = format!("{0} > {after_start} AND {0} <= {present}", stamp.in_read());
        if let PlannedMode::RowVersion(version) = self.mode {
            // Only a row that the next window reads may wait for it.
            is_late +=
                &format!(" AND {} >= CAST({} AS binary(8))", version.in_read(), params.bind(self.clock.rowversion));
        }
        Some(is_late)
    }
}
