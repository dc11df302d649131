//! Sums up the tables of many databases, so that a thousand fit on a screen. The JSON lists every table.

use std::{cmp::Reverse, collections::HashMap};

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
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(item);
    }
    groups
}

/// Groups each table with its namesakes, which are the tables of the same name in the other databases.
pub fn by_table<T: Line>(tables: &[T]) -> Vec<Vec<&T>> {
    let groups = grouped(tables.iter().enumerate(), |&(position, table)| {
        // A table without a database has no namesakes. Its position keeps it in a group of its own.
        let own_position = if table.database().is_none() { Some(position) } else { None };
        (table.name(), own_position)
    });
    groups.into_iter().map(|group| group.into_iter().map(|(_, table)| table).collect()).collect()
}

/// Returns the word if all are the same. Otherwise it counts each, the commonest first, as in "7 ok, 1 failed".
pub fn tally(words: impl Iterator<Item = String>) -> String {
    match grouped(words, String::clone).as_slice() {
        [same] => same[0].clone(),
        groups => groups
            .iter()
            .sorted_by_key(|group| Reverse(group.len()))
            .map(|group| format!("{} {}", group.len(), group[0]))
            .join(", "),
    }
}

/// Returns the words that follow a count of tables, as in " in 3 databases". A job with one source has none.
pub fn in_databases<T: Line>(tables: &[T]) -> String {
    match tables.iter().filter_map(Line::database).unique().count() {
        0 => String::new(),
        1 => " in 1 database".to_owned(),
        n => format!(" in {n} databases"),
    }
}

/// Lists the first few names and counts the rest, as in "a, b, c and 5 more".
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = names.unique().collect_vec();
    match names.len() {
        ..=SHOWN_NAMES => names.join(", "),
        all => format!("{} and {} more", names[..SHOWN_NAMES].join(", "), all - SHOWN_NAMES),
    }
}

/// Names the databases of messages that differ only in the database's name. The first database stands apart, since its
/// message is the one that is shown, with a command that can be pasted.
pub fn first_and_likewise<'a>(databases: impl Iterator<Item = &'a str>) -> String {
    let mut databases = databases.unique();
    let first = databases.next().unwrap_or_default();
    let others = some_of(databases);
    if others.is_empty() { first.to_owned() } else { format!("{first} (and likewise in {others})") }
}

/// Puts `{database}` where a text has its database's name as a word.
pub fn with_placeholder(text: &str, database: Option<&str>) -> String {
    let Some(name) = database else { return text.to_owned() };
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut replaced = String::new();
    let mut copied_to = 0;
    for (start, _) in text.match_indices(name) {
        let end = start + name.len();
        if !text[..start].ends_with(is_in_word) && !text[end..].starts_with(is_in_word) {
            replaced.push_str(&text[copied_to..start]);
            replaced.push_str(DATABASE);
            copied_to = end;
        }
    }
    replaced + &text[copied_to..]
}

/// Writes each message after the name of its table. In a job with `databases`, messages that differ only in the
/// database's name share one line.
pub fn messages<T: Line>(messages: Vec<(&T, String)>) -> Vec<String> {
    if messages.iter().all(|(table, _)| table.database().is_none()) {
        return messages.iter().map(|(table, message)| format!("{}: {message}", table.name())).collect();
    }
    let groups = grouped(messages, |(table, message)| with_placeholder(message, table.database()));
    let mut lines = groups.iter().take(SHOWN_MESSAGES).map(|alike| shared_line(alike)).collect_vec();
    if groups.len() > SHOWN_MESSAGES {
        lines.push(format!("and {} more, which --json shows", groups.len() - SHOWN_MESSAGES));
    }
    lines
}

fn shared_line<T: Line>(alike: &[(&T, String)]) -> String {
    let (_, message) = &alike[0];
    let are_identical = alike.iter().all(|(_, other)| other == message);
    let tables = some_of(alike.iter().map(|(table, _)| table.name()));
    let databases = alike.iter().filter_map(|(table, _)| table.database());
    let databases = if are_identical { some_of(databases) } else { first_and_likewise(databases) };
    format!("{tables} in {databases}: {message}")
}

/// Returns a line for each problem of these tables.
pub fn errors<'a, T: Line + 'a>(tables: impl IntoIterator<Item = &'a T>) -> Vec<String> {
    let mut problems = Vec::new();
    for table in tables {
        if let Some(error) = table.error() {
            problems.extend(error.text.lines().map(|line| (table, line.to_owned())));
        }
    }
    messages(problems)
}

pub fn notes<'a, T: Line + 'a>(tables: &'a [T], notes_of: impl Fn(&'a T) -> &'a Vec<String>) -> String {
    let notes = tables.iter().flat_map(|table| notes_of(table).iter().map(move |note| (table, note.clone())));
    messages(notes.collect()).iter().map(|note| format!("note: {note}\n")).collect()
}
