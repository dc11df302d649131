//! The plan for a job: its tables, parents first.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use itertools::Itertools;
use petgraph::{algo::tarjan_scc, graph::DiGraph, unionfind::UnionFind};

use super::{Request, TablePlan, Unmatched, select::Chosen};
use crate::{
    job::Settings,
    problem::{self, Problem, Refusal},
    shape::RecordUpdate,
    sql::{ForeignKey, ObjectName, same_name},
    state::{ControlRows, Relations, Scope},
};

#[derive(Debug)]
pub struct Plan {
    /// They are in the order of work.
    pub tables: Vec<Planned>,
    /// The job gives these claims up, since their tables are switched off or have another target now.
    pub retired_claims: Vec<RecordUpdate>,
    /// There are more than in `tables` if the command line names some.
    pub tables_in_job: usize,
    pub published_in_job: usize,
}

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

/// A child and its parent, as places in a list of tables.
type Edge = (usize, usize);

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
        let targets: HashMap<_, _> =
            chosen.iter().filter(|table| !table.gone).map(|table| (table.name.folded(), &table.target)).collect();
        let mut records = request.records.clone();
        let retired_claims = records.retire(request.target, &request.job.control_table, |held, claim| {
            let source = &claim.owner.source_table;
            let has_moved = targets.get(&source.folded()).is_some_and(|target| !target.same_as(held));
            match (&claim.owner.scope, request.job.databases.as_ref().and(request.job.database.as_ref())) {
                (Scope::Database(theirs), Some(ours)) if !same_name(theirs, ours) => false,
                // One database that is retired leaves the others their table.
                (Scope::Databases(_), Some(_)) => has_moved,
                (Scope::Job, None) | (Scope::Database(_), Some(_)) => {
                    has_moved || request.rows.find(source).is_some_and(|row| row.switched_off)
                }
                // `databases` has come or gone, and the job claims its tables anew.
                _ => true,
            }
        });
        let request = &Request { records: &records, ..*request };
        let mut enforced = edges(&request.target.foreign_keys, chosen.iter().map(|table| &table.target));
        enforced.retain(|&(child, parent)| !chosen[child].gone && !chosen[parent].gone);
        let implied = edges(&request.source.foreign_keys, chosen.iter().map(|table| &table.name));
        let all = enforced.iter().chain(&implied).copied().unique().collect_vec();
        let order = sort(&chosen, |table| table.group, &enforced, &implied);
        let rank: HashMap<_, _> = order.iter().enumerate().map(|(rank, &i)| (i, rank)).collect();

        let mut families = UnionFind::new(chosen.len());
        for &(child, parent) in &enforced {
            families.union(child, parent);
        }
        let is_enforced: HashSet<_> = enforced.iter().collect();
        let [all_parents, enforced_parents] = [&all, &enforced].map(|edges| edges.iter().copied().into_group_map());
        let by_parent = |&(child, parent): &Edge| (parent, child);
        let children = all.iter().map(by_parent).into_group_map();
        let loose_children = implied.iter().filter(|edge| !is_enforced.contains(edge)).map(by_parent).into_group_map();
        let ranks = |related: &HashMap<usize, Vec<usize>>, i| {
            related.get(&i).into_iter().flatten().map(|j| rank[j]).collect_vec()
        };
        let earlier = |parents, i| ranks(parents, i).into_iter().filter(|&parent| parent < rank[&i]).collect();
        // Deletes go children first, whatever the groups. Within a cycle, that order decides.
        let by_keys: HashMap<_, _> = sort(&chosen, |_| 0, &enforced, &implied).into_iter().zip(0..).collect();
        let before_it = |i: usize| {
            children
                .get(&i)
                .into_iter()
                .flatten()
                .filter(|child| by_keys[child] > by_keys[&i])
                .map(|j| rank[j])
                .collect()
        };
        let tables = order.iter().map(|&i| {
            let table = &chosen[i];
            Planned {
                name: table.name.clone(),
                target: table.target.clone(),
                sequence: table.sequence,
                settings: table.settings.clone(),
                standing: match &table.table {
                    _ if table.switched_off => Standing::SwitchedOff,
                    Err(why) if table.gone => Standing::Gone(why.clone().into()),
                    Err(why) => Standing::Refused(why.clone().into()),
                    Ok(source) => TablePlan::new(request, source, &table.target, &table.settings)
                        .map_or_else(Standing::Refused, |plan| Standing::Runnable(plan.into())),
                },
                relations: Relations {
                    group: table.group,
                    parents: earlier(&all_parents, i),
                    needs: earlier(&enforced_parents, i),
                    children: before_it(i),
                    loose_children: ranks(&loose_children, i),
                    references: ranks(&all_parents, i),
                    referenced_by: ranks(&children, i),
                    is_in_step: table.is_in_step(request.job),
                },
                family: families.find(i),
            }
        });
        Ok(Self { tables: tables.collect(), retired_claims, tables_in_job, published_in_job })
    }

    /// Refuses the tables that a misspelt name may be meant for. `once_excepted` are the tables that `except` has matched.
    pub fn hold_back(&mut self, unmatched: &[Unmatched], rows: &ControlRows, once_excepted: &[ObjectName]) {
        for table in &mut self.tables {
            let Some(plan) = table.plan() else { continue };
            let state = rows.find(&table.name).and_then(|row| row.state_of(&table.target));
            let was_excepted = once_excepted.iter().any(|name| name.same_as(&table.name));
            if let Some(problem) = unmatched.iter().find_map(|name| name.holds(plan, rows, state, was_excepted)) {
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

    /// Leaves these targets for later, since others are altering them.
    pub fn put_off(&mut self, targets: &[ObjectName]) {
        for table in self
            .tables
            .iter_mut()
            .filter(|table| matches!(table.standing, Standing::Runnable(_) | Standing::Refused(_)))
        {
            let objects = table.settings.objects_of(&table.name).collect_vec();
            if targets.iter().any(|target| objects.iter().any(|own| own.same_as(target))) {
                table.standing = Standing::Refused(problem::run::target_busy().into());
            }
        }
    }

    /// The tables that are switched on and not refused.
    pub fn runnable(&self) -> impl Iterator<Item = (&Planned, &TablePlan)> {
        self.tables.iter().filter_map(|table| Some((table, table.plan()?)))
    }
}

fn edges<'a>(keys: &[ForeignKey], names: impl Iterator<Item = &'a ObjectName>) -> Vec<Edge> {
    let places: HashMap<_, _> = names.zip(0..).collect();
    let edges = keys.iter().filter_map(|key| Some((*places.get(&key.child)?, *places.get(&key.parent)?)));
    edges.filter(|(child, parent)| child != parent).unique().collect()
}

/// Sorts by group, then parents first, then by sequence. Within a cycle, no order is right, and the
/// sequence decides.
fn sort(tables: &[Chosen], group: fn(&Chosen) -> i32, enforced: &[Edge], implied: &[Edge]) -> Vec<usize> {
    let in_group = |&(child, parent): &Edge| group(&tables[child]) == group(&tables[parent]);
    // The source's keys only suggest an order, so they give way where they close a cycle.
    let enforced = acyclic(tables.len(), enforced.iter().copied().filter(in_group).collect());
    let implied = acyclic(tables.len(), enforced.iter().chain(implied).copied().filter(in_group).collect());
    let edges = enforced.into_iter().chain(implied).unique().collect_vec();

    let mut waiting_for = edges.iter().map(|edge| edge.0).counts();
    let children = edges.iter().map(|&(child, parent)| (parent, child)).into_group_map();
    let entry = |i: usize| Reverse((group(&tables[i]), tables[i].sequence, i));
    let mut ready: BinaryHeap<_> = (0..tables.len()).filter(|i| !waiting_for.contains_key(i)).map(entry).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, _, i))) = ready.pop() {
        order.push(i);
        for &child in children.get(&i).into_iter().flatten() {
            let parents = waiting_for.entry(child).or_default();
            *parents -= 1;
            ready.extend((*parents == 0).then(|| entry(child)));
        }
    }
    order
}

/// The edges that are part of no cycle.
fn acyclic(tables: usize, mut edges: Vec<Edge>) -> Vec<Edge> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes = (0..tables).map(|_| graph.add_node(())).collect_vec();
    graph.extend_with_edges(edges.iter().map(|&(child, parent)| (nodes[child], nodes[parent])));
    let cycles = tarjan_scc(&graph);
    let cycle: HashMap<_, _> =
        cycles.iter().enumerate().flat_map(|(n, nodes)| nodes.iter().map(move |node| (node.index(), n))).collect();
    edges.retain(|(child, parent)| cycle[child] != cycle[parent]);
    edges
}
