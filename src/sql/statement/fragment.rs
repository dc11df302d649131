//! Pieces of SQL that others have written and that go into our statements: a user's conditions and expressions, and the
//! filters of indexes.

use itertools::Itertools;
use serde::Deserialize;
use sqlparser::{
    dialect::MsSqlDialect,
    keywords::Keyword,
    tokenizer::{Token, Tokenizer},
};

use super::query::first_write;
use crate::sql::model::{ColumnName, quote};

/// A user's `where`. It stays within the brackets that we put around it, so it can only be a condition.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Condition(pub String);

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        harmless(text, "`where`", "condition").map(Self)
    }
}

/// A user's `pause_when`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct PauseCondition(String);

impl TryFrom<String> for PauseCondition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        harmless(text, "`pause_when`", "condition").map(Self)
    }
}

impl PauseCondition {
    pub fn query(&self) -> String {
        // The line break ends a trailing comment in the user's text.
        format!("SELECT CASE WHEN ({}\n) THEN 1 ELSE 0 END", self.0)
    }
}

/// One of a user's `expressions`. Like a [`Condition`], it cannot leave its brackets.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Expression(pub String);

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        harmless(text, "an expression", "value").map(Self)
    }
}

/// Returns the text of a setting if it neither writes nor leaves its brackets. `wanted` says, for the message, what the
/// setting should hold.
fn harmless(text: String, setting: &str, wanted: &str) -> Result<String, String> {
    let bad = |why| format!("{setting} {why}; give one {wanted}, and no statement, since the source is only read");
    stays_in_brackets(&text).map_err(bad)?;
    Ok(text)
}

fn stays_in_brackets(text: &str) -> Result<(), String> {
    // A lone carriage return may or may not end a comment, so both readings have to be harmless.
    for reading in [text.to_owned(), text.replace('\r', "\n")] {
        let tokens = Tokenizer::new(&MsSqlDialect {}, &reading).tokenize_with_location();
        let tokens = tokens.map_err(|_| "leaves a quote or a comment open")?;
        if let Some(word) = first_write(&tokens) {
            return Err(format!("holds {word}"));
        }
        let depth = tokens.iter().try_fold(0_u32, |depth, token| match token.token {
            Token::LParen => Some(depth + 1),
            Token::RParen => depth.checked_sub(1),
            _ => Some(depth),
        });
        if depth != Some(0) {
            return Err("has brackets that do not pair up".to_owned());
        }
    }
    Ok(())
}

/// Renames the columns in an index's filter. Returns `None` if `rename` has no name for one of them.
pub fn map_columns_in_filter(filter: &str, rename: impl Fn(&ColumnName) -> Option<ColumnName>) -> Option<String> {
    let tokens = Tokenizer::new(&MsSqlDialect {}, filter).with_unescape(false).tokenize().ok()?;
    // The server prints every column in brackets, but also the type in `CONVERT([int], ...)`, which must not be
    // renamed.
    let words = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    let types = words.tuple_windows().filter_map(|(function, _bracket, ty)| {
        matches!(function, Token::Word(word) if word.keyword == Keyword::CONVERT).then_some(ty)
    });
    let types = types.collect_vec();
    // A column may be spelt like a type, so a token is known by its address.
    let is_type = |token: &Token| types.iter().any(|&ty| std::ptr::eq(ty, token));
    let print = |token: &Token| match token {
        Token::Word(word) if word.quote_style == Some('[') && !is_type(token) => {
            rename(&word.value.replace("]]", "]").into()).map(|name| quote(&name))
        }
        // The library would print X'01', which is not T-SQL.
        Token::HexStringLiteral(digits) => Some(format!("0x{digits}")),
        other => Some(other.to_string()),
    };
    tokens.iter().map(print).collect()
}

/// Says whether a condition or an expression reads other rows than its own.
pub fn has_subquery(text: &str) -> bool {
    let is_select = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::SELECT);
    Tokenizer::new(&MsSqlDialect {}, text).tokenize().is_ok_and(|tokens| tokens.iter().any(is_select))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_cannot_leave_its_brackets() {
        for text in ["A = ')' -- (", "[a)] IN (SELECT 1 /* ) /* ) */ ) */)", "Note LIKE '%delete%'"] {
            assert!(Condition::try_from(text.to_owned()).is_ok(), "{text}");
        }
        for text in
            ["1 = 1)) AS t EXEC Purge SELECT 1 WHERE ((1 = 1", "1 = 1 --\r)) AS t EXEC Purge --", "1 = 1 /*", "A = 'x"]
        {
            assert!(Condition::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_filter_keeps_the_spelling_of_its_constants() {
        let filter = "([a]=0x01 AND [b]<>N'it''s' AND [c]>(-1.5) AND [d]='x' AND [e]=0x)";
        assert_eq!(map_columns_in_filter(filter, |name| Some(name.to_owned())).unwrap(), filter);
    }
}
