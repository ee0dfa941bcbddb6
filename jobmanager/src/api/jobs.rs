//! The gRPC calls for people and their tools.

use futures::{Stream, StreamExt, TryStreamExt, stream};
use millrace_proto::jobs_server::Jobs;
use millrace_proto::{
    ArtifactChunk, ArtifactId, Description, JobRef, JobStatus, Nothing, Output, OutputRequest,
    Overview, Presence, Program, RescaleRequest, SavepointPath, SavepointRequest, StopRequest,
    Submission, TableKey, TableValue,
};
use millrace_runtime::cluster::Access;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, READS_ONLY};
use crate::cluster::Cluster;

#[tonic::async_trait]
impl Jobs for Cluster {
    async fn has_artifact(&self, request: Request<ArtifactId>) -> Answer<Presence> {
        let is_present = self.artifacts.store.get(&request.get_ref().hash).await.is_some();
        Ok(Response::new(Presence { is_present }))
    }

    async fn upload_artifact(
        &self,
        request: Request<Streaming<ArtifactChunk>>,
    ) -> Answer<ArtifactId> {
        Ok(Response::new(self.artifacts.put(request.into_inner()).await?))
    }

    async fn submit(&self, request: Request<Submission>) -> Answer<JobStatus> {
        Ok(Response::new(Cluster::submit(self, request.into_inner()).await?))
    }

    async fn describe(&self, request: Request<Program>) -> Answer<Description> {
        Ok(Response::new(Cluster::describe(self, request.get_ref()).await?))
    }

    async fn cancel(&self, request: Request<JobRef>) -> Answer<JobStatus> {
        Ok(Response::new(Cluster::cancel(self, &request.get_ref().job).await?))
    }

    async fn take_savepoint(&self, request: Request<SavepointRequest>) -> Answer<SavepointPath> {
        Ok(Response::new(self.savepoint(request.into_inner()).await?))
    }

    async fn stop(&self, request: Request<StopRequest>) -> Answer<JobStatus> {
        Ok(Response::new(Cluster::stop(self, request.into_inner()).await?))
    }

    async fn rescale(&self, request: Request<RescaleRequest>) -> Answer<JobStatus> {
        Ok(Response::new(Cluster::rescale(self, request.into_inner()).await?))
    }

    async fn ping(&self, _: Request<Nothing>) -> Answer<Nothing> {
        Ok(Response::new(Nothing {}))
    }

    async fn get_overview(&self, _: Request<Nothing>) -> Answer<Overview> {
        Ok(Response::new(self.monitor().all_diagnosed(&self.overview.borrow())))
    }

    async fn query_table(&self, request: Request<TableKey>) -> Answer<TableValue> {
        let TableKey { job, table, key } = request.get_ref();
        // The query has waited already, and a client would repeat it after `Unavailable`.
        let json = self.query(job, table, key).await;
        let json = json.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(TableValue { json }))
    }

    type WatchStream = Answers<JobStatus>;

    async fn watch(&self, request: Request<JobRef>) -> Answer<Self::WatchStream> {
        let status = self.find(&request.get_ref().job)?;
        let monitor = self.monitor();
        Ok(Response::new(
            changes(self, status.id).map(move |job| Ok(monitor.diagnosed(job))).boxed(),
        ))
    }

    type ReadOutputStream = Answers<Output>;

    async fn read_output(&self, request: Request<OutputRequest>) -> Answer<Self::ReadOutputStream> {
        if request.get_ref().hold_back && request.extensions().get() != Some(&Access::Full) {
            return Err(Status::permission_denied(READS_ONLY));
        }
        let log = self.outputs.of(&self.find(&request.get_ref().job)?.id);
        Ok(Response::new(log.read(request.into_inner()).map_err(Status::from).boxed()))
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
