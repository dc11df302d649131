//! Looks at both databases, makes the plan, and passes each table through its guards. It writes
//! nothing, so every command shares it.

mod admission;
mod hazards;
mod roll;
mod servers;
mod take;

pub use admission::{Admission, Consent, admit, check_keys};
pub use roll::{Roll, Tenant, each_database};
pub use servers::Servers;
pub use take::Survey;
