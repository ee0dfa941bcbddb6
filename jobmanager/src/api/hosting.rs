//! The gRPC calls for task managers and their workers.
//!
//! A leader proves that it still leads before it takes either on. One that had been replaced would
//! otherwise stop its successor's workers as unknown.

use futures::{StreamExt, stream};
use millrace_proto::hosting_server::Hosting;
use millrace_proto::task_manager_event::Kind;
use millrace_proto::{
    ArtifactChunk, ArtifactId, JobOutput, Nothing, PROTOCOL_VERSION, Registration,
    TaskManagerCommand, TaskManagerEvent, WorkerCommand, WorkerEvent,
};
use millrace_runtime::cluster::PROCESS_HEADER;
use millrace_runtime::keys::KEY_GROUPS;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers};
use crate::artifacts;
use crate::cluster::Cluster;
use crate::leader::Leader;
use crate::scheduler::Event;

#[tonic::async_trait]
impl Hosting for Cluster {
    type RegisterStream = Answers<TaskManagerCommand>;

    async fn register(
        &self,
        request: Request<Streaming<TaskManagerEvent>>,
    ) -> Answer<Self::RegisterStream> {
        let (leader, mut events) = (self.leader()?, request.into_inner());
        let Some(Kind::Arrival(arrival)) = events.message().await?.and_then(|e| e.kind) else {
            return Err(Status::failed_precondition("a task manager must register first"));
        };
        let (id, registration) = (arrival.id.clone(), arrival.registration.clone());
        let registration = check(registration.unwrap_or_default())?;
        leader.confirm().await?;
        tracing::info!(id, registration.host, registration.slots, "a task manager has registered");
        let (session, commands) = leader.hosts.connect(&arrival);
        leader.tell(Event::Arrived { task_manager: id.clone(), session, registration });
        if let Some(task_manager) = arrival.predecessor {
            leader.tell(Event::Succeeded { task_manager });
        }
        tokio::spawn(listen(leader, id, session, events));
        Ok(Response::new(UnboundedReceiverStream::new(commands).map(Ok).boxed()))
    }

    type DownloadArtifactStream = Answers<ArtifactChunk>;

    async fn download_artifact(
        &self,
        request: Request<ArtifactId>,
    ) -> Answer<Self::DownloadArtifactStream> {
        let artifact = self.artifacts.obtain(&request.get_ref().hash).await?;
        Ok(Response::new(artifacts::read(&artifact).await?))
    }

    async fn append_output(&self, request: Request<JobOutput>) -> Answer<Nothing> {
        self.outputs.spread(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    type AttachStream = Answers<WorkerCommand>;

    async fn attach(&self, request: Request<Streaming<WorkerEvent>>) -> Answer<Self::AttachStream> {
        let (leader, (headers, _, events)) = (self.leader()?, request.into_parts());
        let process = headers.get(PROCESS_HEADER).and_then(|id| id.to_str().ok());
        let process = process.filter(|process| leader.hosts.is_expected(process));
        let process = process.ok_or_else(|| Status::not_found("this worker's attempt is over"))?;
        leader.confirm().await?;
        let events = tokio_stream::StreamExt::map_while(events, Result::ok).boxed();
        let commands = stream::once(leader.hosts.attach(process, events)).flat_map(stream::iter);
        Ok(Response::new(commands.flat_map(UnboundedReceiverStream::new).map(Ok).boxed()))
    }
}

fn check(registration: Registration) -> Result<Registration, Status> {
    if registration.protocol_version != PROTOCOL_VERSION {
        return Err(Status::failed_precondition(format!(
            "the task manager speaks protocol version {}, and the job manager {PROTOCOL_VERSION}. \
             Run the same release on both",
            registration.protocol_version
        )));
    }
    if !(1..=KEY_GROUPS).contains(&(registration.slots as usize)) {
        return Err(Status::failed_precondition(format!("--slots must be from 1 to {KEY_GROUPS}")));
    }
    Ok(registration)
}

async fn listen(leader: Leader, id: String, session: u64, events: Streaming<TaskManagerEvent>) {
    let mut events = std::pin::pin!(events.take_until(leader.deposed()));
    while let Some(Ok(event)) = events.next().await {
        match event.kind {
            Some(Kind::Exit(exit)) => leader.hosts.exited(exit),
            Some(Kind::Leaving(_)) => leader.tell(Event::Leaving { task_manager: id.clone() }),
            Some(Kind::Arrival(_)) | None => {}
        }
    }
    tracing::info!(id, "a task manager's connection has ended");
    leader.tell(Event::Disconnected { task_manager: id.clone(), session });
    leader.hosts.disconnect(&id, session);
}
