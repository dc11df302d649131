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
    /// The file holds the server's own certificate, or the CA that signed it.
    pub certificate_file: Option<PathBuf>,
    pub name_in_certificate: Option<String>,
    /// The connection string has `ApplicationIntent=ReadOnly`.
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

/// These keys are suggested in place of a misspelt one.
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
    /// `default_database` is used if the string has no `Database`.
    pub(super) fn parse(text: &str, default_database: &str) -> Result<Self, String> {
        let variables = |name: &str| std::env::var(name).ok();
        let endpoint =
            resolve(text, &variables).and_then(|pairs| Self::from_pairs(pairs, default_database, &variables));
        endpoint.map_err(|why| format!("connection string: {why}"))
    }

    fn from_pairs(pairs: Vec<Pair>, default_database: &str, variables: Variables) -> Result<Self, String> {
        let mut builder = EndpointBuilder::new(default_database);
        let mut previous = None;
        for pair in &pairs {
            builder.set(pair, previous)?;
            previous = Some(pair);
        }
        builder.finish(variables)
    }
}

/// Collects the keys of a connection string. They come in any order, so those that depend on others wait for `finish`.
struct EndpointBuilder {
    endpoint: Endpoint,
    login_keys: LoginKeys,
    /// An instance or a port that has a key of its own overrides the one in `Server`.
    instance: Option<String>,
    port: Option<u16>,
}

impl EndpointBuilder {
    fn new(default_database: &str) -> Self {
        let endpoint = Endpoint {
            address: Address::default(),
            database: default_database.to_owned(),
            // This is a placeholder, which `finish` replaces.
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
        Self { endpoint, login_keys: LoginKeys::default(), instance: None, port: None }
    }

    /// `previous` is the pair before this one, by which a message says where an unknown key stands.
    fn set(&mut self, pair: &Pair, previous: Option<&Pair>) -> Result<(), String> {
        let Self { endpoint, login_keys, instance, port } = self;
        let Pair { key, value } = pair;
        let word = pair.word();
        let non_empty = if value.is_empty() { None } else { Some(value.clone()) };
        match pair.name().as_str() {
            "server" | "servername" | "datasource" | "address" | "addr" | "networkaddress" => {
                endpoint.address = value.parse()?
            }
            "instancename" => *instance = Address::instance_named(value)?,
            "port" | "portnumber" => *port = Some(value.parse().map_err(|_| bad_value(key, "a port number"))?),
            "database" | "databasename" | "initialcatalog" => endpoint.database = value.clone(),
            "userid" | "uid" | "user" | "username" | "msiclientid" => login_keys.user = non_empty,
            "password" | "pwd" => login_keys.password = Some(value.as_str().into()),
            "accesstoken" => login_keys.token = non_empty.map(|token| token.trim().into()),
            "integratedsecurity" | "trustedconnection" => login_keys.integrated = parse_flag(pair)?,
            "authentication" => login_keys.entra = Entra::named(&word)?,
            "tenantid" => login_keys.tenant = non_empty,
            "encrypt" | "useencryptionfordata" => endpoint.encryption = parse_encryption(pair)?,
            "trustservercertificate" => endpoint.trust_any_certificate = parse_flag(pair)?,
            "servercertificate" | "trustservercertificateca" => {
                endpoint.certificate_file = non_empty.map(PathBuf::from)
            }
            "hostnameincertificate" => endpoint.name_in_certificate = non_empty,
            "applicationintent" => match word.as_str() {
                "readonly" => endpoint.read_only = true,
                "readwrite" => endpoint.read_only = false,
                _ => return Err(bad_value(key, "ReadOnly or ReadWrite")),
            },
            "applicationname" | "app" => endpoint.application = value.clone(),
            "workstationid" | "wsid" => endpoint.workstation = non_empty,
            "connecttimeout" | "connectiontimeout" | "timeout" | "logintimeout" => {
                let seconds: u32 = value.parse().map_err(|_| bad_value(key, "a number of seconds"))?;
                // Zero means no limit to other drivers, but a scheduled job has to end.
                endpoint.connect_timeout = Duration::from_secs(if seconds == 0 { 600 } else { seconds.into() });
            }
            "packetsize" => {
                let bytes: u32 = value.parse().map_err(|_| bad_value(key, "a number of bytes"))?;
                endpoint.packet_size = bytes.clamp(512, MAX_PACKET);
            }
            name => match other_drivers::judge(name, &word) {
                Verdict::Harmless => {}
                Verdict::Refused(remedy) => return Err(format!("`{key}` is not supported; {remedy}")),
                Verdict::Unknown => return Err(unknown_key(key, previous)),
            },
        }
        Ok(())
    }

    fn finish(self, variables: Variables) -> Result<Endpoint, String> {
        let mut endpoint = self.endpoint;
        endpoint.address.port = self.port.or(endpoint.address.port);
        endpoint.address.instance = self.instance.or(endpoint.address.instance);
        endpoint.name_in_certificate =
            endpoint.name_in_certificate.and_then(|name| without_wildcard(name, &endpoint.address.host));
        endpoint.login = self.login_keys.login(variables)?;
        // Whoever receives a token can use it on every database that its identity may reach.
        if endpoint.login.sends_token() && endpoint.encryption == Encryption::Optional {
            endpoint.encryption = Encryption::Mandatory;
        }

        if endpoint.address.host.is_empty() {
            return Err("`Server` is missing".to_owned());
        }
        if endpoint.database.is_empty() {
            return Err("`Database` is missing".to_owned());
        }
        let skips_certificate_check = endpoint.trust_any_certificate && endpoint.encryption != Encryption::Strict;
        if skips_certificate_check && endpoint.certificate_file.is_some() {
            let why = "TrustServerCertificate=true would skip the check against `ServerCertificate`; keep one of them";
            return Err(why.to_owned());
        }
        Ok(endpoint)
    }
}

fn parse_flag(pair: &Pair) -> Result<bool, String> {
    match pair.word().as_str() {
        "true" | "yes" | "sspi" => Ok(true),
        "false" | "no" | "" => Ok(false),
        _ => Err(bad_value(&pair.key, "true or false")),
    }
}

fn parse_encryption(pair: &Pair) -> Result<Encryption, String> {
    match pair.word().as_str() {
        "true" | "yes" | "mandatory" => Ok(Encryption::Mandatory),
        "false" | "no" | "optional" => Ok(Encryption::Optional),
        "strict" => Ok(Encryption::Strict),
        _ => Err(bad_value(&pair.key, "Mandatory, Optional, Strict, true or false")),
    }
}

fn bad_value(key: &str, expected: &str) -> String {
    format!("`{key}` takes {expected}")
}

/// Azure's JDBC URLs give the name in the certificate as `*.database.windows.net`. The first label of the host takes
/// the place of the `*`. If the result is the host itself, no name is returned, so that a server to which the login is
/// redirected is checked against its own name.
fn without_wildcard(name: String, host: &str) -> Option<String> {
    let Some(domain) = name.strip_prefix("*.") else { return Some(name) };
    let first_label = host.split('.').next().unwrap_or_default();
    let name = format!("{first_label}.{domain}");
    if name.eq_ignore_ascii_case(host) { None } else { Some(name) }
}

/// The message says where the key stands and never quotes it, since the key may be a piece of a password.
fn unknown_key(key: &str, previous: Option<&Pair>) -> String {
    let place = previous.map_or("the first key".to_owned(), |pair| format!("the key after `{}`", pair.key));
    let hint = suggest(key, COMMON_KEYS);
    if !hint.is_empty() {
        format!("{place} is unknown{hint}")
    } else if previous.is_some_and(Pair::is_secret) {
        format!("{place} is unknown; remove it, or put a password that holds `;` in {{braces}}")
    } else {
        format!("{place} is unknown; the form is Server=host,1433;Database=name;User Id=login;Password=...")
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
