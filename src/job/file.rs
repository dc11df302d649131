//! The job file as a whole.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::Spanned;

use super::{
    Databases, Endpoint, Invalid, Limits, Pattern, Settings,
    limits::{Rate, Share, TimeLimit, Within},
    mistakes::{self, Mistake},
    settings::{names, parsed},
};
use crate::sql::{ObjectName, PauseCondition};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A `Job<()>` is one without its source, for a command that needs only the target and its variables.
#[derive(Debug, Clone)]
pub struct Job<Source = Endpoint> {
    /// This is the job file's full path. `copy` and `init` can do without one.
    pub file: Option<PathBuf>,
    pub source: Source,
    pub databases: Option<Databases>,
    /// The command line may name some of them.
    pub only_databases: Option<Databases>,
    /// This is the one database that is read. It is `None` for all of `databases`, and without a source.
    pub database: Option<String>,
    pub target: Endpoint,
    pub control_table: ObjectName,
    pub limits: Limits,
    /// All reads of the source in a run see one moment.
    pub snapshot: bool,
    pub pause_when: Option<PauseCondition>,
    pub defaults: Settings,
    pub entries: Vec<Entry>,
}

/// One `[[table]]`.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: Pattern,
    pub settings: Settings,
}

impl Entry {
    fn covers(&self, table: &ObjectName) -> bool {
        self.name.matches(table) && !self.settings.except.iter().any(|pattern| pattern.matches(table))
    }
}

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
    let bad = |why: &dyn std::fmt::Display| Invalid(format!("cannot read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|e| bad(&e))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(bad(&"it is larger than the limit of 4 MiB"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match malformed || text.contains('\0') {
        true => Err(bad(&"its encoding is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")),
        false => Ok(text.into_owned()),
    }
}

impl Job {
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        load(path, Self::parse)
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let job = read(text).and_then(|mut raw| {
            for settings in raw.defaults.iter_mut().chain(&mut raw.table) {
                let at = settings.span().start;
                settings.get_mut().constants.expand_variables().map_err(|why| Mistake(at, why))?;
            }
            let RawSource { connection, databases, .. } = &raw.source;
            let source = Endpoint::parse(connection.get_ref(), if databases.is_some() { "master" } else { "" });
            let source = source.map_err(|why| Mistake(connection.span().start, why))?;
            let database = databases.is_none().then(|| source.database.clone());
            Ok(Self { database, ..Self::validate(source, raw)? })
        });
        job.map_err(|mistake| mistake.in_text(text))
    }

    /// A job of the command line's `--source`, `--target` and `--databases`, and nothing else.
    pub fn between_strings(source: &str, target: &str, databases: Option<Databases>) -> Result<Self, Invalid> {
        let source = Endpoint::parse(source, if databases.is_some() { "master" } else { "" });
        let source = source.map_err(|why| Invalid(format!("--source: {why}")))?;
        let target = target.parse().map_err(|why| Invalid(format!("--target: {why}")))?;
        Ok(Self { databases, ..Self::between(source, target) })
    }
}

impl Job<()> {
    pub fn load_without_source(path: &Path) -> Result<Self, Invalid> {
        load(path, |text| read(text).and_then(|raw| Self::validate((), raw)).map_err(|mistake| mistake.in_text(text)))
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

fn read(text: &str) -> Result<RawJob, Mistake> {
    let raw = toml::from_str(text).map_err(|error| mistakes::explain(text, &error));
    mistakes::refuse_stray_variables(text).and(raw)
}

impl RawEndpoint {
    fn endpoint(&self) -> Result<Endpoint, Mistake> {
        self.connection.get_ref().parse().map_err(|why| Mistake(self.connection.span().start, why))
    }
}

impl<Source> Job<Source> {
    /// Returns the settings of a source table, or `None` if the job does not cover it.
    pub fn settings_of(&self, table: &ObjectName) -> Option<Settings> {
        let mut entries = self.entries.iter().filter(|entry| entry.covers(table)).peekable();
        let mut settings = (self.entries.is_empty() || entries.peek().is_some()).then(|| self.defaults.clone())?;
        entries.for_each(|entry| settings.refine(&entry.settings));
        Some(settings)
    }

    /// Says whether `[defaults]` or any `[[table]]` passes a test.
    pub fn anywhere(&self, test: impl Fn(&Settings) -> bool) -> bool {
        test(&self.defaults) || self.entries.iter().any(|entry| test(&entry.settings))
    }

    /// Lists the names in the entries' `except` that are no patterns.
    pub fn excepted_tables(&self) -> impl Iterator<Item = &Pattern> {
        self.entries.iter().flat_map(|entry| &entry.settings.except).filter(|name| !name.is_wild())
    }

    pub fn marks_loads(&self) -> bool {
        self.anywhere(|settings| settings.load_column().is_some())
    }

    fn between(source: Source, target: Endpoint) -> Self {
        let control_table = ObjectName::new("dbo", "Processing");
        Self {
            file: None,
            source,
            databases: None,
            only_databases: None,
            database: None,
            target,
            control_table,
            limits: Limits::default(),
            snapshot: false,
            pause_when: None,
            defaults: Settings::default(),
            entries: Vec::new(),
        }
    }

    fn validate(source: Source, raw: RawJob) -> Result<Self, Mistake> {
        let mut job = Self::between(source, raw.target.endpoint()?);
        let options = raw.job;
        let usual = job.limits;
        job.control_table = options.control_table.unwrap_or(job.control_table);
        (job.snapshot, job.pause_when) = (options.snapshot, options.pause_when);
        job.limits = Limits {
            // A snapshot belongs to one connection, which cannot serve two tables at once.
            workers: if options.snapshot && raw.source.databases.is_none() {
                1
            } else {
                options.workers.map_or(usual.workers, |n| n.0)
            },
            batch_rows: options.batch_rows.map(|n| n.0),
            retries: options.retries.map_or(usual.retries, |n| n.0),
            timeout: options.timeout.map_or(usual.timeout, |limit| limit.0),
            max_time: options.max_time.map(|limit| limit.0),
            max_read_rate: options.max_read_rate.map(|rate| rate.0),
            max_busy: options.max_busy.map(|share| share.0),
            max_dop: options.max_dop.map_or(usual.max_dop, |n| n.0),
            log_retention: options.log_retention.map(|limit| limit.0),
            round: None,
            history_retention: options.history_retention.map(|limit| limit.0),
        };
        if let Some(defaults) = raw.defaults {
            let at = defaults.span().start;
            job.defaults = defaults.into_inner();
            if job.defaults.name.is_some() || !job.defaults.except.is_empty() {
                return Err(Mistake(at, "`name` and `except` belong in a [[table]], not in [defaults]".to_owned()));
            }
        }
        let places = raw.table.iter().map(|table| table.span().start).collect::<Vec<_>>();
        for table in raw.table {
            let at = table.span().start;
            let mut settings = table.into_inner();
            let name = settings.name.take().ok_or_else(|| Mistake(at, "this [[table]] needs a `name`".to_owned()))?;
            job.entries.push(Entry { name, settings });
        }
        let except = raw.source.except.map(|names| (names.span().start, names.into_inner().0));
        let Some(names) = raw.source.databases else {
            return except
                .map_or(Ok(job), |(at, _)| Err(Mistake(at, "`except` under [source] needs `databases`".to_owned())));
        };
        if names.get_ref().0.is_empty() || job.entries.is_empty() {
            let why = "`databases` needs a name or a pattern, as in [\"Shop_*\"], and the job a [[table]]";
            return Err(Mistake(names.span().start, why.to_owned()));
        }
        for (entry, at) in job.entries.iter().zip(places) {
            job.settings_of(&entry.name.0)
                .iter()
                .try_for_each(Settings::keeps_databases_apart)
                .map_err(|why| Mistake(at, why))?;
        }
        job.databases = Some(Databases { names: names.into_inner().0, except: except.unwrap_or_default().1 });
        Ok(job)
    }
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
