//! The commands that only look: `verify`, `check`, `plan`, `status` and `init`.

mod check;
mod findings;
mod hints;
mod init;
mod init_text;
mod permissions;
mod plan;
mod plan_sql;
mod sample;
mod status;
mod usual_names;
mod verify;

pub use check::{Checkup, check};
pub use findings::{Finding, Severity};
pub use init::{Draft, init};
pub use plan::{Preview, TablePreview, preview};
pub use status::{Overview, PublishedTo, TableStatus, status};
pub use verify::{TableVerification, Verification, verify};
