//! Claude Code. `dialect.rs` translates its events, and `import.rs` writes its hooks as sidecars.

mod dialect;
mod import;

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

pub(super) use self::dialect::ClaudeCode;
use super::{
    agent::{Agent, Limit, Obstacle, Place, Probe, START_LIMIT, Started},
    event::Kind,
    proof::START_PROBE_VARIABLE,
    settings::{Settings, Syntax},
};
use crate::{
    imported::Imported,
    process::{ProcessGroup, last_line},
};

/// The file beside a project's settings that has one user's own.
const LOCAL_SETTINGS: &str = "settings.local.json";
const MANAGED_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode/managed-settings.json"
} else {
    "/etc/claude-code/managed-settings.json"
};
/// Claude Code waits this long as it exits, if a hook's `timeout` says so.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

#[async_trait(?Send)]
impl Agent for ClaudeCode {
    fn program(&self) -> &'static str {
        "claude"
    }

    fn folder_name(&self) -> &'static str {
        ".claude"
    }

    fn syntax(&self) -> Syntax {
        Syntax {
            comments: false,
            byte_order_mark: true,
        }
    }

    fn hook_options(&self, kind: Kind, timeout: Duration) -> Value {
        match kind {
            Kind::ToolCall => json!({"timeout": timeout.as_secs(), "onFailure": "block"}),
            Kind::SessionEnd => json!({"timeout": EXIT_TIMEOUT.as_secs()}),
            _ => json!({"timeout": timeout.as_secs()}),
        }
    }

    fn obstacles(&self, place: &Place<'_>) -> Result<Vec<Obstacle>> {
        let project = place.working_folder().join(self.folder_name());
        // Each of these files overrides the ones after it.
        let files = [
            MANAGED_SETTINGS.into(),
            project.join(LOCAL_SETTINGS),
            project.join("settings.json"),
            place.user_folder(self).join("settings.json"),
        ];
        let mut obstacles = Vec::new();
        for (key, files) in [
            ("allowManagedHooksOnly", &files[..1]),
            ("disableAllHooks", &files),
        ] {
            for file in files {
                let Some(is_set) = Settings::read(file, self.syntax())?.value[key].as_bool() else {
                    continue;
                };
                if is_set {
                    let what = format!("`{key}` in {} switches hookwire off", file.display());
                    obstacles.push(Obstacle::new(what, "remove that setting"));
                }
                break;
            }
        }
        Ok(obstacles)
    }

    async fn start(&self, program: &Path, place: &Place<'_>, probe: &Probe<'_>) -> Result<Started> {
        let scratch = tempfile::tempdir()?;
        let folder = scratch.path().join(probe.call_id);
        fs::create_dir(&folder)?;
        // Without a terminal, Claude Code runs the hooks of whatever folder it is in, unasked. So
        // it starts only in a project that the user has enabled, or in an empty folder.
        let mut command = place.command(self, program);
        command
            .arg("--init-only")
            .current_dir(place.project.unwrap_or(scratch.path()))
            .env(START_PROBE_VARIABLE, &folder)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let output = ProcessGroup::spawn(&mut command)?;
        let output = output.finish_within(START_LIMIT).await?;

        if fs::read_to_string(folder.join(probe.profile)).is_ok_and(|it| it == probe.message) {
            return Ok(Started::Shown("a newly started Claude Code runs it"));
        }
        let what = format!(
            "a newly started Claude Code did not ask this broker through the hooks in {}; \
             it said: {}",
            place.settings.display(),
            last_line(&output.stderr).as_deref().unwrap_or("nothing")
        );
        let fix = "run `claude --init-only` to see whether Claude Code refuses its settings";
        Ok(Started::Hindered(Obstacle::new(what, fix)))
    }

    fn blind_spots(&self) -> &'static str {
        "that Claude Code obeys a block, or runs hooks when a flag or another project's settings \
         switch them off"
    }

    fn limits(&self) -> &'static [Limit] {
        &[
            Limit {
                hook: "llm_request",
                role: "transform",
                consequence: "cannot change a request, so a rewrite is a block",
            },
            Limit {
                hook: "transform_tool_result",
                role: "transform",
                consequence: "cannot replace the output of a failed tool; if a plugin that fails \
                              closed changes such output, the turn is stopped instead",
            },
        ]
    }

    fn import(&self, settings: &Path, profile: &str, imported: &mut Imported) -> Result<()> {
        for file in [settings, &settings.with_file_name(LOCAL_SETTINGS)] {
            import::add(
                self,
                &Settings::read(file, self.syntax())?,
                profile,
                imported,
            );
        }
        Ok(())
    }
}
