//! Answers an orchestrator's probes.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use millrace_runtime::{Error, Result};
use tokio::net::TcpListener;

use crate::TaskManager;

/// Serves `/healthz` and `/readyz` if an address is set, and ends only if it cannot.
pub async fn serve(manager: Arc<TaskManager>) -> Result<()> {
    let Some(address) = manager.config.health_listen.clone() else {
        return std::future::pending().await;
    };
    let readiness = async move || match manager.connection.borrow().is_some() {
        _ if manager.leaving.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "leaving\n"),
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not registered\n"),
    };
    let router = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    let served = async { axum::serve(TcpListener::bind(&address).await?, router).await };
    served.await.map_err(|cause| {
        Error::Invalid(format!("cannot listen on {address}: {cause}. Change --health-listen"))
    })
}
