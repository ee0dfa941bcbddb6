//! Stands before one broker, to give it what it lacks: TLS and a login, or answers of the test's choosing.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::spawn;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::login::Login;

pub const FETCH: i16 = 1;
pub const METADATA: i16 = 3;

/// Returns the gateway's address. With `tls` it asks for a login too. `edit` gets each answer,
/// with the kind of its request.
pub fn open(
    broker: String,
    tls: Option<Arc<ServerConfig>>,
    edit: impl Fn(i16, &mut Vec<u8>) + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let [theirs, ours] = [&broker, &address].map(|address| {
        let (host, port) = address.split_once(':').unwrap();
        [host.as_bytes(), &port.parse::<i32>().unwrap().to_be_bytes()].concat()
    });
    let edit = Arc::new(move |kind, answer: &mut Vec<u8>| {
        replace(answer, &theirs, &ours);
        edit(kind, answer);
    });
    spawn(move || {
        for client in listener.incoming().flatten() {
            let (tls, edit, broker) = (tls.clone(), edit.clone(), broker.clone());
            spawn(move || match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
                Some(tls) => relay(StreamOwned::new(tls, client), Login::Awaited, &broker, &*edit),
                None => relay(client, Login::Done, &broker, &*edit),
            });
        }
    });
    address
}

fn relay(
    mut client: impl Read + Write,
    mut login: Login,
    broker: &str,
    edit: &impl Fn(i16, &mut Vec<u8>),
) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    loop {
        let request = read_frame(&mut client)?;
        let kind = i16::from_be_bytes([request[0], request[1]]);
        if let Some(answer) = login.answer(kind, &request) {
            write_frame(&mut client, &answer)?;
            continue;
        }
        write_frame(&mut broker, &request)?;
        let mut answer = read_frame(&mut broker)?;
        edit(kind, &mut answer);
        write_frame(&mut client, &answer)?;
    }
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(to: &mut impl Write, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
    to.flush()
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Replaces the first `old` with as many other bytes.
pub fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(start) = find(bytes, old) {
        bytes[start..][..old.len()].copy_from_slice(new);
    }
}

/// Leaves only the first partition of `topic` in a metadata answer of version 10 or later.
pub fn hide_later_partitions(answer: &mut Vec<u8>, topic: &str) {
    const ID_AND_FLAG: usize = 17;
    const ERROR_NUMBER_LEADER_AND_EPOCH: usize = 14;
    let Some(name) = find(answer, topic.as_bytes()) else { return };
    let count_at = name + topic.len() + ID_AND_FLAG;
    // A short list starts with a byte that is its length plus 1.
    let length = |at: usize| usize::from(answer[at]) - 1;
    // A partition ends with three lists of brokers, and a byte that says that it has no tags.
    let after = |partition| {
        let lists = partition + ERROR_NUMBER_LEADER_AND_EPOCH;
        (0..3).fold(lists, |list, _| list + 1 + 4 * length(list)) + 1
    };
    let hidden = after(count_at + 1)..(0..length(count_at)).fold(count_at + 1, |at, _| after(at));
    answer.drain(hidden);
    answer[count_at] = 2;
}
