//! The rows that changed since a watermark, as conditions on their stamps or rowversion.

use chrono::{DateTime, DurationRound, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Utc};
use itertools::Itertools;

use super::{PlannedMode, Stamps};
use crate::{
    job::Clock,
    server::ClockReading,
    sql::{ColumnDef, Literal, Params, SqlType, Value, read::Selection},
    state::Watermark,
};

/// Where a row's stamps lie with respect to a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Old = 0,
    /// The row was stamped within a day before the window, so a right window would have caught this change.
    JustBehind = 1,
    InWindow = 2,
    /// The row was inserted after the run began; it waits for the next.
    Deferred = 3,
}

impl Age {
    pub fn from_tag(tag: Option<&Value>) -> Self {
        let tag = tag.map(Literal::from);
        [Self::JustBehind, Self::InWindow, Self::Deferred]
            .into_iter()
            .find(|&age| tag == Some(Literal::Int(age as i64)))
            .unwrap_or(Self::Old)
    }
}

/// The start of a window.
#[derive(Debug, Clone)]
pub enum Bounds {
    RowVersion {
        column: ColumnDef,
        from: i64,
    },
    /// `offset` is the lowest offset from UTC, in seconds, that a stamp in the window can have.
    Time {
        stamps: Stamps,
        from: DateTime<Utc>,
        offset: i32,
        /// The offset of the stamps' time zone. A `datetimeoffset` that stands for a day may hold that zone's midnight.
        zone_offset: i32,
    },
}

impl Bounds {
    /// Returns `None` if the mode has no window, or the watermark does not serve it.
    pub fn new(mode: &PlannedMode, watermark: &Watermark, clock: &ClockReading, overlap: TimeDelta) -> Option<Self> {
        match mode {
            PlannedMode::RowVersion(column) => {
                Some(Self::RowVersion { column: column.clone(), from: watermark.rowversion? })
            }
            PlannedMode::Timestamp(stamps) => {
                let end = clock.now.to_utc();
                let from = watermark.safe.min(end) - overlap;
                let server = watermark.lowest_offset(from, clock);
                let offset = match stamps.clock {
                    Clock::Utc => 0,
                    Clock::Server => server,
                    Clock::Auto => server.min(0),
                    Clock::Zone(zone) => {
                        let offset =
                            |at: DateTime<Utc>| zone.offset_from_utc_datetime(&at.naive_utc()).fix().local_minus_utc();
                        let nearby =
                            [from, (from + TimeDelta::days(1)).min(end), end - TimeDelta::hours(3), end].map(offset);
                        nearby.into_iter().min().unwrap_or_default()
                    }
                };
                let zone_offset = if stamps.clock == Clock::Auto { server } else { offset };
                Some(Self::Time { stamps: stamps.clone(), from, offset, zone_offset })
            }
            _ => None,
        }
    }

    /// Selects the rows in the window, for one scan. A window has no end, so it includes changes made during the run.
    pub fn rows(&self) -> Selection {
        let mut params = Params::default();
        let condition = self.since(TimeDelta::zero(), &mut params).join(" OR ");
        Selection { condition: Some(condition), params, ..Selection::default() }
    }

    /// Selects the rows in the window with one read for each stamp, and no row twice. An `OR` over two columns would
    /// keep the server from using an index on either.
    pub fn rows_by_stamp(&self) -> Vec<Selection> {
        let mut params = Params::default();
        let tests = self.since(TimeDelta::zero(), &mut params);
        let mut reads = Vec::new();
        // The update stamp is read last, so a row that is restamped meanwhile moves into that read.
        for (i, test) in tests.iter().enumerate().rev() {
            let mut condition = test.clone();
            for (column, later_test) in self.stamps().iter().zip(&tests[..i]) {
                condition += &format!(" AND ({} IS NULL OR NOT ({later_test}))", column.in_read());
            }
            reads.push(Selection {
                condition: Some(condition),
                indexed: Some(test.clone()),
                params: params.clone(),
                ..Selection::default()
            });
        }
        reads
    }

    /// Returns the part of the window from the start of the last run on. The rest is the overlap, which that run has
    /// read. Both parts are still read, so a wrong guess of the stamps' clock loses no row.
    pub fn without_overlap(&self, watermark: &Watermark) -> Option<Self> {
        let Self::Time { stamps, from, zone_offset, .. } = self else { return None };
        let fresh =
            Self::Time { stamps: stamps.clone(), from: watermark.end, offset: *zone_offset, zone_offset: *zone_offset };
        (*from < watermark.end).then_some(fresh)
    }

    /// Narrows a read of a wider window to the rows that are in this one, or with `false` to the others.
    pub fn narrow(&self, mut rows: Selection, is_inside: bool) -> Selection {
        let tests = self.since(TimeDelta::zero(), &mut rows.params).join(" OR ");
        rows.and(&format!("CASE WHEN {tests} THEN 1 ELSE 0 END = {}", u8::from(is_inside)))
    }

    /// Selects every row, tagged with its [`Age`].
    pub fn ages(&self) -> Selection {
        let mut params = Params::default();
        let mut when =
            |age: Age, margin| format!(" WHEN {} THEN {}", self.since(margin, &mut params).join(" OR "), age as i64);
        let mut tag = when(Age::InWindow, TimeDelta::zero());
        if let Self::Time { .. } = self {
            tag += &when(Age::JustBehind, TimeDelta::days(1));
        }
        Selection { condition: None, tag: Some(format!("CASE{tag} ELSE 0 END")), params, ..Selection::default() }
    }

    fn stamps(&self) -> &[ColumnDef] {
        match self {
            Self::RowVersion { column, .. } => std::slice::from_ref(column),
            Self::Time { stamps, .. } => &stamps.columns,
        }
    }

    /// Returns for each stamp the condition that it lies in the window, or up to `margin` before the window.
    fn since(&self, margin: TimeDelta, params: &mut Params) -> Vec<String> {
        let mut conditions = Vec::new();
        for column in self.stamps() {
            let mut tests = vec![format!("{} >= {}", column.in_read(), self.lowest_value(column, margin, params))];
            if margin.is_zero() {
                for midnight in self.midnights(column) {
                    tests.push(format!("{} = {}", column.in_read(), params.bind_moment(midnight, &column.ty)));
                }
            }
            conditions.push(if tests.len() == 1 { tests.remove(0) } else { format!("({})", tests.join(" OR ")) });
        }
        conditions
    }

    /// Binds the lowest value that a stamp has in the window, or `margin` before the window, and returns its SQL.
    fn lowest_value(&self, column: &ColumnDef, margin: TimeDelta, params: &mut Params) -> String {
        match self {
            Self::RowVersion { from, .. } => format!("CAST({} AS binary(8))", params.bind(*from)),
            Self::Time { stamps, from, offset, .. } => {
                // Under `auto` the offset applies even to a `datetimeoffset`, since GETDATE() that is stored in one
                // is local time marked as UTC.
                let is_instant = matches!(column.ty, SqlType::DateTimeOffset(_)) && stamps.clock != Clock::Auto;
                let offset = if is_instant { 0 } else { *offset };
                let wall_time = from.naive_utc() - margin + TimeDelta::seconds(offset.into());
                params.bind_moment(wall_time.duration_trunc(tick(&column.ty)).unwrap_or(wall_time), &column.ty)
            }
        }
    }

    /// Some applications stamp a row with its day alone. A change in the window then has the midnight before the
    /// window's start as its stamp, or a later midnight. A `datetimeoffset` is compared as an instant, and may hold
    /// either a midnight marked as UTC or that of its zone.
    fn midnights(&self, column: &ColumnDef) -> Vec<NaiveDateTime> {
        let &Self::Time { from, offset, zone_offset, .. } = self else { return Vec::new() };
        let offset = TimeDelta::seconds(offset.into());
        let zone_offset = TimeDelta::seconds(zone_offset.into());
        let day = |offset: TimeDelta| (from + offset).date_naive().and_time(NaiveTime::MIN);
        match column.ty {
            SqlType::Date => Vec::new(),
            SqlType::DateTimeOffset(_) => [day(offset), day(zone_offset) - zone_offset].into_iter().dedup().collect(),
            _ => vec![day(offset)],
        }
    }
}

impl std::fmt::Display for Bounds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::RowVersion { from, .. } => write!(f, "from rowversion {from:#018x}"),
            Self::Time { from, .. } => write!(f, "from {} UTC", from.format("%F %T")),
        }
    }
}

/// Returns a step of time that the type holds exactly. `GETDATE()` rounds to 1/300 s whatever it is stored in.
pub(super) fn tick(ty: &SqlType) -> TimeDelta {
    match ty {
        SqlType::Date => TimeDelta::days(1),
        SqlType::SmallDateTime => TimeDelta::minutes(1),
        SqlType::DateTime2(0) | SqlType::DateTimeOffset(0) => TimeDelta::seconds(1),
        SqlType::DateTime2(1) | SqlType::DateTimeOffset(1) => TimeDelta::milliseconds(100),
        _ => TimeDelta::milliseconds(10),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::clock;

    fn lower_bound(ty: SqlType, kind: Clock, watermark: &Watermark, now: &ClockReading) -> String {
        let column = ColumnDef { name: "U".into(), ty, collation: None, nullable: true, identity: false };
        let mode = PlannedMode::Timestamp(Stamps { columns: vec![column], clock: kind });
        let rows = Bounds::new(&mode, watermark, now, TimeDelta::zero()).unwrap().rows();
        Literal::from(&rows.params.finish(String::new()).params[0]).to_string()
    }

    #[test]
    fn the_bound_covers_the_repeated_hour() {
        let before = Watermark::reached(&clock("2026-10-25T02:50:00.019+02:00", None), None);
        let after = clock("2026-10-25T02:20:00+01:00", None);
        let bound = |ty, kind| lower_bound(ty, kind, &before, &after);
        assert_eq!(bound(SqlType::DateTime, Clock::Server), "'2026-10-25T01:50:00.010'");
        assert_eq!(bound(SqlType::DateTime, Clock::Zone(chrono_tz::Europe::Berlin)), "'2026-10-25T01:50:00.010'");
        assert_eq!(bound(SqlType::SmallDateTime, Clock::Auto), "'2026-10-25T00:50:00.000'");
        assert_eq!(bound(SqlType::Date, Clock::Utc), "'2026-10-25'");
    }
}
