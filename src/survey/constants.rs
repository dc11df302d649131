//! Constants keep the rows of several sources apart only if the target's collation tells their values apart. No
//! collation is rebuilt here, so the target is asked.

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

/// Finds each database whose name equals an earlier one of `names` under the target's collation.
pub(super) async fn colliding_names(target: &Server, names: &[&str]) -> Result<HashMap<String, Problem>> {
    let mut collisions = HashMap::new();
    if names.iter().all(|name| name.is_ascii()) {
        return Ok(collisions);
    }
    for row in target.connect().await?.rows(collation::equal_names(names)).await? {
        let later = names[scalar::<usize>(&row[0])?];
        let earlier = names[scalar::<usize>(&row[1])?];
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
        let has_new_constants =
            self.state.is_none_or(|state| state.layout().shaping.constants != self.plan.shaping.constants);
        for claim in self.plan.neighbours.iter().filter(|claim| !claim.owner.has_many_databases()) {
            let Some(texts) = self.differing_texts(claim) else { continue };
            // Common collations tell ASCII texts apart, so the target is asked about those only when they are new.
            let is_ascii = texts.iter().all(|(_, ours, theirs)| ours.is_ascii() && theirs.is_ascii());
            let has_to_ask = has_new_constants || !is_ascii;
            if has_to_ask && self.servers.target.connect().await?.value(collation::are_equal(&texts)).await? {
                let (column, ours, theirs) = texts[0];
                bail!(collision(column, ours, theirs));
            }
        }
        Ok(())
    }

    /// Returns each constant in which a claim differs from ours, as its column, our text and the claim's text. Returns
    /// `None` if no constant differs, or if one that differs is not a text, since no collation can then confuse them.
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
        if texts.is_empty() { None } else { Some(texts) }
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
    let name = &column.name;
    problem::sharing::constants_collide(&format!("{name} = '{ours}'"), &format!("{name} = '{theirs}'"))
}
