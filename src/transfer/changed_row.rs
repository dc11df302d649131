//! A row as it was read, with what is known of it.

use crate::{plan::Age, sql::Row};

/// A source row that the target does not have in this form.
#[derive(Debug)]
pub struct ChangedRow {
    pub row: Row,
    pub age: Age,
    /// These columns differ. It is `None` if the target lacks the row.
    pub columns: Option<Vec<usize>>,
}

impl ChangedRow {
    /// Says whether the row is left for the next run.
    pub fn is_deferred(&self) -> bool {
        self.age == Age::Deferred && self.columns.is_none()
    }

    /// Makes a missing row from a row as it was read. A value after the first `width` is the tag that gives its age.
    pub fn missing(mut row: Row, width: usize) -> Self {
        let age = Age::from_tag(row.get(width));
        row.truncate(width);
        Self { row, age, columns: None }
    }
}
