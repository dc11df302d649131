//! Runs the command that the arguments name.

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};
use tokio::runtime::{Builder, Handle};

use super::{
    args::{Cli, Command, CopyArgs, Display, Only},
    logging,
    output::{self, Shown},
    prometheus::Metrics,
    signals::stop_on_signal,
    text::Completions,
};
use crate::{
    copy::{CopyRequest, copy},
    inspect,
    job::{Invalid, Job, Period, TimeLimit, read_text},
    maintain::{self, ForgetRequest},
    problem::{self, Place},
    report::{Report, Status, Terminal},
    run::{self, Options},
    sql::UserQuery,
};

/// A build that is not optimized needs more than the 1 MiB that Windows gives the main thread.
const STACK_BYTES: usize = 8 << 20;

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report_parse_error(without_secrets(error)),
    };
    let display = cli.display;
    let terminal = logging::start(display);
    let place = Place::of_file(&cli.config);
    let outcome = execute_in_runtime(cli, Screen { display, terminal: terminal.clone() });
    terminal.end();
    outcome.unwrap_or_else(|error| output::fail(&error, &place, display))
}

/// Clap returns `--help` and `--version` as errors too. Only a real mistake goes to stderr, and has a JSON form.
fn report_parse_error(error: clap::Error) -> ExitCode {
    let wants_json = std::env::args_os().any(|arg| arg == "--json");
    if !error.use_stderr() || !wants_json {
        error.exit();
    }
    let message = error.to_string().trim_start_matches("error: ").trim_end().to_owned();
    output::fail(&Invalid(message).into(), &Place::default(), Display { json: true, ..Display::default() })
}

/// The command runs on one of the runtime's threads, and not on the main one, so that its stack has `STACK_BYTES`.
fn execute_in_runtime(cli: Cli, screen: Screen) -> Result<ExitCode> {
    let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let command = runtime.spawn_blocking(|| Handle::current().block_on(execute(cli, screen)));
    let outcome = runtime.block_on(command).unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// A shell splits a connection string at its spaces, and the parser would quote the piece with the password.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let is_pair = error.get(ContextKind::InvalidArg).is_some_and(|argument| argument.to_string().contains('='));
    if is_pair && error.kind() == ErrorKind::UnknownArgument {
        let words = "...=...; put the whole connection string in double quotes";
        error.insert(ContextKind::InvalidArg, ContextValue::String(words.to_owned()));
    }
    error
}

/// Where progress and results go.
struct Screen {
    display: Display,
    terminal: Terminal,
}

impl Screen {
    fn show(&self, result: &impl Shown) -> Result<ExitCode> {
        self.terminal.end();
        output::show(result, self.display)
    }

    /// This is for a result that is the whole purpose of its command, and that `-q` must therefore not hide.
    fn show_even_if_quiet(&self, result: &impl Shown) -> Result<ExitCode> {
        self.terminal.end();
        output::show(result, Display { quiet: false, ..self.display })
    }
}

fn duration(period: Period) -> Duration {
    period.0.to_std().unwrap_or_default()
}

async fn execute(Cli { command, config, .. }: Cli, screen: Screen) -> Result<ExitCode> {
    let terminal = screen.terminal.clone();
    terminal.begin(if matches!(command, Command::Run { .. }) { "connecting" } else { "working" });
    let load_job = |only: Only| Job::load(&config)?.only_in(only.database);
    let load_without_source = |only: Only| Job::load_without_source(&config)?.only_in(only.database);
    match command {
        Command::Run { tables, full, allow_mass_delete, allow_new_source, max_time, every, wait, only } => {
            let options = Options {
                job_file: config.display().to_string(),
                only: tables,
                full,
                allow_mass_delete,
                allow_new_source,
                max_time: max_time.map(|limit| limit.0),
                wait: duration(wait),
                terminal,
                last_round: None,
            };
            run_job(&load_job(only)?, &options, every, &screen).await
        }
        Command::Copy(args) => {
            let (job, request) = copy_request(args, &config, terminal)?;
            screen.show(&copy(&job, &request, &stop_on_signal()?).await?)
        }
        Command::Retire { tables, wait, only } => {
            screen.show(&maintain::retire(&load_without_source(only)?, &tables, duration(wait.wait)).await?)
        }
        Command::Reload { tables, wait, only } => {
            screen.show(&maintain::reload(&load_job(only)?, &tables, duration(wait.wait)).await?)
        }
        Command::Forget { tables, yes, wait, only } => {
            let with_source = &|| Job::load(&config);
            let request =
                ForgetRequest { tables: &tables, is_confirmed: yes, wait: duration(wait.wait), with_source, terminal };
            let forgotten = maintain::forget(&load_without_source(only)?, &request).await?;
            if yes { screen.show(&forgotten) } else { screen.show_even_if_quiet(&forgotten) }
        }
        Command::Verify { tables, only } => screen.show(&inspect::verify(&load_job(only)?, &tables).await?),
        Command::Status { max_lag, prometheus, only } => {
            let overview = inspect::status(&load_without_source(only)?, max_lag.map(|period| period.0)).await?;
            if prometheus { screen.show_even_if_quiet(&Metrics(overview)) } else { screen.show(&overview) }
        }
        Command::Check { only } => screen.show(&inspect::check(&load_job(only)?).await?),
        Command::Plan { tables, sql, only } => screen.show(&inspect::preview(&load_job(only)?, &tables, sql).await?),
        Command::Init { source, target, databases } => {
            screen.show(&inspect::init(&config, &source, &target, databases).await?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stagecopy", &mut script);
            screen.show_even_if_quiet(&Completions { status: Status::Ok, script: String::from_utf8(script)? })
        }
    }
}

/// Makes one run, or with `--every` one round after another.
async fn run_job(job: &Job, options: &Options, every: Option<TimeLimit>, screen: &Screen) -> Result<ExitCode> {
    let stop = stop_on_signal()?;
    let covers_all_databases = job.databases.is_some() && job.only_databases.is_none();
    if options.allow_mass_delete && covers_all_databases {
        bail!(problem::names::mass_delete_needs_database());
    }
    let Some(TimeLimit(period)) = every else {
        return screen.show(&run::run(job, options, &stop).await?);
    };
    // The rounds go on after a failure, so the exit code of a single round is not used.
    let show_round = |round: Result<Report>| {
        if let Err(error) = round.and_then(|report| screen.show(&report)) {
            output::fail(&error, &Place::of(job), screen.display);
        }
    };
    run::run_rounds(job, options, period, &stop, show_round).await?;
    Ok(ExitCode::SUCCESS)
}

fn copy_request(args: CopyArgs, config: &Path, terminal: Terminal) -> Result<(Job, CopyRequest), Invalid> {
    let job = match args.source.zip(args.target) {
        Some((source, target)) => Job::from_connection_strings(&source, &target, None)?,
        None => Job::load(config)?,
    };
    if job.databases.is_some() {
        return Err(Invalid(
            "`copy` reads one database, and this job has `databases`; name it with --source and --target".to_owned(),
        ));
    }
    let script = match &args.query_file {
        Some(file) => read_text(file)?,
        None => args.query.unwrap_or_default(),
    };
    let batch_rows = args.batch_rows.map(Into::into);
    let as_seen = args.as_seen || job.defaults.as_seen == Some(true);
    let triggers = args.triggers.or(job.defaults.triggers);
    let query = UserQuery::from_script(&script, &job.source.database).map_err(Invalid)?;
    Ok((job, CopyRequest { query, into: args.into, truncate: args.truncate, batch_rows, triggers, as_seen, terminal }))
}
