//! The results of `retire`, `reload` and `forget`.

use itertools::Itertools;

use super::layout::{join_lines, sum, text_table};
use crate::{
    cli::{
        output::Shown,
        summary::{by_table, errors, messages},
    },
    maintain::{Forgotten, Maintenance},
    report::{Line, Status},
};

impl Shown for Maintenance {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for table in &self.tables {
            for cost in &table.costs {
                lines.push((table, format!("the next run {cost}")));
            }
            if let Some(done) = &table.done {
                lines.push((table, done.clone()));
            }
        }
        join_lines(messages(lines))
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}

impl Shown for Forgotten {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        if self.status != Status::Ok {
            return "Nothing was erased.\n".to_owned();
        }
        let rows = by_table(&self.tables)
            .into_iter()
            .map(|namesakes| [namesakes[0].name.clone(), sum(&namesakes, |t| t.rows), sum(&namesakes, |t| t.versions)]);
        let mut text = text_table(["table", ">rows", ">earlier versions"], rows);
        let databases = self.tables.iter().filter_map(Line::database).unique().join(", ");
        if !databases.is_empty() {
            text += &format!("databases: {databases}\n");
        }
        if !self.dropped.is_empty() {
            let label = if self.erased { "dropped" } else { "to be dropped" };
            text += &format!("{label}: {}\n", self.dropped.join(", "));
        }
        for note in &self.notes {
            text += &format!("note: {note}\n");
        }
        let conclusion = match &self.command {
            Some(command) => format!("Nothing was changed. To erase all of this for good, use `{command}`.\n"),
            None => "All of this is erased, with its control rows and its log.\n".to_owned(),
        };
        text + &conclusion
    }

    fn problems(&self) -> Vec<String> {
        errors(&self.tables)
    }
}
