//! Wall time, CPU time and peak memory of a process.

use std::{
    ffi::{OsStr, OsString},
    process::{Command, Output},
    time::Instant,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use wait4::Wait4;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// This is the CPU time of all else on this machine, which is the server's if that is local.
    pub other_cpu_seconds: f64,
    pub peak_mib: f64,
    /// A process that fails may still have done most of the work; its result tells.
    pub failed: bool,
}

impl Cost {
    /// Runs the command to its end, and returns what it printed too. A child's peak memory starts at that of
    /// its parent, so a new and small process of this program starts it.
    pub fn of(command: &Command) -> Result<(Self, String)> {
        let mut parent = Command::new(std::env::current_exe()?);
        parent.arg("--").arg(command.get_program()).args(command.get_args());
        parent.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let Output { stdout, stderr, .. } = parent.output()?;
        let stdout = String::from_utf8_lossy(&stdout);
        let (printed, cost) =
            stdout.rsplit_once('\n').with_context(|| String::from_utf8_lossy(&stderr).into_owned())?;
        Ok((serde_json::from_str(cost)?, printed.to_owned()))
    }

    /// Runs a program, and prints its cost on a last line of its own.
    pub fn print_of(program: &OsStr, args: &[OsString]) -> Result<()> {
        let (started, busy_before) = (Instant::now(), busy_seconds());
        let used =
            Command::new(program).args(args).spawn().with_context(|| format!("cannot start {program:?}"))?.wait4()?;
        let cpu_seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
        let cost = Self {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds,
            other_cpu_seconds: (busy_seconds() - busy_before - cpu_seconds).max(0.0),
            peak_mib: used.rusage.maxrss as f64 / 1_048_576.0,
            failed: !used.status.success(),
        };
        print!("\n{}", serde_json::to_string(&cost)?);
        Ok(())
    }

    /// Times work that the server does alone.
    pub fn of_waiting(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let started = Instant::now();
        work()?;
        Ok(Self { seconds: started.elapsed().as_secs_f64(), ..Self::default() })
    }

    /// One step after another.
    pub fn then(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            cpu_seconds: self.cpu_seconds + next.cpu_seconds,
            other_cpu_seconds: self.other_cpu_seconds + next.other_cpu_seconds,
            peak_mib: self.peak_mib.max(next.peak_mib),
            failed: self.failed || next.failed,
        }
    }

    pub fn median(costs: &[Self]) -> Self {
        let median = |field: fn(&Self) -> f64| {
            let mut values: Vec<_> = costs.iter().map(field).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
        };
        Self {
            seconds: median(|c| c.seconds),
            cpu_seconds: median(|c| c.cpu_seconds),
            other_cpu_seconds: median(|c| c.other_cpu_seconds),
            peak_mib: median(|c| c.peak_mib),
            failed: costs.iter().any(|c| c.failed),
        }
    }
}

/// Reads the machine's CPU time so far. It is not a number on any system but Linux.
fn busy_seconds() -> f64 {
    let Ok(stat) = std::fs::read_to_string("/proc/stat") else { return f64::NAN };
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).map_while(|ticks| ticks.parse().ok()).collect();
    // These are user, nice, system, and the two kinds of interrupt, in hundredths of a second.
    [0, 1, 2, 5, 6].iter().map(|&i| ticks[i]).sum::<f64>() / 100.0
}

pub fn print_row(table: &str, what: &str, costs: &[Cost], result: &str) {
    let Cost { seconds, cpu_seconds, other_cpu_seconds, peak_mib, failed } = Cost::median(costs);
    let exit = if failed { "; it ended with an error" } else { "" };
    let used = match peak_mib > 0.0 {
        true => format!("{cpu_seconds:.2} s | {other_cpu_seconds:.1} s | {peak_mib:.0} MiB"),
        false => "- | - | -".to_owned(),
    };
    println!("| {table} | {what} | {seconds:.2} s | {used} | {result}{exit} |");
}
