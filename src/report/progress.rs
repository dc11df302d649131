//! A table's line of progress on a terminal.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn hidden(name: impl ToString) -> Self {
        let style = style("{prefix:30!} {spinner} {human_pos} rows, {per_sec:0}, {elapsed}");
        Self(ProgressBar::hidden().with_prefix(name.to_string()).with_style(style))
    }

    /// Shows a pause for as long as it is awaited.
    pub async fn pause<T>(display: &MultiProgress) -> T {
        let line = Self(ProgressBar::hidden().with_style(style("paused by pause_when {spinner} {elapsed}")));
        line.show(display);
        std::future::pending().await
    }

    pub fn show(&self, display: &MultiProgress) {
        if !display.is_hidden() {
            display.add(self.0.clone()).reset();
            self.0.enable_steady_tick(Duration::from_millis(200));
        }
    }

    /// Shows a bar with the time left, once the number of rows is known.
    pub fn expect(&self, rows: u64) {
        self.0.set_length(self.0.position() + rows);
        self.0.set_style(style("{prefix:30!} {wide_bar} {human_pos}/{human_len} rows, {per_sec:0}, {eta} left"));
    }

    pub fn add(&self, rows: u64) {
        self.0.inc(rows);
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    // The fonts of Windows' older console lack the default spinner's Braille.
    ProgressStyle::with_template(template).expect("the templates are valid").tick_chars(r"|/-\ ")
}
