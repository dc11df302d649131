//! Waiting, and time limits that hold however slow the binary or the machine is.

use std::{
    fmt,
    time::{Duration, Instant},
};

use super::Lab;

/// The limits in the tests are written for a first run of three rows that takes so long.
const USUAL_RUN: Duration = Duration::from_millis(150);

/// A period that a command line and a job file accept.
#[derive(Clone, Copy)]
pub struct Period(pub Duration);

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}ms", self.0.as_millis())
    }
}

impl Lab {
    /// Returns a time limit within which a run has to get to some request. It times a small run first, and grows in
    /// proportion if that is slow, so that no test depends on the speed of a debug build.
    pub fn time_limit(&self, usual_seconds: f64) -> Period {
        let lab = if self.server.sandbox.is_some() { Self::new() } else { self.another() };
        lab.seed_source(3);
        let started = Instant::now();
        lab.run();
        let slowness = started.elapsed().div_duration_f64(USUAL_RUN).max(1.0);
        Period(Duration::from_millis((usual_seconds * slowness * 1000.0) as u64))
    }
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}
