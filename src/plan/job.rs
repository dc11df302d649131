//! The plan for a job: its tables, parents first.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{Request, TablePlan, Unmatched, order::Order, select::Chosen};
use crate::{
    job::Settings,
    problem::{self, Problem, Refusal},
    shape::{RecordUpdate, Records},
    sql::{ObjectName, same_name},
    state::{ControlRows, Relations, Scope},
};

#[derive(Debug)]
pub struct Plan {
    /// The tables are in the order of work.
    pub tables: Vec<Planned>,
    /// The job gives these claims up, since their tables are switched off or have another target now.
    pub retired_claims: Vec<RecordUpdate>,
    /// The number of tables in the whole job. `tables` has fewer if the command line names some.
    pub tables_in_job: usize,
    /// The number of tables in the whole job that have a published view.
    pub published_in_job: usize,
}

/// One table of the plan, whether or not it can be copied.
#[derive(Debug)]
pub struct Planned {
    pub name: ObjectName,
    pub target: ObjectName,
    pub sequence: i32,
    pub settings: Settings,
    pub standing: Standing,
    pub relations: Relations,
    /// All tables that the target's foreign keys connect share this number.
    pub family: usize,
}

#[derive(Debug)]
pub enum Standing {
    Runnable(Box<TablePlan>),
    /// The table fails before anything is written, for this reason.
    Refused(Refusal),
    /// The table was copied once, and the source no longer has it. It fails with this message.
    Gone(Refusal),
    /// Its control row has `IsDeleted = 1`.
    SwitchedOff,
}

impl Planned {
    pub fn plan(&self) -> Option<&TablePlan> {
        match &self.standing {
            Standing::Runnable(plan) => Some(plan),
            _ => None,
        }
    }

    pub fn is_published(&self) -> bool {
        self.settings.publishes() && !self.is_switched_off()
    }

    pub fn is_switched_off(&self) -> bool {
        matches!(self.standing, Standing::SwitchedOff)
    }
}

impl Plan {
    pub fn new(request: &Request) -> Result<Self, Problem> {
        let mut chosen = request.choose()?;
        let tables_in_job = chosen.len();
        let published_in_job = chosen.iter().filter(|table| table.settings.publishes() && !table.switched_off).count();
        if !request.only.is_empty() {
            let named = request.only.iter().flat_map(|wanted| wanted.pick(chosen.iter().map(|table| &table.name)));
            let named: HashSet<_> = named.cloned().collect();
            chosen.retain(|table| named.contains(&table.name));
        }
        let mut records = request.records.clone();
        let retired_claims = retire_claims(request, &chosen, &mut records);
        let request = &Request { records: &records, ..*request };
        let order = Order::new(request, &chosen);
        let tables = order.places.iter().map(|&place| {
            let table = &chosen[place];
            Planned {
                name: table.name.clone(),
                target: table.target.clone(),
                sequence: table.sequence,
                settings: table.settings.clone(),
                standing: standing_of(request, table),
                relations: order.relations(place, table, request.job),
                family: order.family(place),
            }
        });
        Ok(Self { tables: tables.collect(), retired_claims, tables_in_job, published_in_job })
    }

    /// Refuses the tables that a misspelt name may be meant for. `once_excepted` are the tables that `except` has
    /// matched in an earlier run.
    pub fn hold_back(&mut self, unmatched: &[Unmatched], rows: &ControlRows, once_excepted: &[ObjectName]) {
        for table in &mut self.tables {
            let Some(plan) = table.plan() else { continue };
            let state = rows.find(&table.name).and_then(|row| row.state_of(&table.target));
            let was_excepted = once_excepted.iter().any(|name| name.same_as(&table.name));
            if let Some(problem) = unmatched.iter().find_map(|name| name.holds_back(plan, rows, state, was_excepted)) {
                table.standing = Standing::Refused(problem.into());
                self.retired_claims.retain(|update| !update.claim.owner.source_table.same_as(&table.name));
            }
        }
    }

    /// Adds a line to the result for a name that stands for no table.
    pub fn add_refused(&mut self, name: &ObjectName, problem: Problem) {
        self.tables.push(Planned {
            name: name.clone(),
            target: name.clone(),
            sequence: 0,
            settings: Settings::default(),
            standing: Standing::Refused(problem.into()),
            relations: Relations::default(),
            family: usize::MAX,
        });
    }

    /// Leaves the tables that write these targets for later, since other jobs or databases are altering the targets.
    pub fn put_off(&mut self, targets: &[ObjectName]) {
        for table in &mut self.tables {
            if !matches!(table.standing, Standing::Runnable(_) | Standing::Refused(_)) {
                continue;
            }
            let objects = table.settings.objects_of(&table.name).collect_vec();
            if targets.iter().any(|target| objects.iter().any(|own| own.same_as(target))) {
                table.standing = Standing::Refused(problem::run::target_busy().into());
            }
        }
    }

    /// Lists the tables that are switched on and not refused.
    pub fn runnable(&self) -> impl Iterator<Item = (&Planned, &TablePlan)> {
        self.tables.iter().filter_map(|table| Some((table, table.plan()?)))
    }
}

fn standing_of(request: &Request, table: &Chosen) -> Standing {
    if table.switched_off {
        return Standing::SwitchedOff;
    }
    match &table.source {
        Err(why) if table.gone => Standing::Gone(why.clone().into()),
        Err(why) => Standing::Refused(why.clone().into()),
        Ok(source) => match TablePlan::new(request, source, &table.target, &table.settings) {
            Ok(plan) => Standing::Runnable(Box::new(plan)),
            Err(refusal) => Standing::Refused(refusal),
        },
    }
}

/// Retires the claims in `records` that the job no longer needs, and returns the updates that store this.
fn retire_claims(request: &Request, chosen: &[Chosen], records: &mut Records) -> Vec<RecordUpdate> {
    let job = request.job;
    let targets: HashMap<_, _> =
        chosen.iter().filter(|table| !table.gone).map(|table| (table.name.folded(), &table.target)).collect();
    let own_database = if job.databases.is_some() { job.database.as_ref() } else { None };
    records.retire(request.target, &job.control_table, |claimed, claim| {
        let source = &claim.owner.source_table;
        let has_moved = targets.get(&source.folded()).is_some_and(|target| !target.same_as(claimed));
        match (&claim.owner.scope, own_database) {
            (Scope::Database(theirs), Some(ours)) if !same_name(theirs, ours) => false,
            // All databases share this claim, so it stays when one of them switches the table off.
            (Scope::Databases(_), Some(_)) => has_moved,
            (Scope::Job, None) | (Scope::Database(_), Some(_)) => {
                has_moved || request.rows.find(source).is_some_and(|row| row.switched_off)
            }
            // `databases` was added to the job file or taken out of it, so the job claims its tables anew.
            _ => true,
        }
    })
}
