//! One event, as a coding agent has written it to its hook's standard input.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result};
use hookwire_proto::host_tools::{Arguments, HostTool};
use regex::{Captures, Regex};
use serde_json::{Value, value::RawValue};

/// What one of a host's events means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A session begins, or is resumed.
    SessionStart,
    /// The user has sent a message, which begins a turn.
    Prompt,
    /// A request is about to go to the model.
    ModelRequest,
    /// A piece of the model's response has come.
    ModelOutput,
    /// A tool is about to run.
    ToolCall,
    /// The host is about to ask the user for a permission.
    Approval,
    /// A tool has run.
    ToolResult,
    /// All the tools of one response have run, and the model is about to get their results.
    ToolsDone,
    /// A subagent begins.
    SubagentStart,
    /// A subagent has answered.
    SubagentStop,
    /// The agent has answered, and the turn is about to end.
    Stop,
    /// The turn has ended, because a request to the model failed.
    Failure,
    /// The user has stopped the turn.
    Interrupt,
    /// The session ends.
    SessionEnd,
}

/// The JSON object that a hook gets.
#[derive(Clone)]
pub struct HostEvent {
    /// The object, without any member that could not be read.
    pub payload: Value,
    /// Why a member could not be read, if one could not.
    pub flaw: Option<String>,
}

impl HostEvent {
    /// Reads a hook's input. The members are read one by one, so that an event with an absurdly
    /// nested argument is still known for what it is.
    pub fn parse(input: &[u8]) -> Result<Self> {
        let input = String::from_utf8_lossy(input);
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(&input).context("the hook's input is not one JSON object")?;

        let mut event = Self {
            payload: Value::Object(Arguments::new()),
            flaw: None,
        };
        for (name, text) in members {
            let value = serde_json::from_str(text.get())
                .or_else(|_| serde_json::from_str(&without_lone_surrogates(text.get())));
            match value {
                Ok(value) => event.payload[name] = value,
                Err(error) => event.flaw = Some(format!("its `{name}` cannot be read: {error}")),
            }
        }
        let name = event.payload["hook_event_name"].as_str();
        name.context("the hook's input has no `hook_event_name`")?;
        Ok(event)
    }

    /// The host's name for the event.
    pub fn name(&self) -> &str {
        self.text("hook_event_name")
    }

    /// The member `name`, or the empty string if that is no string.
    pub fn text(&self, name: &str) -> &str {
        self.payload[name].as_str().unwrap_or_default()
    }

    /// The tool call that the event is about, translated with the host's `tools`.
    pub fn call(&self, tools: &'static [HostTool]) -> Call {
        let name = self.text("tool_name");
        let input = match &self.payload["tool_input"] {
            Value::Object(input) => input.clone(),
            Value::Null => Arguments::new(),
            // Hermes's arguments are always an object, and a free-form tool's are not.
            other => Arguments::from_iter([("input".to_owned(), other.clone())]),
        };
        let forms = tools.iter().filter(|tool| tool.name == name);
        let is_given = |tool: &&HostTool| input.contains_key(tool.required_argument());
        let given = forms.clone().find(is_given);
        let known = given.or(forms.clone().next());

        let mut flaw = self.flaw.clone();
        if name.is_empty() {
            flaw = Some("it names no tool".to_owned());
        } else if let (None, Some(tool)) = (given, known) {
            // A later version of the host may have renamed the argument, which no guard would see.
            let argument = tool.required_argument();
            flaw.get_or_insert(format!("this call of `{name}` has no `{argument}`"));
        }
        Call {
            tool: known.map_or(name, |tool| tool.hermes).to_owned(),
            args: known.map_or_else(|| input.clone(), |tool| tool.to_hermes(&input)),
            input,
            known,
            flaw,
        }
    }
}

/// A tool call, in the host's terms and in Hermes's.
#[derive(Clone)]
pub struct Call {
    /// Hermes's name for the tool, or the host's if Hermes has none.
    pub tool: String,
    /// The arguments, as plugins get them.
    pub args: Arguments,
    /// The arguments, as the host has them.
    pub input: Arguments,
    /// The tool's entry in the host's table, if it has one.
    pub known: Option<&'static HostTool>,
    /// Why guards cannot judge the call, if they cannot.
    pub flaw: Option<String>,
}

impl Call {
    /// Returns the input with which the host does what `args` say, if there is one.
    pub fn rewrite(&self, args: &Arguments) -> Option<Arguments> {
        match self.known {
            Some(tool) => tool.rewrite(&self.input, args),
            None => Some(args.clone()),
        }
    }
}

/// JavaScript writes half of a surrogate pair where it has cut a text within an emoji. Such a half
/// becomes U+FFFD, as it does when the host passes the text to a program.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let escapes = Regex::new(r"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..)|.)")
        .expect("the pattern is tested");
    escapes.replace_all(json, |escape: &Captures| match escape.get(1) {
        Some(_) => "\u{fffd}".to_owned(),
        None => escape[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use hookwire_proto::host_tools::CLAUDE_CODE;

    use super::*;

    fn call(members: &str) -> Call {
        let input = format!(r#"{{"hook_event_name": "PreToolUse", {members}}}"#);
        HostEvent::parse(input.as_bytes())
            .unwrap()
            .call(CLAUDE_CODE)
    }

    #[test]
    fn half_of_a_surrogate_pair_spoils_nothing_else() {
        let call = call(
            r#""tool_name": "Bash",
               "tool_input": {"command": "\ud83d\ude00 \\ud83d \ud83d \ude00"}"#,
        );
        assert_eq!(call.args["command"], "😀 \\ud83d \u{fffd} \u{fffd}");
        assert_eq!(call.flaw, None);
    }

    #[test]
    fn a_call_that_guards_could_not_judge_has_a_flaw() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let deep = format!(r#""tool_name": "Bash", "tool_input": {{"command": "a", "b": {deep}}}"#);
        for (members, flaw) in [
            (deep.as_str(), "`tool_input` cannot be read"),
            (
                r#""tool_name": "Bash", "tool_input": {"cmd": "a"}"#,
                "has no `command`",
            ),
            (r#""tool_input": {"command": "a"}"#, "names no tool"),
        ] {
            assert!(call(members).flaw.unwrap().contains(flaw));
        }
    }

    #[test]
    fn a_tool_with_two_forms_is_told_by_its_argument() {
        let runs = call(r#""tool_name": "Monitor", "tool_input": {"command": "a", "ws": {}}"#);
        let watches = call(r#""tool_name": "Monitor", "tool_input": {"ws": {}}"#);
        assert_eq!([runs.tool, watches.tool], ["terminal", "Monitor"]);
        assert_eq!(watches.flaw, None);
    }
}
