//! The control table, the log of runs, and the lock. They live in the target, so that rows and
//! state commit together.

mod claims;
mod fence;
mod lock;
mod names;
mod publication;
mod readiness;
mod roster;
mod rows;
mod run_log;
mod schema;

pub use claims::adopt_claims;
pub use fence::Fence;
pub use lock::{Busy, Lock};
pub use names::{Control, Load};
pub use publication::{Publication, Published};
pub use readiness::{Readiness, Ready};
pub use roster::RosterRow;
pub use run_log::{Closing, LoggedRun, Outcome, PastRun, RunLog};
pub use schema::{check_layouts, create_tables};
