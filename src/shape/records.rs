//! The records of all targets in a database, as a run has read them.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;

use super::update::{RecordUpdate, RecordVersion, StoredRecord};
use crate::{
    catalog::{Catalog, Table},
    problem::Problem,
    sql::ObjectName,
    state::{Claim, ControlRows, Owner, Property, Record, RecordPlace, Scope},
};

#[derive(Debug, Clone)]
pub(super) struct History {
    pub table: ObjectName,
    /// This is the target whose versions the table holds.
    pub of: ObjectName,
    /// This is the claim in the history's own property. It counts only if the target has no record.
    pub claim: Claim,
}

/// The keys of all maps are in lower case.
#[derive(Debug, Clone, Default)]
pub struct Records {
    targets: HashMap<ObjectName, Arc<StoredRecord>>,
    histories: HashMap<ObjectName, Arc<History>>,
    histories_by_target: HashMap<ObjectName, Vec<ObjectName>>,
}

impl Records {
    /// `row_of` reads the row that holds a record, and returns `None` if that row is gone.
    pub fn new(
        catalog: &Catalog,
        row_of: impl Fn(&RecordPlace) -> Option<Result<(Record, RecordVersion), Problem>>,
    ) -> Self {
        let mut records = Self::default();
        for table in &catalog.tables {
            // The claims of earlier formats come last, since a release that writes them may have run after the record
            // was made.
            for property in Property::on(table).into_iter().sorted_by_key(|property| property.record.is_none()) {
                if let Some(of) = property.history_of() {
                    records.add_history(History { table: table.name.clone(), of, claim: property.claim(table) });
                    continue;
                }
                let stored = records.stored_mut(table);
                match property.record.as_ref().and_then(&row_of) {
                    Some(Ok((record, version))) => {
                        stored.record = record;
                        stored.version = Some(version);
                        continue;
                    }
                    Some(Err(problem)) => {
                        stored.problem.get_or_insert(problem);
                    }
                    None => {}
                }
                // With no row to read, the property is all that is known of the claim.
                stored.record.is_created |= property.is_created();
                stored.record.put(property.claim(table));
                stored.is_scattered = true;
            }
        }
        records
    }

    /// Adds the claims of control rows in format 1 or 2, on the tables that have no property yet.
    pub fn adopt(&mut self, rows: &ControlRows, catalog: &Catalog) {
        let unclaimed = |name: Option<ObjectName>| catalog.table(&name?).filter(|table| table.properties.is_empty());
        for row in rows.iter().filter(|row| !row.switched_off) {
            let Some(layout) = row.state.as_ref().filter(|state| state.is_adopted()).map(|state| state.layout()) else {
                continue;
            };
            let Some(target) = unclaimed(layout.target.parse().ok()) else { continue };
            let owner = Owner { control_table: rows.table.clone(), scope: Scope::Job, source_table: row.name.clone() };
            let claim = Claim::new(owner, layout).with_stand_in(target.constrained_key());
            if let Some(history) = unclaimed(layout.shaping.history()) {
                self.add_history(History {
                    table: history.name.clone(),
                    of: target.name.clone(),
                    claim: claim.clone(),
                });
            }
            let stored = self.stored_mut(target);
            stored.record.put(claim);
            stored.is_scattered = true;
        }
    }

    fn stored_mut(&mut self, table: &Table) -> &mut StoredRecord {
        let new = || Arc::new(StoredRecord { table: table.name.clone(), ..StoredRecord::default() });
        Arc::make_mut(self.targets.entry(table.name.folded()).or_insert_with(new))
    }

    fn add_history(&mut self, history: History) {
        self.histories_by_target.entry(history.of.folded()).or_default().push(history.table.clone());
        self.histories.entry(history.table.folded()).or_insert(history.into());
    }

    pub(super) fn stored(&self, target: &ObjectName) -> Option<&StoredRecord> {
        self.targets.get(&target.folded()).map(Arc::as_ref)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &StoredRecord> {
        self.targets.values().map(Arc::as_ref).sorted_by_key(|stored| &stored.table)
    }

    pub(super) fn claims_on(&self, target: &ObjectName) -> &[Claim] {
        self.stored(target).map_or(&[], |stored| &stored.record.claims)
    }

    /// If a table is a history, returns its target and the claims of those who may have versions in it.
    pub(super) fn as_history(&self, table: &ObjectName) -> Option<(&ObjectName, &[Claim])> {
        let history = self.histories.get(&table.folded())?;
        let claims =
            self.stored(&history.of).map_or(std::slice::from_ref(&history.claim), |stored| &stored.record.claims);
        Some((&history.of, claims))
    }

    /// Returns the control table of a job that has rows in this table, retired or not.
    pub fn owner_of(&self, table: &ObjectName) -> Option<&ObjectName> {
        let claims = self.as_history(table).map_or(self.claims_on(table), |(_, claims)| claims);
        claims.first().map(|claim| &claim.owner.control_table)
    }

    /// Says whether a job has a claim on a target, or is named in the property of one of the target's histories.
    pub(super) fn names_job(&self, target: &ObjectName, job: &ObjectName) -> bool {
        let histories = self.histories_of(target).filter_map(|name| self.histories.get(&name.folded()));
        let mut claims = self.claims_on(target).iter().chain(histories.map(|history| &history.claim));
        claims.any(|claim| claim.owner.control_table.same_as(job))
    }

    /// Lists the table that holds the record, for each target on which a job has a claim.
    pub fn tables_of_job(&self, job: &ObjectName) -> impl Iterator<Item = &ObjectName> {
        let is_claimed = |stored: &&Arc<StoredRecord>| {
            stored.record.claims.iter().any(|claim| claim.owner.control_table.same_as(job))
        };
        self.targets.values().filter(is_claimed).filter_map(|stored| Some(&stored.version.as_ref()?.place.table))
    }

    /// Lists the tables that hold versions of this target's rows, whichever job wrote them.
    pub fn histories_of(&self, target: &ObjectName) -> impl Iterator<Item = &ObjectName> {
        self.histories_by_target.get(&target.folded()).map_or(&[][..], Vec::as_slice).iter()
    }

    /// Gives up the claims of one job for which `is_given_up` holds. Returns each record as it is to be written.
    pub fn retire(
        &mut self,
        catalog: &Catalog,
        job: &ObjectName,
        is_given_up: impl Fn(&ObjectName, &Claim) -> bool,
    ) -> Vec<RecordUpdate> {
        let mut updates = Vec::new();
        for stored in self.targets.values_mut().filter(|stored| stored.problem.is_none()) {
            let is_to_retire = |claim: &Claim| {
                claim.owner.control_table.same_as(job) && !claim.is_retired && is_given_up(&stored.table, claim)
            };
            let positions = stored.record.claims.iter().positions(is_to_retire).collect_vec();
            let Some(&first) = positions.first() else { continue };
            let stored = Arc::make_mut(stored);
            for i in positions {
                stored.record.claims[i].is_retired = true;
                stored.record.claims[i].asks.clear();
            }
            let owner = &stored.record.claims[first].owner;
            updates.push(RecordUpdate::new(catalog, &stored.table, Some(stored), stored.record.clone(), owner, None));
        }
        updates.sort_by(|one, other| one.target.name.cmp(&other.target.name));
        updates
    }
}
