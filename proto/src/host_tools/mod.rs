//! The tools of Claude Code, Codex and Gemini CLI, under the names that Hermes gives them.
//!
//! The adapters of those hosts use the tables to present a call to plugins. The builtin `exec` uses
//! Claude Code's table in the other direction, for scripts that were written for that host.

use serde_json::{Map, Value, json};

/// The arguments of a tool call.
pub type Arguments = Map<String, Value>;

/// The arguments to which Hermes's tools give a meaning. A host's call gets one of these only
/// through the table, so a model cannot mislead a guard with a `workdir` that its host ignores.
const HERMES_ARGUMENTS: [&str; 18] = [
    "background",
    "command",
    "content",
    "file_glob",
    "limit",
    "mode",
    "new_string",
    "offset",
    "old_string",
    "patch",
    "path",
    "pattern",
    "query",
    "replace_all",
    "target",
    "timeout",
    "urls",
    "workdir",
];

/// One of a host's tools.
pub struct HostTool {
    /// The host's name for the tool.
    pub name: &'static str,
    /// Hermes's name for the tool.
    pub hermes: &'static str,
    /// The first argument is one that every call has.
    arguments: &'static [Argument],
    /// An argument that says which of its jobs Hermes's tool does, with its value.
    selector: Option<(&'static str, &'static str)>,
    /// The JSON pointer to the text in the tool's response, if the response is mostly one text.
    pub text_pointer: Option<&'static str>,
}

struct Argument {
    host: &'static str,
    hermes: &'static str,
    form: Form,
}

/// How the host's value of an argument relates to Hermes's.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Same,
    /// Hermes has seconds.
    Milliseconds,
    /// Hermes has a list.
    OnlyItem,
    /// The host has a text with web addresses in it. Hermes has the list of those addresses.
    AddressesInText,
}

const fn tool(
    name: &'static str,
    hermes: &'static str,
    arguments: &'static [Argument],
) -> HostTool {
    HostTool {
        name,
        hermes,
        arguments,
        selector: None,
        text_pointer: None,
    }
}

const fn converted(host: &'static str, hermes: &'static str, form: Form) -> Argument {
    Argument { host, hermes, form }
}

const fn renamed(host: &'static str, hermes: &'static str) -> Argument {
    converted(host, hermes, Form::Same)
}

const fn same(name: &'static str) -> Argument {
    renamed(name, name)
}

const FILE: Argument = renamed("file_path", "path");
const CLAUDE_SHELL: &[Argument] = &[
    same("command"),
    converted("timeout", "timeout", Form::Milliseconds),
    renamed("run_in_background", "background"),
];

/// Claude Code's tools. The first that fits one of Hermes's calls is the usual one for it.
#[rustfmt::skip]
pub const CLAUDE_CODE: &[HostTool] = &[
    tool("Bash", "terminal", CLAUDE_SHELL).with_text("/stdout"),
    tool("PowerShell", "terminal", CLAUDE_SHELL).with_text("/stdout"),
    tool("Monitor", "terminal", &[same("command")]),
    // This form of the tool watches a WebSocket, and runs nothing.
    tool("Monitor", "Monitor", &[same("ws")]),
    tool("Read", "read_file", &[FILE, same("offset"), same("limit")]).with_text("/file/content"),
    tool("Write", "write_file", &[FILE, same("content")]),
    tool("Edit", "patch", &[FILE, same("old_string"), same("new_string"), same("replace_all")])
        .selected_by("mode", "replace"),
    tool("MultiEdit", "patch", &[FILE]).selected_by("mode", "replace"),
    tool("NotebookEdit", "patch", &[renamed("notebook_path", "path"),
                                    renamed("new_source", "new_string")])
        .selected_by("mode", "replace"),
    tool("Grep", "search_files", &[same("pattern"), same("path"), renamed("glob", "file_glob"),
                                   renamed("head_limit", "limit"), same("offset")])
        .selected_by("target", "content").with_text("/content"),
    tool("Glob", "search_files", &[same("pattern"), same("path")]).selected_by("target", "files"),
    tool("WebFetch", "web_extract", &[converted("url", "urls", Form::OnlyItem), same("offset")])
        .with_text("/result"),
    tool("WebSearch", "web_search", &[same("query")]),
];

/// Tools that Claude Code has renamed, each with the former name that its matchers still accept.
pub const CLAUDE_CODE_ALIASES: [(&str, &str); 3] = [
    ("Agent", "Task"),
    ("TaskStop", "KillShell"),
    ("TaskStop", "KillBash"),
];

/// Codex's tools.
pub const CODEX: &[HostTool] = &[
    tool("Bash", "terminal", &[same("command")]),
    tool("apply_patch", "patch", &[renamed("command", "patch")]).selected_by("mode", "patch"),
    tool("view_image", "read_file", &[same("path")]),
];

/// Gemini CLI's tools.
#[rustfmt::skip]
pub const GEMINI: &[HostTool] = &[
    tool("run_shell_command", "terminal", &[same("command"), renamed("dir_path", "workdir"),
                                            renamed("is_background", "background")]),
    tool("read_file", "read_file", &[FILE, renamed("start_line", "offset")]),
    tool("write_file", "write_file", &[FILE, same("content")]),
    tool("replace", "patch", &[FILE, same("old_string"), same("new_string"),
                               renamed("allow_multiple", "replace_all")])
        .selected_by("mode", "replace"),
    tool("grep_search", "search_files", &[same("pattern"), renamed("dir_path", "path"),
                                          renamed("include_pattern", "file_glob")])
        .selected_by("target", "content"),
    tool("glob", "search_files", &[same("pattern"), renamed("dir_path", "path")])
        .selected_by("target", "files"),
    tool("list_directory", "search_files", &[renamed("dir_path", "path")])
        .selected_by("target", "files"),
    tool("web_fetch", "web_extract", &[converted("prompt", "urls", Form::AddressesInText)]),
    tool("web_fetch", "web_extract", &[converted("url", "urls", Form::OnlyItem)]),
    tool("google_web_search", "web_search", &[same("query")]),
];

impl HostTool {
    const fn selected_by(mut self, argument: &'static str, value: &'static str) -> Self {
        self.selector = Some((argument, value));
        self
    }

    const fn with_text(mut self, pointer: &'static str) -> Self {
        self.text_pointer = Some(pointer);
        self
    }

    /// The host's name of the argument that every call has.
    pub fn required_argument(&self) -> &'static str {
        self.arguments[0].host
    }

    /// Whether this tool does the job of a call of Hermes's `tool`.
    pub fn stands_for(&self, tool: &str, args: &Arguments) -> bool {
        let is_selected = |(name, value): (&str, &str)| args.get(name).is_none_or(|it| it == value);
        self.hermes == tool && self.selector.is_none_or(is_selected)
    }

    /// Returns the host's `input` as Hermes's arguments. One that Hermes lacks keeps its name.
    pub fn to_hermes(&self, input: &Arguments) -> Arguments {
        let mut args = Arguments::new();
        for (name, value) in input {
            let argument = self.arguments.iter().find(|it| it.host == name);
            if let Some(argument) = argument {
                args.insert(argument.hermes.to_owned(), argument.form.to_hermes(value));
            }
            let is_kept = match argument {
                Some(argument) => argument.form == Form::AddressesInText,
                None => !HERMES_ARGUMENTS.contains(&name.as_str()),
            };
            if is_kept {
                args.insert(name.clone(), value.clone());
            }
        }
        args.extend(self.selector.map(|(name, it)| (name.to_owned(), it.into())));
        args
    }

    /// Returns Hermes's `args` as the host's input, without those that the host's tool lacks.
    pub fn to_host(&self, args: &Arguments) -> Arguments {
        let mut input = args.clone();
        input.retain(|name, _| !HERMES_ARGUMENTS.contains(&name.as_str()));
        for argument in self.arguments {
            if let Some(value) = args.get(argument.hermes) {
                let value = argument.form.to_host(value, args.get(argument.host));
                input.insert(argument.host.to_owned(), value);
            }
        }
        input
    }

    /// Returns the input with which the host does what `args` say, after a plugin has rewritten the
    /// call `input`. Returns `None` if there is none, since what runs must be what the guards saw.
    pub fn rewrite(&self, input: &Arguments, args: &Arguments) -> Option<Arguments> {
        let before = self.to_hermes(input);
        let mut rewritten = self.to_host(args);
        // Seconds are rounded, so an unchanged time keeps the host's own value.
        for Argument { host, hermes, form } in self.arguments {
            if *form == Form::Milliseconds && before.get(*hermes) == args.get(*hermes) {
                rewritten.extend(input.get(*host).map(|it| ((*host).to_owned(), it.clone())));
            }
        }

        let seen = self.to_hermes(&rewritten);
        let is_carried = |(name, value): (&String, &Value)| {
            let mut arguments = self.arguments.iter();
            // A text with addresses changes along with its list.
            seen.get(name) == Some(value)
                || arguments.any(|it| it.host == name && it.form == Form::AddressesInText)
        };
        let is_whole = rewritten.contains_key(self.required_argument());
        (is_whole && args.iter().all(is_carried)).then_some(rewritten)
    }
}

impl Form {
    fn to_hermes(self, value: &Value) -> Value {
        match (self, value) {
            (Self::Milliseconds, _) => value
                .as_u64()
                .map_or(value.clone(), |it| it.div_ceil(1000).into()),
            (Self::OnlyItem, _) => Value::Array(vec![value.clone()]),
            (Self::AddressesInText, Value::String(text)) => {
                text.split(is_space).filter(|it| is_address(it)).collect()
            }
            _ => value.clone(),
        }
    }

    /// `text` is the text that holds the addresses, for the form that has one.
    fn to_host(self, value: &Value, text: Option<&Value>) -> Value {
        match (self, value) {
            (Self::Milliseconds, _) => value
                .as_u64()
                .map_or(value.clone(), |it| it.saturating_mul(1000).into()),
            (Self::OnlyItem, Value::Array(items)) => items.first().cloned().unwrap_or_default(),
            (Self::AddressesInText, Value::Array(addresses)) => {
                let mut addresses = addresses.iter().filter_map(Value::as_str);
                let mut words = Vec::new();
                for word in text.and_then(Value::as_str).unwrap_or("").split(is_space) {
                    words.extend(if is_address(word) {
                        addresses.next()
                    } else {
                        Some(word)
                    });
                }
                words.extend(addresses);
                words.join(" ").into()
            }
            _ => value.clone(),
        }
    }
}

/// Returns the `result` that Hermes's `tool` has when it returns `text`.
pub fn result_of(tool: &str, text: &str, exit_code: Option<i64>) -> String {
    match tool {
        "terminal" => json!({"output": text, "exit_code": exit_code, "error": null}).to_string(),
        "read_file" => json!({"content": text}).to_string(),
        _ => text.to_owned(),
    }
}

/// Undoes [`result_of`]. A result of any other form is all text.
pub fn text_of_result(tool: &str, result: String) -> String {
    let member = match tool {
        "terminal" => "output",
        "read_file" => "content",
        _ => return result,
    };
    let parsed: Value = serde_json::from_str(&result).unwrap_or_default();
    parsed[member].as_str().map_or(result, str::to_owned)
}

/// JavaScript, in which Gemini CLI splits the text, also counts a byte order mark as a space.
fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn is_address(word: &str) -> bool {
    word.contains("://")
}

#[cfg(test)]
mod tests;
