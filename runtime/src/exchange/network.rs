//! Lanes between processes: one gRPC stream from each worker to each other.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use millrace_proto::exchange_client::ExchangeClient;
use millrace_proto::exchange_server::{Exchange, ExchangeServer};
use millrace_proto::frame::Content;
use millrace_proto::{self as proto, Frame, LaneId, Receipts, Ticket};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status, Streaming};

use super::{Bundler, Credit, Junction, Marker, Parcel, Part, Receipt};
use crate::cluster::Tls;
use crate::sink::Attempt;
use crate::{Error, Result};

/// Credit bounds what is in flight, so HTTP/2's own windows are kept out of the way.
const MAX_WINDOW: u32 = (1 << 31) - 1;
const MAX_FRAME: u32 = 1 << 20;
const MAX_BATCH_BYTES: usize = 1 << 30;
/// A cut between two workers is noticed by no heartbeat, as both may still reach the job manager.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
const PASS_HEADER: &str = "millrace-pass-bin";

/// How a worker is reached by the other workers of its job.
pub struct Network {
    /// Where its exchange service listens.
    pub listener: TcpListener,
    /// The same, as the others must address it.
    pub url: String,
    /// The cluster's token, from which each stream's pass is derived.
    pub token: String,
    /// For streams in both directions.
    pub tls: Tls,
}

/// What a worker needs to call the others.
#[derive(Default)]
pub(crate) struct Credentials {
    token: String,
    tls: Tls,
}

impl Network {
    pub(crate) fn credentials(&self) -> Credentials {
        Credentials { token: self.token.clone(), tls: self.tls.clone() }
    }
}

/// Proves that the caller is a worker of this cluster, of this job and of this very attempt.
fn pass(token: &str, attempt: &Attempt) -> Vec<u8> {
    Sha256::digest(format!("{} {} {token}", attempt.lineage, attempt.epoch)).to_vec()
}

/// Those of the shuffled edges, in their order.
type Junctions = Arc<[Arc<Junction>]>;

/// Receives from other workers until dropped.
pub(crate) async fn serve(
    network: Network,
    attempt: Attempt,
    junctions: Junctions,
    bundler: Bundler,
) -> Result<()> {
    let receiver = Receiver { junctions, bundler, pass: pass(&network.token, &attempt) };
    Server::builder()
        .initial_connection_window_size(MAX_WINDOW)
        .initial_stream_window_size(MAX_WINDOW)
        .max_frame_size(MAX_FRAME)
        .serve_with_incoming(
            ExchangeServer::new(receiver).max_decoding_message_size(2 * MAX_BATCH_BYTES),
            network.tls.accept(network.listener)?,
        )
        .await
        .map_err(|cause| Error::Unavailable(format!("cannot serve {}: {cause}", network.url)))
}

struct Receiver {
    junctions: Junctions,
    bundler: Bundler,
    pass: Vec<u8>,
}

#[tonic::async_trait]
impl Exchange for Receiver {
    type TransferStream = BoxStream<'static, Result<Receipts, Status>>;

    async fn transfer(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::TransferStream>, Status> {
        let shown = request.metadata().get_bin(PASS_HEADER).and_then(|pass| pass.to_bytes().ok());
        if !bool::from(subtle::ConstantTimeEq::ct_eq(&shown.unwrap_or_default()[..], &self.pass)) {
            return Err(Status::unauthenticated("wrong token, job or attempt"));
        }
        let (receipts, consumed) = mpsc::unbounded_channel();
        let junctions = self.junctions.clone();
        let reading =
            tokio::spawn(request.into_inner().try_for_each(move |frame| {
                std::future::ready(deliver(frame, &junctions, &receipts))
            }));
        // The sender learns of a broken stream through its end, and fails the attempt.
        let failure = futures::stream::once(reading).map(|outcome| match outcome {
            Ok(Err(status)) => Err(status),
            _ => Err(Status::aborted("the stream has ended")),
        });
        let receipts = self.bundler.bundles(consumed).map(|tickets| Ok(Receipts { tickets }));
        Ok(Response::new(futures::stream::select(receipts, failure).boxed()))
    }
}

fn deliver(
    frame: Frame,
    junctions: &Junctions,
    receipts: &mpsc::UnboundedSender<Ticket>,
) -> Result<(), Status> {
    let malformed = || Status::invalid_argument("a frame is empty or names an unknown lane");
    let (ticket, content) = frame.ticket.zip(frame.content).ok_or_else(malformed)?;
    let LaneId { edge, sender } = ticket.lane.ok_or_else(malformed)?;
    let parcel = match content {
        Content::Parts(proto::Parts { parts }) => {
            let parts = parts.into_iter().map(|it| (it.subtask as usize, Part::Encoded(it.rows)));
            Parcel::Rows(parts.collect())
        }
        Content::Watermark(time) => Parcel::Marker(Marker::Watermark(time)),
        Content::Barrier(id) => Parcel::Marker(Marker::Barrier(id)),
        Content::Fence(_) => Parcel::Marker(Marker::Fence),
        Content::Idle(_) => Parcel::Marker(Marker::Idle),
        Content::End(_) => Parcel::Marker(Marker::End),
    };
    let junction = junctions.get(edge as usize).filter(|it| it.expects(sender as usize, &parcel));
    let junction = junction.ok_or_else(malformed)?;
    junction.receive(sender as usize, parcel, Receipt::Remote(receipts.clone(), ticket));
    Ok(())
}

/// The stream to one other worker, before it is opened.
pub(crate) struct Link {
    peer: Peer,
    pub frames: mpsc::UnboundedReceiver<Frame>,
    credits: HashMap<LaneId, Arc<Credit>>,
}

/// The sending side of a [`Link`].
#[derive(Clone)]
pub(crate) struct Peer(mpsc::UnboundedSender<Frame>);

impl Link {
    pub fn new() -> Self {
        let (peer, frames) = mpsc::unbounded_channel();
        Self { peer: Peer(peer), frames, credits: HashMap::new() }
    }

    pub fn add_lane(&mut self, lane: LaneId, credit: Arc<Credit>) -> Peer {
        self.credits.insert(lane, credit);
        self.peer.clone()
    }

    /// Carries the frames and returns their credit. This only ever ends with an error.
    pub fn run(
        self,
        url: String,
        credentials: &Credentials,
        attempt: &Attempt,
        bundler: &Bundler,
    ) -> impl Future<Output = Result<()>> + use<> {
        let Self { peer: keep_open, frames, credits } = self;
        let mut request = Request::new(bundler.bundles(frames).flat_map(futures::stream::iter));
        let pass = tonic::metadata::MetadataValue::from_bytes(&pass(&credentials.token, attempt));
        request.metadata_mut().insert_bin(PASS_HEADER, pass);
        let tls = credentials.tls.clone();
        async move {
            // If the stream ended with a failed slot, the peer's complaint could hide the cause.
            let _keep_open = keep_open;
            let lost = |cause: &dyn std::fmt::Display| {
                Error::Unavailable(format!("lost the connection to the worker at {url}: {cause}"))
            };
            let address = url.parse().map_err(|cause| lost(&cause))?;
            let tune = |endpoint: Endpoint| {
                endpoint
                    .connect_timeout(PATIENCE)
                    .http2_keep_alive_interval(PATIENCE)
                    .keep_alive_timeout(3 * PATIENCE)
            };
            let connection = tls.connect(&address, tune).await.map_err(|cause| lost(&cause))?;
            let response = ExchangeClient::new(connection).transfer(request).await;
            let mut receipts = response.map_err(|status| lost(&status.message()))?.into_inner();
            while let Some(freed) = receipts.message().await.map_err(|s| lost(&s.message()))? {
                for Ticket { lane, number } in freed.tickets {
                    if let Some(credit) = lane.and_then(|lane| credits.get(&lane)) {
                        credit.release(number);
                    }
                }
            }
            Err(lost(&"it closed the stream"))
        }
    }
}

impl Peer {
    pub(super) fn send(&self, ticket: Ticket, parcel: Parcel) -> Result<()> {
        let content = match parcel {
            Parcel::Rows(parts) => Content::Parts(to_wire(parts)?),
            Parcel::Marker(Marker::Watermark(time)) => Content::Watermark(time),
            Parcel::Marker(Marker::Barrier(id)) => Content::Barrier(id),
            Parcel::Marker(Marker::Fence) => Content::Fence(true),
            Parcel::Marker(Marker::Idle) => Content::Idle(true),
            Parcel::Marker(Marker::End) => Content::End(true),
        };
        let _ = self.0.send(Frame { ticket: Some(ticket), content: Some(content) });
        Ok(())
    }
}

fn to_wire(parts: Vec<(usize, Part)>) -> Result<proto::Parts> {
    let parts = parts.into_iter().map(|(subtask, part)| match part {
        Part::Encoded(rows) => Ok(proto::Part { subtask: subtask as u32, rows }),
        Part::Batch(_) => Err(Error::Internal("a batch was not encoded".into())),
    });
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    if parts.iter().map(|part| part.rows.len()).sum::<usize>() > MAX_BATCH_BYTES {
        return Err(Error::Value(
            "a batch of rows is larger than the limit of 1 GiB. Make the rows smaller".into(),
        ));
    }
    Ok(proto::Parts { parts })
}
