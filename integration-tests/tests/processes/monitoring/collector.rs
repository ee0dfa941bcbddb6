//! An OTLP endpoint on loopback, for gRPC and HTTP alike.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
pub struct Received {
    /// Each with the attributes of its process.
    pub spans: Vec<(Vec<KeyValue>, Span)>,
    pub metrics: HashSet<String>,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Received>>);

pub struct Collector {
    pub url: String,
    inbox: Inbox,
    _server: tokio::runtime::Runtime,
}

impl Collector {
    pub fn start() -> Self {
        let (server, inbox) = (tokio::runtime::Runtime::new().unwrap(), Inbox::default());
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let grpc = |service| format!("/opentelemetry.proto.collector.{service}/Export");
        let router = Router::new()
            .route(
                "/v1/traces",
                post(async |State(inbox): State<Inbox>, body: Bytes| {
                    inbox.add_spans(Message::decode(body).unwrap())
                }),
            )
            .route(
                "/v1/metrics",
                post(async |State(inbox): State<Inbox>, body: Bytes| {
                    inbox.add_metrics(Message::decode(body).unwrap())
                }),
            )
            .route_service(&grpc("trace.v1.TraceService"), TraceServiceServer::new(inbox.clone()))
            .route_service(
                &grpc("metrics.v1.MetricsService"),
                MetricsServiceServer::new(inbox.clone()),
            );
        server.spawn(axum::serve(listener, router.with_state(inbox.clone())).into_future());
        Self { url, inbox, _server: server }
    }

    pub fn received(&self) -> Received {
        self.inbox.0.lock().unwrap().clone()
    }
}

impl Inbox {
    fn add_spans(&self, request: ExportTraceServiceRequest) {
        for process in request.resource_spans {
            let attributes = process.resource.unwrap().attributes;
            let spans = process.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().spans.extend(spans.map(|span| (attributes.clone(), span)));
        }
    }

    fn add_metrics(&self, request: ExportMetricsServiceRequest) {
        let scopes = request.resource_metrics.into_iter().flat_map(|process| process.scope_metrics);
        let names = scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name);
        self.0.lock().unwrap().metrics.extend(names);
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.add_spans(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Inbox {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.add_metrics(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

/// A text or a number among `attributes`.
pub fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        Value::IntValue(number) => Some(number.to_string()),
        _ => None,
    }
}
