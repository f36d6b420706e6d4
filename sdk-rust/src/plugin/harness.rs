//! Unit tests for a plugin, with no broker.

use std::{path::PathBuf, sync::Arc};

use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    names, v1,
};
use serde_json::Value;

use super::{Answer, Event, Gap, Plugin, Profile, event::Problems};
use crate::{Result, event_file};

/// Calls a plugin's handlers as a broker would, and holds their answers to the broker's rules.
///
/// ```
/// use hookwire_sdk::{Answer, Harness, Plugin};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> hookwire_sdk::Result<()> {
/// let harness = Harness::new(Plugin::new().decide("*", |_| async { Ok(Answer::block("No.")) }));
///
/// let answer = harness.decide("pre_tool_call", json!({"tool_name": "terminal", "args": {}})).await?;
/// assert_eq!(answer, Answer::block("No."));
///
/// // Nobody may block here, so the broker would count that answer as a failure.
/// assert!(harness.decide("transform_llm_output", json!({"response_text": "Hi"})).await.is_err());
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Harness {
    plugin: Plugin,
    profile: String,
    settings: v1::ProfileSettings,
    problems: Problems,
}

impl Harness {
    /// Tests `plugin` in the profile `default`, with an empty `config`.
    pub fn new(plugin: Plugin) -> Self {
        Self {
            plugin,
            profile: "default".to_owned(),
            settings: Default::default(),
            problems: Problems::default(),
        }
    }

    /// Sends events in another profile.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = name.into();
        self
    }

    /// Gives the plugin this `config`.
    pub fn config(mut self, config: Value) -> Self {
        self.settings.config = config.to_string().into();
        self
    }

    /// Gives the plugin this data folder.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.data_dir = folder.into().display().to_string();
        self
    }

    /// Makes a call with every power that `hook` has. An error is what the broker would count as a failure.
    /// `payload` is a `json!` object, or JSON text.
    pub async fn decide(&self, hook: &str, payload: impl ToString) -> Result<Answer> {
        let (traits, event) = self.event(hook, &payload.to_string())?;
        let powers = v1::Call {
            time_left_ms: 1000,
            ..traits.powers(true, true)
        };
        let current = event.payload.get(&traits.field).cloned();
        let answer = self
            .plugin
            .handle_call(Event {
                call: Some(powers.clone()),
                ..event
            })
            .await?;
        answer
            .0
            .judge(traits, &powers, current.as_deref())
            .map_err(|failure| failure.detail)?;
        Ok(answer)
    }

    /// Delivers an observed event.
    pub async fn observe(&self, hook: &str, payload: impl ToString) -> Result<()> {
        self.plugin
            .handle_observed(self.event(hook, &payload.to_string())?.1)
            .await
    }

    /// Tells the plugin of its profile, as a broker does first.
    pub fn welcome(&self) {
        self.plugin
            .welcome
            .iter()
            .for_each(|welcome| welcome(&self.settings()));
    }

    /// Delivers a gap.
    pub async fn gap(&self, reason: &str, count: Option<u64>) -> Result<()> {
        let wire = v1::Gap {
            profile: self.profile.clone(),
            reason: reason.to_owned(),
            count,
            ..v1::Gap::default()
        };
        self.plugin
            .handle_gap(Gap {
                wire,
                settings: self.settings(),
            })
            .await
    }

    /// The problem that the plugin is reporting, if any.
    pub fn problem(&self) -> Option<String> {
        self.problems
            .borrow()
            .get(&self.profile)
            .filter(|problem| !problem.is_empty())
            .cloned()
    }

    fn settings(&self) -> Arc<Profile> {
        Profile::new(
            self.profile.clone(),
            self.settings.clone(),
            self.problems.clone(),
        )
    }

    fn event(&self, hook: &str, payload: &str) -> Result<(&'static Hook, Event)> {
        let hooks = &Catalogue::bundled().hooks;
        let traits = hooks
            .get(hook)
            .ok_or_else(|| names::unknown("hook", hook, hooks.keys().map(String::as_str)))?;
        let payload = event_file::read_payload(payload.as_bytes())
            .map_err(|why| format!("the payload {why}"))?;
        let mut wire = v1::Event::new(hook, &self.profile);
        wire.take_ids_from(&payload);
        Ok((
            traits,
            Event {
                wire: v1::Event { payload, ..wire },
                call: None,
                acknowledgement: Default::default(),
                settings: self.settings(),
            },
        ))
    }
}
