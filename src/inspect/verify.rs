//! `stagecopy verify`: compares every row.

use std::{collections::BTreeSet, future::pending, sync::Arc};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::{
    compare::{Comparison, Depth, End, TableSize, compare_bags},
    job::{Job, Mode, Pattern},
    plan::{Age, Planned, Standing, TablePlan},
    problem::{self, Message, Place, with_code},
    report::{Listing, Status, is_a_line},
    server::{Activity, Pause, Recovery, retrying},
    shape::with_text_as_bytes,
    sql::{Key, KeyRange, Literal, Row, Side, TableMapping},
    survey::{Servers, Survey, check_keys, each_database},
    transfer::Reader,
};

const SHOWN_KEYS: usize = 5;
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
    /// Of the missing and different rows: those that changed since the last run, and those that
    /// it should have copied. `None` in a mode that cannot tell.
    pub lag: Option<u64>,
    pub damage: Option<u64>,
    pub missing_keys: Vec<String>,
    pub extra_keys: Vec<String>,
    pub different_keys: Vec<String>,
    /// A table with no key has these instead.
    pub missing_rows: Vec<String>,
    pub extra_rows: Vec<String>,
    /// These are plain text, so that `a` and `A` of a case-sensitive source are both listed.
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
    pause.sit_out(pending()).await?;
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
        ensure!(
            plan.changes.is_empty()
                && self.survey.known_state(table, plan).is_none_or(|state| state.fills().is_empty()),
            problem::run::target_is_behind()
        );

        let [source, target] = [Side::Source, Side::Target].map(|side| self.servers.reader(side, plan, mapping));
        let compare = || async {
            self.pause.ended().await;
            check_keys(self.servers, plan, &[Side::Source, Side::Target]).await?;
            if plan.is_keyed() {
                self.by_key(table, plan, &source, &target).await
            } else {
                as_bags(&source, &target, &self.place.table(&table.name)).await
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
        let window = state
            .watermark()
            .filter(|_| state.is_loaded())
            .and_then(|watermark| plan.bounds(watermark, &self.survey.clock));
        let rows = window.as_ref().map(|window| window.ages()).unwrap_or_default();
        let from = |after| {
            Comparison::tagged(
                source.clone(),
                target.clone(),
                Depth::Values,
                KeyRange::after(after),
                TableSize::Any,
                rows.clone(),
            )
        };
        let mut comparison = from(None);

        let mut found = TableVerification::default();
        let mut lag = 0;
        let tally = |count: &mut u64, keys: &mut Vec<String>, key: Key| {
            *count += 1;
            keys.extend((keys.len() < SHOWN_KEYS).then(|| key.to_string()));
        };
        while let Some(differences) = comparison.next(None).await? {
            found.read += differences.compared;
            for key in &differences.extra {
                tally(&mut found.extra, &mut found.extra_keys, Key::whole(key));
            }
            for change in &differences.changes {
                lag += u64::from(change.age == Age::InWindow && plan.marks_change(change.columns.as_deref()));
                let key = source.mapping.key_of(&change.row);
                match &change.columns {
                    None => tally(&mut found.missing, &mut found.missing_keys, key),
                    Some(_) => tally(&mut found.different, &mut found.different_keys, key),
                }
                found.columns.extend(
                    change.columns.iter().flatten().map(|&c| source.mapping.columns[c].source.name.to_string()),
                );
            }
            // The read that is under way ends with the comparison.
            if let (true, End::At(key)) = (self.pause.holds(), differences.end) {
                drop(comparison);
                self.pause.ended().await;
                comparison = from(Some(key));
            }
        }
        let behind = found.missing + found.different;
        let status = Status::ok_if(behind == 0 && (found.extra == 0 || !plan.destination.follows_deletes()));
        let (lag, damage) = window.map(|_| (lag, behind - lag)).unzip();
        let rows_before = state.baseline().rows_before_deletes.unwrap_or(found.read + found.extra - found.missing);
        let place = self.place.table(&table.name);
        let deletes_held = match plan.destination.follows_deletes() {
            _ if found.extra == 0 => None,
            true => plan
                .delete_rules(state.is_inherited())
                .refusal(found.extra, rows_before)
                .map(|why| why.message(&place).text),
            false => Some("deletes = \"keep\"".to_owned()),
        };
        let notes = damage.filter(|&rows| rows > 0).map(|rows| problem::notes::damage(rows).wording(&place).line());
        Ok(TableVerification { status, deletes_held, notes: Vec::from_iter(notes), lag, damage, ..found })
    }
}

/// Without a key no row has a counterpart, so one that was updated is both missing and extra.
async fn as_bags(source: &Reader, target: &Reader, place: &Place) -> Result<TableVerification> {
    let found = compare_bags(source, target, SHOWN_KEYS).await?;
    let is_equal = found.missing + found.extra == 0;
    let note = "so many rows differ that only some were listed, and the true numbers are higher";
    Ok(TableVerification {
        status: Status::ok_if(is_equal),
        read: found.rows,
        missing: found.missing,
        extra: found.extra,
        missing_rows: found.missing_rows.iter().map(shown).collect(),
        extra_rows: found.extra_rows.iter().map(shown).collect(),
        notes: Vec::from_iter((!found.is_exact).then(|| note.to_owned())),
        error: (!is_equal).then(|| problem::run::rows_differ().message(place)),
        ..Default::default()
    })
}

/// Writes a row on one line, with the start of each value.
fn shown(row: &Row) -> String {
    let start = |value| {
        let text = Literal::from(value).to_string();
        text.char_indices().nth(SHOWN_LETTERS).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
    };
    format!("({})", row.iter().map(start).collect::<Vec<_>>().join(", "))
}
