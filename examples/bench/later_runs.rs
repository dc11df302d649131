//! What a run costs once the tables are loaded, and how that grows.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::Value;
use stagecopy_kit::{Link, Quality, Server};

use crate::{
    bench::{Bench, Job},
    measure::{Cost, print_row},
    tables::{ORDERS, VISITS, small_tables},
};

const COMPARE: &str = "mode = 'compare'\naudit = 'off'";

fn number(report: &Value, name: &str) -> f64 {
    report[name].as_f64().or(report["tables"][0][name].as_f64()).unwrap_or(f64::NAN)
}

fn behind(link: &Link, job: &Job) -> Job {
    Job {
        connections: job.connections.clone().map(|connection| connection + &link.detour()),
        tables: job.tables.clone(),
    }
}

impl Bench {
    pub fn quiet(&self, tables: u64) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        small_tables(&source, tables);
        let job = self.job(&source, &target, "");
        self.run(&job)?;
        let (costs, report) = self.repeat(&self.binary, &job, |_| ())?;
        ensure!((0..tables).all(|i| target.count(&format!("T{i}")) == 20), "a small table is not equal");
        let result = format!("{:.1} requests a table", number(&report, "requests") / tables as f64);
        print_row(&format!("{tables} tables of 20 rows"), "nothing changed", &costs, &result);
        Ok(())
    }

    /// Times the other commands, on one large table and on many small ones.
    pub fn commands(&self, rows: u64) -> Result<()> {
        for (name, query) in
            [(format!("{rows} Visits"), Some("SELECT * FROM Visits")), ("300 tables of 20 rows".to_owned(), None)]
        {
            let (source, target) = (self.server.database(), self.server.database());
            if query.is_some() {
                VISITS.fill(&source, rows)
            } else {
                small_tables(&source, 300)
            }
            let (job, file) = (self.job(&source, &target, ""), self.folder.path().join("written.toml"));
            self.run(&job)?;
            let copy = query.map(|query| vec!["copy", "--query", query, "--into", "Copied"]);
            for args in [vec!["verify"], vec!["plan"], vec!["check"], vec!["status"]].into_iter().chain(copy) {
                let cost = self.command(&self.binary, &job, &args)?.0;
                print_row(&name, &format!("`{}`", args[0]), &[cost], "");
            }
            let mut init = Command::new(&self.binary);
            init.args(["init", "--source", &job.connections[0], "--target", &job.connections[1], "-c"]).arg(&file);
            print_row(&name, "`init`", &[Cost::of(&init)?.0], "");
            std::fs::remove_file(file)?;
        }
        Ok(())
    }

    pub fn compare(&self, rows: u64) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        ORDERS.fill(&source, rows);
        let job = self.job(&source, &target, COMPARE);
        let loaded = number(&self.run(&job)?.1, "bytes");
        for (what, changed) in [("nothing changed", "1 = 0"), ("every hundredth row changed", "ID % 100 = 0")] {
            let change = |_| source.exec(&format!("UPDATE Orders SET Quantity = Quantity + 1 WHERE {changed}"));
            let (costs, report) = self.repeat(&self.binary, &job, change)?;
            ensure!(ORDERS.fingerprint(&source, "Orders") == ORDERS.fingerprint(&target, "Orders"), "not equal");
            let result = format!("{:.1}% of a first load's bytes", 100.0 * number(&report, "bytes") / loaded);
            print_row(&format!("{rows} Orders"), &format!("`compare`, {what}"), &costs, &result);
        }
        Ok(())
    }

    /// The baseline goes first, since it may not read the control tables of a later release.
    pub fn link(&self, rows: u64, baseline: Option<&Path>) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        ORDERS.fill(&source, rows);
        let job = self.job(&source, &target, COMPARE);
        self.run_binary(baseline.unwrap_or(&self.binary), &job)?;
        let link = Link::to(&self.server, Quality { bytes_per_second: Some(12_500_000), ..Quality::default() });
        for (who, binary) in
            baseline.map(|binary| ("baseline", binary)).into_iter().chain([("stagecopy", &*self.binary)])
        {
            for (way, job) in [("loopback", &job), ("100 Mbit/s", &behind(&link, &job))] {
                let (costs, report) = self.repeat(binary, job, |_| ())?;
                let what = format!("{who}, `compare`, nothing changed, {way}");
                print_row(&format!("{rows} Orders"), &what, &costs, &format!("{} compared", number(&report, "read")));
            }
        }
        Ok(())
    }

    /// This runs on the sandbox, since Babelfish has no Change Tracking.
    pub fn tracking(&self, rows: u64) -> Result<()> {
        let server = Server::sandbox();
        let (source, target) = (server.database(), server.database());
        source.exec(&format!("ALTER DATABASE {} SET CHANGE_TRACKING = ON", source.name));
        source.exec("CREATE TABLE T (ID int PRIMARY KEY, V int); ALTER TABLE T ENABLE CHANGE_TRACKING");
        source.insert("T", (0..rows).map(|id| format!("{id}, 0")));
        let job = self.job(&source, &target, "audit = 'off'");
        self.run(&job)?;
        let (costs, report) =
            self.repeat(&self.binary, &job, |_| source.exec("UPDATE T SET V = V + 1 WHERE ID < 100"))?;
        let result = format!("{} requests, {} rows read", number(&report, "requests"), number(&report, "read"));
        print_row(&format!("{rows} rows, sandbox"), "`change_tracking`, 100 changes", &costs, &result);
        Ok(())
    }

    pub fn deletes(&self) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        small_tables(&source, 40);
        let job = self.job(&source, &target, "");
        self.run(&job)?;
        let link = Link::to(&self.server, Quality { delay: Duration::from_millis(30), ..Quality::default() });
        for (what, tables) in [("nothing changed", 0), ("one delete in each", 40)] {
            let change = |run| (0..tables).for_each(|i| source.exec(&format!("DELETE FROM T{i} WHERE ID = {run}")));
            let (costs, report) = self.repeat(&self.binary, &behind(&link, &job), change)?;
            print_row("40 tables, 30 ms each way", what, &costs, &format!("{} requests", number(&report, "requests")));
        }
        Ok(())
    }

    pub fn numbered_view(&self, rows: u64) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        ORDERS.fill(&source, rows);
        source.exec("CREATE VIEW Numbered AS SELECT ROW_NUMBER() OVER (ORDER BY ID) AS N, Quantity, Total FROM Orders");
        let job =
            Job { tables: "[[table]]\nname = 'Numbered'\nkey = 'N'".to_owned(), ..self.job(&source, &target, "") };
        self.run(&job)?;
        let change = |_| source.exec("UPDATE Orders SET Quantity = Quantity + 1 WHERE ID % 100 = 0");
        let (costs, report) = self.repeat(&self.binary, &job, change)?;
        let result = format!("{} updated", number(&report, "updated"));
        print_row(&format!("view of {rows} rows with `ROW_NUMBER()`"), "`compare`, 1% changed", &costs, &result);
        Ok(())
    }

    /// `init` reads the catalogs and plans every table, and does no more. The client's CPU time is the figure.
    pub fn planning(&self, tables: u64) -> Result<()> {
        let server = Server::sandbox();
        let (source, target) = (server.database(), server.database());
        for i in 0..tables {
            source.exec(&format!("CREATE TABLE T{i} (ID int PRIMARY KEY, Parent int REFERENCES T{} (ID))", i / 2));
        }
        let file = self.folder.path().join("planned.toml");
        let mut init = Command::new(&self.binary);
        init.args(["init", "--source", &source.connection_string(), "--target", &target.connection_string(), "-c"])
            .arg(&file);
        let costs = (0..self.runs).map(|_| {
            let cost = Cost::of(&init)?.0;
            std::fs::remove_file(&file)?;
            Ok(cost)
        });
        print_row(
            &format!("{tables} tables, sandbox"),
            "`init`, which plans them all",
            &costs.collect::<Result<Vec<_>>>()?,
            "",
        );
        Ok(())
    }
}
