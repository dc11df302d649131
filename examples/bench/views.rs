//! What a report pays for reading the published views, and not the tables.

use anyhow::{Result, ensure};

use crate::{
    bench::Bench,
    measure::{Cost, print_row},
    tables::VISITS,
};

/// `@@` stands for the schema.
const QUERIES: [(&str, &str); 3] = [
    (
        "10,000 lookups by key",
        "DECLARE @i bigint = 0, @sum bigint = 0, @id bigint; WHILE @i < 10000 BEGIN SET @i += 1; SET @id = @i * 7;
         SELECT @sum = @sum + Quantity FROM @@.Visits WHERE ID = @id; END; SELECT @sum",
    ),
    (
        "a join",
        "SELECT SUM(v.Total) FROM @@.Visits AS v JOIN @@.Customers AS c ON c.ID = v.Quantity WHERE c.Region = 3",
    ),
    ("a scan", "SELECT SUM(Total) FROM @@.Visits WHERE Score > 10"),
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
        for table in ["dbo.Visits", "dbo.Customers", "history.Visits", "history.Customers", "dbo.LoadPublished"] {
            // Babelfish has no statistics until it is asked for them.
            target.try_exec(&format!("ANALYZE {table}")).ok();
        }
        for (what, query) in QUERIES {
            let (mut costs, expected) = ([Vec::new(), Vec::new()], source.text(&query.replace("@@", "dbo")));
            for _ in 0..self.runs {
                for (schema, costs) in ["dbo", "report"].into_iter().zip(&mut costs) {
                    costs.push(Cost::of_waiting(|| {
                        ensure!(target.text(&query.replace("@@", schema)) == expected, "{what} in {schema} is wrong");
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
