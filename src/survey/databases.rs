//! Which databases a job means now, and in which order. A job with one source has a list of one.

use std::{
    collections::{BTreeMap, BTreeSet},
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
    /// The one that has waited longest comes first.
    pub all: Vec<SourceDatabase>,
    /// It has at least the schema of the control tables. It is `None` for a job with one source, which needs no list.
    pub target: Option<Catalog>,
    /// So many databases are worked on at once.
    pub at_once: usize,
    pub siblings: Arc<Siblings>,
    /// These databases stand otherwise than the control tables say. A run records that before it copies.
    pub moves: Vec<Move>,
    /// Some database, whether or not the command is about it, has a table that was never copied.
    pub has_uncopied: bool,
}

pub struct Move {
    pub name: String,
    pub from: Option<DatabaseStanding>,
    /// It is `None` for a database that was never copied, and is no longer there to be.
    pub to: Option<DatabaseStanding>,
    pub tables: Vec<KnownTable>,
}

pub struct SourceDatabase {
    /// It is `None` for the job's one source.
    pub name: Option<String>,
    /// These are its control rows that are not retired.
    pub rows: Vec<KnownTable>,
    /// This says why it cannot be read.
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
    /// This is its `state_desc`, if the source has it and the job's names and patterns match it, `except` aside.
    state: Option<String>,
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
        let listed = list.databases.iter().map(|found| &found.name).collect_vec();
        let found = find(databases, &list, &target)?;
        let online = found.iter().filter(|(name, state)| state == ONLINE && databases.covers(name));
        let siblings = Arc::new(Siblings::new(&known, online.map(|(name, _)| name.clone()).collect()));
        let is_met = |name: &&String| {
            listed.iter().copied().chain(known.iter().map(|known| &known.name)).any(|met| same_name(met, name))
        };
        let misspelt = databases.excepted().filter(|name| list.gap.is_none() && !is_met(name)).collect_vec();

        let candidates = merge(databases, found, known);
        let collisions = colliding_names(&servers.target, &by_seniority(databases, &candidates)).await?;
        let names = candidates.iter().map(|candidate| candidate.known.name.clone()).collect_vec();
        let is_meant = |name: &str| job.only_databases.as_ref().is_none_or(|only| only.picks(name, &names));
        let has_uncopied = candidates.iter().any(|candidate| candidate.has_uncopied(databases));
        let has_any = candidates.iter().any(|candidate| candidate.state.is_some());

        let mut all = Vec::new();
        let mut moves = Vec::new();
        let mut left_out = Vec::new();
        for candidate in candidates {
            let name = candidate.known.name.clone();
            let held = misspelt
                .first()
                .filter(|_| candidate.would_join(databases))
                .map(|name| problem::names::held_by_except(name));
            let standing = if held.is_some() { candidate.known.standing } else { candidate.standing(databases) };
            // A run may have been cut off after it had recorded the standing, and before it had retired the tables.
            let is_half_retired = standing == Some(DatabaseStanding::Excepted) && candidate.has_active_tables();
            if is_meant(&name) && (standing != candidate.known.standing || is_half_retired) {
                let from = candidate.known.standing;
                let tables = candidate.known.tables.clone();
                moves.push(Move { name: name.clone(), from, to: standing, tables });
            }
            let is_asked_for = job.only_databases.as_ref().is_some_and(|only| only.spells_out(&name));
            if !candidate.is_in_job(databases) {
                left_out.extend(is_asked_for.then_some(name));
                continue;
            }
            let is_active = !candidate.known.is_retired() || held.is_some();
            let problem =
                held.or_else(|| candidate.problem(databases, &listed)).or_else(|| collisions.get(&name).cloned());
            if is_meant(&name) && (is_active || is_asked_for) {
                let rows = candidate.known.active_tables().cloned().collect();
                all.push(SourceDatabase { name: Some(name), rows, problem, workers: 1 });
            }
        }
        if let Some(name) = left_out.first().filter(|_| all.is_empty() && moves.is_empty()) {
            bail!(problem::names::database_left_out(name, databases.excepts(name)));
        }
        if all.is_empty() && moves.is_empty() && (job.only_databases.is_some() || !has_any) {
            let (setting, wanted) =
                job.only_databases.as_ref().map_or(("`databases`", databases), |only| ("--database", only));
            bail!(problem::names::no_database_matches(setting, &suggest(&wanted.names[0], &listed)));
        }
        for name in misspelt.into_iter().filter(|_| job.only_databases.is_none()) {
            let problem = Some(problem::names::except_matches_no_database(name, &suggest(name, &listed)));
            all.push(SourceDatabase { name: Some(name.clone()), rows: Vec::new(), problem, workers: 1 });
        }

        all.sort_by_key(|database| database.rows.iter().filter_map(|row| row.served).max());
        let at_once = all.len().clamp(1, job.limits.workers);
        all.iter_mut().for_each(|database| database.workers = job.limits.workers / at_once);
        Ok(Self { all, target: Some(target), at_once, siblings, moves, has_uncopied })
    }
}

const ONLINE: &str = "ONLINE";

/// Returns the name and the state of each database that `databases` matches, those in `except` too.
fn find(databases: &Databases, list: &DatabaseList, target: &Catalog) -> Result<Vec<(String, String)>, Problem> {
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
        databases.spells_out(&found.name) || without_except.covers(&found.name) && !found.is_system && !is_target(found)
    };
    let mut found =
        list.databases.iter().filter(is_matched).map(|found| (found.name.clone(), found.state.clone())).collect_vec();
    let copied = found.iter().map(|(name, _)| name).filter(|name| databases.covers(name));
    if let Some(twice) = copied.sorted().duplicates_by(|name| name.trim_end().to_lowercase()).next() {
        return Err(problem::names::databases_differ_in_case(twice));
    }
    // Where the list is not whole, only a login can tell whether a database is there.
    if list.gap.is_some() {
        let unlisted =
            databases.named().filter(|name| found.iter().all(|(found, _)| !same_name(found, name))).collect_vec();
        found.extend(unlisted.into_iter().map(|name| (name.clone(), ONLINE.to_owned())));
    }
    Ok(found)
}

/// Returns them by name. Where the source has a database, its spelling counts.
fn merge(databases: &Databases, found: Vec<(String, String)>, known: Vec<KnownDatabase>) -> Vec<Candidate> {
    let mut all: BTreeMap<String, Candidate> = BTreeMap::new();
    for name in databases.named() {
        all.entry(name.to_lowercase()).or_default().known.name.clone_from(name);
    }
    for known in known {
        all.insert(known.name.to_lowercase(), Candidate { known, state: None });
    }
    for (name, state) in found {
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

    fn is_there(&self, databases: &Databases) -> bool {
        self.state.is_some() && databases.covers(&self.known.name)
    }

    /// Says whether it leaves the job without being retired by hand. One that was in the job by a slip, and of which
    /// nothing was copied, leaves no rows that could grow stale.
    fn is_let_go(&self, databases: &Databases) -> bool {
        let KnownDatabase { name, tables, .. } = &self.known;
        let was_only_refused = !tables.is_empty() && tables.iter().all(|table| !table.has_state);
        databases.excepts(name) || was_only_refused && !databases.covers(name)
    }

    /// Says whether the job has to copy it, or else to say why it does not.
    fn is_in_job(&self, databases: &Databases) -> bool {
        let name = &self.known.name;
        !self.is_let_go(databases) && (self.state.is_some() || databases.spells_out(name) || self.has_active_tables())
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

    /// Returns how it should be on record.
    fn standing(&self, databases: &Databases) -> Option<DatabaseStanding> {
        let KnownDatabase { name, standing, tables, .. } = &self.known;
        match standing {
            Some(DatabaseStanding::Excepted) if self.is_there(databases) => Some(DatabaseStanding::Active),
            _ if self.known.is_retired() => *standing,
            // Only a name in `except` has to be remembered, to tell it from a slip once its database is dropped.
            _ if self.is_let_go(databases)
                && tables.is_empty()
                && !databases.excepted().any(|its| same_name(its, name)) =>
            {
                None
            }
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

/// Runs a command on the job's one source, or on each of its databases, where one that fails stops no other.
pub async fn each_database<T: PerDatabase>(
    job: &Job,
    servers: &Servers,
    command: impl AsyncFn(&Job, &Servers) -> Result<T>,
) -> Result<T> {
    let SourceDatabases { mut all, at_once, siblings, .. } = SourceDatabases::list(job, servers).await?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let visit = async |database: &SourceDatabase| {
        let servers = servers.in_database(database.name.as_deref(), &siblings);
        let result = async { command(&database.job(job)?, &servers).await }.await;
        let Some(name) = &database.name else { return result };
        servers.source.rest().await;
        Ok(result.unwrap_or_else(|error| T::failed(&Refusal::of(&error), &database.place(job))).in_database(name))
    };
    let results: Vec<_> = stream::iter(&all).map(visit).buffered(at_once).try_collect().await?;
    Ok(results.into_iter().reduce(T::merge).ok_or_else(problem::names::all_databases_retired)?)
}
