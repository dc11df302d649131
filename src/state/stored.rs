//! Reads a stored state, which anyone may have edited.

use chrono::Datelike;
use serde_json::Value;

use super::{State, Sweep, Time, earlier_formats::EarlierState};
use crate::{
    problem::{self, Problem},
    sql::{Key, KeyRange},
};

const SECONDS_IN_A_DAY: u32 = 86_400;

impl State {
    /// Dates are checked here, so that no arithmetic on them can overflow later.
    pub fn parse(json: &str, current_to: Option<Time>) -> Result<Self, Problem> {
        let parsed = serde_json::from_str(json).and_then(|value: Value| match value.get("life") {
            Some(_) => serde_json::from_value(value),
            None => serde_json::from_value::<EarlierState>(value).map(Self::from),
        });
        let state = parsed.ok().filter(Self::has_sound_dates).ok_or_else(problem::control::state_damaged)?;
        Ok(Self { was_current_to: current_to, ..state })
    }

    fn has_sound_dates(&self) -> bool {
        let mut dates = Vec::new();
        let mut offsets = Vec::new();
        let of_window = self.window().map(|window| &window.leads_to);
        for watermark in self.watermark().into_iter().chain(of_window) {
            dates.extend([watermark.end, watermark.safe]);
            offsets.push(watermark.offset);
            offsets.extend(watermark.earlier_offset.map(|(offset, _)| offset));
        }
        for sweep in [Sweep::Keys, Sweep::Audit] {
            if let Some(passes) = self.passes(sweep) {
                dates.extend(passes.pass.as_ref().map(|pass| pass.began));
                dates.extend(passes.done_to);
            }
        }
        dates.iter().all(|at| (1..=9999).contains(&at.year()))
            && offsets.iter().all(|offset| offset.unsigned_abs() < SECONDS_IN_A_DAY)
    }

    /// Says whether every stored key has this many columns.
    pub fn has_keys_of(&self, columns: usize) -> bool {
        // The cursor of a table with no key is a value of the one column along which the table is cut into ranges.
        let fits = |key: &Key| key.0.len() == columns.max(1);
        let fits_if_set = |key: &Option<Key>| key.as_ref().is_none_or(fits);
        let range_fits = |range: &KeyRange| fits_if_set(&range.after) && fits_if_set(&range.through);
        let cursor_fits = |sweep| self.cursor(sweep).is_none_or(|(rest, _)| range_fits(rest));
        let append = self.append_marks();
        self.load_ranges().iter().all(range_fits)
            && self.pending_deletes().iter().all(|set| range_fits(&set.range) && set.finds.keys.iter().all(fits))
            && cursor_fits(Sweep::Keys)
            && cursor_fits(Sweep::Audit)
            && self.window().is_none_or(|window| fits_if_set(&window.last_key) && fits_if_set(&window.after))
            && fits_if_set(&append.highest)
            && fits_if_set(&append.settled)
            && append.settling.as_ref().is_none_or(|(key, _)| fits(key))
    }
}
