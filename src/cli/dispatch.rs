//! Runs the command that the arguments name.

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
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
    job::{Invalid, Job, Period, read_text},
    maintain::{self, ForgetRequest},
    problem::{self, Place},
    report::{Status, Terminal},
    run::{self, Options},
    sql::UserQuery,
};

/// A build that is not optimized needs more than the 1 MiB that Windows gives the main thread.
const STACK_BYTES: usize = 8 << 20;

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse().map_err(without_secrets) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            let message = error.to_string().trim_start_matches("error: ").trim_end().to_owned();
            return output::fail(
                &Invalid(message).into(),
                &Place::default(),
                Display { json: true, ..Display::default() },
            );
        }
        Err(error) => error.exit(),
    };
    let display = cli.display;
    let terminal = logging::start(cli.display);
    let screen = Screen { display, terminal: terminal.clone() };
    let place = Place::of_file(&cli.config);
    let outcome =
        Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build().map_err(Into::into).and_then(
            |runtime| {
                let command = runtime.spawn_blocking(|| Handle::current().block_on(execute(cli, screen)));
                let outcome =
                    runtime.block_on(command).unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                // A name look-up that hangs must not keep the process alive.
                runtime.shutdown_background();
                outcome
            },
        );
    terminal.end();
    outcome.unwrap_or_else(|error| output::fail(&error, &place, display))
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

    /// This result is what the user has asked for, so `-q` does not keep it back.
    fn show_even_if_quiet(&self, result: &impl Shown) -> Result<ExitCode> {
        self.terminal.end();
        output::show(result, Display { quiet: false, ..self.display })
    }
}

fn duration(period: Period) -> Duration {
    period.0.to_std().unwrap_or_default()
}

async fn execute(Cli { command, config, display }: Cli, screen: Screen) -> Result<ExitCode> {
    let terminal = screen.terminal.clone();
    terminal.begin(if matches!(command, Command::Run { .. }) { "connecting" } else { "working" });
    let job = |only: Only| Job::load(&config)?.only_in(only.database);
    let without_source = |only: Only| Job::load_without_source(&config)?.only_in(only.database);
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
            let job = job(only)?;
            let stop = stop_on_signal()?;
            ensure!(
                !allow_mass_delete || job.databases.is_none() || job.only_databases.is_some(),
                problem::names::mass_delete_needs_database()
            );
            let Some(period) = every else { return screen.show(&run::run(&job, &options, &stop).await?) };
            let tell = |round: Result<_>| {
                _ = round
                    .and_then(|report| screen.show(&report))
                    .unwrap_or_else(|error| output::fail(&error, &Place::of(&job), display))
            };
            run::run_rounds(&job, &options, period.0, &stop, tell).await.map(|()| ExitCode::SUCCESS)
        }
        Command::Copy(args) => {
            let (job, request) = copy_request(args, &config, terminal)?;
            screen.show(&copy(&job, &request, &stop_on_signal()?).await?)
        }
        Command::Retire { tables, wait, only } => {
            screen.show(&maintain::retire(&without_source(only)?, &tables, duration(wait.wait)).await?)
        }
        Command::Reload { tables, wait, only } => {
            screen.show(&maintain::reload(&job(only)?, &tables, duration(wait.wait)).await?)
        }
        Command::Forget { tables, yes, wait, only } => {
            let with_source = &|| Job::load(&config);
            let request =
                ForgetRequest { tables: &tables, is_confirmed: yes, wait: duration(wait.wait), with_source, terminal };
            let forgotten = maintain::forget(&without_source(only)?, &request).await?;
            if yes { screen.show(&forgotten) } else { screen.show_even_if_quiet(&forgotten) }
        }
        Command::Verify { tables, only } => screen.show(&inspect::verify(&job(only)?, &tables).await?),
        Command::Status { max_lag, prometheus, only } => {
            let overview = inspect::status(&without_source(only)?, max_lag.map(|period| period.0)).await?;
            if prometheus { screen.show_even_if_quiet(&Metrics(overview)) } else { screen.show(&overview) }
        }
        Command::Check { only } => screen.show(&inspect::check(&job(only)?).await?),
        Command::Plan { tables, sql, only } => screen.show(&inspect::preview(&job(only)?, &tables, sql).await?),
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

fn copy_request(args: CopyArgs, config: &Path, terminal: Terminal) -> Result<(Job, CopyRequest), Invalid> {
    let job = match args.source.zip(args.target) {
        Some((source, target)) => Job::between_strings(&source, &target, None)?,
        None => Job::load(config)?,
    };
    if job.databases.is_some() {
        return Err(Invalid(
            "`copy` reads one database, and this job has `databases`; name it with --source and --target".to_owned(),
        ));
    }
    let query = args.query_file.as_deref().map(read_text).transpose()?.or(args.query).unwrap_or_default();
    let batch_rows = args.batch_rows.map(Into::into);
    let as_seen = args.as_seen || job.defaults.as_seen == Some(true);
    let triggers = args.triggers.or(job.defaults.triggers);
    let query = UserQuery::from_script(&query, &job.source.database).map_err(Invalid)?;
    Ok((job, CopyRequest { query, into: args.into, truncate: args.truncate, batch_rows, triggers, as_seen, terminal }))
}
