//! The OTLP exporters.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use opentelemetry_sdk::trace::{self, SdkTracer, SdkTracerProvider, SpanData};
use tokio::runtime::Runtime;
use tonic::transport::ClientTlsConfig;

static TRACES: OnceLock<Option<(SdkTracerProvider, SdkTracer)>> = OnceLock::new();

/// Drives gRPC connections, so that flushing needs nothing from the caller's runtime.
static CONNECTIONS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
});

/// Builds the exporter of a signal, if the environment asks for one. A macro, since the builders
/// of the two signals share no trait.
macro_rules! exporter {
    ($exporter:ident, $signal:literal) => {
        Destination::of($signal, |name| std::env::var(name).ok()).and_then(|destination| {
            let _entered = CONNECTIONS.as_ref().ok()?.enter();
            let built = match destination {
                // Left to itself, the exporter trusts no certificate.
                Destination::GrpcOverTls => {
                    let tls = ClientTlsConfig::new().with_enabled_roots();
                    $exporter::builder().with_tonic().with_tls_config(tls).build()
                }
                Destination::Other => $exporter::builder().build(),
            };
            let warn = |cause: &_| tracing::warn!("cannot export OTLP {}: {cause}", $signal);
            built.inspect_err(warn).ok().map(Logged)
        })
    };
}

#[derive(Debug, PartialEq, Eq)]
enum Destination {
    GrpcOverTls,
    Other,
}

impl Destination {
    /// `None` without an endpoint, where the standard would have us try localhost.
    fn of(signal: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let get = |name: String| variable(&name).filter(|it| !it.is_empty());
        let is = |name, value| get(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        if is("OTEL_SDK_DISABLED".into(), "true") || is(format!("OTEL_{signal}_EXPORTER"), "none") {
            return None;
        }
        let option = |name| {
            get(format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
                .or_else(|| get(format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let endpoint = option("ENDPOINT")?;
        let is_grpc = option("PROTOCOL").is_some_and(|it| it.eq_ignore_ascii_case("grpc"));
        let is_plain = match endpoint.split_once("://") {
            Some((scheme, _)) => scheme != "https",
            None => option("INSECURE").is_some_and(|it| it.eq_ignore_ascii_case("true")),
        };
        Some(if is_grpc && !is_plain { Self::GrpcOverTls } else { Self::Other })
    }
}

pub(super) fn tracer() -> Option<&'static SdkTracer> {
    let traces = TRACES.get_or_init(|| {
        let exporter = exporter!(SpanExporter, "TRACES")?;
        let builder = SdkTracerProvider::builder().with_resource(resource());
        let provider = builder.with_batch_exporter(exporter).build();
        Some((provider.clone(), provider.tracer("millrace")))
    });
    traces.as_ref().map(|(_, tracer)| tracer)
}

/// Exports the spans that have ended. Call it before the process exits.
pub fn flush() {
    if let Some(Some((provider, _))) = TRACES.get() {
        // The exporter has logged any failure.
        let _ = provider.force_flush();
    }
}

/// What exports this process's metrics for as long as it lives, if the environment asks for that.
pub fn meter_provider() -> Option<SdkMeterProvider> {
    let exporter = exporter!(MetricExporter, "METRICS")?;
    let builder = SdkMeterProvider::builder().with_resource(resource());
    Some(builder.with_periodic_exporter(exporter).build())
}

fn resource() -> Resource {
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let name = name.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_service_name(name.unwrap_or("millrace".into()))
        .with_attribute(KeyValue::new("process.pid", i64::from(std::process::id())))
        .build()
}

/// Logs failed exports, which the SDK drops without a word.
#[derive(Debug)]
struct Logged<E>(E);

fn log_failure(cause: &OTelSdkError) {
    tracing::warn!("an OTLP export failed: {cause}. Check the OTEL_EXPORTER_OTLP_* variables");
}

impl trace::SpanExporter for Logged<SpanExporter> {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(spans).await.inspect_err(log_failure)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

impl PushMetricExporter for Logged<MetricExporter> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.0.export(metrics).await.inspect_err(log_failure)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.0.temporality()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traces(variables: &[(&str, &str)]) -> Option<Destination> {
        Destination::of("TRACES", |name| {
            let found = variables.iter().find(|(key, _)| name.strip_prefix("OTEL_") == Some(key));
            found.map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn nothing_is_exported_without_an_endpoint_for_the_signal() {
        let endpoint = ("EXPORTER_OTLP_ENDPOINT", "https://collector.invalid");
        let grpc = ("EXPORTER_OTLP_PROTOCOL", "grpc");
        assert_eq!(traces(&[grpc, ("SERVICE_NAME", "orders"), ("TRACES_EXPORTER", "otlp")]), None);
        assert_eq!(traces(&[("EXPORTER_OTLP_ENDPOINT", "")]), None);
        assert_eq!(traces(&[("EXPORTER_OTLP_METRICS_ENDPOINT", endpoint.1)]), None);
        assert_eq!(traces(&[endpoint, ("SDK_DISABLED", "TRUE")]), None);
        assert_eq!(traces(&[endpoint, ("TRACES_EXPORTER", "none")]), None);
        assert_eq!(traces(&[endpoint]), Some(Destination::Other));
        assert_eq!(traces(&[endpoint, grpc]), Some(Destination::GrpcOverTls));
    }
}
