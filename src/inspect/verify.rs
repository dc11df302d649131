//! `stagecopy verify`: compares every row.

use std::{collections::BTreeSet, future::pending, sync::Arc};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::{
    compare::{Chunk, Comparison, Depth, End, TableSize, compare_bags},
    job::{Job, Mode, Pattern},
    plan::{Age, Planned, Standing, TablePlan},
    problem::{self, Message, Place, with_code},
    report::{Listing, Status, is_a_line},
    server::{Activity, Pause, Recovery, retrying},
    shape::with_text_as_bytes,
    sql::{Key, KeyRange, Literal, Row, Side, TableMapping, read::Selection},
    state::State,
    survey::{Servers, Survey, check_keys, each_database},
    transfer::Reader,
};

/// This many keys or rows are listed as examples of each kind of difference.
const SHOWN_KEYS: usize = 5;
/// A value in a listed row is cut off after this many characters.
const SHOWN_LETTERS: usize = 40;

pub type Verification = Listing<TableVerification>;
is_a_line!(TableVerification);

#[derive(Debug, Default, Serialize)]
pub struct TableVerification {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    pub name: String,
    pub mode: Option<Mode>,
    pub status: Status,
    pub read: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// This counts the missing and different rows that have changed since the last run. It is `None` in a mode that
    /// cannot tell.
    pub lag: Option<u64>,
    /// This counts the other missing and different rows, which a run should have copied.
    pub damage: Option<u64>,
    pub missing_keys: Vec<String>,
    pub extra_keys: Vec<String>,
    pub different_keys: Vec<String>,
    /// A table with no key lists whole rows in place of keys.
    pub missing_rows: Vec<String>,
    pub extra_rows: Vec<String>,
    /// These columns differ. They are plain text, so that `a` and `A` of a case-sensitive source are both listed.
    pub columns: BTreeSet<String>,
    /// This says why a run would keep the extra rows.
    pub deletes_held: Option<String>,
    pub notes: Vec<String>,
    #[serde(flatten, serialize_with = "with_code")]
    pub error: Option<Message>,
}

pub async fn verify(job: &Job, only: &[Pattern]) -> Result<Verification> {
    let servers = Servers::new(job);
    let pause = Pause::new(job, &servers.home);
    pause.wait_until_over(pending()).await?;
    let verify = async |job: &Job, servers: &Servers| {
        pause.ended().await;
        let survey = retrying(job.limits.retries, "verify", || Survey::take(job, servers, only)).await?;
        let verifier =
            Verifier { servers, survey: &survey, pause: &pause, place: Place::of(job), retries: job.limits.retries };
        let verified = stream::iter(&survey.plan.tables)
            .map(|table| Activity::begin("verify").on_table(&table.name).during(verifier.table(table)))
            .buffered(job.limits.workers);
        Ok(verified.collect::<Vec<_>>().await.into())
    };
    tokio::select! {
        verified = each_database(job, &servers, verify) => verified,
        error = pause.watch(pending) => Err(error),
    }
}

struct Verifier<'a> {
    servers: &'a Servers,
    survey: &'a Survey,
    pause: &'a Pause,
    place: Place,
    retries: usize,
}

impl Verifier<'_> {
    async fn table(&self, table: &Planned) -> TableVerification {
        let result = match &table.standing {
            Standing::SwitchedOff => Ok(TableVerification { status: Status::Skipped, ..Default::default() }),
            Standing::Refused(why) | Standing::Gone(why) => Err(why.clone().into()),
            Standing::Runnable(plan) => match self.attempt(table, plan, &plan.destination.mapping).await {
                Err(error) if Recovery::of(&error) == Recovery::ReadTextAsBytes => {
                    self.attempt(table, plan, &with_text_as_bytes(plan.mapping()).into()).await
                }
                result => result,
            },
        };
        let failed = |error| TableVerification {
            status: Status::Failed,
            error: Some(Message::of(&error, &self.place.table(&table.name))),
            ..Default::default()
        };
        let mode = table.plan().map(|plan| plan.mode.name());
        TableVerification { name: table.name.to_string(), mode, ..result.unwrap_or_else(failed) }
    }

    async fn attempt(
        &self,
        table: &Planned,
        plan: &TablePlan,
        mapping: &Arc<TableMapping>,
    ) -> Result<TableVerification> {
        ensure!(plan.target.is_some(), problem::run::no_target_yet(&table.target));
        let has_no_fills = || self.survey.known_state(table, plan).is_none_or(|state| state.fills().is_empty());
        ensure!(plan.changes.is_empty() && has_no_fills(), problem::run::target_is_behind());

        let source = self.servers.reader(Side::Source, plan, mapping);
        let target = self.servers.reader(Side::Target, plan, mapping);
        let compare = || async {
            self.pause.ended().await;
            check_keys(self.servers, plan, &[Side::Source, Side::Target]).await?;
            if plan.is_keyed() {
                self.by_key(table, plan, &source, &target).await
            } else {
                without_key(&source, &target, &self.place.table(&table.name)).await
            }
        };
        retrying(self.retries, &table.name, compare).await
    }

    async fn by_key(
        &self,
        table: &Planned,
        plan: &TablePlan,
        source: &Reader,
        target: &Reader,
    ) -> Result<TableVerification> {
        let state = self.survey.known_state(table, plan).unwrap_or_default();
        let window = match state.watermark() {
            Some(watermark) if state.is_loaded() => plan.bounds(watermark, &self.survey.clock),
            _ => None,
        };
        let tagged_by_age = window.as_ref().map(|window| window.ages()).unwrap_or_default();
        let KeyedDifferences { mut found, changed_since_last_run } =
            self.compare_by_key(plan, source, target, &tagged_by_age).await?;

        let place = self.place.table(&table.name);
        let behind = found.missing + found.different;
        found.status = Status::ok_if(behind == 0 && (found.extra == 0 || !plan.destination.follows_deletes()));
        found.deletes_held = why_extra_rows_stay(plan, &state, &found, &place);
        if window.is_some() {
            let damage = behind - changed_since_last_run;
            found.lag = Some(changed_since_last_run);
            found.damage = Some(damage);
            if damage > 0 {
                found.notes.push(problem::notes::damage(damage).wording(&place).line());
            }
        }
        Ok(found)
    }

    async fn compare_by_key(
        &self,
        plan: &TablePlan,
        source: &Reader,
        target: &Reader,
        tagged_by_age: &Selection,
    ) -> Result<KeyedDifferences> {
        let compare_after = |key| {
            let range = KeyRange::after(key);
            Comparison::tagged(
                source.clone(),
                target.clone(),
                Depth::Values,
                range,
                TableSize::Any,
                tagged_by_age.clone(),
            )
        };
        let mut differences = KeyedDifferences::default();
        let mut comparison = compare_after(None);
        while let Some(chunk) = comparison.next(None).await? {
            differences.add(&chunk, plan, &source.mapping);
            if self.pause.holds()
                && let End::At(key) = chunk.end
            {
                // Dropping the comparison ends its read, so that the source is left alone during the pause.
                drop(comparison);
                self.pause.ended().await;
                comparison = compare_after(Some(key));
            }
        }
        Ok(differences)
    }
}

/// What the compare of a table with a key has found so far.
#[derive(Default)]
struct KeyedDifferences {
    found: TableVerification,
    /// This counts the missing and different rows that lie in the window, and have a new stamp or rowversion.
    changed_since_last_run: u64,
}

impl KeyedDifferences {
    fn add(&mut self, chunk: &Chunk, plan: &TablePlan, mapping: &TableMapping) {
        let found = &mut self.found;
        found.read += chunk.compared;
        for key in &chunk.extra {
            found.extra += 1;
            keep_as_example(&mut found.extra_keys, Key::whole(key));
        }
        for change in &chunk.changes {
            if change.age == Age::InWindow && plan.has_new_stamp(change.columns.as_deref()) {
                self.changed_since_last_run += 1;
            }
            let key = mapping.key_of(&change.row);
            if let Some(differing) = &change.columns {
                found.different += 1;
                keep_as_example(&mut found.different_keys, key);
                found.columns.extend(differing.iter().map(|&c| mapping.columns[c].source.name.to_string()));
            } else {
                found.missing += 1;
                keep_as_example(&mut found.missing_keys, key);
            }
        }
    }
}

fn keep_as_example(examples: &mut Vec<String>, key: Key) {
    if examples.len() < SHOWN_KEYS {
        examples.push(key.to_string());
    }
}

/// Returns `None` if there are no extra rows, or if a run would delete them.
fn why_extra_rows_stay(plan: &TablePlan, state: &State, found: &TableVerification, place: &Place) -> Option<String> {
    if found.extra == 0 {
        return None;
    }
    if !plan.destination.follows_deletes() {
        return Some("deletes = \"keep\"".to_owned());
    }
    let target_rows = found.read + found.extra - found.missing;
    let rows_before = state.baseline().rows_before_deletes.unwrap_or(target_rows);
    let refusal = plan.delete_rules(state.is_inherited()).refusal(found.extra, rows_before)?;
    Some(refusal.message(place).text)
}

/// Without a key no row has a counterpart, so one that was updated is both missing and extra.
async fn without_key(source: &Reader, target: &Reader, place: &Place) -> Result<TableVerification> {
    let found = compare_bags(source, target, SHOWN_KEYS).await?;
    let is_equal = found.missing + found.extra == 0;
    let note = "so many rows differ that only some were listed, and the true numbers are higher";
    Ok(TableVerification {
        status: Status::ok_if(is_equal),
        read: found.rows,
        missing: found.missing,
        extra: found.extra,
        missing_rows: found.missing_rows.iter().map(row_as_text).collect(),
        extra_rows: found.extra_rows.iter().map(row_as_text).collect(),
        notes: if found.is_exact { Vec::new() } else { vec![note.to_owned()] },
        error: (!is_equal).then(|| problem::run::rows_differ().message(place)),
        ..Default::default()
    })
}

/// Writes a row on one line, with the start of each value.
fn row_as_text(row: &Row) -> String {
    let values: Vec<_> = row.iter().map(|value| shortened(Literal::from(value).to_string())).collect();
    format!("({})", values.join(", "))
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(SHOWN_LETTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
