//! `run --every 1s`: how long a commit takes to arrive, and whether the memory grows.

use std::{
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use stagecopy_kit::Database;

use crate::{bench::Bench, tables::VISITS};

/// It shares no factor with the period, so that commits fall into every part of a round.
const BETWEEN_COMMITS: Duration = Duration::from_millis(370);

fn resident_mib(process: u32) -> Result<f64> {
    let kib = Command::new("ps").args(["-o", "rss=", "-p", &process.to_string()]).output()?.stdout;
    Ok(String::from_utf8(kib)?.trim().parse::<f64>()? / 1024.0)
}

/// Returns the delay of each commit, and the memory after a tenth of the rounds and after all.
fn watch(source: &Database, target: &Database, process: u32, rounds: u64) -> Result<(Vec<Duration>, [f64; 2])> {
    let (mut commits, mut delays, mut early) = (Vec::<Instant>::new(), Vec::new(), None);
    let (started, mut round) = (Instant::now(), 0);
    while round < rounds {
        if started.elapsed() > BETWEEN_COMMITS * commits.len() as u32 {
            source.exec(&format!(
                "UPDATE Visits SET Quantity = {}, UpdateDT = GETDATE() WHERE ID = 1",
                commits.len() + 2
            ));
            commits.push(Instant::now());
            round = target.int("SELECT MAX(LoadID) FROM LoadWindowControl") as u64;
        }
        let arrived = target.int("SELECT Quantity FROM Visits WHERE ID = 1") as usize - 1;
        delays.extend(commits[delays.len()..arrived].iter().map(Instant::elapsed));
        ensure!(commits.len() - delays.len() < 200, "the commits no longer arrive");
        if early.is_none() && round >= rounds / 10 {
            early = Some(resident_mib(process)?);
        }
        sleep(Duration::from_millis(40));
    }
    Ok((delays, [early.unwrap_or(f64::NAN), resident_mib(process)?]))
}

impl Bench {
    pub fn rounds(&self, rows: u64, rounds: u64) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        VISITS.fill(&source, rows);
        let job = self.job(&source, &target, "");
        self.run(&job)?;
        let mut service = self.prepare(&self.binary, &job)?.args(["run", "-q", "--every", "1s"]).spawn()?;
        let watched = watch(&source, &target, service.id(), rounds);
        service.kill()?;
        service.wait()?;
        let (mut delays, [early, late]) = watched?;
        delays.sort();
        let [median, high, most] = [50, 99, 100].map(|share| delays[(delays.len() - 1) * share / 100].as_secs_f64());
        println!(
            "| {rows} Visits | `--every 1s`, {rounds} rounds | - | - | - | {late:.0} MiB | {early:.0} MiB after a tenth; of {} \
             commits, half arrive within {median:.2} s, 99% within {high:.2} s, and all within {most:.2} s |",
            delays.len()
        );
        Ok(())
    }
}
