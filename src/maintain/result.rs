//! What `retire`, `reload` or `forget` did.

use serde::Serialize;

use crate::{
    problem::{Message, with_code},
    report::{Listing, Status, is_a_line},
};

pub type Maintenance = Listing<Maintained>;
is_a_line!(Maintained);

#[derive(Debug, Default, Serialize)]
pub struct Maintained {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    pub status: Status,
    pub done: Option<String>,
    /// What the next run gives up because of the hazards that `reload` has accepted.
    pub costs: Vec<String>,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
}

#[derive(Debug, Serialize)]
pub struct Forgotten {
    pub status: Status,
    /// If this is false, the result says what would be erased.
    pub erased: bool,
    pub tables: Vec<ForgottenTable>,
    /// These tables and views are dropped.
    pub dropped: Vec<String>,
    pub notes: Vec<String>,
    /// The command that does the erasing, if this result only lists what would be erased.
    pub command: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct ForgottenTable {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    pub status: Status,
    pub rows: u64,
    /// The number of the table's rows in its history.
    pub versions: u64,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
}

is_a_line!(ForgottenTable);
