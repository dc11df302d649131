//! What has to hold before any mode deletes a row. [`MaxDelete::allows`] has the arithmetic of `max_delete`, and
//! `steps/guards.rs` does the counting.

use crate::{
    job::{MaxDelete, Settings},
    problem::{self, Problem},
    sql::{Key, ObjectName},
};

pub struct DeleteRules<'a> {
    pub table: &'a ObjectName,
    pub settings: &'a Settings,
    /// The target had rows before we met it, which may not be the source's.
    pub inherited: bool,
    /// A foreign key that this login cannot see may point at the table.
    pub may_cascade: bool,
}

impl DeleteRules<'_> {
    /// Says whether the target's rows may be somebody else's, and the job file does not say what `deletes` should do.
    pub fn may_hold_foreign_rows(&self) -> bool {
        self.inherited && self.settings.deletes.is_none()
    }

    /// Fails if no row of this table may be deleted, however few they are.
    pub fn allow_any(&self, rows: u64, sample: &[Key]) -> Result<(), Problem> {
        if self.may_hold_foreign_rows() {
            return Err(problem::deletes::foreign_rows(rows, sample));
        }
        Self::refuse_cascade(self.may_cascade)
    }

    pub fn refuse_cascade(may_cascade: bool) -> Result<(), Problem> {
        if may_cascade { Err(problem::deletes::may_cascade()) } else { Ok(()) }
    }

    pub fn limit(&self) -> MaxDelete {
        self.settings.max_delete.unwrap_or_default()
    }

    /// Fails if deleting `rows` out of `of_rows` is more than `max_delete` allows.
    pub fn allow_count(&self, rows: u64, of_rows: u64) -> Result<(), Problem> {
        let limit = self.limit();
        if limit.allows(rows, of_rows) {
            Ok(())
        } else {
            Err(problem::deletes::mass_delete(self.table, rows, of_rows, limit))
        }
    }

    /// Says why a run would refuse this many deletes, if it would.
    pub fn refusal(&self, rows: u64, of_rows: u64) -> Option<Problem> {
        self.allow_any(rows, &[]).and(self.allow_count(rows, of_rows)).err()
    }
}
