//! Reads a stored state, which anyone may have edited.

use chrono::Datelike;
use serde_json::Value;

use super::{State, Sweep, Time, earlier_formats::EarlierState};
use crate::problem::{self, Problem};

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
        let watermarks = || self.watermark().into_iter().chain(self.window().map(|window| &window.leads_to));
        let mut offsets = watermarks().flat_map(|w| [w.offset, w.earlier_offset.map_or(0, |(offset, _)| offset)]);
        let sweeps = [Sweep::Keys, Sweep::Audit].into_iter().filter_map(|sweep| self.passes(sweep));
        let sweeps = sweeps.flat_map(|passes| passes.pass.iter().map(|pass| pass.began).chain(passes.done_to));
        let mut dates = watermarks().flat_map(|w| [w.end, w.safe]).chain(sweeps);
        dates.all(|at| (1..=9999).contains(&at.year())) && offsets.all(|offset| offset.unsigned_abs() < 86_400)
    }

    /// Says whether every stored key has this many columns.
    pub fn has_keys_of(&self, columns: usize) -> bool {
        let append = self.append_marks();
        let sets = self.pending_deletes();
        let sweeps = [Sweep::Keys, Sweep::Audit].into_iter().filter_map(|sweep| Some(self.cursor(sweep)?.0));
        let ranges = self.load_ranges().iter().chain(sets.iter().map(|set| &set.range)).chain(sweeps);
        let window = self.window().into_iter().flat_map(|window| [&window.last_key, &window.after]);
        let bounds = ranges.flat_map(|range| [&range.after, &range.through]).chain(window);
        let keys = bounds.chain([&append.highest, &append.settled]).flatten();
        let listed = sets.iter().flat_map(|set| &set.finds.keys).chain(append.settling.iter().map(|(key, _)| key));
        // The cursor of a table with no key is a value of the one column along which it is cut.
        keys.chain(listed).all(|key| key.0.len() == columns.max(1))
    }
}
