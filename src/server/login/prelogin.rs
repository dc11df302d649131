//! The first exchange of a connection, in which both sides agree on TLS and set it up.
//!
//! The driver's own TLS can neither pin a certificate nor admit SQL Server 2016's. So the driver's
//! greeting is sent from here, and the driver then gets an encrypted stream that it takes for a plain one.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll},
};

use tiberius::{Config, EncryptionLevel};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf},
    net::TcpStream,
};
use tokio_util::{compat::TokioAsyncWriteCompatExt, either::Either};

use super::{
    Failure,
    tls::{Stream, Tls, carrier},
};

// These are from [MS-TDS] 2.2.3.1, the packet header, and 2.2.6.5, PRELOGIN.
const HEADER_BYTES: usize = 8;
/// No larger packet may be sent before the login.
const MAX_PACKET: usize = 4096;
const REPLY: u8 = 0x04;
const PRELOGIN: u8 = 0x12;
const END_OF_MESSAGE: u8 = 1;
const ENCRYPTION_OPTION: u8 = 1;
const LAST_OPTION: u8 = 0xFF;

/// Greets the server as a driver with this `config` would, and sets up `tls`.
pub(super) async fn greet(mut socket: TcpStream, mut config: Config, tls: Option<Tls<'_>>) -> Result<Greeted, Failure> {
    config.encryption(if tls.is_some() { EncryptionLevel::Required } else { EncryptionLevel::NotSupported });
    let greeting = drivers_greeting(config).await;
    let (stream, answer): (Box<dyn Stream>, Answer) = match tls {
        None => {
            let answer = exchange_greetings(&mut socket, &greeting).await?;
            (Box::new(socket), answer)
        }
        Some(tls) if tls.comes_first => {
            let mut stream = tls.start(socket).await?;
            let answer = exchange_greetings(&mut stream, &greeting).await?;
            (Box::new(stream), answer)
        }
        Some(tls) => {
            let answer = exchange_greetings(&mut socket, &greeting).await?;
            if !answer.will_encrypt {
                return Err(Failure::NoTls);
            }
            (Box::new(start_inside_packets(tls, socket).await?), answer)
        }
    };
    Ok(Greeted { stream, to_skip: greeting.len(), answer: Cursor::new(answer.packet) })
}

/// Returns the greeting that the driver would send. The driver is made to write it into a buffer, and gives up when no
/// answer follows.
async fn drivers_greeting(config: Config) -> Vec<u8> {
    let mut buffer = Cursor::new(Vec::new());
    tiberius::Client::connect(config, (&mut buffer).compat_write()).await.ok();
    buffer.into_inner()
}

/// The server's answer to the greeting.
struct Answer {
    /// The packet as the driver is to see it, changed to say that the server does not support TLS.
    packet: Vec<u8>,
    will_encrypt: bool,
}

async fn exchange_greetings(stream: &mut impl Stream, greeting: &[u8]) -> io::Result<Answer> {
    stream.write_all(greeting).await?;
    stream.flush().await?;
    if stream.read_u8().await? != REPLY {
        return Err(not_tds());
    }
    let mut packet = rest_of_packet(stream, REPLY).await?;
    let body = &mut packet[HEADER_BYTES..];
    // Each option has five bytes: its kind, and the offset and the length of its value.
    let mut options = body.chunks_exact(5).take_while(|option| option[0] != LAST_OPTION);
    let option = options.find(|option| option[0] == ENCRYPTION_OPTION).ok_or_else(not_tds)?;
    let offset = usize::from(u16::from_be_bytes([option[1], option[2]]));
    let level = std::mem::replace(body.get_mut(offset).ok_or_else(not_tds)?, EncryptionLevel::NotSupported as u8);
    let will_encrypt = level == EncryptionLevel::On as u8 || level == EncryptionLevel::Required as u8;
    Ok(Answer { packet, will_encrypt })
}

/// Reads a packet whose first byte, `kind`, has been read already. Returns the whole packet.
async fn rest_of_packet(stream: &mut impl Stream, kind: u8) -> io::Result<Vec<u8>> {
    let mut packet = vec![kind; HEADER_BYTES];
    stream.read_exact(&mut packet[1..]).await?;
    let length = usize::from(u16::from_be_bytes([packet[2], packet[3]]));
    if length < HEADER_BYTES {
        return Err(not_tds());
    }
    packet.resize(length, 0);
    stream.read_exact(&mut packet[HEADER_BYTES..]).await?;
    Ok(packet)
}

fn not_tds() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the answer is not SQL Server's")
}

/// Before TDS 8 the handshake travels inside packets. So TLS starts on a pipe, and then moves to the socket.
async fn start_inside_packets(tls: Tls<'_>, mut socket: TcpStream) -> Result<impl Stream + use<>, Failure> {
    let (near, far) = tokio::io::duplex(u16::MAX.into());
    let handshake = async {
        let mut stream = tls.start(Either::Left(near)).await?;
        carrier(&mut stream).shutdown().await?;
        Ok(stream)
    };
    let relay = async { relay(far, &mut socket).await.map_err(|error| Failure::Handshake(error.to_string())) };
    let (mut stream, ()) = tokio::try_join!(biased; handshake, relay)?;
    *carrier(&mut stream) = Either::Right(socket);
    Ok(stream)
}

/// Wraps what TLS writes to the pipe in packets for the socket, and unwraps the packets from the socket, until the pipe
/// is closed.
async fn relay(mut pipe: DuplexStream, socket: &mut TcpStream) -> io::Result<()> {
    let mut body = vec![0; MAX_PACKET - HEADER_BYTES];
    loop {
        tokio::select! {
            // Once the pipe is closed, the socket's bytes belong to the driver.
            biased;
            length = pipe.read(&mut body) => {
                let length = length?;
                if length == 0 {
                    return Ok(());
                }
                let [high, low] = ((HEADER_BYTES + length) as u16).to_be_bytes();
                let header = [PRELOGIN, END_OF_MESSAGE, high, low, 0, 0, 0, 0];
                socket.write_all(&[&header, &body[..length]].concat()).await?;
            }
            kind = socket.read_u8() => {
                let packet = rest_of_packet(socket, kind?).await?;
                pipe.write_all(&packet[HEADER_BYTES..]).await?;
            }
        }
    }
}

/// A stream on which the greetings have been exchanged. The driver does not know that, so this drops the greeting that
/// the driver sends, and replays the server's answer to it.
pub struct Greeted {
    stream: Box<dyn Stream>,
    /// How many bytes of the driver's greeting are still to be dropped.
    to_skip: usize,
    answer: Cursor<Vec<u8>>,
}

impl AsyncRead for Greeted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.answer.position() < self.answer.get_ref().len() as u64 {
            Pin::new(&mut self.answer).poll_read(context, buffer)
        } else {
            Pin::new(&mut self.stream).poll_read(context, buffer)
        }
    }
}

impl AsyncWrite for Greeted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let skipped = self.to_skip.min(bytes.len());
        self.to_skip -= skipped;
        if skipped > 0 { Poll::Ready(Ok(skipped)) } else { Pin::new(&mut self.stream).poll_write(context, bytes) }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
