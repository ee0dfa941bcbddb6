//! The gRPC calls for the group's other members.

use millrace_proto::peers_server::Peers;
use millrace_proto::{ArtifactChunk, ArtifactId, Envelope, JobOutput, Nothing, Presence};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers};
use crate::artifacts;
use crate::cluster::Cluster;
use crate::group::{Group, PEERS_HEADER, Seat, seat_of};

#[tonic::async_trait]
impl Peers for Cluster {
    async fn deliver(&self, request: Request<Streaming<Envelope>>) -> Answer<Nothing> {
        let own = self.group.peers.list();
        if request.metadata().get(PEERS_HEADER).is_none_or(|theirs| *theirs != own) {
            let message = format!("its --peers are {own}. Give all job managers the same");
            return Err(Status::failed_precondition(message));
        }
        let (mut envelopes, mut sender) = (request.into_inner(), Sender(&self.group, None));
        while let Some(envelope) = envelopes.message().await? {
            sender.1 = Some(seat_of(envelope.from));
            self.group.receive(envelope);
        }
        Ok(Response::new(Nothing {}))
    }

    async fn has_artifact(&self, request: Request<ArtifactId>) -> Answer<Presence> {
        let is_present = self.artifacts.store.get(&request.get_ref().hash).await.is_some();
        Ok(Response::new(Presence { is_present }))
    }

    async fn store_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<ArtifactId> {
        Ok(Response::new(self.artifacts.put(request.into_inner()).await?))
    }

    type FetchArtifactStream = Answers<ArtifactChunk>;

    async fn fetch_artifact(
        &self,
        request: Request<ArtifactId>,
    ) -> Answer<Self::FetchArtifactStream> {
        let artifact = self.artifacts.store.get(&request.get_ref().hash).await;
        let artifact =
            artifact.ok_or_else(|| Status::not_found("this member lacks the artifact"))?;
        Ok(Response::new(artifacts::read(&artifact).await?))
    }

    async fn copy_output(&self, request: Request<JobOutput>) -> Answer<Nothing> {
        self.outputs.append(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }
}

/// Reports the end of a member's stream, also when the call is simply dropped.
struct Sender<'a>(&'a Group, Option<Seat>);

impl Drop for Sender<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|seat| self.0.lose_contact(seat));
    }
}
