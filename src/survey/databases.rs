//! Which databases a job means now, and in which order. A job with one source has a list of one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Servers, constants::colliding_names, siblings::Siblings};
use crate::{
    catalog::{Catalog, DatabaseList, Gap, ListedDatabase, list_databases},
    control::{Control, DatabaseStanding, KnownDatabase, KnownTable, refuse_foreign_tables},
    job::{Databases, Job, suggest},
    problem::{self, Place, Problem, Refusal},
    report::PerDatabase,
    sql::same_name,
};

pub struct SourceDatabases {
    /// The database that has waited longest for a run comes first.
    pub all: Vec<SourceDatabase>,
    /// The target's catalog, with at least the schema of the control tables. It is `None` for a job with one source.
    pub target: Option<Catalog>,
    /// The number of databases that are worked on at the same time.
    pub at_once: usize,
    pub siblings: Arc<Siblings>,
    /// The standings that have changed since the control tables recorded them. A run records these before it copies.
    pub moves: Vec<Move>,
    /// Some database, whether or not the command is about it, has a table that was never copied.
    pub has_uncopied: bool,
}

/// A change in the standing of one database: it joins the job, leaves it, or comes back.
pub struct Move {
    pub name: String,
    pub from: Option<DatabaseStanding>,
    /// It is `None` for a database that was never copied and has left the job, so that nothing has to be remembered.
    pub to: Option<DatabaseStanding>,
    pub tables: Vec<KnownTable>,
}

pub struct SourceDatabase {
    /// It is `None` for the job's one source.
    pub name: Option<String>,
    /// These are its control rows that are not retired.
    pub rows: Vec<KnownTable>,
    /// The reason why the database cannot be copied, if there is one.
    problem: Option<Problem>,
    workers: usize,
}

impl SourceDatabase {
    /// Returns the job of this database alone, with its share of the workers.
    pub fn job(&self, job: &Job) -> Result<Job, Problem> {
        match (&self.problem, &self.name) {
            (Some(problem), _) => Err(problem.clone()),
            (None, Some(name)) => Ok(job.for_database(name, self.workers)),
            (None, None) => Ok(job.clone()),
        }
    }

    pub fn place(&self, job: &Job) -> Place {
        Place::of(job).databases(self.name.clone())
    }

    /// Says whether it is one of several, and has yet to get its first load.
    pub fn is_new(&self) -> bool {
        self.name.is_some() && self.problem.is_none() && self.rows.is_empty()
    }
}

/// All that the job file, the source and the control tables say of one name.
#[derive(Default)]
struct Candidate {
    known: KnownDatabase,
    /// The database's `state_desc`, if the source has the database and `databases` matches it, `except` aside.
    state: Option<String>,
}

/// A database that the source has, and that `databases` matches.
struct Found {
    name: String,
    /// Its `state_desc`, such as `ONLINE`.
    state: String,
}

impl SourceDatabases {
    /// A retired database is left out, unless `--database` names it.
    pub async fn list(job: &Job, servers: &Servers) -> Result<Self> {
        match &job.databases {
            Some(databases) => Self::of_server(job, databases, servers).await,
            None => {
                let all =
                    vec![SourceDatabase { name: None, rows: Vec::new(), problem: None, workers: job.limits.workers }];
                Ok(Self {
                    all,
                    target: None,
                    at_once: 1,
                    siblings: Arc::default(),
                    moves: Vec::new(),
                    has_uncopied: false,
                })
            }
        }
    }

    /// Says whether the job has `databases`, however many those are.
    pub fn is_many(&self) -> bool {
        self.all.iter().all(|database| database.name.is_some())
    }

    async fn of_server(job: &Job, databases: &Databases, servers: &Servers) -> Result<Self> {
        let control = Control::of(job);
        let own_schema = BTreeSet::from([job.control_table.schema.clone()]);
        let (list, target) =
            tokio::try_join!(list_databases(&servers.home), Catalog::read_schemas(&servers.target, &own_schema))?;
        refuse_foreign_tables(&control, &target)?;
        let known = control.peek_databases(&servers.target, &target).await?;
        let found = find(databases, &list, &target)?;
        let online = found.iter().filter(|found| found.state == ONLINE && databases.covers(&found.name));
        let siblings = Arc::new(Siblings::new(&known, online.map(|found| found.name.clone()).collect()));
        let misspelt = misspelt_in_except(databases, &list, &known);
        let candidates = merge(databases, found, known);
        let chooser = Chooser {
            only: job.only_databases.as_ref(),
            databases,
            listed: list.databases.iter().map(|listed| &listed.name).collect(),
            names: candidates.iter().map(|candidate| candidate.known.name.clone()).collect(),
            misspelt,
            collisions: colliding_names(&servers.target, &by_seniority(databases, &candidates)).await?,
        };

        let moves = candidates.iter().filter_map(|candidate| chooser.move_of(candidate)).collect_vec();
        let mut all = candidates.iter().filter_map(|candidate| chooser.choose(candidate)).collect_vec();
        if all.is_empty() && moves.is_empty() {
            chooser.refuse_if_nothing_matches(&candidates)?;
        }
        if job.only_databases.is_none() {
            all.extend(chooser.misspelt.iter().map(|name| chooser.failing_database_for(name)));
        }

        all.sort_by_key(|database| database.rows.iter().filter_map(|row| row.served).max());
        let at_once = all.len().clamp(1, job.limits.workers);
        for database in &mut all {
            database.workers = job.limits.workers / at_once;
        }
        let has_uncopied = candidates.iter().any(|candidate| candidate.has_uncopied(databases));
        Ok(Self { all, target: Some(target), at_once, siblings, moves, has_uncopied })
    }
}

/// Decides which of the candidates a command works on.
struct Chooser<'a> {
    /// What `--database` names.
    only: Option<&'a Databases>,
    /// What the job file names.
    databases: &'a Databases,
    /// The names of all databases that the source lists.
    listed: Vec<&'a String>,
    /// The names of all candidates.
    names: Vec<String>,
    /// The names in `except` that have never matched a database.
    misspelt: Vec<&'a String>,
    /// The databases whose names the target cannot tell from that of another.
    collisions: HashMap<String, Problem>,
}

impl Chooser<'_> {
    /// Says whether the command is about this database, as it is about all if there is no `--database`.
    fn is_meant(&self, name: &str) -> bool {
        self.only.is_none_or(|only| only.picks(name, &self.names))
    }

    /// Says whether `--database` has this very name, and not just a pattern that matches it.
    fn is_asked_for(&self, name: &str) -> bool {
        self.only.is_some_and(|only| only.lists_by_name(name))
    }

    /// A misspelt name in `except` may be meant for any database that is about to join the job, so none of those joins.
    fn held_back(&self, candidate: &Candidate) -> Option<Problem> {
        let misspelt = self.misspelt.first()?;
        candidate.would_join(self.databases).then(|| problem::names::held_by_except(misspelt))
    }

    /// Returns the change in a database's standing that a run has to record, if there is one.
    fn move_of(&self, candidate: &Candidate) -> Option<Move> {
        let known = &candidate.known;
        let from = known.standing;
        let to = if self.held_back(candidate).is_some() { from } else { candidate.standing(self.databases) };
        // A run may have been cut off after it had recorded the standing, and before it had retired the tables.
        let is_half_retired = to == Some(DatabaseStanding::Excepted) && candidate.has_active_tables();
        let is_due = self.is_meant(&known.name) && (to != from || is_half_retired);
        is_due.then(|| Move { name: known.name.clone(), from, to, tables: known.tables.clone() })
    }

    /// Returns the database if the command has to work on it, or to report why it cannot.
    fn choose(&self, candidate: &Candidate) -> Option<SourceDatabase> {
        let name = &candidate.known.name;
        if !candidate.is_in_job(self.databases) || !self.is_meant(name) {
            return None;
        }
        let held_back = self.held_back(candidate);
        if candidate.known.is_retired() && held_back.is_none() && !self.is_asked_for(name) {
            return None;
        }
        let problem = held_back
            .or_else(|| candidate.problem(self.databases, &self.listed))
            .or_else(|| self.collisions.get(name).cloned());
        let rows = candidate.known.active_tables().cloned().collect();
        Some(SourceDatabase { name: Some(name.clone()), rows, problem, workers: 1 })
    }

    /// Having no database to work on is an error, unless the job matches some and there is no `--database`.
    fn refuse_if_nothing_matches(&self, candidates: &[Candidate]) -> Result<()> {
        for candidate in candidates {
            let name = &candidate.known.name;
            if self.is_asked_for(name) && !candidate.is_in_job(self.databases) {
                bail!(problem::names::database_left_out(name, self.databases.excepts(name)));
            }
        }
        let (setting, wanted) = match self.only {
            Some(only) => ("--database", only),
            None if candidates.iter().any(|candidate| candidate.state.is_some()) => return Ok(()),
            None => ("`databases`", self.databases),
        };
        bail!(problem::names::no_database_matches(setting, &suggest(&wanted.names[0], &self.listed)))
    }

    /// A misspelt name in `except` is reported as a database of that name which fails.
    fn failing_database_for(&self, misspelt: &str) -> SourceDatabase {
        let problem = problem::names::except_matches_no_database(misspelt, &suggest(misspelt, &self.listed));
        SourceDatabase { name: Some(misspelt.to_owned()), rows: Vec::new(), problem: Some(problem), workers: 1 }
    }
}

/// Lists the names in `except` that neither the source nor the control tables know. If the source's list may be
/// incomplete, no name counts as misspelt.
fn misspelt_in_except<'a>(databases: &'a Databases, list: &DatabaseList, known: &[KnownDatabase]) -> Vec<&'a String> {
    if list.gap.is_some() {
        return Vec::new();
    }
    let is_listed = |name: &str| list.databases.iter().any(|listed| same_name(&listed.name, name));
    let is_known = |name: &str| known.iter().any(|known| same_name(&known.name, name));
    databases.excepted().filter(|name| !is_listed(name) && !is_known(name)).collect()
}

const ONLINE: &str = "ONLINE";

/// Returns each database that `databases` matches, those in `except` too.
fn find(databases: &Databases, list: &DatabaseList, target: &Catalog) -> Result<Vec<Found>, Problem> {
    match list.gap {
        Some(Gap::OutsideMaster) if databases.has_patterns() => {
            return Err(problem::source::databases_hidden_outside_master());
        }
        Some(Gap::Permission) if databases.has_patterns() => return Err(problem::source::databases_hidden_from_login()),
        _ => {}
    }
    let without_except = Databases::of(databases.names.clone());
    let is_target =
        |found: &ListedDatabase| found.name == target.database.name && found.created == target.database.created;
    let is_matched = |found: &&ListedDatabase| {
        databases.lists_by_name(&found.name)
            || without_except.covers(&found.name) && !found.is_system && !is_target(found)
    };
    let matched = list.databases.iter().filter(is_matched);
    let mut found =
        matched.map(|listed| Found { name: listed.name.clone(), state: listed.state.clone() }).collect_vec();
    let copied = found.iter().map(|found| &found.name).filter(|name| databases.covers(name));
    if let Some(twice) = copied.sorted().duplicates_by(|name| name.trim_end().to_lowercase()).next() {
        return Err(problem::names::databases_differ_in_case(twice));
    }
    // If the list is incomplete, only logging in shows whether a named database exists, so it is taken to be online.
    if list.gap.is_some() {
        let unlisted =
            databases.named().filter(|name| found.iter().all(|found| !same_name(&found.name, name))).collect_vec();
        found.extend(unlisted.into_iter().map(|name| Found { name: name.clone(), state: ONLINE.to_owned() }));
    }
    Ok(found)
}

/// Makes one candidate of each name, and sorts them by name. If the source has a database, the source's spelling wins.
fn merge(databases: &Databases, found: Vec<Found>, known: Vec<KnownDatabase>) -> Vec<Candidate> {
    let mut all: BTreeMap<String, Candidate> = BTreeMap::new();
    for name in databases.named() {
        all.entry(name.to_lowercase()).or_default().known.name.clone_from(name);
    }
    for known in known {
        all.insert(known.name.to_lowercase(), Candidate { known, state: None });
    }
    for Found { name, state } in found {
        let candidate = all.entry(name.to_lowercase()).or_default();
        candidate.known.name = name;
        candidate.state = Some(state);
    }
    all.into_values().sorted_by(|a, b| a.known.name.cmp(&b.known.name)).collect()
}

/// Lists the databases that have rows in the target, and then those that would get some.
fn by_seniority<'a>(databases: &Databases, candidates: &'a [Candidate]) -> Vec<&'a str> {
    let has_rows = |candidate: &Candidate| candidate.known.tables.iter().any(|table| table.has_state);
    let writers = candidates.iter().filter(|candidate| has_rows(candidate) || candidate.is_there(databases));
    writers.sorted_by_key(|candidate| !has_rows(candidate)).map(|candidate| candidate.known.name.as_str()).collect()
}

impl Candidate {
    fn has_active_tables(&self) -> bool {
        self.known.active_tables().next().is_some()
    }

    /// Says whether the source has the database, and the job file means it to be copied.
    fn is_there(&self, databases: &Databases) -> bool {
        self.state.is_some() && databases.covers(&self.known.name)
    }

    /// Says whether the database leaves the job without `retire`. It does if `except` names it. It also does if the job
    /// no longer matches it and has copied nothing of it, since it then leaves no rows that could grow stale.
    fn is_let_go(&self, databases: &Databases) -> bool {
        let KnownDatabase { name, tables, .. } = &self.known;
        let was_only_refused = !tables.is_empty() && tables.iter().all(|table| !table.has_state);
        databases.excepts(name) || was_only_refused && !databases.covers(name)
    }

    /// Says whether the job has to copy the database, or else to report why it does not.
    fn is_in_job(&self, databases: &Databases) -> bool {
        let name = &self.known.name;
        !self.is_let_go(databases)
            && (self.state.is_some() || databases.lists_by_name(name) || self.has_active_tables())
    }

    /// Says whether a run would now begin to copy it, for the first time or after it has left `except`.
    fn would_join(&self, databases: &Databases) -> bool {
        let is_new = self.known.tables.is_empty() && self.known.standing != Some(DatabaseStanding::Retired);
        self.is_there(databases) && (is_new || self.known.standing == Some(DatabaseStanding::Excepted))
    }

    fn has_uncopied(&self, databases: &Databases) -> bool {
        let is_new = self.known.tables.is_empty() && !self.known.is_retired();
        self.is_in_job(databases)
            && (is_new || self.known.active_tables().any(|table| !table.has_state || table.is_reloading))
    }

    /// Returns the standing that the control tables should have for the database.
    fn standing(&self, databases: &Databases) -> Option<DatabaseStanding> {
        let KnownDatabase { name, standing, tables, .. } = &self.known;
        let is_named_in_except = databases.excepted().any(|excepted| same_name(excepted, name));
        match standing {
            Some(DatabaseStanding::Excepted) if self.is_there(databases) => Some(DatabaseStanding::Active),
            _ if self.known.is_retired() => *standing,
            // A name in `except` has to be remembered, or it would look misspelt once its database is dropped.
            _ if self.is_let_go(databases) && tables.is_empty() && !is_named_in_except => None,
            _ if self.is_let_go(databases) => Some(DatabaseStanding::Excepted),
            _ if self.is_in_job(databases) => Some(DatabaseStanding::Active),
            _ if tables.is_empty() => None,
            _ => *standing,
        }
    }

    fn problem(&self, databases: &Databases, listed: &[&String]) -> Option<Problem> {
        let name = &self.known.name;
        match &self.state {
            Some(state) => (state != ONLINE).then(|| problem::source::database_unavailable(state)),
            None if !databases.covers(name) => Some(problem::source::database_no_longer_matched()),
            None if self.known.tables.is_empty() => Some(problem::names::no_such_database(&suggest(name, listed))),
            None => Some(problem::source::database_gone()),
        }
    }
}

/// Runs a command on the job's one source, or on each of its databases. A database that fails stops no other.
pub async fn each_database<T: PerDatabase>(
    job: &Job,
    servers: &Servers,
    command: impl AsyncFn(&Job, &Servers) -> Result<T>,
) -> Result<T> {
    let SourceDatabases { mut all, at_once, siblings, .. } = SourceDatabases::list(job, servers).await?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let visit = async |database: &SourceDatabase| {
        let servers = servers.in_database(database.name.as_deref(), &siblings);
        let result = match database.job(job) {
            Ok(job) => command(&job, &servers).await,
            Err(problem) => Err(problem.into()),
        };
        let Some(name) = &database.name else { return result };
        servers.source.rest().await;
        let result = result.unwrap_or_else(|error| T::failed(&Refusal::of(&error), &database.place(job)));
        Ok(result.in_database(name))
    };
    let results: Vec<_> = stream::iter(&all).map(visit).buffered(at_once).try_collect().await?;
    Ok(results.into_iter().reduce(T::merge).ok_or_else(problem::names::all_databases_retired)?)
}
