//! Chooses the way to log in from the keys of a connection string.

use secrecy::{ExposeSecret, SecretString};

use crate::job::pairs::Variables;

#[derive(Debug, Clone)]
pub enum Login {
    Sql {
        user: String,
        password: SecretString,
    },
    /// The account that runs the process: SSPI on Windows, Kerberos elsewhere.
    #[cfg(any(windows, feature = "kerberos"))]
    Integrated,
    EntraToken(SecretString),
    /// Without a client id it is the system-assigned identity.
    ManagedIdentity {
        client: Option<String>,
    },
    ServicePrincipal {
        tenant: String,
        client: String,
        secret: SecretString,
    },
    /// `Active Directory Default` uses whichever Entra identity the environment offers.
    EntraDefault {
        tenant: Option<String>,
        client: Option<String>,
    },
}

impl Login {
    pub fn sends_token(&self) -> bool {
        matches!(
            self,
            Self::EntraToken(_)
                | Self::ManagedIdentity { .. }
                | Self::ServicePrincipal { .. }
                | Self::EntraDefault { .. }
        )
    }
}

/// The values of `Authentication` that log in through Microsoft Entra.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Entra {
    ManagedIdentity,
    ServicePrincipal,
    Default,
}

impl Entra {
    /// `word` is the value of `Authentication`, in lower case and without spaces. Returns `None` for a SQL login.
    pub fn named(word: &str) -> Result<Option<Self>, String> {
        let refused = |name: &str, why: &str| Err(format!("`Active Directory {name}` is not supported{why}"));
        let use_az_login = "; run `az login` and use `Active Directory Default`, or for a scheduled job use \
            `Active Directory Managed Identity` or `Active Directory Service Principal`";
        match word {
            "sqlpassword" | "notspecified" | "" => Ok(None),
            "activedirectorymanagedidentity" | "activedirectorymsi" => Ok(Some(Self::ManagedIdentity)),
            "activedirectoryserviceprincipal" => Ok(Some(Self::ServicePrincipal)),
            "activedirectorydefault" => Ok(Some(Self::Default)),
            "activedirectoryinteractive" => refused("Interactive", use_az_login),
            "activedirectorypassword" => refused("Password", use_az_login),
            "activedirectoryintegrated" => refused("Integrated", use_az_login),
            "activedirectorydevicecodeflow" => refused("Device Code Flow", use_az_login),
            "activedirectoryworkloadidentity" => {
                refused("Workload Identity", " by that name; `Active Directory Default` finds a workload identity")
            }
            _ => Err("`Authentication` takes `Sql Password`, `Active Directory Managed Identity`, \
                `Active Directory Service Principal` or `Active Directory Default`"
                .to_owned()),
        }
    }
}

/// The keys come in any order, so they are judged together at the end.
#[derive(Default)]
pub(super) struct LoginKeys {
    pub entra: Option<Entra>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub tenant: Option<String>,
    pub token: Option<SecretString>,
    pub integrated: bool,
}

impl LoginKeys {
    pub fn login(self, variables: Variables) -> Result<Login, String> {
        if self.tenant.is_some() && !matches!(self.entra, Some(Entra::ServicePrincipal | Entra::Default)) {
            return Err("`Tenant Id` goes only with `Active Directory Service Principal` or \
                `Active Directory Default`; take it out"
                .to_owned());
        }
        // The first arm that fits decides. The `true` or `false` in each is `Integrated Security`.
        match (self.entra, self.token, self.integrated, self.user, self.password) {
            (None, Some(token), false, None, None) => Ok(Login::EntraToken(token)),
            (_, Some(_token), ..) => Err("`Access Token` goes with no other way to log in".to_owned()),
            (Some(_entra), _, true, ..) => {
                Err("`Authentication` and `Integrated Security` are two ways to log in; keep one".to_owned())
            }
            (Some(entra), _, _, user, password) => entra_login(entra, user, password, self.tenant, variables),
            #[cfg(any(windows, feature = "kerberos"))]
            (None, None, true, ..) => Ok(Login::Integrated),
            #[cfg(not(any(windows, feature = "kerberos")))]
            (None, None, true, ..) => Err("integrated login needs Kerberos here: install with \
                `--features kerberos`, or give User Id and Password"
                .to_owned()),
            (None, None, false, Some(user), Some(password)) => Ok(Login::Sql { user, password }),
            _ => Err("give User Id and Password, Integrated Security=true, \
                Authentication=Active Directory Default, or Access Token"
                .to_owned()),
        }
    }
}

fn entra_login(
    entra: Entra,
    user: Option<String>,
    password: Option<SecretString>,
    tenant: Option<String>,
    variables: Variables,
) -> Result<Login, String> {
    let secret = password.filter(|password| !password.expose_secret().is_empty());
    let or_from_environment =
        |tenant: Option<String>| tenant.or_else(|| variables("AZURE_TENANT_ID")).filter(|t| !t.is_empty());
    match (entra, user, secret) {
        (Entra::ManagedIdentity, client, None) => Ok(Login::ManagedIdentity { client }),
        (Entra::Default, client, None) => Ok(Login::EntraDefault { tenant: or_from_environment(tenant), client }),
        (Entra::ManagedIdentity | Entra::Default, _, Some(_)) => {
            Err("this `Authentication` takes no `Password`; take it out, or use `Active Directory Service Principal`"
                .to_owned())
        }
        (Entra::ServicePrincipal, Some(user), Some(secret)) => {
            let (client, tenant) = match (user.split_once('@'), tenant) {
                (Some((_, tenant_in_user)), Some(tenant)) if !tenant_in_user.eq_ignore_ascii_case(&tenant) => {
                    return Err("`User Id` and `Tenant Id` name different tenants; keep one".to_owned());
                }
                (Some((client, tenant_in_user)), _) => (client.to_owned(), Some(tenant_in_user.to_owned())),
                (None, tenant) => (user, tenant),
            };
            let tenant = or_from_environment(tenant).ok_or(
                "a service principal needs its tenant; write User Id=<client id>@<tenant id>, \
                 add Tenant Id=<tenant id>, or set AZURE_TENANT_ID",
            )?;
            Ok(Login::ServicePrincipal { tenant, client, secret })
        }
        (Entra::ServicePrincipal, ..) => {
            Err("a service principal needs its client id as `User Id` and its secret as `Password`".to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Encryption, Endpoint, hide_secrets, pairs::resolve};

    const PRINCIPAL: &str = "Authentication=Active Directory Service Principal;Password=hush";

    fn login(keys: &str, inherited_tenant: Option<&str>) -> Result<Login, String> {
        let variables = |name: &str| if name == "AZURE_TENANT_ID" { inherited_tenant.map(str::to_owned) } else { None };
        let pairs = resolve(&format!("Server=s;Database=d;{keys}"), &variables)?;
        Endpoint::from_pairs(pairs, "", &variables).map(|endpoint| endpoint.login)
    }

    #[test]
    fn entra_as_the_portal_and_the_drivers_write_it() {
        for keys in [
            "Authentication=\"Active Directory Managed Identity\"",
            "Authentication=ActiveDirectoryMsi;UID=;PWD=",
            "authentication={ACTIVE DIRECTORY MSI};Integrated Security=false",
        ] {
            assert!(matches!(login(keys, Some("t")), Ok(Login::ManagedIdentity { client: None })), "{keys}");
        }
        let assigned = login("user=c;authentication=ActiveDirectoryManagedIdentity", None);
        assert!(matches!(assigned, Ok(Login::ManagedIdentity { client: Some(client) }) if client == "c"));
        let default = login("Authentication='Active Directory Default'", None);
        assert!(matches!(default, Ok(Login::EntraDefault { tenant: None, client: None })));
    }

    #[test]
    fn the_tenant_in_the_string_comes_before_the_environment() {
        for (keys, expected) in
            [("UID=c@a", "a"), ("UID=c;Tenant Id=b", "b"), ("UID=c@a;TenantId=A", "a"), ("UID=c", "inherited")]
        {
            let Ok(Login::ServicePrincipal { tenant, client, secret }) =
                login(&format!("{PRINCIPAL};{keys}"), Some("inherited"))
            else {
                panic!("{keys}");
            };
            assert_eq!((tenant.as_str(), client.as_str(), secret.expose_secret()), (expected, "c", "hush"));
        }
    }

    #[test]
    fn a_refusal_gives_the_way_out_and_no_secret() {
        for (keys, expected) in [
            (&*format!("{PRINCIPAL};UID=c"), "set AZURE_TENANT_ID"),
            (&format!("{PRINCIPAL};UID=c@"), "needs its tenant"),
            (&format!("{PRINCIPAL};UID=c@a;Tenant Id=b"), "different tenants"),
            (PRINCIPAL, "client id as `User Id`"),
            ("Authentication=ActiveDirectoryMsi;PWD=hush", "takes no `Password`"),
            ("Authentication=ActiveDirectoryMsi;Tenant Id=a", "`Tenant Id` goes only with"),
            ("Authentication=ActiveDirectoryDefault;Access Token=hush", "no other way"),
            ("Authentication=ActiveDirectoryDefault;Trusted_Connection=yes", "keep one"),
            ("Authentication=Active Directory Interactive", "az login"),
            ("Authentication=ActiveDirectoryPassword;UID=u;PWD=hush", "az login"),
            ("Authentication=\"Active Directory Integrated\"", "az login"),
            ("Authentication=hush", "`Authentication` takes"),
        ] {
            let message = login(keys, None).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hush"), "{keys}: {message}");
        }
    }

    #[test]
    fn every_way_to_a_token_demands_encryption() {
        for keys in [
            "Access Token=t",
            "Authentication=ActiveDirectoryMsi",
            "Authentication=ActiveDirectoryDefault",
            &format!("{PRINCIPAL};UID=c@t"),
        ] {
            let endpoint: Endpoint = format!("Server=s;Database=d;Encrypt=false;{keys}").parse().unwrap();
            assert_eq!(endpoint.encryption, Encryption::Mandatory, "{keys}");
        }
    }

    #[test]
    fn init_keeps_a_client_secret_out_of_the_job_file() {
        let (text, had_secret) = hide_secrets(&format!("{PRINCIPAL};User Id=c@t"), "V").unwrap();
        assert_eq!(text, "Authentication=Active Directory Service Principal;Password=${V};User Id=c@t");
        assert!(had_secret);
    }
}
