//! What can go wrong on a connection, and what helps.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {server}: {why}")]
    Connect { server: String, why: String, transient: bool },
    #[error("{message} (server error {code})")]
    Server { code: u32, message: String },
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Do the same again, a little later.
    Retry,
    /// Other rows are in the way.
    ResolveConflict,
    /// Carry text as bytes.
    ReadTextAsBytes,
    None,
}

/// Deadlock, lock timeout, snapshot and scan conflicts, a killed session, a schema change under a bulk load, failover, and Azure's
/// reconfiguration and throttling.
const TRANSIENT: [u32; 28] = [
    1205, 1222, 1204, 3960, 3961, 601, 596, 6005, 976, 978, 983, 4221, 4891, 615, 926, 10928, 10929, 10936, 40143,
    40197, 40501, 40540, 40613, 42108, 42109, 49918, 49919, 49920,
];

impl Error {
    /// Our own statements throw this number. It is far from 50,001 and the like, which users' triggers throw.
    pub const LOST_LOCK: u32 = 1_937_006_951;
    pub const LOCK_TIMEOUT: u32 = 1222;
    pub const INDEX_EXISTS: u32 = 1913;
    pub const COLUMN_HAS_DEPENDENTS: u32 = 5074;

    pub fn code(&self) -> Option<u32> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Says whether every other table would fail the same way.
    pub fn ends_run(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::SnapshotLost | Self::Server { code: Self::LOST_LOCK, .. })
    }

    pub(super) fn is_transient_code(code: u32) -> bool {
        TRANSIENT.contains(&code)
    }
}

impl Remedy {
    /// Says whether the server itself refused a statement, and rolled it back, for a reason that has no remedy.
    pub fn is_plain_refusal(error: &anyhow::Error) -> bool {
        let refused = error.downcast_ref().is_some_and(|error: &Error| error.code().is_some() && !error.ends_run());
        refused && Self::of(error) == Self::None
    }

    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(Error::Lost(_) | Error::Connect { transient: true, .. }) => Self::Retry,
            Some(Error::Server { code, .. }) if Error::is_transient_code(*code) => Self::Retry,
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
                Self::Server { code: token.code(), message: without_values(token.code(), token.message()) }
            }
            Driver::Io { message, .. } => Self::Lost(message),
            Driver::Protocol(why) if why.contains("Never got") => Self::Lost(why.into_owned()),
            Driver::Protocol(why) if why.contains("UTF-16") => Self::Undecodable,
            Driver::Encoding(_) | Driver::Utf8 | Driver::Utf16 => Self::Undecodable,
            // These quote the value.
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
