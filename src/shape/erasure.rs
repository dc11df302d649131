//! What `forget` takes out of the target: whose rows lie where, and what is left of each record afterwards.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{RecordUpdate, RecordVersion, Records, update::Held};
use crate::{
    catalog::{Catalog, Table},
    job::{DATABASE, Job, Triggers},
    problem::{self, Problem},
    sql::{Constants, Literal, ObjectName, erase::OwnedRows, same_name},
    state::{Claim, ControlRow, ControlRows, Filling, Owner, Record, Scope, State},
};

/// The tables and databases that are to be forgotten.
pub struct Leaving<'a> {
    pub job: &'a Job<()>,
    pub rows: Vec<&'a ControlRow>,
    /// These go as a whole.
    pub databases: Vec<String>,
    ids: HashSet<i64>,
    /// These tables keep a control row in some database. The names are in lower case.
    staying: HashSet<ObjectName>,
}

impl<'a> Leaving<'a> {
    pub fn new(job: &'a Job<()>, all: &ControlRows, rows: Vec<&'a ControlRow>, databases: Vec<String>) -> Self {
        let ids: HashSet<_> = rows.iter().map(|row| row.id).collect();
        let staying = all.iter().filter(|row| !ids.contains(&row.id)).map(|row| row.name.folded()).collect();
        Self { job, rows, databases, ids, staying }
    }

    pub fn has(&self, row: &ControlRow) -> bool {
        self.ids.contains(&row.id)
    }

    /// Lists the tables of which no database keeps a control row.
    pub fn whole_tables(&self) -> Vec<ObjectName> {
        let names = self.rows.iter().map(|row| &row.name).filter(|name| !self.staying.contains(&name.folded()));
        names.unique_by(|name| name.folded()).cloned().collect()
    }

    fn is_of(&self, owner: &Owner, row: &ControlRow) -> bool {
        let has_its_scope = match &owner.scope {
            Scope::Job => !row.is_one_of_many,
            Scope::Database(name) => row.database.as_ref().is_some_and(|its| same_name(its, name)),
            Scope::Databases(_) => row.is_one_of_many,
        };
        has_its_scope && owner.control_table.same_as(&self.job.control_table) && owner.source_table.same_as(&row.name)
    }
}

/// What one control row has left in one target and its histories.
#[derive(Debug)]
pub struct Holding {
    pub control_id: i64,
    pub rows: OwnedRows,
    pub versions: Vec<OwnedRows>,
    /// The target had rows before the first run, and no constant tells those from ours.
    pub may_have_foreign_rows: bool,
    pub record: Option<RecordVersion>,
}

/// A record that loses its last claim.
#[derive(Debug)]
pub struct RecordEnd {
    pub target: ObjectName,
    pub histories: Vec<ObjectName>,
    /// A run has created these, so each is dropped unless somebody else has rows in it.
    pub created: Vec<ObjectName>,
    pub record: Option<RecordVersion>,
}

#[derive(Debug, Default)]
pub struct Erasure {
    pub holdings: Vec<Holding>,
    /// Each comes with the id of the control row that cannot be forgotten.
    pub refusals: Vec<(i64, Problem)>,
    /// Nobody publishes these views any more. They are listed by their target.
    pub views: HashMap<ObjectName, Vec<ObjectName>>,
    pub ends: Vec<RecordEnd>,
    /// These records stay. A target with several histories needs an update for each, one after the other.
    pub updates: Vec<RecordUpdate>,
}

impl Erasure {
    pub fn plan(leaving: &Leaving, records: &Records, catalog: &Catalog) -> Self {
        let planner = Planner {
            leaving,
            records,
            catalog,
            by_table: leaving.rows.iter().copied().into_group_map_by(|row| row.name.folded()),
        };
        let mut erasure = Self::default();
        let mut claimed: HashMap<i64, Vec<(&Held, &Claim)>> = HashMap::new();
        for held in records.all() {
            for claim in &held.record.claims {
                for row in planner.rows_of(claim) {
                    claimed.entry(row.id).or_default().push((held, claim));
                }
            }
            planner.follow_record(held, &mut erasure);
        }
        for row in &leaving.rows {
            match planner.holdings(row, claimed.get(&row.id).map_or(&[], Vec::as_slice)) {
                Ok(holdings) => erasure.holdings.extend(holdings),
                Err(problem) => erasure.refusals.push((row.id, problem)),
            }
        }
        erasure
    }
}

struct Planner<'a> {
    leaving: &'a Leaving<'a>,
    records: &'a Records,
    catalog: &'a Catalog,
    /// These are the leaving rows, by their table's name in lower case.
    by_table: HashMap<ObjectName, Vec<&'a ControlRow>>,
}

impl<'a> Planner<'a> {
    fn rows_of(&self, claim: &'a Claim) -> impl Iterator<Item = &'a ControlRow> {
        let namesakes = self.by_table.get(&claim.owner.source_table.folded()).into_iter().flatten();
        namesakes.copied().filter(|row| self.leaving.is_of(&claim.owner, row))
    }

    /// The claim that a job's databases share goes with the last of them.
    fn goes(&self, claim: &'a Claim) -> bool {
        let has_others =
            claim.owner.has_many_databases() && self.leaving.staying.contains(&claim.owner.source_table.folded());
        !has_others && self.rows_of(claim).next().is_some()
    }

    fn holdings(&self, row: &ControlRow, claimed: &[(&Held, &Claim)]) -> Result<Vec<Holding>, Problem> {
        let mut holdings = Vec::new();
        for &(held, claim) in claimed {
            held.problem.clone().map_or(Ok(()), Err)?;
            let constants = match row.state_of(&held.table) {
                Some(state) => filled_constants(state),
                // A database that was never admitted has no rows, and its constants may match those of another.
                None if claim.owner.has_many_databases() && row.state.is_none() && !row.is_mendable => continue,
                None => in_database(claim, row.database.as_deref().unwrap_or_default()),
            };
            // Whoever takes over the rows of a single source removes its claim. That of many databases stays.
            if claim.owner.has_many_databases() {
                let is_rival = |other: &Claim| !other.is_retired && !other.owner.is(&claim.owner);
                if self.is_taken_over(row, &held.table, &constants, is_rival)? {
                    continue;
                }
            }
            holdings.extend(self.holding(row, &held.table, &constants)?);
        }

        let last_target = row.state.as_ref().and_then(|state| Some((state, state.layout().target.parse().ok()?)));
        if let Some((state, target)) = last_target
            && claimed.iter().all(|(held, _)| !held.table.same_as(&target))
        {
            let constants = filled_constants(state);
            let held = self.records.held(&target);
            held.and_then(|held| held.problem.clone()).map_or(Ok(()), Err)?;
            let is_taken_over = self.is_taken_over(row, &target, &constants, |other| !self.goes(other))?;
            // Formats 1 and 2 had no claims. In any other, a table with none has been made anew by somebody else.
            if !is_taken_over && (state.is_adopted() || held.is_some()) {
                holdings.extend(self.holding(row, &target, &constants)?);
            }
        }
        Ok(holdings)
    }

    /// Fails if a rival has the rows. A command that finishes an earlier one just leaves them to the rival.
    fn is_taken_over(
        &self,
        row: &ControlRow,
        target: &ObjectName,
        constants: &Constants,
        is_rival: impl Fn(&'a Claim) -> bool,
    ) -> Result<bool, Problem> {
        match self.records.claims_on(target).iter().find(|&other| is_rival(other) && !other.is_apart_from(constants)) {
            None => Ok(false),
            Some(_) if row.is_half_forgotten() => Ok(true),
            Some(Claim { owner, .. }) => {
                Err(problem::forget::taken_over(target, &owner.source_table, &owner.control_table))
            }
        }
    }

    fn holding(
        &self,
        row: &ControlRow,
        target: &ObjectName,
        constants: &Constants,
    ) -> Result<Option<Holding>, Problem> {
        let Some(table) = self.catalog.table(target).filter(|table| !table.is_view) else { return Ok(None) };
        let state = row.state_of(target);
        let held = self.records.held(target);
        let unclaimed = state.filter(|state| state.is_adopted()).and_then(|state| state.layout().shaping.history());
        let histories = self.records.histories_of(target).chain(&unclaimed).filter_map(|name| self.catalog.table(name));
        let histories = histories.unique_by(|history| history.id);
        let is_created = held.is_some_and(|held| held.record.created.contains(&target.folded()));
        Ok(Some(Holding {
            control_id: row.id,
            rows: self.owned_rows(row, table, constants)?,
            versions: histories.map(|history| self.owned_rows(row, history, constants)).try_collect()?,
            may_have_foreign_rows: constants.is_empty() && !is_created && state.is_none_or(State::is_inherited),
            record: held.and_then(|held| held.version.clone()),
        }))
    }

    fn owned_rows(&self, row: &ControlRow, table: &Table, constants: &Constants) -> Result<OwnedRows, Problem> {
        let job = self.leaving.job;
        let triggers = job.settings_of(&row.name).map_or(job.defaults.triggers, |settings| settings.triggers);
        if triggers.is_none() && !table.triggers.is_empty() {
            return Err(problem::target::has_triggers(&table.triggers));
        }
        let mut rows = OwnedRows::all(&table.name);
        if triggers == Some(Triggers::Disable) {
            rows.disabled_triggers.clone_from(&table.triggers);
        }
        for (name, value) in constants {
            let column = table.column(name).ok_or_else(|| problem::forget::constant_gone(&table.name, name))?;
            rows.constants.push((column.def.clone(), value.clone()));
        }
        Ok(rows)
    }

    fn follow_record(&self, held: &'a Held, erasure: &mut Erasure) {
        if held.problem.is_some() || !self.records.names_job(&held.table, &self.leaving.job.control_table) {
            return;
        }
        let (going, staying): (Vec<_>, Vec<_>) = held.record.claims.iter().partition(|&claim| self.goes(claim));
        let view_of = |claim: &&'a Claim| claim.reporting.view.as_ref().map(|view| &view.name);
        let unused = going.iter().filter_map(view_of).filter(|name| {
            let is_there = self.catalog.table(name).is_some_and(|view| view.is_view);
            is_there && !staying.iter().filter_map(view_of).any(|kept| kept.same_as(name))
        });
        erasure.views.insert(held.table.clone(), unused.unique().cloned().collect());

        let histories = self.records.histories_of(&held.table).unique().cloned().collect_vec();
        let Some(first) = staying.first() else {
            let tables = histories.iter().chain([&held.table]);
            let created = tables.filter(|table| held.record.created.contains(&table.folded())).cloned().collect();
            erasure.ends.push(RecordEnd {
                target: held.table.clone(),
                histories,
                created,
                record: held.version.clone(),
            });
            return;
        };
        let claims = staying.iter().map(|claim| self.without_names(claim)).collect();
        let record = Record { claims, ..held.record.clone() };
        if held.is_scattered && record == held.record {
            return;
        }
        let update =
            |history| RecordUpdate::new(self.catalog, &held.table, Some(held), record.clone(), &first.owner, history);
        erasure.updates.extend(histories.iter().map(Some).chain([None]).map(update).find(RecordUpdate::is_due));
    }

    /// The claim of many databases has the job file's names as they were in the last run.
    fn without_names(&self, claim: &Claim) -> Claim {
        let mut claim = claim.clone();
        let job = self.leaving.job;
        if let Scope::Databases(databases) = &mut claim.owner.scope
            && claim.owner.control_table.same_as(&job.control_table)
        {
            let stays = |name: &String| !self.leaving.databases.iter().any(|gone| same_name(gone, name));
            databases.names.retain(stays);
            databases.except.retain(stays);
        }
        claim
    }
}

/// A constant that is still being filled in is not yet in all of the rows.
fn filled_constants(state: &State) -> Constants {
    let mut constants = state.layout().shaping.constants.clone();
    constants
        .retain(|name, _| !state.fills().iter().any(|fill| fill.with == Filling::Constant && fill.column == *name));
    constants
}

fn in_database(claim: &Claim, database: &str) -> Constants {
    let mut constants = claim.constants.clone();
    for value in constants.values_mut() {
        if let Literal::Text(text) = value {
            *text = text.replace(DATABASE, database);
        }
    }
    constants
}
