//! What `forget` takes out of the target: whose rows lie where, and what is left of each record afterwards.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{RecordUpdate, RecordVersion, Records, update::StoredRecord};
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
    /// These databases are forgotten as a whole.
    pub databases: Vec<String>,
    /// These are the ids of `rows`.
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

    /// Says whether a control row of this job is one of those for which a claim's owner stands.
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
    /// These are its rows in the target.
    pub rows: OwnedRows,
    /// These are its rows in each history.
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
        let mut claimed: HashMap<i64, Vec<(&StoredRecord, &Claim)>> = HashMap::new();
        for stored in records.all() {
            for claim in &stored.record.claims {
                for row in planner.rows_of(claim) {
                    claimed.entry(row.id).or_default().push((stored, claim));
                }
            }
            planner.follow_record(stored, &mut erasure);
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
    /// Lists the leaving control rows that belong to a claim.
    fn rows_of(&self, claim: &'a Claim) -> impl Iterator<Item = &'a ControlRow> {
        let of_table = self.by_table.get(&claim.owner.source_table.folded()).map_or(&[][..], Vec::as_slice);
        of_table.iter().copied().filter(|row| self.leaving.is_of(&claim.owner, row))
    }

    /// Says whether a claim is removed. The claim that a job's databases share goes only with the last of them.
    fn is_removed(&self, claim: &'a Claim) -> bool {
        let has_others =
            claim.owner.has_many_databases() && self.leaving.staying.contains(&claim.owner.source_table.folded());
        !has_others && self.rows_of(claim).next().is_some()
    }

    /// Returns what a control row has left in the targets that it has a claim on, and in the target of its last run.
    fn holdings(&self, row: &ControlRow, claimed: &[(&StoredRecord, &Claim)]) -> Result<Vec<Holding>, Problem> {
        let mut holdings = Vec::new();
        for &(stored, claim) in claimed {
            stored.refuse_if_unreadable()?;
            let constants = match row.state_of(&stored.table) {
                Some(state) => filled_constants(state),
                // A database that was never admitted has no rows, and its constants may match those of another.
                None if claim.owner.has_many_databases() && row.state.is_none() && !row.is_mendable => continue,
                None => constants_in_database(claim, row.database.as_deref().unwrap_or_default()),
            };
            // A job that takes over the rows of a single source removes that source's claim. The claim of many
            // databases stays, so it does not prove that the rows are still theirs.
            if claim.owner.has_many_databases() {
                let is_rival = |other: &Claim| !other.is_retired && !other.owner.is(&claim.owner);
                if self.is_taken_over(row, &stored.table, &constants, is_rival)? {
                    continue;
                }
            }
            holdings.extend(self.holding(row, &stored.table, &constants)?);
        }

        let last_target = row.state.as_ref().and_then(|state| Some((state, state.layout().target.parse().ok()?)));
        if let Some((state, target)) = last_target
            && claimed.iter().all(|(stored, _)| !stored.table.same_as(&target))
        {
            let constants = filled_constants(state);
            let stored = self.records.stored(&target);
            if let Some(stored) = stored {
                stored.refuse_if_unreadable()?;
            }
            let is_taken_over = self.is_taken_over(row, &target, &constants, |other| !self.is_removed(other))?;
            // Formats 1 and 2 had no claims. In later formats, a table with no record was made anew by somebody else.
            if !is_taken_over && (state.is_adopted() || stored.is_some()) {
                holdings.extend(self.holding(row, &target, &constants)?);
            }
        }
        Ok(holdings)
    }

    /// Fails if a rival claim has the rows. But a `forget` that finishes an earlier one leaves the rows to the rival,
    /// and gets `true`.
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
        let stored = self.records.stored(target);
        // A state of format 1 or 2 may name a history that no record has.
        let unclaimed = state.filter(|state| state.is_adopted()).and_then(|state| state.layout().shaping.history());
        let names = self.records.histories_of(target).chain(&unclaimed);
        let histories = names.filter_map(|name| self.catalog.table(name)).unique_by(|history| history.id);
        let is_created = stored.is_some_and(|stored| stored.record.created.contains(&target.folded()));
        Ok(Some(Holding {
            control_id: row.id,
            rows: self.owned_rows(row, table, constants)?,
            versions: histories.map(|history| self.owned_rows(row, history, constants)).try_collect()?,
            may_have_foreign_rows: constants.is_empty() && !is_created && state.is_none_or(State::is_inherited),
            record: stored.and_then(|stored| stored.version.clone()),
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

    /// Adds what becomes of one record and its views when the leaving claims are taken out.
    fn follow_record(&self, stored: &'a StoredRecord, erasure: &mut Erasure) {
        if stored.problem.is_some() || !self.records.names_job(&stored.table, &self.leaving.job.control_table) {
            return;
        }
        let (going, staying): (Vec<_>, Vec<_>) = stored.record.claims.iter().partition(|&claim| self.is_removed(claim));
        let view_of = |claim: &&'a Claim| claim.reporting.view.as_ref().map(|view| &view.name);
        let unused = going.iter().filter_map(view_of).filter(|name| {
            let is_there = self.catalog.table(name).is_some_and(|view| view.is_view);
            is_there && !staying.iter().filter_map(view_of).any(|kept| kept.same_as(name))
        });
        erasure.views.insert(stored.table.clone(), unused.unique().cloned().collect());

        let histories = self.records.histories_of(&stored.table).unique().cloned().collect_vec();
        let Some(first) = staying.first() else {
            let tables = histories.iter().chain([&stored.table]);
            let created = tables.filter(|table| stored.record.created.contains(&table.folded())).cloned().collect();
            erasure.ends.push(RecordEnd {
                target: stored.table.clone(),
                histories,
                created,
                record: stored.version.clone(),
            });
            return;
        };
        let claims = staying.iter().map(|claim| self.without_forgotten_names(claim)).collect();
        let record = Record { claims, ..stored.record.clone() };
        if stored.is_scattered && record == stored.record {
            return;
        }
        // Only the first update that is due is planned. The histories are tried first, and then the target alone.
        for history in histories.iter().map(Some).chain([None]) {
            let update =
                RecordUpdate::new(self.catalog, &stored.table, Some(stored), record.clone(), &first.owner, history);
            if update.is_due() {
                erasure.updates.push(update);
                break;
            }
        }
    }

    /// Takes the forgotten databases out of a claim, which lists the job file's `databases` and `except` as they were
    /// in the last run.
    fn without_forgotten_names(&self, claim: &Claim) -> Claim {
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
    for fill in state.fills().iter().filter(|fill| fill.with == Filling::Constant) {
        constants.remove(&fill.column);
    }
    constants
}

/// Returns a claim's constants with their `{database}` filled in.
fn constants_in_database(claim: &Claim, database: &str) -> Constants {
    let mut constants = claim.constants.clone();
    for value in constants.values_mut() {
        if let Literal::Text(text) = value {
            *text = text.replace(DATABASE, database);
        }
    }
    constants
}
