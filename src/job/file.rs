//! Reads a job file, and checks it as a whole.

use std::{fs::File, io::Read, path::Path};

use serde::Deserialize;
use toml::Spanned;

use super::{
    Databases, Endpoint, Entry, Invalid, Job, Limits, Settings,
    deserialize::{names, parsed},
    limits::{Rate, Share, TimeLimit, Within},
    mistakes::{self, Mistake},
};
use crate::sql::{ObjectName, PauseCondition};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The job file as it is written. A `Spanned` value knows where it stands, so that a message can give its line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawJob {
    source: RawSource,
    target: RawEndpoint,
    #[serde(default)]
    job: RawOptions,
    defaults: Option<Spanned<Settings>>,
    #[serde(default)]
    table: Vec<Spanned<Settings>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section with a `connection` key")]
struct RawEndpoint {
    connection: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section with a `connection` key")]
struct RawSource {
    connection: Spanned<String>,
    databases: Option<Spanned<Names>>,
    except: Option<Spanned<Names>>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Names(#[serde(deserialize_with = "names")] Vec<String>);

/// The section `[job]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawOptions {
    #[serde(deserialize_with = "parsed")]
    control_table: Option<ObjectName>,
    #[serde(deserialize_with = "parsed")]
    workers: Option<Within<1, 64>>,
    #[serde(deserialize_with = "parsed")]
    batch_rows: Option<Within<1, 100_000_000>>,
    #[serde(deserialize_with = "parsed")]
    retries: Option<Within<0, 100>>,
    #[serde(deserialize_with = "parsed")]
    timeout: Option<TimeLimit>,
    #[serde(deserialize_with = "parsed")]
    max_time: Option<TimeLimit>,
    #[serde(deserialize_with = "parsed")]
    max_read_rate: Option<Rate>,
    #[serde(deserialize_with = "parsed")]
    log_retention: Option<TimeLimit>,
    #[serde(deserialize_with = "parsed")]
    history_retention: Option<TimeLimit>,
    #[serde(deserialize_with = "parsed")]
    max_busy: Option<Share>,
    #[serde(deserialize_with = "parsed")]
    max_dop: Option<Within<0, 64>>,
    pause_when: Option<PauseCondition>,
    snapshot: bool,
}

/// Reads a file that a person wrote: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Invalid> {
    let unreadable = |why: &dyn std::fmt::Display| Invalid(format!("cannot read {}: {why}", path.display()));
    let file = File::open(path).map_err(|error| unreadable(&error))?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unreadable(&"it is larger than the limit of 4 MiB"));
    }
    // `decode` switches to UTF-16 if it finds a byte order mark. UTF-16 without one shows itself by its zero bytes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(unreadable(&"its encoding is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

impl Job {
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        load(path, Self::parse)
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        parse_toml(text).and_then(Self::with_source).map_err(|mistake| mistake.in_text(text))
    }

    fn with_source(mut raw: RawJob) -> Result<Self, Mistake> {
        raw.expand_constants()?;
        let RawSource { connection, databases, .. } = &raw.source;
        let source = parse_source(connection.get_ref(), databases.is_some())
            .map_err(|why| Mistake::new(connection.span().start, why))?;
        let database = if databases.is_some() { None } else { Some(source.database.clone()) };
        Ok(Self { database, ..Self::validate(source, raw)? })
    }

    /// Makes a job from the command line's `--source`, `--target` and `--databases`, and nothing else.
    pub fn from_connection_strings(source: &str, target: &str, databases: Option<Databases>) -> Result<Self, Invalid> {
        let source = parse_source(source, databases.is_some()).map_err(|why| Invalid(format!("--source: {why}")))?;
        let target = target.parse().map_err(|why| Invalid(format!("--target: {why}")))?;
        Ok(Self { databases, ..Self::between(source, target) })
    }
}

impl Job<()> {
    pub fn load_without_source(path: &Path) -> Result<Self, Invalid> {
        load(path, Self::parse_without_source)
    }

    fn parse_without_source(text: &str) -> Result<Self, Invalid> {
        parse_toml(text).and_then(|raw| Self::validate((), raw)).map_err(|mistake| mistake.in_text(text))
    }
}

fn load<Source>(path: &Path, parse: impl Fn(&str) -> Result<Job<Source>, Invalid>) -> Result<Job<Source>, Invalid> {
    if !path.exists() {
        return Err(Invalid(format!(
            "there is no job file {}; name one with -c, or write one with the command `init`",
            path.display()
        )));
    }
    let job = parse(&read_text(path)?).map_err(|Invalid(why)| Invalid(format!("{}, {why}", path.display())))?;
    Ok(Job { file: std::path::absolute(path).ok(), ..job })
}

fn parse_toml(text: &str) -> Result<RawJob, Mistake> {
    mistakes::refuse_stray_variables(text)?;
    toml::from_str(text).map_err(|error| mistakes::explain(text, &error))
}

/// In a job with `databases`, the source's connection string need not name a database.
fn parse_source(connection: &str, has_databases: bool) -> Result<Endpoint, String> {
    let default_database = if has_databases { "master" } else { "" };
    Endpoint::parse(connection, default_database)
}

impl RawJob {
    /// Replaces each `${NAME}` in the constants of `[defaults]` and of each `[[table]]`.
    fn expand_constants(&mut self) -> Result<(), Mistake> {
        for settings in self.defaults.iter_mut().chain(&mut self.table) {
            let at = settings.span().start;
            settings.get_mut().constants.expand_variables().map_err(|why| Mistake::new(at, why))?;
        }
        Ok(())
    }
}

impl RawEndpoint {
    fn endpoint(&self) -> Result<Endpoint, Mistake> {
        self.connection.get_ref().parse::<Endpoint>().map_err(|why| Mistake::new(self.connection.span().start, why))
    }
}

impl RawOptions {
    fn into_limits(self) -> Limits {
        let default = Limits::default();
        Limits {
            workers: self.workers.map_or(default.workers, |n| n.0),
            batch_rows: self.batch_rows.map(|n| n.0),
            retries: self.retries.map_or(default.retries, |n| n.0),
            timeout: self.timeout.map_or(default.timeout, |limit| limit.0),
            max_time: self.max_time.map(|limit| limit.0),
            max_read_rate: self.max_read_rate.map(|rate| rate.0),
            max_busy: self.max_busy.map(|share| share.0),
            max_dop: self.max_dop.map_or(default.max_dop, |n| n.0),
            log_retention: self.log_retention.map(|limit| limit.0),
            round: None,
            history_retention: self.history_retention.map(|limit| limit.0),
        }
    }
}

impl<Source> Job<Source> {
    fn validate(source: Source, raw: RawJob) -> Result<Self, Mistake> {
        let mut job = Self::between(source, raw.target.endpoint()?);
        let mut options = raw.job;
        if let Some(control_table) = options.control_table.take() {
            job.control_table = control_table;
        }
        job.snapshot = options.snapshot;
        job.pause_when = options.pause_when.take();
        job.limits = options.into_limits();
        // A snapshot belongs to one connection, which cannot serve two tables at once.
        if job.snapshot && raw.source.databases.is_none() {
            job.limits.workers = 1;
        }
        if let Some(defaults) = raw.defaults {
            job.defaults = validate_defaults(defaults)?;
        }
        let entry_starts = raw.table.iter().map(|table| table.span().start).collect::<Vec<_>>();
        for table in raw.table {
            job.entries.push(validate_entry(table)?);
        }
        job.databases = job.validate_databases(raw.source, &entry_starts)?;
        Ok(job)
    }

    /// `entry_starts` has the byte of the file at which each of the job's entries begins.
    fn validate_databases(&self, source: RawSource, entry_starts: &[usize]) -> Result<Option<Databases>, Mistake> {
        let Some(names) = source.databases else {
            return match source.except {
                Some(except) => Err(Mistake::new(except.span().start, "`except` under [source] needs `databases`")),
                None => Ok(None),
            };
        };
        if names.get_ref().0.is_empty() || self.entries.is_empty() {
            let why = "`databases` needs a name or a pattern, as in [\"Shop_*\"], and the job a [[table]]";
            return Err(Mistake::new(names.span().start, why));
        }
        for (entry, &at) in self.entries.iter().zip(entry_starts) {
            if let Some(settings) = self.settings_of(&entry.name.0) {
                settings.check_databases_apart().map_err(|why| Mistake::new(at, why))?;
            }
        }
        let except = source.except.map_or_else(Vec::new, |except| except.into_inner().0);
        Ok(Some(Databases { names: names.into_inner().0, except }))
    }
}

fn validate_defaults(defaults: Spanned<Settings>) -> Result<Settings, Mistake> {
    let at = defaults.span().start;
    let defaults = defaults.into_inner();
    if defaults.name.is_some() || !defaults.except.is_empty() {
        return Err(Mistake::new(at, "`name` and `except` belong in a [[table]], not in [defaults]"));
    }
    Ok(defaults)
}

fn validate_entry(table: Spanned<Settings>) -> Result<Entry, Mistake> {
    let at = table.span().start;
    let mut settings = table.into_inner();
    let name = settings.name.take().ok_or_else(|| Mistake::new(at, "this [[table]] needs a `name`"))?;
    Ok(Entry { name, settings })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVERS: &str = "[source]\nconnection = 'Server=a;Database=b;UID=c;PWD=hunter2'\n[target]\nconnection = 'Server=a;Database=d;UID=c;PWD=x'\n";

    #[test]
    fn mistakes_name_their_line_and_the_way_out() {
        for (rest, expected) in [
            ("[job]\nworker = 2", "line 6: unknown key `worker`; did you mean `workers`?"),
            ("[job]\nworkers = 0", "line 6: `0` is not a whole number from 1 to 64"),
            ("[job]\nmax_read_rate = '100Mb/s'", "is not a rate in bytes"),
            ("[job]\nmax_busy = 25", "`25` is not a share from"),
            ("[job]\npause_when = '1 = 1) THEN 1 END; DELETE T --'", "line 6: `pause_when` holds DELETE"),
            ("[job]\nmax_time = '0s'", "more than zero"),
            ("[defaults]\n\nOverlap = '5m'", "line 7: unknown key `Overlap`; did you mean `overlap`?"),
            ("[defaults]\noverlap = 5", "line 6: `5` is not a period"),
            ("[defaults]\noverlap = '5M'", "write `m` for minutes"),
            ("[defaults]\nclock = 'Europe/Berlni'", "did you mean `Europe/Berlin`?"),
            ("[defaults]\nmax_delete = '150%'", "line 6: `150%` is neither"),
            ("[[table]]\nname = 'T'\nmode = 'timestmap'", "line 7: `timestmap` is not one of"),
            ("[[table]]\nmode = 'full'", "line 5: this [[table]] needs a `name`"),
            ("[job]\nworkers\u{a0}= 2", "line 6: this line has a no-break or invisible space (U+00A0)"),
            ("[[table]]\nname = \u{201c}T\u{201d}", "line 6: this line has typographic quotes"),
            ("[defaults]\ngroup = '2'", "line 6: write a whole number, without quotes"),
            ("[defaults]\ncreate = 'true'", "line 6: write true or false, without quotes"),
            ("[job]\nworkers = 'four'", "line 6: `four` is not a whole number from 1 to 64"),
            ("[defaults]\nconstants = { Rate = 1.5 }", "line 6: a constant is a whole number, or text"),
            ("[defaults]\nrename = { a = 'B', A = 'C' }", "line 6: the column a is named twice"),
            ("[defaults]\nexpressions = { A = '1) DROP TABLE T --' }", "line 6: an expression holds DROP"),
            ("[table]\nname = 'T'", "two brackets"),
            ("[defaults]\ninserted_at = ''", "line 6: a column's name has 1 to 128"),
            ("[defaults]\nexclude_columns = ['A', ' ']", "line 6: a column's name has 1 to 128"),
        ] {
            let Invalid(message) = Job::parse(&format!("{SERVERS}{rest}")).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_backslash_in_double_quotes_is_explained() {
        for instance in ["SQLEXPRESS", "test", "node1", "uat", "etl", "xyz"] {
            let text = SERVERS.replacen(
                "'Server=a;Database=b;UID=c;PWD=hunter2'",
                &format!("\"Server=a\\{instance};Database=b;UID=c;PWD=x\""),
                1,
            );
            let Invalid(message) = Job::parse(&text).unwrap_err();
            assert!(message.starts_with("line 2") && message.contains("single quotes"), "{instance}: {message}");
        }
    }

    #[test]
    fn no_message_shows_a_password() {
        for text in [
            "source = 'Server=a;PWD=hunter2'".to_owned(),
            SERVERS.replacen("hunter2'", "hunter2", 1),
            SERVERS.replacen("hunter2", "x;hunter2=y", 1),
            SERVERS.replacen("hunter2", "x;hunter2", 1),
        ] {
            let Invalid(message) = Job::parse(&text).unwrap_err();
            assert!(!message.contains("hunter2"), "{message}");
        }
        assert!(!format!("{:?}", Job::parse(SERVERS).unwrap()).contains("hunter2"));
    }
}
