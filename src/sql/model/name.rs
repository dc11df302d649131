//! Parsing and quoting of names.

use std::{fmt, str::FromStr};

/// Brackets one identifier.
pub fn quote(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// Quotes a name, or a statement that holds one, where T-SQL wants it as text.
pub fn text_literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

/// Takes the brackets off a column name as a user typed it, if it has any.
pub fn unquote(name: &str) -> String {
    match first_part(name) {
        Some((inner, "")) if name.starts_with('[') => inner,
        _ => name.to_owned(),
    }
}

/// Names match as under SQL Server's default collation: letter case does not count.
pub fn same_name(a: &str, b: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    // This is a fast path: a wide table compares each of its names with all others, and nearly all names are ASCII.
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { lower(a).eq(lower(b)) }
}

/// A table or view within a database.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct ObjectName {
    pub schema: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }

    /// Another object in the same schema.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.schema, name)
    }

    /// A spelling that is equal for all names that are [`Self::same_as`] each other.
    pub fn folded(&self) -> Self {
        let lower = |name: &str| name.chars().flat_map(char::to_lowercase).collect::<String>();
        Self::new(lower(&self.schema), lower(&self.name))
    }

    pub fn same_as(&self, other: &Self) -> bool {
        same_name(&self.name, &other.name) && same_name(&self.schema, &other.schema)
    }
}

/// The form that users read, and that parses back.
impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &str| {
            let needs_brackets = name.contains(['.', '[', ']', '"']) || name.trim() != name;
            if needs_brackets { quote(name) } else { name.to_owned() }
        };
        write!(f, "{}.{}", part(&self.schema), part(&self.name))
    }
}

impl FromStr for ObjectName {
    type Err = String;

    /// Takes `name`, `schema.name` and their bracketed or double-quoted forms.
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why| format!("`{text}` is not a table name: {why}");
        let mut parts = Vec::new();
        let mut rest = text;
        loop {
            let (part, after) = first_part(rest.trim_start()).ok_or_else(|| bad("a quote is left open"))?;
            if part.is_empty() || part.chars().count() > 128 {
                return Err(bad("each part has 1 to 128 characters"));
            }
            parts.push(part);
            match after.trim().strip_prefix('.') {
                Some(next) => rest = next,
                None if after.trim().is_empty() => break,
                None => return Err(bad("write schema.table or [schema].[table]")),
            }
        }
        match parts.as_slice() {
            [name] => Ok(Self::new("dbo", name)),
            [schema, name] => Ok(Self::new(schema, name)),
            _ => Err(bad("write schema.table; the database belongs in the connection string")),
        }
    }
}

/// Splits off the first identifier, without its quotes, and returns it with the text after it. Returns `None` if a
/// quote is left open.
fn first_part(text: &str) -> Option<(String, &str)> {
    let close = match text.chars().next() {
        Some('[') => ']',
        Some('"') => '"',
        _ => {
            let (part, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
            return Some((part.trim_end().to_owned(), rest));
        }
    };
    let mut part = String::new();
    let mut rest = &text[1..];
    loop {
        let (piece, after) = rest.split_once(close)?;
        part.push_str(piece);
        // A closing quote that is doubled belongs to the name.
        let Some(more) = after.strip_prefix(close) else {
            return Some((part, after));
        };
        part.push(close);
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_parses_and_prints_back() {
        for (text, quoted) in [
            ("Orders", "[dbo].[Orders]"),
            (" sales . Order Lines ", "[sales].[Order Lines]"),
            ("[a b.c]", "[dbo].[a b.c]"),
            ("[s].[a]]b]", "[s].[a]]b]"),
            ("\"s\".\"x\"\"; DROP TABLE y\"", "[s].[x\"; DROP TABLE y]"),
        ] {
            let name: ObjectName = text.parse().unwrap();
            assert_eq!(name.quoted(), quoted);
            assert_eq!(name.to_string().parse::<ObjectName>().unwrap(), name);
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in ["", "a.", "[a", "[a]b", "db.dbo.t", &"x".repeat(129)] {
            assert!(text.parse::<ObjectName>().is_err(), "{text}");
        }
    }
}
