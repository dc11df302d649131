//! Why a login failed, and what to change.

use std::io;

use tiberius::error::Error as DriverError;

use crate::{
    job::{Endpoint, Login},
    server::Error,
};

pub(super) enum Failure {
    NoAnswer,
    /// The server declines to encrypt.
    NoTls,
    Handshake(String),
    Certificate {
        why: String,
        /// The certificate does not hold the name that was asked for.
        has_other_name: bool,
    },
    /// The server greeted us, and then left the login waiting.
    SlowLogin,
    /// The connection broke after the greeting, or Windows would not do its part of the login.
    BrokenLogin(String),
    Driver(DriverError),
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Driver(error.into())
    }
}

impl Failure {
    /// Says whether the server took the connection, and it then ended with no word from the server.
    pub fn may_be_a_cut(&self) -> bool {
        use io::ErrorKind::*;
        match self {
            Self::Handshake(_) | Self::BrokenLogin(_) => true,
            Self::Driver(DriverError::Io { kind, .. }) => {
                matches!(kind, UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe)
            }
            _ => false,
        }
    }

    /// Returns the cause with advice on what to change, and whether trying again may help.
    pub fn explain(self, endpoint: &Endpoint, reached: Reached) -> (String, Retry) {
        let waited = humantime::format_duration(endpoint.connect_timeout);
        match self {
            Self::NoAnswer => (
                format!("no answer in {waited}; check the host, port and firewall, or raise Connect Timeout"),
                Retry::after(reached),
            ),
            Self::NoTls => {
                let otherwise = if endpoint.login.sends_token() {
                    "since a token is never sent in clear text"
                } else {
                    "or set Encrypt=false"
                };
                (format!("the server does not encrypt; install a certificate on it, {otherwise}"), Retry::IsUseless)
            }
            Self::Handshake(why) if reached != Reached::Nothing => {
                (format!("the TLS handshake failed: {why}"), Retry::MayHelp)
            }
            Self::Handshake(why) => (
                format!(
                    "the TLS handshake failed several times: {why}; unless the link keeps breaking, check the port and `Encrypt`, and that the server has TLS 1.2 \
                     switched on, as Windows Server 2012 R2 and later do by default. The certificate that SQL Server \
                     2016 makes for itself cannot be checked: install another, or set TrustServerCertificate=true"
                ),
                Retry::IsUseless,
            ),
            Self::Certificate { why, has_other_name } => {
                let advice = if has_other_name {
                    "connect by a name that it holds, or give that name as HostNameInCertificate"
                } else {
                    "give it, or the CA that signed it, as ServerCertificate=<file>, or skip the check with \
                     TrustServerCertificate=true (not under Encrypt=Strict)"
                };
                (format!("the server's certificate was refused: {why}; {advice}"), Retry::IsUseless)
            }
            // Azure's gateway may hold a login while a paused database wakes.
            Self::SlowLogin => {
                (format!("the login was not answered in {waited}; raise Connect Timeout"), Retry::MayHelp)
            }
            Self::BrokenLogin(why) => (
                format!("the login broke off: {why}; {}", advice_on_refused_login(&endpoint.login)),
                Retry::after(reached),
            ),
            Self::Driver(error) => explain_driver(&error, endpoint, reached),
        }
    }
}

fn explain_driver(error: &DriverError, endpoint: &Endpoint, reached: Reached) -> (String, Retry) {
    let text = match error {
        DriverError::Server(token) => token.message().to_owned(),
        DriverError::Io { message, .. } => message.clone(),
        other => other.to_string(),
    };
    let text = text.trim_end_matches('.').to_owned();
    let (advice, retry) = match error {
        // A secondary that is not readable lists its databases as online. Retrying the login to each of them would take
        // minutes in every run.
        DriverError::Server(token) if matches!(token.code(), 976 | 978) && reached == Reached::Server => (
            "connect to the primary or its listener, set ApplicationIntent=ReadOnly, or list the database in `except`",
            Retry::IsUseless,
        ),
        DriverError::Server(token) if Error::is_transient_code(token.code()) => return (text, Retry::MayHelp),
        // During a failover, Azure says that the database cannot be opened.
        DriverError::Server(token) if token.code() == 4060 && reached == Reached::Database => {
            return (text, Retry::MayHelp);
        }
        DriverError::Server(token) if matches!(token.code(), 911 | 4060) || text.contains("database") => {
            ("check the name in `Database`, and that the login has a user in it", Retry::IsUseless)
        }
        DriverError::Server(_) => (advice_on_refused_login(&endpoint.login), Retry::IsUseless),
        _ if text.contains("SQL browser") => {
            ("start the SQL Server Browser service, or give the port, as in Server=host,1433", Retry::IsUseless)
        }
        DriverError::Io { kind: io::ErrorKind::ConnectionRefused, .. } => {
            ("check the host and port, and that the server runs with TCP/IP enabled", Retry::after(reached))
        }
        DriverError::Io { .. } => ("check the host and port, and `Encrypt`", Retry::after(reached)),
        _ => ("check the connection string", Retry::IsUseless),
    };
    (format!("{text}; {advice}"), retry)
}

fn advice_on_refused_login(login: &Login) -> &'static str {
    match login {
        Login::Sql { .. } => "check `User Id` and `Password`, and that the server allows SQL logins",
        Login::ManagedIdentity { .. } | Login::ServicePrincipal { .. } | Login::EntraDefault { .. } => {
            "check that the identity has a user there, from CREATE USER [name] FROM EXTERNAL PROVIDER"
        }
        #[cfg(windows)]
        Login::Integrated => {
            "check that this account has a login on the server. stagecopy logs in by NTLM, so where the domain \
             forbids that, or the server requires Extended Protection, use a SQL or Entra login"
        }
        _ => "check that this account or token is current and has a login on the server",
    }
}

/// Whether a login that has failed is worth another try.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Retry {
    MayHelp,
    IsUseless,
}

impl Retry {
    /// Judges a failure that may either pass or last, by whether anything has answered before.
    pub fn after(reached: Reached) -> Self {
        if reached == Reached::Nothing { Self::IsUseless } else { Self::MayHelp }
    }
}

/// What has answered before this login. A server that has answered and is unreachable now is likely failing over. The
/// name of one that has never answered is likely misspelt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reached {
    Nothing,
    Server,
    Database,
}
