//! What a job keeps on a target for the sake of reports. Its layout and its claim both have it.

use serde::{Deserialize, Serialize};

use crate::sql::{ColumnName, Compression, ObjectName};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reporting {
    /// These are the tags of the indexes that the job wants, so that no other job drops them.
    pub indexes: Vec<String>,
    /// This is `None` if the job leaves the storage as it finds it.
    pub storage: Option<Compression>,
    pub view: Option<View>,
}

impl Reporting {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub name: ObjectName,
    pub history: ObjectName,
    /// The view tells the job's rows by these columns. One that is still being filled is not among them.
    pub constants: Vec<ColumnName>,
    /// The view leaves out marked rows. This is recorded since, on a shared table, a job can begin to mark rows with no
    /// change to the table, and the view then has to be defined anew.
    pub has_marks: bool,
}
