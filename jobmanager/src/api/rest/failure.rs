//! How a request fails.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use millrace_runtime::Error;
use serde::Serialize;
use utoipa::ToSchema;

const MAX_REJECTION_BYTES: usize = 64 << 10;

pub struct Failure(pub StatusCode, pub String);

#[derive(Serialize, ToSchema)]
pub struct Errors {
    errors: Vec<String>,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            Error::Internal(_) | Error::Io { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(Errors { errors: vec![self.1] })).into_response()
    }
}

/// Gives the framework's own refusals, which are plain text or empty, the shape of all others.
pub async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    let status = response.status();
    if is_json || !status.is_client_error() {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await;
    let text = text.ok().filter(|text| !text.is_empty());
    let message = text.map_or(status.to_string(), |text| String::from_utf8_lossy(&text).into());
    Failure(status, message).into_response()
}
