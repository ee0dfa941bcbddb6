//! Spans, which cross processes as W3C `traceparent` values.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;

const TRACEPARENT: &str = "traceparent";

/// A piece of work in a trace. It ends when dropped.
#[must_use = "a span ends when it is dropped"]
pub struct Span(Context);

impl Span {
    /// The first span of a new trace about `job`.
    pub fn of_job(name: &'static str, job: &str) -> Self {
        Self::start(SpanBuilder::from_name(name), &Context::new())
            .with("millrace.job.id", job.to_owned())
    }

    /// A child of another process's span.
    pub fn continuing(traceparent: &str, name: &'static str) -> Self {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        Self::start(SpanBuilder::from_name(name), &parent)
    }

    /// A child that starts now.
    pub fn child(&self, name: &'static str) -> Self {
        Self::start(SpanBuilder::from_name(name), &self.0)
    }

    /// A child that started earlier.
    pub fn child_since(&self, name: &'static str, start: Instant) -> Self {
        Self::start(SpanBuilder::from_name(name).with_start_time(wall_time(start)), &self.0)
    }

    /// Adds an attribute.
    pub fn with(self, key: &'static str, value: impl Into<Value>) -> Self {
        self.0.span().set_attribute(KeyValue::new(key, value));
        self
    }

    /// Marks the span as failed.
    pub fn fail(&self, cause: &impl ToString) {
        self.0.span().set_status(Status::error(cause.to_string()));
    }

    /// Marks the span as failed if `result` is an error, and passes that on.
    pub fn outcome<T>(&self, result: crate::Result<T>) -> crate::Result<T> {
        result.inspect_err(|error| self.fail(error))
    }

    /// Ends the span at another time than now.
    pub fn end_at(self, end: Instant) {
        self.0.span().end_with_timestamp(wall_time(end));
    }

    /// Whether the span will be exported.
    pub fn is_recording(&self) -> bool {
        self.0.span().is_recording()
    }

    /// What to give to [`Self::continuing`]; empty if nothing is traced.
    pub fn traceparent(&self) -> String {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut carrier);
        carrier.remove(TRACEPARENT).unwrap_or_default()
    }

    fn start(span: SpanBuilder, parent: &Context) -> Self {
        let started = super::export::tracer().map(|it| span.start_with_context(it, parent));
        Self(started.map_or_else(Context::new, |span| Context::new().with_span(span)))
    }
}

fn wall_time(instant: Instant) -> SystemTime {
    SystemTime::now() - instant.elapsed()
}
