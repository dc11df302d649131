//! What the keys of a connection string mean.

mod address;
mod login;
mod other_drivers;

use std::{path::PathBuf, str::FromStr, time::Duration};

use secrecy::SecretString;

pub use self::{address::Address, login::Login};
use self::{
    login::{Entra, LoginKeys},
    other_drivers::Verdict,
};
use super::{
    pairs::{Pair, Variables, resolve},
    suggest,
};

/// One database, and how to reach it.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub address: Address,
    pub database: String,
    pub login: Login,
    pub encryption: Encryption,
    pub trust_any_certificate: bool,
    /// This holds the server's own certificate, or the CA that signed it.
    pub certificate_file: Option<PathBuf>,
    pub name_in_certificate: Option<String>,
    pub read_only: bool,
    pub application: String,
    pub workstation: Option<String>,
    pub connect_timeout: Duration,
    pub packet_size: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    /// Encrypted if the server can, with no check of its certificate.
    Optional,
    Mandatory,
    /// TDS 8.0: TLS before anything else.
    Strict,
}

/// The largest packet that fits one TLS record.
const MAX_PACKET: u32 = 16_383;

/// For suggestions.
const COMMON_KEYS: [&str; 18] = [
    "Server",
    "Data Source",
    "Database",
    "Initial Catalog",
    "User Id",
    "Password",
    "Authentication",
    "Tenant Id",
    "Integrated Security",
    "Trusted_Connection",
    "Encrypt",
    "TrustServerCertificate",
    "HostNameInCertificate",
    "ServerCertificate",
    "ApplicationIntent",
    "Application Name",
    "Connect Timeout",
    "MultiSubnetFailover",
];

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, "")
    }
}

impl Endpoint {
    /// `database` stands in for a `Database` that is missing.
    pub(super) fn parse(text: &str, database: &str) -> Result<Self, String> {
        let variables = |name: &str| std::env::var(name).ok();
        let endpoint = resolve(text, &variables).and_then(|pairs| Self::from_pairs(pairs, database, &variables));
        endpoint.map_err(|why| format!("connection string: {why}"))
    }

    fn from_pairs(pairs: Vec<Pair>, database: &str, variables: Variables) -> Result<Self, String> {
        let mut endpoint = Self {
            address: Address::default(),
            database: database.to_owned(),
            login: Login::EntraToken(SecretString::default()),
            encryption: Encryption::Mandatory,
            trust_any_certificate: false,
            certificate_file: None,
            name_in_certificate: None,
            read_only: false,
            application: "stagecopy".to_owned(),
            workstation: None,
            connect_timeout: Duration::from_secs(15),
            packet_size: 16_000,
        };
        let mut keys = LoginKeys::default();
        let mut instance = None;
        let mut port = None;
        let mut previous = None;
        for pair in &pairs {
            let Pair { key, value } = pair;
            let word = value.to_lowercase().replace(' ', "");
            let stated = Some(value.clone()).filter(|value| !value.is_empty());
            let bad = |expected: &str| format!("`{key}` takes {expected}");
            let flag = || match word.as_str() {
                "true" | "yes" | "sspi" => Ok(true),
                "false" | "no" | "" => Ok(false),
                _ => Err(bad("true or false")),
            };
            match pair.name().as_str() {
                "server" | "servername" | "datasource" | "address" | "addr" | "networkaddress" => {
                    endpoint.address = value.parse()?
                }
                "instancename" => instance = Address::instance_named(value)?,
                "port" | "portnumber" => port = Some(value.parse().map_err(|_| bad("a port number"))?),
                "database" | "databasename" | "initialcatalog" => endpoint.database = value.clone(),
                "userid" | "uid" | "user" | "username" | "msiclientid" => keys.user = stated,
                "password" | "pwd" => keys.password = Some(value.as_str().into()),
                "accesstoken" => keys.token = stated.map(|token| token.trim().into()),
                "integratedsecurity" | "trustedconnection" => keys.integrated = flag()?,
                "authentication" => keys.entra = Entra::named(&word)?,
                "tenantid" => keys.tenant = stated,
                "encrypt" | "useencryptionfordata" => {
                    endpoint.encryption = match word.as_str() {
                        "true" | "yes" | "mandatory" => Encryption::Mandatory,
                        "false" | "no" | "optional" => Encryption::Optional,
                        "strict" => Encryption::Strict,
                        _ => return Err(bad("Mandatory, Optional, Strict, true or false")),
                    }
                }
                "trustservercertificate" => endpoint.trust_any_certificate = flag()?,
                "servercertificate" | "trustservercertificateca" => {
                    endpoint.certificate_file = stated.map(PathBuf::from)
                }
                "hostnameincertificate" => endpoint.name_in_certificate = stated,
                "applicationintent" if matches!(word.as_str(), "readonly" | "readwrite") => {
                    endpoint.read_only = word == "readonly"
                }
                "applicationintent" => return Err(bad("ReadOnly or ReadWrite")),
                "applicationname" | "app" => endpoint.application = value.clone(),
                "workstationid" | "wsid" => endpoint.workstation = stated,
                "connecttimeout" | "connectiontimeout" | "timeout" | "logintimeout" => {
                    let seconds: u32 = value.parse().map_err(|_| bad("a number of seconds"))?;
                    // Zero means no limit to other drivers, but a scheduled job has to end.
                    endpoint.connect_timeout = Duration::from_secs(if seconds == 0 { 600 } else { seconds.into() });
                }
                "packetsize" => {
                    endpoint.packet_size =
                        value.parse::<u32>().map_err(|_| bad("a number of bytes"))?.clamp(512, MAX_PACKET)
                }
                name => match other_drivers::judge(name, &word) {
                    Verdict::Harmless => {}
                    Verdict::Refused(way_out) => return Err(format!("`{key}` is not supported; {way_out}")),
                    Verdict::Unknown => return Err(unknown(key, previous)),
                },
            }
            previous = Some(pair);
        }
        endpoint.address.port = port.or(endpoint.address.port);
        endpoint.address.instance = instance.or(endpoint.address.instance);
        endpoint.name_in_certificate =
            endpoint.name_in_certificate.and_then(|name| without_wildcard(name, &endpoint.address.host));
        endpoint.login = keys.login(variables)?;
        // Whoever receives a token can use it on every database that its identity may reach.
        if endpoint.login.sends_token() && endpoint.encryption == Encryption::Optional {
            endpoint.encryption = Encryption::Mandatory;
        }
        match &endpoint {
            e if e.address.host.is_empty() => Err("`Server` is missing".to_owned()),
            e if e.database.is_empty() => Err("`Database` is missing".to_owned()),
            e if e.trust_any_certificate && e.certificate_file.is_some() && e.encryption != Encryption::Strict => {
                Err("TrustServerCertificate=true would skip the check against `ServerCertificate`; keep one of them"
                    .to_owned())
            }
            _ => Ok(endpoint),
        }
    }
}

/// Azure's JDBC URLs expect `*.database.windows.net`. Where the host is such a name, it needs no other, and
/// the server that a redirect leads to is then checked against its own.
fn without_wildcard(name: String, host: &str) -> Option<String> {
    let Some(domain) = name.strip_prefix("*.") else { return Some(name) };
    let name = format!("{}.{domain}", host.split('.').next().unwrap_or_default());
    (!name.eq_ignore_ascii_case(host)).then_some(name)
}

/// The key is known by its place and never quoted, since it may be a piece of a password.
fn unknown(key: &str, previous: Option<&Pair>) -> String {
    let place = previous.map_or("the first key".to_owned(), |pair| format!("the key after `{}`", pair.key));
    match suggest(key, COMMON_KEYS) {
        hint if !hint.is_empty() => format!("{place} is unknown{hint}"),
        _ if previous.is_some_and(Pair::is_secret) => {
            format!("{place} is unknown; remove it, or put a password that holds `;` in {{braces}}")
        }
        _ => format!("{place} is unknown; the form is Server=host,1433;Database=name;User Id=login;Password=..."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_as_tools_write_them() {
        for (text, address) in [
            (
                r#"Data Source=db\Prod;Initial Catalog=Shop;Persist Security Info=True;User ID=etl;Password=x;Pooling=False;Multiple Active Result Sets=False;Encrypt=True;Trust Server Certificate=False;Application Name="SQL Server Management Studio";Command Timeout=0"#,
                r"db\Prod",
            ),
            (
                "Driver={ODBC Driver 18 for SQL Server};Server=tcp:x.example,1433;Database=Shop;Uid=etl;Pwd={x};Encrypt=yes;TrustServerCertificate=no;Connection Timeout=30;",
                "x.example,1433",
            ),
            (
                "ADDR=(local), 1500;DATABASE=Shop;USER=etl;PWD=x;ENCRYPT=Mandatory;Trusted_Connection=no;Authentication=Sql Password",
                "localhost,1500",
            ),
            (
                r#"Provider=MSOLEDBSQL19.1;Integrated Security="";Persist Security Info=False;User ID=etl;Password=x;Initial Catalog=Shop;Data Source=db\Prod;Initial File Name="";Server SPN="";Authentication="";Access Token="";Auto Translate=False;Application Name=SSIS-Load-{0A1B2C3D-0000-4000-8000-000000000000}db.Shop;OLE DB Services=-4;Use Procedure for Prepare=1;Tag with column collation when possible=False"#,
                r"db\Prod",
            ),
            ("jdbc:sqlserver://db:1500;databaseName=Shop;user=etl;password={x;y};selectMethod=cursor", "db,1500"),
            (r"JDBC:SQLServer://db\Prod:1500;database=Shop;userName=etl;password=x;encrypt=true", r"db\Prod,1500"),
            ("jdbc:sqlserver://;instanceName=Prod;serverName=db;databaseName=Shop;user=etl;password=x", r"db\Prod"),
            ("jdbc:sqlserver://[::1];portNumber=1500;databaseName=Shop;user=etl;password=x", "[::1],1500"),
            ("Server=[fe80::1%2],1500;Database=Shop;UID=etl;PWD=x", "[fe80::1%2],1500"),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.address.to_string().as_str(), endpoint.database.as_str()), (address, "Shop"));
            assert!(matches!(&endpoint.login, Login::Sql { user, .. } if user == "etl"));
            assert!(endpoint.encryption == Encryption::Mandatory && !endpoint.trust_any_certificate);
        }
    }

    #[test]
    fn a_wildcard_for_the_name_in_the_certificate() {
        for (host, expected) in [("a.database.windows.net", None), ("a.corp.example", Some("a.database.windows.net"))] {
            let text = format!("Server={host};Database=d;UID=u;PWD=p;hostNameInCertificate=*.database.windows.net");
            assert_eq!(text.parse::<Endpoint>().unwrap().name_in_certificate.as_deref(), expected);
        }
    }

    #[test]
    fn nothing_is_guessed_or_ignored() {
        for (text, expected) in [
            ("Database=d;UID=u;PWD=p", "`Server` is missing"),
            ("Server=s;UID=u;PWD=p", "`Database` is missing"),
            ("Server=s;Database=d", "give User Id and Password"),
            ("Server=s:1433;Database=d;UID=u;PWD=p", "a port follows a comma"),
            ("Server=s;Databse=d", "did you mean `Database`?"),
            ("Server=s;Colour=red", "the key after `Server` is unknown"),
            ("Server=s;Failover Partner=t", "`Failover Partner` is not supported"),
            ("jdbc:sqlserver://s;trustStore=cacerts", "give that as ServerCertificate"),
            ("jdbc:sqlserver://s;authenticationScheme=NTLM", "`authenticationScheme` is not supported"),
            ("Server=s;Encrypt=maybe", "`Encrypt` takes"),
            ("Server=s;PWD=${STAGECOPY_NEVER_SET}", "STAGECOPY_NEVER_SET is not set"),
        ] {
            let message = text.parse::<Endpoint>().unwrap_err();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
