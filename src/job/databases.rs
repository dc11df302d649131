//! `databases`: one job for many source databases of one server.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::pattern::DATABASE;
use crate::sql::same_name;

/// Names and patterns, taken as they are written: brackets and quotes are part of a name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Databases {
    pub names: Vec<String>,
    pub except: Vec<String>,
}

impl Databases {
    pub fn of(names: Vec<String>) -> Self {
        Self { names, except: Vec::new() }
    }

    pub fn covers(&self, database: &str) -> bool {
        self.names.iter().any(|pattern| matches(pattern, database)) && !self.excepts(database)
    }

    pub fn excepts(&self, database: &str) -> bool {
        self.except.iter().any(|pattern| matches(pattern, database))
    }

    pub fn has_patterns(&self) -> bool {
        self.names.iter().any(|name| is_wild(name))
    }

    /// Lists the names in `except` that are no patterns.
    pub fn excepted(&self) -> impl Iterator<Item = &String> {
        self.except.iter().filter(|name| !is_wild(name))
    }

    /// Says whether a command line means this one of the `known` databases. The exact name of a database means that
    /// database alone, even if the name holds a wildcard. So a command that a message advises touches no other.
    pub fn picks(&self, database: &str, known: &[String]) -> bool {
        self.names.iter().any(|wanted| {
            let is_exact_name = || known.iter().any(|name| same_name(name, wanted));
            same_name(wanted, database) || (matches(wanted, database) && !is_exact_name())
        })
    }

    /// Says whether a database is listed by its name, and not merely by a pattern.
    pub fn lists_by_name(&self, database: &str) -> bool {
        self.names.iter().any(|name| same_name(name, database))
    }

    pub fn summary(&self) -> String {
        if self.names.len() > 3 {
            format!("{} and {} more", self.names[0], self.names.len() - 1)
        } else {
            self.names.join(", ")
        }
    }

    /// Lists the names that are no patterns.
    pub fn named(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| !is_wild(name) && self.covers(name))
    }

    /// Says whether `template` becomes `value` when the name of one of the databases is put in for `{database}`.
    /// Letter case and trailing spaces do not count.
    pub fn could_fill_template(&self, template: &str, value: &str) -> bool {
        let value = value.trim_end();
        let fixed_pieces = template.split(DATABASE).collect::<Vec<_>>();
        let placeholders = fixed_pieces.len() - 1;
        // Each placeholder stands for the same name, so the lengths leave only one name that can fit.
        let fixed_length = fixed_pieces.concat().trim_end().chars().count();
        let name_length = value.chars().count().saturating_sub(fixed_length) / placeholders.max(1);
        let name_start = fixed_pieces[0].chars().count();
        let database: String = value.chars().skip(name_start).take(name_length).collect();
        self.covers(&database) && fixed_pieces.join(&database).trim_end().to_lowercase() == value.to_lowercase()
    }
}

fn matches(pattern: &str, database: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(database)
}

fn is_wild(name: &str) -> bool {
    name.contains(['*', '?'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_traced_back_to_its_database() {
        let databases = Databases { names: vec!["Shop_*".to_owned()], except: vec!["shop_test".to_owned()] };
        for (template, value, expected) in [
            ("{database}", "SHOP_Ä ", true),
            ("{database}", "Shop_Test", false),
            ("{database}", "EU", false),
            ("eu/{database}/{database}", "EU/Shop_1/Shop_1", true),
            ("eu/{database}/{database}", "EU/Shop_1/Shop_2", false),
            ("eu/{database}", "us/Shop_1", false),
            ("a long prefix {database}", "x", false),
        ] {
            assert_eq!(databases.could_fill_template(template, value), expected, "{template} and {value}");
        }
    }
}
