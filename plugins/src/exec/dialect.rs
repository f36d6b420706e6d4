//! Reads a shell hook's answer exactly as one version of Hermes does, for hooks that were imported.
//!
//! Hermes acts on a few replies, and ignores any other. So does this module, with one exception: a
//! script that gives no directive and has crashed is a failure, never an allow (promise P3).

use hookwire_sdk::{Answer, Event, Object, Result, proto::wire};
use serde::Deserialize;

use super::{
    directive::{
        BLOCKING_EXIT_CODE, MESSAGE_FIRST, NOT_ONE_OBJECT, QUOTED_STDERR_BYTES, REASON_FIRST,
        failure,
    },
    process::Finished,
};

const DEFAULT_BLOCK_MESSAGE: &str = "Blocked by shell hook.";
/// A shell exits with this code or a higher one if a command could not run, or got a signal.
const FIRST_CRASH_CODE: i32 = 126;

/// The host whose reading of replies a script was written for.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Dialect {
    /// On a tool call, only a printed block counts.
    #[serde(rename = "hermes-0.19")]
    BlocksOnly,
    /// A script may also rewrite a tool call, ask a human, and block by its exit code.
    #[serde(rename = "hermes-0.22")]
    Current,
    /// Claude Code, which `claude/` serves in place of this module.
    #[serde(rename = "claude")]
    Claude,
}

impl Dialect {
    /// With `fail_closed`, as in Hermes, any exit code but 0 and any output but an object fail too.
    pub(super) fn answer(
        self,
        event: &Event,
        script: &Finished,
        fail_closed: bool,
    ) -> Result<Answer> {
        let stdout = String::from_utf8_lossy(&script.stdout);
        let stdout = stdout.trim_start_matches('\u{feff}').trim();
        let parsed = serde_json::from_str(stdout);
        let is_unreadable = parsed.is_err() && !stdout.is_empty();
        let reply = Reply(parsed.unwrap_or_default());

        let directive = match event.hook.as_str() {
            "pre_tool_call" => self.on_tool_call(event, &reply, script)?,
            "pre_verify" => reply.continuation(),
            "pre_llm_call" => reply
                .text("context")
                .map(|it| Answer::allow().with_context(it)),
            _ => None,
        };
        if let Some(answer) = directive {
            return Ok(answer);
        }
        if has_crashed(script) || (fail_closed && !script.status.success()) {
            return Err(failure(script));
        }
        // What looks like an object may be a block that our parser refuses and Python's takes.
        if is_unreadable && (fail_closed || (stdout.starts_with('{') && stdout.contains("block"))) {
            return Err(NOT_ONE_OBJECT.into());
        }
        Ok(Answer::allow())
    }

    fn on_tool_call(
        self,
        event: &Event,
        reply: &Reply,
        script: &Finished,
    ) -> Result<Option<Answer>> {
        for (verb, messages) in [("action", MESSAGE_FIRST), ("decision", REASON_FIRST)] {
            if reply.says(verb, "block") {
                let message = reply.first_text(messages);
                return Ok(Some(Answer::block(
                    message.as_deref().unwrap_or(DEFAULT_BLOCK_MESSAGE),
                )));
            }
        }
        if self == Self::BlocksOnly {
            return Ok(None);
        }

        if script.status.code() == Some(BLOCKING_EXIT_CODE) {
            return Ok(Some(match script.stderr.as_str() {
                "" => Answer::block(DEFAULT_BLOCK_MESSAGE),
                stderr => Answer::block(wire::cut(stderr.to_owned(), QUOTED_STDERR_BYTES)),
            }));
        }
        for (verb, key) in [("action", "args"), ("decision", "tool_input")] {
            if reply.says(verb, "modify")
                && let Ok(Some(changes)) = reply.0.get(key)
            {
                let mut args: Object = event.field("args")?.unwrap_or_default();
                args.merge(changes);
                return Answer::replace(&args).map(Some);
            }
        }
        let question = || Answer::ask(reply.text("message").unwrap_or_default().trim());
        Ok(reply.says("action", "approve").then(question))
    }
}

/// A script such as `grep -q word && echo …` exits with 1 in silence, which is no crash.
pub(super) fn has_crashed(script: &Finished) -> bool {
    match script.status.code() {
        Some(0) => false,
        Some(code) => code >= FIRST_CRASH_CODE || !script.stderr.is_empty(),
        None => true,
    }
}

/// The JSON object that a script printed, which is empty if it printed anything else.
struct Reply(Object);

impl Reply {
    /// The string under `key`, unless it is blank.
    fn text(&self, key: &str) -> Option<String> {
        let text: String = self.0.get(key).ok()??;
        (!text.trim().is_empty()).then_some(text)
    }

    fn first_text(&self, keys: [&str; 2]) -> Option<String> {
        keys.into_iter().find_map(|key| self.text(key))
    }

    fn says(&self, key: &str, word: &str) -> bool {
        self.text(key).is_some_and(|text| text == word)
    }

    /// On `pre_verify`, a block keeps the agent working, and counts only with a message.
    fn continuation(&self) -> Option<Answer> {
        let verb = self
            .first_text(["action", "decision"])?
            .trim()
            .to_lowercase();
        let message = self.first_text(MESSAGE_FIRST)?;
        matches!(verb.as_str(), "continue" | "block").then(|| Answer::block(message.trim()))
    }
}
