//! What a run costs a server.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// Adds up the time for which statements have run, in microseconds.
#[derive(Debug, Default)]
pub struct Meter(AtomicU64);

impl Meter {
    pub(super) fn add(&self, time: Duration) {
        self.0.fetch_add(time.as_micros() as u64, Relaxed);
    }

    pub fn seconds(&self) -> f64 {
        self.0.load(Relaxed) as f64 / 1e6
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct SourceCost {
    /// The time for which statements ran on the source, summed over the connections.
    pub source_seconds: f64,
    /// The CPU time and the reads are `None` where the server does not tell them.
    pub source_cpu_seconds: Option<f64>,
    pub source_logical_reads: Option<u64>,
}

impl std::ops::AddAssign for SourceCost {
    fn add_assign(&mut self, other: Self) {
        self.source_seconds += other.source_seconds;
        if let Some(seconds) = other.source_cpu_seconds {
            self.source_cpu_seconds = Some(self.source_cpu_seconds.unwrap_or(0.0) + seconds);
        }
        if let Some(reads) = other.source_logical_reads {
            self.source_logical_reads = Some(self.source_logical_reads.unwrap_or(0).saturating_add(reads));
        }
    }
}

/// What a session has cost since its login.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub(super) struct SessionCost {
    /// The CPU time in milliseconds.
    cpu: u64,
    logical_reads: u64,
}

impl SessionCost {
    pub fn since(self, earlier: Self) -> SourceCost {
        SourceCost {
            source_seconds: 0.0,
            source_cpu_seconds: Some(self.cpu.saturating_sub(earlier.cpu) as f64 / 1000.0),
            source_logical_reads: Some(self.logical_reads.saturating_sub(earlier.logical_reads)),
        }
    }
}
