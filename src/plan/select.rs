//! Which tables a job means, each with its settings.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::guards::idle_settings;
use crate::{
    catalog::{Catalog, Table},
    job::{Job, Pattern, Settings, suggest},
    problem::{self, Code, Problem},
    shape::Records,
    sql::{ColumnName, ObjectName},
    state::{ControlRow, ControlRows, ShapeHolder, SourceIdentity},
};

/// All that a plan is made from.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub job: &'a Job,
    pub source: &'a Catalog,
    pub target: &'a Catalog,
    pub rows: &'a ControlRows,
    pub records: &'a Records,
    /// For a source table, this returns one of the job's other databases for each shape that the table has in them.
    pub shape_holders: &'a (dyn Fn(&ObjectName) -> Vec<ShapeHolder> + Sync),
    pub identity: &'a SourceIdentity,
    /// Our control and history tables.
    pub own_tables: &'a [ObjectName],
    /// This is the name of `LoadPublished`.
    pub published_loads: &'a ObjectName,
    /// The tables named on the command line; none means all.
    pub only: &'a [Pattern],
    /// Tables whose plain `ID` column proved not to be a key.
    pub without_plain_id: &'a [ObjectName],
    /// The settings name these columns, and other databases of the job have them in these tables.
    pub columns_elsewhere: &'a [(ObjectName, ColumnName)],
    /// Other databases of the job have these tables, so a command may name one that this database lacks.
    pub tables_elsewhere: &'a [ObjectName],
}

/// A table that the job means, before it has a plan.
pub(super) struct Chosen<'a> {
    pub name: ObjectName,
    pub target: ObjectName,
    /// The table in the source, or the reason why it is refused.
    pub source: Result<&'a Table, Problem>,
    pub settings: Settings,
    pub group: i32,
    pub sequence: i32,
    pub switched_off: bool,
    /// It was copied once, and the source no longer has it.
    pub gone: bool,
}

impl Chosen<'_> {
    /// Says whether the table is among those that are copied together or not at all, since they are read as one.
    pub fn is_in_step(&self, job: &Job) -> bool {
        !self.switched_off && (job.snapshot || self.settings.publishes())
    }
}

/// The tables to which one entry of the job file applies.
struct Coverage<'a> {
    /// It is `None` for the job's defaults, which apply to all tables.
    pattern: Option<Pattern>,
    stated: &'a Settings,
    /// The places of the tables in the list of chosen tables.
    places: Vec<usize>,
}

impl<'a> Request<'a> {
    /// Returns all tables of the job, whichever the command line names.
    pub(super) fn choose(&self) -> Result<Vec<Chosen<'a>>, Problem> {
        let mut chosen = self.gather()?;

        for table in &mut chosen {
            let row = self.rows.find(&table.name);
            if let Some(damage) = row.and_then(|row| row.damage.clone()) {
                table.source = Err(damage);
            }

            table.group = table.settings.group.or(row.map(|row| row.group)).unwrap_or(0);
            table.sequence = row.map_or(table.sequence, |row| row.sequence);
            table.switched_off = row.is_some_and(|row| row.switched_off);
            let target = table.settings.target_of(&table.name);
            table.target = self.target.table(&target).map_or(target, |existing| existing.name.clone());
        }
        self.refuse_bad_targets(&chosen)?;
        self.refuse_mixed_periods(&chosen)?;
        let known = || chosen.iter().map(|table| &table.name).chain(self.tables_elsewhere);
        if let Some(unknown) = self.only.iter().find(|wanted| !known().any(|name| wanted.matches(name))) {
            let hint = suggest(&unknown.to_string(), chosen.iter().map(|table| &table.name));
            return Err(problem::names::table_not_in_job(unknown, &hint));
        }
        Ok(chosen)
    }

    /// Finds the tables of all entries, and gives each table the settings of the entries that cover it.
    fn gather(&self) -> Result<Vec<Chosen<'a>>, Problem> {
        let job = self.job;
        let unset = Settings::default();
        // A job with no [[table]] copies what its control table lists.
        let entries = if job.entries.is_empty() {
            self.rows.iter().map(|row| (Pattern(row.name.clone()), &unset)).collect_vec()
        } else {
            job.entries.iter().map(|entry| (entry.name.clone(), &entry.settings)).collect()
        };
        if entries.is_empty() {
            return Err(problem::names::no_tables_listed(&job.control_table));
        }

        let mut chosen: Vec<Chosen> = Vec::new();
        let mut places = HashMap::new();
        let mut coverages = Vec::new();
        for (pattern, stated) in entries {
            let mut covered = Vec::new();
            for (name, source) in self.matches(&pattern, &stated.except) {
                let place = *places.entry(name.clone()).or_insert(chosen.len());
                if place == chosen.len() {
                    chosen.push(self.with_defaults(name, source, place));
                }
                chosen[place].settings.refine(stated);
                covered.push(place);
            }
            coverages.push(Coverage { pattern: Some(pattern), stated, places: covered });
        }
        coverages.push(Coverage { pattern: None, stated: &job.defaults, places: (0..chosen.len()).collect() });
        for coverage in &coverages {
            self.refuse_idle_settings(coverage, &mut chosen);
        }
        Ok(chosen)
    }

    /// Returns a table with the job's default settings. [`Self::choose`] adds its target and what its control row says.
    fn with_defaults(&self, name: ObjectName, source: Result<&'a Table, Problem>, place: usize) -> Chosen<'a> {
        Chosen {
            gone: source.is_err() && self.rows.find(&name).is_some(),
            target: name.clone(),
            name,
            source,
            settings: Settings { database: self.source.database.name.clone(), ..self.job.defaults.clone() },
            group: 0,
            sequence: place as i32 + 1,
            switched_off: false,
        }
    }

    /// Refuses all tables of an entry if one of its settings applies to none of them.
    fn refuse_idle_settings(&self, coverage: &Coverage, chosen: &mut [Chosen]) {
        let Coverage { pattern, stated, places } = coverage;
        let is_covered = |table: &ObjectName| match pattern {
            Some(pattern) => pattern.matches(table) && !stated.except.iter().any(|except| except.matches(table)),
            None => self.job.settings_of(table).is_some(),
        };
        let elsewhere = self.columns_elsewhere.iter().filter(|(table, _)| is_covered(table)).map(|(_, column)| column);
        let tables = places.iter().filter_map(|&i| Some((*chosen[i].source.as_ref().ok()?, &chosen[i].settings)));
        let Err(why) = idle_settings::refuse(stated, &tables.collect_vec(), &elsewhere.collect_vec()) else { return };
        for &i in places {
            if chosen[i].source.is_ok() {
                chosen[i].source = Err(why.clone());
            }
        }
    }

    /// Lists the control rows of tables that the source no longer has, and that nobody has retired.
    fn gone_rows(&self) -> impl Iterator<Item = &'a ControlRow> {
        self.rows
            .iter()
            .filter(|row| !row.switched_off && row.belongs_to(self.identity) && self.source.table(&row.name).is_none())
    }

    /// A wildcard matches the source's tables, and also those that were copied and are gone. It matches no view.
    fn matches(&self, pattern: &Pattern, except: &[Pattern]) -> Vec<(ObjectName, Result<&'a Table, Problem>)> {
        let tables = &self.source.tables;
        let found = match self.source.table(&pattern.0) {
            Some(table) => vec![table],
            None => tables
                .iter()
                .filter(|table| pattern.is_wild() && !table.is_view && pattern.matches(&table.name))
                .collect(),
        };
        let mut gone = Vec::new();
        if pattern.is_wild() {
            gone.extend(self.gone_rows().filter(|row| pattern.matches(&row.name)));
        } else if found.is_empty()
            && let Some(row) = self.rows.find(&pattern.0)
            && row.state.is_some()
        {
            gone.push(row);
        }
        if found.is_empty() && gone.is_empty() {
            let hint = suggest(&pattern.to_string(), tables.iter().map(|table| &table.name));
            return vec![(pattern.0.clone(), Err(problem::names::no_such_table(pattern, &hint)))];
        }
        let found = found.into_iter().map(|table| (table.name.clone(), Ok(table)));
        let gone = gone.into_iter().map(|row| (row.name.clone(), Err(problem::source::table_gone())));
        found.chain(gone).filter(|(name, _)| !except.iter().any(|pattern| pattern.matches(name))).collect()
    }

    /// Tables that are copied together have to agree on their `every`.
    fn refuse_mixed_periods(&self, chosen: &[Chosen]) -> Result<(), Problem> {
        let in_step = chosen.iter().filter(|table| table.is_in_step(self.job));
        let Some((one, other)) = in_step.unique_by(|table| table.settings.every()).next_tuple() else { return Ok(()) };
        Err(problem::names::mixed_periods(&one.name, &other.name, self.job.snapshot))
    }

    fn refuse_bad_targets(&self, chosen: &[Chosen]) -> Result<(), Problem> {
        // A name that matches nothing is probably misspelt. It lacks the settings that other entries give to the table
        // which it means, so its target cannot be judged.
        let is_unmatched = |table: &Chosen| table.source.as_ref().is_err_and(|why| why.code() == Code::NoSuchTable);
        let active =
            chosen.iter().filter(|table| !table.switched_off && !table.gone && !is_unmatched(table)).collect_vec();
        let mut sources_in_target = HashSet::new();
        if self.source.database.is(&self.target.database) {
            sources_in_target.extend(active.iter().map(|table| table.name.folded()));
        }
        if self.job.databases.is_some() {
            for Chosen { name, settings, .. } in &active {
                settings.check_databases_apart().map_err(|why| problem::names::databases_not_apart(name, &why))?;
            }
        }
        let mut taken = HashMap::new();
        let written = active
            .iter()
            .flat_map(|Chosen { name, settings, .. }| settings.objects_of(name).map(move |table| (name, table)));
        for (name, target) in written {
            let target = &target;
            if self.own_tables.iter().any(|own| own.same_as(target)) {
                return Err(problem::names::target_is_our_own(name, target));
            }
            if sources_in_target.contains(&target.folded()) {
                return Err(problem::names::target_is_a_source(name, target));
            }
            if let Some(other) = taken.insert(target.folded(), name) {
                return Err(problem::names::one_target_for_two(other, name, target));
            }
        }
        Ok(())
    }
}
