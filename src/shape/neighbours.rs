//! The jobs that have rows in a target, as one of them sees it. Two jobs with one target would delete each other's
//! rows, unless their constants keep them apart.

use super::{RecordUpdate, Records};
use crate::{
    catalog::{Catalog, Table},
    problem::{Problem, sharing},
    sql::{ColumnName, Constants, ObjectName, same_name},
    state::{Ask, Claim, Layout, Names, Owner, Record, Renames, Scope, Shaping, SourceShape},
};

pub struct Neighbours<'a> {
    records: &'a Records,
    owner: &'a Owner,
    target: &'a ObjectName,
    constants: &'a Constants,
    /// This is the job's own claim, if the record has one.
    own: Option<Claim>,
    /// These are the present names of the job's columns.
    names: Names,
    /// These are the claims of the other jobs, retired ones too.
    pub apart: Vec<&'a Claim>,
}

impl<'a> Neighbours<'a> {
    /// Fails if the target, or its history, is not this job's to share. `last_run` is the source's stored layout.
    pub fn find(
        records: &'a Records,
        owner: &'a Owner,
        target: &'a ObjectName,
        shaping: &'a Shaping,
        last_run: Option<&Layout>,
    ) -> Result<Self, Problem> {
        let constants = &shaping.constants;
        refuse_target(records, owner, target, constants)?;
        if let Some(history) = shaping.history() {
            refuse_history(records, owner, target, &history)?;
        }
        let claims = records.claims_on(target);
        let resolved = |claim: &Claim| {
            let mut claim = claim.clone();
            claim.resolve(last_run, shaping);
            claim
        };
        let own = claims.iter().find(|claim| claim.owner.is(owner)).map(resolved);
        // When `databases` comes or goes, the job's columns are still those of its earlier claim.
        let before =
            claims.iter().find(|claim| claim.owner.is_same_table(owner) && !claim.owner.is(owner)).map(resolved);
        // A claim that is not retired is preferred, and among equals the job's own.
        let latest = own.iter().chain(&before).min_by_key(|claim| claim.is_retired);
        let names = match latest {
            Some(claim) => claim.names.clone(),
            None => last_run.map(Names::of).unwrap_or_default(),
        };
        // A retired job with `databases` still has the rows of its other databases.
        let has_rows = |claim: &&Claim| claim.is_apart_from(constants) || claim.owner.has_many_databases();
        let apart = claims.iter().filter(|claim| !claim.owner.is(owner)).filter(has_rows).collect();
        Ok(Self { records, owner, target, constants, own, names, apart })
    }

    fn claims(&self) -> &'a [Claim] {
        self.records.claims_on(self.target)
    }

    pub fn own_claim(&self) -> Option<&Claim> {
        self.own.as_ref()
    }

    /// Returns the present names of the job's columns.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Returns the renames that other jobs or databases have made since a source's last run.
    pub fn renames_since(&self, last_run: &Layout, target: Option<&Table>) -> Renames {
        let mut renames = self.names.changes_since(&Names::of(last_run));
        // If the new name was taken, the job has moved on to that column, and has left the old one where it was.
        renames.0.retain(|(old, _)| target.is_none_or(|table| table.column(old).is_none()) || self.is_claimed(old));
        renames
    }

    /// Says whether one of the jobs that share the target created it.
    pub fn have_created_it(&self) -> bool {
        self.records.stored(self.target).is_some_and(|stored| stored.record.is_created)
    }

    /// Says whether the job's other databases write the target too.
    pub fn has_many_databases(&self) -> bool {
        self.owner.has_many_databases()
    }

    /// Says whether another job, or another database of this job, may have rows in the target.
    pub fn has_other_rows(&self) -> bool {
        !self.apart.is_empty() || self.has_many_databases()
    }

    /// Returns the claim that the job's databases share, once one of them has run.
    pub fn of_databases(&self) -> Option<&Claim> {
        self.own.as_ref().filter(|claim| claim.owner.has_many_databases())
    }

    /// Lists the claims of all others that have rows in the target, the job's other databases among them.
    pub fn with_rows(&self) -> impl Iterator<Item = &Claim> {
        self.apart.iter().copied().chain(self.of_databases())
    }

    /// Lists the claims of the other jobs that are not retired.
    pub fn active(&self) -> impl Iterator<Item = &Claim> {
        self.apart.iter().copied().filter(|claim| !claim.is_retired)
    }

    /// Lists the shapes of the other jobs' sources, under the names that their columns will have.
    pub fn shapes_of_others(&self, shaping: &Shaping) -> Vec<SourceShape> {
        let wanted_name = |present: ColumnName| match self.names.columns.iter().find(|(_, name)| **name == present) {
            Some((source, _)) => shaping.target_name(source),
            None => present,
        };
        let mut shapes = Vec::new();
        for claim in &self.apart {
            for shape in &claim.shapes {
                let shape = shape.with_names(|source| wanted_name(claim.names.of_source(source)));
                shapes.push(SourceShape { is_retired: shape.is_retired || claim.is_retired, ..shape });
            }
        }
        shapes
    }

    /// Lists the present names of the columns that are in the key of any source on record.
    pub fn recorded_keys(&self) -> impl Iterator<Item = ColumnName> {
        self.claims().iter().flat_map(|claim| {
            claim.shapes.iter().flat_map(|shape| &shape.key).map(|source| claim.names.of_source(source))
        })
    }

    /// Fails if another job's constant is in the target's key, and this job has no value for it.
    pub fn refuse_missing_constant(&self, target: &Table) -> Result<(), Problem> {
        for claim in &self.apart {
            let missing = claim.constants.keys().filter(|name| !self.constants.contains_key(name));
            let mut in_target = missing.filter_map(|name| target.column(name));
            if let Some(column) = in_target.find(|c| !c.def.nullable && !c.has_default) {
                return Err(sharing::constant_missing(&claim.owner.control_table, &column.def.name, self.target));
            }
        }
        Ok(())
    }

    /// Says whether the constants among these columns tell this job's rows from all others.
    pub fn are_apart_by(&self, columns: &[ColumnName]) -> bool {
        let own = self.constants.clone().into_iter().filter(|(name, _)| columns.contains(name)).collect();
        self.apart.iter().all(|claim| claim.is_apart_from(&own))
            && self.of_databases().is_none_or(|claim| columns.iter().any(|name| claim.varies_by_database(name)))
    }

    /// Says whether any job has written a column.
    pub fn is_claimed(&self, column: &str) -> bool {
        self.claims().iter().any(|claim| claim.uses(column))
    }

    /// Lists the retired jobs whose rows this one takes over.
    pub fn superseded(&self) -> impl Iterator<Item = &Claim> {
        self.claims().iter().filter(|claim| self.supersedes(claim))
    }

    /// Lists the jobs that may have had this source's rows before: those that this job supersedes, and any other job
    /// with `databases`.
    pub fn predecessors(&self) -> Vec<Owner> {
        let may_have_had_them = |claim: &&Claim| {
            self.supersedes(claim) || (claim.owner.has_many_databases() && !claim.owner.is(self.owner))
        };
        self.claims().iter().filter(may_have_had_them).map(|claim| claim.owner.clone()).collect()
    }

    fn supersedes(&self, claim: &Claim) -> bool {
        claim.is_retired
            && !claim.owner.has_many_databases()
            && !claim.owner.is(self.owner)
            && !claim.is_apart_from(self.constants)
    }

    /// Fails until every job that a change concerns has asked for it too.
    pub fn agree(&self, asks: &[Ask], shaping: &Shaping, earlier: &Shaping) -> Result<(), Problem> {
        for ask in asks {
            for claim in &self.apart {
                self.agree_on_change(claim, ask)?;
            }
        }
        for claim in &self.apart {
            self.agree_on_added_columns(claim, asks, shaping, earlier)?;
        }
        Ok(())
    }

    fn agree_on_change(&self, claim: &Claim, ask: &Ask) -> Result<(), Problem> {
        let column = ask.column();
        if !claim.uses(column) || claim.asks.contains(ask) {
            return Ok(());
        }
        let other = &claim.owner.control_table;
        match ask {
            Ask::Rename { .. } if claim.is_retired => Ok(()),
            Ask::Rename { to, .. } => Err(sharing::rename_not_agreed(other, column, self.target, to)),
            Ask::Retype { to, .. } => Err(sharing::retype_not_agreed(other, column, self.target, to)),
        }
    }

    /// A consumer of the shared table relies on one load column with one series of loads, and on one mark.
    fn agree_on_added_columns(
        &self,
        claim: &Claim,
        asks: &[Ask],
        shaping: &Shaping,
        earlier: &Shaping,
    ) -> Result<(), Problem> {
        let other = &claim.owner.control_table;
        let differs = |theirs: &ColumnName, ours: &ColumnName| {
            ours != theirs && !asks.contains(&Ask::Rename { column: theirs.clone(), to: ours.clone() })
        };
        if let Some(theirs) = &claim.names.load_column {
            let other_writes_load_column = claim.has_load_column && !claim.is_retired;
            let has_to_match = other_writes_load_column || earlier.any_load_column().is_none();
            let disagrees = match &shaping.load_column {
                Some(ours) => differs(theirs, ours) || !same_name(&other.schema, &self.owner.control_table.schema),
                None => other_writes_load_column,
            };
            if has_to_match && disagrees {
                return Err(sharing::other_load_column(other, self.target, theirs));
            }
        }
        if let Some(theirs) = &claim.names.deleted_column
            && let Some(ours) = &shaping.deleted_column
            && earlier.deleted_column.is_none()
            && differs(theirs, ours)
        {
            return Err(sharing::other_deleted_column(other, self.target, theirs));
        }
        Ok(())
    }

    /// Returns the record with this job's new claim, as it is after the job's renames.
    pub fn claiming(
        &self,
        catalog: &Catalog,
        mut claim: Claim,
        is_created: bool,
        renames: &Renames,
        history: Option<&ObjectName>,
    ) -> RecordUpdate {
        if self.has_many_databases() {
            let mut names = self.names.clone();
            names.follow(renames);
            names.extend(claim.names);
            claim.names = names;
        }
        let stored = self.records.stored(self.target);
        let mut record = Record { is_created, ..stored.map(|stored| stored.record.clone()).unwrap_or_default() };
        let new_tables = [self.target].into_iter().chain(history).filter(|table| catalog.table(table).is_none());
        record.created.extend(new_tables.map(ObjectName::folded));
        record.claims.retain(|other| !self.supersedes(other));
        record.follow(renames);
        record.put(claim);
        RecordUpdate::new(catalog, self.target, stored, record, self.owner, history)
    }

    /// Returns the record with nothing changed but what this job asks of the others. `constants` go into the job's
    /// claim if it has none yet.
    pub fn asking(&self, catalog: &Catalog, constants: Constants, asks: &[Ask]) -> Option<RecordUpdate> {
        let stored = self.records.stored(self.target)?;
        let claim = match self.own.clone() {
            Some(claim) => claim,
            None if asks.is_empty() => return None,
            None => Claim { owner: self.owner.clone(), constants, names: self.names.clone(), ..Claim::default() },
        };
        let mut record = stored.record.clone();
        record.put(Claim { asks: asks.to_vec(), ..claim });
        Some(RecordUpdate::new(catalog, self.target, Some(stored), record, self.owner, None))
    }
}

/// Fails if the target is the history of another job's table, if another claim has the same rows in it, or if its
/// record cannot be read.
fn refuse_target(records: &Records, owner: &Owner, target: &ObjectName, constants: &Constants) -> Result<(), Problem> {
    let is_in_the_way = |claim: &Claim| !claim.is_retired && !claim.owner.is(owner);
    if let Some((of, claims)) = records.as_history(target)
        && claims.iter().any(is_in_the_way)
    {
        return Err(sharing::target_is_a_history(target, of));
    }
    let rival = records.claims_on(target).iter().find(|claim| is_in_the_way(claim) && !claim.is_apart_from(constants));
    // The property alone cannot say whether two jobs have different databases, so an unreadable record comes first.
    if rival.is_none_or(|claim| claim.owner.has_many_databases())
        && let Some(stored) = records.stored(target)
    {
        stored.refuse_if_unreadable()?;
    }
    let Some(Claim { owner: other, .. }) = rival else { return Ok(()) };
    if !other.control_table.same_as(&owner.control_table) {
        return Err(sharing::target_of_another_job(target, &other.source_table, &other.control_table));
    }
    if let Scope::Database(database) = &other.scope
        && other.scope != owner.scope
    {
        return Err(sharing::target_of_another_database(target, &other.source_table, database));
    }
    Err(sharing::target_of_another_table(target, &other.source_table))
}

/// Fails if the table that is to be the history holds another owner's rows, as a target or as another target's history.
fn refuse_history(records: &Records, owner: &Owner, target: &ObjectName, history: &ObjectName) -> Result<(), Problem> {
    let (of, claims) = match records.as_history(history) {
        Some((of, _)) if of.same_as(target) => return Ok(()),
        Some((of, claims)) => (Some(of), claims),
        None => (None, records.claims_on(history)),
    };
    match claims.iter().find(|claim| !claim.owner.is(owner)) {
        Some(Claim { owner: other, .. }) => {
            Err(sharing::history_of_another(history, of.unwrap_or(&other.source_table), &other.control_table))
        }
        None => Ok(()),
    }
}
