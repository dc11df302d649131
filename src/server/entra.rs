//! Microsoft Entra tokens, through `azure_identity`.

use std::{
    collections::HashMap,
    error::Error as StdError,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use azure_core::{
    credentials::{AccessToken, Secret, TokenCredential},
    error::ErrorKind,
    http::{
        ClientOptions, Context, ExponentialRetryOptions, Request, RetryOptions, Transport,
        policies::{Policy, PolicyResult},
    },
    time::OffsetDateTime,
};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use itertools::Itertools;
use secrecy::ExposeSecret;

use crate::job::{Endpoint, Login};

/// A token this near its end is not used again, since the server's clock may be ahead of ours.
const EXPIRY_MARGIN: Duration = Duration::from_secs(300);
/// The identity endpoint is on the host itself. If it takes longer than this to accept a connection, the host has none.
const LOCAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A way to get a token.
#[derive(Clone, PartialEq, Eq, Hash)]
enum TokenSource {
    Principal { tenant: String, client: String, secret: String },
    Workload { tenant: Option<String>, client: Option<String> },
    Managed { client: Option<String> },
    Cli { tenant: Option<String> },
}

/// The sources to try in turn, and the scope to ask them for.
type TokenRequest = (Vec<TokenSource>, &'static str);
/// The last token for a request, with the source that gave it.
type CacheEntry = Arc<tokio::sync::Mutex<Option<(TokenSource, AccessToken)>>>;

/// `azure_identity` does not keep the tokens of the Azure CLI, so without this cache the CLI would start once for each
/// connection.
static CACHE: LazyLock<Mutex<HashMap<TokenRequest, CacheEntry>>> = LazyLock::new(Mutex::default);

/// Returns a token that is valid now. The error gives the cause, and what to do about it.
pub(super) async fn token(endpoint: &Endpoint) -> Result<Secret, String> {
    let sources = match endpoint.login.clone() {
        Login::ManagedIdentity { client } => vec![TokenSource::Managed { client }],
        Login::ServicePrincipal { tenant, client, secret } => {
            vec![TokenSource::Principal { tenant, client, secret: secret.expose_secret().to_owned() }]
        }
        Login::EntraDefault { tenant, client } => default_sources(tenant, client)?,
        _ => unreachable!("no other login asks for a token"),
    };
    let scope = scope(&endpoint.address.host);
    let cached = CACHE.lock().expect("no panic under this lock").entry((sources.clone(), scope)).or_default().clone();
    // Connections that open together wait here for one request.
    let mut cached = cached.lock().await;
    let sources = match &*cached {
        Some((_, token)) if token.expires_on > OffsetDateTime::now_utc() + EXPIRY_MARGIN => {
            return Ok(token.token.clone());
        }
        // A run must not turn into another identity halfway.
        Some((source, _)) => vec![source.clone()],
        None => sources,
    };
    let mut failures = Vec::new();
    for source in sources {
        let cause = match tokio::time::timeout(endpoint.connect_timeout, source.ask(scope)).await {
            Ok(Ok(token)) => {
                tracing::debug!("got an Entra token from {}", source.name());
                let secret = token.token.clone();
                *cached = Some((source, token));
                return Ok(secret);
            }
            Ok(Err(error)) => source.without_secrets(cause(&error)),
            Err(_) => format!("no token in {} (Connect Timeout)", humantime::format_duration(endpoint.connect_timeout)),
        };
        failures.push(format!("from {}: {cause}; {}", source.name(), source.advice()));
    }
    Err(format!("no Entra token {}", failures.join(". Nor ")))
}

/// `azure_identity` has no default chain of sources, so this follows the order of Microsoft's drivers. As in those
/// drivers, an identity that the environment names is the only one tried.
fn default_sources(tenant: Option<String>, client: Option<String>) -> Result<Vec<TokenSource>, String> {
    if let Some(tenant) = tenant.clone()
        && let Some(client) = env_var("AZURE_CLIENT_ID")
        && let Some(secret) = env_var("AZURE_CLIENT_SECRET")
    {
        return Ok(vec![TokenSource::Principal { tenant, client, secret }]);
    }
    // `azure_identity` reads certificates only through OpenSSL.
    if env_var("AZURE_CLIENT_CERTIFICATE_PATH").is_some() {
        return Err("a certificate in AZURE_CLIENT_CERTIFICATE_PATH is not supported; \
            unset it, and use AZURE_CLIENT_SECRET or `az login --service-principal`"
            .to_owned());
    }
    let client = client.or_else(|| env_var("AZURE_CLIENT_ID"));
    Ok(match env_var("AZURE_FEDERATED_TOKEN_FILE") {
        Some(_) => vec![TokenSource::Workload { tenant, client }],
        None => vec![TokenSource::Managed { client }, TokenSource::Cli { tenant }],
    })
}

fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Each of Azure's clouds takes only tokens that were made out for it.
fn scope(host: &str) -> &'static str {
    match host.to_lowercase() {
        host if host.ends_with(".usgovcloudapi.net") => "https://database.usgovcloudapi.net/.default",
        host if host.ends_with(".chinacloudapi.cn") => "https://database.chinacloudapi.cn/.default",
        _ => "https://database.windows.net/.default",
    }
}

impl TokenSource {
    async fn ask(&self, scope: &str) -> azure_core::Result<AccessToken> {
        let credential: Arc<dyn TokenCredential> = match self.clone() {
            Self::Principal { tenant, client, secret } => {
                let options = ClientSecretCredentialOptions { client_options: self.http_options()? };
                ClientSecretCredential::new(&tenant, client, Secret::new(secret), Some(options))?
            }
            Self::Workload { tenant, client } => {
                WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options: self.http_options()? },
                    client_id: client,
                    tenant_id: tenant,
                    token_file_path: None,
                }))?
            }
            Self::Managed { client } => ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                user_assigned_id: client.map(UserAssignedId::ClientId),
                client_options: self.http_options()?,
            }))?,
            Self::Cli { tenant } => {
                AzureCliCredential::new(Some(AzureCliCredentialOptions { tenant_id: tenant, ..Default::default() }))?
            }
        };
        credential.get_token(&[scope], None).await
    }

    /// The default client of `azure_identity` would send a managed identity's request through a proxy, and would retry
    /// for so long that Connect Timeout hides the cause.
    fn http_options(&self) -> azure_core::Result<ClientOptions> {
        let retry = RetryOptions::exponential(ExponentialRetryOptions { max_retries: 2, ..Default::default() });
        let mut options = ClientOptions { retry, ..Default::default() };
        let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if matches!(self, Self::Managed { .. }) {
            client = client.no_proxy().connect_timeout(LOCAL_CONNECT_TIMEOUT);
            options.per_try_policies.push(Arc::new(AbsenceIsFinal));
        }
        let client = client.build().map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?;
        options.transport = Some(Transport::new(Arc::new(client)));
        Ok(options)
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Principal { .. } => "the service principal",
            Self::Workload { .. } => "the workload identity",
            Self::Managed { .. } => "the managed identity",
            Self::Cli { .. } => "the Azure CLI",
        }
    }

    fn advice(&self) -> &'static str {
        match self {
            Self::Principal { .. } => {
                "check the tenant, the client id, that the secret is current, and that this machine reaches Entra"
            }
            Self::Workload { .. } => {
                "check AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_FEDERATED_TOKEN_FILE and the federated credential"
            }
            Self::Managed { .. } => {
                "check that this Azure host has an identity, and give a user-assigned one's client id as `User Id`"
            }
            Self::Cli { .. } => {
                "run `az login` as the job's account, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
            }
        }
    }

    /// Blanks out secrets and tokens, since an endpoint may quote the request that it refuses. Every JSON Web Token
    /// starts with `eyJ`.
    fn without_secrets(&self, mut text: String) -> String {
        if let Self::Principal { secret, .. } = self {
            text = text.replace(secret, "***");
        }
        if let Some(secret) = env_var("IDENTITY_HEADER") {
            text = text.replace(&secret, "***");
        }
        text.split_whitespace().map(|word| if word.contains("eyJ") { "***" } else { word }).join(" ")
    }
}

/// Describes the innermost error, since the wrappers of `azure_identity` add only their type names and links.
fn cause(error: &azure_core::Error) -> String {
    let chain = || std::iter::successors(Some::<&dyn StdError>(error), |&error| error.source());
    let root = chain().last().unwrap_or(error);
    let text = root.to_string();
    let failed_url = chain().find_map(|error| error.downcast_ref::<reqwest::Error>()?.url());
    let text = if let Some(url) = failed_url {
        format!("the request to {} failed: {text}", url.origin().ascii_serialization())
    } else if root.is::<serde_json::Error>() {
        match text.find("AADSTS") {
            // `azure_identity` cannot parse a message of Entra's that holds a line break, but its error quotes the
            // message.
            Some(start) => text[start..].replace("\\r", " ").replace("\\n", " "),
            // The parser quotes what it did not expect, which may be a token.
            None => "the answer is not a token".to_owned(),
        }
    } else {
        text
    };
    match text.split("Trace ID:").next().unwrap_or_default().trim().trim_end_matches('.') {
        "" => "no reason was given".to_owned(),
        text => text.to_owned(),
    }
}

/// Turns a failure to connect into an error that is not retried. Outside Azure nothing answers at the identity
/// endpoint, and `azure_identity` would retry for over a minute.
#[derive(Debug)]
struct AbsenceIsFinal;

#[async_trait::async_trait]
impl Policy for AbsenceIsFinal {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        next[0].send(context, request, &next[1..]).await.map_err(|error| match error.kind() {
            ErrorKind::Connection => azure_core::Error::new(ErrorKind::Credential, error),
            _ => error,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::{
        Error,
        login::{Reached, log_in},
    };

    #[test]
    fn the_scope_follows_the_cloud() {
        assert_eq!(scope("x.database.USGovCloudApi.net"), "https://database.usgovcloudapi.net/.default");
        assert_eq!(scope("x.database.chinacloudapi.cn"), "https://database.chinacloudapi.cn/.default");
        assert_eq!(scope("dwh"), "https://database.windows.net/.default");
    }

    #[tokio::test]
    async fn a_failure_is_transient_only_once_the_server_was_reached() {
        // The crate refuses this tenant before it sends anything.
        let text =
            "Server=127.0.0.1;Database=d;Authentication=ActiveDirectoryServicePrincipal;UID=c@no tenant;PWD=hush";
        let traffic = Arc::new(crate::server::Traffic::new(None));
        for (reached, was_reached) in [(Reached::Nothing, false), (Reached::Database, true)] {
            let Err(Error::Connect { why, transient, .. }) = log_in(&text.parse().unwrap(), reached, &traffic).await
            else {
                panic!("the login has to fail");
            };
            assert!(why.contains("invalid tenant ID") && transient == was_reached, "{why}");
        }
    }
}
