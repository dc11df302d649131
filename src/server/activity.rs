//! What each task of a command is at work on, for `status` and for the log of a silent statement.
//!
//! An activity is task-local, so a statement knows its table without every caller having to pass that along.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

tokio::task_local! {
    static CURRENT: Activity;
}

/// What one task is doing.
#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    pub database: Option<String>,
    pub table: Option<String>,
    pub step: String,
    /// When the step began.
    pub since: Instant,
    pub blocker: Option<Blocker>,
}

/// Another session, for whose lock one of our statements is waiting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    /// Either "source" or "target".
    #[serde(default)]
    pub server: String,
    pub session_id: i64,
    pub login: Option<String>,
    pub host: Option<String>,
    pub program: Option<String>,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {} in the {}", self.session_id, self.server)?;
        for (what, name) in [("login", &self.login), ("host", &self.host), ("program", &self.program)] {
            // The other session chooses its host and program names itself, so they may hold control characters.
            if let Some(name) = name.as_deref().filter(|name| !name.is_empty()) {
                write!(f, ", {what} {}", name.replace(char::is_control, " "))?;
            }
        }
        Ok(())
    }
}

/// A handle on one task's [`Work`].
#[derive(Clone)]
pub struct Activity {
    work: Arc<Mutex<Work>>,
    /// The work of all activities of the command, in the order in which they began.
    all: Arc<Mutex<Vec<Weak<Mutex<Work>>>>>,
}

impl Activity {
    /// Begins an activity as a part of the current task's activity. If the task has none, this is the command's first.
    pub fn begin(step: &str) -> Self {
        let outer = CURRENT.try_with(Self::clone).ok();
        let database = outer.as_ref().and_then(|outer| outer.work().database.clone());
        let work = Work { database, table: None, step: step.to_owned(), since: Instant::now(), blocker: None };
        let activity = Self { work: Arc::new(work.into()), all: outer.map(|outer| outer.all).unwrap_or_default() };
        let mut all = activity.all.lock().expect("no panic under this lock");
        all.retain(|work| work.strong_count() > 0);
        all.push(Arc::downgrade(&activity.work));
        drop(all);
        activity
    }

    pub fn in_database(self, database: Option<String>) -> Self {
        self.work().database = database;
        self
    }

    pub fn on_table(self, table: impl ToString) -> Self {
        self.work().table = Some(table.to_string());
        self
    }

    /// Makes this the current activity while `future` runs.
    pub fn during<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }

    /// Lets a task that is about to be spawned count as a part of the current one.
    pub fn pass_on<F: Future>(future: F) -> impl Future<Output = F::Output> {
        CURRENT.try_with(Self::clone).unwrap_or_else(|_| Self::begin("")).during(future)
    }

    /// Says which step the current task has come to.
    pub fn step(step: &str) {
        Self::change(|work| {
            if work.step != step {
                work.step = step.to_owned();
                work.since = Instant::now();
            }
        });
    }

    /// Calls `change` on the current task's work. Returns `None` if the task has no activity.
    pub(super) fn change<T>(change: impl FnOnce(&mut Work) -> T) -> Option<T> {
        CURRENT.try_with(|activity| change(&mut activity.work())).ok()
    }

    /// Lists the command's work. Work on a whole database or on the whole run is left out while a part of it is listed.
    pub fn all_work(&self) -> Vec<Work> {
        let all = self.all.lock().expect("no panic under this lock");
        let all: Vec<_> = all
            .iter()
            .filter_map(Weak::upgrade)
            .map(|work| work.lock().expect("no panic under this lock").clone())
            .collect();
        let mut listed = Vec::new();
        for (position, work) in all.iter().enumerate() {
            let is_part = |later: &Work| work.database.is_none() || later.database == work.database;
            let has_parts = work.table.is_none() && all[position + 1..].iter().any(is_part);
            if !has_parts {
                listed.push(work.clone());
            }
        }
        listed
    }

    fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().expect("no panic under this lock")
    }
}
