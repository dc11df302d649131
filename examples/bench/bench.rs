//! Starts the binary on a job, and measures it.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::Result;
use serde_json::Value;
use stagecopy_kit::{Database, Server};
use tempfile::TempDir;

use crate::measure::Cost;

pub struct Bench {
    pub server: Arc<Server>,
    pub binary: PathBuf,
    pub folder: TempDir,
    pub runs: usize,
}

pub struct Job {
    /// These are the source's and the target's.
    pub connections: [String; 2],
    pub tables: String,
}

impl Job {
    /// Makes a job that copies `dbo.*` of the databases of this pattern into shared tables.
    pub fn of_databases(server: &Server, databases: &str, target: &Database, settings: &str) -> Self {
        let tables = format!(
            "source.databases = ['{databases}']\n[[table]]\nname = 'dbo.*'\nconstants = {{ Tenant = '{{database}}' }}\n{settings}"
        );
        Self { connections: [server.connection.clone(), target.connection_string()], tables }
    }
}

impl Bench {
    /// Makes a job of `dbo.*`, with these settings and else the defaults.
    pub fn job(&self, source: &Database, target: &Database, settings: &str) -> Job {
        Job {
            connections: [source, target].map(Database::connection_string),
            tables: format!("[[table]]\nname = 'dbo.*'\n{settings}"),
        }
    }

    /// Returns the cost of a run, and its result.
    pub fn run(&self, job: &Job) -> Result<(Cost, Value)> {
        self.run_binary(&self.binary, job)
    }

    pub fn run_binary(&self, binary: &Path, job: &Job) -> Result<(Cost, Value)> {
        self.command(binary, job, &["run"])
    }

    pub fn command(&self, binary: &Path, job: &Job, args: &[&str]) -> Result<(Cost, Value)> {
        let (cost, report) = Cost::of(self.prepare(binary, job)?.args(args).args(["-q", "--json"]))?;
        Ok((cost, serde_json::from_str(&report)?))
    }

    /// Writes the job file, and returns a command that lacks only its arguments.
    pub fn prepare(&self, binary: &Path, Job { connections: [source, target], tables }: &Job) -> Result<Command> {
        let file = self.folder.path().join("stagecopy.toml");
        std::fs::write(
            &file,
            format!("source.connection = '${{SOURCE}}'\ntarget.connection = '${{TARGET}}'\n{tables}"),
        )?;
        let mut command = Command::new(binary);
        command.env("STAGECOPY_CONFIG", file).env("SOURCE", source).env("TARGET", target);
        Ok(command)
    }

    /// Measures some runs, each after `change`. Returns their costs, and the last one's result.
    pub fn repeat(&self, binary: &Path, job: &Job, change: impl Fn(usize)) -> Result<(Vec<Cost>, Value)> {
        let runs = (0..self.runs).inspect(|&run| change(run)).map(|_| self.run_binary(binary, job));
        let (costs, mut reports): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
        Ok((costs, reports.pop().unwrap_or_default()))
    }
}
