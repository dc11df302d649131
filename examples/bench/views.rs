//! What a report pays for reading the published views, and not the tables.

use std::time::Duration;

use anyhow::{Result, ensure};
use stagecopy_kit::{Database, Kind};

use crate::{
    bench::{Bench, Job},
    measure::{Cost, print_row},
    tables::VISITS,
};

const SUM: &str = "SELECT CAST(SUM(Total) AS money)";

/// A target with two loads, of which the second has changed 1% of the rows.
struct Published {
    target: Database,
    label: String,
    /// Each tenant has this many.
    rows: u64,
    /// These conditions keep a query to one tenant, and a join to the same one.
    own: String,
    same: &'static str,
}

impl Bench {
    pub fn views(&self, rows: u64, tenants: u64) -> Result<()> {
        let published = self.published(rows / tenants, tenants)?;
        let Published { target, rows, own, same, .. } = &published;
        let lookup = |id: &str| format!("SELECT Quantity FROM @@.Visits WHERE ID = {id}{own}");
        for schema in ["dbo", "report"] {
            target.exec(&format!("CREATE PROCEDURE @@.Look @id bigint AS {}", lookup("@id")).replace("@@", schema));
        }
        let keys = || (0..1_000).map(|i| (1 + i * rows / 1_000).to_string());
        let calls: Vec<_> = keys().map(|id| format!("EXEC @@.Look {id}")).collect();
        self.ask_both(&published, "1,000 lookups by key, with a kept plan", &calls)?;
        let lookups: Vec<_> = keys().map(|id| lookup(&id)).collect();
        self.ask_both(&published, "1,000 lookups by key, each planned anew", &lookups)?;

        let in_a_loop = format!(
            "DECLARE @id bigint = 0, @sum bigint = 0; WHILE @id < 70000 BEGIN SET @id += 7;
             SELECT @sum = @sum + Quantity FROM @@.Visits WHERE ID = @id{own}; END; SELECT @sum"
        );
        let joined = format!("{SUM} FROM @@.Visits AS v JOIN @@.Customers AS c ON c.ID = v.Quantity{same}");
        let queries = [
            ("10,000 lookups in a loop on the server", in_a_loop),
            ("a scan", format!("{SUM} FROM @@.Visits WHERE Score > 10")),
            ("a range of a covering index", format!("{SUM} FROM @@.Visits WHERE Quantity < 10000{own}")),
            ("a join to all customers", format!("{joined} GROUP BY c.Region ORDER BY c.Region")),
            ("a join to a tenth of them", format!("{joined} WHERE c.Region = 3")),
        ];
        queries.into_iter().try_for_each(|(what, query)| self.ask_both(&published, what, &[query]))?;

        // PostgreSQL has no statistics on a union, and so plans a join of views blindly. This takes that out.
        let hint = if self.server.kind == Kind::Babelfish {
            target.exec(
                "SELECT set_config('enable_mergejoin', 'off', false), set_config('enable_nestloop', 'off', false)",
            );
            ""
        } else {
            " OPTION (HASH JOIN)"
        };
        self.ask_both(&published, "the same by hashing", &[format!("{joined} WHERE c.Region = 3{hint}")])
    }

    fn published(&self, rows: u64, tenants: u64) -> Result<Published> {
        let target = self.server.database();
        target.let_readers_pass_writers();
        let sources: Vec<_> =
            (0..tenants).map(|i| self.server.database_named(format!("{}_{i}", target.name))).collect();
        for source in &sources {
            VISITS.fill(source, rows);
            source.exec("CREATE TABLE Customers (ID int PRIMARY KEY, Region int NOT NULL)");
            source.exec(&format!(
                "INSERT INTO Customers SELECT DISTINCT Quantity, Quantity % 10 FROM Visits WHERE Quantity < {}",
                50_021 / tenants
            ));
            source.exec("CREATE INDEX ByCustomer ON Visits (Quantity) INCLUDE (Total)");
        }
        let settings = "indexes = 'source'\nhistory = 'history.*'\npublish = 'report.*'";
        let (job, own, same) = match &sources[..] {
            [source] => (self.job(source, &target, settings), String::new(), ""),
            _ => (
                Job::of_databases(&self.server, &format!("{}_*", target.name), &target, settings),
                format!(" AND Tenant = N'{}'", sources[0].name),
                " AND c.Tenant = v.Tenant",
            ),
        };
        self.run(&job)?;
        let change = "UPDATE Visits SET Total = Total + 1, UpdateDT = GETDATE() WHERE ID % 100 = 0";
        sources.iter().for_each(|source| source.exec(change));
        self.run(&job)?;
        ensure!(target.count("history.Visits") as u64 == rows / 100 * tenants, "the history lacks its versions");
        // Babelfish cannot be told to update statistics, and does so by itself within a minute or two.
        let unanalyzed = format!(
            "pg_catalog.pg_stat_user_tables WHERE CAST(schemaname AS varchar(128)) LIKE '{}%' AND n_mod_since_analyze > 10000",
            target.name
        );
        while self.server.kind == Kind::Babelfish && target.count(&unanalyzed) > 0 {
            std::thread::sleep(Duration::from_secs(5));
        }
        let label = format!("{tenants} × {rows} Visits, 1% in the history");
        Ok(Published { target, label, rows, own, same })
    }

    /// Sends the queries to the tables and to the views, whose schema stands for `@@`.
    fn ask_both(&self, published: &Published, what: &str, queries: &[String]) -> Result<()> {
        let ask = |schema: &str| -> Vec<_> {
            queries.iter().map(|query| published.target.rows(&query.replace("@@", schema))).collect()
        };
        let (mut costs, expected) = ([Vec::new(), Vec::new()], ask("dbo"));
        for _ in 0..self.runs {
            for (schema, costs) in ["dbo", "report"].into_iter().zip(&mut costs) {
                costs.push(Cost::of_waiting(|| {
                    ensure!(ask(schema) == expected, "{what} in {schema} is wrong");
                    Ok(())
                })?);
            }
        }
        let [tables, views] = costs.each_ref().map(|costs| Cost::median(costs).seconds);
        let result = format!("{:.2} times the tables' {tables:.3} s", views / tables);
        print_row(&published.label, &format!("{what}, views"), &costs[1], &result);
        Ok(())
    }
}
