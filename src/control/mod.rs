//! The control table, the log of runs, and the lock. They live in the target, so that rows and
//! state commit together.

mod databases;
mod earlier_claims;
mod fence;
mod forgetting;
mod holder;
mod lock;
mod names;
mod publication;
mod readiness;
mod records;
mod retirement;
mod rows;
mod run_log;
mod schema;
mod target_lock;

pub use databases::{DatabaseStanding, KnownDatabase, KnownTable};
pub use earlier_claims::{adopt_claims, is_control_table};
pub use fence::Fence;
pub use forgetting::Forgetting;
pub use holder::Holder;
pub use lock::{Lock, LockName, LockRequest};
pub use names::{Control, Load};
pub use publication::{Publication, Published};
pub use readiness::{Readiness, Ready, Uncopied};
pub use records::{RecordRows, TargetCheck, read_records};
pub use retirement::{Retired, Retirement};
pub use run_log::{Closing, LoggedRun, Outcome, PastRun, RunLog};
pub use schema::{create_tables, refuse_foreign_tables};
pub use target_lock::{Alters, RecordWrite, TargetLock};
