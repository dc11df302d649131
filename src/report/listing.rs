//! The result of a command that goes through tables, in one database or in many.

use serde::Serialize;

use super::Status;
use crate::problem::{Message, Place, Refusal};

/// What a command says of one table.
pub trait Line: Default {
    fn database(&self) -> Option<&str>;
    fn name(&self) -> &str;
    fn status(&self) -> Status;
    fn error(&self) -> Option<&Message>;
    fn set_database(&mut self, database: &str);
    /// Makes the one line that stands for all tables of a database that could not be read.
    fn of_all(error: Message) -> Self;
}

/// Implements [`Line`] for a struct that has the fields `database`, `name`, `status` and `error`.
macro_rules! is_a_line {
    ($table:ty) => {
        impl $crate::report::Line for $table {
            fn database(&self) -> Option<&str> {
                self.database.as_deref()
            }

            fn name(&self) -> &str {
                &self.name
            }

            fn status(&self) -> $crate::report::Status {
                self.status
            }

            fn error(&self) -> Option<&$crate::problem::Message> {
                self.error.as_ref()
            }

            fn set_database(&mut self, database: &str) {
                self.database = Some(database.to_owned());
            }

            fn of_all(error: $crate::problem::Message) -> Self {
                Self {
                    name: "*.*".to_owned(),
                    status: $crate::report::Status::Failed,
                    error: Some(error),
                    ..Self::default()
                }
            }
        }
    };
}
pub(crate) use is_a_line;

#[derive(Debug, Serialize)]
pub struct Listing<T> {
    pub status: Status,
    pub tables: Vec<T>,
}

impl<T: Line> From<Vec<T>> for Listing<T> {
    fn from(tables: Vec<T>) -> Self {
        Self { status: Status::ok_if(tables.iter().all(|table| table.status() != Status::Failed)), tables }
    }
}

/// What a command found in one database, or in several.
pub trait PerDatabase: Sized {
    /// Makes the result for a database that the command could not read at all.
    fn failed(refusal: &Refusal, place: &Place) -> Self;
    fn in_database(self, database: &str) -> Self;
    fn merge(self, other: Self) -> Self;
}

impl<T: Line> PerDatabase for Listing<T> {
    fn failed(refusal: &Refusal, place: &Place) -> Self {
        vec![T::of_all(refusal.message(place))].into()
    }

    fn in_database(mut self, database: &str) -> Self {
        for table in &mut self.tables {
            table.set_database(database);
        }
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.tables.extend(other.tables);
        Self { status: Status::ok_if(self.status == Status::Ok && other.status == Status::Ok), ..self }
    }
}
