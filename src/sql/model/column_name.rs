//! The name of a column, in which letter case does not count.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
};

use serde::{Deserialize, Serialize};

use super::{Literal, same_name};

/// A column's name. It keeps its spelling, but compares, sorts and hashes as if it were in lower case.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ColumnName(String);

/// The values that tell the rows of one source from those of all others, by their columns.
pub type Constants = BTreeMap<ColumnName, Literal>;

impl ColumnName {
    /// Spells a name in lower case, so that what is stored does not change with the job file's spelling.
    pub fn lower(name: &str) -> Self {
        Self(name.to_lowercase())
    }

    /// Returns the spelling, which compares exactly. A case-sensitive database can have both `a` and `A` in one table.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn lower_case_letters(&self) -> impl Iterator<Item = char> {
        self.0.chars().flat_map(char::to_lowercase)
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for ColumnName {
    fn from(name: &T) -> Self {
        Self(name.as_ref().to_owned())
    }
}

impl From<String> for ColumnName {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl AsRef<str> for ColumnName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Deref for ColumnName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// A name prints as a plain string does, because the id of a stored shape is a hash of the `Debug` form.
impl fmt::Debug for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for ColumnName {
    fn eq(&self, other: &T) -> bool {
        same_name(&self.0, other.as_ref())
    }
}

impl Eq for ColumnName {}

impl Ord for ColumnName {
    fn cmp(&self, other: &Self) -> Ordering {
        // A wide table sorts all of its names in each run, and nearly all names are ASCII.
        if self.is_ascii() && other.is_ascii() {
            return self.bytes().map(|c| c.to_ascii_lowercase()).cmp(other.bytes().map(|c| c.to_ascii_lowercase()));
        }
        self.lower_case_letters().cmp(other.lower_case_letters())
    }
}

impl PartialOrd for ColumnName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ColumnName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for letter in self.lower_case_letters() {
            letter.hash(state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use itertools::Itertools;

    use super::*;
    use crate::sql::{ColumnDef, IndexDef, SqlType};

    #[test]
    fn definitions_are_equal_only_if_their_columns_are_spelt_alike() {
        let column = |name| ColumnDef::nullable(name, SqlType::Int);
        assert_eq!(column("a"), column("a"));
        assert_ne!(column("a"), column("A"));

        let index = |name| IndexDef::ascending([name]);
        assert_eq!(index("a"), index("a"));
        assert_ne!(index("a"), index("A"));
        assert!(index("a").covers(&index("A")));
    }

    #[test]
    fn names_compare_sort_and_hash_as_their_lower_case_does() {
        let names = ["a", "A", "Ab", "aB", "_", "Z", "[", "Größe", "GRÖßE", "Жук", "жУК", "a b"];
        for (one, other) in names.into_iter().cartesian_product(names) {
            let expected = one.to_lowercase().cmp(&other.to_lowercase());
            let [one, other] = [one, other].map(ColumnName::from);
            assert_eq!((one.cmp(&other), one == other), (expected, expected.is_eq()), "{one} and {other}");
            assert_eq!(HashSet::from([one, other]).len() == 1, expected.is_eq());
        }
    }
}
