//! One of Hermes's tool calls, as the calls that Claude Code would have made for the same effect.

use std::{env, path::Path};

use hookwire_sdk::{
    Result,
    proto::host_tools::{Arguments, CLAUDE_CODE, HostTool},
};
use serde_json::{Value, json};

use crate::facts::patch::Header;

/// A script runs once for each call, so a tool call that stands for more than this fails.
const MAX_CALLS: usize = 200;
/// The arguments that Claude Code always gives as absolute paths.
const PATH_ARGUMENTS: [&str; 2] = ["file_path", "notebook_path"];

pub(super) struct ClaudeCall {
    pub(super) name: String,
    pub(super) input: Arguments,
    /// The tool's entry, if the tool has another name in Hermes.
    pub(super) tool: Option<&'static HostTool>,
    /// Whether a rewrite of `input` can be put back into the event's arguments.
    pub(super) is_reversible: bool,
}

/// `own_name` is the tool's name in Claude Code, if the call comes from there.
pub(super) fn of(
    tool: &str,
    args: &Arguments,
    own_name: &str,
    cwd: &str,
) -> Result<Vec<ClaudeCall>> {
    let mut forms = CLAUDE_CODE.iter().filter(|it| it.stands_for(tool, args));
    let known = forms
        .clone()
        .find(|it| it.name == own_name)
        .or_else(|| forms.next());
    let whole = |args: &Arguments| ClaudeCall {
        name: known.map_or(tool, |it| it.name).to_owned(),
        input: known.map_or_else(|| args.clone(), |it| it.to_host(args)),
        tool: known,
        is_reversible: true,
    };

    let mut calls = match (tool, args.get("patch"), args.get("urls")) {
        ("patch", Some(Value::String(patch)), _) if known.is_none() => of_patch(patch),
        ("web_extract", _, Some(Value::Array(urls))) => {
            let with_only = |url: &Value| {
                let mut args = args.clone();
                args.insert("urls".to_owned(), json!([url]));
                whole(&args)
            };
            urls.iter().map(with_only).collect()
        }
        _ => Vec::new(),
    };
    if calls.is_empty() {
        calls.push(whole(args));
    }
    if calls.len() > MAX_CALLS {
        return Err(format!("the call names over {MAX_CALLS} files or pages; split it").into());
    }

    let has_counterpart = |call: &&mut ClaudeCall| call.tool.is_some() || !call.is_reversible;
    for call in calls.iter_mut().filter(has_counterpart) {
        for name in PATH_ARGUMENTS {
            if let Some(Value::String(path)) = call.input.get_mut(name) {
                *path = absolute(path, cwd);
            }
        }
    }
    Ok(calls)
}

/// Returns a `Write` for each file that a patch adds, and an `Edit` for each other that it touches.
fn of_patch(patch: &str) -> Vec<ClaudeCall> {
    let mut calls = Vec::new();
    for line in patch.lines() {
        if let Some(header) = Header::parse(line) {
            match header {
                Header::Add(path) => calls.push(of_file("Write", path)),
                Header::Update(path) | Header::Delete(path) | Header::MoveTo(path) => {
                    calls.push(of_file("Edit", path));
                }
                Header::Move { from, to } => calls.extend([from, to].map(|it| of_file("Edit", it))),
            }
        } else if let Some(call) = calls.last_mut() {
            let members: &[&str] = match line.chars().next() {
                Some('+') => &["content", "new_string"],
                Some('-') => &["old_string"],
                Some(' ') => &["old_string", "new_string"],
                _ => &[],
            };
            for member in members {
                if let Some(Value::String(text)) = call.input.get_mut(*member) {
                    text.extend([&line[1..], "\n"]);
                }
            }
        }
    }
    calls
}

fn of_file(name: &str, path: &str) -> ClaudeCall {
    let texts: &[&str] = match name {
        "Write" => &["content"],
        _ => &["old_string", "new_string"],
    };
    let mut input: Arguments = texts.iter().map(|&it| (it.to_owned(), "".into())).collect();
    input.insert("file_path".to_owned(), path.trim().into());
    ClaudeCall {
        name: name.to_owned(),
        input,
        tool: None,
        is_reversible: false,
    }
}

/// Resolves `path` from `cwd` or from the user's home, without looking at the disk.
pub(super) fn absolute(path: &str, cwd: &str) -> String {
    let joined = match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => Path::new(cwd).join(path),
    };
    crate::facts::normalise(&joined)
        .to_string_lossy()
        .into_owned()
}
