//! Channels between processes: one gRPC stream from each worker to each other.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use millrace_proto::exchange_client::ExchangeClient;
use millrace_proto::exchange_server::{Exchange, ExchangeServer};
use millrace_proto::{self as proto, ChannelId, Frame, frame};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status, Streaming};

use super::{Credit, Delivery, Element, Inbox, Mail, Marker, Receipt};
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

/// Each local task's inbox and number of channels, by its first node and subtask.
pub(crate) type Inboxes = HashMap<(u32, u32), (Inbox, usize)>;

/// Proves that the caller is a worker of this cluster, of this job and of this very attempt.
fn pass(token: &str, attempt: &Attempt) -> Vec<u8> {
    Sha256::digest(format!("{} {} {token}", attempt.lineage, attempt.epoch)).to_vec()
}

/// Receives from other workers until dropped.
pub(crate) async fn serve(network: Network, attempt: Attempt, inboxes: Arc<Inboxes>) -> Result<()> {
    let receiver = Receiver { inboxes, pass: pass(&network.token, &attempt) };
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
    inboxes: Arc<Inboxes>,
    pass: Vec<u8>,
}

#[tonic::async_trait]
impl Exchange for Receiver {
    type TransferStream = BoxStream<'static, Result<proto::Receipt, Status>>;

    async fn transfer(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::TransferStream>, Status> {
        let shown = request.metadata().get_bin(PASS_HEADER).and_then(|pass| pass.to_bytes().ok());
        if !bool::from(subtle::ConstantTimeEq::ct_eq(&shown.unwrap_or_default()[..], &self.pass)) {
            return Err(Status::unauthenticated("wrong token, job or attempt"));
        }
        let (receipts, consumed) = mpsc::unbounded_channel();
        let inboxes = self.inboxes.clone();
        let reading =
            tokio::spawn(request.into_inner().try_for_each(move |frame| {
                std::future::ready(deliver(frame, &inboxes, &receipts))
            }));
        // The sender learns of a broken stream through its end, and fails the attempt.
        let failure = futures::stream::once(reading).map(|outcome| match outcome {
            Ok(Err(status)) => Err(status),
            _ => Err(Status::aborted("the stream has ended")),
        });
        let receipts = UnboundedReceiverStream::new(consumed)
            .map(|channel| Ok(proto::Receipt { channel: Some(channel) }));
        Ok(Response::new(futures::stream::select(receipts, failure).boxed()))
    }
}

fn deliver(
    frame: Frame,
    inboxes: &Inboxes,
    receipts: &mpsc::UnboundedSender<ChannelId>,
) -> Result<(), Status> {
    let malformed = || Status::invalid_argument("a frame is empty or names an unknown channel");
    let (id, element) = frame.channel.zip(frame.element).ok_or_else(malformed)?;
    let channel = id.input as usize;
    let task = inboxes.get(&(id.node, id.subtask)).filter(|(_, channels)| channel < *channels);
    let (inbox, _) = task.ok_or_else(malformed)?;
    let element = match element {
        frame::Element::Batch(bytes) => Element::Encoded(bytes),
        frame::Element::Watermark(time) => Element::Marker(Marker::Watermark(time)),
        frame::Element::Barrier(id) => Element::Marker(Marker::Barrier(id)),
        frame::Element::Fence(_) => Element::Marker(Marker::Fence),
        frame::Element::Idle(_) => Element::Marker(Marker::Idle),
        frame::Element::End(_) => Element::Marker(Marker::End),
    };
    let receipt = Receipt::Remote(receipts.clone(), id);
    let _ = inbox.send(Mail::Delivery(Delivery { channel, element, receipt }));
    Ok(())
}

/// The sending side of the stream to one other worker.
#[derive(Clone)]
pub(crate) struct Peer(mpsc::UnboundedSender<Frame>);

impl Peer {
    /// The peer, and the future that carries its frames and returns `credits`. That only ever
    /// ends with an error.
    pub fn connect(
        url: String,
        credentials: &Credentials,
        attempt: &Attempt,
        credits: HashMap<ChannelId, Arc<Credit>>,
    ) -> (Self, impl Future<Output = Result<()>> + use<>) {
        let (frames, queued) = mpsc::unbounded_channel();
        let mut request = Request::new(UnboundedReceiverStream::new(queued));
        let pass = tonic::metadata::MetadataValue::from_bytes(&pass(&credentials.token, attempt));
        request.metadata_mut().insert_bin(PASS_HEADER, pass);
        let (keep_open, tls) = (frames.clone(), credentials.tls.clone());
        let transfer = async move {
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
            while let Some(receipt) = receipts.message().await.map_err(|s| lost(&s.message()))? {
                if let Some(credit) = receipt.channel.and_then(|channel| credits.get(&channel)) {
                    credit.release();
                }
            }
            Err(lost(&"it closed the stream"))
        };
        (Self(frames), transfer)
    }

    pub fn send(&self, channel: ChannelId, element: Element) -> Result<()> {
        let element = match element {
            Element::Batch(_) => return Err(Error::Internal("a batch was not encoded".into())),
            Element::Encoded(bytes) if bytes.len() > MAX_BATCH_BYTES => {
                return Err(Error::Value(
                    "a batch of rows is larger than the limit of 1 GiB. Make the rows smaller"
                        .into(),
                ));
            }
            Element::Encoded(bytes) => frame::Element::Batch(bytes),
            Element::Marker(Marker::Watermark(time)) => frame::Element::Watermark(time),
            Element::Marker(Marker::Barrier(id)) => frame::Element::Barrier(id),
            Element::Marker(Marker::Fence) => frame::Element::Fence(true),
            Element::Marker(Marker::Idle) => frame::Element::Idle(true),
            Element::Marker(Marker::End) => frame::Element::End(true),
        };
        let _ = self.0.send(Frame { channel: Some(channel), element: Some(element) });
        Ok(())
    }
}
