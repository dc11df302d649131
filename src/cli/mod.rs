//! Turns the arguments into a command, and the command's outcome into text, JSON and an exit code.

mod args;
mod dispatch;
mod logging;
mod output;
mod prometheus;
mod signals;
mod summary;
mod text;

pub use dispatch::main;
