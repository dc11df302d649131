//! Writes the commands that messages advise. No other code writes one, so all are quoted alike and are safe to paste.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::{job::Job, sql::ObjectName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Check,
    Run,
    RunFull,
    RunLonger,
    AllowMassDelete,
    AllowNewSource,
    Reload,
    Retire,
    /// Without `--yes`, the command only lists what it would erase.
    Forget,
    ForgetNow,
}

impl Action {
    fn words(self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Run => "run",
            Self::RunFull => "run --full",
            Self::RunLonger => "run --max-time 7d",
            Self::AllowMassDelete => "run --allow-mass-delete",
            Self::AllowNewSource => "run --allow-new-source",
            Self::Reload => "reload",
            Self::Retire => "retire",
            Self::Forget => "forget",
            Self::ForgetNow => "forget --yes",
        }
    }
}

/// The job, the databases and the table that a message is about.
#[derive(Debug, Clone, Default)]
pub struct Place {
    /// This is a full path, since a message may be read in another folder than the one in which its run started.
    job_file: Option<PathBuf>,
    /// This is empty in a job with one source.
    databases: Vec<String>,
    tables: Vec<ObjectName>,
}

impl Place {
    pub fn of<Source>(job: &Job<Source>) -> Self {
        let database = if job.databases.is_some() { job.database.clone() } else { None };
        Self { job_file: job.file.clone(), databases: Vec::from_iter(database), tables: Vec::new() }
    }

    pub fn of_file(job_file: &Path) -> Self {
        Self { job_file: std::path::absolute(job_file).ok(), ..Self::default() }
    }

    pub fn table(&self, table: &ObjectName) -> Self {
        self.tables([table.clone()])
    }

    pub fn tables(&self, names: impl IntoIterator<Item = ObjectName>) -> Self {
        Self { tables: Vec::from_iter(names), ..self.clone() }
    }

    pub fn databases(&self, names: impl IntoIterator<Item = String>) -> Self {
        Self { databases: Vec::from_iter(names), ..self.clone() }
    }

    /// Returns the command that does the action to this place and to no other, quoted for the shell of this platform.
    pub fn command(&self, action: Action) -> String {
        self.command_for(action, if cfg!(windows) { quote_for_windows } else { quote_for_unix })
    }

    fn command_for(&self, action: Action, quote: fn(&str) -> String) -> String {
        let mut words = vec!["stagecopy".to_owned(), action.words().to_owned()];
        // A name that begins with a dash would be taken for an option.
        for table in &self.tables {
            let name = if table.schema.starts_with('-') { table.quoted() } else { table.to_string() };
            words.push(quote(&name));
        }
        for name in &self.databases {
            let separator = if name.starts_with('-') { '=' } else { ' ' };
            words.push(format!("--database{separator}{}", quote(name)));
        }
        if let Some(path) = &self.job_file {
            words.push(format!("-c {}", quote(&path.to_string_lossy())));
        }
        words.join(" ")
    }
}

fn quote_for_unix(word: &str) -> String {
    shell_words::quote(word).into_owned()
}

/// The result has to suit both cmd.exe and PowerShell, which agree only on double quotes.
fn quote_for_windows(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || r"._-:\/".contains(c);
    let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
    if word.chars().all(is_plain) {
        return word.to_owned();
    }
    if !word.contains(['$', '%']) {
        return quoted(word);
    }
    // Either shell would expand a variable inside quotes too, unless the quotes end right after its `$` or `%`. So only
    // the stretches of characters that are not plain are quoted.
    let mut result = String::new();
    for (are_plain, letters) in &word.chars().chunk_by(|&c| is_plain(c)) {
        let stretch = String::from_iter(letters);
        result += &if are_plain { stretch } else { quoted(&stretch) };
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unix_shell_reads_back_each_name_as_it_is() {
        let mut rng = fastrand::Rng::with_seed(28);
        let letters: Vec<_> = "aZ9é -_.'\"`$%*?[]{}\\;&|<>()!#~=\n".chars().collect();
        for _ in 0..2000 {
            let mut name = || (0..rng.usize(1..6)).map(|_| letters[rng.usize(..letters.len())]).collect::<String>();
            let table = ObjectName::new(name(), name());
            let database = name();
            let path = format!("/{}", name());
            let place = Place { job_file: Some(path.clone().into()), ..Place::default() };
            let command = place.table(&table).databases([database.clone()]).command_for(Action::Retire, quote_for_unix);

            let words = shell_words::split(&command).unwrap();
            assert!(!words[2].starts_with('-') && words[2].parse() == Ok(table), "{command}");
            assert_eq!(words[3..words.len() - 2].join("="), format!("--database={database}"));
            assert_eq!(words[words.len() - 2..], ["-c", &path]);
        }
    }

    #[test]
    fn windows_shells_find_no_variable_and_no_second_command() {
        for (word, quoted) in [
            (r"C:\jobs\shop.toml", r"C:\jobs\shop.toml"),
            (r"C:\Program Files\shop.toml", r#""C:\Program Files\shop.toml""#),
            ("R&D", r#""R&D""#),
            ("dbo.CRONUS Ltd$Item", r#"dbo.CRONUS" "Ltd"$"Item"#),
        ] {
            assert_eq!(quote_for_windows(word), quoted);
        }
    }
}
