//! Drives the real binary, each test in scratch databases of its own.
//!
//! The server is a new sandbox for each test, or the one in `STAGECOPY_TEST_SERVER`. A test that
//! the server cannot run is reported as ignored, with the reason.

use libtest_mimic::{Arguments, Completion, Trial};

/// Lists a module's tests. Those after `; slow:` get `slow::` into their names, so the quick tier leaves them out.
macro_rules! tests {
    ($($test:ident),* $(,)? $(; slow: $($slow:ident),* $(,)?)?) => {
        pub const TESTS: crate::Tests = &[
            $($((concat!(module_path!(), "::slow::", stringify!($slow)), $slow),)*)?
            $((concat!(module_path!(), "::", stringify!($test)), $test),)*
        ];
    };
}

mod commands;
mod control_tables;
mod copying;
mod lab;
mod running;
mod safety;
mod sharing;
mod slow;
mod target_shape;
mod warehouse;

/// The tests of one file, each with its name.
type Tests = &'static [(&'static str, lab::Test)];

fn main() {
    // The slow tests go first, so that the others fill the gaps between them.
    let folders = [
        slow::FILES,
        copying::FILES,
        commands::FILES,
        target_shape::FILES,
        safety::FILES,
        running::FILES,
        warehouse::FILES,
        sharing::FILES,
        control_tables::FILES,
    ];
    let trial = |(name, test): (&'static str, lab::Test)| {
        Trial::ignorable_test(name.trim_start_matches("e2e::"), move || {
            Ok(match test(&lab::Lab::new()) {
                Ok(()) => Completion::Completed,
                Err(lab::Skip(reason)) => Completion::ignored_with(reason),
            })
        })
    };
    libtest_mimic::run(&Arguments::from_args(), folders.concat().concat().into_iter().map(trial).collect()).exit();
}
