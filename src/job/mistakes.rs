//! Says what is wrong with a job file, in words that name the cause.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Invalid, pairs::is_variable_name, suggest};

pub(super) struct Mistake {
    /// This is the byte of the file at which the mistake stands.
    at: usize,
    why: String,
}

impl Mistake {
    pub fn new(at: usize, why: impl Into<String>) -> Self {
        Self { at, why: why.into() }
    }

    /// The message gives the line's number but never its text, which may hold a password.
    pub fn in_text(self, text: &str) -> Invalid {
        let line = 1 + lines_before(text, self.at);
        Invalid(format!("line {line}: {}", self.why))
    }
}

fn lines_before(text: &str, at: usize) -> usize {
    text.bytes().take(at).filter(|&byte| byte == b'\n').count()
}

pub(super) fn explain(text: &str, error: &toml::de::Error) -> Mistake {
    let at = error.span().map_or(0, |span| span.start);
    let why = match text.parse::<toml::Table>() {
        Ok(table) if table.is_empty() => Some("the file has no settings; the command `init` writes a job".to_owned()),
        Ok(_) => None,
        Err(_) => odd_character(text, at),
    };
    Mistake::new(at, why.unwrap_or_else(|| reword(error.message())))
}

/// Refuses a `${NAME}` in a setting that takes none. There it would be taken for a name, or filter out every row.
pub(super) fn refuse_stray_variables(text: &str) -> Result<(), Mistake> {
    match DeTable::parse(text) {
        Ok(table) => refuse_variables_in_table(table.get_ref()),
        // A text that is not TOML is left to `explain`.
        Err(_) => Ok(()),
    }
}

fn refuse_variables_in_table(table: &DeTable) -> Result<(), Mistake> {
    for (key, value) in table.iter() {
        let key: &str = key.get_ref();
        if key != "connection" && key != "constants" {
            refuse_variables_in_value(key, value)?;
        }
    }
    Ok(())
}

fn refuse_variables_in_value(key: &str, value: &Spanned<DeValue>) -> Result<(), Mistake> {
    match value.get_ref() {
        DeValue::Table(table) => refuse_variables_in_table(table),
        DeValue::Array(values) => values.iter().try_for_each(|value| refuse_variables_in_value(key, value)),
        DeValue::String(text) if holds_variable(text) => Err(Mistake::new(
            value.span().start,
            format!(
                "`{key}` holds a ${{VARIABLE}}, and only `connection` and `constants` take one; write the value \
                 out, or for those characters in T-SQL text write '$' + '{{'"
            ),
        )),
        _ => Ok(()),
    }
}

fn holds_variable(text: &str) -> bool {
    let mut after_each_opening = text.split("${").skip(1);
    after_each_opening.any(|rest| rest.split_once('}').is_some_and(|(name, _)| is_variable_name(name)))
}

/// Text from a web page or a word processor has characters that only look like TOML's.
fn odd_character(text: &str, at: usize) -> Option<String> {
    let line = text.lines().nth(lines_before(text, at))?;
    line.chars().find_map(|c| match c {
        '`' if line.trim_start().starts_with("```") => {
            Some("this line is a Markdown fence; delete it, and the one that closes it".to_owned())
        }
        '\u{2018}' | '\u{2019}' | '\u{201c}'..='\u{201e}' => {
            Some("this line has typographic quotes; type plain ones".to_owned())
        }
        _ if (!c.is_ascii() && c.is_whitespace()) || matches!(c, '\u{200b}' | '\u{feff}') => Some(format!(
            "this line has a no-break or invisible space (U+{:04X}); type a plain space in its place",
            u32::from(c)
        )),
        _ => None,
    })
}

/// Adds the remedy to the parser's message. Text values that the message quotes are taken out, since one may hold a
/// password.
fn reword(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field ") {
        // The message has the unknown key in backticks, and then each of the known ones.
        let mut names = rest.split('`').skip(1).step_by(2);
        let typed = names.next().unwrap_or_default();
        let known: Vec<_> = names.collect();
        let hint = suggest(typed, &known);
        if hint.is_empty() {
            format!("unknown key `{typed}`; the keys here are {}", known.join(", "))
        } else {
            format!("unknown key `{typed}`{hint}")
        }
    } else if message.starts_with("invalid type: string")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        match expected {
            "a boolean" => "write true or false, without quotes".to_owned(),
            "i32" => "write a whole number, without quotes".to_owned(),
            _ => format!("found text in quotes, expected {expected}"),
        }
    } else if let Some(found) = message.strip_suffix(", expected i32") {
        format!("{found}; write a whole number")
    } else if let Some(found) = message.strip_suffix(", expected a boolean") {
        format!("{found}; write true or false")
    } else if message == "invalid type: map, expected a sequence" {
        "write [[table]], with two brackets on each side".to_owned()
    } else if message.contains("escape") || message.contains("unicode") {
        "a backslash starts an escape inside double quotes; put the value in single quotes, as in 'Server=host\\instance'".to_owned()
    } else {
        message.to_owned()
    }
}
