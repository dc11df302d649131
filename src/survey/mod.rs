//! Looks at both databases, makes the plan, and passes each table through its guards. It writes
//! nothing, so every command shares it.

mod admission;
mod constants;
mod databases;
mod emptying;
mod hazards;
mod inspection;
mod planner;
mod servers;
mod siblings;
mod source_checks;
mod take;
mod target;

pub use admission::{Admission, Consent, admit};
pub use databases::{SourceDatabase, SourceDatabases, each_database};
pub use servers::Servers;
pub use source_checks::check_keys;
pub use take::Survey;
