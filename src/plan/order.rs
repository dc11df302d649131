//! The order in which a job's tables are copied, and how their foreign keys relate them.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use itertools::Itertools;
use petgraph::{algo::tarjan_scc, graph::DiGraph, unionfind::UnionFind};

use super::{Request, select::Chosen};
use crate::{
    job::Job,
    sql::{ForeignKey, ObjectName},
    state::Relations,
};

/// A child and its parent, as places in the list of chosen tables.
type Edge = (usize, usize);

/// For each table, some of the tables that foreign keys connect it with.
type Related = HashMap<usize, Vec<usize>>;

/// A table goes by its *place* in the list of chosen tables here. Its *rank* is its position in the order of work,
/// which is how the finished plan refers to it.
///
/// A foreign key of the target is *enforced*. One of the source is only *implied*, since it cannot refuse a write.
pub(super) struct Order {
    /// The places of all tables, in the order of work.
    pub places: Vec<usize>,
    ranks: HashMap<usize, usize>,
    /// The ranks that the tables would have if all were in one group.
    ranks_without_groups: HashMap<usize, usize>,
    parents: Related,
    enforced_parents: Related,
    children: Related,
    /// The children whose foreign key only the source has.
    loose_children: Related,
    families: UnionFind<usize>,
}

impl Order {
    pub fn new(request: &Request, tables: &[Chosen]) -> Self {
        let mut enforced = edges(&request.target.foreign_keys, tables.iter().map(|table| &table.target));
        enforced.retain(|&(child, parent)| !tables[child].gone && !tables[parent].gone);
        let implied = edges(&request.source.foreign_keys, tables.iter().map(|table| &table.name));
        let all = enforced.iter().chain(&implied).copied().unique().collect_vec();
        let enforced_set: HashSet<_> = enforced.iter().collect();
        let only_implied = implied.iter().filter(|edge| !enforced_set.contains(edge));

        let mut families = UnionFind::new(tables.len());
        for &(child, parent) in &enforced {
            families.union(child, parent);
        }
        let places = sort(tables, |table| table.group, &enforced, &implied);
        let by_parent = |&(child, parent): &Edge| (parent, child);
        Self {
            ranks: ranks_of(&places),
            ranks_without_groups: ranks_of(&sort(tables, |_| 0, &enforced, &implied)),
            places,
            parents: all.iter().copied().into_group_map(),
            enforced_parents: enforced.iter().copied().into_group_map(),
            children: all.iter().map(by_parent).into_group_map(),
            loose_children: only_implied.map(by_parent).into_group_map(),
            families,
        }
    }

    /// Returns a number that all tables share which the target's foreign keys connect.
    pub fn family(&self, place: usize) -> usize {
        self.families.find(place)
    }

    pub fn relations(&self, place: usize, table: &Chosen, job: &Job) -> Relations {
        let is_copied_earlier = |parent: usize| self.ranks[&parent] < self.ranks[&place];
        // Deletes go children first, whatever the groups. Within a cycle, the order without groups decides.
        let is_deleted_earlier = |child: usize| self.ranks_without_groups[&child] > self.ranks_without_groups[&place];
        Relations {
            group: table.group,
            parents: self.ranks_among(&self.parents, place, is_copied_earlier),
            needs: self.ranks_among(&self.enforced_parents, place, is_copied_earlier),
            children: self.ranks_among(&self.children, place, is_deleted_earlier),
            loose_children: self.ranks_among(&self.loose_children, place, |_| true),
            references: self.ranks_among(&self.parents, place, |_| true),
            referenced_by: self.ranks_among(&self.children, place, |_| true),
            is_in_step: table.is_in_step(job),
        }
    }

    /// Returns the ranks of the tables that `related` has for one table, as far as their places pass `is_wanted`.
    fn ranks_among(&self, related: &Related, place: usize, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let Some(others) = related.get(&place) else { return Vec::new() };
        others.iter().filter(|&&other| is_wanted(other)).map(|other| self.ranks[other]).collect()
    }
}

fn ranks_of(places: &[usize]) -> HashMap<usize, usize> {
    places.iter().enumerate().map(|(rank, &place)| (place, rank)).collect()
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

    // A table is ready once all of its parents are in the order. The ready table that sorts first comes next.
    let mut waiting_for = edges.iter().map(|&(child, _)| child).counts();
    let children = edges.iter().map(|&(child, parent)| (parent, child)).into_group_map();
    let entry = |i: usize| Reverse((group(&tables[i]), tables[i].sequence, i));
    let mut ready: BinaryHeap<_> = (0..tables.len()).filter(|i| !waiting_for.contains_key(i)).map(entry).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, _, i))) = ready.pop() {
        order.push(i);
        let Some(children) = children.get(&i) else { continue };
        for &child in children {
            let parents = waiting_for.entry(child).or_default();
            *parents -= 1;
            if *parents == 0 {
                ready.push(entry(child));
            }
        }
    }
    order
}

/// Returns the edges that are part of no cycle.
fn acyclic(tables: usize, mut edges: Vec<Edge>) -> Vec<Edge> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes = (0..tables).map(|_| graph.add_node(())).collect_vec();
    graph.extend_with_edges(edges.iter().map(|&(child, parent)| (nodes[child], nodes[parent])));
    let cycles = tarjan_scc(&graph);
    let mut cycle_of = HashMap::new();
    for (cycle, nodes) in cycles.iter().enumerate() {
        cycle_of.extend(nodes.iter().map(|node| (node.index(), cycle)));
    }
    edges.retain(|(child, parent)| cycle_of[child] != cycle_of[parent]);
    edges
}
