//! The result of `completions`.

use serde::Serialize;

use crate::{cli::output::Shown, report::Status};

#[derive(Serialize)]
pub struct Completions {
    pub status: Status,
    pub script: String,
}

impl Shown for Completions {
    fn status(&self) -> Status {
        self.status
    }

    fn text(&self) -> String {
        self.script.clone()
    }
}
