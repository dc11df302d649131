//! Where a server is.

use std::{fmt, net::Ipv6Addr, str::FromStr};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub instance: Option<String>,
    pub port: Option<u16>,
}

impl FromStr for Address {
    type Err = String;

    /// `[tcp:]host[\instance][,port]`
    fn from_str(text: &str) -> Result<Self, String> {
        let text = without_protocol(text)?;
        let (name, port) = match text.rsplit_once(',') {
            Some((name, port)) => {
                (name, Some(port.trim().parse().map_err(|_| "`Server` has no port number after its comma")?))
            }
            None => (text, None),
        };
        let (host, instance) = name.split_once('\\').unwrap_or((name, ""));
        let host = match host.trim().to_lowercase().as_str() {
            "." | "(local)" => "localhost",
            "(localdb)" => return Err("LocalDB has no TCP port; use a SQL Server instance".to_owned()),
            _ => host.trim(),
        };
        if !is_name(host) && !is_ipv6(host) {
            return Err(NOT_A_NAME.to_owned());
        }
        Ok(Self { host: host.to_owned(), instance: Self::instance_named(instance)?, port })
    }
}

impl Address {
    /// The default instance has no name.
    pub(super) fn instance_named(name: &str) -> Result<Option<String>, String> {
        match name.trim_matches(['\\', ' ']) {
            name if name.is_empty() || name.eq_ignore_ascii_case("MSSQLSERVER") => Ok(None),
            name if is_name(name) => Ok(Some(name.to_owned())),
            _ => Err(NOT_A_NAME.to_owned()),
        }
    }
}

const NOT_A_NAME: &str = r"`Server` takes host[\instance][,port], and a `;` before the next key";

/// Takes `tcp:` off the front. It refuses other protocols, and a port that follows a colon.
fn without_protocol(text: &str) -> Result<&str, String> {
    let Some((before, after)) = text.split_once(':') else { return Ok(text) };
    let protocol = before.to_lowercase();
    match protocol.as_str() {
        "tcp" => Ok(after),
        "np" | "lpc" | "admin" => {
            Err(format!("`{protocol}:` is not supported; connect over TCP, as in Server=host,1433"))
        }
        _ if after.parse::<u16>().is_ok() => Err("a port follows a comma, as in Server=host,1433".to_owned()),
        // The colon may belong to an IPv6 address.
        _ => Ok(text),
    }
}

/// The address may stand in brackets and have a zone, as in `[fe80::1%2]`.
fn is_ipv6(host: &str) -> bool {
    let without_zone = host.trim_matches(['[', ']']).split('%').next();
    without_zone.is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
}

/// Messages show the address, so it must not hold a password. A URL could, and so could a value that has run into the
/// next key for lack of a `;`.
fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "-_.$#&".contains(c))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        if let Some(instance) = &self.instance {
            write!(f, "\\{instance}")?;
        }
        if let Some(port) = self.port {
            write!(f, ",{port}")?;
        }
        Ok(())
    }
}
