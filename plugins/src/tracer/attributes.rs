//! A list of OTLP attributes, built from JSON values. Empty values are left out.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use serde_json::Value;

#[derive(Default)]
pub(super) struct Attributes(pub(super) Vec<KeyValue>);

impl Attributes {
    /// Adds an attribute, unless the value is null or the empty string. An object becomes its JSON
    /// text.
    pub(super) fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.0.push(KeyValue {
                key: key.into(),
                value: Some(to_any_value(value)),
                ..KeyValue::default()
            });
        }
    }

    /// Adds content as text. A string stays as it is, and any other value becomes its JSON text.
    pub(super) fn set_text(&mut self, key: &str, content: &Value) {
        match content {
            Value::Null => {}
            Value::String(text) => self.set(key, text.as_str()),
            other => self.set(key, other.to_string()),
        }
    }
}

fn to_any_value(value: Value) -> AnyValue {
    let value = match value {
        Value::String(text) => any_value::Value::StringValue(text),
        Value::Bool(flag) => any_value::Value::BoolValue(flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => any_value::Value::IntValue(integer),
            None => any_value::Value::DoubleValue(number.as_f64().unwrap_or_default()),
        },
        Value::Array(items) => {
            let values = items.into_iter().map(to_any_value).collect();
            any_value::Value::ArrayValue(ArrayValue { values })
        }
        other => any_value::Value::StringValue(other.to_string()),
    };
    AnyValue { value: Some(value) }
}
