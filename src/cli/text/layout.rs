//! Lays out a table of text, and fills its cells. A row may stand for several tables, whose figures are then summed up.

use std::fmt::Display;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

use crate::{cli::summary::tally, job::Mode, report::Line};

/// A column whose header starts with `>` is right-aligned.
pub fn text_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.map(|name| name.trim_start_matches('>'))).add_rows(rows);
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if name.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// Ends each line with a line break.
pub fn join_lines(lines: Vec<String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn count(n: u64) -> String {
    HumanCount(n).to_string()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn sum<T>(tables: &[&T], figure: impl Fn(&T) -> u64) -> String {
    count(tables.iter().map(|table| figure(table)).sum())
}

/// Returns a dash if none of the tables has the figure.
pub fn sum_or_dash<T>(tables: &[&T], figure: impl Fn(&T) -> Option<u64>) -> String {
    let sum = tables.iter().filter_map(|table| figure(table)).reduce(u64::saturating_add);
    or_dash(sum.map(count))
}

pub fn statuses<T: Line>(tables: &[&T]) -> String {
    tally(tables.iter().map(|table| table.status().word().to_owned()))
}

pub fn modes<T>(tables: &[&T], mode: fn(&T) -> Option<Mode>) -> String {
    let modes = tally(tables.iter().filter_map(|table| mode(table)).map(|mode| mode.to_string()));
    if modes.is_empty() { "-".to_owned() } else { modes }
}
