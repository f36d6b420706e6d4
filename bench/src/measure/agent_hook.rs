//! What a coding agent waits for on each event: from starting a hook's shell to its exit.
//!
//! The command is the one that `hookwire claude-code enable` registers, and this process stands in
//! for the host.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    hookwire::GUARD,
    method::{VetoPath, arguments, latency},
};
use crate::broker::{self, Broker};

const READ_INPUT: &str = "cat >/dev/null";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AgentHook {
    /// hookwire's hook before a tool, with one guard.
    Guarded,
    /// hookwire's hook after a tool, which no plugin wants.
    Unwanted,
    /// A command that only reads its input.
    Inline,
    /// The same command in a script of its own, as most hooks are.
    Script,
}

struct Hook {
    command: String,
    input: String,
}

impl VetoPath for Hook {
    async fn round_trip(&self) -> Result<()> {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", &self.command])
            // A host's hooks run in the user's locale, which `cat` loads.
            .env("LANG", "C.UTF-8")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let input = shell.stdin.take().context("the hook has no input");
        input?.write_all(self.input.as_bytes())?;
        let output = shell.wait_with_output()?;
        ensure!(
            output.status.success() && output.stdout.is_empty(),
            "the hook did not allow the call: {output:?}"
        );
        Ok(())
    }
}

/// The median time of one hook, in microseconds.
pub(super) async fn time(folder: &Path, which: AgentHook, duration: Duration) -> Result<f64> {
    let config = format!("plugins: {{{GUARD}}}\nprofiles: {{claude-code: {{plugins: [guard]}}}}");
    let broker = Broker::start(folder, &config).await?;
    let mut enable = broker::command(&broker.home)?;
    enable
        .args(["claude-code", "enable"])
        .env("CLAUDE_CONFIG_DIR", folder);
    let enabled = enable.output()?;
    ensure!(enabled.status.success(), "cannot enable: {enabled:?}");
    let settings: Value = serde_json::from_slice(&fs::read(folder.join("settings.json"))?)?;

    let event = match which {
        AgentHook::Unwanted => "PostToolUse",
        _ => "PreToolUse",
    };
    let command = match which {
        AgentHook::Inline => READ_INPUT.to_owned(),
        AgentHook::Script => write_script(&folder.join("hook.sh"))?,
        _ => {
            let command = settings["hooks"][event][0]["hooks"][0]["command"].as_str();
            command.context("no hook is registered")?.to_owned()
        }
    };
    let input = json!({
        "hook_event_name": event,
        "session_id": "s",
        "cwd": folder,
        "tool_name": "Bash",
        "tool_input": serde_json::from_str::<Value>(&arguments(1))?,
        "tool_use_id": "c",
    });
    let input = input.to_string();
    let time = latency(&Hook { command, input }, duration).await?;

    let hooks = broker.plugin("guard").await?.hooks;
    let was_asked = hooks.iter().any(|hook| hook.calls > 0);
    ensure!(
        was_asked == (which == AgentHook::Guarded),
        "the guard's calls are not as expected"
    );
    Ok(time)
}

fn write_script(path: &Path) -> Result<String> {
    fs::write(path, format!("#!/bin/sh\n{READ_INPUT}\n"))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    Ok(path.display().to_string())
}
