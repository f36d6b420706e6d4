//! Codex. `dialect.rs` translates its events.

mod dialect;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::process::Command;

pub(super) use self::dialect::Codex;
use super::{
    agent::{Agent, Limit, Obstacle, Place, Probe, START_LIMIT, Started},
    event::Kind,
    settings::{Handler, Settings, Syntax, items},
};
use crate::process::request_reply;

const TRUST_FIX: &str = "start `codex`, and in its dialog or under `/hooks` trust each hook that \
                         runs `hookwire hook codex`; then run `hookwire doctor`";
/// The longest that Codex waits for a hook as it stops. It warns of a longer `timeout`.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

#[async_trait(?Send)]
impl Agent for Codex {
    fn program(&self) -> &'static str {
        "codex"
    }

    fn folder_name(&self) -> &'static str {
        ".codex"
    }

    fn syntax(&self) -> Syntax {
        Syntax {
            comments: false,
            byte_order_mark: false,
        }
    }

    fn hook_options(&self, kind: Kind, timeout: Duration) -> Value {
        match kind {
            // On `Stop`, this key would make Codex loop without end when the hook fails.
            Kind::ToolCall => json!({"timeout": timeout.as_secs(), "onFailure": "block"}),
            Kind::SessionEnd | Kind::Interrupt => json!({"timeout": EXIT_TIMEOUT.as_secs()}),
            _ => json!({"timeout": timeout.as_secs()}),
        }
    }

    /// Codex has many layers of settings, and [`start`](Self::start) asks Codex itself about them.
    fn obstacles(&self, _place: &Place<'_>) -> Result<Vec<Obstacle>> {
        Ok(Vec::new())
    }

    /// The other hosts run two equal hooks once.
    fn cautions(&self, place: &Place<'_>) -> Result<Vec<Obstacle>> {
        let of_user = Settings::read(&place.user_folder(self).join("hooks.json"), self.syntax())?;
        let is_equal =
            |handler: &Handler<'_>| place.commands.iter().any(|it| it == handler.command());
        if place.project.is_none() || !of_user.handlers().iter().any(is_equal) {
            return Ok(Vec::new());
        }
        let what = format!(
            "your own settings have the same hooks as {}, so plugins get each event there twice",
            place.settings.display()
        );
        let fix =
            "run `hookwire codex disable --project` in that project, or give it another profile";
        Ok(vec![Obstacle::new(what, fix)])
    }

    fn consent(&self) -> Option<Obstacle> {
        let what = "Codex skips new or changed hooks in silence until you trust them";
        Some(Obstacle::new(what, TRUST_FIX))
    }

    async fn start(&self, program: &Path, place: &Place<'_>, _: &Probe<'_>) -> Result<Started> {
        let listing = list_hooks(place.command(self, program), &place.working_folder()).await?;
        let settings = place.settings.canonicalize()?;
        let mut own = items(&listing["hooks"]).to_vec();
        own.retain(|hook| {
            let source = Path::new(hook["sourcePath"].as_str().unwrap_or_default());
            source.canonicalize().is_ok_and(|source| source == settings)
                && place.commands.iter().any(|it| hook["command"] == *it)
        });

        let file = place.settings.display();
        let is_trusted =
            |hook: &Value| matches!(hook["trustStatus"].as_str(), Some("trusted" | "managed"));
        let obstacle = if own.len() < place.commands.len() {
            let complaints = [&listing["errors"], &listing["warnings"]]
                .map(items)
                .concat();
            let complaints: String = complaints
                .iter()
                .map(|it| format!("; it says {it}"))
                .collect();
            Obstacle::new(
                format!("Codex does not load the hooks in {file}{complaints}"),
                "remove `hooks = false` from `[features]` in config.toml; for a project, start \
                 `codex` there, and trust the folder",
            )
        } else if !own.iter().all(is_trusted) {
            let what = format!("Codex skips the hooks in {file}, since you have not trusted them");
            Obstacle::new(what, TRUST_FIX)
        } else if own.iter().any(|hook| hook["enabled"] != true) {
            let what = format!("hooks of hookwire in {file} are switched off in Codex");
            Obstacle::new(what, "start `codex`, enter `/hooks`, and switch them on")
        } else {
            return Ok(Started::Shown("Codex lists it as trusted and switched on"));
        };
        Ok(Started::Hindered(obstacle))
    }

    fn blind_spots(&self) -> &'static str {
        "that Codex obeys a block, or runs hooks when a flag or another project's settings switch \
         them off; no hook sees `write_stdin`, a web search, or a running command's output"
    }

    fn limits(&self) -> &'static [Limit] {
        &[
            Limit {
                hook: "pre_tool_call",
                role: "veto",
                consequence: "cannot ask a human, so an ask is a block",
            },
            Limit {
                hook: "transform_tool_result",
                role: "transform",
                consequence: "gives the model the output so far of a command that is still \
                              running, with no hook, so that output is not masked",
            },
            Limit {
                hook: "llm_request",
                role: "veto",
                consequence: "cannot be stopped within a turn, so a block stops its tools and its \
                              next prompt",
            },
            Limit {
                hook: "llm_request",
                role: "transform",
                consequence: "cannot change a request, so a rewrite is a block",
            },
        ]
    }
}

/// Asks Codex's app server which hooks it would run in `folder`.
async fn list_hooks(mut command: Command, folder: &Path) -> Result<Value> {
    let client = json!({"name": "hookwire", "version": env!("CARGO_PKG_VERSION")});
    let requests = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [folder.to_string_lossy()]}}),
    ];
    command.arg("app-server").current_dir(folder);
    let reply = request_reply(&mut command, &requests, START_LIMIT).await;
    let reply = reply.context("`codex app-server` did not list its hooks")?;
    let listing = reply.pointer("/result/data/0").cloned();
    listing.with_context(|| format!("`codex app-server` answered {reply}"))
}
