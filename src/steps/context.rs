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
    state::{State, Time},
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
    /// The run waits so long for the job's lock.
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
    /// Other databases have yet to get their first load, so the indexes of shared targets are left to those.
    pub leaves_builds: bool,
    pub servers: Servers,
    pub pause: Pause,
    pub survey: Survey,
    pub load: Load,
    /// They are in the plan's order.
    pub tables: Vec<TableRun>,
    pub by_target: HashMap<ObjectName, usize>,
    /// Ordinary transactions share their family's lock. One that may resolve a conflict has it alone.
    pub families: HashMap<usize, RwLock<()>>,
    /// This bounds the streams of all first loads, and the further ones of large updates and deletes, together.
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

    /// The start of the run, by the source's clock.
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
        self.deadline.zip(self.time_limit()).is_none_or(|(deadline, all)| Instant::now() + all / 2 < deadline)
    }

    /// Finds the table that may be written to under this name in the target.
    pub fn writable(&self, target: &ObjectName) -> Option<usize> {
        let is_ready = |stored: &State| stored.fills().is_empty();
        self.by_target.get(target).copied().filter(|&i| self.tables[i].tally().stored.as_ref().is_some_and(is_ready))
    }
}
