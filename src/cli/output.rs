//! Writes results to stdout and problems to stderr, and chooses the exit code.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use serde::Serialize;

use super::args::Display;
use crate::{
    problem::{Code, Message, Place},
    report::Status,
};

/// A command's result.
pub trait Shown: Serialize {
    fn status(&self) -> Status;
    fn text(&self) -> String;

    /// If a result has an alert, a failure under `-q` prints the alert and nothing else.
    fn alert(&self) -> Option<String> {
        None
    }

    /// Lists what went wrong, unless `text` has said so already.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}

pub fn show(result: &impl Shown, display: Display) -> Result<ExitCode> {
    let ok = result.status() == Status::Ok;
    if display.json {
        print_json(&serde_json::to_string(result)?)?;
    } else if display.quiet
        && !ok
        && let Some(alert) = result.alert()
    {
        write!(io::stderr(), "{alert}").ok();
        return Ok(exit_code(result.status()));
    } else if !(display.quiet && ok) {
        print(&result.text())?;
    }
    for problem in result.problems() {
        print_error(&problem);
    }
    Ok(exit_code(result.status()))
}

fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::Ok | Status::Waiting => 0,
        Status::Unfinished => 5,
        Status::Failed | Status::Skipped => 1,
    })
}

pub fn fail(error: &anyhow::Error, place: &Place, display: Display) -> ExitCode {
    let Message { code, text } = Message::of(error, place);
    if display.json {
        let status = if code == Code::OutOfTime { Status::Unfinished } else { Status::Failed };
        let object = serde_json::json!({ "status": status, "tables": [], "error": text, "error_code": code });
        print_json(&object.to_string()).ok();
    }
    print_error(&text);
    ExitCode::from(code.exit_code())
}

/// Letters beyond ASCII are escaped, since Windows PowerShell and SQL Agent read a pipe in a code page of their own.
fn print_json(json: &str) -> io::Result<()> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    print(&(json.encode_utf16().map(escape).collect::<String>() + "\n"))
}

/// A closed pipe, as under `| head`, is not an error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn print_error(problem: &str) {
    writeln!(io::stderr(), "error: {problem}").ok();
}
