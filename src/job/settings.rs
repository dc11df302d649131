//! The settings of a table, and how each is written.

use std::{fmt, str::FromStr};

use chrono::TimeDelta;
use chrono_tz::Tz;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use strum::{Display, EnumString, VariantNames};

use super::{
    Pattern,
    shaping::{ByColumn, Constant, OrOff, TargetColumn},
    suggest,
};
use crate::sql::{ColumnName, Condition, Expression, Literal, ObjectName};

/// `[defaults]` or one `[[table]]`. What is `None` was not stated.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "parsed")]
    pub name: Option<Pattern>,
    #[serde(deserialize_with = "patterns")]
    pub except: Vec<Pattern>,
    #[serde(deserialize_with = "parsed")]
    pub target: Option<Pattern>,
    #[serde(deserialize_with = "parsed")]
    pub mode: Option<Mode>,
    #[serde(deserialize_with = "columns")]
    pub key: Option<Vec<ColumnName>>,
    #[serde(deserialize_with = "column")]
    pub inserted_at: Option<ColumnName>,
    #[serde(deserialize_with = "column")]
    pub updated_at: Option<ColumnName>,
    #[serde(deserialize_with = "parsed")]
    pub clock: Option<Clock>,
    #[serde(deserialize_with = "parsed")]
    pub overlap: Option<Period>,
    #[serde(deserialize_with = "parsed")]
    pub deletes: Option<Deletes>,
    #[serde(deserialize_with = "period_or_every_run")]
    pub delete_check: Option<Period>,
    #[serde(deserialize_with = "parsed")]
    pub max_delete: Option<MaxDelete>,
    #[serde(deserialize_with = "parsed")]
    pub audit: Option<Audit>,
    #[serde(deserialize_with = "parsed")]
    pub restored: Option<Restored>,
    pub create: Option<bool>,
    #[serde(deserialize_with = "columns")]
    pub exclude_columns: Option<Vec<ColumnName>>,
    #[serde(rename = "where")]
    pub filter: Option<Condition>,
    #[serde(deserialize_with = "parsed")]
    pub triggers: Option<Triggers>,
    pub as_seen: Option<bool>,
    #[serde(deserialize_with = "column")]
    pub tail_column: Option<ColumnName>,
    #[serde(deserialize_with = "parsed")]
    pub tail: Option<Tail>,
    pub group: Option<i32>,
    #[serde(deserialize_with = "columns")]
    pub columns: Option<Vec<ColumnName>>,
    pub rename: ByColumn<TargetColumn>,
    pub expressions: ByColumn<Expression>,
    pub constants: ByColumn<Constant>,
    #[serde(deserialize_with = "parsed")]
    pub load_column: Option<OrOff<TargetColumn>>,
    #[serde(deserialize_with = "parsed")]
    pub deleted_column: Option<TargetColumn>,
    #[serde(deserialize_with = "parsed")]
    pub history: Option<OrOff<Pattern>>,
    #[serde(deserialize_with = "parsed")]
    pub indexes: Option<Indexes>,
    #[serde(deserialize_with = "parsed")]
    pub storage: Option<Storage>,
    #[serde(deserialize_with = "parsed")]
    pub publish: Option<OrOff<Pattern>>,
    #[serde(deserialize_with = "period_or_every_run")]
    pub every: Option<Period>,
    /// This is the source's own spelling of its name, for `{database}`.
    #[serde(skip)]
    pub database: String,
}

impl Settings {
    /// Takes over what a later entry states. Excluded columns add up, so that refining a table
    /// never lets out a column that an earlier entry held back. `name`, `except` and `database` stay as they are.
    pub fn refine(&mut self, later: &Self) {
        let earlier = std::mem::take(self);
        let later = later.clone();
        let excluded = earlier.exclude_columns.into_iter().chain(later.exclude_columns).flatten();
        // Every field is named, so that a new setting does not compile until it is refined too.
        *self = Self {
            name: earlier.name,
            except: earlier.except,
            target: later.target.or(earlier.target),
            mode: later.mode.or(earlier.mode),
            key: later.key.or(earlier.key),
            inserted_at: later.inserted_at.or(earlier.inserted_at),
            updated_at: later.updated_at.or(earlier.updated_at),
            clock: later.clock.or(earlier.clock),
            overlap: later.overlap.or(earlier.overlap),
            deletes: later.deletes.or(earlier.deletes),
            delete_check: later.delete_check.or(earlier.delete_check),
            max_delete: later.max_delete.or(earlier.max_delete),
            audit: later.audit.or(earlier.audit),
            restored: later.restored.or(earlier.restored),
            create: later.create.or(earlier.create),
            exclude_columns: Some(excluded.collect()),
            filter: later.filter.or(earlier.filter),
            triggers: later.triggers.or(earlier.triggers),
            as_seen: later.as_seen.or(earlier.as_seen),
            tail_column: later.tail_column.or(earlier.tail_column),
            tail: later.tail.or(earlier.tail),
            group: later.group.or(earlier.group),
            columns: later.columns.or(earlier.columns),
            rename: earlier.rename.refined(later.rename),
            expressions: earlier.expressions.refined(later.expressions),
            constants: earlier.constants.refined(later.constants),
            load_column: later.load_column.or(earlier.load_column),
            deleted_column: later.deleted_column.or(earlier.deleted_column),
            history: later.history.or(earlier.history),
            indexes: later.indexes.or(earlier.indexes),
            storage: later.storage.or(earlier.storage),
            publish: later.publish.or(earlier.publish),
            every: later.every.or(earlier.every),
            database: earlier.database,
        };
    }

    pub fn overlap(&self) -> TimeDelta {
        self.overlap.map_or(TimeDelta::minutes(5), |period| period.0)
    }

    /// Returns `None` if the audit is off.
    pub fn audit(&self) -> Option<TimeDelta> {
        self.audit.map_or(Some(TimeDelta::hours(24)), |audit| audit.0)
    }

    pub fn excludes(&self, column: &str) -> bool {
        let is_among = |names: &Vec<ColumnName>| names.iter().any(|name| name == column);
        let is_asked_for = self.columns.as_ref().is_none_or(is_among) || self.expressions.get(column).is_some();
        !is_asked_for || self.exclude_columns.as_ref().is_some_and(is_among)
    }

    /// Says whether these settings keep any column, value or row from being copied as it is.
    pub fn withholds(&self) -> bool {
        let has_exclusions = self.exclude_columns.as_ref().is_some_and(|names| !names.is_empty());
        has_exclusions || self.columns.is_some() || !self.expressions.is_empty() || self.filter.is_some()
    }

    /// The name that a source column has in the target.
    pub fn target_name<'a>(&'a self, column: &'a ColumnName) -> &'a ColumnName {
        self.rename.get(column).map_or(column, |name| &name.0)
    }

    /// A history cannot do without loads.
    pub fn load_column(&self) -> Option<&str> {
        let stated = self.load_column.as_ref().and_then(|column| Some(column.0.as_ref()?.0.as_str()));
        stated.or(self.history.as_ref().and_then(|history| history.0.as_ref()).map(|_| "LoadID"))
    }

    /// Returns `None` unless deleted rows are marked.
    pub fn deleted_column(&self) -> Option<&str> {
        let name = self.deleted_column.as_ref().map_or("DeletedDT", |column| &column.0);
        (self.deletes == Some(Deletes::Mark)).then_some(name)
    }

    pub fn constants(&self) -> impl Iterator<Item = (&ColumnName, Literal)> {
        self.constants.iter().map(|(name, constant)| (name, constant.in_database(&self.database)))
    }

    pub fn every(&self) -> TimeDelta {
        self.every.unwrap_or_default().0
    }

    pub fn target_of(&self, source: &ObjectName) -> ObjectName {
        self.target.as_ref().map_or(source.clone(), |target| target.applied_to(source, &self.database))
    }

    /// Lists the target, and the history and the view if there are any.
    pub fn objects_of(&self, source: &ObjectName) -> impl Iterator<Item = ObjectName> + use<> {
        [Some(self.target_of(source)), self.history_of(source), self.view_of(source)].into_iter().flatten()
    }

    /// Lists the source's columns that the settings name, each with its setting.
    pub fn named_columns(&self) -> impl Iterator<Item = (&'static str, &ColumnName)> {
        let stamps = [("updated_at", &self.updated_at), ("inserted_at", &self.inserted_at)];
        let stamps = stamps.into_iter().filter_map(|(setting, name)| Some((setting, name.as_ref()?)));
        let excluded = self.exclude_columns.iter().flatten().map(|name| ("exclude_columns", name));
        let listed = self.columns.iter().flatten().map(|name| ("columns", name));
        stamps.chain(excluded).chain(listed).chain(self.rename.names().map(|name| ("rename", name)))
    }

    pub fn history_of(&self, source: &ObjectName) -> Option<ObjectName> {
        Some(self.history.as_ref()?.0.as_ref()?.applied_to(source, &self.database))
    }

    pub fn view_of(&self, source: &ObjectName) -> Option<ObjectName> {
        Some(self.publish.as_ref()?.0.as_ref()?.applied_to(source, &self.database))
    }

    pub fn publishes(&self) -> bool {
        self.publish.as_ref().is_some_and(|view| view.0.is_some())
    }

    pub fn creates(&self) -> bool {
        self.create.unwrap_or(true)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Mode {
    #[default]
    Auto,
    ChangeTracking,
    Rowversion,
    Timestamp,
    Compare,
    Full,
    Append,
    Tail,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Deletes {
    #[default]
    Mirror,
    Keep,
    Mark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Triggers {
    Fire,
    Disable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Indexes {
    Key,
    Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Storage {
    Plain,
    Source,
    Page,
    Columnstore,
}

/// What follows when the source has been restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_word::<Self>)]
pub enum Restored {
    Stop,
    Compare,
}

fn unknown_word<T: VariantNames>(text: &str) -> String {
    format!("`{text}` is not one of {}{}", T::VARIANTS.join(", "), suggest(text, T::VARIANTS))
}

/// What the stamps are written in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Clock {
    /// Either the server's local time or UTC.
    #[default]
    Auto,
    Server,
    Utc,
    Zone(Tz),
}

impl FromStr for Clock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "server" => Ok(Self::Server),
            "utc" => Ok(Self::Utc),
            _ => Tz::from_str_insensitive(text).map(Self::Zone).map_err(|_| {
                let hint = suggest(text, chrono_tz::TZ_VARIANTS);
                format!("`{text}` is not auto, server, utc or an IANA zone such as Europe/Berlin{hint}")
            }),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub TimeDelta);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        humantime::format_duration(period.0.to_std().unwrap_or_default()).to_string()
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &dyn fmt::Display| {
            format!("`{text}` is not a period such as \"30s\", \"5m\", \"24h\" or \"7d\": {why}")
        };
        // humantime reads `5M` as five months, which nobody who typed it for minutes would notice.
        if text.contains('M') && !text.to_lowercase().contains("mi") && !text.to_lowercase().contains("mo") {
            return Err(bad(&"write `m` for minutes, or `months`"));
        }
        let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|e| bad(&e))?;
        let period = TimeDelta::from_std(duration).ok().filter(|period| period.num_days() <= 36_525);
        period.map(Self).ok_or_else(|| bad(&"the limit is 100 years"))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Audit(Option<TimeDelta>);

impl FromStr for Audit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.eq_ignore_ascii_case("off") {
            true => Ok(Self(None)),
            false => {
                text.parse().map(|Period(period)| Self(Some(period))).map_err(|e| format!("{e}; or write \"off\""))
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum MaxDelete {
    Percent(f64),
    Rows(u64),
}

impl MaxDelete {
    /// This many deletes pass any percentage but zero. Otherwise a small table could never be emptied.
    const FEW: u64 = 100;

    pub fn allows(self, deletes: u64, of_rows: u64) -> bool {
        match self {
            Self::Rows(rows) => deletes <= rows,
            Self::Percent(0.0) => deletes == 0,
            Self::Percent(percent) => deletes <= Self::FEW || deletes as f64 * 100.0 <= of_rows as f64 * percent,
        }
    }
}

impl Default for MaxDelete {
    fn default() -> Self {
        Self::Percent(50.0)
    }
}

impl FromStr for MaxDelete {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(Self::Percent),
            None => text.parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| format!("`{text}` is neither a share from \"0%\" to \"100%\" nor a number of rows"))
    }
}

impl fmt::Display for MaxDelete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Rows(rows) => write!(f, "{rows} rows"),
        }
    }
}

/// How much of a table mode `tail` reloads.
#[derive(Debug, Clone, Copy)]
pub enum Tail {
    Period(TimeDelta),
    Rows(u64),
}

impl FromStr for Tail {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<i64>() {
            Ok(rows @ 1..) => Ok(Self::Rows(rows.unsigned_abs())),
            Ok(_) => Err("a tail has at least 1 row".to_owned()),
            Err(_) => text.parse().map(|Period(period)| Self::Period(period)),
        }
    }
}

/// A value with a text form. A bare number counts as its digits.
pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(n) => n.to_string(),
        other => return Err(D::Error::custom(format!("expected text in quotes, found {}", other.type_str()))),
    };
    text.trim().parse().map(Some).map_err(D::Error::custom)
}

fn period_or_every_run<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Period>, D::Error> {
    let text = String::deserialize(input)?;
    match text.eq_ignore_ascii_case("every run") {
        true => Ok(Some(Period(TimeDelta::zero()))),
        false => text.parse().map(Some).map_err(|e| D::Error::custom(format!("{e}; or write \"every run\""))),
    }
}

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

fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Pattern>, D::Error> {
    names(input)?.iter().map(|name| name.parse().map_err(D::Error::custom)).collect()
}

fn columns<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<ColumnName>>, D::Error> {
    let names = names(input)?.into_iter().map(|name| TargetColumn::try_from(name).map_err(D::Error::custom));
    names.map(|name| Ok(name?.0)).collect::<Result<_, _>>().map(Some)
}

fn column<'de, D: Deserializer<'de>>(input: D) -> Result<Option<ColumnName>, D::Error> {
    Ok(Some(TargetColumn::deserialize(input)?.0))
}
