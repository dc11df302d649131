//! The rows that were inserted after the run began. They wait for the next run in every table
//! alike, or a line could arrive without its header.

use chrono::{DurationRound, TimeDelta};

use super::{Age, PlannedMode, window::tick};
use crate::{
    job::Clock,
    server::ClockReading,
    sql::{ColumnDef, Params, SqlType, read::Selection},
};

/// A locking read also meets rows that were inserted after it began.
const READ_SECONDS: i32 = 5;

/// It applies only to rows that the target lacks. A row that the target has is always updated,
/// since one that is restamped all the time would otherwise wait for ever.
pub struct Cut<'a> {
    pub(super) insert_stamp: Option<&'a ColumnDef>,
    pub(super) stamp_clock: Clock,
    pub(super) mode: &'a PlannedMode,
    pub(super) clock: &'a ClockReading,
}

impl Cut<'_> {
    /// Tags the rows that wait if the target lacks them as [`Age::Deferred`].
    pub fn tag(&self, mut rows: Selection) -> Selection {
        if let Some(deferral) = self.deferral(&mut rows.params) {
            // A NULL costs the least to send and to read.
            let otherwise = rows.tag.as_deref().unwrap_or("NULL");
            rows.tag = Some(format!("CASE WHEN {deferral} THEN {} ELSE {otherwise} END", Age::Deferred as i64));
        }
        rows
    }

    fn deferral(&self, params: &mut Params) -> Option<String> {
        let stamp = self.insert_stamp?;
        let offset = match self.stamp_clock {
            // Of two possible offsets the higher is taken, under which no earlier insert has such a stamp.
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
        // A stamp in the future is wrong, and its row would wait for as long as it is.
        let present = format!("DATEADD(second, {}, SYSUTCDATETIME())", offset + READ_SECONDS);
        let mut deferral = format!("{0} > {after_start} AND {0} <= {present}", stamp.in_read());
        if let PlannedMode::RowVersion(version) = self.mode {
            // Only a row that the next window reads may wait for it.
            deferral +=
                &format!(" AND {} >= CAST({} AS binary(8))", version.in_read(), params.bind(self.clock.rowversion));
        }
        Some(deferral)
    }
}
