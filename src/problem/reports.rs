//! Views that cannot be published, or no longer show what they should.

use super::{Action, Code, Problem};
use crate::sql::{ObjectName, ddl};

pub fn needs_history() -> Problem {
    Problem::new(
        Code::CannotPublish,
        "`publish` needs a history, from which a view shows earlier versions while a run is under way",
    )
    .advise("Set history = \"history.*\" too")
}

pub fn name_taken(view: &ObjectName) -> Problem {
    Problem::new(Code::CannotPublish, format!("{view} exists, and is no view that stagecopy keeps on this target"))
        .advise("Set `publish` to another name, or take that object out of the way")
}

pub fn needs_row_versions(database: &str) -> Problem {
    Problem::new(
        Code::CannotPublish,
        "without READ_COMMITTED_SNAPSHOT in the target, a report could still see half a run through `publish`",
    )
    .statement(
        "At a quiet time, since this ends all sessions in the target database,",
        ddl::enable_read_committed_snapshot(database),
    )
}

pub fn view_gone(view: &ObjectName) -> Problem {
    Problem::new(Code::ViewDamaged, format!("its view {view} has been dropped since the last run"))
        .command("The next run makes it again. To do that now", Action::Run)
}

pub fn load_doubled(loads: &ObjectName) -> Problem {
    Problem::new(
        Code::ViewDamaged,
        format!("it has more than one row in {loads}, so its view fails or shows rows twice"),
    )
    .command("The next run mends that. To do so now", Action::Run)
}
