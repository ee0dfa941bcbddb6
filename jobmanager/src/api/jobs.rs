//! The gRPC calls for people and their tools.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use millrace_proto::jobs_server::Jobs;
use millrace_proto::{
    ArtifactChunk, ArtifactId, JobRef, JobStatus, Nothing, OutputRequest, Overview, Presence,
    StoredOutput, Submission, TableKey, TableValue,
};
use millrace_runtime::Error;
use millrace_runtime::cluster::Access;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, READS_ONLY};
use crate::driver::Cluster;
use crate::scheduler::Event;
use crate::submission;

#[tonic::async_trait]
impl Jobs for Cluster {
    async fn has_artifact(&self, request: Request<ArtifactId>) -> Answer<Presence> {
        let is_present = self.artifacts.get(&request.get_ref().hash).await.is_some();
        Ok(Response::new(Presence { is_present }))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<ArtifactId> {
        let artifact = self.artifacts.put(request.into_inner()).await?;
        Ok(Response::new(ArtifactId { hash: artifact.hash.clone() }))
    }

    async fn submit(&self, request: Request<Submission>) -> Answer<JobStatus> {
        // In its own task, so that a client that hangs up leaves nothing half done.
        let submitted = tokio::spawn(submission::submit(self.clone(), request.into_inner()));
        Ok(Response::new(submitted.await.map_err(Error::from)??))
    }

    async fn cancel(&self, request: Request<JobRef>) -> Answer<JobStatus> {
        let status = self.find(&request.get_ref().job)?;
        let changes = changes(self, status.id.clone());
        self.tell(Event::Cancel { job: status.id.clone() });
        Ok(Response::new(changes.fold(status, async |_, latest| latest).await))
    }

    async fn get_overview(&self, _: Request<Nothing>) -> Answer<Overview> {
        Ok(Response::new(self.overview.borrow().clone()))
    }

    async fn query_table(&self, request: Request<TableKey>) -> Answer<TableValue> {
        let TableKey { job, table, key } = request.get_ref();
        // A client would take `Unavailable` for the job manager's own absence.
        let json = self.tables.ask(&self.find(job)?, table, key).await;
        let json = json.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(TableValue { json }))
    }

    type WatchStream = Answers<JobStatus>;

    async fn watch(&self, request: Request<JobRef>) -> Answer<Self::WatchStream> {
        let status = self.find(&request.get_ref().job)?;
        Ok(Response::new(changes(self, status.id).map(Ok).boxed()))
    }

    type ReadOutputStream = Answers<StoredOutput>;

    async fn read_output(&self, request: Request<OutputRequest>) -> Answer<Self::ReadOutputStream> {
        let OutputRequest { job, from, follow, hold_back } = request.get_ref();
        if *hold_back && request.extensions().get() != Some(&Access::Full) {
            return Err(Status::permission_denied(READS_ONLY));
        }
        let log = self.output(&self.find(job)?.id);
        let log = log.ok_or_else(|| Status::failed_precondition("the job has been forgotten"))?;
        Ok(Response::new(log.read(*from, *follow, *hold_back).map_err(Status::from).boxed()))
    }
}

/// A job's status now and after each change, until it has ended.
fn changes(cluster: &Cluster, id: String) -> impl Stream<Item = JobStatus> + use<> {
    let start = (cluster.overview.clone(), id, None::<JobStatus>);
    stream::unfold(start, async |(mut overview, id, sent)| {
        if sent.as_ref().is_some_and(|status| status.state().has_ended()) {
            return None;
        }
        let find = |overview: &Overview| overview.jobs.iter().find(|job| job.id == id).cloned();
        let status = find(&*overview.wait_for(|overview| find(overview) != sent).await.ok()?)?;
        Some((status.clone(), (overview, id, Some(status))))
    })
}
