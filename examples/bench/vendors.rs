//! The tables that vendors make, each through its whole life: a first load, a quiet run, updates and deletes.

use anyhow::{Result, ensure};
use itertools::Itertools;
use stagecopy_kit::Database;

use crate::{
    bench::Bench,
    measure::{Cost, print_row},
};

/// Each also has the columns `N`, `Quantity` and an indexed `UpdateDT`.
struct VendorTable {
    name: &'static str,
    /// It has so many rows for each 2,000,000 of the large table.
    rows: u64,
    /// These are its columns, each with its value from the number `n`.
    columns: Vec<(String, String)>,
    key: &'static str,
}

fn tables() -> Vec<VendorTable> {
    let table = |name, rows, key, columns: &[(&str, &str)]| VendorTable {
        name,
        rows,
        key,
        columns: columns.iter().map(|(column, value)| ((*column).to_owned(), (*value).to_owned())).collect(),
    };
    let name = ("Name nvarchar(100) NULL", "CONCAT(N'Customer number ', n)");
    let total = ("Total decimal(18, 2) NOT NULL", "n % 100000 * 0.01");
    let guid = "CAST(CONCAT(10000000 + CAST(n AS bigint) * 7919 % 89999999, '-0000-4000-8000-', 100000000000 + n) AS uniqueidentifier)";
    let mut wide = table("Wide", 50_000, "N", &[]);
    for i in 0..97 {
        wide.columns.push(match i % 2 {
            0 => (format!("Text{i} nvarchar(30) NOT NULL"), format!("CONCAT(N'value ', n % {})", 50 + i)),
            _ => (format!("Amount{i} decimal(38, 20) NOT NULL"), format!("n % {} * 0.25", 50 + i)),
        });
    }
    let content = "CAST(REPLICATE(CAST(CAST(1000000000 + n AS varchar(10)) AS varchar(max)), 10000) AS varbinary(max))";
    let company =
        [("Company nvarchar(20) NOT NULL", "CONCAT(N'Order ', n / 4)"), ("Line int NOT NULL", "n % 4"), name, total];
    let ledger = [
        ("Voucher char(21) NOT NULL", "CONCAT('GL', 10000000 + n / 6)"),
        ("Posted date NOT NULL", "DATEADD(day, n / 6000, '2024-01-02')"),
        ("Line smallint NOT NULL", "n % 6"),
        ("Account char(31) NOT NULL", "CONCAT('000-', 1000 + n % 700, '-00')"),
        ("Debit numeric(19, 5) NOT NULL", "n % 9000 * 0.25"),
        ("Credit money NOT NULL", "n % 700"),
    ];
    let messages = [
        ("ID decimal(18, 0) NOT NULL", "n * 3"),
        ("Sent datetime2(3) NOT NULL", "DATEADD(second, n, '2024-01-02')"),
        ("IsRead bit NOT NULL", "n % 2"),
        ("Body nvarchar(max) NULL", "REPLICATE(N'A line of a message. ', n % 20 + 1)"),
    ];
    let readings = [
        ("Device smallint NOT NULL", "n % 500"),
        ("Taken datetime NOT NULL", "DATEADD(second, n, '2024-01-02')"),
        ("Reading float NOT NULL", "n * 0.37"),
        ("Quality tinyint NULL", "NULLIF(n % 9, 0)"),
    ];
    let articles = [
        ("Code varchar(30) NOT NULL", "CONCAT('ART-', n % 97, '-', n)"),
        ("Description varchar(500) NULL", "REPLICATE('Some words. ', n % 30)"),
        ("Picture varbinary(2000) NULL", "CAST(REPLICATE('x', n % 1000) AS varbinary(2000))"),
        ("Price smallmoney NOT NULL", "n % 1000"),
    ];
    vec![
        table("Guids", 300_000, "ID", &[("ID uniqueidentifier NOT NULL", guid), name, total]),
        table("TextKeys", 300_000, "Company, Line", &company),
        wide,
        table("Ntext", 300_000, "N", &[name, total, ("Remark ntext NULL", "NULL")]),
        table("Files", 2_000, "N", &[("Content varbinary(max) NOT NULL", content)]),
        table("NoKey", 300_000, "", &[name, total]),
        table("Ledger", 300_000, "Voucher, Posted, Line", &ledger),
        table("Messages", 200_000, "ID", &messages),
        table("Readings", 300_000, "Device, Taken", &readings),
        table("Articles", 100_000, "Code", &articles),
    ]
}

impl VendorTable {
    fn create(&self, database: &Database) {
        let columns = self.columns.iter().map(|(column, _)| column).join(", ");
        let key = if self.key.is_empty() { String::new() } else { format!(", PRIMARY KEY ({})", self.key) };
        database.exec(&format!(
            "CREATE TABLE {} (N int NOT NULL, Quantity int NOT NULL, UpdateDT datetime NULL, {columns}{key})",
            self.name
        ));
    }

    fn fill(&self, database: &Database, rows: u64) {
        self.create(database);
        database.exec("CREATE TABLE Digits (d int)");
        database.insert("Digits", (0..rows.min(10_000)).map(|d| d.to_string()));
        let values = self.columns.iter().map(|(_, value)| value).join(", ");
        for base in (0..rows).step_by(10_000) {
            database.exec(&format!(
                "INSERT INTO {} SELECT n, n % 50021, DATEADD(second, n, '2024-01-02'), {values} FROM (SELECT {base} + d + 1 AS n FROM Digits) AS a WHERE n <= {rows}",
                self.name
            ));
        }
        database.exec(&format!("DROP TABLE Digits; CREATE INDEX ByUpdateDT ON {} (UpdateDT)", self.name));
    }

    fn fingerprint(&self, database: &Database) -> Vec<String> {
        database
            .rows(&format!(
                "SELECT COUNT_BIG(*), SUM(CAST(N AS bigint)), SUM(CAST(Quantity AS bigint)) FROM {}",
                self.name
            ))
            .concat()
    }
}

const STAGES: [&str; 6] = [
    "first load",
    "freebcp out + in",
    "quiet run",
    "every row updated",
    "the run after that",
    "half of the rows deleted",
];

impl Bench {
    pub fn vendors(&self, scale: u64, only: &[String]) -> Result<()> {
        for table in tables().iter().filter(|table| only.is_empty() || only.iter().any(|name| name == table.name)) {
            let rows = (table.rows * scale / 2_000_000).max(2);
            let lives: Vec<_> = (0..self.runs).map(|_| self.life(table, rows)).try_collect()?;
            let costs = |stage: usize| lives.iter().map(|life| life[stage].0).collect_vec();
            for (stage, what) in STAGES.iter().enumerate() {
                let measure = if stage == 4 { 3 } else { 0 };
                let ratio = Cost::median(&costs(stage)).seconds / Cost::median(&costs(measure)).seconds;
                let result = format!("{ratio:.2} of \"{}\"; {}", STAGES[measure], lives[0][stage].1);
                print_row(&format!("{rows} {}", table.name), what, &costs(stage), &result);
            }
        }
        Ok(())
    }

    /// Returns the cost of each stage, and what else there is to say of it.
    fn life(&self, table: &VendorTable, rows: u64) -> Result<Vec<(Cost, String)>> {
        let (source, target, peers) = (self.server.database(), self.server.database(), self.server.database());
        table.fill(&source, rows);
        let (name, job) = (table.name, self.job(&source, &target, ""));
        // A live source has its statistics, though Babelfish refuses to update them. The checkpoint keeps one stage's dirty
        // pages out of the next one's time.
        let settle = || {
            for statement in [format!("UPDATE STATISTICS {name}"), "CHECKPOINT".to_owned()] {
                source.try_exec(&statement).ok();
            }
        };
        let run = || {
            settle();
            let (cost, report) = self.command(&self.binary, &job, &["run", "--allow-mass-delete"])?;
            ensure!(table.fingerprint(&target) == table.fingerprint(&source), "{name} is not equal: {report}");
            Ok((cost, format!("{} requests", report["requests"])))
        };

        let mut stages = vec![run()?];
        table.create(&peers);
        settle();
        let freebcp = self.freebcp(&source, name, "out")?.then(self.freebcp(&peers, name, "in")?);
        stages.push((freebcp, format!("{} rows arrived", table.fingerprint(&peers)[0])));
        drop(peers);
        stages.push(run()?);
        source.exec(&format!("UPDATE {name} SET Quantity = Quantity + 1, UpdateDT = GETDATE()"));
        stages.extend([run()?, run()?]);
        // The stamps leave the overlap, so that this run has only its deletes to make.
        for database in [&source, &target] {
            database.exec(&format!("UPDATE {name} SET UpdateDT = DATEADD(second, N, '2024-01-02')"));
        }
        run()?;
        source.exec(&format!("DELETE FROM {name} WHERE N % 2 = 0"));
        stages.push(run()?);
        Ok(stages)
    }
}
