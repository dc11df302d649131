//! The target's catalog and records. The databases of a job share one reading, for as long as a short query shows that
//! no table and no record has changed.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::Mutex;

use crate::{
    catalog::{Catalog, Properties},
    control::{Control, RecordRows, TargetCheck, read_records},
    job::Job,
    server::Server,
    shape::Records,
    sql::{ObjectName, Row},
};

#[derive(Clone)]
pub struct TargetReading {
    pub catalog: Arc<Catalog>,
    pub records: Arc<Records>,
    /// Other jobs or databases are altering these tables, or did so during the reading.
    pub changing: Vec<ObjectName>,
}

impl TargetReading {
    /// If `schemas` is given, the reading may lack the tables of all other schemas.
    pub async fn read(job: &Job, target: &Server, schemas: Option<&BTreeSet<String>>) -> Result<Self> {
        if !job.shares_targets() {
            let catalog = Catalog::read_schemas_or_all(target, schemas).await?;
            let records = read_records(target, &catalog).await?.into();
            return Ok(Self { catalog: catalog.into(), records, changing: Vec::new() });
        }
        let properties = Properties::read(target, schemas).await?;
        let rows = RecordRows::read(target, properties.values()).await?;
        let catalog = Catalog::read_schemas_or_all(target, schemas).await?;
        Ok(Self {
            records: rows.of(&catalog).into(),
            changing: properties.changed_in(&catalog),
            catalog: catalog.into(),
        })
    }
}

#[derive(Default)]
pub struct LastReading(Mutex<Option<KeptReading>>);

struct KeptReading {
    reading: TargetReading,
    /// These tables hold the job's records.
    tables: Vec<ObjectName>,
    /// The answer of a [`TargetCheck`] from before the reading, so that a change during the reading outdates it too.
    fingerprint: Vec<Row>,
}

impl LastReading {
    /// Returns the last reading if the target is unchanged, and else a new one.
    pub async fn renewed(&self, job: &Job, target: &Server) -> Result<TargetReading> {
        if !job.shares_targets() {
            return TargetReading::read(job, target, None).await;
        }
        let own = Control::of(job).records;
        let tables = self.0.lock().await.as_ref().map_or(vec![own.clone()], |last| last.tables.clone());
        let TargetCheck { fingerprint, busy } = TargetCheck::take(target, &tables).await?;
        let mut last = self.0.lock().await;
        let mut reading =
            match last.as_ref().filter(|last| last.fingerprint == fingerprint && last.reading.changing.is_empty()) {
                Some(last) => last.reading.clone(),
                None => {
                    let reading = TargetReading::read(job, target, None).await?;
                    let others = reading.records.tables_of_job(&job.control_table).cloned();
                    let tables = [own].into_iter().chain(others.sorted()).unique_by(ObjectName::folded).collect();
                    *last = Some(KeptReading { reading: reading.clone(), tables, fingerprint });
                    reading
                }
            };
        reading.changing.extend(busy);
        Ok(reading)
    }
}
