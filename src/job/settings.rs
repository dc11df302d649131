//! The settings of a table, their defaults, and the words from which some of them choose.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::{
    Pattern,
    deserialize::{column, columns, parsed, patterns, period_or_every_run},
    shaping::{ByColumn, Constant, OrOff, TargetColumn},
    suggest,
    values::{Audit, Clock, MaxDelete, Period, Tail},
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
    /// This is the name of the source database, as its server spells it. It replaces `{database}`.
    #[serde(skip)]
    pub database: String,
}

impl Settings {
    /// Takes over what a later entry states. Excluded columns add up, so that refining a table
    /// never copies a column that an earlier entry has excluded. `name`, `except` and `database` stay as they are.
    pub fn refine(&mut self, later: &Self) {
        let earlier = std::mem::take(self);
        let later = later.clone();
        let mut excluded = earlier.exclude_columns.unwrap_or_default();
        excluded.extend(later.exclude_columns.unwrap_or_default());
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
            exclude_columns: Some(excluded),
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

    /// A history needs a load column, so a table with a history has one even if the job names none.
    pub fn load_column(&self) -> Option<&str> {
        match &self.load_column {
            Some(OrOff(Some(TargetColumn(name)))) => Some(name.as_str()),
            _ if self.history_pattern().is_some() => Some("LoadID"),
            _ => None,
        }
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
        let renamed = self.rename.names().map(|name| ("rename", name));
        stamps.chain(excluded).chain(listed).chain(renamed)
    }

    /// Returns `None` if `history` is not stated, or is off.
    pub(super) fn history_pattern(&self) -> Option<&Pattern> {
        self.history.as_ref()?.0.as_ref()
    }

    /// Returns `None` if `publish` is not stated, or is off.
    pub(super) fn view_pattern(&self) -> Option<&Pattern> {
        self.publish.as_ref()?.0.as_ref()
    }

    pub fn history_of(&self, source: &ObjectName) -> Option<ObjectName> {
        Some(self.history_pattern()?.applied_to(source, &self.database))
    }

    pub fn view_of(&self, source: &ObjectName) -> Option<ObjectName> {
        Some(self.view_pattern()?.applied_to(source, &self.database))
    }

    pub fn publishes(&self) -> bool {
        self.view_pattern().is_some()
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
