//! The result of `init`.

use crate::{cli::output::Shown, inspect::Draft, report::Status};

impl Shown for Draft {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        let variables = if self.variables.is_empty() {
            String::new()
        } else {
            format!("It holds no password: set {} in the environment.\n", self.variables.join(" and "))
        };
        let databases = match self.databases.len() {
            0 => String::new(),
            1 => " of 1 database".to_owned(),
            many => format!(" of {many} databases"),
        };
        format!("Wrote {} with {} tables{databases}.\n{variables}Next: {}\n", self.file, self.tables.len(), self.next)
    }
}
