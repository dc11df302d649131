//! TLS by OpenSSL.

use std::{net::IpAddr, pin::Pin, sync::LazyLock};

use openssl::{
    error::ErrorStack,
    ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslVerifyMode, SslVersion},
    x509::{
        X509, X509VerifyResult,
        verify::{X509CheckFlags, X509VerifyFlags},
    },
};

use super::{Check, Failure, Stream, TDS_8, Tls};

pub type Encrypted<S> = tokio_openssl::SslStream<S>;

/// These are `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`.
const OTHER_NAME: [i32; 2] = [62, 64];

/// Windows hangs up on a client that does not list its certificate's signature scheme, and some
/// systems leave SHA-1 out of their own list.
const SCHEMES_WITH_SHA_1: &str = "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:ed25519:RSA-PSS+SHA256:RSA-PSS+SHA384:\
    RSA-PSS+SHA512:RSA+SHA256:RSA+SHA384:RSA+SHA512:RSA+SHA1";

/// Parsing the system's CAs takes longer than a login, so all connections share them.
static SYSTEM: LazyLock<Result<SslContext, ErrorStack>> = LazyLock::new(|| {
    let mut context = new_context()?;
    let found = openssl_probe::probe();
    // A file or folder that cannot be read adds no CA, and is no error.
    if let Some(file) = &found.cert_file {
        context.load_verify_locations(Some(file), None).ok();
    }
    for folder in &found.cert_dir {
        context.load_verify_locations(None, Some(folder)).ok();
    }
    Ok(context.build())
});

/// Returns the encrypted stream, and the certificate that the server showed, as DER.
pub async fn shake_hands<S: Stream>(tls: &Tls<'_>, carrier: S) -> Result<(Encrypted<S>, Option<Vec<u8>>), Failure> {
    let stream = session(tls).and_then(|session| Encrypted::new(session, carrier));
    let mut stream = stream.map_err(|error| Failure::Handshake(error.to_string()))?;
    let result = Pin::new(&mut stream).connect().await;
    let session = stream.ssl();
    let verdict = stream.ssl().verify_result();
    match result {
        Ok(()) => {
            let shown = session.peer_certificate().and_then(|certificate| certificate.to_der().ok());
            Ok((stream, shown))
        }
        Err(_) if session.verify_mode() == SslVerifyMode::PEER && verdict != X509VerifyResult::OK => {
            Err(Failure::Certificate {
                why: verdict.to_string(),
                has_other_name: OTHER_NAME.contains(&verdict.as_raw()),
            })
        }
        Err(error) => {
            let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
            Err(Failure::Handshake(reason.map_or_else(|| error.to_string(), str::to_owned)))
        }
    }
}

/// Returns the stream that carries the encrypted bytes.
pub fn carrier<S: Stream>(stream: &mut Encrypted<S>) -> &mut S {
    stream.get_mut()
}

fn new_context() -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    // A write that has to wait is repeated later, perhaps from another buffer.
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    context.set_read_ahead(true);
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    Ok(context)
}

fn session(tls: &Tls) -> Result<Ssl, ErrorStack> {
    let context = match tls.check {
        Check::System => SYSTEM.clone()?,
        Check::SignedBy(authorities) => {
            let mut context = new_context()?;
            for der in authorities {
                context.cert_store_mut().add_cert(X509::from_der(der)?)?;
            }
            // The file may hold the issuing CA without its root.
            context.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
            context.build()
        }
        Check::OneOf(_) => new_context()?.build(),
        Check::Nothing => {
            let mut context = new_context()?;
            context.set_sigalgs_list(SCHEMES_WITH_SHA_1)?;
            context.build()
        }
    };
    let mut session = Ssl::new(&context)?;
    // Only level 0 allows SHA-1. Level 2 also refuses RSA keys of under 2,048 bits.
    session.set_security_level(if matches!(tls.check, Check::Nothing) { 0 } else { 2 });
    if matches!(tls.check, Check::System | Check::SignedBy(_)) {
        session.set_verify(SslVerifyMode::PEER);
    }
    // Many companies' certificates have their name only as the CN, where newer OpenSSL does not look by itself.
    session.param_mut().set_hostflags(X509CheckFlags::ALWAYS_CHECK_SUBJECT);
    match tls.name.parse::<IpAddr>() {
        Ok(address) => session.param_mut().set_ip(address)?,
        Err(_) => {
            session.set_hostname(tls.name)?;
            session.param_mut().set_host(tls.name)?;
        }
    }
    if tls.comes_first {
        // In ALPN, a protocol's name follows its length.
        session.set_alpn_protos(&[&[TDS_8.len() as u8], TDS_8.as_bytes()].concat())?;
    } else {
        session.set_max_proto_version(Some(SslVersion::TLS1_2))?;
    }
    Ok(session)
}
