//! The addresses of the group's members, and the connections to them.

use std::time::Duration;

use millrace_proto::Envelope;
use millrace_proto::peers_client::PeersClient;
use millrace_runtime::cluster::{self, Tls, Token, Transport};
use millrace_runtime::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Uri};

use super::roster::Seat;

/// Holds the sender's list of members, which must be the receiver's.
pub const PEERS_HEADER: &str = "millrace-peers";
/// Raft repeats whatever is dropped past this many.
pub const QUEUED_MESSAGES: usize = 256;
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

pub struct Peers {
    /// By seat, this member included.
    pub members: Vec<Peer>,
    pub seat: Seat,
    token: Token,
    tls: Tls,
}

pub struct Peer {
    pub url: Uri,
    /// For forwarded calls, artifacts and output, so that none of them delays Raft.
    channel: Mutex<Channel>,
}

impl Peers {
    /// The group that `urls` make up, or that of `own` alone if there are none.
    pub fn new(mut urls: Vec<Uri>, own: &Uri, token: Token, tls: Tls) -> Result<Self> {
        if urls.is_empty() {
            urls.push(own.clone());
        }
        urls.sort_by_key(address);
        let is_repeated = urls.windows(2).any(|pair| address(&pair[0]) == address(&pair[1]));
        if is_repeated || ![1, 3, 5].contains(&urls.len()) {
            return Err(Error::Invalid(
                "--peers must list one, three or five different job managers, this one included"
                    .into(),
            ));
        }
        let seat = urls.iter().position(|url| address(url) == address(own)).ok_or_else(|| {
            let own = address(own);
            Error::Invalid(format!("{own} is not in --peers. Say which it is with --advertise URL"))
        })?;
        let peer = |url| Ok(Peer { channel: Mutex::new(cluster::bulk_channel(&url, &tls)?), url });
        Ok(Self { members: urls.into_iter().map(peer).collect::<Result<_>>()?, seat, token, tls })
    }

    pub fn others(&self) -> impl Iterator<Item = Seat> + use<> {
        let own = self.seat;
        (0..self.members.len()).filter(move |&seat| seat != own)
    }

    pub fn channel(&self, seat: Seat) -> Channel {
        self.members[seat].channel.lock().clone()
    }

    pub fn client(&self, seat: Seat) -> PeersClient<Transport> {
        PeersClient::with_interceptor(self.channel(seat), self.token.clone())
    }

    /// Where a client reaches a member.
    pub fn shown(&self, seat: Seat) -> String {
        format!("{}://{}", self.tls.scheme(), address(&self.members[seat].url))
    }

    /// The value of [`PEERS_HEADER`].
    pub fn list(&self) -> String {
        self.members.iter().map(|peer| address(&peer.url)).collect::<Vec<_>>().join(",")
    }

    /// Keeps a stream to `seat` open, and sends `queued` down it.
    pub async fn deliver(&self, seat: Seat, mut queued: mpsc::Receiver<Envelope>) {
        let mut last_complaint = String::new();
        while !queued.is_closed() {
            if let Err(error) = self.stream_to(seat, &mut queued).await
                && last_complaint != error.to_string()
            {
                last_complaint = error.to_string();
                tracing::warn!("no contact with {}: {error}", self.shown(seat));
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
            while queued.try_recv().is_ok() {}
        }
    }

    async fn stream_to(&self, seat: Seat, queued: &mut mpsc::Receiver<Envelope>) -> Result<()> {
        let peer = &self.members[seat];
        let channel = cluster::control_channel(&peer.url, &self.tls).await?;
        // What broke the last stream may have left the other connection hanging.
        *peer.channel.lock() = cluster::bulk_channel(&peer.url, &self.tls)?;
        let mut client = PeersClient::with_interceptor(channel, self.token.clone());
        let (sender, envelopes) = mpsc::channel(1);
        let mut request = tonic::Request::new(ReceiverStream::new(envelopes));
        let list =
            self.list().parse().map_err(|_| Error::Invalid("--peers is not ASCII".into()))?;
        request.metadata_mut().insert(PEERS_HEADER, list);
        let relay = async {
            while let Some(envelope) = queued.recv().await {
                let _ = sender.send(envelope).await;
            }
        };
        tokio::select! {
            ended = client.deliver(request) => Ok(ended.map(drop)?),
            () = relay => Ok(()),
        }
    }
}

/// What tells members apart; whether TLS is used is not for the URL to say.
fn address(url: &Uri) -> String {
    url.authority().map(|address| address.as_str().to_ascii_lowercase()).unwrap_or_default()
}
