//! What keeps a run, or one of its tables, from getting to its end.

use std::time::Duration;

use super::{Action, Code, Problem};
use crate::sql::ObjectName;

/// Running out of time has an error type of its own, since it ends a table's work without failing the table.
#[derive(Debug, thiserror::Error)]
#[error("max_time ran out")]
pub struct OutOfTime;

const GOES_ON: &str = "The next run goes on from here";

pub fn out_of_time() -> Problem {
    Problem::new(Code::OutOfTime, OutOfTime.to_string()).advise(GOES_ON)
}

pub fn round_is_over() -> Problem {
    Problem::new(Code::OutOfTime, "the table has had its share of this round")
        .advise("The next round goes on from here")
}

pub fn stopped_by_signal() -> Problem {
    Problem::new(Code::Interrupted, "stopped by a signal").advise(GOES_ON)
}

pub fn copy_stopped_by_signal() -> Problem {
    Problem::new(Code::Interrupted, "stopped by a signal")
}

pub fn signal_before_table() -> Problem {
    Problem::new(Code::Interrupted, "a signal stopped the run before this table was done")
}

pub fn stopped_before_table() -> Problem {
    Problem::new(Code::Interrupted, "the run stopped before this table was done")
}

pub fn killed() -> Problem {
    Problem::new(Code::Interrupted, "the last run was killed, or lost the target, before this table was done")
        .advise(GOES_ON)
}

pub fn job_busy(control_table: &ObjectName, holder: Option<String>) -> Problem {
    let holder = holder.map(|holder| format!(": {holder}")).unwrap_or_default();
    Problem::new(Code::JobBusy, format!("another run holds the lock on {control_table}{holder}"))
        .advise("The command `status` shows what that run is doing")
        .advise("Wait for it to end, or repeat this command with --wait 30m")
        .advise("If it is a run of another job, give this job its own control_table")
}

pub fn target_busy() -> Problem {
    Problem::new(
        Code::TargetBusy,
        "this run waited in vain for another job or database, which is altering or writing the target",
    )
    .advise("Nothing is wrong with this job, and its next run tries again")
}

pub fn target_changed() -> Problem {
    Problem::new(Code::TargetBusy, "another job or database has altered the target during this run")
        .advise("Nothing is wrong with this job, and its next run goes on from here")
}

pub fn lock_connection_lost() -> Problem {
    Problem::new(Code::LockLost, "the connection that held the job's lock was lost").advise(GOES_ON)
}

pub fn parent_not_copied(parent: &ObjectName) -> Problem {
    Problem::new(Code::ParentNotCopied, format!("it depends on {parent}, which was not copied"))
        .advise("Mend that table first")
}

pub fn late(late: usize, of_tables: usize) -> Problem {
    Problem::new(Code::Late, format!("{late} of {of_tables} tables are past --max-lag"))
}

pub fn nothing_copied_yet() -> Problem {
    Problem::new(Code::Late, "no table has been copied yet")
}

pub fn target_emptied() -> Problem {
    Problem::new(Code::TargetEmptied, "its target has been emptied or dropped since the last run")
        .advise("The next run loads it again, or says why it cannot")
}

pub fn no_target_yet(target: &ObjectName) -> Problem {
    Problem::new(Code::NotCopiedYet, format!("the target has no table {target} yet"))
        .command("To create and load it", Action::Run)
}

pub fn target_is_behind() -> Problem {
    Problem::new(Code::NotCopiedYet, "the target's columns are behind the source's")
        .command("To add and widen them", Action::Run)
}

pub fn rows_differ() -> Problem {
    Problem::new(Code::RowsDiffer, "the rows differ")
        .advise("The table has no key, so a row that has changed is both missing and extra")
}

/// Says how far a one-off copy got, after the facts of what has stopped it.
pub fn with_progress(problem: Problem, progress: &str) -> Problem {
    problem.with_facts(|facts| format!("{progress}: {facts}"))
}

pub fn would_fail(problem: Problem) -> Problem {
    problem.with_facts(|facts| format!("a run would fail: {facts}"))
}

fn too_long(work: &str, limit: Duration) -> Problem {
    let limit = humantime::format_duration(limit);
    Problem::new(
        Code::TooLong,
        format!(
            "{work} cannot be split, and did not fit into max_time ({limit}) in two runs, so it is left alone for 24 hours"
        ),
    )
}

pub fn change_too_long(limit: Duration) -> Problem {
    too_long("the change to its target", limit).command("To give it the time that it needs", Action::RunLonger)
}

pub fn replacing_too_long(limit: Duration) -> Problem {
    too_long("replacing all of its rows", limit)
        .advise("Take `mode` out, so that it is copied in batches")
        .command("Or, to give it the time just once", Action::RunLonger)
}

pub fn scan_too_long(limit: Duration) -> Problem {
    too_long("a scan of the table, which has no key,", limit)
        .advise("Give the table a `key`, or an index on any copied column in the source, so that it is read in ranges")
        .command("Or, to give it the time just once", Action::RunLonger)
}

pub fn tail_too_long(limit: Duration) -> Problem {
    too_long("replacing its newest rows", limit)
        .advise("Take `mode` and `tail` out, so that it is copied in batches")
        .command("Or, to give it the time just once", Action::RunLonger)
}

pub fn table_locked() -> Problem {
    Problem::new(Code::TableLocked, "its target has to be altered, and another session has held a lock on it")
        .advise("Nothing was changed, and the next run tries again")
}
