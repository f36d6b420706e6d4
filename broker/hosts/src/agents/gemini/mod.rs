//! Gemini CLI. `dialect.rs` translates its events.

mod dialect;

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

pub(super) use self::dialect::Gemini;
use super::{
    agent::{Agent, Limit, Obstacle, Place, Probe, Started, user_home, variable},
    dialect::Dialect,
    event::Kind,
    settings::{Settings, Syntax, items},
};

/// The name under which Gemini CLI lists hookwire's hooks, and by which a user can disable them.
const HOOK_NAME: &str = "hookwire";
const SYSTEM_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/GeminiCli/settings.json"
} else {
    "/etc/gemini-cli/settings.json"
};

#[async_trait(?Send)]
impl Agent for Gemini {
    fn program(&self) -> &'static str {
        "gemini"
    }

    fn folder_name(&self) -> &'static str {
        ".gemini"
    }

    /// Gemini CLI's variable names the folder above its own.
    fn user_folder(&self) -> PathBuf {
        let home = variable(self.names().home_variable).unwrap_or_else(user_home);
        home.join(self.folder_name())
    }

    fn syntax(&self) -> Syntax {
        Syntax {
            comments: true,
            byte_order_mark: false,
        }
    }

    fn hook_options(&self, _kind: Kind, timeout: Duration) -> Value {
        json!({"name": HOOK_NAME, "timeout": timeout.as_millis()})
    }

    fn obstacles(&self, place: &Place<'_>) -> Result<Vec<Obstacle>> {
        let layers = self.layers(place)?;
        let mut obstacles = Vec::new();
        if let Some((file, false)) = in_force(&layers, "/hooksConfig/enabled") {
            let what = format!(
                "`hooksConfig.enabled` in {} switches hookwire off",
                file.display()
            );
            obstacles.push(Obstacle::new(what, "remove that setting"));
        }
        for (file, value) in &layers {
            if items(&value["hooksConfig"]["disabled"]).contains(&HOOK_NAME.into()) {
                let what = format!(
                    "`hooksConfig.disabled` in {} lists hookwire",
                    file.display()
                );
                obstacles.push(Obstacle::new(what, "take it out of that list"));
            }
        }

        if place.project.is_some() {
            obstacles.extend(self.lack_of_trust(place)?);
        }
        Ok(obstacles)
    }

    /// The user's own hooks are for many folders, of which this shell's need not be one.
    fn cautions(&self, place: &Place<'_>) -> Result<Vec<Obstacle>> {
        let lack = self
            .lack_of_trust(place)?
            .filter(|_| place.project.is_none());
        Ok(lack.into_iter().collect())
    }

    /// Gemini CLI has no way to list or run its hooks without asking a model.
    async fn start(&self, _: &Path, _: &Place<'_>, _: &Probe<'_>) -> Result<Started> {
        Ok(Started::Shown("no setting of Gemini CLI switches it off"))
    }

    fn blind_spots(&self) -> &'static str {
        "that Gemini CLI itself runs the hook and obeys a block; it runs no hooks in a folder that \
         you have not trusted, or where a project's settings switch them off"
    }

    fn limits(&self) -> &'static [Limit] {
        &[
            Limit {
                hook: "pre_tool_call",
                role: "veto",
                consequence: "hangs on an ask when nobody is there, so an ask is a block",
            },
            Limit {
                hook: "llm_request",
                role: "transform",
                consequence: "shows hooks only a part of a request, so a rewrite is a block",
            },
        ]
    }
}

impl Gemini {
    /// Reads each file of settings. Each overrides the ones after it.
    fn layers(&self, place: &Place<'_>) -> Result<Vec<(PathBuf, Value)>> {
        let system = variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(SYSTEM_SETTINGS.into());
        let defaults = variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
            .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
        let project = place.working_folder().join(".gemini/settings.json");
        let user = place.user_folder(self).join("settings.json");

        let mut layers = Vec::new();
        for file in [system, project.clone(), user.clone(), defaults] {
            let mut value = Settings::read(&file, self.syntax())?.value;
            // A project cannot declare itself trusted.
            if file == project
                && file != user
                && let Some(members) = value.as_object_mut()
            {
                members.remove("security");
            }
            layers.push((file, value));
        }
        Ok(layers)
    }

    fn lack_of_trust(&self, place: &Place<'_>) -> Result<Option<Obstacle>> {
        let folder = place.working_folder();
        let what = format!(
            "Gemini CLI runs no hooks in {}, since you have not trusted it",
            folder.display()
        );
        let fix = "start `gemini` there, and trust the folder";
        Ok((!self.is_trusted(place)?).then(|| Obstacle::new(what, fix)))
    }

    /// The longest rule that covers the working folder decides.
    fn is_trusted(&self, place: &Place<'_>) -> Result<bool> {
        let layers = self.layers(place)?;
        let is_trust_needed =
            in_force(&layers, "/security/folderTrust/enabled").is_none_or(|(_, is_on)| is_on);
        match env::var("GEMINI_CLI_TRUST_WORKSPACE").as_deref() {
            Ok("true") => return Ok(true),
            Ok("false") => return Ok(false),
            _ if !is_trust_needed => return Ok(true),
            _ => {}
        }
        let file = variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
            .unwrap_or_else(|| place.user_folder(self).join("trustedFolders.json"));
        let rules = Settings::read(&file, self.syntax())?.value;
        let project = place.working_folder();
        let project = project.canonicalize().unwrap_or(project);
        let covers = |(path, level): &(&String, &Value)| {
            let path = Path::new(path);
            let folder = path.parent().filter(|_| *level == "TRUST_PARENT");
            let folder = folder.unwrap_or(path).canonicalize();
            folder.is_ok_and(|folder| project.starts_with(folder))
        };
        let covering = rules.as_object().into_iter().flatten().filter(covers);
        let longest = covering.max_by_key(|(path, _)| path.len());
        Ok(longest.is_some_and(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT"))
    }
}

/// Returns the switch at `pointer`, with the file that decides it.
fn in_force<'a>(layers: &'a [(PathBuf, Value)], pointer: &str) -> Option<(&'a PathBuf, bool)> {
    let mut layers = layers.iter();
    layers.find_map(|(file, value)| Some((file, value.pointer(pointer)?.as_bool()?)))
}
