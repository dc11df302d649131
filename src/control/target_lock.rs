//! Keeps the transactions that write a shared target and those that alter it out of each other's way, in this process
//! or another.
//!
//! Each transaction begins by taking the target's lock, and by checking that the record is still the one that its plan
//! was made from. If either fails, the table is planned again.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::{
    Control,
    lock::{LockName, Mode},
    records::literal,
};
use crate::{
    server::Server,
    shape::{ClaimedTable, RecordUpdate, RecordVersion},
    sql::{ObjectName, Params, Statement, ddl, text_literal, thrown},
    state::{Property, RecordPlace},
};

/// A writer soon gives way, since it may hold other locks that a change is waiting for.
const WRITER_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// A change waits for the batches that are open. No report queues up behind it meanwhile.
const CHANGE_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// One shared target, as a plan knows it.
#[derive(Debug, Clone)]
pub struct TargetLock {
    name: LockName,
    pub record: RecordVersion,
}

impl TargetLock {
    pub fn new(target: &Server, table: &ObjectName, record: RecordVersion) -> Self {
        Self { name: LockName::of_target(target, table), record }
    }

    /// Returns the start of a transaction that writes rows.
    pub fn for_writing(&self) -> String {
        self.name.take(Mode::Shared, WRITER_LOCK_TIMEOUT) + &expect(&self.record, "Version", self.record.version)
    }

    /// Returns the start of a transaction that keeps all writers out.
    pub fn for_offline_build(&self) -> String {
        self.name.take(Mode::Exclusive, CHANGE_LOCK_TIMEOUT) + &self.expect_same_record()
    }

    pub fn expect_same_record(&self) -> String {
        expect(&self.record, "Revision", self.record.revision)
    }

    /// Returns the start of a transaction that erases rows. No other job can take them over until it has ended.
    pub fn for_erasing(&self) -> String {
        let RecordVersion { place: RecordPlace { table, id }, revision, .. } = &self.record;
        format!(
            "{}UPDATE {} SET Revision = Revision WHERE ID = {} AND Revision = {revision};\n{}",
            self.name.take(Mode::Shared, CHANGE_LOCK_TIMEOUT),
            table.quoted(),
            literal(*id),
            stale_if("@@ROWCOUNT = 0")
        )
    }

    /// Returns the start of a transaction that deletes the record.
    pub fn for_giving_up(&self) -> String {
        let RecordPlace { table, id } = &self.record.place;
        format!("{}DELETE FROM {} WHERE ID = {};\n", self.for_offline_build(), table.quoted(), literal(*id))
    }

    /// Returns the statement that raises the revision. That tells other jobs and databases that the builds which they
    /// have planned may have been made already.
    pub fn count_build(&mut self) -> String {
        self.record.revision += 1;
        let RecordPlace { table, id } = &self.record.place;
        format!("UPDATE {} SET Revision = Revision + 1 WHERE ID = {};\n", table.quoted(), literal(*id))
    }

    /// Waits until nobody is altering a table. Fails if that takes longer than `wait`.
    pub async fn wait_for(target: &Server, table: &ObjectName, wait: Duration) -> Result<()> {
        let mut connection = target.connect().await?;
        connection.begin(&LockName::of_target(target, table).take(Mode::Shared, wait)).await?;
        connection.commit("").await?;
        Ok(())
    }
}

/// Returns the check that the record's `counter`, which is `Version` or `Revision`, still has this value.
fn expect(record: &RecordVersion, counter: &str, value: i64) -> String {
    let RecordPlace { table, id } = &record.place;
    stale_if(&format!(
        "NOT EXISTS (SELECT 1 FROM {} WHERE ID = {} AND {counter} = {value})",
        table.quoted(),
        literal(*id)
    ))
}

fn stale_if(condition: &str) -> String {
    format!("IF {condition} THROW {}, 'the target has changed since the plan was made', 1;\n", thrown::PLAN_IS_STALE)
}

/// What a transaction changes besides a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alters {
    Nothing,
    /// It alters the target, its history or its view.
    Target,
    /// It also defines a schema or a table that other targets need too.
    Database,
}

/// The statements that write a record, in their order within one transaction.
pub struct RecordWrite {
    pub begin: String,
    /// This writes the record's row. It and `properties` run after the changes to the table.
    pub row: Statement,
    /// This sets the extended properties, which locks the table's definition. It may be empty.
    pub properties: String,
    /// This is the record afterwards.
    pub version: RecordVersion,
}

impl RecordWrite {
    pub fn new(control: &Control, target: &Server, update: &RecordUpdate, alters: Alters) -> Self {
        let is_altered = alters > Alters::Nothing;
        let version = match update.earlier.clone() {
            Some(earlier) => RecordVersion {
                version: earlier.version + i64::from(is_altered),
                revision: earlier.revision + 1,
                ..earlier
            },
            None => RecordVersion {
                place: RecordPlace { table: control.records.clone(), id: uuid::Uuid::new_v4() },
                version: 1,
                revision: 1,
            },
        };

        // Even a change to the record alone has to wait for an ALTER, which it would otherwise make stale at its very
        // end.
        let (mode, wait) = if is_altered || update.has_outdated_property() {
            (Mode::Exclusive, CHANGE_LOCK_TIMEOUT)
        } else {
            (Mode::Shared, WRITER_LOCK_TIMEOUT)
        };
        let names = update.tables().map(|table| LockName::of_target(target, &table.name)).sorted();
        let mut begin: String = names.map(|name| name.take(mode, wait)).collect();
        if alters == Alters::Database {
            begin += &LockName::of_definitions(target).take(Mode::Exclusive, CHANGE_LOCK_TIMEOUT);
        }
        if let Some(earlier) = &update.earlier {
            begin += &expect(earlier, "Revision", earlier.revision);
        }
        begin.extend(update.tables().filter(|table| table.is_outdated).map(expect_same_property));

        let property = Property::new(&update.claim, &version.place, version.version);
        let mut properties = String::new();
        if is_altered || update.target.is_outdated {
            properties += &set_property(&update.target, &property);
        }
        if let Some(history) = update.history.as_ref().filter(|history| history.is_outdated) {
            properties += &set_property(history, &property.for_history_of(&update.target.name));
        }
        Self { begin, properties, row: write_row(target, update, &version), version }
    }

    /// Writes a record with no change to its table. `more` goes into the same transaction.
    pub async fn commit(self, target: &Server, more: Option<Statement>) -> Result<()> {
        let mut connection = target.connect().await?;
        connection.begin(&self.begin).await?;
        connection.execute(self.row).await?;
        if !self.properties.is_empty() {
            connection.execute(self.properties).await?;
        }
        if let Some(more) = more {
            connection.execute(more).await?;
        }
        connection.commit("").await?;
        Ok(())
    }
}

/// Returns the check that the table's property is still as the plan found it. Two jobs may both have found the table
/// unclaimed, or missing.
fn expect_same_property(table: &ClaimedTable) -> String {
    let id = format!("OBJECT_ID({}, 'U')", text_literal(&table.name.quoted()));
    if !table.exists {
        return stale_if(&format!("{id} IS NOT NULL"));
    }
    stale_if(&format!(
        "ISNULL((SELECT CAST(value AS nvarchar(4000)) FROM sys.extended_properties WHERE class = 1 \
         AND major_id = {id} AND name = N'{}'), N'') <> {}",
        Property::NAME,
        text_literal(table.properties.get(Property::NAME).map_or("", String::as_str))
    ))
}

/// Also drops the properties of earlier formats, since the record has all that they had.
fn set_property(table: &ClaimedTable, property: &Property) -> String {
    let earlier = table.properties.keys().filter(|name| *name != Property::NAME);
    let json = serde_json::to_string(property).expect("it has only text for keys");
    earlier.map(|name| ddl::drop_property(&table.name, name)).join("")
        + &ddl::set_property(&table.name, Property::NAME, &json)
}

fn write_row(target: &Server, update: &RecordUpdate, next: &RecordVersion) -> Statement {
    let RecordVersion { place, version, revision } = next;
    let table = place.table.quoted();
    let id = literal(place.id);
    let lock = LockName::of_target(target, &update.target.name);
    let mut params = Params::default();
    let name = params.bind(update.target.name.to_string());
    let json = params.bind(serde_json::to_string(&update.record).expect("it has only text for keys"));
    params.finish(match &update.earlier {
        None => format!(
            "INSERT INTO {table} (ID, TargetTable, LockName, Version, Revision, Record) \
             VALUES ({id}, {name}, N'{lock}', {version}, {revision}, {json});"
        ),
        Some(earlier) => format!(
            "UPDATE {table} SET TargetTable = {name}, LockName = N'{lock}', Version = {version}, \
             Revision = {revision}, Record = {json} WHERE ID = {id} AND Revision = {};\n{}",
            earlier.revision,
            stale_if("@@ROWCOUNT = 0")
        ),
    })
}
