//! A user's query, taken apart just enough to see that it only reads, and to cast its columns.

use std::collections::HashSet;

use itertools::Itertools;
use sqlparser::{
    dialect::MsSqlDialect,
    keywords::Keyword,
    tokenizer::{Location, Token, TokenWithSpan, Tokenizer},
};

use crate::sql::model::{Side, TableMapping, same_name};

#[derive(Debug, Clone)]
pub struct UserQuery {
    pub text: String,
    tokens: Vec<TokenWithSpan>,
}

impl UserQuery {
    /// Takes a script as SSMS saves it, with `USE` before the query and `GO` after either. `database` is the one that
    /// the connection opens.
    pub fn from_script(script: &str, database: &str) -> Result<Self, String> {
        let tokens = tokens_of(script)?;
        let tokens = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect_vec();
        let query = trim_use_and_go(script, &tokens, database)?;
        refuse_use_and_go(script, query)?;
        let (Some(first), Some(last)) = (query.first(), query.last()) else {
            return Err("the query is empty; give a SELECT".to_owned());
        };
        Self::new(&script[offset(script, first.span.start)..offset(script, last.span.end)])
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

    /// Returns the query with the mapping's columns cast to their wire types. `width` is the number of the query's own
    /// columns. If all of them are wanted and none needs a cast, the query stays as the user typed it.
    pub fn with_wire_types(&self, mapping: &TableMapping, width: usize) -> Result<Self, String> {
        if mapping.columns.len() == width && mapping.columns.iter().all(|c| c.reads_as_is(Side::Source)) {
            return Ok(self.clone());
        }
        Self::new(&self.wrapped(&mapping.select_list(Side::Source))?)
    }

    /// Limits the last `SELECT` to `cores`, unless that is 0 or the query has a `MAXDOP` of its own.
    pub fn with_max_dop(&self, cores: usize) -> String {
        let has_own = self
            .tokens
            .iter()
            .any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case("MAXDOP")));
        let text = &self.text;
        if cores == 0 || has_own {
            return text.clone();
        }
        let Some(LastSelect { end, option, .. }) = self.last_select() else { return text.clone() };
        let first_hint = option.and_then(|option| text[option..].find('(').map(|bracket| option + bracket + 1));
        match first_hint {
            Some(at) => format!("{}MAXDOP {cores}, {}", &text[..at], &text[at..]),
            None => format!("{}\nOPTION (MAXDOP {cores}){}", &text[..end], &text[end..]),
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

    /// Finds the last statement that is a `SELECT` outside any brackets.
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
                    // A SELECT begins a new statement if it is the first, or a `;` has ended the one before.
                    Keyword::SELECT if start.is_none() || end < text.len() => {
                        start = Some(at());
                        end = text.len();
                        option = None;
                        ordered = false;
                        limited = false;
                        compound = false;
                    }
                    // A TOP limits only its own part of such a query, and not the whole.
                    Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT => {
                        compound = true;
                        limited = false;
                    }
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

/// Takes `GO`, `;` and `USE` off the start of a script's tokens, and `GO` off their end. A `USE` has to name
/// `database`.
fn trim_use_and_go<'a>(
    script: &str,
    mut tokens: &'a [&'a TokenWithSpan],
    database: &str,
) -> Result<&'a [&'a TokenWithSpan], String> {
    loop {
        tokens = match tokens {
            [first, rest @ ..] if is_go(script, first) || first.token == Token::SemiColon => rest,
            [rest @ .., last] if is_go(script, last) => rest,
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
            _ => return Ok(tokens),
        };
    }
}

/// Refuses a `USE` or a `GO` in the middle of a script.
fn refuse_use_and_go(script: &str, query: &[&TokenWithSpan]) -> Result<(), String> {
    let mut depth = 0;
    for token in query {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        // Within brackets, USE begins a hint, as in OPTION (USE HINT (...)).
        if is_go(script, token) || (depth == 0 && is_word(token, "USE")) {
            let line = token.span.start.line;
            let word = &token.token;
            return Err(format!("line {line} of the query has {word} in its middle; give one batch with one SELECT"));
        }
    }
    Ok(())
}

/// Says whether a token is this word, without quotes.
fn is_word(token: &TokenWithSpan, wanted: &str) -> bool {
    let Token::Word(word) = &token.token else { return false };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)
}

/// `GO` ends a batch only where it is alone on its line, apart from a comment. Elsewhere it is a name.
fn is_go(script: &str, token: &TokenWithSpan) -> bool {
    if !is_word(token, "GO") {
        return false;
    }
    let Some(line) = script.lines().nth(token.span.start.line as usize - 1) else { return false };
    let before_comment = line.split("--").next().unwrap_or_default();
    before_comment.trim().eq_ignore_ascii_case("GO")
}

fn tokens_of(query: &str) -> Result<Vec<TokenWithSpan>, String> {
    Tokenizer::new(&MsSqlDialect {}, query).tokenize_with_location().map_err(|e| format!("cannot read the query: {e}"))
}

/// The parts of a query's last `SELECT`, as byte offsets in the query's text.
struct LastSelect {
    start: usize,
    end: usize,
    /// Where its `OPTION` clause begins.
    option: Option<usize>,
    /// The statement has an `ORDER BY`, and neither `TOP` nor `OFFSET`.
    is_sorted_only: bool,
}

/// Returns the first keyword that would write. These keywords are reserved, so none of them can be a name without
/// quotes. Writing to a table variable is harmless.
pub(super) fn first_write(tokens: &[TokenWithSpan]) -> Option<String> {
    use Keyword::*;
    let words = tokens.iter().filter_map(|token| match &token.token {
        Token::Word(word) => Some(word),
        _ => None,
    });
    let words = words.collect_vec();
    for (i, word) in words.iter().enumerate() {
        // In a statement that writes, this is the name of the table.
        let next = words[i + 1..].iter().find(|word| !matches!(word.keyword, INTO | FROM));
        let writes = match word.keyword {
            // MERGE JOIN and MERGE UNION are hints.
            MERGE if next.is_some_and(|next| matches!(next.keyword, JOIN | UNION)) => false,
            INSERT | UPDATE | DELETE | MERGE | INTO => !next.is_some_and(|table| table.value.starts_with('@')),
            TRUNCATE | CREATE | ALTER | DROP | GRANT | DENY | REVOKE => true,
            _ => false,
        };
        if writes {
            return Some(word.value.to_uppercase());
        }
    }
    None
}

/// Returns the words of a query in lower case, or `None` if the server may have to compute all of its rows before it
/// can return any.
pub fn names_in_plain_query(text: &str) -> Option<HashSet<String>> {
    use Keyword::*;
    let mut names = HashSet::new();
    for token in Tokenizer::new(&MsSqlDialect {}, text).tokenize().ok()? {
        let Token::Word(word) = token else { continue };
        match word.keyword {
            OVER | GROUP | DISTINCT | TOP | OFFSET | UNION | EXCEPT | INTERSECT | PIVOT | UNPIVOT | FULL => {
                return None;
            }
            _ => names.insert(word.value.to_lowercase()),
        };
    }
    Some(names)
}

/// Returns the byte offset of a line and column.
fn offset(text: &str, at: Location) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
    let within_line: usize = text[line_start..].chars().take(at.column as usize - 1).map(char::len_utf8).sum();
    line_start + within_line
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
    fn a_sort_is_limited_once() {
        assert!(wrapped("SELECT a FROM b UNION SELECT TOP 1 a FROM c ORDER BY a").contains("ORDER BY a OFFSET 0 ROWS"));
        assert!(!wrapped("SELECT TOP 5 a FROM b ORDER BY a").contains("OFFSET"));
    }
}
