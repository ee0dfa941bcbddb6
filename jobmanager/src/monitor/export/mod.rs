//! The cluster's metrics, defined once for Prometheus and OTLP.

mod definitions;

use millrace_proto::Overview;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use self::definitions::{Definition, METRICS};
use super::Monitor;
use crate::cluster::Cluster;

/// In Prometheus's text format.
pub fn prometheus(overview: &Overview, monitor: &Monitor) -> prometheus::Result<String> {
    let registry = Registry::new();
    for metric in METRICS {
        let samples = metric.samples(overview, monitor);
        let options = Opts::new(metric.prometheus_name(), metric.help);
        if metric.is_counter {
            let family = CounterVec::new(options, metric.label_names())?;
            samples.iter().for_each(|(labels, it)| family.with_label_values(labels).inc_by(*it));
            registry.register(Box::new(family))?;
        } else {
            let family = GaugeVec::new(options, metric.label_names())?;
            samples.iter().for_each(|(labels, it)| family.with_label_values(labels).set(*it));
            registry.register(Box::new(family))?;
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

/// Exports over OTLP until the result is dropped, if the environment asks for that. Only the
/// leader has anything to say.
pub fn otlp(cluster: &Cluster) -> Option<SdkMeterProvider> {
    let provider = millrace_runtime::telemetry::meter_provider()?;
    let meter = provider.meter("millrace");
    for metric in METRICS {
        let cluster = cluster.clone();
        let observe = move |instrument: &dyn AsyncInstrument<f64>| {
            let Ok(leader) = cluster.leader() else { return };
            let overview = cluster.overview.borrow().clone();
            for (labels, value) in metric.samples(&overview, &leader.monitor) {
                let labels = metric.label_names().iter().zip(labels);
                let labels: Vec<_> = labels.map(|(name, it)| KeyValue::new(*name, it)).collect();
                instrument.observe(value, &labels);
            }
        };
        let Definition { name, unit, help, .. } = *metric;
        if metric.is_counter {
            let counter = meter.f64_observable_counter(name).with_unit(unit);
            counter.with_description(help).with_callback(observe).build();
        } else {
            let gauge = meter.f64_observable_gauge(name).with_unit(unit);
            gauge.with_description(help).with_callback(observe).build();
        }
    }
    Some(provider)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_metric_and_grafana_asks_for_no_other() {
        let names: Vec<_> = METRICS.iter().map(Definition::prometheus_name).collect();
        let manual = include_str!("../../../../docs/monitoring.md");
        for name in &names {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
        let grafana = include_str!("../../../../deploy/grafana/millrace.json");
        let words = grafana.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        for used in words.filter(|word| word.starts_with("millrace_")) {
            assert!(names.iter().any(|name| name == used), "{used}");
        }
    }
}
