//! What the arguments of the host's own tools mean.

use serde_json::Value;

use super::{
    Access, Action, Effects, Environment, Unreadable, hosts, patch::Header, shell, word::Word,
};

/// The arguments in which any tool may name a web address, or a list of them.
const ADDRESS_ARGUMENTS: [&str; 4] = ["url", "urls", "image_url", "video_url"];

pub(super) fn effects(
    tool: &str,
    args: &Value,
    cwd: &str,
    environment: &Environment,
) -> Result<Effects, Unreadable> {
    let folder = starting_folder(tool, args, cwd, environment);
    if tool == "terminal" {
        let command = text(args, "command")?.unwrap_or_default();
        return shell::effects(command, folder, environment);
    }

    if let ("process" | "process_manage", Some(typed)) = (tool, args["data"].as_str()) {
        // The text goes to a program that is running already, which may well be a shell.
        let mut effects = shell::effects(typed, folder, environment)?;
        effects.is_opaque = true;
        return Ok(effects);
    }

    let mut call = ToolCall {
        effects: Effects::default(),
        folder,
        environment,
    };
    match tool {
        "read_file" => call.add(Action::Read, text(args, "path")?),
        "write_file" => call.add(Action::Overwrite, text(args, "path")?),
        "patch" => {
            call.add(Action::Edit, text(args, "path")?);
            call.add_patch(text(args, "patch")?.unwrap_or_default());
        }
        // A search for names reads no file.
        "search_files" if args["target"] != "files" => {
            let path = text(args, "path")?.unwrap_or(".");
            call.add(Action::Read, Some(path));
            if let Some(glob) = text(args, "file_glob")? {
                call.add(Action::Read, Some(&format!("{path}/{glob}")));
            }
        }
        "execute_code" => call.effects.is_opaque = true,
        _ => {}
    }
    for name in ADDRESS_ARGUMENTS {
        call.add_addresses(&args[name]);
    }
    Ok(call.effects)
}

pub(super) fn starting_folder(
    tool: &str,
    args: &Value,
    cwd: &str,
    environment: &Environment,
) -> Word {
    let cwd = Word::literal(cwd);
    match args["workdir"].as_str() {
        Some(workdir) if tool == "terminal" => expand(workdir, environment).inside(&cwd),
        _ => cwd,
    }
}

fn text<'a>(args: &'a Value, name: &'static str) -> Result<Option<&'a str>, Unreadable> {
    match &args[name] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        _ => Err(Unreadable::NotText(name)),
    }
}

/// Expands the start of a path that no shell reads.
fn expand(path: &str, environment: &Environment) -> Word {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let start = match first {
        "$HOME" | "${HOME}" => environment.get("HOME").to_owned(),
        "$TMPDIR" | "${TMPDIR}" => environment.get("TMPDIR").to_owned(),
        "$PWD" | "${PWD}" => ".".to_owned(),
        _ => match first.strip_prefix('~') {
            Some(user) => shell::home_of(user, environment),
            None => first.to_owned(),
        },
    };
    Word::literal(start + rest)
}

/// A call of any tool but the terminal.
struct ToolCall<'a> {
    effects: Effects,
    folder: Word,
    environment: &'a Environment,
}

impl ToolCall<'_> {
    fn add(&mut self, action: Action, path: Option<&str>) {
        if let Some(path) = path.map(str::trim).filter(|path| !path.is_empty()) {
            let path = expand(path, self.environment).inside(&self.folder);
            self.effects.add_access(Access::new(action, path));
        }
    }

    fn add_patch(&mut self, patch: &str) {
        let mut updated = None;
        // No host ends a line at a lone carriage return.
        for header in patch.lines().filter_map(Header::parse) {
            match header {
                Header::Update(path) => {
                    updated = Some(path);
                    self.add(Action::Edit, updated);
                }
                Header::Add(path) => self.add(Action::Overwrite, Some(path)),
                Header::Delete(path) => self.add(Action::Delete, Some(path)),
                Header::Move { from, to } => {
                    self.add(Action::Move, Some(from));
                    self.add(Action::Overwrite, Some(to));
                }
                Header::MoveTo(path) => {
                    self.add(Action::Move, updated);
                    self.add(Action::Overwrite, Some(path));
                }
            }
        }
    }

    fn add_addresses(&mut self, value: &Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add_addresses(item);
                }
            }
            // A search result may be passed on whole.
            Value::Object(result) => {
                if let Some(address) = result.get("url").or(result.get("href")) {
                    self.add_addresses(address);
                }
            }
            Value::String(text) if text.starts_with(['/', '~', '.']) => {
                self.add(Action::Read, Some(text));
            }
            Value::String(text) if !text.is_empty() && !text.starts_with("data:") => {
                let address = Word::literal(text);
                match hosts::local_path(&address) {
                    Some(path) => self.add(Action::Read, Some(&path.text)),
                    None => self.effects.add_host(hosts::of_address(&address)),
                }
            }
            _ => {}
        }
    }
}
