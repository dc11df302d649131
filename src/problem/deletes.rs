//! Deletes that a guard refuses.

use super::{Action, Code, Problem};
use crate::{
    job::MaxDelete,
    sql::{Key, ObjectName},
};

pub fn mass_delete(table: &ObjectName, rows: u64, of_rows: u64, limit: MaxDelete) -> Problem {
    let facts = format!(
        "{rows} of its {of_rows} rows are gone from the source, which is more than max_delete ({limit}), so they were kept"
    );
    Problem::new(Code::MassDelete, facts)
        .advise("If they went by accident or by a wrong `where`, mend that, and the next run goes on")
        .command_on("If it is intended", Action::AllowMassDelete, Some(table), Some("deletes them in the target too"))
}

pub fn foreign_rows(rows: u64, sample: &[Key]) -> Problem {
    let keys = if sample.is_empty() { String::new() } else { format!(" (keys {})", Key::sample(sample)) };
    Problem::new(
        Code::ForeignRows,
        format!("the target has {rows} rows that the source lacks{keys}, and it had rows before stagecopy first ran"),
    )
    .advise("Set deletes = \"keep\" to keep them, or deletes = \"mirror\" to delete them")
}

pub fn may_cascade() -> Problem {
    Problem::new(
        Code::MissingPermission,
        "rows have to be deleted, but this login cannot see all foreign keys that may cascade from them",
    )
    .advise("GRANT VIEW DEFINITION on the target database")
}

pub fn wait_for_children(children: &str) -> Problem {
    Problem::new(
        Code::DeletesWait,
        format!("its deletes wait for those of {children}, whose rows would be left without their parents"),
    )
    .advise(format!("Settle the deletes of {children} first"))
}
