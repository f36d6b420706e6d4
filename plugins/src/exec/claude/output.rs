//! Reads a script's answer as Claude Code does, with one difference. Where Claude Code would report
//! an error and go on, the call fails, and so follows its failure policy (promise P3).

use hookwire_sdk::{
    Answer, Event, Object, Result,
    proto::host_tools::{self, Arguments},
};
use serde_json::Value;

use super::input::{HookEvent, Run};
use crate::{
    exec::{
        directive::{BLOCKING_EXIT_CODE, NOT_ONE_OBJECT, failure},
        process::Finished,
    },
    origin::text_field,
};

const DEFAULT_BLOCK_MESSAGE: &str = "Blocked by a hook.";

/// Whether Claude Code would call the script's exit an error.
pub(super) fn has_failed(script: &Finished) -> bool {
    !matches!(script.status.code(), Some(0 | BLOCKING_EXIT_CODE))
}

pub(super) struct Reading<'a> {
    pub(super) event: &'a Event,
    pub(super) run: &'a Run,
    /// Whether the run stands for all of the event's tool call.
    pub(super) is_whole_call: bool,
    /// Whether output that is no JSON is a failure, where Claude Code would only show it.
    pub(super) fail_closed: bool,
}

/// What a script has said, in any of the ways that it can.
struct Said {
    /// The JSON object that the script has printed, or null.
    reply: Value,
    /// Whatever else it has printed.
    plain: String,
    /// Why the script objects, if it does.
    objection: Option<String>,
}

impl Reading<'_> {
    pub(super) fn answer(&self, script: &Finished) -> Result<Answer> {
        let said = self.read(script)?;
        let specific = &said.reply["hookSpecificOutput"];
        let context = text(&specific["additionalContext"]);
        let hook = self.event.hook.as_str();
        Ok(match (hook, said.objection) {
            ("pre_tool_call" | "llm_request" | "pre_verify", Some(why)) => Answer::block(why),
            ("pre_tool_call", None) => self.before_tool(specific)?,
            ("transform_tool_result", objection) => {
                let feedback = objection.into_iter().chain(context).collect::<Vec<_>>();
                self.after_tool(specific, &feedback)?
            }
            ("pre_llm_call", None) => match context.or(text(&said.plain.into())) {
                Some(context) => Answer::allow().with_context(context),
                None => Answer::allow(),
            },
            _ => Answer::allow(),
        })
    }

    fn read(&self, script: &Finished) -> Result<Said> {
        let stdout = String::from_utf8_lossy(&script.stdout);
        let stdout = stdout.trim_start_matches('\u{feff}').trim();
        let parsed = serde_json::from_str::<Arguments>(stdout);
        let plain = if parsed.is_ok() { "" } else { stdout };
        let reply = parsed.map(Value::Object).unwrap_or_default();
        let specific = &reply["hookSpecificOutput"];

        let objection = if specific["permissionDecision"] == "deny" {
            Some(text(&specific["permissionDecisionReason"]))
        } else if reply["decision"] == "block" || reply["decision"] == "deny" {
            Some(text(&reply["reason"]))
        } else if reply["continue"] == false && self.run.name != HookEvent::Stop {
            Some(text(&reply["stopReason"]))
        } else {
            (script.status.code() == Some(BLOCKING_EXIT_CODE)).then_some(None)
        };
        let objection = objection.map(|why| {
            let why = why.or(text(&script.stderr.as_str().into()));
            why.unwrap_or_else(|| DEFAULT_BLOCK_MESSAGE.to_owned())
        });

        if objection.is_none() {
            if has_failed(script) {
                return Err(failure(script));
            }
            // A verdict with a line of logging before it, or with a stray quote, is no allow.
            let has_verdict = ["\"decision\"", "\"hookSpecificOutput\""]
                .iter()
                .any(|it| plain.contains(it));
            if has_verdict || plain.starts_with('{') || (self.fail_closed && !plain.is_empty()) {
                return Err(NOT_ONE_OBJECT.into());
            }
            let is_known =
                |word: &Value, known: &[&str]| word.is_null() || known.iter().any(|it| word == it);
            if !is_known(&reply["decision"], &["approve", "allow"])
                || !is_known(&specific["permissionDecision"], &["allow", "ask"])
                || !reply["permissionDecision"].is_null()
            {
                return Err("the script's decision is unknown, or in the wrong place".into());
            }
        }
        Ok(Said {
            plain: plain.to_owned(),
            reply,
            objection,
        })
    }

    /// An `allow` is only the lack of an objection, so it skips no guard and no permission prompt.
    fn before_tool(&self, specific: &Value) -> Result<Answer> {
        let answer = if specific["permissionDecision"] == "ask" {
            Answer::ask(text(&specific["permissionDecisionReason"]).unwrap_or_default())
        } else {
            Answer::allow()
        };
        let (Some(call), updated) = (&self.run.call, &specific["updatedInput"]) else {
            return Ok(answer);
        };
        let updated = match updated {
            Value::Null => return Ok(answer),
            Value::Object(updated) if *updated == call.input => return Ok(answer),
            Value::Object(updated) if self.is_whole_call && call.is_reversible => updated,
            _ => {
                return Err("the script's `updatedInput` cannot be put back into this call".into());
            }
        };

        // Only what the script has changed is put back, so that a `workdir` that it never saw
        // stays.
        let translate =
            |input: &Arguments| call.tool.map_or(input.clone(), |it| it.to_hermes(input));
        let (before, after) = (translate(&call.input), translate(updated));
        let mut args: Object = self.event.field("args")?.unwrap_or_default();
        for name in before.keys().filter(|name| !after.contains_key(*name)) {
            args.remove(name);
        }
        for (name, value) in after
            .iter()
            .filter(|(name, it)| before.get(*name) != Some(it))
        {
            args.set(name, value)?;
        }
        Ok(answer.with_json(serde_json::to_vec(&args)?))
    }

    /// The tool has run, so an objection is only something for the model to read.
    fn after_tool(&self, specific: &Value, feedback: &[String]) -> Result<Answer> {
        let original = text_field(self.event, "result");
        let updated = specific
            .get("updatedToolOutput")
            .or(specific.get("updatedMCPToolOutput"));
        let mut result = match updated {
            None => original.clone(),
            Some(updated) => {
                let tool = self.run.call.as_ref().and_then(|call| call.tool);
                let main = tool.and_then(|tool| updated.pointer(tool.text_pointer?));
                let main = main.unwrap_or(updated);
                let main = main
                    .as_str()
                    .map_or_else(|| main.to_string(), str::to_owned);
                host_tools::result_of(&self.event.tool, &main, Some(0))
            }
        };
        for text in feedback {
            result.extend(["\n\n", text]);
        }
        if result == original {
            return Ok(Answer::allow());
        }
        Answer::replace(&result)
    }
}

/// A string without the space around it, unless it is blank.
fn text(value: &Value) -> Option<String> {
    let text = value.as_str()?.trim();
    (!text.is_empty()).then(|| text.to_owned())
}
