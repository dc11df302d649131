//! The settings under `[job]` that bound a run, and how each is written. The limits on one table, such as
//! `max_delete`, are in `values.rs`.

use std::{str::FromStr, time::Duration};

use super::Period;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub workers: usize,
    /// It is `None` unless the job file states it.
    pub batch_rows: Option<usize>,
    pub retries: usize,
    /// How long a server may stay silent.
    pub timeout: Duration,
    pub max_time: Option<Duration>,
    /// This is in bytes a second, from the source.
    pub max_read_rate: Option<u64>,
    /// This is the share of the time in which a connection may have a statement running on the source.
    pub max_busy: Option<f64>,
    /// This is the `MAXDOP` of the statements on the source. With 0, the source decides.
    pub max_dop: usize,
    pub log_retention: Option<Duration>,
    pub history_retention: Option<Duration>,
    /// This is the period of `run --every`.
    pub round: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            workers: 4,
            batch_rows: None,
            // The pauses of eight retries add up to over a minute, which an Azure failover may take.
            retries: 8,
            timeout: Duration::from_secs(3600),
            max_time: None,
            max_read_rate: None,
            max_busy: None,
            max_dop: 1,
            log_retention: None,
            history_retention: None,
            round: None,
        }
    }
}

/// A whole number from `MIN` to `MAX`.
pub(super) struct Within<const MIN: usize, const MAX: usize>(pub usize);

impl<const MIN: usize, const MAX: usize> FromStr for Within<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|n| (MIN..=MAX).contains(n));
        number.map(Self).ok_or_else(|| format!("`{text}` is not a whole number from {MIN} to {MAX}"))
    }
}

/// A period of more than zero.
#[derive(Debug, Clone, Copy)]
pub struct TimeLimit(pub Duration);

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let period = text.parse::<Period>()?.0.to_std().ok().filter(|period| !period.is_zero());
        period.map(Self).ok_or_else(|| "this period must be more than zero".to_owned())
    }
}

/// A share of the time, from 1% to 100%.
pub(super) struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.filter(|percent| (1.0..=100.0).contains(percent)).map(|percent| Self(percent / 100.0));
        share.ok_or_else(|| format!("`{text}` is not a share from \"1%\" to \"100%\""))
    }
}

/// Bytes a second.
pub(super) struct Rate(pub u64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The `B` has to be a capital. `100Mb/s` means bits, and would be read as bytes, which is eight times as much.
        let size = text.strip_suffix("/s").filter(|size| size.trim_end().ends_with('B'));
        let bytes = size.and_then(|size| size.trim().parse::<bytesize::ByteSize>().ok()).map(|size| size.as_u64());
        bytes
            .filter(|&bytes| bytes >= 1000)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a rate in bytes such as \"20MB/s\", of at least \"1kB/s\""))
    }
}
