//! Each command that a message advises is run as it is printed, in a job of two databases. It cures the fault of the
//! first, and leaves the second as it was, although that has the same fault wherever it can.

use stagecopy_kit::Database;

use crate::{
    lab::{Lab, Outcome, T, command_in, sorted},
    sharing::many_databases::{PUBLISH, TENANT, change, job_of_databases, job_of_tenants, tenants},
};

tests![
    mass_delete,
    table_gone,
    database_gone,
    database_no_longer_matched,
    other_source,
    source_restored,
    rows_lost,
    history_off,
    history_gone,
    target_moved,
    plain_values,
    values_of_another_type,
    mask_moved,
    excluded_values_are_kept,
    excluded_values_are_emptied,
    values_from_before_are_kept,
    values_from_before_are_emptied,
    foreign_column,
    key_moved,
    key_dropped,
    constant_changed,
    view_dropped,
    state_damaged,
    source_identity_damaged,
    excluded_column_of_a_renamed_table,
    target_of_a_renamed_table,
    no_target_yet,
    target_is_behind,
    view_gone,
    published_load_doubled,
    damage,
    retired_table,
];

const HISTORY: &str = "history = 'history.*'\n";
const MASK: &str = "expressions = { V = 'CAST(LEFT(V, 1) AS nvarchar(50))' }\n";
/// What concerns a whole target can be cured for one database only if that has a target of its own.
const APART: &str = "target = '{database}.*'\n";
const HISTORY_APART: &str = "target = '{database}.*'\nhistory = '{database}.*_history'\n";

struct Pair<'a> {
    lab: &'a Lab,
    a: Database,
    b: Database,
}

impl<'a> Pair<'a> {
    fn new(lab: &'a Lab, settings: &str) -> Self {
        let [a, b] = tenants(lab);
        lab.target.let_readers_pass_writers();
        let pair = Self { lab, a, b };
        pair.set(settings);
        pair
    }

    /// Both databases are loaded, and have changed a row since their first load.
    fn loaded(lab: &'a Lab, settings: &str) -> Self {
        let pair = Self::new(lab, settings);
        lab.run();
        change(&pair.a, "new");
        change(&pair.b, "new");
        lab.run();
        pair
    }

    fn set(&self, settings: &str) -> &Self {
        job_of_tenants(self.lab, &format!("{}{settings}", if settings.contains("{database}") { "" } else { TENANT }));
        self
    }

    fn in_sources(&self, sql: &str) -> &Self {
        self.a.exec(sql);
        self.b.exec(sql);
        self
    }

    /// `{database}` stands for each of the two.
    fn in_target(&self, sql: &str) -> &Self {
        for database in [&self.a, &self.b] {
            self.lab.target.exec(&sql.replace("{database}", &database.name));
        }
        self
    }

    /// Returns the second database's control rows, and its rows in every table that it may have any in.
    fn second(&self) -> Vec<Vec<Vec<String>>> {
        let (lab, name) = (self.lab, &self.b.name);
        let shared = ["T", "history.T", "report.T"].map(|table| (table.to_owned(), format!("Tenant = N'{name}'")));
        let own = ["T", "T_history", "T_report"].map(|table| (format!("{name}.{table}"), "1 = 1".to_owned()));
        let control = ("Processing".to_owned(), format!("SourceDatabase = N'{name}'"));
        let tables = shared.into_iter().chain(own).chain([control]).filter(|(table, _)| lab.target_has(table));
        // A shared table may get a column, in which the second database has no values.
        let values = |row: Vec<String>| row.into_iter().filter(|value| value != "<null>").collect();
        let rows = tables.map(|(table, own)| lab.target.rows(&format!("SELECT * FROM {table} WHERE {own}")));
        rows.filter(|rows| !rows.is_empty()).map(|rows| sorted(rows.into_iter().map(values).collect())).collect()
    }

    /// `asked` is the command that finds the fault, and `words` begin the one that it advises.
    #[track_caller]
    fn cure(&self, asked: &str, code: &str, words: &str) -> &Self {
        let found = self.lab.json(&[asked]);
        let tables = found.object()["tables"].as_array().unwrap().clone();
        let line = tables.iter().find(|table| table["database"] == self.a.name && table["error_code"] == code);
        self.paste(&command_in(&line.expect(&found.stdout)["error"], words))
    }

    #[track_caller]
    fn paste(&self, command: &str) -> &Self {
        let before = self.second();
        self.lab.paste(command).exits(0);
        let is_retired = command.starts_with("stagecopy retire --database");
        for then in [&["run"][..], &["verify"], &["status", "--max-lag", "1h"]].iter().filter(|_| !is_retired) {
            let output = self.lab.json(&[then, &["--database", &self.a.name][..]].concat());
            // A run of one database publishes, so `status` has nothing left to tell of.
            assert!(!output.exits(0).stdout.contains("\"error_code\":\""));
        }
        assert_eq!(self.second(), before);
        self
    }

    fn values(&self, table: &str) -> String {
        self.lab.values(&format!("SELECT V FROM {table} WHERE Tenant = N'{}' ORDER BY ID", self.a.name))
    }
}

fn mass_delete(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "max_delete = 0");
    assert_eq!(pair.in_sources("DELETE FROM T").cure("run", "mass-delete", "run").values("T"), "");
    Ok(())
}

fn table_gone(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, PUBLISH);
    pair.in_sources("DROP TABLE T; CREATE TABLE U (ID int PRIMARY KEY)").cure("run", "table-gone", "retire");
    assert_eq!(pair.values("report.T"), "new a2");
    Ok(())
}

fn database_gone(lab: &Lab) -> Outcome {
    let Pair { a, b, .. } = Pair::loaded(lab, "");
    drop(a);
    let gone = lab.run_fails(&["[database-gone]"]).object()["tables"][0]["error"].clone();
    lab.paste(&command_in(&gone, "retire")).exits(0);
    assert_eq!((lab.run().of(&b)["status"].as_str(), lab.target.count("T")), (Some("ok"), 4));
    Ok(())
}

fn database_no_longer_matched(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    job_of_databases(lab, &format!("databases = '{}'", pair.b.name), TENANT);
    assert_eq!(pair.cure("run", "database-gone", "retire").values("T"), "new a2");
    lab.run();
    Ok(())
}

fn other_source(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    let moved = r#"UPDATE Processing SET SourceIdentity = N'{"server":"old","address":"old,1433","database":"{database}"}'
        WHERE SourceDatabase = N'{database}'"#;
    pair.in_target(moved).cure("run", "other-source", "run --allow-new-source");
    Ok(())
}

fn source_restored(lab: &Lab) -> Outcome {
    let sandbox = lab.sandbox("restore a database")?;
    let pair = Pair::loaded(lab, "");
    sandbox.mark_restored(&pair.a.name);
    sandbox.mark_restored(&pair.b.name);
    pair.in_sources("UPDATE T SET V = N'old' WHERE ID = 1").cure("run", "source-restored", "run --full");
    assert_eq!(pair.values("T"), "old a2");
    Ok(())
}

fn rows_lost(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, HISTORY);
    assert_eq!(pair.in_target("DELETE FROM T").cure("run", "rows-lost", "reload").values("T"), "new a2");
    Ok(())
}

fn history_off(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, HISTORY);
    assert_eq!(pair.set("load_column = 'LoadID'").cure("run", "history-off", "reload").values("history.T"), "a1");
    Ok(())
}

fn history_gone(lab: &Lab) -> Outcome {
    Pair::loaded(lab, HISTORY_APART).in_target("DROP TABLE {database}.T_history").cure("run", "history-gone", "reload");
    Ok(())
}

fn target_moved(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, HISTORY);
    pair.set("target = 'moved.*'\nhistory = 'history.*'").cure("run", "target-moved", "reload");
    assert_eq!(pair.values("moved.T"), "new a2");
    Ok(())
}

fn plain_values(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, PUBLISH);
    pair.set(&format!("{PUBLISH}{MASK}")).cure("run", "plain-values", "reload");
    assert_eq!(pair.values("report.T"), "n a");
    assert!(!pair.values("history.T").contains("a1"));
    Ok(())
}

fn values_of_another_type(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, &format!("{HISTORY_APART}{MASK}"));
    pair.set(&format!("{HISTORY_APART}expressions = {{ V = 'LEN(V)' }}")).cure("run", "plain-values", "reload");
    Ok(())
}

fn mask_moved(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, MASK);
    assert_eq!(pair.set(&MASK.replace("V =", "W =")).cure("run", "mask-moved", "reload").values("T"), "new a2");
    Ok(())
}

fn excluded_values_are_kept(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    assert_eq!(pair.set("exclude_columns = 'V'").cure("run", "excluded-values", "run --full").values("T"), "new a2");
    Ok(())
}

fn excluded_values_are_emptied(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    assert_eq!(pair.set("exclude_columns = 'V'").cure("run", "excluded-values", "reload").values("T"), "<null> <null>");
    Ok(())
}

/// Each target has a row that the source lacks, with a value from before the first run.
fn with_values_from_before(lab: &Lab, words: &str) -> String {
    let pair = Pair::new(lab, &format!("{APART}{MASK}deletes = 'keep'"));
    pair.in_target("CREATE SCHEMA {database}").in_target(&T.replace("TABLE T", "TABLE {database}.T"));
    pair.in_target("INSERT INTO {database}.T (ID, V) VALUES (9, N'plain')").cure("run", "plain-values", words);
    lab.values(&format!("SELECT V FROM {}.T ORDER BY ID", pair.a.name))
}

fn values_from_before_are_kept(lab: &Lab) -> Outcome {
    assert_eq!(with_values_from_before(lab, "run --full"), "a a plain");
    Ok(())
}

fn values_from_before_are_emptied(lab: &Lab) -> Outcome {
    assert_eq!(with_values_from_before(lab, "reload"), "a a <null>");
    Ok(())
}

fn foreign_column(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    lab.target.exec("ALTER TABLE T ADD Note int");
    pair.in_target("UPDATE T SET Note = 7").in_sources("ALTER TABLE T ADD Note int").cure(
        "run",
        "foreign-column",
        "reload",
    );
    assert_eq!(lab.target.count("T WHERE Note = 7"), 2);
    Ok(())
}

fn key_moved(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, HISTORY_APART);
    pair.in_sources("ALTER TABLE T ADD Code int").in_sources("UPDATE T SET Code = -ID");
    pair.set(&format!("{HISTORY_APART}key = 'Code'")).cure("run", "key-moved", "reload");
    Ok(())
}

fn key_dropped(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, APART);
    pair.in_target("ALTER TABLE {database}.T ADD Note int").in_target("UPDATE {database}.T SET Note = 7");
    pair.set(&format!("{APART}key = []")).cure("run", "key-moved", "reload");
    Ok(())
}

fn constant_changed(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "constants = { Tenant = '{database}', Region = 'EU' }");
    pair.set("constants = { Tenant = '{database}', Region = 'US' }").cure("run", "constant-changed", "reload");
    assert_eq!(pair.values("T"), "new new a2 a2");
    Ok(())
}

fn view_dropped(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, &format!("{HISTORY_APART}publish = '{{database}}.*_report'"));
    pair.set(HISTORY_APART).cure("run", "view-dropped", "reload");
    assert!(!lab.target_has(&format!("{}.T_report", pair.a.name)));
    Ok(())
}

fn state_damaged(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, PUBLISH);
    pair.in_target("UPDATE Processing SET SyncState = N'{'").cure("status", "control-row-damaged", "reload");
    assert_eq!(pair.values("report.T"), "new a2");
    Ok(())
}

fn source_identity_damaged(lab: &Lab) -> Outcome {
    Pair::loaded(lab, "").in_target("UPDATE Processing SET SourceIdentity = N'{'").cure(
        "run",
        "control-row-damaged",
        "reload",
    );
    Ok(())
}

fn excluded_column_of_a_renamed_table(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "[[table]]\nname = 'T'\nexclude_columns = 'V'");
    pair.in_sources("EXEC sp_rename 'T', 'U', 'OBJECT'");
    lab.text(&["retire", "T"]).exits(0);
    pair.cure("run", "excluded-renamed", "reload");
    assert_eq!(pair.values("U"), "new a2");
    Ok(())
}

fn target_of_a_renamed_table(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, APART);
    pair.in_sources("EXEC sp_rename 'T', 'U', 'OBJECT'");
    pair.set(&format!("{APART}except = 'dbo.T'\n[[table]]\nname = 'U'\ntarget = '{{database}}.T'"));
    pair.cure("run", "target-claimed", "retire");
    Ok(())
}

fn no_target_yet(lab: &Lab) -> Outcome {
    assert_eq!(Pair::new(lab, "").cure("verify", "not-copied-yet", "run").values("T"), "a1 a2");
    Ok(())
}

fn target_is_behind(lab: &Lab) -> Outcome {
    Pair::loaded(lab, "").in_sources("ALTER TABLE T ADD N int NOT NULL DEFAULT 1").cure(
        "verify",
        "not-copied-yet",
        "run",
    );
    assert_eq!(lab.target.count("T WHERE N = 1"), 2);
    Ok(())
}

fn view_gone(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, &format!("{HISTORY_APART}publish = '{{database}}.*_report'"));
    pair.in_target("DROP VIEW {database}.T_report").cure("status", "view-damaged", "run");
    assert_eq!(lab.target.count(&format!("{}.T_report", pair.a.name)), 2);
    Ok(())
}

fn published_load_doubled(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, &format!("{HISTORY_APART}publish = '{{database}}.*_report'"));
    let columns = "ViewName, ControlTable, ControlID, LoadID, CurrentToUtc";
    let view = format!("ViewName LIKE '%{}%'", pair.a.name);
    lab.target.exec(&format!("INSERT INTO LoadPublished ({columns}) SELECT {columns} FROM LoadPublished WHERE {view}"));
    pair.cure("status", "view-damaged", "run");
    assert_eq!(lab.target.count(&format!("{}.T_report", pair.a.name)), 2);
    Ok(())
}

fn damage(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "audit = 'off'");
    let found = pair.in_target("UPDATE T SET V = N'spoilt' WHERE ID = 2").lab.json(&["verify"]).exits(1);
    assert_eq!(pair.paste(&command_in(&found.of(&pair.a)["notes"][0], "run --full")).values("T"), "new a2");
    Ok(())
}

fn retired_table(lab: &Lab) -> Outcome {
    let pair = Pair::loaded(lab, "");
    lab.text(&["retire", "T"]).exits(0);
    let skipped = pair.in_sources("DELETE FROM T WHERE ID = 2").lab.json(&["run", "T"]);
    assert_eq!(pair.paste(&command_in(&skipped.of(&pair.a)["notes"][0], "reload")).values("T"), "new");
    Ok(())
}
