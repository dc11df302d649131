//! The settings that shape a table for a warehouse, and how each is written.

use std::{collections::BTreeMap, str::FromStr};

use itertools::Itertools;
use serde::Deserialize;

use super::{DATABASE, pairs::expand};
use crate::sql::{ColumnName, Literal, unquote};

/// A setting with a value for each of some columns. Letter case does not count in their names.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "BTreeMap<String, T>")]
pub struct ByColumn<T>(Vec<(ColumnName, T)>);

impl<T> ByColumn<T> {
    pub fn get(&self, column: &str) -> Option<&T> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(ColumnName, T)> {
        self.0.iter()
    }

    pub fn names(&self) -> impl Iterator<Item = &ColumnName> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Entries add up, so that refining a table never drops an expression that hides a value.
    pub(super) fn refined(mut self, later: Self) -> Self {
        self.0.retain(|(name, _)| later.get(name).is_none());
        self.0.extend(later.0);
        self.0.sort_by_key(|(name, _)| name.to_lowercase());
        self
    }
}

impl<T> Default for ByColumn<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> TryFrom<BTreeMap<String, T>> for ByColumn<T> {
    type Error = String;

    fn try_from(map: BTreeMap<String, T>) -> Result<Self, String> {
        let mut entries = Vec::new();
        for (name, value) in map {
            let TargetColumn(name) = name.parse()?;
            entries.push((name, value));
        }
        match entries.iter().map(|(name, _)| name.to_lowercase()).duplicates().next() {
            Some(twice) => Err(format!("the column {twice} is named twice")),
            None => Ok(Self(entries)),
        }
    }
}

/// The name of a column that we may have to create.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct TargetColumn(pub ColumnName);

impl FromStr for TargetColumn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = unquote(text);
        let length = name.trim().encode_utf16().count();
        if !(1..=128).contains(&length) {
            return Err("a column's name has 1 to 128 characters".to_owned());
        }
        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for TargetColumn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Constant(pub Literal);

impl Constant {
    pub const MAX_CHARS: u16 = 100;

    pub fn names_database(&self) -> bool {
        matches!(&self.0, Literal::Text(text) if text.contains(DATABASE))
    }

    pub(super) fn in_database(&self, database: &str) -> Literal {
        if let Literal::Text(text) = &self.0 { text.replace(DATABASE, database).into() } else { self.0.clone() }
    }
}

impl ByColumn<Constant> {
    /// Replaces each `${NAME}` from the environment. The result is always text, even if it looks like a number.
    pub(super) fn expand_variables(&mut self) -> Result<(), String> {
        for (name, constant) in &mut self.0 {
            if let Literal::Text(text) = &constant.0 {
                let text = expand(text, &|variable| std::env::var(variable).ok());
                *constant = text
                    .and_then(|text| Constant::try_from(toml::Value::from(text)))
                    .map_err(|why| format!("the constant {name}: {why}"))?;
            }
        }
        Ok(())
    }
}

impl TryFrom<toml::Value> for Constant {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::Integer(n) => Ok(Self(n.into())),
            toml::Value::String(text) if text.encode_utf16().count() <= Self::MAX_CHARS.into() => Ok(Self(text.into())),
            _ => Err(format!("a constant is a whole number, or text of up to {} characters", Self::MAX_CHARS)),
        }
    }
}

/// A setting that a later entry can take back with `"off"`.
#[derive(Debug, Clone)]
pub struct OrOff<T>(pub Option<T>);

impl<T: FromStr<Err = String>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(if text.eq_ignore_ascii_case("off") { None } else { Some(text.parse()?) }))
    }
}
