//! What a command has printed, and how it has ended.

use serde_json::Value;
use stagecopy_kit::Database;

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "exit {:?}, not {code}\n{}\n{:.3000}", self.code, self.stderr, self.stdout);
        self
    }

    /// Letter case does not count: Babelfish lower-cases names.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        let all = format!("{}\n{}", self.stdout, self.stderr);
        for word in words {
            assert!(all.to_lowercase().contains(&word.to_lowercase()), "no `{word}` in:\n{all}");
        }
        self
    }

    #[track_caller]
    pub fn object(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("one JSON object on stdout")
    }

    #[track_caller]
    pub fn table(&self, name: &str) -> Value {
        let name = if name.contains('.') { name.to_owned() } else { format!("dbo.{name}") };
        let tables = self.object()["tables"].as_array().unwrap().clone();
        tables
            .into_iter()
            .find(|table| table["name"].as_str().unwrap().eq_ignore_ascii_case(&name))
            .expect("the table is in the result")
    }

    /// Returns the first line of the result that is about this database.
    #[track_caller]
    pub fn of(&self, database: &Database) -> Value {
        let tables = self.object()["tables"].as_array().unwrap().clone();
        tables.into_iter().find(|table| table["database"] == database.name).expect(&self.stdout)
    }

    #[track_caller]
    pub fn written(&self, table: &str) -> [u64; 3] {
        let table = self.table(table);
        ["inserted", "updated", "deleted"].map(|count| table[count].as_u64().unwrap())
    }

    pub fn number(&self, name: &str) -> u64 {
        self.object()[name].as_u64().unwrap()
    }

    pub fn total(&self, count: &str) -> u64 {
        self.object()["tables"].as_array().unwrap().iter().map(|table| table[count].as_u64().unwrap()).sum()
    }
}
