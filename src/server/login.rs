//! From an endpoint to a logged-in client.

mod failure;
mod prelogin;
mod tls;

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use secrecy::ExposeSecret;
use socket2::{SockRef, TcpKeepalive};
use tiberius::{AuthMethod, Config, EncryptionLevel, SqlBrowser, error::Error as DriverError};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

pub(super) use self::failure::Reached;
pub(super) use self::prelogin::Greeted;
use self::{
    failure::{Failure, Retry},
    tls::{Check, Tls},
};
use super::{Error, Traffic, entra, retry::retry_delays, traffic::Metered};
use crate::job::{Address, Encryption, Endpoint, Login};

pub(super) type MeteredSocket = Metered<Greeted>;
pub(super) type Client = tiberius::Client<Compat<MeteredSocket>>;

const MAX_REDIRECTS: usize = 3;

/// Before anything has answered, a login that breaks off may be due to a bad setting just as well as to a bad link. So
/// it is tried only this often.
const TRIES_OF_A_FIRST_LOGIN: usize = 3;
/// Earlier releases lack columns that we read from the catalog.
const OLDEST_RELEASE: u32 = 2016;

fn cannot_connect(endpoint: &Endpoint, why: String, retry: Retry) -> Error {
    let transient = retry == Retry::MayHelp;
    Error::Connect { server: format!("{}, database {}", endpoint.address, endpoint.database), why, transient }
}

pub(super) async fn log_in(endpoint: &Endpoint, reached: Reached, traffic: &Arc<Traffic>) -> Result<Client, Error> {
    let failed = |(why, retry)| cannot_connect(endpoint, why, retry);
    let credentials = credentials(endpoint).await.map_err(|why| failed((why, Retry::after(reached))))?;
    let check = Check::of(endpoint).map_err(|why| failed((why, Retry::IsUseless)))?;
    let mut attempt = Attempt { endpoint, address: endpoint.address.clone(), is_routed: false, credentials, traffic };
    let tries = if reached == Reached::Nothing { TRIES_OF_A_FIRST_LOGIN } else { 1 };
    for _ in 0..=MAX_REDIRECTS {
        let try_once = || Box::pin(attempt.by_any_allowed_way(&check));
        match try_once.retry(retry_delays(tries - 1)).when(Failure::may_be_a_cut).await {
            Ok(client) => return Ok(client),
            // Azure's gateway and read-only routing send the client on.
            Err(Failure::Driver(DriverError::Routing { host, port })) => {
                attempt.address = routed_address(&host, port);
                attempt.is_routed = true;
            }
            Err(failure) => return Err(failed(failure.explain(endpoint, reached))),
        }
    }
    Err(failed(("the server keeps redirecting; check its routing list".to_owned(), Retry::IsUseless)))
}

/// A redirect names its server as `host` or as `host\instance`.
fn routed_address(server: &str, port: u16) -> Address {
    let (host, instance) = match server.split_once('\\') {
        Some((host, instance)) => (host, Some(instance.to_owned())),
        None => (server, None),
    };
    Address { host: host.to_owned(), instance, port: Some(port) }
}

/// Goes by the year in `@@VERSION`, since Azure's version number is that of 2014. Azure has no year there, and passes.
pub(super) fn refuse_old_release(endpoint: &Endpoint, version: &str) -> Result<(), Error> {
    let year = version
        .strip_prefix("Microsoft SQL Server")
        .and_then(|rest| rest.split_whitespace().next()?.parse::<u32>().ok());
    match year {
        Some(year) if year < OLDEST_RELEASE => {
            let why = format!("it is SQL Server {year}, and stagecopy needs {OLDEST_RELEASE} or later, or Azure SQL");
            Err(cannot_connect(endpoint, why, Retry::IsUseless))
        }
        _ => Ok(()),
    }
}

async fn credentials(endpoint: &Endpoint) -> Result<AuthMethod, String> {
    Ok(match &endpoint.login {
        Login::Sql { user, password } => AuthMethod::sql_server(user, password.expose_secret()),
        #[cfg(any(windows, feature = "kerberos"))]
        Login::Integrated => AuthMethod::Integrated,
        Login::EntraToken(token) => AuthMethod::aad_token(token.expose_secret()),
        Login::ManagedIdentity { .. } | Login::ServicePrincipal { .. } | Login::EntraDefault { .. } => {
            AuthMethod::aad_token(Box::pin(entra::token(endpoint)).await?.secret())
        }
    })
}

struct Attempt<'a> {
    endpoint: &'a Endpoint,
    /// This is the endpoint's own address until a redirect names another.
    address: Address,
    /// A redirect has changed the address.
    is_routed: bool,
    credentials: AuthMethod,
    traffic: &'a Arc<Traffic>,
}

impl Attempt<'_> {
    /// Logs in with TLS under `check`. If that fails, the settings may allow a second way: no TLS, or a pinned
    /// certificate. A refused handshake ends its connection, so the second way takes a new one.
    async fn by_any_allowed_way(&self, check: &Check) -> Result<Client, Failure> {
        match (self.open(Some(check)).await, check) {
            (Err(Failure::NoTls), _) if self.endpoint.encryption == Encryption::Optional => self.open(None).await,
            // The file may hold the server's own certificate and not a CA's. That certificate is accepted whatever its
            // name, dates and issuer.
            (Err(first @ Failure::Certificate { .. }), Check::SignedBy(file)) => {
                let second = self.open(Some(&Check::OneOf(file.clone()))).await;
                second.map_err(|failure| if matches!(failure, Failure::Certificate { .. }) { first } else { failure })
            }
            (result, _) => result,
        }
    }

    /// Without a `check`, nothing is encrypted.
    async fn open(&self, check: Option<&Check>) -> Result<Client, Failure> {
        let deadline = Instant::now() + self.endpoint.connect_timeout;
        let tls = check.map(|check| Tls {
            check,
            name: self.endpoint.name_in_certificate.as_ref().unwrap_or(&self.address.host).trim_matches(['[', ']']),
            comes_first: self.endpoint.encryption == Encryption::Strict,
        });
        let greeting = async {
            let socket = self.dial().await?;
            let config = self.config(socket.peer_addr()?.port());
            tracing::debug!("logging in to {}", config.get_addr());
            prelogin::greet(socket, config.clone(), tls).await.map(|socket| (socket, config))
        };
        let (socket, config) = timeout_at(deadline, greeting).await.map_err(|_| Failure::NoAnswer)??;
        let login = Client::connect(config, Metered { socket, traffic: self.traffic.clone() }.compat_write());
        timeout_at(deadline, login).await.map_err(|_| Failure::SlowLogin)?.map_err(|error| match error {
            DriverError::Io { message, .. } => Failure::BrokenLogin(message),
            other => Failure::Driver(other),
        })
    }

    async fn dial(&self) -> Result<TcpStream, Failure> {
        let mut config = Config::new();
        config.host(&self.address.host);
        match (self.address.port, &self.address.instance) {
            (Some(port), _) => config.port(port),
            (None, Some(instance)) => config.instance_name(instance),
            (None, None) => {}
        }
        // A listener's addresses in the other subnets are silent, so all addresses are tried at once.
        config.multi_subnet_failover(true);
        let socket = TcpStream::connect_named(&config).await?;
        SockRef::from(&socket).set_tcp_keepalive(
            &TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)),
        )?;
        Ok(socket)
    }

    /// The driver makes the server's SPN from the host and `port`, so that has to be the instance's
    /// port and not the Browser's.
    fn config(&self, port: u16) -> Config {
        let Self { endpoint, address, credentials, .. } = self;
        let mut config = Config::new();
        // The driver sends the host as the login's server name, by which Azure's nodes find the instance that the
        // gateway has named. A Windows login would have the instance in its SPN too, where it does not belong.
        let is_windows_login = !matches!(endpoint.login, Login::Sql { .. }) && !endpoint.login.sends_token();
        match &address.instance {
            Some(instance) if self.is_routed && !is_windows_login => {
                config.host(format!("{}\\{instance}", address.host))
            }
            _ => config.host(&address.host),
        }
        config.port(port);
        // TLS is set up beneath the driver.
        config.encryption(EncryptionLevel::NotSupported);
        config.authentication(credentials.clone());
        config.database(&endpoint.database);
        config.application_name(&endpoint.application);
        config.packet_size(endpoint.packet_size);
        config.readonly(endpoint.read_only);
        // The connection has its own limits, which cover writes too.
        config.command_timeout(None);
        config.handshake_timeout(None);
        if let Some(name) = &endpoint.workstation {
            config.client_name(name);
        }
        config
    }
}
