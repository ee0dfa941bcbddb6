//! Has the leader serve a call, whichever member received it. This works on HTTP, so it covers gRPC
//! and REST alike. A call ends with the leadership under which it began, and its caller tries again.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::{HeaderValue, StatusCode, Version};
use axum::middleware::Next;
use axum::response::Response;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body::{Frame, SizeHint};
use tonic::Code;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::{is_grpc, refusal};
use crate::cluster::{Cluster, Role};
use crate::group::deposed;

/// Marks a call that must not be passed on again.
const FORWARDED: &str = "millrace-forwarded";
/// How long a call waits for an election.
const PATIENCE: Duration = Duration::from_secs(5);
const NO_LEADER: &str = "the job managers have no leader. Most of their --peers must be running \
                         and within reach of each other, and all of them to form a new group";

pub async fn to_leader(State(cluster): State<Cluster>, request: Request, next: Next) -> Response {
    let is_grpc = is_grpc(request.headers());
    let unavailable =
        |why: &str| refusal(is_grpc, Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE, why);
    let may_forward = !request.headers().contains_key(FORWARDED);
    let mut roles = cluster.role.subscribe();
    let can_serve = |role: &Role| match role {
        Role::Leaderless => false,
        Role::Following(_) => may_forward,
        Role::Leading(_) => true,
    };
    let known = async { roles.wait_for(can_serve).await.map(|role| role.clone()) };
    let Ok(Ok(role)) = tokio::time::timeout(PATIENCE, known).await else {
        return unavailable(NO_LEADER);
    };
    let mut changed = async move { _ = roles.changed().await }.boxed();
    let served = async {
        match role {
            Role::Following(seat) => forward(cluster.group.peers.channel(seat), request).await,
            _ => Some(next.run(request).await),
        }
    };
    tokio::select! {
        biased;
        () = &mut changed => unavailable(&deposed().to_string()),
        response = served => match response {
            Some(response) => response.map(|body| Body::new(Until { body, end: Some(changed) })),
            None => unavailable("the job managers' leader is out of reach"),
        },
    }
}

async fn forward(leader: Channel, mut request: Request) -> Option<Response> {
    *request.version_mut() = Version::HTTP_2;
    request.extensions_mut().clear();
    request.headers_mut().remove(HOST);
    request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1"));
    let response = leader.oneshot(request.map(tonic::body::Body::new)).await.ok()?;
    Some(response.map(Body::new))
}

/// A body that fails once `end` is reached.
struct Until {
    body: Body,
    end: Option<BoxFuture<'static, ()>>,
}

impl http_body::Body for Until {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.end.take_if(|end| end.poll_unpin(context).is_ready());
        match self.end {
            Some(_) => Pin::new(&mut self.body).poll_frame(context),
            None => Poll::Ready(Some(Err(axum::Error::new(deposed())))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
