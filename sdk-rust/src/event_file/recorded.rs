//! Reads what a line says about its event's past: the id, the source and the decision.
//!
//! A line that can be sent again must also be readable here. So a member of another shape than the
//! one that we write counts as absent.

use bytes::Bytes;
use hookwire_proto::v1;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::read::{Unreadable, parse_object, read_line, without_bom};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Past<'a> {
    id: Value,
    source: Value,
    late: Value,
    decision: Value,
    #[serde(borrow)]
    original: Option<&'a RawValue>,
}

/// Does what [`read_line`] does, but keeps the event's id, source and decision.
pub fn read_recorded_line(line: &[u8]) -> Result<Option<v1::Event>, Unreadable> {
    let Some(event) = read_line(line)? else {
        return Ok(None);
    };
    let past: Past = parse_object(without_bom(line))?;
    let decision = verdict(&past.decision).map(|verdict| v1::Decision {
        original: past.original.map(|text| Bytes::from(text.get().to_owned())),
        ..decision(&past.decision, verdict)
    });
    Ok(Some(v1::Event {
        id: text(&past.id),
        source: past.source.is_object().then(|| source(&past.source)),
        late: past.late == true,
        decision: decision.map(Box::new),
        ..event
    }))
}

fn source(source: &Value) -> v1::Source {
    let labels = source["labels"].as_object().into_iter().flatten();
    v1::Source {
        id: text(&source["id"]),
        cwd: text(&source["cwd"]),
        labels: labels
            .map(|(name, value)| (name.clone(), text(value)))
            .collect(),
    }
}

fn decision(decision: &Value, verdict: v1::Verdict) -> v1::Decision {
    v1::Decision {
        verdict: verdict.into(),
        message: text(&decision["message"]),
        cause: text(&decision["cause"]),
        context: decision["context"].as_str().map(str::to_owned),
        decided_by: text(&decision["decided_by"]),
        rule: text(&decision["rule"]),
        shadow: decision["shadow"] == true,
        steps: items(&decision["steps"]).map(step).collect(),
        ..v1::Decision::default()
    }
}

fn step(step: &Value) -> v1::Step {
    let shadow_rule = |shadow: &Value| v1::ShadowRule {
        rule: text(&shadow["rule"]),
        verdict: verdict(shadow).unwrap_or_default().into(),
    };
    v1::Step {
        plugin: text(&step["plugin"]),
        verdict: verdict(step).unwrap_or_default().into(),
        changed: step["changed"] == true,
        failure: text(&step["failure"]),
        duration_micros: step["duration_micros"].as_u64().unwrap_or_default(),
        bypassed: step["bypassed"] == true,
        rule: text(&step["rule"]),
        shadow_rules: items(&step["shadow_rules"]).map(shadow_rule).collect(),
    }
}

fn verdict(object: &Value) -> Option<v1::Verdict> {
    v1::Verdict::named(object["verdict"].as_str()?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
