//! A target's record as it was read, and as it is to be written.

use std::collections::BTreeMap;

use crate::{
    catalog::Catalog,
    problem::Problem,
    sql::ObjectName,
    state::{Claim, Owner, Property, Record, RecordPlace},
};

/// Tells whether a record is still the one that a plan was made from.
#[derive(Debug, Clone, PartialEq)]
pub struct RecordVersion {
    pub place: RecordPlace,
    /// The version rises with each change to the table's columns, key or views. A plan that was made from another
    /// version must not write a row.
    pub version: i64,
    /// The revision rises with the version, with each build, and with each change to the record.
    pub revision: i64,
}

/// The record of one target, as a run has read it.
#[derive(Debug, Clone, Default)]
pub(super) struct StoredRecord {
    pub table: ObjectName,
    pub record: Record,
    /// This is `None` if the record has no row yet.
    pub version: Option<RecordVersion>,
    /// Some claims were read from elsewhere than the record's row, such as the properties of earlier formats.
    pub is_scattered: bool,
    /// This says why the record's row cannot be read.
    pub problem: Option<Problem>,
}

impl StoredRecord {
    pub fn refuse_if_unreadable(&self) -> Result<(), Problem> {
        match &self.problem {
            Some(problem) => Err(problem.clone()),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct RecordUpdate {
    pub record: Record,
    /// The update holds only if the record is still this one, or with `None` still has no row.
    pub earlier: Option<RecordVersion>,
    /// The record differs from the one that was read.
    pub has_changed: bool,
    /// The properties name this claim of the record.
    pub claim: Claim,
    pub target: ClaimedTable,
    pub history: Option<ClaimedTable>,
}

/// A table that gets a property, as the plan has found it.
#[derive(Debug, Clone)]
pub struct ClaimedTable {
    pub name: ObjectName,
    pub exists: bool,
    pub properties: BTreeMap<String, String>,
    /// Its property has to be written, even if the table does not change.
    pub is_outdated: bool,
}

impl RecordUpdate {
    pub(super) fn new(
        catalog: &Catalog,
        target: &ObjectName,
        stored: Option<&StoredRecord>,
        record: Record,
        owner: &Owner,
        history: Option<&ObjectName>,
    ) -> Self {
        let earlier = stored.and_then(|stored| stored.version.clone());
        let claimed_table = |name: &ObjectName, history_of: Option<&ObjectName>| {
            let table = catalog.table(name);
            let is_right = |property: &Property| {
                property.record.is_some()
                    && property.record.as_ref() == earlier.as_ref().map(|earlier| &earlier.place)
                    && property.history_of().map(|of| of.folded()) == history_of.map(ObjectName::folded)
                    && record.claims.iter().any(|claim| claim.owner.is(&property.owner()))
            };
            let is_up_to_date = table.is_some_and(|table| matches!(&Property::on(table)[..], [only] if is_right(only)));
            ClaimedTable {
                name: name.clone(),
                exists: table.is_some(),
                properties: table.map(|table| table.properties.clone()).unwrap_or_default(),
                is_outdated: !is_up_to_date,
            }
        };
        Self {
            has_changed: stored.is_none_or(|stored| stored.is_scattered || stored.record != record),
            claim: record.claims.iter().find(|claim| claim.owner.is(owner)).expect("the owner has a claim").clone(),
            target: claimed_table(target, None),
            history: history.map(|history| claimed_table(history, Some(target))),
            earlier,
            record,
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &ClaimedTable> {
        [&self.target].into_iter().chain(&self.history)
    }

    /// Says whether a property has to be written, which takes ALTER on its table.
    pub fn has_outdated_property(&self) -> bool {
        self.tables().any(|table| table.is_outdated)
    }

    pub fn is_due(&self) -> bool {
        self.has_changed || self.has_outdated_property()
    }
}
