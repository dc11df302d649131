//! The syntax of a connection string: `key=value` pairs, their quoting, and `${VAR}`.
//!
//! Variables are replaced after the string is split, so a secret may hold any character.

pub(super) struct Pair {
    /// The key is empty for a `${VAR}` that stands alone.
    pub key: String,
    pub value: String,
}

impl Pair {
    /// Returns the key in lower case and without spaces and underscores, since drivers differ in those.
    pub fn name(&self) -> String {
        self.key.to_lowercase().replace([' ', '_'], "")
    }

    /// Returns the value in lower case and without spaces, for a key that takes one of some fixed words.
    pub fn word(&self) -> String {
        self.value.to_lowercase().replace(' ', "")
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.name().as_str(), "password" | "pwd" | "accesstoken")
    }
}

/// Looks up an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Returns the pairs, with variables replaced. A variable that stands alone holds whole pairs.
pub(super) fn resolve(text: &str, variables: Variables) -> Result<Vec<Pair>, String> {
    let mut pairs = Vec::new();
    for Pair { key, value } in split(text)? {
        if value.contains(char::is_control) {
            return Err("a value holds a control character: a backslash starts an escape inside double quotes, \
                so put the connection string in single quotes, as in 'Server=host\\instance'"
                .to_owned());
        }
        let value = expand(&value, variables)?;
        if key.is_empty() {
            pairs.extend(split(&value)?);
        } else {
            pairs.push(Pair { key, value });
        }
    }
    Ok(pairs)
}

/// Returns the connection string with each literal secret replaced by `${variable}`, and whether it had such a secret.
pub fn hide_secrets(text: &str, variable: &str) -> Result<(String, bool), String> {
    let mut parts = Vec::new();
    let mut had_secret = false;
    for pair in split(text)? {
        let Pair { key, value } = &pair;
        if pair.is_secret() && !is_variable(value) {
            had_secret = true;
            parts.push(format!("{key}=${{{variable}}}"));
        } else if key.is_empty() {
            parts.push(value.clone());
        } else if value.contains([';', '"', '\'']) || value.starts_with('{') {
            parts.push(format!("{key}=\"{}\"", value.replace('"', "\"\"")));
        } else {
            parts.push(format!("{key}={value}"));
        }
    }
    Ok((parts.join(";"), had_secret))
}

/// Says whether the text is one `${VAR}` and nothing else.
fn is_variable(text: &str) -> bool {
    text.starts_with("${") && text.find('}') == Some(text.len() - 1)
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn split(text: &str) -> Result<Vec<Pair>, String> {
    let mut pairs = Vec::new();
    let mut rest = text;
    let mut quotes: &[char] = &['{', '"', '\''];
    if let Some((server, after_server)) = jdbc_server(text) {
        pairs.push(server);
        rest = after_server;
        // To JDBC, a quotation mark is a character like any other.
        quotes = &['{'];
    }
    loop {
        rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        if rest.is_empty() {
            return Ok(pairs);
        }
        let (head, after) = rest.split_at(rest.find(['=', ';']).unwrap_or(rest.len()));
        let head = head.trim_end();
        let (key, (value, after)) = match after.strip_prefix('=') {
            Some(after) if !head.is_empty() => (head, first_value(after.trim_start(), quotes)?),
            None if is_variable(head) => ("", (head.to_owned(), after)),
            _ => {
                return Err(format!(
                    "part {} is not `key=value`, as in Server=host,1433; put a value that holds `;` in braces, \
                     or in a ${{VARIABLE}}",
                    pairs.len() + 1
                ));
            }
        };
        pairs.push(Pair { key: key.to_owned(), value });
        rest = after;
    }
}

/// Splits off the start of a JDBC URL, `jdbc:sqlserver://host[\instance][:port]`. Pairs follow it.
fn jdbc_server(text: &str) -> Option<(Pair, &str)> {
    let (_, url) = text.split_once("://").filter(|(scheme, _)| scheme.trim().eq_ignore_ascii_case("jdbc:sqlserver"))?;
    let (server, rest) = url.split_once(';').unwrap_or((url, ""));
    let value = match server.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => format!("{name},{port}"),
        _ => server.to_owned(),
    };
    Some((Pair { key: "Server".to_owned(), value }, rest))
}

/// Returns the value at the start of `text`, without its quotes, and the text that follows it.
///
/// ADO.NET quotes with `"` or `'` and ODBC with braces; each doubles its closing mark to escape it.
fn first_value<'a>(text: &'a str, quotes: &[char]) -> Result<(String, &'a str), String> {
    let close = match text.chars().next().filter(|first| quotes.contains(first)) {
        Some('{') => '}',
        Some(quote) => quote,
        None => {
            let (value, rest) = text.split_at(text.find(';').unwrap_or(text.len()));
            return Ok((value.trim_end().to_owned(), rest));
        }
    };
    let mut value = String::new();
    let mut rest = &text[1..];
    loop {
        let (piece, after) = rest.split_once(close).ok_or("a quote or brace is left open")?;
        value.push_str(piece);
        if close == '}' && piece.contains("${") {
            // This brace ends a variable, and not the value.
            rest = after;
        } else if let Some(after_doubled_mark) = after.strip_prefix(close) {
            rest = after_doubled_mark;
        } else if after.trim_start().chars().next().is_none_or(|c| c == ';') {
            return Ok((value, after));
        } else {
            return Err("a `;` is missing after a quoted value".to_owned());
        }
        value.push(close);
    }
}

/// Replaces each `${VAR}`. `$${` stands for a literal `${`.
pub(super) fn expand(value: &str, variables: Variables) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or("`${` does not start a ${VARIABLE}; write `$${` for the two characters")?;
        expanded += &variables(name).ok_or_else(|| {
            format!("the environment variable {name} is not set; set it for the account that runs the job")
        })?;
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<String> {
        let variables = |name: &str| Some(if name == "ALL" { "a=1;b='${X}'" } else { " ;'\"}=ž${Y} " }.to_owned());
        resolve(text, &variables).unwrap().into_iter().map(|pair| pair.value).collect()
    }

    #[test]
    fn a_secret_arrives_whole_under_any_quoting() {
        assert_eq!(values("a=${X}; b=\"${X}\";c='${X}';d={${X}};"), [" ;'\"}=ž${Y} "; 4]);
    }

    #[test]
    fn quotes_and_escapes() {
        assert_eq!(values("a={x;}}y} ;b='it''s';c= $${k} ;d="), ["x;}y", "it's", "${k}", ""]);
    }

    #[test]
    fn a_jdbc_url_quotes_with_braces_alone() {
        assert_eq!(values("jdbc:sqlserver://db:1;a='x';b={y;z}"), ["db,1", "'x'", "y;z"]);
        let (hidden, _) = hide_secrets("jdbc:sqlserver://db:1;user='x';password={y;z}", "V").unwrap();
        assert_eq!(hidden, "Server=db,1;user=\"'x'\";password=${V}");
    }

    #[test]
    fn a_variable_can_hold_pairs() {
        assert_eq!(values("${ALL};c=3"), ["1", "${X}", "3"]);
    }

    #[test]
    fn secrets_are_replaced() {
        assert_eq!(hide_secrets("Server=a;PWD={x;y}", "V").unwrap(), ("Server=a;PWD=${V}".to_owned(), true));
        assert_eq!(hide_secrets("${A};Password=${B}", "V").unwrap(), ("${A};Password=${B}".to_owned(), false));
    }
}
