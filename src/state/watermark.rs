//! How far a table has been copied. docs/why-no-row-is-lost.md gives the argument.

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    server::{ClockReading, OpenTransaction, OpenTransactions},
    sql::within_datetime,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// The last run began at this moment.
    pub end: DateTime<Utc>,
    /// Every transaction that was unfinished at `end` began at or after this.
    pub safe: DateTime<Utc>,
    /// The server's offset from UTC at `end`, in seconds.
    pub offset: i32,
    /// The offset before the last clock change, and a moment by which it had ended.
    pub earlier_offset: Option<(i32, DateTime<Utc>)>,
    /// Every lower rowversion has been copied.
    pub rowversion: Option<i64>,
    /// Every change that Change Tracking has up to this version has been copied.
    pub tracking_version: Option<i64>,
    pub recovery_fork: Option<Uuid>,
    pub database_created: Option<NaiveDateTime>,
}

impl Watermark {
    /// The watermark that a run reaches if it copies all that is committed at `clock`.
    pub fn reached(clock: &ClockReading, previous: Option<&Self>) -> Self {
        let end = clock.now.to_utc();
        let offset = clock.offset();
        let earlier_offset =
            previous.and_then(|p| if p.offset == offset { p.earlier_offset } else { Some((p.offset, end)) });
        let safe = match clock.open {
            OpenTransactions::Hidden | OpenTransactions::None => end,
            OpenTransactions::Oldest(OpenTransaction { began: local, .. }) => {
                // The transaction may have begun before the clocks changed, so the earlier of the two moments counts.
                let before_change = match earlier_offset {
                    Some((earlier, until)) if instant(local, earlier) <= until => instant(local, earlier),
                    _ => end,
                };
                instant(local, offset).min(before_change).min(end)
            }
        };
        Self {
            end,
            safe,
            offset,
            earlier_offset,
            rowversion: Some(clock.rowversion),
            tracking_version: clock.tracking_version,
            recovery_fork: clock.recovery_fork,
            database_created: clock.created,
        }
    }

    /// Names a transaction that has held this watermark back for over an hour.
    pub fn explain_long_transaction(&self, clock: &ClockReading) -> Option<String> {
        let OpenTransactions::Oldest(transaction) = clock.open else { return None };
        let age = self.end - self.safe;
        if age <= TimeDelta::hours(1) {
            return None;
        }
        Some(format!(
            "a transaction of {} in the source has been open for {}h {}m, so every run reads all changes since then again; commit or kill it",
            transaction.session_id.map_or_else(|| "no session".to_owned(), |id| format!("session {id}")),
            age.num_hours(),
            age.num_minutes() % 60
        ))
    }

    /// Takes the watermark of a `Processing` row that another tool kept, in the server's local time.
    pub fn adopted(local: NaiveDateTime, clock: &ClockReading) -> Self {
        let at = instant(within_datetime(local), clock.offset());
        Self {
            end: at,
            safe: at,
            offset: clock.offset(),
            earlier_offset: None,
            rowversion: None,
            tracking_version: None,
            recovery_fork: None,
            database_created: None,
        }
    }

    /// The lowest offset that the server has had from `from` until `clock`.
    pub fn lowest_offset(&self, from: DateTime<Utc>, clock: &ClockReading) -> i32 {
        let mut lowest = self.offset.min(clock.offset());
        if let Some((earlier, until)) = self.earlier_offset
            && from <= until
        {
            lowest = lowest.min(earlier);
        }
        // Over so long a gap the clocks can have gone back and forward again.
        if clock.now.to_utc() - from > TimeDelta::days(28) {
            lowest = lowest.min(self.offset - 3600);
        }
        lowest
    }

    /// Says whether the source has gone back, as after a restore.
    pub fn is_ahead_of(&self, clock: &ClockReading, overlap: TimeDelta) -> bool {
        let restored = match self.recovery_fork.zip(clock.recovery_fork) {
            Some((then, now)) => then != now,
            // The date is only the second choice, because each replica of a database has its own.
            None => self.database_created.zip(clock.created).is_some_and(|(then, now)| then != now),
        };
        restored || self.end - overlap.max(TimeDelta::seconds(1)) > clock.now
    }
}

fn instant(local: NaiveDateTime, offset: i32) -> DateTime<Utc> {
    local.and_utc() - TimeDelta::seconds(offset.into())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn clock(now: &str, open: Option<&str>) -> ClockReading {
        let open = open.map_or(OpenTransactions::None, |since| {
            OpenTransactions::Oldest(OpenTransaction { began: since.parse().unwrap(), session_id: Some(51) })
        });
        ClockReading {
            now: now.parse().unwrap(),
            rowversion: 1,
            last_rowversion: 0,
            open,
            recovery_fork: None,
            created: None,
            tracking_version: None,
        }
    }

    #[test]
    fn a_transaction_stays_held_across_a_clock_change() {
        let began = Some("2026-10-25T02:40:00");
        let mut watermark = Watermark::reached(&clock("2026-10-25T02:50:00+02:00", began), None);
        for now in ["2026-10-25T02:20:00+01:00", "2026-10-25T02:50:00+01:00", "2026-10-25T03:20:00+01:00"] {
            watermark = Watermark::reached(&clock(now, began), Some(&watermark));
            assert_eq!(watermark.safe.to_rfc3339(), "2026-10-25T00:40:00+00:00");
        }
    }

    #[test]
    fn an_old_offset_is_forgotten_on_a_server_that_is_never_idle() {
        let mut watermark = Watermark::reached(&clock("2026-10-25T02:50:00+02:00", None), None);
        for hour in 4..9 {
            let began = format!("2026-10-25T0{hour}:59:00");
            watermark = Watermark::reached(
                &clock(&format!("2026-10-25T0{}:00:00+01:00", hour + 1), Some(&began)),
                Some(&watermark),
            );
        }
        assert_eq!(watermark.end - watermark.safe, TimeDelta::minutes(1));
    }
}
