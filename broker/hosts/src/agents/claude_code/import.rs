//! Writes Claude Code's hooks as `exec` sidecars with `dialect: claude`. No hook's command is run.

use anyhow::{Context, Result, bail, ensure};
use hookwire_proto::host_tools::{CLAUDE_CODE, CLAUDE_CODE_ALIASES};
use regex::Regex;
use serde_json::Value;

use crate::{
    agents::{
        agent::Agent,
        registration::Registration,
        settings::{Handler, Settings, items},
    },
    imported::{Definition, Imported, quote, quote_all},
};

/// The deadline of a hook that has no `timeout`. Claude Code's own 600 seconds would let one hung
/// script use up all the time that a host gives hookwire.
const DEFAULT_SECONDS: u64 = 30;
/// A hook's budget is about twice its deadlines, and must stay below the host's limit for a hook.
const MAX_SECONDS: u64 = 240;
/// The members of a hook's definition that a sidecar honours, or that only change what is shown.
const KNOWN_MEMBERS: [&str; 7] = [
    "type",
    "command",
    "args",
    "timeout",
    "async",
    "onFailure",
    "statusMessage",
];
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

/// How one of Claude Code's events is served.
struct Counterpart {
    event: &'static str,
    /// The hooks on which the script's answer counts, each with its role.
    deciding: &'static [(&'static str, &'static str)],
    /// The hook that serves a script whose answer does not count.
    observed: &'static str,
    difference: Option<&'static str>,
}

const COUNTERPARTS: [Counterpart; 10] = [
    Counterpart {
        event: "PreToolUse",
        deciding: &[("pre_tool_call", "[transform, veto]")],
        observed: "pre_tool_call",
        difference: Some("any exit code but 0 blocks the call, and an `allow` skips no prompt"),
    },
    Counterpart {
        event: "PostToolUse",
        deciding: &[("transform_tool_result", "transform")],
        observed: "post_tool_call",
        difference: None,
    },
    Counterpart {
        event: "PostToolUseFailure",
        deciding: &[("transform_tool_result", "transform")],
        observed: "post_tool_call",
        difference: None,
    },
    Counterpart {
        event: "UserPromptSubmit",
        deciding: &[("llm_request", "veto"), ("pre_llm_call", "transform")],
        observed: "pre_llm_call",
        difference: Some("it runs twice for a prompt, once to reject it and once to add context"),
    },
    Counterpart {
        event: "Stop",
        deciding: &[("pre_verify", "veto")],
        observed: "post_llm_call",
        difference: Some("it can keep the agent working once in a turn"),
    },
    Counterpart {
        event: "SessionStart",
        deciding: &[("pre_llm_call", "transform")],
        observed: "on_session_start",
        difference: Some(
            "it runs with the first prompt, never on `compact`, with no CLAUDE_ENV_FILE",
        ),
    },
    Counterpart {
        event: "SessionEnd",
        deciding: &[],
        observed: "on_session_finalize",
        difference: None,
    },
    Counterpart {
        event: "StopFailure",
        deciding: &[],
        observed: "api_request_error",
        difference: None,
    },
    Counterpart {
        event: "SubagentStart",
        deciding: &[],
        observed: "subagent_start",
        difference: Some("it cannot add context"),
    },
    Counterpart {
        event: "SubagentStop",
        deciding: &[],
        observed: "subagent_stop",
        difference: Some("it cannot keep the subagent working"),
    },
];

/// Adds each hook in `settings`, or says why it cannot move.
pub(super) fn add(agent: &dyn Agent, settings: &Settings, profile: &str, imported: &mut Imported) {
    for handler in settings.handlers() {
        if Registration::of(agent, &handler).is_some() {
            continue;
        }
        match define(&handler) {
            Ok(definition) => {
                imported.add(profile, &suggested_name(&handler), definition);
                imported.note_difference(
                    "a script gets only the variables that every sidecar gets, and \
                     CLAUDE_PROJECT_DIR; give it any others with `env` or `inherit`",
                );
            }
            Err(reason) => {
                let (event, (group, _)) = (handler.event, handler.position);
                let what = format!("the `{event}` hook in group {}", group + 1);
                imported.leave_behind(profile, &what, &reason);
            }
        }
    }
    if settings.value["disableAllHooks"] == true {
        imported
            .note_difference("`disableAllHooks` is set, and the sidecars will run all the same");
    }
}

fn define(handler: &Handler<'_>) -> Result<Definition> {
    let (event, written) = (handler.event, handler.definition);
    ensure!(
        written["type"] == "command",
        "its type is {}, and only commands can move",
        written["type"]
    );
    let mut members = written.as_object().into_iter().flatten();
    if let Some((name, _)) = members.find(|(name, _)| !KNOWN_MEMBERS.contains(&name.as_str())) {
        bail!("hookwire has nothing like its `{name}`");
    }
    let counterpart = COUNTERPARTS.iter().find(|it| it.event == event);
    let counterpart = counterpart.context("hookwire has no hook that does the same")?;

    ensure!(
        event != "SessionStart" || handler.group["matcher"] != "compact",
        "hookwire has no hook for a compaction"
    );

    let mut definition = Definition::default();
    definition
        .differences
        .extend(counterpart.difference.map(str::to_owned));
    let seconds = seconds_of(written, &mut definition);
    let mut config = vec![format!("event: {event}")];
    let filter = filter_of(handler, &mut config)?;

    let mut hooks = Vec::new();
    if counterpart.deciding.is_empty() || written["async"] == true {
        config.push(format!("timeout: {seconds}s"));
        hooks.push(format!(
            "  {}: {{role: observe{filter}}}",
            counterpart.observed
        ));
    } else {
        for &(hook, role) in counterpart.deciding {
            definition.deadlines.insert(hook.to_owned(), seconds);
            let mut keys = format!("role: {role}, deadline: {seconds}s{filter}");
            if written["onFailure"] == "block" && hook == "transform_tool_result" {
                keys += ", on_failure: block";
            }
            hooks.push(format!("  {hook}: {{{keys}}}"));
        }
    }

    let words = ["sh", "-c", &shell_command(handler)?].map(str::to_owned);
    definition.lines = vec![
        format!("exec: {}", quote_all(&words)),
        "dialect: claude".to_owned(),
        format!("config: {{{}}}", config.join(", ")),
        "hooks:".to_owned(),
    ];
    definition.lines.extend(hooks);
    Ok(definition)
}

fn seconds_of(written: &Value, definition: &mut Definition) -> u64 {
    let wanted = written["timeout"].as_f64().map(|it| it.ceil() as u64);
    let seconds = wanted.map_or(DEFAULT_SECONDS, |it| it.clamp(1, MAX_SECONDS));
    if wanted != Some(seconds) {
        let difference = format!("it may take {seconds} seconds");
        definition.differences.push(difference);
    }
    seconds
}

/// Adds the hook's matcher to `config`. Returns the `tools` of its subscription, after a comma, if
/// the broker can be spared calls about other tools.
fn filter_of(handler: &Handler<'_>, config: &mut Vec<String>) -> Result<String> {
    let matcher = handler.group["matcher"].as_str().unwrap_or_default();
    if matches!(matcher, "" | "*") || matches!(handler.event, "UserPromptSubmit" | "Stop") {
        return Ok(String::new());
    }
    // Claude Code reads plain words as a list of whole names, and anything else as a pattern that
    // may match a part of the name.
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-|, ".contains(it);
    if !matcher.chars().all(is_plain) {
        fancy_regex::Regex::new(matcher).context("its matcher is no regular expression")?;
        config.push(format!("matcher: {}", quote(&format!(".*(?:{matcher}).*"))));
        return Ok(String::new());
    }

    let names = matcher.split(['|', ',']).map(str::trim);
    let names: Vec<&str> = names.filter(|name| !name.is_empty()).collect();
    config.push(format!("matcher: {}", quote(&names.join("|"))));
    // Other hosts have other names for the tools of MCP servers.
    if !handler.event.contains("ToolUse") || matcher.contains("mcp__") {
        return Ok(String::new());
    }
    let mut tools = Vec::new();
    for name in names {
        let renamed = CLAUDE_CODE_ALIASES
            .iter()
            .find(|(_, former)| *former == name);
        let name = renamed.map_or(name, |(current, _)| current);
        let forms = CLAUDE_CODE.iter().filter(|tool| tool.name == name);
        let mut counterparts: Vec<&str> = forms.map(|tool| tool.hermes).collect();
        match name {
            // A patch that adds a file is a `Write` to the script.
            "Write" => counterparts.push("patch"),
            _ if counterparts.is_empty() => counterparts.push(name),
            _ => {}
        }
        tools.extend(counterparts.into_iter().map(str::to_owned));
    }
    tools.sort();
    tools.dedup();
    Ok(format!(", tools: {}", quote_all(&tools)))
}

/// Returns the hook's command for a shell. With `args`, Claude Code starts it without one.
fn shell_command(handler: &Handler<'_>) -> Result<String> {
    let command = handler.command();
    ensure!(!command.trim().is_empty(), "it has no command");
    let Some(args) = handler.definition.get("args") else {
        return Ok(command.to_owned());
    };
    let reference = format!("${{{PROJECT_VARIABLE}}}");
    let mut words = Vec::new();
    for word in [command]
        .into_iter()
        .chain(items(args).iter().filter_map(Value::as_str))
    {
        let parts = word.split(&reference).map(shlex::try_quote);
        let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
        words.push(parts.join(&format!("\"${PROJECT_VARIABLE}\"")));
    }
    Ok(words.join(" "))
}

/// Names a sidecar after the hook's script, or else after its event.
fn suggested_name(handler: &Handler<'_>) -> String {
    let script =
        Regex::new(r"([\w-]+)\.(?:sh|bash|py|js|mjs|ts|rb)\b").expect("the pattern is tested");
    let command = format!("{} {}", handler.command(), handler.definition["args"]);
    let found = script.captures(&command);
    let name = found.as_ref().map_or(handler.event, |found| &found[1]);
    name.to_lowercase()
}
