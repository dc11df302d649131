//! The two databases of a job.

use std::sync::Arc;

use super::{siblings::Siblings, target::LastReading};
use crate::{
    job::Job,
    plan::TablePlan,
    server::Server,
    sql::{Side, TableMapping},
    transfer::Reader,
};

#[derive(Clone)]
pub struct Servers {
    pub source: Server,
    pub target: Server,
    /// The database that the source's connection string names. `pause_when` and the list of databases are read there.
    pub home: Server,
    /// What is known of the job's other databases. It is empty in a job with one source.
    pub siblings: Arc<Siblings>,
    pub(super) last_reading: Arc<LastReading>,
}

impl Servers {
    pub fn new(job: &Job) -> Self {
        let source = Server::new(&job.source, Side::Source, &job.limits);
        Self {
            home: source.clone(),
            source,
            target: Server::new(&job.target, Side::Target, &job.limits),
            siblings: Arc::default(),
            last_reading: Arc::default(),
        }
    }

    /// Returns the servers for another run, which uses the same connections.
    pub fn renewed(&self) -> Self {
        let source = self.source.renewed();
        Self {
            home: source.clone(),
            source,
            target: self.target.renewed(),
            siblings: Arc::default(),
            last_reading: Arc::default(),
        }
    }

    /// Returns the servers for one source database, which counts its own requests and holds its own snapshot.
    /// `database` is `None` for the job's one source.
    pub fn in_database(&self, database: Option<&str>, siblings: &Arc<Siblings>) -> Self {
        let source = database.map_or_else(|| self.home.renewed(), |name| self.home.in_database(name));
        Self { source, siblings: siblings.clone(), ..self.clone() }
    }

    pub fn requests(&self) -> u64 {
        self.source.requests() + self.target.requests()
    }

    pub fn bytes(&self) -> u64 {
        self.source.bytes() + self.target.bytes()
    }

    /// Returns the source of a table, and its target as it is before the run changes it.
    pub fn readers(&self, plan: &TablePlan) -> (Reader, Reader) {
        (self.reader(Side::Source, plan, &plan.unchanged), self.reader(Side::Target, plan, &plan.unchanged))
    }

    pub fn reader(&self, side: Side, plan: &TablePlan, mapping: &Arc<TableMapping>) -> Reader {
        let server = if side == Side::Source { &self.source } else { &self.target };
        Reader {
            server: server.clone(),
            mapping: mapping.clone(),
            side,
            snapshot: side == Side::Source && plan.reads_snapshot,
            takes_locks: side == Side::Source && plan.takes_locks,
            seeks: plan.seeks_key(side),
            max_page_rows: std::num::NonZeroUsize::MAX,
        }
    }
}
