//! Statements whose time grows with the size of their table, such as index builds, and how far each blocks readers.

use crate::sql::model::{ColumnDef, Compression, IndexDef, ObjectName, Size, SqlType, quote};

/// The name of the columnstores that we create. We drop no columnstore of another name.
pub const COLUMNSTORE: &str = "stagecopy_columnstore";

#[derive(Debug, Clone)]
pub struct Build {
    pub statement: String,
    pub build_mode: BuildMode,
    /// Readers can pass the statement while it waits for its lock. Otherwise they queue up behind it.
    pub has_low_priority: bool,
    /// The table and the name of the index, if the statement creates or rebuilds just one index.
    index: Option<(ObjectName, String)>,
}

impl Build {
    /// Says whether running this statement goes on with the paused build of `index`.
    pub fn resumes(&self, table: &ObjectName, index: &str) -> bool {
        self.build_mode == BuildMode::Resumable
            && self.index.as_ref().is_some_and(|(own_table, own_index)| own_table.same_as(table) && own_index == index)
    }
}

/// The modes are ordered from worst to best, so `min` gives the best mode that two limits allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildMode {
    /// The build is one transaction, which keeps its locks to its end.
    Offline,
    Online,
    /// If the build's connection is closed, the same statement later goes on from where it was.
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
    /// The major version, or `None` if the edition cannot build online.
    online_release: Option<u32>,
}

/// The first major versions in which a kind of statement has these features.
#[derive(Clone, Copy)]
struct FirstReleases {
    resumable: u32,
    low_priority: u32,
}

const CREATE_INDEX: FirstReleases = FirstReleases { resumable: 15, low_priority: 16 };
const REBUILD: FirstReleases = FirstReleases { resumable: 14, low_priority: 12 };

impl Builder {
    pub fn new(engine_edition: Option<u32>, major_version: Option<u32>) -> Self {
        let online_release = match engine_edition {
            // Enterprise and Developer.
            Some(3) => major_version,
            // Azure SQL Database and Managed Instance report version 12, but have all the newest features.
            Some(5 | 8) => Some(u32::MAX),
            _ => None,
        };
        Self { online_release }
    }

    /// `best` is the build mode that the table and the index allow.
    pub fn create(self, table: &ObjectName, name: &str, def: &IndexDef, level: Compression, best: BuildMode) -> Build {
        let statement = format!("CREATE INDEX {} ON {} {}", quote(name), table.quoted(), def.clause());
        let level = if level == Compression::None { None } else { Some(level) };
        let build = self.build(statement, level, best, CREATE_INDEX);
        Build { index: Some((table.clone(), name.to_owned())), ..build }
    }

    /// Rebuilds an index, or with `None` the heap.
    pub fn rebuild(self, table: &ObjectName, index: Option<&str>, level: Compression, best: BuildMode) -> Build {
        let (statement, best) = match index {
            Some(name) => (format!("ALTER INDEX {} ON {} REBUILD", quote(name), table.quoted()), best),
            None => (format!("ALTER TABLE {} REBUILD", table.quoted()), best.min(BuildMode::Online)),
        };
        Build {
            index: index.map(|name| (table.clone(), name.to_owned())),
            ..self.build(statement, Some(level), best, REBUILD)
        }
    }

    /// Ends the statement that `head` begins, with the best options that this server has for it.
    fn build(self, head: String, level: Option<Compression>, best: BuildMode, first: FirstReleases) -> Build {
        let best_of_server = match self.online_release {
            None => BuildMode::Offline,
            Some(release) if release < first.resumable => BuildMode::Online,
            Some(_) => BuildMode::Resumable,
        };
        let build_mode = best.min(best_of_server);
        let is_online = build_mode > BuildMode::Offline;
        let has_low_priority = is_online && self.online_release.is_some_and(|release| release >= first.low_priority);

        let mut options = Vec::new();
        if let Some(level) = level {
            options.push(level.option());
        }
        if is_online {
            let wait = " (WAIT_AT_LOW_PRIORITY (MAX_DURATION = 1 MINUTES, ABORT_AFTER_WAIT = SELF))";
            options.push(format!("ONLINE = ON{}", if has_low_priority { wait } else { "" }));
        }
        if build_mode == BuildMode::Resumable {
            options.push("RESUMABLE = ON".to_owned());
        }
        let options = options.join(", ");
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

/// Gives up a paused build. While a build is paused, its table cannot be altered in any other way.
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
