//! Says what one event means in its session, for `log` and for the web interface's timeline.

use hookwire_history::{field, subject, text_field};
use hookwire_proto::v1::{Decision, Event, Verdict};
use serde::Serialize;

use crate::wording;

/// What kind of thing has happened. The web interface knows these names.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::cli) enum Kind {
    Message,
    Model,
    Call,
    Result,
    Subagent,
    Answer,
    Failure,
    Other,
}

/// One step of a story.
#[derive(Serialize)]
pub(in crate::cli) struct Step {
    pub(in crate::cli) kind: Kind,
    /// Who or what has acted, such as "user" or a tool's name.
    pub(in crate::cli) label: String,
    pub(in crate::cli) text: String,
    pub(in crate::cli) micros: Option<u64>,
}

impl Step {
    fn new(kind: Kind, label: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            kind,
            label: label.into(),
            text: text.into(),
            micros: None,
        }
    }

    /// Returns `None` for an event that only repeats its neighbours, unless a plugin has acted on it.
    pub(in crate::cli) fn of(event: &Event) -> Option<Self> {
        let text = |name| text_field(event, name);
        let mut step = match event.hook.as_str() {
            "pre_llm_call" => Self::new(Kind::Message, "user", text("user_message")),
            "post_api_request" | "post_auxiliary_call" => {
                Self::new(Kind::Model, "model", describe_request(event))
            }
            "api_request_error" => {
                let error = field(event, "error");
                let message = error["message"].as_str().map_or(text("error"), Into::into);
                let failure = format!(
                    "{} failed: {} {message}",
                    text("model"),
                    text("status_code")
                );
                Self::new(Kind::Failure, "model", failure)
            }
            "pre_tool_call" => Self::new(Kind::Call, &event.tool, subject(event)),
            "post_tool_call" => match text("status").as_str() {
                "" | "ok" => Self::new(Kind::Result, "result", result(event)),
                status => Self::new(Kind::Result, status, result(event)),
            },
            "post_approval_response" => {
                let answer = format!("{}: {}", text("choice"), text("command"));
                Self::new(Kind::Other, "approval", answer)
            }
            "subagent_start" => Self::new(Kind::Subagent, "subagent", text("child_goal")),
            "subagent_stop" => {
                let end = format!("{}: {}", text("child_status"), text("child_summary"));
                Self::new(Kind::Other, "subagent", end)
            }
            "post_llm_call" if event.synthetic => {
                let failure = match event.close_reason.as_str() {
                    "no_answer" => text("error"),
                    reason => format!("({reason}) {}", text("error")),
                };
                Self::new(Kind::Failure, "no answer", failure)
            }
            "post_llm_call" => Self::new(Kind::Answer, "agent", text("assistant_response")),
            // The end of a subagent has been told by then.
            "on_session_finalize" if !event.parent_session_id.is_empty() => return None,
            "on_session_finalize" => Self::new(Kind::Other, "end", "The session has ended."),
            "on_score" => {
                let score = format!("{} = {} {}", text("name"), text("value"), text("comment"));
                Self::new(Kind::Other, "score", score)
            }
            hook => {
                intervention(event.decision.as_deref()?)?;
                Self::new(Kind::Other, hook, subject(event))
            }
        };
        let in_micros = |name, unit: f64| field(event, name).as_f64().map(|it| (it * unit) as u64);
        step.micros = in_micros("duration_ms", 1e3).or_else(|| in_micros("api_duration", 1e6));
        Some(step)
    }
}

fn describe_request(event: &Event) -> String {
    let usage = field(event, "usage");
    let count = |name: &str| usage[name].as_u64().unwrap_or(0);
    let cached = count("cache_read_tokens").saturating_add(count("cache_write_tokens"));
    let tokens = [
        (count("input_tokens"), "in"),
        (cached, "cached"),
        (count("output_tokens"), "out"),
    ];
    let tokens = wording::counts(&tokens).join(", ");
    let described = format!("{}: {tokens}", text_field(event, "model"));
    described.trim_end_matches(": ").to_owned()
}

/// Hermes's tools give their results as JSON in a string, with the part that matters in one member.
fn result(event: &Event) -> String {
    let text = text_field(event, "result");
    let parsed: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let parts = ["error", "output", "content"].map(|key| parsed[key].as_str());
    let parts: Vec<&str> = parts.into_iter().flatten().collect();
    match parsed["exit_code"].as_i64() {
        _ if parts.is_empty() => text,
        Some(code) if code != 0 => format!("exit code {code}: {}", parts.join("\n")),
        _ => parts.join("\n"),
    }
}

/// Says what the plugins have done, unless that was a plain allow.
pub(in crate::cli) fn intervention(decision: &Decision) -> Option<String> {
    let verb = match decision.verdict() {
        Verdict::Block => "blocked",
        Verdict::Ask => "asked",
        _ => {
            let steps = decision.steps.iter().filter(|step| {
                let has_shadows = !step.shadow_rules.is_empty();
                step.changed || step.bypassed || !step.failure.is_empty() || has_shadows
            });
            let steps: Vec<String> = steps.map(wording::step).collect();
            return (!steps.is_empty()).then(|| steps.join(", "));
        }
    };
    Some(format!("{verb}{}", wording::grounds(decision)))
}
