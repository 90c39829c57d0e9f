//! Spans for calls that carry a `traceparent`. The caller, or its mesh, has done the sampling.

use std::time::Duration;

use anyhow::Context;
use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::Code;

use crate::net::{self, ClientTls};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The default only puts trace IDs in the log.
#[derive(Clone, Debug, Default)]
pub struct Traces(Option<SdkTracerProvider>);

pub struct Trace {
    pub log_span: tracing::Span,
    exported: Option<opentelemetry_sdk::trace::Span>,
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}

impl Traces {
    /// Sends spans to a collector's gRPC port. Those that do not fit the SDK's queue are dropped.
    pub fn exported_to(address: &str, tls: Option<&ClientTls>) -> anyhow::Result<Self> {
        let endpoint = net::endpoint(address, tls).with_context(|| {
            let needs_roots =
                address.starts_with("https://") && tls.is_none_or(|it| it.ca.is_none());
            let hint = if needs_roots { " without --otlp-cacert" } else { "" };
            format!("cannot use --otlp-endpoint{hint}")
        })?;
        let channel = net::connect_lazily(&endpoint.timeout(EXPORT_TIMEOUT));
        let exporter = SpanExporter::builder().with_tonic().with_channel(channel).build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder().with_service_name("fourfold").build())
            .with_batch_exporter(exporter);
        Ok(Self(Some(provider.build())))
    }

    /// Sends the spans that are waiting. It blocks.
    pub fn flush(&self) {
        if let Some(Err(error)) = self.0.as_ref().map(SdkTracerProvider::shutdown) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }

    pub(super) fn start(&self, rpc: &'static str, headers: &HeaderMap) -> Option<Box<Trace>> {
        headers.get("traceparent")?;
        let parent = TraceContextPropagator::new().extract(&Headers(headers));
        let ids = Some(parent.span().span_context().clone()).filter(|it| it.is_valid())?;
        let exported = self.0.as_ref().map(|provider| {
            let tracer = provider.tracer("fourfold");
            let name = format!("fourfold.v1.{rpc}");
            let attributes =
                [KeyValue::new("rpc.system", "grpc"), KeyValue::new("rpc.method", name.clone())];
            tracer
                .span_builder(name)
                .with_kind(SpanKind::Server)
                .with_attributes(attributes)
                .start_with_context(&tracer, &parent)
        });
        let log_span =
            tracing::info_span!("call", trace_id = %ids.trace_id(), parent_id = %ids.span_id());
        Some(Box::new(Trace { log_span, exported }))
    }
}

impl Trace {
    pub fn end(self, code: Code) {
        let Some(mut span) = self.exported else { return };
        span.set_attribute(KeyValue::new("rpc.grpc.status_code", code as i64));
        if code != Code::Ok {
            span.set_status(Status::error(code.description()));
        }
        span.end();
    }
}
