//! A span as the tracer knows it, before a dialect has named its attributes.

use std::sync::Arc;

use hookwire_sdk::Event;
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, ArrayValue, KeyValue, any_value},
    trace::v1::{self as otlp, span::SpanKind, status::StatusCode},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    facts::Evidence,
    genai, langfuse,
    settings::{Dialect, Prices, Settings},
};

pub(super) type SpanId = [u8; 8];

/// An id that depends only on these parts, so that a span which is made again has the same one.
pub(super) fn derive_id<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let digest = parts.iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_le_bytes())
            .chain_update(part)
    });
    let digest = digest.finalize();
    std::array::from_fn(|index| digest[index])
}

/// What every span of a trace has in common, those of its subagents too.
#[derive(Debug)]
pub(super) struct Trace {
    pub(super) id: [u8; 16],
    pub(super) session: String,
    pub(super) user: String,
    pub(super) platform: String,
}

#[derive(Debug)]
pub(super) enum Kind {
    Turn,
    Subagent,
    Generation(Box<Generation>),
    Tool { name: String, call_id: String },
    Approval,
    Verdict { hook: String },
}

#[derive(Debug, Default)]
pub(super) struct Generation {
    pub(super) request_id: String,
    pub(super) number: u64,
    pub(super) provider: String,
    pub(super) model: String,
    pub(super) response_model: Option<String>,
    pub(super) max_tokens: Option<u64>,
    pub(super) finish_reason: Option<String>,
    pub(super) usage: Option<Usage>,
}

/// By Hermes's arithmetic: input leaves out cached tokens, and output includes reasoning.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub(super) struct Usage {
    pub(super) input_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) cache_read_tokens: u32,
    pub(super) cache_write_tokens: u32,
    pub(super) reasoning_tokens: u32,
}

impl Usage {
    pub(super) fn all_input(self) -> u64 {
        [
            self.input_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
        ]
        .into_iter()
        .map(u64::from)
        .sum()
    }
}

impl Generation {
    /// In US dollars: input, cache reads, cache writes and output. `None` unless the operator has priced the model.
    pub(super) fn cost(&self, settings: &Settings) -> Option<[f64; 4]> {
        let Prices {
            input,
            output,
            cache_read,
            cache_write,
        } = *self
            .response_model
            .iter()
            .chain([&self.model])
            .find_map(|it| settings.prices.get(it))?;
        let usage = self.usage?;
        let parts = [
            (usage.input_tokens, input),
            (usage.cache_read_tokens, cache_read.unwrap_or(input)),
            (usage.cache_write_tokens, cache_write.unwrap_or(input)),
            (usage.output_tokens, output),
        ];
        Some(parts.map(|(tokens, price)| f64::from(tokens) * price / 1e6))
    }
}

#[derive(Debug)]
pub(super) struct Span {
    pub(super) trace: Arc<Trace>,
    pub(super) id: SpanId,
    pub(super) parent: Option<SpanId>,
    pub(super) kind: Kind,
    /// In Unix nanoseconds.
    pub(super) start: i64,
    pub(super) end: i64,
    /// Null where there is none.
    pub(super) input: Value,
    pub(super) output: Value,
    /// Facts that are not content.
    pub(super) metadata: Map<String, Value>,
    /// Its type and its message.
    pub(super) error: Option<(String, String)>,
    pub(super) evidence: Vec<Evidence>,
}

impl Span {
    /// One that begins with `event`.
    pub(super) fn new(
        trace: Arc<Trace>,
        id: SpanId,
        parent: Option<SpanId>,
        kind: Kind,
        event: &Event,
    ) -> Self {
        let (input, output, metadata, error, evidence) = Default::default();
        let (start, end) = (event.time_unix_nano, event.time_unix_nano);
        Self {
            trace,
            id,
            parent,
            kind,
            start,
            end,
            input,
            output,
            metadata,
            error,
            evidence,
        }
    }

    /// `event` has ended it. It awaits no other now, so it gives its allowance back.
    pub(super) fn seal(&mut self, event: &Event) {
        self.evidence
            .iter_mut()
            .for_each(|(_, allowance)| *allowance = None);
        self.evidence.push((event.hold(), None));
    }

    pub(super) fn note(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.metadata.insert(name.to_owned(), value);
        }
    }

    pub(super) fn to_otlp(&self, dialect: Dialect, settings: &Settings) -> otlp::Span {
        let mut attributes = Attributes::default();
        attributes.set("session.id", self.trace.session.as_str());
        attributes.set("user.id", self.trace.user.as_str());
        attributes.set("hookwire.profile", settings.profile.as_str());
        attributes.set("hookwire.platform", self.trace.platform.as_str());
        attributes.set("deployment.environment.name", settings.environment.as_str());
        attributes.set(
            "error.type",
            self.error.as_ref().map(|(kind, _)| kind.as_str()),
        );
        let name = match dialect {
            Dialect::Langfuse => langfuse::describe(self, settings, &mut attributes),
            Dialect::GenAi => genai::describe(self, settings, &mut attributes),
        };
        let failed = |(_, message): &(String, String)| otlp::Status {
            code: StatusCode::Error.into(),
            message: message.clone(),
        };
        otlp::Span {
            trace_id: self.trace.id.into(),
            span_id: self.id.into(),
            parent_span_id: self.parent.map(Vec::from).unwrap_or_default(),
            kind: if matches!(self.kind, Kind::Generation(_)) {
                SpanKind::Client
            } else {
                SpanKind::Internal
            }
            .into(),
            start_time_unix_nano: self.start.max(0).cast_unsigned(),
            end_time_unix_nano: self.end.max(self.start).max(0).cast_unsigned(),
            status: Some(self.error.as_ref().map_or(
                otlp::Status {
                    code: StatusCode::Ok.into(),
                    message: String::new(),
                },
                failed,
            )),
            attributes: attributes.0,
            name,
            ..otlp::Span::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Attributes(pub(super) Vec<KeyValue>);

impl Attributes {
    /// Null and the empty string are left out, and an object becomes its JSON text.
    pub(super) fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.0.push(KeyValue {
                key: key.into(),
                value: Some(any(value)),
                ..KeyValue::default()
            });
        }
    }

    /// Content, which is text as it is and anything else as JSON text.
    pub(super) fn set_text(&mut self, key: &str, content: &Value) {
        self.set(
            key,
            if content.is_string() || content.is_null() {
                content.clone()
            } else {
                content.to_string().into()
            },
        );
    }
}

fn any(value: Value) -> AnyValue {
    let value = match value {
        Value::String(text) => any_value::Value::StringValue(text),
        Value::Bool(flag) => any_value::Value::BoolValue(flag),
        Value::Number(number) => number.as_i64().map_or_else(
            || any_value::Value::DoubleValue(number.as_f64().unwrap_or_default()),
            any_value::Value::IntValue,
        ),
        Value::Array(items) => any_value::Value::ArrayValue(ArrayValue {
            values: items.into_iter().map(any).collect(),
        }),
        other => any_value::Value::StringValue(other.to_string()),
    };
    AnyValue { value: Some(value) }
}
