//! Tests that take long: they repeat a run for each request or each seed, or wait for a time limit.

pub mod breaking_links;
pub mod crashes;
pub mod random_changes;
pub mod random_databases;
pub mod random_two_jobs;
pub mod random_typos;
pub mod short_runs;
pub mod too_long;

pub const FILES: &[crate::Tests] = &[
    crashes::TESTS,
    random_changes::TESTS,
    random_two_jobs::TESTS,
    random_databases::TESTS,
    short_runs::TESTS,
    random_typos::TESTS,
    breaking_links::TESTS,
    too_long::TESTS,
];
