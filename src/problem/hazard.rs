//! What a run would destroy and could not bring back from the source. The user can accept each with `reload`.

use super::{Action, Code, Problem, Refusal};
use crate::sql::{ColumnName, ObjectName};

#[derive(Debug, Clone, PartialEq)]
pub enum Hazard {
    /// The source was restored or set back, so the target may have the only copy of newer rows.
    Restored,
    /// Rows were taken out of the target, and their versions are in no history.
    RowsLost,
    /// `history` has been switched off, so this table would miss the versions of later changes.
    HistoryOff(ObjectName),
    /// This history has been dropped in the target database.
    HistoryGone(ObjectName),
    /// The history belongs to this earlier target.
    TargetMoved(String),
    /// A new expression empties its column, in which past loads, or rows that the source lacks, have plain values.
    PlainValues {
        column: ColumnName,
        /// This is the hash of the expression, since the user accepts that one and no other.
        expression: String,
    },
    /// A column is emptied whose old values were computed too, since the new expression gives another type.
    VersionsRetyped(ColumnName),
    /// An expression gives a column another type, which empties it for all of the job's databases that share the table.
    RetypedForAll { column: ColumnName, expression: String },
    /// An expression empties a column in the rows of these retired databases, which no run compares any more.
    RetiredValues { column: ColumnName, databases: Vec<String> },
    /// The expression that hid one column stands under another name now.
    MaskMoved { column: ColumnName, to: ColumnName },
    /// An expression would add a column whose name looks like a slip for that of the column which it reads.
    MaskMisspelt { column: ColumnName, name: ColumnName },
    /// The job has copied the table under its `former` name, with settings that have kept `withheld` from being copied.
    TableRenamed { former: ObjectName, withheld: String },
    /// A column is excluded, and this table still has its values.
    ExcludedValues {
        column: ColumnName,
        table: ObjectName,
        /// These retired databases have values in it too.
        retired: Vec<String>,
    },
    /// The column had values before it had an expression of ours.
    UnknownValues(ColumnName),
    /// The job would overwrite a column of the target that has values which the job did not write.
    ForeignColumn(ColumnName),
    /// The source's key has moved to these columns, which do not identify the target's rows.
    KeyMoved(String),
    /// Without a key all rows are written anew, and these columns are not among the copied ones.
    KeyDropped(String),
    /// The constants have changed. Both sets are written as `name = value`.
    ConstantsChanged { earlier: String, now: String },
    /// `publish` has stopped naming this view, which reports may be reading.
    ViewDropped(ObjectName),
}

impl Hazard {
    /// Says whether the target has lost rows, so that it is not current to any time.
    pub fn has_lost_rows(&self) -> bool {
        *self == Self::RowsLost
    }

    /// The control row stores this once the user has accepted the hazard.
    pub fn name(&self) -> String {
        match self {
            Self::Restored => "restored".to_owned(),
            Self::RowsLost => "rows lost".to_owned(),
            Self::HistoryOff(table) => format!("history off {table}"),
            Self::HistoryGone(table) => format!("history gone {table}"),
            Self::TargetMoved(table) => format!("target moved {table}"),
            Self::PlainValues { column, expression } => format!("plain {column} {expression}"),
            Self::VersionsRetyped(column) => format!("retyped {column}"),
            Self::RetypedForAll { column, expression } => format!("retyped for all {column} {expression}"),
            Self::RetiredValues { column, databases } => {
                // The names are hashed, since the control row must not keep that of a database that is forgotten later.
                format!("retired {column} {:016x}", xxhash_rust::xxh3::xxh3_64(databases.join(" ").as_bytes()))
            }
            Self::MaskMoved { column, to } => format!("mask moved {column} {to}"),
            Self::MaskMisspelt { column, name } => format!("beside {column} {name}"),
            Self::TableRenamed { former, withheld } => format!("renamed {former} {withheld}"),
            Self::ExcludedValues { column, table, .. } => format!("excluded {table} {column}"),
            Self::UnknownValues(column) => format!("unknown {column}"),
            Self::ForeignColumn(column) => format!("foreign {column}"),
            Self::KeyMoved(key) => format!("key {key}"),
            Self::KeyDropped(columns) => format!("no key {columns}"),
            Self::ConstantsChanged { earlier, now } => format!("constants {earlier} to {now}"),
            Self::ViewDropped(view) => format!("view {view}"),
        }
    }

    /// Says whether accepting the hazard means that earlier loads cannot be read as they were.
    pub fn breaks_history(&self) -> bool {
        use Hazard::*;
        matches!(self, RowsLost | HistoryOff(_) | HistoryGone(_) | TargetMoved(_) | KeyMoved(_))
    }

    /// Says what is lost by accepting the hazard.
    pub fn cost(&self) -> String {
        match self {
            Self::Restored => "overwrites and deletes the target's newer rows".to_owned(),
            Self::RowsLost | Self::HistoryOff(_) | Self::HistoryGone(_) | Self::TargetMoved(_) => {
                "gives up reading the table as of the loads so far, and leaves any view of it empty until a run publishes again".to_owned()
            }
            Self::PlainValues { column, .. } | Self::VersionsRetyped(column) => {
                format!("empties {column} in every earlier version, and in marked and kept rows")
            }
            Self::RetypedForAll { column, .. } => {
                format!(
                    "empties {column} for all databases of the job, in every earlier version and in marked and kept rows too"
                )
            }
            Self::RetiredValues { column, databases } => {
                format!("empties {column} in the rows of {}, which stay retired", databases.join(", "))
            }
            Self::MaskMoved { column, .. } | Self::MaskMisspelt { column, .. } => {
                format!("copies the plain values of {column}")
            }
            Self::TableRenamed { withheld, .. } => format!("copies {withheld}"),
            Self::ExcludedValues { column, table, retired } if retired.is_empty() => format!("empties {column} in this job's rows of {table}"),
            Self::ExcludedValues { column, table, retired } => {
                format!("empties {column} in {table}, also in the rows of {}, which stay retired", retired.join(", "))
            }
            Self::UnknownValues(column) => format!("empties {column} in this job's rows before it is copied"),
            Self::ForeignColumn(column) => format!("overwrites {column} in this job's rows"),
            Self::KeyMoved(_) => {
                "empties the target, with its kept and marked rows and its own columns, and loads it anew".to_owned()
            }
            Self::KeyDropped(columns) => format!("empties {columns} when it replaces the rows"),
            Self::ConstantsChanged { earlier, .. } => {
                format!("copies the rows under the new constants, and no longer updates any that only {earlier} matches")
            }
            Self::ViewDropped(view) => {
                format!("takes this job's rows out of {view}, whichever database they are from, and drops that view unless another job publishes it")
            }
        }
    }

    /// Names the cause, the ways out that lose nothing, and last `reload` with its cost.
    fn problem(&self) -> Problem {
        let problem = match self {
            Self::Restored => {
                let facts = "the target is ahead of the source, which was restored or set back, and may hold the only copy of newer rows";
                return Problem::new(Code::SourceRestored, facts)
                    .advise("First save the rows that you need")
                    .costly_command("Then", Action::RunFull, &self.cost())
                    .advise("If the source is restored on a schedule, set restored = \"compare\"");
            }
            Self::RowsLost => Problem::new(
                Code::RowsLost,
                "rows were taken out of the target by hand, so their versions are in no history, and earlier loads would read wrongly",
            )
            .advise("Restore the target"),
            Self::HistoryOff(history) => Problem::new(
                Code::HistoryOff,
                format!("its history {history} is no longer set, and every change without it would falsify earlier loads"),
            )
            .advise("Set `history` back"),
            Self::HistoryGone(history) => {
                Problem::new(Code::HistoryGone, format!("its history {history} is gone, with the versions of earlier loads"))
                    .advise("Restore that table")
            }
            Self::TargetMoved(earlier) => {
                Problem::new(Code::TargetMoved, format!("its `target` has changed, and its history holds the versions of {earlier}"))
                    .advise("Set `target` back")
            }
            Self::PlainValues { column, .. } => Problem::new(
                Code::PlainValues,
                format!("{column} has a new expression, so its plain values have to go, and the source cannot bring back those of earlier loads or of deleted rows"),
            )
            .advise("To keep them, take the expression out"),
            Self::VersionsRetyped(column) => Problem::new(
                Code::PlainValues,
                format!("the expression for {column} gives another type than its earlier versions have"),
            )
            .advise("To keep those versions, cast it to that type"),
            Self::RetypedForAll { column, .. } => Problem::new(
                Code::PlainValues,
                format!("the expression for {column} gives it another type, in a table that the job's databases share"),
            )
            .advise("To keep the values, take the expression out, or cast it to the column's type"),
            Self::RetiredValues { column, databases } => Problem::new(
                Code::PlainValues,
                format!("{column} has an expression, but the retired database {} still has its old values in the target", databases.join(", ")),
            )
            .advise("To keep them, take the expression out"),
            Self::MaskMoved { column, to } => Problem::new(
                Code::MaskMoved,
                format!("the expression that hid {column} is now set for {to}, so the plain values of {column} would be copied"),
            )
            .advise(format!("If that is a slip, name {column} in `expressions` again")),
            Self::MaskMisspelt { column, name } => Problem::new(
                Code::MaskMoved,
                format!("`expressions` would add a column {name}, which looks like a slip for {column}, and the plain values of {column} would be copied beside it"),
            )
            .advise(format!("If the expression is meant to hide {column}, correct its name")),
            Self::TableRenamed { former, withheld } => Problem::new(
                Code::ExcludedRenamed,
                format!("it was renamed from {former}, whose settings have kept {withheld} from being copied"),
            )
            .advise("Give the new name the same settings, or list it in `except`"),
            Self::ExcludedValues { column, table, .. } => Problem::new(
                Code::ExcludedValues,
                format!("the column {column} is excluded now, but the target still has its values, in {table}"),
            )
            .command("To keep them there", Action::RunFull),
            Self::UnknownValues(column) => Problem::new(
                Code::PlainValues,
                format!("the target's column {column} has values from before, which may be plain ones"),
            )
            .command("If they are not plain", Action::RunFull),
            Self::ForeignColumn(column) => {
                Problem::new(Code::ForeignColumn, format!("the target's column {column} has values that this job did not write"))
                    .advise("To keep them, give the job's column another name, or add it to exclude_columns")
            }
            Self::KeyMoved(key) => Problem::new(
                Code::KeyMoved,
                format!("the source's key has moved to ({key}), which does not identify the target's rows, and the target has data that a new load would not bring back"),
            )
            .advise("Set `key` back, or fill those columns in the target"),
            Self::KeyDropped(columns) => Problem::new(
                Code::KeyMoved,
                format!("without a key all rows are replaced, and the target has values in {columns} that the source would not bring back"),
            )
            .advise("Set `key` back"),
            Self::ConstantsChanged { earlier, now } => Problem::new(
                Code::ConstantChanged,
                format!("its constants have changed from {earlier} to {now}, so the target may get every row a second time"),
            )
            .advise("Set `constants` back"),
            Self::ViewDropped(view) => {
                Problem::new(Code::ViewDropped, format!("`publish` no longer names its view {view}, which reports may be reading"))
                    .advise(format!("Set `publish` so that it names {view} again"))
            }
        };
        problem.costly_command("Otherwise", Action::Reload, &self.cost())
    }
}

/// The hazards that stop a table, since the user has not accepted them.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.refusal())]
pub struct Unaccepted(pub Vec<Hazard>);

impl Unaccepted {
    pub fn refusal(&self) -> Refusal {
        Refusal(self.0.iter().map(Hazard::problem).collect())
    }
}
