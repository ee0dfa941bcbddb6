//! The gRPC calls for task managers and their workers.

use futures::{StreamExt, TryStreamExt};
use millrace_proto::hosting_server::Hosting;
use millrace_proto::task_manager_event::Kind;
use millrace_proto::{
    ArtifactChunk, ArtifactId, JobOutput, Nothing, PROTOCOL_VERSION, TaskManagerCommand,
    TaskManagerEvent, WorkerCommand, WorkerEvent,
};
use millrace_runtime::IoContext;
use millrace_runtime::cluster::{PROCESS_HEADER, artifacts};
use millrace_runtime::keys::KEY_GROUPS;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers};
use crate::driver::Cluster;
use crate::scheduler::Event;

#[tonic::async_trait]
impl Hosting for Cluster {
    type RegisterStream = Answers<TaskManagerCommand>;

    async fn register(
        &self,
        request: Request<Streaming<TaskManagerEvent>>,
    ) -> Answer<Self::RegisterStream> {
        let mut events = request.into_inner();
        let Some(Kind::Registration(registration)) = events.message().await?.and_then(|e| e.kind)
        else {
            return Err(Status::failed_precondition("a task manager must register first"));
        };
        if registration.protocol_version != PROTOCOL_VERSION {
            return Err(Status::failed_precondition(format!(
                "the task manager speaks protocol version {}, and the job manager \
                 {PROTOCOL_VERSION}. Run the same release on both",
                registration.protocol_version
            )));
        }
        if !(1..=KEY_GROUPS).contains(&(registration.slots as usize)) {
            let message = format!("--slots must be from 1 to {KEY_GROUPS}");
            return Err(Status::failed_precondition(message));
        }
        let id = crate::new_id()[..12].to_owned();
        tracing::info!(id, registration.host, registration.slots, "a task manager has joined");
        let commands = self.hosts.join(&id);
        self.tell(Event::Joined { task_manager: id.clone(), registration });
        tokio::spawn(listen(self.clone(), id, events));
        Ok(Response::new(UnboundedReceiverStream::new(commands).map(Ok).boxed()))
    }

    type DownloadArtifactStream = Answers<ArtifactChunk>;

    async fn download_artifact(
        &self,
        request: Request<ArtifactId>,
    ) -> Answer<Self::DownloadArtifactStream> {
        let artifact = self.artifacts.get(&request.get_ref().hash).await.ok_or_else(|| {
            Status::failed_precondition("the job manager's copy of the job is missing or damaged")
        })?;
        let file = tokio::fs::File::open(&artifact.path).await.or_cannot("read", &artifact.path)?;
        Ok(Response::new(artifacts::chunks(file).map_err(Status::from).boxed()))
    }

    async fn append_output(&self, request: Request<JobOutput>) -> Answer<Nothing> {
        let JobOutput { job, output } = request.into_inner();
        if let Some((log, output)) = self.output(&job).zip(output) {
            log.append(output).await?;
        }
        Ok(Response::new(Nothing {}))
    }

    type AttachStream = Answers<WorkerCommand>;

    async fn attach(&self, request: Request<Streaming<WorkerEvent>>) -> Answer<Self::AttachStream> {
        let (headers, _, events) = request.into_parts();
        let process = headers.get(PROCESS_HEADER).and_then(|id| id.to_str().ok());
        let events = tokio_stream::StreamExt::map_while(events, Result::ok).boxed();
        let commands = process.and_then(|process| self.hosts.attach(process, events));
        // A worker whose attempt is over gets no commands, and so ends.
        let commands = futures::stream::iter(commands).flat_map(UnboundedReceiverStream::new);
        Ok(Response::new(commands.map(Ok).boxed()))
    }
}

async fn listen(cluster: Cluster, id: String, mut events: Streaming<TaskManagerEvent>) {
    while let Ok(Some(event)) = events.message().await {
        if let Some(Kind::Exit(exit)) = event.kind {
            cluster.hosts.exited(&id, exit);
        }
    }
    tracing::warn!(id, "a task manager has left");
    // In this order, so that the scheduler knows the cause before an attempt ends of it.
    cluster.tell(Event::Left { task_manager: id.clone() });
    cluster.hosts.leave(&id);
}
