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

    /// Returns the mode and its reason for a job that sets `snapshot`. Modes `append` and `tail` leave older rows to
    /// the audit, so they cannot show one moment.
    pub(super) fn for_snapshot(self, why: String) -> (Self, String) {
        match self {
            Self::Append | Self::Tail { .. } => (Self::Compare, "snapshot = true needs every change".to_owned()),
            _ => (self, why),
        }
    }

    /// Returns the source columns that tell when a row changed.
    pub fn stamps(&self) -> &[ColumnDef] {
        match self {
            Self::RowVersion(column) => std::slice::from_ref(column),
            Self::Timestamp(stamps) => &stamps.columns,
            _ => &[],
        }
    }

    /// Returns the mode, and the reason for it. `is_adopted` says that the control row comes from another tool.
    pub(super) fn choose(
        table: &Table,
        mapping: &TableMapping,
        settings: &Settings,
        source: &Database,
        is_adopted: bool,
    ) -> Result<(Self, String), Problem> {
        let choice = Choice::new(table, mapping, settings, source)?;
        let (mode, why) = match settings.mode.unwrap_or(Mode::Auto) {
            Mode::Auto => choice.best_mode(is_adopted),
            stated => (stated, "the job file says so".to_owned()),
        };
        Ok((choice.plan(mode)?, why))
    }
}

/// All that the choice of a table's mode depends on.
struct Choice<'a> {
    table: &'a Table,
    mapping: &'a TableMapping,
    settings: &'a Settings,
    source: &'a Database,
    rowversion: Option<&'a ColumnDef>,
    update_stamp: Option<&'a ColumnDef>,
    insert_stamp: Option<&'a ColumnDef>,
    /// The table's Change Tracking, or the reason why that cannot be used.
    tracking: Result<Tracking, Problem>,
}

impl<'a> Choice<'a> {
    fn new(
        table: &'a Table,
        mapping: &'a TableMapping,
        settings: &'a Settings,
        source: &'a Database,
    ) -> Result<Self, Problem> {
        let mut stored = table.columns.iter().filter_map(|c| table.stored_column(&c.def.name));
        Ok(Self {
            table,
            mapping,
            settings,
            source,
            rowversion: stored.find(|c| c.ty == SqlType::RowVersion),
            update_stamp: update_stamp(table, settings)?,
            insert_stamp: insert_stamp(table, settings)?,
            tracking: tracked(table, mapping, source),
        })
    }

    /// Says why a window could miss a row that is committed long after its stamp, if it could. A run has to see the
    /// open transactions for that. If it cannot, only the user knows how late a commit can be, and sets `overlap`.
    fn why_late_commits_are_missed(&self) -> Option<&'static str> {
        if self.settings.overlap.is_some() {
            None
        } else if self.source.read_only {
            Some("the source is read-only")
        } else if self.source.hides_transactions {
            Some("the login cannot see open transactions")
        } else {
            None
        }
    }

    /// Returns the mode that `auto` stands for, and the reason for it.
    fn best_mode(&self, is_adopted: bool) -> (Mode, String) {
        let table = self.table;
        if self.mapping.key.is_empty() {
            return (Mode::Compare, "it has no key".to_owned());
        }
        if self.tracking.is_ok() {
            return (Mode::ChangeTracking, "its changes are tracked".to_owned());
        }
        // A view's row can change through another table than the one that owns the rowversion.
        if let Some(column) = self.rowversion
            && !self.source.read_only
            && !table.is_view
        {
            return (Mode::Rowversion, format!("it has the rowversion {}", table.name_of(column)));
        }
        let Some(stamp) = self.update_stamp else {
            return (Mode::Compare, "it has a key but no update stamp".to_owned());
        };
        let is_stated = self.settings.updated_at.as_ref().is_some_and(|name| table.column(name).is_some());
        if table.is_view && !is_stated && !is_adopted {
            return (Mode::Compare, format!("a view's row can change without its {}", table.name_of(stamp)));
        }
        if let Some(why) = self.why_late_commits_are_missed() {
            return (Mode::Compare, format!("{why} and no overlap is set"));
        }
        (Mode::Timestamp, format!("it has the stamp {}", table.name_of(stamp)))
    }

    /// Gives a mode all that it needs, and fails if the table lacks any of that.
    fn plan(self, mode: Mode) -> Result<PlannedMode, Problem> {
        let is_keyed = !self.mapping.key.is_empty();
        let keeps_rows = self.settings.deletes == Some(Deletes::Keep);
        match mode {
            Mode::Full | Mode::Tail | Mode::Compare if keeps_rows && !is_keyed => {
                Err(problem::keys::needed_to_keep_rows())
            }
            Mode::Full => Ok(PlannedMode::Full),
            Mode::Compare | Mode::Auto => Ok(PlannedMode::Compare),
            Mode::Tail => tail(self.mapping, self.settings),
            _ if !is_keyed => Err(problem::keys::needed_by_mode(mode)),
            Mode::ChangeTracking => {
                Ok(PlannedMode::ChangeTracking { tracking: self.tracking?, current: self.source.tracking_version })
            }
            Mode::Rowversion if self.source.read_only => Err(problem::modes::rowversion_on_secondary()),
            Mode::Rowversion => {
                let column = self.rowversion.ok_or_else(problem::modes::no_rowversion)?;
                Ok(PlannedMode::RowVersion(column.clone()))
            }
            Mode::Timestamp => self.stamps().map(PlannedMode::Timestamp),
            Mode::Append => Ok(PlannedMode::Append),
        }
    }

    fn stamps(&self) -> Result<Stamps, Problem> {
        let columns: Vec<_> = [self.update_stamp, self.insert_stamp].into_iter().flatten().cloned().collect();
        if columns.is_empty() {
            return Err(problem::modes::no_stamp());
        }
        if let Some(why) = self.why_late_commits_are_missed() {
            return Err(problem::modes::late_commits(why, !self.source.read_only));
        }
        Ok(Stamps { columns, clock: self.settings.clock.unwrap_or_default() })
    }
}

/// Fails with the reason why Change Tracking cannot serve the table.
fn tracked(table: &Table, mapping: &TableMapping, source: &Database) -> Result<Tracking, Problem> {
    let Some(tracking) = table.tracking else {
        return Err(problem::modes::not_tracked(&source.name, &table.name));
    };
    // The names are compared exactly, since a case-sensitive source can have both `a` and `A`.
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

fn update_stamp<'a>(table: &'a Table, settings: &Settings) -> Result<Option<&'a ColumnDef>, Problem> {
    stamp(table, settings.updated_at.as_deref(), "UpdateDT")
}

/// A column that is the update stamp too says nothing about when a row was inserted.
pub(super) fn insert_stamp<'a>(table: &'a Table, settings: &Settings) -> Result<Option<&'a ColumnDef>, Problem> {
    let updated = update_stamp(table, settings)?;
    Ok(stamp(table, settings.inserted_at.as_deref(), "InsertDT")?.filter(|&inserted| Some(inserted) != updated))
}

/// The stated name may come from an entry for many tables, so a table without that column falls back on the usual name.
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
