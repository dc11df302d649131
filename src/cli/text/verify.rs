//! The result of `verify`.

use itertools::Itertools;

use super::layout::{count, join_lines, statuses, sum, sum_or_dash, text_table};
use crate::{
    cli::{
        output::Shown,
        summary::{by_table, errors, messages, notes},
    },
    inspect::{TableVerification, Verification},
    report::Status,
};

impl Shown for Verification {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let header = ["table", "status", ">rows", ">missing", ">extra", ">different", ">lag", ">damage"];
        let table = text_table(header, by_table(&self.tables).iter().map(|namesakes| row(namesakes)));
        table + &differences(&self.tables) + &total_and_advice(&self.tables) + &notes(&self.tables, |t| &t.notes)
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

fn row(namesakes: &[&TableVerification]) -> [String; 8] {
    [
        namesakes[0].name.clone(),
        statuses(namesakes),
        sum(namesakes, |t| t.read),
        sum(namesakes, |t| t.missing),
        sum(namesakes, |t| t.extra),
        sum(namesakes, |t| t.different),
        sum_or_dash(namesakes, |t| t.lag),
        sum_or_dash(namesakes, |t| t.damage),
    ]
}

/// Lists the first rows that differ in each table, and then the tables whose extra rows a run would keep.
fn differences(tables: &[TableVerification]) -> String {
    let mut lines = Vec::new();
    for table in tables {
        let lists = [
            ("first missing keys", table.missing_keys.join(", ")),
            ("first extra keys", table.extra_keys.join(", ")),
            ("first different keys", table.different_keys.join(", ")),
            ("first missing rows", table.missing_rows.join(", ")),
            ("first extra rows", table.extra_rows.join(", ")),
            ("columns that differ", table.columns.iter().join(", ")),
        ];
        for (label, list) in lists {
            if !list.is_empty() {
                lines.push((table, format!("{label}: {list}")));
            }
        }
    }
    for table in tables {
        if let Some(why) = &table.deletes_held {
            lines.push((table, format!("a run will not delete the extra rows: {why}")));
        }
    }
    join_lines(messages(lines))
}

fn total_and_advice(tables: &[TableVerification]) -> String {
    let failed = tables.iter().filter(|t| t.status == Status::Failed).collect_vec();
    let checked = tables.iter().filter(|t| t.status != Status::Skipped).count();
    let equal = checked - failed.len();
    let rows = count(tables.iter().map(|t| t.read).sum());
    let mut text = format!("{equal} of {checked} tables equal, {rows} rows compared\n");
    if failed.iter().any(|t| t.missing + t.different > t.damage.unwrap_or(0)) {
        text += "The next run copies the rows that have changed since the last.\n";
    }
    // Only a table with no key has `extra_rows`, and such a table has no key check.
    if failed.iter().any(|t| t.extra > 0 && t.deletes_held.is_none() && t.extra_rows.is_empty()) {
        text += "The next check of the keys deletes the extra rows.\n";
    }
    text
}
