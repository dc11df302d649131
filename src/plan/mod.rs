//! Turns a job and two catalogs into a plan: which tables, in which order, by which key and mode. No I/O.
//!
//! `guards/` says why a table is refused.

mod assemble;
mod deferral;
mod guards;
mod job;
mod key;
mod mode;
mod order;
#[cfg(test)]
mod property_tests;
mod select;
mod table;
mod target;
#[cfg(test)]
mod test_database;
#[cfg(test)]
mod tests;
mod unmatched;
mod window;

pub use deferral::Deferral;
pub use guards::{DeleteRules, excluded::may_have_under_another_name};
pub use job::{Plan, Planned, Standing};
pub use key::KeyOrigin;
pub use mode::{PlannedMode, Stamps};
pub use select::Request;
pub use table::TablePlan;
pub use unmatched::Unmatched;
pub use window::{Age, Bounds};
