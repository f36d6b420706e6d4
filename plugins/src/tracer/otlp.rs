//! Encodes spans as OTLP messages, with the attributes that both dialects share.

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::InstrumentationScope,
    resource::v1::Resource,
    trace::v1::{self as otlp, ResourceSpans, ScopeSpans, span::SpanKind, status::StatusCode},
};

use super::{
    attributes::Attributes,
    backend::Dialect,
    genai, langfuse,
    settings::Settings,
    span::{Kind, Span},
};

pub(super) fn encode_span(span: &Span, dialect: Dialect, settings: &Settings) -> otlp::Span {
    let mut attributes = Attributes::default();
    attributes.set("session.id", span.trace.session.as_str());
    attributes.set("user.id", span.trace.user.as_str());
    attributes.set("hookwire.profile", settings.profile.as_str());
    attributes.set("hookwire.platform", span.trace.platform.as_str());
    attributes.set("deployment.environment.name", settings.environment.as_str());

    attributes.set("process.exit.code", span.metadata.get("exit_code").cloned());

    let mut status = otlp::Status {
        code: StatusCode::Ok.into(),
        message: String::new(),
    };
    if let Some(error) = &span.error {
        attributes.set("error.type", error.kind.as_str());
        status.code = StatusCode::Error.into();
        status.message.clone_from(&error.message);
    }

    let name = match dialect {
        Dialect::Langfuse => langfuse::describe(span, settings, &mut attributes),
        Dialect::GenAi => genai::describe(span, settings, &mut attributes),
    };
    let kind = match span.kind {
        Kind::Generation(_) => SpanKind::Client,
        _ => SpanKind::Internal,
    };
    // The times come from the host, and OTLP has no negative times or durations.
    let start = span.start.max(0);
    let end = span.end.max(start);
    let link = span.link.map(|link| otlp::span::Link {
        trace_id: link.trace_id.into(),
        span_id: link.span_id.into(),
        ..otlp::span::Link::default()
    });
    otlp::Span {
        trace_id: span.trace.id.into(),
        span_id: span.id.into(),
        parent_span_id: span.parent.map(Vec::from).unwrap_or_default(),
        name,
        kind: kind.into(),
        start_time_unix_nano: start.cast_unsigned(),
        end_time_unix_nano: end.cast_unsigned(),
        links: Vec::from_iter(link),
        status: Some(status),
        attributes: attributes.0,
        ..otlp::Span::default()
    }
}

/// Wraps one profile's spans in a request.
pub(super) fn encode_request(
    spans: Vec<otlp::Span>,
    settings: &Settings,
) -> ExportTraceServiceRequest {
    let mut attributes = Attributes::default();
    for (key, value) in &settings.resource {
        attributes.set(key, value.as_str());
    }
    let resource = Resource {
        attributes: attributes.0,
        ..Resource::default()
    };

    let scope = InstrumentationScope {
        name: "hookwire".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..InstrumentationScope::default()
    };
    let scope_spans = ScopeSpans {
        scope: Some(scope),
        spans,
        ..ScopeSpans::default()
    };
    let resource_spans = ResourceSpans {
        resource: Some(resource),
        scope_spans: vec![scope_spans],
        ..ResourceSpans::default()
    };
    ExportTraceServiceRequest {
        resource_spans: vec![resource_spans],
    }
}
