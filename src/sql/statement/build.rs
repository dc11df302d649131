//! Statements that take as long as their table is large, and how each gets along with its readers.

use itertools::Itertools;

use crate::sql::model::{ColumnDef, Compression, IndexDef, ObjectName, Size, SqlType, quote};

/// Only a columnstore of this name is ours to drop.
pub const COLUMNSTORE: &str = "stagecopy_columnstore";

#[derive(Debug, Clone)]
pub struct Build {
    pub statement: String,
    pub build_mode: BuildMode,
    /// Readers pass it while it waits for its lock. Otherwise they queue up behind it.
    pub has_low_priority: bool,
    /// This is the table and the index, if the statement creates or rebuilds just one.
    index: Option<(ObjectName, String)>,
}

impl Build {
    /// Says whether running it goes on with the paused build of this index.
    pub fn resumes(&self, table: &ObjectName, index: &str) -> bool {
        self.build_mode == BuildMode::Resumable
            && self.index.as_ref().is_some_and(|own| own.0.same_as(table) && own.1 == index)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildMode {
    /// It is one transaction, which keeps its locks to its end.
    Offline,
    Online,
    /// If its connection is closed, the same statement goes on from where it was.
    Resumable,
}

impl From<String> for Build {
    fn from(statement: String) -> Self {
        Self { statement, build_mode: BuildMode::Offline, has_low_priority: false, index: None }
    }
}

/// What a server's edition and release can do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Builder {
    /// This is the major version, if the edition builds online.
    online_release: Option<u32>,
}

impl Builder {
    pub fn new(engine_edition: Option<u32>, major_version: Option<u32>) -> Self {
        let online_release = match engine_edition {
            // Enterprise and Developer.
            Some(3) => major_version,
            // Azure SQL Database and Managed Instance say 12, and have all that is new.
            Some(5 | 8) => Some(u32::MAX),
            _ => None,
        };
        Self { online_release }
    }

    /// `best` is the build mode that the table and the index allow.
    pub fn create(self, table: &ObjectName, name: &str, def: &IndexDef, level: Compression, best: BuildMode) -> Build {
        let statement = format!("CREATE INDEX {} ON {} {}", quote(name), table.quoted(), def.clause());
        let build = self.build(statement, Some(level).filter(|&level| level != Compression::None), best, 15, 16);
        Build { index: Some((table.clone(), name.to_owned())), ..build }
    }

    /// Without an index's name, it is the heap that is rebuilt.
    pub fn rebuild(self, table: &ObjectName, index: Option<&str>, level: Compression, best: BuildMode) -> Build {
        let (statement, best) = match index {
            Some(name) => (format!("ALTER INDEX {} ON {} REBUILD", quote(name), table.quoted()), best),
            None => (format!("ALTER TABLE {} REBUILD", table.quoted()), best.min(BuildMode::Online)),
        };
        Build {
            index: index.map(|name| (table.clone(), name.to_owned())),
            ..self.build(statement, Some(level), best, 14, 12)
        }
    }

    /// The statement can be resumed from one major version on, and takes a low priority from another.
    fn build(self, head: String, level: Option<Compression>, best: BuildMode, resumes: u32, yields: u32) -> Build {
        let build_mode = best.min(match self.online_release {
            None => BuildMode::Offline,
            Some(release) if release < resumes => BuildMode::Online,
            Some(_) => BuildMode::Resumable,
        });
        let has_low_priority = build_mode > BuildMode::Offline && self.online_release >= Some(yields);
        let wait = " (WAIT_AT_LOW_PRIORITY (MAX_DURATION = 1 MINUTES, ABORT_AFTER_WAIT = SELF))";
        let options = [
            level.map(Compression::option),
            (build_mode > BuildMode::Offline)
                .then(|| format!("ONLINE = ON{}", if has_low_priority { wait } else { "" })),
            (build_mode == BuildMode::Resumable).then(|| "RESUMABLE = ON".to_owned()),
        ];
        let options = options.into_iter().flatten().join(", ");
        let statement = if options.is_empty() { format!("{head};") } else { format!("{head} WITH ({options});") };
        Build { statement, build_mode, has_low_priority, index: None }
    }
}

impl BuildMode {
    /// The best build mode for an index that holds this column.
    pub fn for_column(column: &ColumnDef) -> Self {
        match column.ty {
            SqlType::Char(Size::Legacy) | SqlType::NChar(Size::Legacy) | SqlType::Binary(Size::Legacy) => Self::Offline,
            SqlType::RowVersion => Self::Online,
            _ if column.ty.key_bytes().is_none() => Self::Online,
            _ => Self::Resumable,
        }
    }
}

pub fn drop_index(table: &ObjectName, name: &str) -> String {
    format!("DROP INDEX {} ON {};\n", quote(name), table.quoted())
}

/// Gives up a build that is paused, which lets no other change to its table through.
pub fn abort(table: &ObjectName, name: &str) -> String {
    format!("ALTER INDEX {} ON {} ABORT;\n", quote(name), table.quoted())
}

pub fn create_columnstore(table: &ObjectName) -> String {
    format!("CREATE CLUSTERED COLUMNSTORE INDEX {COLUMNSTORE} ON {};\n", table.quoted())
}

pub fn update_statistics(table: &ObjectName) -> String {
    format!("UPDATE STATISTICS {};", table.quoted())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_gets_the_options_that_it_has() {
        let table = ObjectName::new("dbo", "T");
        let def = IndexDef::ascending(["A"]);
        let options = |build: Build| ["ONLINE", "RESUMABLE", "LOW_PRIORITY"].map(|word| build.statement.contains(word));
        for (edition, release, create, rebuild) in [
            (2, 16, [false; 3], [false; 3]),
            (3, 13, [true, false, false], [true, false, true]),
            (3, 14, [true, false, false], [true; 3]),
            (3, 15, [true, true, false], [true; 3]),
            (3, 16, [true; 3], [true; 3]),
            (5, 12, [true; 3], [true; 3]),
        ] {
            let builder = Builder::new(Some(edition), Some(release));
            let best = BuildMode::Resumable;
            assert_eq!(options(builder.create(&table, "i", &def, Compression::None, best)), create);
            assert_eq!(options(builder.rebuild(&table, Some("i"), Compression::Page, best)), rebuild);
        }
    }
}
