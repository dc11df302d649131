//! Takes the names of what is forgotten out of stored messages.

use std::cmp::Reverse;

use itertools::Itertools;

const PLACEHOLDER: &str = "(forgotten)";

pub struct Redaction {
    /// Each comes with whether it is forgotten. The longest comes first, so that `Shop` is not found in `Shop-EU`.
    names: Vec<(String, bool)>,
}

impl Redaction {
    pub fn new(forgotten: Vec<String>, kept: Vec<String>) -> Self {
        let holds_one = |name: &String| forgotten.iter().any(|gone| name.to_lowercase().contains(&gone.to_lowercase()));
        let kept = kept.into_iter().unique().filter(holds_one).map(|name| (name, false));
        let names = forgotten.iter().cloned().map(|name| (name, true)).chain(kept);
        Self {
            names: names.filter(|(name, _)| !name.is_empty()).sorted_by_key(|(name, _)| Reverse(name.len())).collect(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter(|(_, is_forgotten)| *is_forgotten).map(|(name, _)| name.as_str())
    }

    pub fn hides(&self, name: &str) -> bool {
        self.names().any(|gone| rest_after(name, gone) == Some(""))
    }

    /// Returns the text without the names, or `None` if it has none of them as a word of its own.
    pub fn of(&self, text: &str) -> Option<String> {
        let is_in_word = |letter: Option<char>| letter.is_some_and(|c| c.is_alphanumeric() || c == '_');
        let mut redacted = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let follows_a_letter = is_in_word(text[..text.len() - rest.len()].chars().next_back());
            let mut found =
                self.names.iter().filter_map(|(name, is_forgotten)| Some((rest_after(rest, name)?, *is_forgotten)));
            let word = if follows_a_letter { None } else { found.find(|(after, _)| !is_in_word(after.chars().next())) };
            let (after, is_forgotten) = word.unwrap_or((&rest[first.len_utf8()..], false));
            redacted += if is_forgotten { PLACEHOLDER } else { &rest[..rest.len() - after.len()] };
            rest = after;
        }
        (redacted != text).then_some(redacted)
    }
}

/// Returns what follows the name, if the text begins with it in any letter case.
fn rest_after<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut letters = text.chars();
    let is_next = |wanted: char| letters.next().is_some_and(|letter| letter.to_lowercase().eq(wanted.to_lowercase()));
    name.chars().all(is_next).then_some(letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forgotten_name_goes_and_every_other_stays() {
        let mut rng = fastrand::Rng::with_seed(30);
        let names = ["Shop", "Shop_1", "Shop_10", "Shop-EU", "Shop 1", "Süd", "dbo.Order", "dbo.Order Lines", "[a]"];
        for _ in 0..2000 {
            let (forgotten, kept): (Vec<_>, Vec<_>) = names.map(str::to_owned).into_iter().partition(|_| rng.bool());
            let mut text = String::new();
            let mut expected = String::new();
            for _ in 0..rng.usize(..6) {
                let name = names[rng.usize(..names.len())];
                let written = if rng.bool() { name.to_uppercase() } else { name.to_owned() };
                let between = [", ", "'", " of ", ".T: "][rng.usize(..4)];
                text += &format!("{written}{between}");
                expected += if forgotten.iter().any(|gone| gone == name) { PLACEHOLDER } else { &written };
                expected += between;
            }
            assert_eq!(Redaction::new(forgotten, kept).of(&text), (expected != text).then_some(expected), "{text}");
        }
    }
}
