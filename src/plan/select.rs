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
    /// For a source table, this lists the first of the job's other databases that has each shape.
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

pub(super) struct Chosen<'a> {
    pub name: ObjectName,
    pub target: ObjectName,
    pub table: Result<&'a Table, Problem>,
    pub settings: Settings,
    pub group: i32,
    pub sequence: i32,
    pub switched_off: bool,
    /// It was copied once, and the source no longer has it.
    pub gone: bool,
}

impl Chosen<'_> {
    pub fn is_in_step(&self, job: &Job) -> bool {
        !self.switched_off && (job.snapshot || self.settings.publishes())
    }
}

impl<'a> Request<'a> {
    /// Returns all tables of the job, whichever the command line names.
    pub(super) fn choose(&self) -> Result<Vec<Chosen<'a>>, Problem> {
        let mut chosen = self.gather()?;

        for table in &mut chosen {
            let row = self.rows.find(&table.name);
            if let Some(damage) = row.and_then(|row| row.damage.clone()) {
                table.table = Err(damage);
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

    fn gather(&self) -> Result<Vec<Chosen<'a>>, Problem> {
        let job = self.job;
        let unset = Settings::default();
        let entries = match job.entries.is_empty() {
            true => self.rows.iter().map(|row| (Pattern(row.name.clone()), &unset)).collect_vec(),
            false => job.entries.iter().map(|entry| (entry.name.clone(), &entry.settings)).collect(),
        };
        if entries.is_empty() {
            return Err(problem::names::no_tables_listed(&job.control_table));
        }

        let mut chosen: Vec<Chosen> = Vec::new();
        let mut places = HashMap::new();
        let mut coverage = Vec::new();
        for (pattern, settings) in entries {
            let mut covered = Vec::new();
            for (name, table) in self.matches(&pattern, &settings.except) {
                let place = *places.entry(name.clone()).or_insert(chosen.len());
                if place == chosen.len() {
                    let target = name.clone();
                    let settings = Settings { database: self.source.database.name.clone(), ..job.defaults.clone() };
                    chosen.push(Chosen {
                        gone: table.is_err() && self.rows.find(&name).is_some(),
                        name,
                        target,
                        table,
                        settings,
                        group: 0,
                        sequence: place as i32 + 1,
                        switched_off: false,
                    });
                }
                chosen[place].settings.refine(settings);
                covered.push(place);
            }
            coverage.push((Some(pattern), settings, covered));
        }
        coverage.push((None, &job.defaults, (0..chosen.len()).collect()));
        for (pattern, stated, covered) in coverage {
            let is_covered = |table: &ObjectName| match &pattern {
                Some(pattern) => pattern.matches(table) && !stated.except.iter().any(|except| except.matches(table)),
                None => job.settings_of(table).is_some(),
            };
            let elsewhere =
                self.columns_elsewhere.iter().filter(|(table, _)| is_covered(table)).map(|(_, column)| column);
            let tables = covered.iter().filter_map(|&i| Some((*chosen[i].table.as_ref().ok()?, &chosen[i].settings)));
            if let Err(why) = idle_settings::refuse(stated, &tables.collect_vec(), &elsewhere.collect_vec()) {
                covered.iter().for_each(|&i| chosen[i].table = chosen[i].table.clone().and(Err(why.clone())));
            }
        }
        Ok(chosen)
    }

    /// The control rows of tables that the source no longer has, and that nobody has retired.
    fn gone_rows(&self) -> impl Iterator<Item = &'a ControlRow> {
        self.rows
            .iter()
            .filter(|row| !row.switched_off && row.belongs_to(self.identity) && self.source.table(&row.name).is_none())
    }

    /// A wildcard matches tables, and those that were copied and are gone. A view has to be named.
    fn matches(&self, pattern: &Pattern, except: &[Pattern]) -> Vec<(ObjectName, Result<&'a Table, Problem>)> {
        let tables = &self.source.tables;
        let found = match self.source.table(&pattern.0) {
            Some(table) => vec![table],
            None => tables
                .iter()
                .filter(|table| pattern.is_wild() && !table.is_view && pattern.matches(&table.name))
                .collect(),
        };
        let gone = match pattern.is_wild() {
            true => self.gone_rows().filter(|row| pattern.matches(&row.name)).collect(),
            false => Vec::from_iter(self.rows.find(&pattern.0).filter(|row| found.is_empty() && row.state.is_some())),
        };
        if found.is_empty() && gone.is_empty() {
            let hint = suggest(&pattern.to_string(), tables.iter().map(|table| &table.name));
            return vec![(pattern.0.clone(), Err(problem::names::no_such_table(pattern, &hint)))];
        }
        let found = found.into_iter().map(|table| (table.name.clone(), Ok(table)));
        let gone = gone.into_iter().map(|row| (row.name.clone(), Err(problem::source::table_gone())));
        found.chain(gone).filter(|(name, _)| !except.iter().any(|pattern| pattern.matches(name))).collect()
    }

    fn refuse_mixed_periods(&self, chosen: &[Chosen]) -> Result<(), Problem> {
        let in_step = chosen.iter().filter(|table| table.is_in_step(self.job));
        let Some((one, other)) = in_step.unique_by(|table| table.settings.every()).next_tuple() else { return Ok(()) };
        Err(problem::names::mixed_periods(&one.name, &other.name, self.job.snapshot))
    }

    fn refuse_bad_targets(&self, chosen: &[Chosen]) -> Result<(), Problem> {
        let one_database = self.source.database.is(&self.target.database);
        // A name that matches nothing lacks the settings of the entries that would cover the table which it means.
        let is_unmatched = |table: &Chosen| table.table.as_ref().is_err_and(|why| why.code() == Code::NoSuchTable);
        let active = || chosen.iter().filter(|table| !table.switched_off && !table.gone && !is_unmatched(table));
        let sources: HashSet<_> = active().filter(|_| one_database).map(|table| table.name.folded()).collect();
        for Chosen { name, settings, .. } in active().filter(|_| self.job.databases.is_some()) {
            settings.keeps_databases_apart().map_err(|why| problem::names::databases_not_apart(name, &why))?;
        }
        let mut taken = HashMap::new();
        let written = active()
            .flat_map(|Chosen { name, settings, .. }| settings.objects_of(name).map(move |table| (name, table)));
        for (name, target) in written {
            let target = &target;
            if self.own_tables.iter().any(|own| own.same_as(target)) {
                return Err(problem::names::target_is_our_own(name, target));
            }
            if sources.contains(&target.folded()) {
                return Err(problem::names::target_is_a_source(name, target));
            }
            if let Some(other) = taken.insert(target.folded(), name) {
                return Err(problem::names::one_target_for_two(other, name, target));
            }
        }
        Ok(())
    }
}
