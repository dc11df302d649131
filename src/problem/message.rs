//! A refusal as it is printed, logged and stored.

use std::fmt;

use itertools::Itertools;
use serde::{Serializer, ser::SerializeMap};

use super::{Code, Place, Problem, Refusal};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Message {
    /// Where there are several problems, this is the code of the first.
    pub code: Code,
    /// The text has a line for each problem, which begins with that problem's code in brackets.
    pub text: String,
}

impl Message {
    /// Reads a message back from a control table. A message that an earlier release has stored has no code.
    pub fn stored(text: &str) -> Self {
        let code = text.strip_prefix('[').and_then(|rest| rest.split_once(']')?.0.parse().ok());
        match code {
            Some(code) => Self { code, text: text.to_owned() },
            None => Problem::new(Code::Other, text).message(&Place::default()),
        }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Problem {
    pub fn message(&self, place: &Place) -> Message {
        Message { code: self.code(), text: self.wording(place).line() }
    }
}

impl Refusal {
    pub fn message(&self, place: &Place) -> Message {
        Message { code: self.0[0].code(), text: self.0.iter().map(|problem| problem.message(place)).join("\n") }
    }
}

/// Serializes a flattened field as the two keys `error` and `error_code`, which are null if nothing is wrong.
pub fn with_code<S: Serializer>(message: &Option<Message>, output: S) -> Result<S::Ok, S::Error> {
    let mut keys = output.serialize_map(Some(2))?;
    keys.serialize_entry("error", &message.as_ref().map(|message| &message.text))?;
    keys.serialize_entry("error_code", &message.as_ref().map(|message| message.code))?;
    keys.end()
}
