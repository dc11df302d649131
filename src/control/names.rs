//! The names of a job's own tables, and of one run in them.

use crate::{
    sql::{ObjectName, Params},
    state::Time,
};

#[derive(Debug, Clone)]
pub struct Control {
    pub table: ObjectName,
    pub(super) windows: ObjectName,
    pub(super) log: ObjectName,
}

impl Control {
    pub fn new(table: &ObjectName) -> Self {
        Self {
            table: table.clone(),
            windows: table.sibling("LoadWindowControl"),
            log: table.sibling(format!("{}Log", table.name)),
        }
    }

    pub fn tables(&self) -> [ObjectName; 3] {
        [self.table.clone(), self.windows.clone(), self.log.clone()]
    }

    /// This condition holds unless a later run of the job has begun, which means that this one has lost its lock.
    pub(super) fn is_latest(&self, load: &Load, params: &mut Params) -> String {
        let (windows, table) = (self.windows.quoted(), params.bind(self.table.quoted()));
        format!("NOT EXISTS (SELECT 1 FROM {windows} AS w WHERE w.LoadID > {} AND w.ControlTable = {table})", load.id)
    }
}

/// One run's row in `LoadWindowControl`.
#[derive(Debug, Clone)]
pub struct Load {
    pub id: i64,
    pub token: String,
    pub began: Time,
}
