//! Table names with wildcards, and suggestions for names that match nothing.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use wildmatch::WildMatch;

use crate::sql::ObjectName;

/// This placeholder stands for the source database's name, in `constants`, `target`, `history` and `publish`.
pub const DATABASE: &str = "{database}";

/// A name in which `*` stands for any text and `?` for one character.
#[derive(Debug, Clone)]
pub struct Pattern(pub ObjectName);

impl Pattern {
    pub fn is_wild(&self) -> bool {
        self.0.schema.contains(['*', '?']) || self.0.name.contains(['*', '?'])
    }

    pub fn matches(&self, table: &ObjectName) -> bool {
        let part = |pattern: &str, name: &str| WildMatch::new_case_insensitive(pattern).matches(name);
        part(&self.0.schema, &table.schema) && part(&self.0.name, &table.name)
    }

    /// Returns those of `tables` that a command line means by this pattern. The exact name of a table means that table
    /// alone, even if the name holds a wildcard. So a command that a message advises touches no other.
    pub fn pick<'a>(&self, tables: impl Iterator<Item = &'a ObjectName>) -> Vec<&'a ObjectName> {
        let matching = tables.filter(|table| self.matches(table)).collect_vec();
        let is_exact_name = matching.iter().any(|table| self.0.same_as(table));
        if is_exact_name { matching.into_iter().filter(|table| self.0.same_as(table)).collect() } else { matching }
    }

    pub fn names_database(&self) -> bool {
        self.0.schema.contains(DATABASE) || self.0.name.contains(DATABASE)
    }

    /// Makes a target's name, in which each `*` becomes that part of the source's name, and `{database}` the database's
    /// name. A `*` or a `{database}` within those names stays as it is.
    pub fn applied_to(&self, source: &ObjectName, database: &str) -> ObjectName {
        let part = |pattern: &str, name| pattern.split(DATABASE).map(|piece| piece.replace('*', name)).join(database);
        ObjectName::new(part(&self.0.schema, &source.schema), part(&self.0.name, &source.name))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns "; did you mean ...?" if a known name is close to the typed one, and otherwise an empty string.
pub fn suggest(typed: &str, known: impl IntoIterator<Item = impl ToString>) -> String {
    let typed = typed.to_lowercase();
    let distance = |name: &String| strsim::damerau_levenshtein(&typed, &name.to_lowercase());
    let nearest = known.into_iter().map(|name| name.to_string()).min_by_key(distance);
    let close = nearest.filter(|name| distance(name) <= (typed.len() / 3).clamp(1, 3));
    close.map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}
