//! The result of `plan`.

use itertools::Itertools;

use super::layout::{modes, sum_or_dash, text_table};
use crate::{
    cli::{
        output::Shown,
        summary::{by_table, errors, notes, with_placeholder},
    },
    inspect::{Preview, TablePreview},
    report::{Line, Status},
};

impl Shown for Preview {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let groups = by_table(&self.tables);
        let header = [">group", "table", "mode", "why", "key", "reads", ">rows", ">audit", ">deletes", ">quiet run"];
        let mut text = text_table(header, groups.iter().map(|namesakes| row(namesakes)));
        text += &notes(&self.tables, |t| &t.notes);
        for namesakes in &groups {
            // The statements of one database stand for those of all.
            if let Some(table) = namesakes.iter().find(|t| !t.sql.is_empty()) {
                let database = table.database().map(|name| format!(" in {name}")).unwrap_or_default();
                text += &format!("\n-- {}{database}\n{}", table.name, table.sql.concat());
            }
        }
        text
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

fn row(namesakes: &[&TablePreview]) -> [String; 10] {
    let first = namesakes[0];
    let target =
        if namesakes.len() > 1 { with_placeholder(&first.target, first.database()) } else { first.target.clone() };
    let name = if first.name == target || target.is_empty() {
        first.name.clone()
    } else {
        format!("{} -> {target}", first.name)
    };
    [
        first.group.to_string(),
        name,
        modes(namesakes, |t| t.mode),
        common_text(namesakes, |t| &t.why),
        common_text(namesakes, |t| &t.key),
        common_text(namesakes, |t| &t.window),
        sum_or_dash(namesakes, |t| t.rows),
        sum_or_dash(namesakes, |t| t.audit_rows),
        sum_or_dash(namesakes, |t| t.deletes),
        sum_or_dash(namesakes, |t| t.quiet_rows),
    ]
}

/// Each database may have its own reasons and times, so a text is shown only if all have the same.
fn common_text(namesakes: &[&TablePreview], text: fn(&TablePreview) -> &String) -> String {
    match namesakes.iter().map(|t| text(t)).all_equal_value() {
        Ok(same) => same.clone(),
        Err(_) => "by database".to_owned(),
    }
}
