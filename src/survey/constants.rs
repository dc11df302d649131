//! Constants keep the rows of several sources apart only if the target's collation tells their values apart. No collation
//! is rebuilt here, so the target is asked.

use std::collections::HashMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::inspection::Inspection;
use crate::{
    problem::{self, Problem},
    server::{Server, scalar},
    sql::{ColumnDef, Literal, collation},
    state::Claim,
};

/// Finds the databases whose names the target takes for an earlier one of `names`.
pub(super) async fn colliding_names(target: &Server, names: &[&str]) -> Result<HashMap<String, Problem>> {
    let mut collisions = HashMap::new();
    if names.iter().all(|name| name.is_ascii()) {
        return Ok(collisions);
    }
    for row in target.connect().await?.rows(collation::equal_names(names)).await? {
        let [later, earlier] = [names[scalar::<usize>(&row[0])?], names[scalar::<usize>(&row[1])?]];
        collisions.insert(
            later.to_owned(),
            problem::sharing::constants_collide(&format!("name {later}"), &format!("name {earlier}")),
        );
    }
    Ok(collisions)
}

impl Inspection<'_> {
    /// Fails if the target takes this job's constants for those of another job.
    pub async fn refuse_colliding_claims(&self) -> Result<()> {
        let is_new = self.state.is_none_or(|state| state.layout().shaping.constants != self.plan.shaping.constants);
        for claim in self.plan.neighbours.iter().filter(|claim| !claim.owner.has_many_databases()) {
            let Some(texts) = self.differing_texts(claim) else { continue };
            // Every collation that is in common use tells plain letters apart, so those are asked about only once.
            let is_plain = texts.iter().all(|(_, ours, theirs)| ours.is_ascii() && theirs.is_ascii());
            if (is_new || !is_plain) && self.servers.target.connect().await?.value(collation::are_equal(&texts)).await?
            {
                let (column, ours, theirs) = texts[0];
                bail!(collision(column, ours, theirs));
            }
        }
        Ok(())
    }

    /// Returns each constant in which a claim differs from ours, with both values. Returns `None` if a number is among them.
    fn differing_texts<'a>(&'a self, claim: &'a Claim) -> Option<Vec<(&'a ColumnDef, &'a str, &'a str)>> {
        let mut texts = Vec::new();
        for (column, ours) in &self.plan.mapping().added.constants {
            match (ours, claim.constants.get(&column.name)) {
                (_, None) => {}
                (_, Some(theirs)) if theirs == ours => {}
                (Literal::Text(ours), Some(Literal::Text(theirs))) => {
                    texts.push((column, ours.as_str(), theirs.as_str()))
                }
                _ => return None,
            }
        }
        Some(texts).filter(|texts| !texts.is_empty())
    }

    /// Fails if rows that the job is about to take for its own have another value than its constant. A claim of many
    /// databases does not list their names, so only the rows can tell.
    pub async fn refuse_colliding_rows(&self) -> Result<()> {
        let Some(target) = self.target() else { return Ok(()) };
        let rows = self.rows_in(target);
        let texts = rows.mapping.added.constants.iter().filter_map(|(column, value)| match value {
            Literal::Text(text) => Some((column, text)),
            _ => None,
        });
        for (column, ours) in texts.collect_vec() {
            let Some(row) = rows.row(rows.read().any_text(&column.name)).await? else { return Ok(()) };
            let theirs: String = scalar(&row[0])?;
            if theirs.trim_end().to_lowercase() != ours.trim_end().to_lowercase() {
                bail!(collision(column, ours, &theirs));
            }
        }
        Ok(())
    }
}

fn collision(column: &ColumnDef, ours: &str, theirs: &str) -> Problem {
    let [ours, theirs] = [ours, theirs].map(|value| format!("{} = '{value}'", column.name));
    problem::sharing::constants_collide(&ours, &theirs)
}
