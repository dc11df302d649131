//! The tables that are copied. The server makes their rows from the key, so every run has the same.

use stagecopy_kit::Database;

pub struct Table {
    pub name: &'static str,
    columns: &'static str,
    /// A row's values, from the number `n`.
    values: &'static str,
    /// Sums that a lost or damaged row would change.
    sums: &'static str,
    /// Only the source has an index on these.
    indexed: &'static [&'static str],
}

pub const VISITS: Table = Table {
    name: "Visits",
    columns:
        "ID bigint NOT NULL PRIMARY KEY, Quantity int NOT NULL, Code varchar(20) NOT NULL, Name nvarchar(100) NULL,
        Total decimal(18, 2) NOT NULL, Score float NOT NULL, InsertDT datetime NULL, UpdateDT datetime NULL",
    values: "n, n % 50021, CONCAT('code-', n % 9973), CONCAT(N'Customer number ', n), n % 100000 * 0.01, n * 0.5,
        '2024-01-02T03:04:05', '2024-01-02T03:04:05'",
    sums: "SUM(CAST(Quantity AS bigint)), SUM(Total), SUM(CAST(LEN(Name) AS bigint))",
    indexed: &["InsertDT", "UpdateDT"],
};

pub const ORDERS: Table = Table {
    name: "Orders",
    columns: "ID int NOT NULL PRIMARY KEY, CustomerID int NOT NULL, Reference uniqueidentifier NOT NULL, Status varchar(12) NOT NULL,
        Quantity smallint NOT NULL, Total decimal(18, 2) NOT NULL, OrderedOn date NOT NULL, Comment nvarchar(100) NULL,
        InsertDT datetime NULL, UpdateDT datetime NULL",
    values: "n, n % 50021, CAST(CONCAT(CAST(10000000 + n AS varchar(8)), '-0000-4000-8000-00000000CAFE') AS uniqueidentifier),
        CASE n % 3 WHEN 0 THEN 'open' WHEN 1 THEN 'shipped' ELSE 'invoiced' END, n % 20, n % 100000 * 0.01, '2024-01-02',
        CASE WHEN n % 4 > 0 THEN CONCAT(N'Deliver to the back door, ref. ', n) END, '2024-01-02T03:04:05', '2024-01-02T03:04:05'",
    sums: "SUM(CAST(Quantity AS bigint)), SUM(Total), COUNT(Comment)",
    indexed: &[],
};

pub const WIDE: Table = Table {
    name: "Articles",
    columns: "ID int NOT NULL PRIMARY KEY, Title nvarchar(200) NOT NULL, Summary nvarchar(1000) NOT NULL, Body nvarchar(max) NOT NULL",
    values: "n, CONCAT(N'Article ', n), REPLICATE(CONCAT(N'Größe ', n, N'. '), 30), REPLICATE(CONCAT(N'Paragraph of article ', n, N'. '), 60)",
    sums: "SUM(CAST(LEN(Summary) AS bigint)), SUM(CAST(LEN(Body) AS bigint))",
    indexed: &[],
};

pub const BLOBS: Table = Table {
    name: "Documents",
    columns: "ID int NOT NULL PRIMARY KEY, Content varbinary(max) NOT NULL",
    values: "n, CAST(REPLICATE(CAST(CAST(1000000000 + n AS varchar(10)) AS varchar(max)), 524288) AS varbinary(max))",
    sums: "SUM(CAST(DATALENGTH(Content) AS bigint))",
    indexed: &[],
};

impl Table {
    pub fn create(&self, database: &Database, name: &str) {
        database.exec(&format!("DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({})", self.columns));
    }

    pub fn fill(&self, database: &Database, rows: u64) {
        self.create(database, self.name);
        database.exec("CREATE TABLE Digits (d int)");
        database.insert("Digits", (0..rows.min(10_000)).map(|d| d.to_string()));
        for base in (0..rows).step_by(10_000) {
            database.exec(&format!("INSERT INTO {} SELECT {} FROM (SELECT {base} + d + 1 AS n FROM Digits) AS a WHERE n <= {rows} ORDER BY n", self.name, self.values));
        }
        database.exec("DROP TABLE Digits");
        self.indexed
            .iter()
            .for_each(|column| database.exec(&format!("CREATE INDEX By{column} ON {} ({column})", self.name)));
    }

    /// The number of rows, and then the sums.
    pub fn fingerprint(&self, database: &Database, name: &str) -> Vec<String> {
        database.rows(&format!("SELECT COUNT_BIG(*), SUM(CAST(ID AS bigint)), {} FROM {name}", self.sums)).concat()
    }
}

pub fn small_tables(source: &Database, tables: u64) {
    for i in 0..tables {
        source.exec(&format!(
            "CREATE TABLE T{i} (ID int PRIMARY KEY, V nvarchar(50), InsertDT datetime, UpdateDT datetime)"
        ));
        source.insert(&format!("T{i}"), (0..20).map(|id| format!("{id}, N'v', '20240101', '20240101'")));
    }
}
