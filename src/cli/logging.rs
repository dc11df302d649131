//! Writes logs and progress to stderr, as bars on a terminal and as timestamped lines anywhere else.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressDrawTarget;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::args::Display;
use crate::report::Terminal;

pub fn start(display: Display) -> Terminal {
    let is_terminal = io::stderr().is_terminal();
    let progress =
        Terminal::on(if display.quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() });
    let level = match display.verbose {
        0 if display.quiet => Level::ERROR,
        0 if is_terminal => Level::WARN,
        0 => Level::INFO,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let bars = progress.clone();
    let lines = fmt::layer()
        .with_writer(move || AboveBars(bars.clone()))
        .with_target(false)
        .with_timer(fmt::time::ChronoLocal::new("%FT%T%.3f%:z".to_owned()));
    // Only our own events are logged. The driver's events quote the server's messages, which may hold values of rows.
    tracing_subscriber::registry().with(Targets::new().with_target("stagecopy", level)).with(lines).init();
    progress
}

/// Writes a log line while the progress bars are hidden, so that the two do not mix.
struct AboveBars(Terminal);

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // This stream takes the colours out, or translates them for the console of an older Windows.
        // A log that nobody reads any more is no reason to stop a copy.
        self.0.suspend(|| anstream::stderr().write_all(line)).ok();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
