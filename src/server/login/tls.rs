//! Which certificates a server may show. Windows does the TLS itself, and elsewhere OpenSSL does.

#[cfg_attr(windows, path = "tls/schannel.rs")]
#[cfg_attr(not(windows), path = "tls/openssl.rs")]
mod library;

use std::path::Path;

use rustls_pki_types::{CertificateDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite};

pub(super) use self::library::carrier;
use super::Failure;
use crate::job::{Encryption, Endpoint};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Certificates = Vec<CertificateDer<'static>>;

/// What the server's certificate has to be.
pub(super) enum Check {
    /// Any certificate will do, also one that is signed with SHA-1.
    Nothing,
    /// The certificate holds the server's name, and comes from a CA that the system trusts.
    System,
    /// The certificate holds the server's name, and comes from one of these CAs and no other.
    SignedBy(Certificates),
    /// The certificate is one of these, byte for byte.
    OneOf(Certificates),
}

impl Check {
    /// As in Microsoft's drivers, Optional checks no certificate unless it is given one, and Strict always does.
    pub fn of(endpoint: &Endpoint) -> Result<Self, String> {
        Ok(match (&endpoint.certificate_file, endpoint.encryption) {
            (Some(file), _) => Self::SignedBy(read_certificates(file)?),
            (None, Encryption::Optional) => Self::Nothing,
            (None, Encryption::Mandatory) if endpoint.trust_any_certificate => Self::Nothing,
            (None, _) => Self::System,
        })
    }
}

fn read_certificates(file: &Path) -> Result<Certificates, String> {
    // A scheduler runs the job in another folder than the user does, so the message shows the absolute path.
    let shown = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let bad = |why: &dyn std::fmt::Display| format!("cannot read ServerCertificate {}: {why}", shown.display());
    let bytes = std::fs::read(file).map_err(|error| bad(&error))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut found: Certificates = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
    // A file with no PEM in it is taken as DER.
    if found.is_empty() {
        found.push(bytes.into());
    }
    if found.iter().all(|der| native_tls::Certificate::from_der(der).is_ok()) {
        Ok(found)
    } else {
        Err(bad(&"it holds no certificate; export one as X.509 (.cer), in DER or Base-64"))
    }
}

pub(super) struct Tls<'a> {
    pub check: &'a Check,
    /// The certificate is to hold this name.
    pub name: &'a str,
    /// TLS comes before the greeting, as in TDS 8. In earlier versions the handshake follows the greeting, and cannot
    /// use TLS 1.3.
    pub comes_first: bool,
}

const TDS_8: &str = "tds/8.0";

impl Tls<'_> {
    /// Returns only once the certificate has passed, so that no secret goes to another server.
    pub async fn start<S: Stream>(self, carrier: S) -> Result<library::Encrypted<S>, Failure> {
        let (stream, shown) = library::shake_hands(&self, carrier).await?;
        match self.check {
            Check::OneOf(allowed) if !allowed.iter().any(|der| Some(&**der) == shown.as_deref()) => {
                Err(Failure::Certificate { why: "it is not the one in the file".to_owned(), has_other_name: false })
            }
            _ => Ok(stream),
        }
    }
}
