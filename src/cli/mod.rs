//! Arguments to a command, and its outcome to text, JSON and an exit code.

mod args;
mod dispatch;
mod logging;
mod output;
mod prometheus;
mod signals;
mod summary;
mod text;

pub use dispatch::main;
