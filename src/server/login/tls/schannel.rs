//! TLS by Windows, with its certificate store and its policy on ciphers.

use native_tls::{Certificate, Protocol, TlsConnector};

use super::{Check, Failure, Stream, TDS_8, Tls};

pub type Encrypted<S> = tokio_native_tls::TlsStream<S>;

/// Returns the encrypted stream, and the certificate that the server showed, as DER.
pub async fn shake_hands<S: Stream>(tls: &Tls<'_>, carrier: S) -> Result<(Encrypted<S>, Option<Vec<u8>>), Failure> {
    let handshake = async {
        let stream = tokio_native_tls::TlsConnector::from(connector(tls)?).connect(tls.name, carrier).await?;
        let shown = stream.get_ref().peer_certificate()?.map(|certificate| certificate.to_der()).transpose()?;
        Ok((stream, shown))
    };
    handshake.await.map_err(failure)
}

/// `native_tls` shows only an error's text. Windows translates the text, so an error is known by the number at its end.
fn failure(error: native_tls::Error) -> Failure {
    let why = error.to_string();
    let number = why.rsplit_once("(os error ").and_then(|(_, rest)| rest.trim_end_matches(')').parse::<i32>().ok());
    match number.map(i32::cast_unsigned) {
        // This is CERT_E_CN_NO_MATCH.
        Some(0x800B_010F) => Failure::Certificate { why, has_other_name: true },
        // These are the families CERT_E, CRYPT_E and TRUST_E.
        Some(0x800B_0100..=0x800B_01FF | 0x8009_2000..=0x8009_6FFF) => {
            Failure::Certificate { why, has_other_name: false }
        }
        // `native_tls` itself refuses a certificate that comes from one of the system's CAs and not from one in the
        // file.
        None if why.contains("user-specified roots") => Failure::Certificate { why, has_other_name: false },
        _ => Failure::Handshake(why),
    }
}

pub fn carrier<S: Stream>(stream: &mut Encrypted<S>) -> &mut S {
    stream.get_mut().get_mut().get_mut()
}

fn connector(tls: &Tls) -> native_tls::Result<TlsConnector> {
    let mut builder = TlsConnector::builder();
    builder.min_protocol_version(Some(Protocol::Tlsv12));
    match tls.check {
        Check::System => {}
        Check::SignedBy(authorities) => {
            builder.disable_built_in_roots(true);
            for der in authorities {
                builder.add_root_certificate(Certificate::from_der(der)?);
            }
        }
        Check::Nothing | Check::OneOf(_) => {
            builder.danger_accept_invalid_certs(true);
        }
    }
    match tls.comes_first {
        true => builder.request_alpns(&[TDS_8]),
        false => builder.max_protocol_version(Some(Protocol::Tlsv12)),
    };
    builder.build()
}
