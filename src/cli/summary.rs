//! Sums up the tables of many databases, so that a thousand fit on a screen. The JSON has each.

use std::collections::HashMap;

use itertools::Itertools;

use crate::{job::DATABASE, report::Line};

const SHOWN_NAMES: usize = 3;
const SHOWN_MESSAGES: usize = 20;

/// Groups items by a key, in the order in which each key first comes.
pub fn grouped<T, K: std::hash::Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<T>>::new();
    let mut places = HashMap::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// Returns each table with its namesakes in the other databases.
pub fn by_table<T: Line>(tables: &[T]) -> Vec<Vec<&T>> {
    grouped(tables.iter().enumerate(), |(i, table)| (table.name(), table.database().is_none().then_some(*i)))
        .into_iter()
        .map(|group| group.into_iter().map(|(_, table)| table).collect())
        .collect()
}

/// Gives the word of all, or else how many have each.
pub fn tally(words: impl Iterator<Item = String>) -> String {
    match grouped(words, String::clone).as_slice() {
        [same] => same[0].clone(),
        groups => groups
            .iter()
            .sorted_by_key(|group| usize::MAX - group.len())
            .map(|group| format!("{} {}", group.len(), group[0]))
            .join(", "),
    }
}

/// Continues a count of tables.
pub fn in_databases<T: Line>(tables: &[T]) -> String {
    match tables.iter().filter_map(Line::database).unique().count() {
        0 => String::new(),
        1 => " in 1 database".to_owned(),
        n => format!(" in {n} databases"),
    }
}

pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = names.unique().collect_vec();
    match names.len() {
        ..=SHOWN_NAMES => names.join(", "),
        all => format!("{} and {} more", names[..SHOWN_NAMES].join(", "), all - SHOWN_NAMES),
    }
}

/// Names the databases of messages that differ only in the database's name. The first one's is shown as it is, so that
/// its command can be pasted.
pub fn first_and_likewise<'a>(databases: impl Iterator<Item = &'a str>) -> String {
    let mut databases = databases.unique();
    let first = databases.next().unwrap_or_default();
    match some_of(databases) {
        others if others.is_empty() => first.to_owned(),
        others => format!("{first} (and likewise in {others})"),
    }
}

/// Puts `{database}` where a text has its database's name as a word.
pub fn general(text: &str, database: Option<&str>) -> String {
    let Some(name) = database else { return text.to_owned() };
    let is_in_word = |c: Option<char>| c.is_some_and(|c| c.is_alphanumeric() || c == '_');
    let mut general = String::new();
    let mut done = 0;
    for (at, _) in text.match_indices(name) {
        if !is_in_word(text[..at].chars().next_back()) && !is_in_word(text[at + name.len()..].chars().next()) {
            general.extend([&text[done..at], DATABASE]);
            done = at + name.len();
        }
    }
    general + &text[done..]
}

/// Writes each message after its table. Where there are databases, each distinct one comes once.
pub fn messages<'a, T: Line + 'a>(said: impl Iterator<Item = (&'a T, String)>) -> Vec<String> {
    let said = said.collect_vec();
    if said.iter().all(|(table, _)| table.database().is_none()) {
        return said.iter().map(|(table, message)| format!("{}: {message}", table.name())).collect();
    }
    let alike = grouped(said, |(table, message)| general(message, table.database()));
    let line = |group: &Vec<(&T, String)>| {
        let tables = || group.iter().map(|(table, _)| table);
        let message = &group[0].1;
        let is_the_same = group.iter().all(|(_, other)| other == message);
        let databases = tables().filter_map(|t| t.database());
        let databases = if is_the_same { some_of(databases) } else { first_and_likewise(databases) };
        format!("{} in {databases}: {message}", some_of(tables().map(|t| t.name())))
    };
    let more = alike.len().checked_sub(SHOWN_MESSAGES).filter(|&more| more > 0);
    alike
        .iter()
        .take(SHOWN_MESSAGES)
        .map(line)
        .chain(more.map(|more| format!("and {more} more, which --json shows")))
        .collect()
}

pub fn errors<'a, T: Line + 'a>(tables: impl IntoIterator<Item = &'a T>) -> Vec<String> {
    messages(tables.into_iter().flat_map(|table| {
        table.error().into_iter().flat_map(|error| error.text.lines()).map(move |line| (table, line.to_owned()))
    }))
}

pub fn notes<'a, T: Line + 'a>(tables: &'a [T], of: impl Fn(&'a T) -> &'a Vec<String>) -> String {
    let said = tables.iter().flat_map(|table| of(table).iter().map(move |note| (table, note.clone())));
    messages(said).iter().map(|note| format!("note: {note}\n")).collect()
}
