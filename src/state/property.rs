//! The extended property on a target or a history. It says who owns the table and where its record is. Whoever can
//! write the table can see the property, and the property stays with the table when that is renamed.
//!
//! In formats 3 and 4 each job had a property of its own, which held its whole claim. Those are read here too.

use serde::{Deserialize, Serialize};

use super::{Ask, Claim, Layout, Names, Owner, Renames, Reporting, Scope, Shaping};
use crate::{
    catalog::Table,
    job::Databases,
    sql::{ColumnName, Constants, ObjectName},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Property {
    /// The first four fields are from the claim of the job that last changed the table. They are all that is known if
    /// the record is lost.
    control_table: String,
    scope: WrittenScope,
    source_table: String,
    constants: Constants,
    /// This is set on a history, and names the target whose versions the history holds.
    history_of: Option<String>,
    /// This is `None` in formats 3 and 4.
    pub record: Option<RecordPlace>,
    /// The version makes the property differ after each change to the table.
    version: i64,
    #[serde(flatten, skip_serializing)]
    earlier: EarlierClaim,
}

/// The row that holds a target's record.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordPlace {
    pub table: ObjectName,
    pub id: uuid::Uuid,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenScope {
    #[default]
    Job,
    Database(String),
    #[serde(rename = "fleet")]
    Databases {
        databases: Databases,
        /// Format 4 logged each rename here, and each database's layout says how many it has followed.
        renames: Vec<Renames>,
        /// The later releases of format 4 also had the present name of each renamed source column.
        #[serde(default, skip_serializing)]
        names: Option<Renames>,
    },
}

/// The rest of a claim, which a property of format 3 or 4 had.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct EarlierClaim {
    load_column: Option<ColumnName>,
    idle_load_column: Option<ColumnName>,
    deleted_column: Option<ColumnName>,
    /// These are target names. `None` stands for all, where the list was too long.
    columns: Option<Vec<ColumnName>>,
    is_retired: bool,
    wishes: Vec<Ask>,
    /// Another job has renamed these columns, and this one has not run since.
    renamed: Renames,
    reporting: Reporting,
    is_created: bool,
}

impl Property {
    pub const NAME: &str = "stagecopy record";

    /// Lists the properties of a table that can be read.
    pub fn on(table: &Table) -> Vec<Self> {
        table.properties.values().filter_map(|json| serde_json::from_str(json).ok()).collect()
    }

    /// Returns the row that a target's property points at.
    pub fn place_in(json: &str) -> Option<RecordPlace> {
        serde_json::from_str::<Self>(json).ok().filter(|property| property.history_of.is_none())?.record
    }

    pub fn new(claim: &Claim, record: &RecordPlace, version: i64) -> Self {
        let scope = match &claim.owner.scope {
            Scope::Job => WrittenScope::Job,
            Scope::Database(name) => WrittenScope::Database(name.clone()),
            // A property holds 7,500 bytes, and a list of databases may be longer.
            Scope::Databases(_) => WrittenScope::Databases {
                databases: Databases::of(vec!["*".to_owned()]),
                renames: Vec::new(),
                names: None,
            },
        };
        Self {
            control_table: claim.owner.control_table.to_string(),
            scope,
            source_table: claim.owner.source_table.to_string(),
            constants: claim.constants.clone(),
            record: Some(record.clone()),
            version,
            ..Self::default()
        }
    }

    pub fn for_history_of(self, target: &ObjectName) -> Self {
        Self { history_of: Some(target.to_string()), ..self }
    }

    pub fn history_of(&self) -> Option<ObjectName> {
        self.history_of.as_ref()?.parse().ok()
    }

    pub fn is_created(&self) -> bool {
        self.earlier.is_created
    }

    pub fn owner(&self) -> Owner {
        let scope = match &self.scope {
            WrittenScope::Job => Scope::Job,
            WrittenScope::Database(name) => Scope::Database(name.clone()),
            WrittenScope::Databases { databases, .. } => Scope::Databases(databases.clone()),
        };
        Owner {
            control_table: self.control_table.parse().unwrap_or_default(),
            scope,
            source_table: self.source_table.parse().unwrap_or_default(),
        }
    }

    /// Returns as much of the owner's claim as the property has.
    pub fn claim(&self, table: &Table) -> Claim {
        let earlier = &self.earlier;
        let present_name = |name: &ColumnName| earlier.renamed.new_name(name);
        let mut names = Names {
            load_column: earlier.load_column.as_ref().or(earlier.idle_load_column.as_ref()).map(present_name),
            deleted_column: earlier.deleted_column.as_ref().map(present_name),
            ..Names::default()
        };
        let mut columns: Vec<ColumnName> = match &earlier.columns {
            Some(columns) => columns.iter().map(present_name).collect(),
            None => table.columns.iter().map(|c| c.def.name.clone()).collect(),
        };
        columns.retain(|name| !names.uses(name) && !self.constants.contains_key(name));
        let (sources, unresolved) = match &self.scope {
            WrittenScope::Databases { names: Some(sources), .. } => (sources.clone(), None),
            WrittenScope::Databases { renames, .. } => (Renames::default(), Some(renames.clone())),
            _ => (Renames::default(), Some(vec![earlier.renamed.clone()])),
        };
        // The target may still have a column under a source name that is renamed. The renamed columns come last, so
        // that they replace such a column in the map.
        columns.sort_by_key(|name| sources.old_name(name) != *name);
        names.columns = columns.into_iter().map(|name| (sources.old_name(&name), name)).collect();
        let claim = Claim {
            owner: self.owner(),
            constants: self.constants.clone(),
            is_retired: earlier.is_retired,
            names,
            has_load_column: earlier.load_column.is_some(),
            shapes: Vec::new(),
            asks: earlier.wishes.clone(),
            reporting: earlier.reporting.clone(),
            unresolved,
        };
        claim.with_stand_in(table.constrained_key())
    }
}

impl Claim {
    /// A claim from format 3 or 4 knows its columns only by the names that they had in the target when it was read. Its
    /// job can tell which source columns those are: by the `rename` of its last run, and the renames that it has missed
    /// since. A database that has never run has only the `rename` in `present` to go by.
    pub fn resolve(&mut self, last_run: Option<&Layout>, present: &Shaping) {
        let Some(log) = self.unresolved.take() else { return };
        let renamed = &last_run.map_or(present, |layout| &layout.shaping).renamed;
        let mut from_source = Renames(renamed.clone().into_iter().collect());
        if let Some(layout) = last_run {
            for missed in log.iter().skip(layout.renames_followed.unwrap_or(0)) {
                from_source.then(missed);
            }
        }
        let mut columns = Vec::from_iter(std::mem::take(&mut self.names.columns));
        columns.sort_by_key(|(name, _)| from_source.old_name(name) != *name);
        self.names.columns =
            columns.into_iter().map(|(name, in_target)| (from_source.old_name(&name), in_target)).collect();
        for shape in &mut self.shapes {
            *shape = shape.with_names(|name| from_source.old_name(name));
        }
    }
}
