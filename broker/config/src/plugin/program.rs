//! Decides what kind of program stands behind a plugin, and has that kind's keys read.
//!
//! A plugin has exactly one kind, and a key that belongs to another kind is a mistake.

use hookwire_core::{access::TokenDigest, program::Program};

use super::{PluginReader, bundled, command, layers, remote};
use crate::{
    builtin::Builtin, draft::PluginDraft, host::HostKeys, reader::Entry, secrets::SecretReader,
    yaml::Node,
};

/// The keys that only a plugin that the broker launches may have.
const LAUNCH_KEYS: [&str; 7] = [
    "env",
    "env_from",
    "inherit",
    "overlap",
    "shared",
    "transport",
    "wrapper",
];

/// The ways in which a definition can say what runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProgramKind {
    /// `builtin`: a bundled plugin.
    Builtin,
    /// `command`: a program that speaks the plugin protocol.
    Command,
    /// `exec`: a shell hook, which a bundled plugin runs.
    Exec,
    /// The host's own key: a plugin for the host's plugin API.
    Hosted,
    /// `address`: a server that the broker connects to.
    Dialled,
    /// `token` or `token_file` alone: a program that connects to the broker.
    DialsIn,
}

impl ProgramKind {
    fn is_remote(self) -> bool {
        matches!(self, Self::Dialled | Self::DialsIn)
    }
}

/// Reads the plugin's program, and adds to the draft's `config` and `env` what that program needs.
/// `builtin` is the bundled plugin that the key `builtin` names, if it names one.
pub(super) fn read(
    plugins: &PluginReader,
    builtin: Option<&Builtin>,
    draft: &mut PluginDraft,
) -> Option<Program> {
    let host_keys = plugins.host.keys();
    let (kind, value) = find_kind(draft, host_keys)?;
    check_keys_suit_kind(draft, kind, host_keys);

    // A host words this mistake itself, and a builtin's `config` may bring hooks of its own.
    if !draft.has_hooks && !matches!(kind, ProgramKind::Hosted | ProgramKind::Builtin) {
        report_no_hooks(draft);
    }

    // The secrets of a remote plugin that no profile lists need not exist.
    if kind.is_remote() && draft.profile.is_none() {
        return None;
    }

    match kind {
        ProgramKind::Builtin => {
            let program = bundled::program(builtin?, value, plugins, draft);
            if !draft.has_hooks {
                report_no_hooks(draft);
            }
            Some(program)
        }
        ProgramKind::Command => command::read(value, draft).map(Program::Command),
        ProgramKind::Exec => read_exec(plugins, value, draft),
        ProgramKind::Hosted => plugins.host.read_plugin(value, draft).map(Program::Hosted),
        ProgramKind::Dialled => {
            remote::read_server(&secrets(draft), value, &draft.keys).map(Program::Dialled)
        }
        ProgramKind::DialsIn => {
            let token = secrets(draft).token(&draft.keys)?;
            Some(Program::DialsIn(TokenDigest::of(&token)))
        }
    }
}

/// Returns the plugin's kind, and the value of the key that gives it.
fn find_kind<'a>(
    draft: &PluginDraft<'a>,
    host: Option<HostKeys>,
) -> Option<(ProgramKind, &'a Node)> {
    let mut found: Vec<(ProgramKind, &Entry)> = Vec::new();
    for (&key, entry) in &draft.keys {
        let kind = match key {
            "builtin" => ProgramKind::Builtin,
            "command" => ProgramKind::Command,
            "exec" => ProgramKind::Exec,
            "address" => ProgramKind::Dialled,
            _ if host.is_some_and(|host| host.plugin == key) => ProgramKind::Hosted,
            _ => continue,
        };
        found.push((kind, entry));
    }

    // A token gives the kind only if nothing else does, since a server may need a token too.
    let token = draft.keys.get("token").or(draft.keys.get("token_file"));
    match (found.as_slice(), token) {
        ([(kind, entry)], _) => Some((*kind, entry.value)),
        ([], Some(token)) => Some((ProgramKind::DialsIn, token.value)),
        _ => {
            let name = draft.name;
            let keys = layers::program_keys(host).join(", ");
            draft.reader.mistake(
                draft.at,
                format!("plugin `{name}` needs exactly one of: {keys}; or a token"),
            )
        }
    }
}

fn check_keys_suit_kind(draft: &PluginDraft, kind: ProgramKind, host: Option<HostKeys>) {
    for (&key, entry) in &draft.keys {
        if let Some(owner) = rightful_owner(key, kind, host) {
            let message = format!("only {owner} has `{key}` here; remove it");
            draft.reader.report(entry.key, message);
        }
    }
}

/// Describes the plugins that may have `key`, unless a plugin of this `kind` may.
fn rightful_owner(key: &str, kind: ProgramKind, host: Option<HostKeys>) -> Option<String> {
    if let Some(host) = host
        && host.plugin_options.contains(&key)
        && kind != ProgramKind::Hosted
    {
        return Some(format!("a `{}`", host.plugin));
    }
    let runs_scripts = matches!(kind, ProgramKind::Exec | ProgramKind::Hosted);
    let is_bundled = matches!(kind, ProgramKind::Exec | ProgramKind::Builtin);
    let owner = match key {
        "cwd" | "dialect" if !runs_scripts => "a shell hook or a hosted plugin",
        // Such a plugin's hooks are known only once it runs, which must be before the commit.
        "overlap" if kind == ProgramKind::Hosted => "a plugin that names its own `hooks`",
        "manifest" | "source" if kind != ProgramKind::Command => "a plugin with a `command`",
        "provides" | "callbacks" if is_bundled => "a plugin with code of its own",
        "callbacks" if kind == ProgramKind::Dialled => "a plugin that connects to the broker",
        _ if LAUNCH_KEYS.contains(&key) && kind.is_remote() => "a plugin that the broker launches",
        "token" | "token_file" if !kind.is_remote() => "a plugin that the broker does not launch",
        "tls" if kind != ProgramKind::Dialled => "a plugin with an `address`",
        _ => return None,
    };
    Some(owner.to_owned())
}

fn report_no_hooks(draft: &PluginDraft) {
    let name = draft.name;
    let example = "    hooks:\n      pre_tool_call: {role: veto}    # or observe, or transform";
    draft.reader.report(
        draft.at,
        format!(
            "plugin `{name}` has no hooks, so it would never run; add:\n{example}\n  \
             or, if it only provides things:\n    provides: [tools, commands, skills]"
        ),
    );
}

/// Reads `exec: COMMAND`, which is short for the builtin `exec` with the command in its `config`.
fn read_exec(plugins: &PluginReader, value: &Node, draft: &mut PluginDraft) -> Option<Program> {
    let words = command::read(value, draft)?;
    draft.config.insert("command".to_owned(), words.into());
    if draft.runs_in_event_folder {
        draft
            .config
            .insert("in_gateway_cwd".to_owned(), true.into());
    }
    plugins.host.prepare_shell_hook(draft);

    let mut builtins = plugins.builtins.iter();
    match builtins.find(|builtin| builtin.name == bundled::EXEC) {
        Some(exec) => Some(bundled::program(exec, value, plugins, draft)),
        None => draft.reader.mistake(
            value,
            "this build of hookwire cannot run shell hooks; use `command`",
        ),
    }
}

/// Returns a reader for a remote plugin's address and secrets.
fn secrets<'a>(draft: &'a PluginDraft) -> SecretReader<'a> {
    // Secrets are read now, and cannot be read again for a profile that is first seen later. So
    // under "*" they may not depend on the profile.
    let placeholders = match draft.profile {
        Some("*") => None,
        _ => Some(&draft.placeholders),
    };
    SecretReader {
        reader: draft.reader,
        placeholders,
    }
}
