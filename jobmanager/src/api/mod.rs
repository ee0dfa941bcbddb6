//! gRPC and REST behind one guard.

mod hosting;
mod jobs;
mod rest;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::stream::BoxStream;
use millrace_proto::hosting_server::HostingServer;
use millrace_proto::jobs_server::JobsServer;
use millrace_runtime::cluster::{Access, MAX_MESSAGE_BYTES, Token};
use tonic::service::Routes;
use tonic::{Code, Status};

use crate::driver::Cluster;

/// The gRPC calls that change nothing. Any call that is not listed needs the full token.
const READING_CALLS: [&str; 4] = [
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
    Routes::new(JobsServer::new(cluster.clone()))
        .add_service(hosting)
        .into_axum_router()
        .merge(rest::router(cluster))
        .fallback(async || rest::error(StatusCode::NOT_FOUND, "there is no such endpoint"))
        .layer(middleware::from_fn_with_state(token, guard))
        // Routes that are added after the guard are outside it.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
}

async fn guard(State(token): State<Token>, mut request: Request, next: Next) -> Response {
    // gRPC services answer whatever the method, so their calls go by name alone.
    let path = request.uri().path();
    let reads = match path.starts_with("/millrace.") {
        true => READING_CALLS.contains(&path),
        false => request.method() == Method::GET,
    };
    let headers = request.headers();
    let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
    let is_grpc = header(CONTENT_TYPE).starts_with(b"application/grpc");
    let (code, status, message) = match token.grants(header(AUTHORIZATION)) {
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
    if is_grpc {
        return Status::new(code, message).into_http();
    }
    ([(WWW_AUTHENTICATE, "Bearer")], rest::error(status, message)).into_response()
}
