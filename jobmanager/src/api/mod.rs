//! gRPC and REST behind one guard.

mod dashboard;
mod forward;
mod hosting;
mod jobs;
mod peers;
mod rest;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::stream::BoxStream;
use millrace_proto::hosting_server::HostingServer;
use millrace_proto::jobs_server::JobsServer;
use millrace_proto::peers_server::PeersServer;
use millrace_runtime::cluster::{Access, MAX_MESSAGE_BYTES, Token};
use tonic::service::Routes;
use tonic::{Code, Status};

use self::rest::Failure;
use crate::cluster::Cluster;

/// The gRPC calls that change nothing. Any call that is not listed needs the full token.
const READING_CALLS: [&str; 5] = [
    "/millrace.Jobs/Ping",
    "/millrace.Jobs/GetOverview",
    "/millrace.Jobs/Watch",
    "/millrace.Jobs/ReadOutput",
    "/millrace.Jobs/QueryTable",
];
const READS_ONLY: &str = "this token only reads. Use the cluster's own, from `millrace token`";

type Answer<T> = Result<tonic::Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub fn router(cluster: Cluster, token: Token) -> Router {
    let hosting = HostingServer::new(cluster.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let peers = PeersServer::new(cluster.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    // Routes that are added after a layer are outside it.
    Routes::new(JobsServer::new(cluster.clone()))
        .add_service(hosting)
        .into_axum_router()
        .merge(rest::router(cluster.clone()))
        .layer(middleware::from_fn_with_state(cluster.clone(), forward::to_leader))
        .route_service("/millrace.Peers/{call}", peers)
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such endpoint".into()))
        .layer(middleware::from_fn_with_state(token, guard))
        .merge(dashboard::router())
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(cluster))
}

async fn readiness(State(cluster): State<Cluster>) -> (StatusCode, &'static str) {
    match cluster.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not caught up with a leader\n"),
    }
}

async fn guard(State(token): State<Token>, mut request: Request, next: Next) -> Response {
    // gRPC services answer whatever the method, so their calls go by name alone.
    let path = request.uri().path();
    let reads = match path.starts_with("/millrace.") {
        true => READING_CALLS.contains(&path),
        false => request.method() == Method::GET,
    };
    let shown = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let (code, status, message) = match token.grants(shown) {
        Some(access) if reads || access == Access::Full => {
            request.extensions_mut().insert(access);
            return next.run(request).await;
        }
        Some(_) => (Code::PermissionDenied, StatusCode::FORBIDDEN, READS_ONLY),
        None => (
            Code::Unauthenticated,
            StatusCode::UNAUTHORIZED,
            "send the header `Authorization: Bearer TOKEN`; `millrace token` prints the token",
        ),
    };
    let refusal = refusal(is_grpc(request.headers()), code, status, message);
    ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// An error in the form that the caller understands.
fn refusal(is_grpc: bool, code: Code, status: StatusCode, message: &str) -> Response {
    if is_grpc {
        Status::new(code, message).into_http()
    } else {
        Failure(status, message.into()).into_response()
    }
}
