//! What a report pays for reading the published views, and not the tables.

use anyhow::{Result, ensure};
use stagecopy_kit::Database;

use crate::{
    bench::Bench,
    measure::{Cost, print_row},
    tables::VISITS,
};

/// Each is sent so many times, with `@@` for the schema and `#` for a key.
const QUERIES: [(&str, u64, &str); 4] = [
    ("1,000 lookups by key, a request each", 1_000, "SELECT Quantity FROM @@.Visits WHERE ID = #"),
    (
        "10,000 lookups in a loop on the server",
        1,
        "DECLARE @id bigint = 0, @sum bigint = 0; WHILE @id < 70000 BEGIN SET @id += 7;
         SELECT @sum = @sum + Quantity FROM @@.Visits WHERE ID = @id; END; SELECT @sum",
    ),
    (
        "a join",
        1,
        "SELECT CAST(SUM(v.Total) AS money) FROM @@.Visits AS v JOIN @@.Customers AS c ON c.ID = v.Quantity WHERE c.Region = 3",
    ),
    ("a scan", 1, "SELECT CAST(SUM(Total) AS money) FROM @@.Visits WHERE Score > 10"),
];

impl Bench {
    pub fn views(&self, rows: u64) -> Result<()> {
        let (source, target) = (self.server.database(), self.server.database());
        VISITS.fill(&source, rows);
        source.exec("CREATE TABLE Customers (ID int PRIMARY KEY, Region int NOT NULL)");
        source.exec("INSERT INTO Customers SELECT DISTINCT Quantity, Quantity % 10 FROM Visits");
        target.let_readers_pass_writers();
        let job = self.job(&source, &target, "history = 'history.*'\npublish = 'report.*'");
        self.run(&job)?;
        source.exec("UPDATE Visits SET Total = Total + 1, UpdateDT = GETDATE() WHERE ID % 100 = 0");
        self.run(&job)?;
        ensure!(target.count("history.Visits") as u64 == rows / 100, "the history lacks its versions");
        for (what, times, query) in QUERIES {
            let ask = |database: &Database, schema: &str| -> Vec<String> {
                let query = query.replace("@@", schema);
                (0..times).map(|i| database.text(&query.replace('#', &(1 + i * rows / times).to_string()))).collect()
            };
            let (mut costs, expected) = ([Vec::new(), Vec::new()], ask(&source, "dbo"));
            for _ in 0..self.runs {
                for (schema, costs) in ["dbo", "report"].into_iter().zip(&mut costs) {
                    costs.push(Cost::of_waiting(|| {
                        ensure!(ask(&target, schema) == expected, "{what} in {schema} is wrong");
                        Ok(())
                    })?);
                }
            }
            let [tables, views] = costs.each_ref().map(|costs| Cost::median(costs).seconds);
            let result = format!("{:.2} times the tables' {tables:.2} s", views / tables);
            print_row(&format!("{rows} Visits, 1% in the history"), &format!("{what}, views"), &costs[1], &result);
        }
        Ok(())
    }
}
