//! Progress on a terminal: one line for the whole command, and one for each table that is at work.

use std::{fmt::Write, sync::OnceLock, time::Duration};

use indicatif::{
    HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle,
};

const TICK: Duration = Duration::from_millis(200);

/// The progress lines of a command. The default terminal is hidden, and shows nothing.
#[derive(Clone)]
pub struct Terminal {
    lines: MultiProgress,
    overall: ProgressBar,
}

impl Default for Terminal {
    fn default() -> Self {
        Self::on(ProgressDrawTarget::hidden())
    }
}

impl Terminal {
    pub fn on(target: ProgressDrawTarget) -> Self {
        let rows = |state: &ProgressState, line: &mut dyn Write| {
            if state.pos() > 0 {
                write!(line, ", {} rows", HumanCount(state.pos())).ok();
            }
        };
        let lines = MultiProgress::with_draw_target(target);
        let overall_style = style("{spinner} {msg}{rows}, {elapsed}").with_key("rows", rows);
        let overall = lines.add(ProgressBar::hidden().with_style(overall_style));
        Self { lines, overall }
    }

    /// Shows the overall line, with its counts at zero.
    pub fn begin(&self, message: &'static str) {
        self.overall.reset();
        self.say(message.to_owned());
        if !self.lines.is_hidden() {
            self.overall.enable_steady_tick(TICK);
        }
    }

    /// Takes the overall line away, so that a result can be printed.
    pub fn end(&self) {
        self.overall.disable_steady_tick();
        self.overall.finish_and_clear();
    }

    pub fn say(&self, message: String) {
        self.overall.set_message(message);
    }

    pub fn add_rows(&self, rows: u64) {
        self.overall.inc(rows);
    }

    /// Hides all lines while something else is printed.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.lines.suspend(print)
    }

    /// Shows a pause for as long as it is awaited.
    pub async fn pause<T>(&self) -> T {
        let line = Progress::with_style(style("paused by pause_when {spinner} {elapsed}"));
        line.show(self);
        std::future::pending().await
    }
}

/// One table's line.
pub struct Progress {
    bar: ProgressBar,
    terminal: OnceLock<Terminal>,
}

impl Progress {
    pub fn hidden(name: impl ToString) -> Self {
        let line = Self::with_style(style("{prefix:30!} {spinner} {human_pos} rows, {per_sec:0}, {elapsed}"));
        line.bar.set_prefix(name.to_string());
        line
    }

    fn with_style(style: ProgressStyle) -> Self {
        Self { bar: ProgressBar::hidden().with_style(style), terminal: OnceLock::new() }
    }

    pub fn show(&self, terminal: &Terminal) {
        if !terminal.lines.is_hidden() {
            self.terminal.get_or_init(|| terminal.clone());
            terminal.lines.add(self.bar.clone()).reset();
            self.bar.enable_steady_tick(TICK);
        }
    }

    /// Shows a bar, once the number of rows is known.
    pub fn expect(&self, rows: u64) {
        let left = |state: &ProgressState, line: &mut dyn Write| {
            if has_estimate(state.elapsed(), state.pos(), state.len().unwrap_or(0)) {
                write!(line, ", {:#} left", HumanDuration(state.eta())).ok();
            }
        };
        self.bar.set_length(self.bar.position() + rows);
        self.bar.set_style(
            style("{prefix:30!} {wide_bar} {human_pos}/{human_len} rows, {per_sec:0}{left}").with_key("left", left),
        );
    }

    pub fn add(&self, rows: u64) {
        self.bar.inc(rows);
        if let Some(terminal) = self.terminal.get() {
            terminal.add_rows(rows);
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

/// Says whether the time that is left can be estimated. The first seconds and the first rows say little about the rest.
/// `total` is itself an estimate, which `done` may exceed.
fn has_estimate(elapsed: Duration, done: u64, total: u64) -> bool {
    let is_under_way = elapsed >= Duration::from_secs(5) && done >= total / 50 || elapsed >= Duration::from_secs(60);
    is_under_way && 0 < done && done < total
}

fn style(template: &str) -> ProgressStyle {
    // The fonts of Windows' older console lack the default spinner's Braille.
    ProgressStyle::with_template(template).expect("the templates are valid").tick_chars(r"|/-\ ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_shown_only_once_it_means_something() {
        for (seconds, done, expected) in
            [(1, 500, false), (6, 5, false), (6, 20, true), (60, 5, true), (600, 0, false), (600, 1200, false)]
        {
            assert_eq!(
                has_estimate(Duration::from_secs(seconds), done, 1000),
                expected,
                "{done} rows after {seconds}s"
            );
        }
    }
}
