//! What can go wrong on a connection, and what helps.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::Dialect;
use crate::sql::thrown;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {server}: {why}")]
    Connect { server: String, why: String, transient: bool },
    #[error("{message} (server error {code})")]
    Server {
        code: u32,
        message: String,
        /// The server's own words may quote a row, so they are only searched and never shown.
        original: SecretString,
    },
    #[error("the connection was lost: {0}")]
    Lost(String),
    #[error("the server was silent for {}; if a statement needs that long, raise `timeout` under [job]", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("a text value is not valid in its encoding; cast its column to varbinary, or add it to exclude_columns")]
    Undecodable,
    #[error(
        "the source's snapshot was lost, so the tables may not agree with each other; the next run takes a new one"
    )]
    SnapshotLost,
    #[error("{0}")]
    Driver(String),
}

/// Why a user's own SQL cannot be used. `PauseCondition` and `Refused` are added as context to the server's error.
#[derive(Debug, thiserror::Error)]
pub enum UnfitQuery {
    #[error("cannot evaluate `pause_when`")]
    PauseCondition,
    #[error("the source refuses the query")]
    Refused,
    #[error("the source finds no columns in the query; give a SELECT")]
    NoColumns,
    #[error("column {0} of the query has no name; give it one with AS")]
    Unnamed(i64),
    #[error("the query has two columns named {0}; rename one with AS")]
    NamedTwice(String),
}

/// What a run can do by itself after an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Do the same again, a little later.
    Retry,
    /// Other rows are in the way of a constraint, and have to be dealt with first.
    ResolveConflict,
    /// Carry text as bytes.
    ReadTextAsBytes,
    None,
}

/// The errors that pass: deadlock, lock timeout, snapshot and scan conflicts, a killed session, a schema change under a
/// bulk load, failover, and Azure's reconfiguration and throttling.
const TRANSIENT: [u32; 28] = [
    1205, 1222, 1204, 3960, 3961, 601, 596, 6005, 976, 978, 983, 4221, 4891, 615, 926, 10928, 10929, 10936, 40143,
    40197, 40501, 40540, 40613, 42108, 42109, 49918, 49919, 49920,
];

impl Error {
    pub const NO_SUCH_OBJECT: u32 = 208;
    pub const LOCK_TIMEOUT: u32 = 1222;
    pub const INDEX_EXISTS: u32 = 1913;
    pub const COLUMN_HAS_DEPENDENTS: u32 = 5074;

    pub fn code(&self) -> Option<u32> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Says whether the same request may succeed a little later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Connect { transient: true, .. })
            || self.code().is_some_and(Self::is_transient_code)
    }

    /// Says whether the login lacks a permission on an object, a column or the database.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(229 | 230 | 262))
    }

    /// Says whether a primary key or a unique index has refused a value.
    pub fn is_duplicate(&self) -> bool {
        matches!(self.code(), Some(1505 | 2601 | 2627))
    }

    /// Says whether the server's own message holds this name.
    pub fn mentions(&self, name: &str) -> bool {
        let Self::Server { original, .. } = self else { return false };
        original.expose_secret().to_lowercase().contains(&name.to_lowercase())
    }

    /// Says whether the table has to be put off, because another session has altered its target or is doing so.
    pub fn puts_off(&self) -> bool {
        matches!(self.code(), Some(thrown::PLAN_IS_STALE | thrown::TARGET_BUSY))
    }

    /// Says whether every other table would fail the same way.
    pub fn ends_run(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::SnapshotLost | Self::Server { code: thrown::LOCK_LOST, .. })
    }

    pub(super) fn is_transient_code(code: u32) -> bool {
        TRANSIENT.contains(&code)
    }
}

impl Recovery {
    /// Says whether the server itself refused a statement, and rolled it back, for a reason from which no run recovers.
    pub fn is_plain_refusal(error: &anyhow::Error) -> bool {
        let Some(cause) = error.downcast_ref::<Error>() else { return false };
        cause.code().is_some() && !cause.ends_run() && !cause.puts_off() && Self::of(error) == Self::None
    }

    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(error) if Error::is_transient(error) => Self::Retry,
            // A foreign key, a check, a unique index or a key has refused a row.
            Some(Error::Server { code: 547 | 2601 | 2627, .. }) => Self::ResolveConflict,
            Some(Error::Undecodable) => Self::ReadTextAsBytes,
            _ => Self::None,
        }
    }
}

impl From<tiberius::error::Error> for Error {
    fn from(error: tiberius::error::Error) -> Self {
        use tiberius::error::Error as Driver;
        match error {
            Driver::Server(token) => {
                let code = Dialect::error_code(token.code(), token.message());
                let message = without_values(code, token.message());
                Self::Server { code, message, original: token.message().into() }
            }
            Driver::Io { message, .. } => Self::Lost(message),
            Driver::Protocol(why) if why.contains("Never got") => Self::Lost(why.into_owned()),
            Driver::Protocol(why) if why.contains("UTF-16") => Self::Undecodable,
            Driver::Encoding(_) | Driver::Utf8 | Driver::Utf16 => Self::Undecodable,
            // The driver's own messages for these errors quote the value.
            Driver::BulkInput(_) | Driver::Conversion(_) => Self::Driver(
                "a value does not fit its column; if a table was altered during the run, run again".to_owned(),
            ),
            other => Self::Driver(other.to_string()),
        }
    }
}

/// Some of the server's messages quote row data, which must not reach a log. They come in the
/// login's language, so they are known by their numbers and replaced whole.
fn without_values(code: u32, message: &str) -> String {
    match code {
        1505 | 2601 | 2627 => "two rows would have the same value in a primary key or unique index",
        2628 => "a value is too long for its column",
        4819 => "the rows did not arrive in the order of the target's clustered index",
        220 | 232 | 244 | 245 | 248 | 6522 | 6601 | 6841 | 6842 | 6908..=6999 | 9400..=9465 | 13609 => {
            "a value could not be converted to the type that it needs"
        }
        _ => message,
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_quotes_row_data_in_any_language() {
        for (code, message) in [
            (2601, "Cannot insert duplicate key row in object 'dbo.T'. The duplicate key value is (alice)."),
            (2627, "Verletzung der PRIMARY KEY-Einschränkung. Der doppelte Schlüsselwert ist (alice)."),
            (2628, "Les données seront tronquées. Valeur tronquée : « alice »."),
            (245, "Conversion failed when converting the nvarchar value 'alice'"),
        ] {
            assert!(!without_values(code, message).contains("alice"), "{message}");
        }
        assert_eq!(without_values(207, "Invalid column name 'V'."), "Invalid column name 'V'.");
    }
}
