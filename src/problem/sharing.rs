//! Jobs and databases that share a target, and the constants that keep their rows apart.
//!
//! Another job is known by its control table. No command is advised for it, since its job file is not known here.

use itertools::Itertools;

use super::{Action, Code, Problem};
use crate::sql::{ColumnName, ObjectName};

pub fn target_is_a_history(target: &ObjectName, of: &ObjectName) -> Problem {
    Problem::new(Code::TargetClaimed, format!("its target {target} is the history of {of}"))
        .advise("Set another `target`")
}

pub fn target_of_another_database(target: &ObjectName, source: &ObjectName, database: &str) -> Problem {
    Problem::new(Code::TargetClaimed, format!("its target {target} belongs to {source} of the database {database}"))
        .advise("Set a `target` that keeps the two apart")
}

pub fn target_of_another_table(target: &ObjectName, source: &ObjectName) -> Problem {
    Problem::new(Code::TargetClaimed, format!("its target {target} still belongs to {source} in this job"))
        .advise("If that is a slip, set another `target`")
        .command_on(
            &format!("If {source} is this table's old name, or is to give the target up"),
            Action::Retire,
            Some(source),
            Some("lets this table take its rows over"),
        )
}

pub fn target_of_another_job(target: &ObjectName, source: &ObjectName, job: &ObjectName) -> Problem {
    Problem::new(
        Code::TargetClaimed,
        format!("its target {target} belongs to another job, which copies {source} and keeps its state in {job}"),
    )
    .advise("Check this job's control_table and `target`")
    .advise("To share the table, give both jobs different `constants`, the other job first")
    .advise(format!("To take the table over, `retire` {source} with the other job's file"))
}

pub fn history_of_another(history: &ObjectName, of: &ObjectName, job: &ObjectName) -> Problem {
    Problem::new(
        Code::TargetClaimed,
        format!("its history {history} holds the rows of {of}, which the job of {job} copies"),
    )
    .advise("Set another `history`")
}

pub fn constant_missing(job: &ObjectName, constant: &str, target: &ObjectName) -> Problem {
    Problem::new(Code::JobsDisagree, format!("the job of {job} has the constant {constant} in the key of {target}"))
        .advise("Give this job a value for it in `constants`")
}

pub fn rename_not_agreed(job: &ObjectName, column: &str, target: &ObjectName, name: &str) -> Problem {
    Problem::new(Code::JobsDisagree, format!("the job of {job} also writes {column} in {target}")).advise(format!(
        "Ask for the name {name} in every job that shares the table, and the last of them to run renames the column"
    ))
}

pub fn retype_not_agreed(job: &ObjectName, column: &str, target: &ObjectName, ty: &str) -> Problem {
    Problem::new(
        Code::JobsDisagree,
        format!("its expression would make {column} a {ty}, and so empty it in the rows of the job of {job}"),
    )
    .advise("Cast the expression to the column's type, or exclude the column and give the expression a name of its own")
    .advise(format!("Or set the expression in every job that shares {target}"))
}

pub fn other_load_column(job: &ObjectName, target: &ObjectName, column: &str) -> Problem {
    Problem::new(Code::JobsDisagree, format!("the job of {job} marks its loads in {target}")).advise(format!(
        "Set load_column = \"{column}\" here too, and keep both control tables in the schema {}",
        job.schema
    ))
}

pub fn other_deleted_column(job: &ObjectName, target: &ObjectName, column: &str) -> Problem {
    Problem::new(Code::JobsDisagree, format!("the job of {job} marks its deletes in {target}"))
        .advise(format!("Set deleted_column = \"{column}\" here too"))
}

pub fn view_lacks_constants(job: &ObjectName, view: &ObjectName) -> Problem {
    Problem::new(
        Code::JobsDisagree,
        format!("the job of {job} publishes {view} too, and has not yet taken its constants into that view"),
    )
    .advise("Run that job once more")
}

pub fn view_of_other_history(job: &ObjectName, view: &ObjectName, history: &ObjectName) -> Problem {
    Problem::new(Code::JobsDisagree, format!("the job of {job} publishes {view} from the history {history}"))
        .advise("Set that `history` here too")
}

pub fn too_many_constants(most: usize) -> Problem {
    Problem::new(Code::ConstantUnfit, format!("a table takes at most {most} constants")).advise("Take some out")
}

pub fn constant_too_long(constant: &str, most: u16) -> Problem {
    Problem::new(
        Code::ConstantUnfit,
        format!("with the database's name, the constant {constant} has over {most} characters"),
    )
    .advise("Shorten it")
}

pub fn key_lacks_constants(existing: &[ColumnName], wanted: &str) -> Problem {
    let facts = format!(
        "the target's primary key ({}) lacks the constants, so two sources could not have the same key",
        existing.iter().join(", ")
    );
    Problem::new(Code::ConstantUnfit, facts)
        .advise("If another job has just got its constants, let its runs finish first")
        .advise(format!("Otherwise give the key the columns ({wanted})"))
}

pub fn rows_without_constants(columns: &str) -> Problem {
    Problem::new(Code::ConstantUnfit, format!("the target has rows, but no column {columns} to say whose they are"))
        .advise("Add the column, and fill it in those rows")
}

pub fn constant_lost(column: &str) -> Problem {
    Problem::new(
        Code::ConstantChanged,
        format!("`constants` no longer has {column}, which every row of the target needs"),
    )
    .advise("Set `constants` back, or give the table another `target`")
}

pub fn constants_changed_during_fill() -> Problem {
    Problem::new(Code::ConstantChanged, "its constants have changed while a column is being set in its rows")
        .advise("Set them back until a run has exited 0")
}

/// `ours` and `theirs` are written as `name = value`.
pub fn constants_collide(ours: &str, theirs: &str) -> Problem {
    let facts = format!(
        "the target's collation does not tell this source's {ours} from another source's {theirs}, so the two would write the same rows"
    );
    Problem::new(Code::ConstantsCollide, facts)
        .advise("Choose a value that differs by more than its accents, or give this source another `target`")
}

pub fn record_denied(records: &ObjectName) -> Problem {
    Problem::new(
        Code::MissingPermission,
        format!("the record of its target is in {records}, which this login may not read"),
    )
    .advise(format!("The login needs SELECT and UPDATE on {records}"))
}

pub fn record_damaged(records: &ObjectName, id: uuid::Uuid) -> Problem {
    Problem::new(Code::ControlRowDamaged, "the record of its target is damaged, or of a newer stagecopy")
        .advise("If other jobs share the target, check that they all run the same release")
        .advise(format!(
            "Otherwise delete the row of {records} whose ID is {id}, and each job's next run writes it anew"
        ))
}
