//! The client's own ceiling. A null server answers each page of a first load with ready-made rows, and
//! discards each bulk load. It passes all other requests on to the sandbox, and has no TLS.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use stagecopy_kit::Server;

use crate::{bench::Bench, measure::print_row, tables::VISITS};

/// The sandbox has two rows with these keys, which every page reaches. They are the pattern for all others.
const KEYS: [i64; 2] = [0x5151_5151_5151_5151, 0x5252_5252_5252_5252];
const PACKET_BYTES: usize = 16_000;
const PRELOGIN: u8 = 18;
const BULK_LOAD: u8 = 7;
const DONE: [u8; 13] = [0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

impl Bench {
    pub fn ceiling(&self, rows: u64) -> Result<()> {
        let server = Server::sandbox();
        let (source, listener) = (server.database(), TcpListener::bind("127.0.0.1:0")?);
        source.exec(&format!("ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON", source.name));
        for table in ["Visits0", "Visits1"] {
            VISITS.create(&source, table);
            source.insert(
                table,
                KEYS.map(|key| {
                    format!("{key}, 7, 'code-1234', N'Customer number 1234567', 12.34, 0.5, '20240102', '20240102'")
                }),
            );
        }
        let null = Arc::new(Null {
            sandbox: server.sandbox.as_ref().map_or(0, |sandbox| sandbox.port()),
            rows: rows / 2,
            served: Mutex::default(),
        });
        let (detour, serving) =
            (format!(";Server=127.0.0.1,{};Encrypt=false", listener.local_addr()?.port()), null.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let null = serving.clone();
                std::thread::spawn(move || null.serve(client));
            }
        });
        for streams in [1, 2] {
            let mut costs = Vec::new();
            for _ in 0..self.runs {
                null.served.lock().unwrap().clear();
                let target = server.database();
                let mut job = self.job(&source, &target, &format!("[job]\nworkers = {streams}"));
                job.connections.iter_mut().for_each(|connection| *connection += &detour);
                let (cost, report) = self.run(&job)?;
                ensure!(report["tables"][1]["inserted"] == rows / 2, "the null server's rows did not arrive: {report}");
                costs.push(cost);
            }
            print_row(&format!("{rows} Visits, null server"), &format!("workers = {streams}"), &costs, "");
        }
        Ok(())
    }
}

struct Null {
    sandbox: u16,
    /// Each table has so many.
    rows: u64,
    served: Mutex<HashMap<String, u64>>,
}

impl Null {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let (mut sandbox, mut requests) =
            (TcpStream::connect(("127.0.0.1", self.sandbox))?, BufReader::with_capacity(1 << 16, client.try_clone()?));
        client.set_nodelay(true).and(sandbox.set_nodelay(true))?;
        loop {
            let (kind, mut request) = receive(&mut requests)?;
            // The second option of a pre-login says whether the client can encrypt.
            if kind == PRELOGIN {
                let place = usize::from(u16::from_be_bytes([request[6], request[7]]));
                request[place] = 2;
            }
            // The statements are ASCII in UTF-16.
            let text: String = request.iter().filter(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect();
            let answer = match kind == BULK_LOAD || text.contains("INSERT BULK") {
                true => DONE.to_vec(),
                false => {
                    send(&mut sandbox, kind, &request, 4096)?;
                    let answer = receive(&mut sandbox)?.1;
                    self.page(&text, &answer).unwrap_or(answer)
                }
            };
            send(&mut client, 4, &answer, PACKET_BYTES)?;
        }
    }

    /// Repeats the bytes from the first key to the second, which are one row.
    fn page(&self, request: &str, answer: &[u8]) -> Option<Vec<u8>> {
        let between = |from: &str, to: &str| Some(request.split_once(from)?.1.split_once(to)?.0);
        let [first, second] = KEYS.map(|key| answer.windows(8).position(|bytes| bytes == key.to_le_bytes()));
        let (first, second, wanted) = (first?, second?, between("SELECT TOP (", ")")?.parse::<u64>().ok()?);
        let keys = {
            let mut served = self.served.lock().unwrap();
            let done = served.entry(between("FROM [dbo].[", "]")?.to_owned()).or_default();
            let from = std::mem::replace(done, self.rows.min(*done + wanted));
            from..*done
        };
        let mut page = answer[..first].to_vec();
        for key in keys.clone() {
            page.extend_from_slice(&key.to_le_bytes());
            page.extend_from_slice(if key + 1 < keys.end { &answer[first + 8..second] } else { &answer[second + 8..] });
        }
        Some(if keys.is_empty() { DONE.to_vec() } else { page })
    }
}

/// Reads one message, and returns its kind. The rows of a bulk load are not kept.
fn receive(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let (mut header, mut message) = ([0; 8], Vec::new());
    while header[1] & 1 == 0 {
        from.read_exact(&mut header)?;
        let start = message.len();
        message.resize(start + usize::from(u16::from_be_bytes([header[2], header[3]])) - 8, 0);
        from.read_exact(&mut message[start..])?;
        message.truncate(if header[0] == BULK_LOAD { 0 } else { usize::MAX });
    }
    Ok((header[0], message))
}

fn send(to: &mut impl Write, kind: u8, message: &[u8], packet_bytes: usize) -> io::Result<()> {
    let (mut packets, mut bytes) = (message.chunks(packet_bytes - 8).peekable(), Vec::with_capacity(message.len() * 2));
    while let Some(packet) = packets.next() {
        let [high, low] = (packet.len() as u16 + 8).to_be_bytes();
        bytes.extend_from_slice(&[kind, u8::from(packets.peek().is_none()), high, low, 0, 0, 1, 0]);
        bytes.extend_from_slice(packet);
    }
    to.write_all(&bytes)
}
