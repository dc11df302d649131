//! A user's SQL, taken apart just enough to see that it only reads, and to cast its columns.

use std::collections::HashSet;

use itertools::Itertools;
use serde::Deserialize;
use sqlparser::{
    dialect::MsSqlDialect,
    keywords::Keyword,
    tokenizer::{Location, Token, TokenWithSpan, Tokenizer},
};

use crate::sql::model::{ColumnName, Side, TableMapping, quote, same_name};

#[derive(Debug, Clone)]
pub struct UserQuery {
    pub text: String,
    tokens: Vec<TokenWithSpan>,
}

impl UserQuery {
    /// Takes a script as SSMS saves it, with `USE` before the query and `GO` after either. `database` is the one that the
    /// connection opens.
    pub fn from_script(script: &str, database: &str) -> Result<Self, String> {
        let tokens = tokens_of(script)?;
        let is_word = |token: &TokenWithSpan, wanted: &str| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
        let is_go = |token: &TokenWithSpan| {
            let line = script.lines().nth(token.span.start.line as usize - 1).filter(|_| is_word(token, "GO"));
            line.is_some_and(|line| line.split("--").next().is_some_and(|line| line.trim().eq_ignore_ascii_case("GO")))
        };
        let words = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect_vec();
        let mut query = words.as_slice();
        loop {
            query = match query {
                [first, rest @ ..] if is_go(first) || first.token == Token::SemiColon => rest,
                [rest @ .., last] if is_go(last) => rest,
                [first, TokenWithSpan { token: Token::Word(name), .. }, rest @ ..] if is_word(first, "USE") => {
                    if !same_name(&name.value, database) {
                        return Err(format!(
                            "line {} of the query has USE {}, but the source's connection opens {database}; take that line \
                             out, or name its database in the connection string",
                            first.span.start.line, name.value
                        ));
                    }
                    rest
                }
                _ => break,
            };
        }
        // Within brackets, USE begins a hint, as in OPTION (USE HINT (...)).
        let mut depth = 0;
        for token in query {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            if is_go(token) || depth == 0 && is_word(token, "USE") {
                let line = token.span.start.line;
                let word = &token.token;
                return Err(format!(
                    "line {line} of the query has {word} in its middle; give one batch with one SELECT"
                ));
            }
        }
        match query.first().zip(query.last()) {
            Some((first, last)) => Self::new(&script[offset(script, first.span.start)..offset(script, last.span.end)]),
            None => Err("the query is empty; give a SELECT".to_owned()),
        }
    }

    fn new(text: &str) -> Result<Self, String> {
        let query = Self { text: text.to_owned(), tokens: tokens_of(text)? };
        match first_write(&query.tokens) {
            Some(word) => Err(format!(
                "the query holds {word}, and the source is only read; give a SELECT and no statement that writes"
            )),
            None => Ok(query),
        }
    }

    /// The query with the mapping's columns as their wire types. It runs as typed if all of its
    /// `width` columns are wanted as they are.
    pub fn carried(&self, mapping: &TableMapping, width: usize) -> Result<Self, String> {
        match mapping.columns.len() == width && mapping.columns.iter().all(|c| c.reads_as_is(Side::Source)) {
            true => Ok(self.clone()),
            false => Self::new(&self.wrapped(&mapping.select_list(Side::Source))?),
        }
    }

    /// Keeps the last `SELECT` to so many cores, unless it has a `MAXDOP` of its own.
    pub fn with_max_dop(&self, cores: usize) -> String {
        let has_own = self
            .tokens
            .iter()
            .any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case("MAXDOP")));
        let text = &self.text;
        let select = self.last_select().filter(|_| cores > 0 && !has_own);
        match select.map(|select| (select.end, select.option.and_then(|at| Some(at + text[at..].find('(')? + 1)))) {
            None => text.clone(),
            Some((_, Some(hints))) => format!("{}MAXDOP {cores}, {}", &text[..hints], &text[hints..]),
            Some((end, None)) => format!("{}\nOPTION (MAXDOP {cores}){}", &text[..end], &text[end..]),
        }
    }

    /// Selects `columns` from the query as `t`. What a derived table cannot hold stays outside:
    /// earlier statements, `WITH`, `OPTION` and the closing `;`.
    fn wrapped(&self, columns: &str) -> Result<String, String> {
        let LastSelect { start, end, option, is_sorted_only } =
            self.last_select().ok_or("it has no SELECT outside parentheses")?;
        let text = &self.text;
        let body_end = option.unwrap_or(end);
        // A derived table may only be sorted if it is limited too.
        let limit = if is_sorted_only { "OFFSET 0 ROWS FETCH NEXT 9223372036854775807 ROWS ONLY" } else { "" };
        Ok(format!(
            "{}SELECT {columns} FROM ({}\n{limit}) AS t {}",
            &text[..start],
            &text[start..body_end],
            &text[body_end..]
        ))
    }

    fn last_select(&self) -> Option<LastSelect> {
        let text = &self.text;
        let mut depth = 0;
        let mut start = None;
        let mut end = text.len();
        let mut option = None;
        let mut ordered = false;
        let mut limited = false;
        let mut compound = false;
        for token in &self.tokens {
            let at = || offset(text, token.span.start);
            match &token.token {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::SemiColon if start.is_some() => end = end.min(at()),
                Token::Word(word) if depth == 0 && word.quote_style.is_none() => match word.keyword {
                    Keyword::SELECT if start.is_none() || end < text.len() => {
                        (start, end, option) = (Some(at()), text.len(), None);
                        (ordered, limited, compound) = (false, false, false);
                    }
                    Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT => (compound, limited) = (true, false),
                    Keyword::ORDER => ordered = true,
                    Keyword::TOP if !compound => limited = true,
                    Keyword::OFFSET if ordered => limited = true,
                    Keyword::OPTION => option = Some(at()),
                    _ => {}
                },
                _ => {}
            }
        }
        Some(LastSelect { start: start?, end, option, is_sorted_only: ordered && !limited })
    }
}

fn tokens_of(query: &str) -> Result<Vec<TokenWithSpan>, String> {
    Tokenizer::new(&MsSqlDialect {}, query).tokenize_with_location().map_err(|e| format!("cannot read the query: {e}"))
}

/// These are places in the query's text.
struct LastSelect {
    start: usize,
    end: usize,
    option: Option<usize>,
    /// It has an `ORDER BY`, and neither `TOP` nor `OFFSET`.
    is_sorted_only: bool,
}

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

/// `wanted` says what the setting should hold.
fn harmless(text: String, setting: &str, wanted: &str) -> Result<String, String> {
    let bad = |why| format!("{setting} {why}; give one {wanted}, and no statement, since the source is only read");
    stays_in_brackets(&text).map_err(bad).map(|()| text)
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

/// These words are reserved, so none is a bare name. Writing to a table variable is harmless.
fn first_write(tokens: &[TokenWithSpan]) -> Option<String> {
    use Keyword::*;
    let words = tokens.iter().filter_map(|token| match &token.token {
        Token::Word(word) => Some(word),
        _ => None,
    });
    let words = words.collect_vec();
    let writes = |&i: &usize| {
        let object = words[i + 1..].iter().find(|word| !matches!(word.keyword, INTO | FROM));
        match (words[i].keyword, object) {
            (MERGE, Some(next)) if matches!(next.keyword, JOIN | UNION) => false,
            (INSERT | UPDATE | DELETE | MERGE | INTO, _) => !object.is_some_and(|name| name.value.starts_with('@')),
            (keyword, _) => matches!(keyword, TRUNCATE | CREATE | ALTER | DROP | GRANT | DENY | REVOKE),
        }
    };
    (0..words.len()).find(writes).map(|i| words[i].value.to_uppercase())
}

/// Gives the columns in an index's filter other names. Returns `None` if one has none.
pub fn map_columns_in_filter(filter: &str, rename: impl Fn(&ColumnName) -> Option<ColumnName>) -> Option<String> {
    let tokens = Tokenizer::new(&MsSqlDialect {}, filter).with_unescape(false).tokenize().ok()?;
    // The server prints every name in brackets, and a cast's type as well.
    let words = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    let types = words.tuple_windows().filter_map(|(function, _, ty)| {
        matches!(function, Token::Word(word) if word.keyword == Keyword::CONVERT).then_some(ty)
    });
    let types = types.collect_vec();
    let print = |token: &Token| match token {
        Token::Word(word) if word.quote_style == Some('[') && !types.iter().any(|&ty| std::ptr::eq(ty, token)) => {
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

/// Returns the words of a query in lower case, unless it has to compute all rows to return any.
pub fn names_in_plain_query(text: &str) -> Option<HashSet<String>> {
    use Keyword::*;
    let words = Tokenizer::new(&MsSqlDialect {}, text).tokenize().ok()?.into_iter().filter_map(|token| match token {
        Token::Word(word) => Some(word),
        _ => None,
    });
    let is_plain = |keyword| {
        !matches!(keyword, OVER | GROUP | DISTINCT | TOP | OFFSET | UNION | EXCEPT | INTERSECT | PIVOT | UNPIVOT | FULL)
    };
    words.map(|word| is_plain(word.keyword).then(|| word.value.to_lowercase())).collect()
}

/// The byte at a line and column.
fn offset(text: &str, at: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
    line + text[line..].chars().take(at.column as usize - 1).map(char::len_utf8).sum1().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(query: &str) -> String {
        UserQuery::new(query).unwrap().wrapped("X").unwrap().split_whitespace().join(" ")
    }

    #[test]
    fn what_a_derived_table_cannot_hold_stays_outside() {
        assert_eq!(
            wrapped("DECLARE @é int = 1;\r\nWITH a AS (SELECT 'é;' b) SELECT b FROM a -- select\nOPTION (MAXDOP 1);"),
            "DECLARE @é int = 1; WITH a AS (SELECT 'é;' b) SELECT X FROM (SELECT b FROM a -- select ) AS t OPTION (MAXDOP 1);"
        );
    }

    #[test]
    fn only_what_writes_is_refused() {
        for (query, expected) in [
            ("SELECT [Update], \"drop\", 'DELETE', @insert FROM T -- into U", None),
            ("DECLARE @t TABLE (a int); INSERT INTO @t VALUES (1); DELETE FROM @t; SELECT a FROM @t", None),
            ("SELECT a FROM b INNER MERGE JOIN c ON 1 = 1 OPTION (MERGE UNION)", None),
            ("SELECT a FROM T\nupdate T SET a = @b", Some("UPDATE")),
            ("SELECT a INTO U FROM T", Some("INTO")),
            ("DELETE FROM T OUTPUT deleted.a", Some("DELETE")),
        ] {
            let refusal = UserQuery::new(query).err();
            assert_eq!(refusal.as_ref().and_then(|why| why.split([' ', ',']).nth(3)), expected, "{query}");
        }
    }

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
    fn a_query_gets_one_max_dop() {
        for (query, expected) in [
            ("SELECT a FROM b -- c", "SELECT a FROM b -- c\nOPTION (MAXDOP 2)"),
            ("SELECT a FROM b OPTION (RECOMPILE);", "SELECT a FROM b OPTION (MAXDOP 2, RECOMPILE);"),
            ("SELECT a FROM b OPTION (maxdop 8)", "SELECT a FROM b OPTION (maxdop 8)"),
            ("EXEC Report", "EXEC Report"),
        ] {
            assert_eq!(UserQuery::new(query).unwrap().with_max_dop(2), expected);
        }
    }

    #[test]
    fn a_script_loses_its_use_and_its_go() {
        for (script, expected) in [
            ("USE [Shop]\r\nGO\r\n\r\nSELECT a\r\nFROM é\r\nGO\r\n", Ok("SELECT a\r\nFROM é")),
            (
                "/* saved */ use shop; SELECT go FROM b OPTION (USE HINT ('x'))",
                Ok("SELECT go FROM b OPTION (USE HINT ('x'))"),
            ),
            ("SELECT 'a\nGO\n' AS b\ngo -- end", Ok("SELECT 'a\nGO\n' AS b")),
            ("-- saved\nUSE [Other]\nGO\nSELECT 1", Err("line 2 of the query has USE Other")),
            ("SELECT 1 AS a\nGO\nSELECT 2 AS a", Err("line 2 of the query has GO")),
            ("DECLARE @a int;\nUSE Shop\nSELECT 1", Err("line 2 of the query has USE")),
            ("USE Shop\nGO", Err("the query is empty")),
        ] {
            match (UserQuery::from_script(script, "Shop"), expected) {
                (Ok(query), Ok(text)) => assert_eq!(query.text, text),
                (Err(why), Err(start)) => assert!(why.starts_with(start), "{why}"),
                (found, _) => panic!("{script}: {found:?}"),
            }
        }
    }

    #[test]
    fn a_filter_keeps_the_spelling_of_its_constants() {
        let filter = "([a]=0x01 AND [b]<>N'it''s' AND [c]>(-1.5) AND [d]='x' AND [e]=0x)";
        assert_eq!(map_columns_in_filter(filter, |name| Some(name.to_owned())).unwrap(), filter);
    }

    #[test]
    fn a_sort_is_limited_once() {
        assert!(wrapped("SELECT a FROM b UNION SELECT TOP 1 a FROM c ORDER BY a").contains("ORDER BY a OFFSET 0 ROWS"));
        assert!(!wrapped("SELECT TOP 5 a FROM b ORDER BY a").contains("OFFSET"));
    }
}
