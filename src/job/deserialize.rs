//! The functions that `#[serde(deserialize_with)]` names for the settings of a job file.

use std::str::FromStr;

use chrono::TimeDelta;
use serde::{Deserialize, Deserializer, de::Error};

use super::{Pattern, Period, shaping::TargetColumn};
use crate::sql::ColumnName;

/// Reads a value by its `FromStr`. A bare number counts as its digits.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(n) => n.to_string(),
        other => return Err(D::Error::custom(format!("expected text in quotes, found {}", other.type_str()))),
    };
    text.trim().parse().map(Some).map_err(D::Error::custom)
}

pub(super) fn period_or_every_run<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Period>, D::Error> {
    let text = String::deserialize(input)?;
    if text.eq_ignore_ascii_case("every run") {
        return Ok(Some(Period(TimeDelta::zero())));
    }
    text.parse().map(Some).map_err(|why| D::Error::custom(format!("{why}; or write \"every run\"")))
}

/// Reads one name, or a list of names.
pub(super) fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(input)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}

pub(super) fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Pattern>, D::Error> {
    names(input)?.iter().map(|name| name.parse().map_err(D::Error::custom)).collect()
}

pub(super) fn columns<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<ColumnName>>, D::Error> {
    let mut columns = Vec::new();
    for name in names(input)? {
        let TargetColumn(column) = name.parse().map_err(D::Error::custom)?;
        columns.push(column);
    }
    Ok(Some(columns))
}

pub(super) fn column<'de, D: Deserializer<'de>>(input: D) -> Result<Option<ColumnName>, D::Error> {
    Ok(Some(TargetColumn::deserialize(input)?.0))
}
