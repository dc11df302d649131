//! The values of settings that have a syntax of their own, such as periods and time zones.

use std::{fmt, str::FromStr};

use chrono::TimeDelta;
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::suggest;

/// The time zone in which the stamps are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Clock {
    /// Either the server's local time or UTC.
    #[default]
    Auto,
    Server,
    Utc,
    Zone(Tz),
}

impl FromStr for Clock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "server" => Ok(Self::Server),
            "utc" => Ok(Self::Utc),
            _ => Tz::from_str_insensitive(text).map(Self::Zone).map_err(|_| {
                let hint = suggest(text, chrono_tz::TZ_VARIANTS);
                format!("`{text}` is not auto, server, utc or an IANA zone such as Europe/Berlin{hint}")
            }),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub TimeDelta);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        humantime::format_duration(period.0.to_std().unwrap_or_default()).to_string()
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &dyn fmt::Display| {
            format!("`{text}` is not a period such as \"30s\", \"5m\", \"24h\" or \"7d\": {why}")
        };
        let lower_case = text.to_lowercase();
        // A bare `M` is ambiguous: it means months to humantime, but people type it for minutes.
        if text.contains('M') && !lower_case.contains("mi") && !lower_case.contains("mo") {
            return Err(bad(&"write `m` for minutes, or `months`"));
        }
        let duration = humantime::parse_duration(&lower_case).map_err(|e| bad(&e))?;
        let period = TimeDelta::from_std(duration).ok().filter(|period| period.num_days() <= 36_525);
        period.map(Self).ok_or_else(|| bad(&"the limit is 100 years"))
    }
}

/// The audit's period, or `None` if the audit is off.
#[derive(Debug, Clone, Copy)]
pub struct Audit(pub(super) Option<TimeDelta>);

impl FromStr for Audit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let Period(period) = text.parse().map_err(|why| format!("{why}; or write \"off\""))?;
        Ok(Self(Some(period)))
    }
}

/// The most that one run may delete from a table.
#[derive(Debug, Clone, Copy)]
pub enum MaxDelete {
    Percent(f64),
    Rows(u64),
}

impl MaxDelete {
    /// Any percentage but zero allows this many deletes. Otherwise a small table could never be emptied.
    const ALWAYS_ALLOWED: u64 = 100;

    pub fn allows(self, deletes: u64, of_rows: u64) -> bool {
        match self {
            Self::Rows(rows) => deletes <= rows,
            Self::Percent(0.0) => deletes == 0,
            Self::Percent(percent) => {
                deletes <= Self::ALWAYS_ALLOWED || deletes as f64 * 100.0 <= of_rows as f64 * percent
            }
        }
    }
}

impl Default for MaxDelete {
    fn default() -> Self {
        Self::Percent(50.0)
    }
}

impl FromStr for MaxDelete {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(Self::Percent),
            None => text.parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| format!("`{text}` is neither a share from \"0%\" to \"100%\" nor a number of rows"))
    }
}

impl fmt::Display for MaxDelete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Rows(rows) => write!(f, "{rows} rows"),
        }
    }
}

/// How much of a table mode `tail` reloads.
#[derive(Debug, Clone, Copy)]
pub enum Tail {
    Period(TimeDelta),
    Rows(u64),
}

impl FromStr for Tail {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<i64>() {
            Ok(rows @ 1..) => Ok(Self::Rows(rows.unsigned_abs())),
            Ok(_) => Err("a tail has at least 1 row".to_owned()),
            Err(_) => text.parse().map(|Period(period)| Self::Period(period)),
        }
    }
}
