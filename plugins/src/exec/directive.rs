//! Reads a shell hook's answer, in Hermes's dialect (`action`) and in Claude Code's (`decision`).
//!
//! Output that cannot be understood is a failure, never an allow.

use hookwire_sdk::{
    Answer, Error, Event, Object, Result,
    proto::{json, v1::Verdict, wire},
};

use super::process::Finished;

pub(super) const BLOCKING_EXIT_CODE: i32 = 2;
/// An error quotes at most this much of a script's stderr.
pub(super) const QUOTED_STDERR_BYTES: usize = 400;
pub(super) const NOT_ONE_OBJECT: &str = "the script printed something other than one JSON object";
/// The keys that may hold a message, in the order for `action` and in that for `decision`.
pub(super) const MESSAGE_FIRST: [&str; 2] = ["message", "reason"];
pub(super) const REASON_FIRST: [&str; 2] = ["reason", "message"];
/// Keys that other hosts take for a verdict. Reading one as "nothing to say" would let the call
/// through.
const FOREIGN_KEYS: [&str; 5] = [
    "hookSpecificOutput",
    "permissionDecision",
    "permission",
    "continue",
    "block",
];

/// The answer to `event`, from the script's exit status and what it printed.
pub(super) fn answer(event: &Event, script: &Finished) -> Result<Answer> {
    let printed = parse(event, &script.stdout);
    // As in Hermes, a printed block counts whatever the exit code.
    let is_printed_block = printed
        .as_ref()
        .is_ok_and(|answer| answer.verdict() == Verdict::Block);
    if script.status.success() || is_printed_block {
        return printed;
    }
    if script.status.code() == Some(BLOCKING_EXIT_CODE) {
        return Ok(Answer::block(script.stderr.as_str()));
    }
    Err(failure(script))
}

/// The error for a script that has ended badly.
pub(super) fn failure(script: &Finished) -> Error {
    let status = script.status;
    if script.stderr.is_empty() {
        return format!("the script ended with {status}").into();
    }
    let stderr = wire::cut(script.stderr.clone(), QUOTED_STDERR_BYTES);
    format!("the script ended with {status}: {stderr}").into()
}

fn parse(event: &Event, stdout: &[u8]) -> Result<Answer> {
    let stdout = String::from_utf8_lossy(stdout);
    let stdout = stdout.trim_start_matches('\u{feff}').trim();
    if stdout.is_empty() {
        return Ok(Answer::allow());
    }
    let Ok(object) = serde_json::from_str(stdout) else {
        return Err(NOT_ONE_OBJECT.into());
    };
    let answer = Directive(object).answer(event)?;
    // Of two equal keys only the last has been read, and the first may have said to block.
    if answer.verdict() != Verdict::Block
        && let Err(flaw) = json::check_strictly(stdout.as_bytes())
    {
        return Err(format!("the script's output {flaw}").into());
    }
    Ok(answer)
}

/// The JSON object that a script printed.
struct Directive(Object);

impl Directive {
    fn answer(&self, event: &Event) -> Result<Answer> {
        let action = self.verb("action")?;
        let decision = self.verb("decision")?;

        // A block in either dialect stands, whatever else the object holds.
        if means_block(&action, event) {
            return Ok(Answer::block(self.message(MESSAGE_FIRST)));
        }
        if means_block(&decision, event) {
            return Ok(Answer::block(self.message(REASON_FIRST)));
        }

        let answer = match (action.as_str(), decision.as_str()) {
            // Hermes's `approve` sends the call to a human.
            ("approve", _) | (_, "approve") => Answer::ask(self.message(MESSAGE_FIRST)),
            ("modify", _) | (_, "modify") => self.modify(event)?,
            ("" | "allow", "" | "allow") => Answer::allow(),
            _ => {
                return Err(
                    "the script's `action` or `decision` is none of block, approve, \
                            modify and allow"
                        .into(),
                );
            }
        };
        self.refuse_foreign_keys()?;
        match self.text("context")? {
            Some(context) if !context.trim().is_empty() => Ok(answer.with_context(context)),
            _ => Ok(answer),
        }
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.0
            .get(key)
            .map_err(|_| format!("the script's `{key}` is not a string").into())
    }

    /// The word under `key`, in lower case. The word is empty if the key is absent.
    fn verb(&self, key: &str) -> Result<String> {
        let verb = self.text(key)?.unwrap_or_default();
        Ok(verb.trim().to_lowercase())
    }

    /// The first usable message under `keys`. A block stands even if its message is unusable, and
    /// the broker then supplies one.
    fn message(&self, keys: [&str; 2]) -> String {
        for key in keys {
            if let Ok(Some(message)) = self.text(key)
                && !message.is_empty()
            {
                return message;
            }
        }
        String::new()
    }

    /// Merges the script's arguments into the call's. The merge is shallow, and the arguments that
    /// the script does not name stay as they are.
    fn modify(&self, event: &Event) -> Result<Answer> {
        if event.call().is_none_or(|call| call.field != "args") {
            let hook = &event.hook;
            return Err(format!("the script said `modify`, but `{hook}` has no arguments").into());
        }

        let mut args: Object = event.field("args")?.unwrap_or_default();
        for key in ["args", "tool_input"] {
            if let Ok(Some(changes)) = self.0.get(key) {
                args.merge(changes);
                return Answer::replace(&args);
            }
        }
        Err("the script said `modify` without an object in `args`".into())
    }

    fn refuse_foreign_keys(&self) -> Result<()> {
        for (key, value) in self.0.iter() {
            let is_harmless = key == "continue" && value == "true";
            if FOREIGN_KEYS.contains(&key) && !is_harmless {
                return Err(format!(
                    "the script printed `{key}`, which Hermes does not know; print an `action`"
                )
                .into());
            }
        }
        Ok(())
    }
}

/// On `pre_verify`, `continue` tells the agent to go on working, which blocks its final response.
fn means_block(verb: &str, event: &Event) -> bool {
    verb == "block" || (verb == "continue" && event.hook == "pre_verify")
}
