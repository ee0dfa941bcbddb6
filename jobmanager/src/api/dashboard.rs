//! The dashboard's files. They hold no data, so every member serves them, and without a token.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use xxhash_rust::xxh3::Xxh3;

/// Each with its path under `dashboard/`.
static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/dashboard.rs"));

/// Changes with any file, so that a browser never mixes two releases.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = Xxh3::new();
    FILES.iter().for_each(|(_, content)| hasher.update(content));
    format!("\"{:016x}\"", hasher.digest())
});

/// Only the dashboard's own files run, no string becomes markup, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

pub fn router() -> Router {
    Router::new()
        .route("/", get(async |headers| serve("index.html", &headers)))
        .route("/ui/{*name}", get(async |Path(name): Path<String>, headers| serve(&name, &headers)))
}

fn serve(name: &str, request: &HeaderMap) -> Response {
    let Some(&(_, content)) = FILES.iter().find(|(path, _)| *path == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, VERSION.as_str()),
    ];
    match request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *VERSION) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, content).into_response(),
    }
}
