//! What the tasks of one run share.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{RwLock, Semaphore},
    time::Instant,
};

use super::tally::TableRun;
use crate::{
    control::Load,
    job::{Limits, Pattern},
    plan::{Planned, TablePlan},
    problem::{OutOfTime, Place},
    report::{SeenMessage, Terminal},
    server::Pause,
    sql::ObjectName,
    state::Time,
    survey::{Servers, Survey},
};

#[derive(Clone, Default)]
pub struct Options {
    pub job_file: String,
    pub only: Vec<Pattern>,
    pub full: bool,
    pub allow_mass_delete: bool,
    pub allow_new_source: bool,
    pub max_time: Option<Duration>,
    /// This is how long the run waits for the job's lock.
    pub wait: Duration,
    pub terminal: Terminal,
    /// It is set in a round of `run --every`.
    pub last_round: Option<Arc<LastRound>>,
}

#[derive(Clone, Default)]
pub struct LastRound {
    pub seen_messages: HashSet<SeenMessage>,
    /// This is the last round that had nothing new to say.
    pub quiet_load: Option<i64>,
}

pub struct Run {
    pub options: Options,
    pub limits: Limits,
    pub place: Place,
    /// There are many tables or many runs, so the log names only the tables that change.
    pub is_terse: bool,
    pub deadline: Option<Instant>,
    /// The job has or had a load column, and so keeps `LoadReady` up.
    pub signals_readiness: bool,
    /// Other databases have yet to get their first load, so this one leaves it to them to build the indexes of shared
    /// targets.
    pub leaves_builds: bool,
    pub servers: Servers,
    pub pause: Pause,
    pub survey: Survey,
    pub load: Load,
    /// The tables are in the plan's order.
    pub tables: Vec<TableRun>,
    /// This has each table's place in `tables`, by the name of its target.
    pub by_target: HashMap<ObjectName, usize>,
    /// There is a lock for each family of tables. Ordinary transactions share it, and one that may resolve a conflict
    /// has it alone.
    pub families: HashMap<usize, RwLock<()>>,
    /// Each stream of a first load takes a permit, and so does each additional stream of a large update or delete.
    pub streams: Semaphore,
}

impl Run {
    pub fn planned(&self, table: usize) -> &Planned {
        &self.survey.plan.tables[table]
    }

    pub fn plan(&self, table: usize) -> &TablePlan {
        self.planned(table).plan().expect("only runnable tables are admitted")
    }

    pub fn place_of(&self, table: usize) -> Place {
        self.place.table(&self.planned(table).name)
    }

    /// Returns the start of the run, by the source's clock.
    pub fn start(&self) -> Time {
        self.survey.clock.now.to_utc()
    }

    pub fn check_time(&self) -> Result<(), OutOfTime> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) { Err(OutOfTime) } else { Ok(()) }
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.options.max_time.or(self.limits.max_time)
    }

    pub fn has_most_of_its_time(&self) -> bool {
        match (self.deadline, self.time_limit()) {
            (Some(deadline), Some(limit)) => Instant::now() + limit / 2 < deadline,
            _ => true,
        }
    }

    /// Finds the table that has this target, if rows may be written to it: it has been reconciled, and has no fills
    /// left.
    pub fn writable(&self, target: &ObjectName) -> Option<usize> {
        let table = *self.by_target.get(target)?;
        let is_ready = self.tables[table].tally().stored.as_ref().is_some_and(|stored| stored.fills().is_empty());
        is_ready.then_some(table)
    }
}
