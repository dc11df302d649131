//! Each command's result as people read it. The text is plain ASCII, since SQL Agent's logs garble other characters.

mod check;
mod completions;
mod init;
mod layout;
mod maintain;
mod plan;
mod run;
mod status;
mod verify;

pub use completions::Completions;
