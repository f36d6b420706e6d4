//! A coding agent's file of settings. All three hosts list their hooks in the same way:
//!
//! ```json
//! {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "…"}]}]}}
//! ```
//!
//! An item of an event's list is a *group*, and an item of a group's list is a *handler*.

mod edit;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub(super) use self::edit::{Step, Syntax};

use crate::files::read_text;

/// The text of a file of settings, and its value.
pub(super) struct Settings {
    pub(super) text: String,
    pub(super) value: Value,
    syntax: Syntax,
}

/// One hook in a file of settings.
pub(super) struct Handler<'a> {
    pub(super) event: &'a str,
    /// The positions of the group in the event's list, and of the handler in the group's.
    pub(super) position: (usize, usize),
    pub(super) group: &'a Value,
    pub(super) definition: &'a Value,
}

impl Handler<'_> {
    pub(super) fn command(&self) -> &str {
        self.definition["command"].as_str().unwrap_or_default()
    }
}

impl Settings {
    /// Reads the file at `path`. A missing or blank file has no settings.
    pub(super) fn read(path: &Path, syntax: Syntax) -> Result<Self> {
        let text = read_text(path)?.unwrap_or_default();
        Self::parse(text, syntax).with_context(|| format!("cannot use {}", path.display()))
    }

    pub(super) fn parse(text: String, syntax: Syntax) -> Result<Self> {
        let value = edit::value_of(&text, syntax)?;
        Ok(Self {
            text,
            value,
            syntax,
        })
    }

    /// Lists the hooks of every event.
    pub(super) fn handlers(&self) -> Vec<Handler<'_>> {
        let mut handlers = Vec::new();
        for (event, groups) in self.value["hooks"].as_object().into_iter().flatten() {
            for (group_index, group) in items(groups).iter().enumerate() {
                for (index, definition) in items(&group["hooks"]).iter().enumerate() {
                    handlers.push(Handler {
                        event,
                        position: (group_index, index),
                        group,
                        definition,
                    });
                }
            }
        }
        handlers
    }

    /// Adds a group with one handler, after the other groups of `event`.
    pub(super) fn add_handler(&mut self, event: &str, definition: Value) -> Result<()> {
        let group = json!({"hooks": [definition]});
        let (hooks, list) = (Step::Key("hooks"), Step::Key(event));
        let text = &self.text;
        let edited = match self.value.get("hooks") {
            None => edit::append(text, &[], Some("hooks"), &json!({event: [group]})),
            Some(events) => {
                ensure!(events.is_object(), "its `hooks` must be an object");
                match events.get(event) {
                    None => edit::append(text, &[hooks], Some(event), &json!([group])),
                    Some(groups) => {
                        ensure!(groups.is_array(), "its `hooks.{event}` must be a list");
                        edit::append(text, &[hooks, list], None, &group)
                    }
                }
            }
        };
        *self = Self::parse(edited?, self.syntax)?;
        Ok(())
    }

    /// Removes the member or item at `path`.
    pub(super) fn remove(&mut self, path: &[Step<'_>]) -> Result<()> {
        *self = Self::parse(edit::remove(&self.text, path)?, self.syntax)?;
        Ok(())
    }
}

/// Returns the items of a list, and none of any other value.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
