//! Takes the names of what is forgotten out of stored messages.

use std::cmp::Reverse;

use itertools::Itertools;

const PLACEHOLDER: &str = "(forgotten)";

pub struct Redaction {
    /// The longest name comes first, so that `Shop` is not found in `Shop-EU`.
    names: Vec<Name>,
}

struct Name {
    text: String,
    /// A name that is not forgotten is listed because it contains one that is, and has to stay whole.
    is_forgotten: bool,
}

impl Redaction {
    pub fn new(forgotten: Vec<String>, kept: Vec<String>) -> Self {
        let contains_forgotten =
            |name: &String| forgotten.iter().any(|gone| name.to_lowercase().contains(&gone.to_lowercase()));
        let kept = kept.into_iter().unique().filter(contains_forgotten);
        let mut names = forgotten.iter().map(|text| Name { text: text.clone(), is_forgotten: true }).collect_vec();
        names.extend(kept.map(|text| Name { text, is_forgotten: false }));
        names.retain(|name| !name.text.is_empty());
        names.sort_by_key(|name| Reverse(name.text.len()));
        Self { names }
    }

    /// Lists the names that are forgotten.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter(|name| name.is_forgotten).map(|name| name.text.as_str())
    }

    pub fn hides(&self, name: &str) -> bool {
        self.names().any(|gone| rest_after(name, gone) == Some(""))
    }

    /// Returns the text without the names, or `None` if it has none of them as a word of its own.
    pub fn of(&self, text: &str) -> Option<String> {
        let mut redacted = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let before = &text[..text.len() - rest.len()];
            let found = if before.ends_with(is_in_word) { None } else { self.name_at_start(rest) };
            match found {
                Some((name, after)) => {
                    redacted += if name.is_forgotten { PLACEHOLDER } else { &rest[..rest.len() - after.len()] };
                    rest = after;
                }
                None => {
                    redacted.push(first);
                    rest = &rest[first.len_utf8()..];
                }
            }
        }
        (redacted != text).then_some(redacted)
    }

    /// Returns the longest name with which the text begins and after which the word ends, and the text that follows.
    fn name_at_start<'a>(&self, text: &'a str) -> Option<(&Name, &'a str)> {
        let mut found = self.names.iter().filter_map(|name| Some((name, rest_after(text, &name.text)?)));
        found.find(|(_, after)| !after.starts_with(is_in_word))
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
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
