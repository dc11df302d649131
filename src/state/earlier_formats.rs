//! Reads a state of format 1 or 2. Every cursor and every pending delete carries over.

use serde::Deserialize;

use super::{
    AppendMarks, Baseline, DeleteSet, GoneKeys, Layout, State, Sweep, Time, Watermark, Window,
    deletes::{Finder, PendingDeletes},
    lifecycle::{ChangeCursor, Life},
    pass::{Pass, Passes},
};
use crate::sql::{Key, KeyRange};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct EarlierState {
    #[serde(flatten)]
    layout: Layout,
    inherited: bool,
    position: Option<Watermark>,
    load: Vec<KeyRange>,
    window: Option<Window>,
    compare: Option<Round>,
    audit: Option<Round>,
    key_check: Option<Round>,
    purge: Option<Purge>,
    gained: u64,
    keys_checked: Option<Time>,
    rows: u64,
    rows_before_deletes: Option<u64>,
    append: AppendMarks,
}

#[derive(Deserialize)]
struct Purge {
    range: KeyRange,
    rows: u64,
}

#[derive(Deserialize)]
struct Round {
    after: Option<Key>,
    round_began: Time,
    compared: u64,
}

/// Returns the pass of a round that is under way.
fn pass(round: Option<Round>) -> Option<Pass> {
    let Round { after, round_began, compared } = round.filter(|round| round.after.is_some())?;
    Some(Pass { began: round_began, rest: KeyRange::after(after), compared, is_outdated: false })
}

impl From<EarlierState> for State {
    fn from(old: EarlierState) -> Self {
        let baseline = Baseline { gained: old.gained, rows_before_deletes: old.rows_before_deletes };
        let found = old.purge.zip(old.position).map(|(Purge { range, rows }, Watermark { end, .. })| DeleteSet {
            finder: Finder::Sweep(Sweep::Keys),
            pass_began: end,
            at: end,
            holds_at: None,
            range,
            finds: GoneKeys::counted(rows),
            is_all: false,
        });
        let changes = old.position.map(|watermark| ChangeCursor {
            watermark,
            window: old.window,
            append: old.append,
            last_rows: 0,
        });
        let life = match changes {
            None => Life::Empty,
            Some(changes) if !old.load.is_empty() => Life::Loading { changes, rest: old.load },
            Some(changes) if old.compare.is_some() => {
                Life::Comparing { changes, compare: Passes::owed_with(pass(old.compare)) }
            }
            Some(changes) => {
                let audit = Passes::new(old.audit.as_ref().map(|round| round.round_began), pass(old.audit));
                let round_began = old.key_check.as_ref().map(|round| round.round_began);
                let checked_to = old.keys_checked.map(|checked| round_began.unwrap_or(checked));
                let mut keys = Passes::new(checked_to, pass(old.key_check));
                if old.keys_checked.is_none() {
                    keys.owe();
                }
                Life::Following { changes, keys, audit }
            }
        };
        let deletes = PendingDeletes { sets: Vec::from_iter(found), were_refused: false, baseline };
        Self { layout: old.layout, life, deletes, inherited: old.inherited, rows: old.rows, ..Self::default() }
    }
}
