//! Chooses how a table's changed rows are found.

use crate::{
    catalog::{Database, Table, Tracking},
    job::{Clock, Deletes, Mode, Settings, Tail, suggest},
    problem::{self, Problem},
    sql::{ColumnDef, ColumnName, SqlType, TableMapping},
    state::Watermark,
};

/// A mode with all that it needs.
#[derive(Debug, Clone)]
pub enum PlannedMode {
    /// `current` is the database's version at the start of the run.
    ChangeTracking {
        tracking: Tracking,
        current: Option<i64>,
    },
    RowVersion(ColumnDef),
    Timestamp(Stamps),
    Compare,
    Full,
    Append,
    /// `column` is a position in the mapping.
    Tail {
        column: usize,
        size: Tail,
    },
}

#[derive(Debug, Clone)]
pub struct Stamps {
    /// There is at least one. The update stamp comes before the insert stamp.
    pub columns: Vec<ColumnDef>,
    pub clock: Clock,
}

impl PlannedMode {
    pub fn name(&self) -> Mode {
        match self {
            Self::ChangeTracking { .. } => Mode::ChangeTracking,
            Self::RowVersion(_) => Mode::Rowversion,
            Self::Timestamp(_) => Mode::Timestamp,
            Self::Compare => Mode::Compare,
            Self::Full => Mode::Full,
            Self::Append => Mode::Append,
            Self::Tail { .. } => Mode::Tail,
        }
    }

    /// Says whether the mode can tell what has changed since this watermark.
    pub fn goes_on_from(&self, watermark: &Watermark) -> bool {
        match self {
            Self::ChangeTracking { .. } => watermark.tracking_version.is_some() && self.gap_after(watermark).is_none(),
            Self::RowVersion(_) => watermark.rowversion.is_some(),
            _ => true,
        }
    }

    /// Says whether the changes include the deletes, so that no key check is needed.
    pub fn brings_deletes(&self) -> bool {
        matches!(self, Self::ChangeTracking { .. })
    }

    /// Says why the record of changes since this watermark is void, if it is.
    pub fn gap_after(&self, watermark: &Watermark) -> Option<&'static str> {
        let Self::ChangeTracking { tracking, current } = self else { return None };
        tracking.gap_after(watermark.tracking_version?, *current)
    }

    /// Modes `append` and `tail` leave older rows to the audit, so they cannot show one moment.
    pub(super) fn exact(self, why: String) -> (Self, String) {
        match self {
            Self::Append | Self::Tail { .. } => (Self::Compare, "snapshot = true needs every change".to_owned()),
            _ => (self, why),
        }
    }

    /// The source columns that tell when a row changed.
    pub fn stamps(&self) -> &[ColumnDef] {
        match self {
            Self::RowVersion(column) => std::slice::from_ref(column),
            Self::Timestamp(stamps) => &stamps.columns,
            _ => &[],
        }
    }

    /// Returns the mode, and the reason for it.
    pub(super) fn choose(
        table: &Table,
        mapping: &TableMapping,
        settings: &Settings,
        source: &Database,
        adopted: bool,
    ) -> Result<(Self, String), Problem> {
        let rowversion =
            table.columns.iter().filter_map(|c| table.stored_column(&c.def.name)).find(|c| c.ty == SqlType::RowVersion);
        let updated = stamp(table, settings.updated_at.as_deref(), "UpdateDT")?;
        let inserted = insert_stamp(table, settings)?;
        let asked_for = adopted || settings.updated_at.as_ref().is_some_and(|name| table.column(name).is_some());
        let tracked = tracked(table, mapping, source);
        let keyed = !mapping.key.is_empty();
        // Only the user knows by how long a commit can then be late.
        let blind = match source {
            _ if settings.overlap.is_some() => None,
            Database { read_only: true, .. } => Some("the source is read-only"),
            Database { hides_transactions: true, .. } => Some("the login cannot see open transactions"),
            _ => None,
        };

        let (mode, why) = match (settings.mode.unwrap_or(Mode::Auto), rowversion, updated) {
            (Mode::Auto, ..) if !keyed => (Mode::Compare, "it has no key".to_owned()),
            (Mode::Auto, ..) if tracked.is_ok() => (Mode::ChangeTracking, "its changes are tracked".to_owned()),
            // A view's row can change through another table than the one that owns the rowversion.
            (Mode::Auto, Some(column), _) if !source.read_only && !table.is_view => {
                (Mode::Rowversion, format!("it has the rowversion {}", table.name_of(column)))
            }
            (Mode::Auto, _, Some(column)) if table.is_view && !asked_for => {
                (Mode::Compare, format!("a view's row can change without its {}", table.name_of(column)))
            }
            (Mode::Auto, _, Some(_)) if let Some(why) = blind => {
                (Mode::Compare, format!("{why} and no overlap is set"))
            }
            (Mode::Auto, _, Some(column)) => (Mode::Timestamp, format!("it has the stamp {}", table.name_of(column))),
            (Mode::Auto, ..) => (Mode::Compare, "it has a key but no update stamp".to_owned()),
            (mode, ..) => (mode, "the job file says so".to_owned()),
        };
        let planned = match mode {
            Mode::Full | Mode::Tail | Mode::Compare if settings.deletes == Some(Deletes::Keep) && !keyed => {
                return Err(problem::keys::needed_to_keep_rows());
            }
            Mode::Full => Self::Full,
            Mode::Compare | Mode::Auto => Self::Compare,
            Mode::Tail => tail(mapping, settings)?,
            _ if !keyed => {
                return Err(problem::keys::needed_by_mode(mode));
            }
            Mode::ChangeTracking => Self::ChangeTracking { tracking: tracked?, current: source.tracking_version },
            Mode::Rowversion if source.read_only => {
                return Err(problem::modes::rowversion_on_secondary());
            }
            Mode::Rowversion => Self::RowVersion(rowversion.ok_or_else(problem::modes::no_rowversion)?.clone()),
            Mode::Timestamp if updated.or(inserted).is_none() => {
                return Err(problem::modes::no_stamp());
            }
            Mode::Timestamp if let Some(why) = blind => {
                return Err(problem::modes::late_commits(why, !source.read_only));
            }
            Mode::Timestamp => {
                let columns = updated.into_iter().chain(inserted).cloned().collect();
                Self::Timestamp(Stamps { columns, clock: settings.clock.unwrap_or_default() })
            }
            Mode::Append => Self::Append,
        };
        Ok((planned, why))
    }
}

/// Fails with the reason why Change Tracking cannot serve the table.
fn tracked(table: &Table, mapping: &TableMapping, source: &Database) -> Result<Tracking, Problem> {
    let Some(tracking) = table.tracking else {
        return Err(problem::modes::not_tracked(&source.name, &table.name));
    };
    // In a case-sensitive source, a key on `a` is none on `A`.
    let key: Vec<_> = mapping.key_columns().map(|c| c.source.name.as_str()).collect();
    let is_primary_key = |columns: &[ColumnName]| {
        columns.len() == key.len() && columns.iter().all(|column| key.contains(&column.as_str()))
    };
    if source.read_only {
        Err(problem::modes::tracking_on_secondary())
    } else if !table.indexes.iter().any(|index| index.primary && is_primary_key(&index.columns)) {
        Err(problem::modes::tracking_needs_primary_key())
    } else if !tracking.may_be_read() {
        Err(problem::modes::tracking_denied(&table.name))
    } else {
        Ok(tracking)
    }
}

/// A column that is the update stamp too says nothing about when a row was inserted.
pub(super) fn insert_stamp<'a>(table: &'a Table, settings: &Settings) -> Result<Option<&'a ColumnDef>, Problem> {
    let updated = stamp(table, settings.updated_at.as_deref(), "UpdateDT")?;
    Ok(stamp(table, settings.inserted_at.as_deref(), "InsertDT")?.filter(|&inserted| Some(inserted) != updated))
}

/// A stated name may come from a pattern, so a table that lacks it keeps the usual one.
fn stamp<'a>(table: &'a Table, stated: Option<&str>, usual: &str) -> Result<Option<&'a ColumnDef>, Problem> {
    match stated.and_then(|name| table.stored_column(name)) {
        Some(column) if column.ty.is_moment() => Ok(Some(column)),
        Some(column) => Err(problem::modes::stamp_is_no_time(&column.name, &column.ty)),
        None => Ok(table.stored_column(usual).filter(|c| c.ty.is_moment())),
    }
}

fn tail(mapping: &TableMapping, settings: &Settings) -> Result<PlannedMode, Problem> {
    let (Some(name), Some(size)) = (&settings.tail_column, settings.tail) else {
        return Err(problem::modes::tail_incomplete());
    };
    let Some(column) = mapping.source_position(name) else {
        let hint = suggest(name, mapping.columns.iter().map(|c| &c.source.name));
        return Err(problem::names::column_not_copied("tail_column", name, &hint));
    };
    let mapped = &mapping.columns[column];
    match size {
        Tail::Period(_) if !mapped.source.ty.is_moment() => {
            Err(problem::modes::tail_is_no_time(name, &mapped.source.ty))
        }
        _ if mapped.source.ty.key_bytes().is_none() || !mapped.collates_alike() => {
            Err(problem::modes::tail_sorts_differently(name))
        }
        _ => Ok(PlannedMode::Tail { column, size }),
    }
}
