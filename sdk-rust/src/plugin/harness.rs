//! Unit tests for a plugin, with no broker. Answers are judged by the same code as in the broker.

use std::{future::ready, path::PathBuf, sync::Arc};

use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    names, v1,
};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Answer, Event, Gap, Plugin, Profile, boxed_handler, event::Reports, hold::Handled,
    host::Caller, item::Item,
};
use crate::{error::Result, event_file};

/// Calls a plugin's handlers as a broker would, and holds their answers to the broker's rules.
///
/// ```
/// use hookwire_sdk::{Answer, Harness, Plugin};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> hookwire_sdk::Result<()> {
/// let plugin = Plugin::new().decide("*", |_| async { Ok(Answer::block("No.")) });
/// let harness = Harness::new(plugin);
///
/// let payload = json!({"tool_name": "terminal", "args": {}});
/// let answer = harness.decide("pre_tool_call", payload).await?;
/// assert_eq!(answer, Answer::block("No."));
///
/// // Nobody may block here, so the broker would count that answer as a failure.
/// let payload = json!({"response_text": "Hi"});
/// assert!(harness.decide("transform_llm_output", payload).await.is_err());
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Harness {
    plugin: Plugin,
    profile: String,
    settings: v1::ProfileSettings,
    reports: Reports,
}

impl Harness {
    /// Tests `plugin` in the profile `default`, with an empty `config`.
    pub fn new(plugin: Plugin) -> Self {
        Self {
            plugin,
            profile: "default".to_owned(),
            settings: Default::default(),
            reports: Reports::default(),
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

    /// Stands in for the host. `answer` gets each callback's kind and arguments.
    pub fn host(
        mut self,
        answer: impl Fn(&str, Value) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let complete = move |callback: v1::Callback| {
            let arguments = serde_json::from_slice(&callback.arguments)?;
            Ok(answer(&callback.kind, arguments)?.to_string().into())
        };
        let handler = boxed_handler(move |callback| ready(complete(callback)));
        self.plugin.caller = Caller(Some(handler));
        self
    }

    /// Runs one of the plugin's tools or commands, and returns its result. `payload` has `args`
    /// for a tool, `text` for a command, and `argv` for a subcommand.
    pub async fn invoke(
        &self,
        kind: v1::InvocationKind,
        name: &str,
        payload: impl ToString,
    ) -> Result<Value> {
        let call = v1::Call {
            time_left_ms: 1000,
            invocation: Some(Box::new(v1::Invocation {
                kind: kind.into(),
                name: name.to_owned(),
            })),
            ..v1::Call::default()
        };
        let event = self.event("", &payload.to_string(), Some(call))?;
        let answer = self.plugin.handle_call(event).await?;
        Ok(answer.value()?.unwrap_or_default())
    }

    /// Makes a call with every power that `hook` has. An error is what the broker would count as a
    /// failure. `payload` is a `json!` object, or JSON text.
    pub async fn decide(&self, hook: &str, payload: impl ToString) -> Result<Answer> {
        let definition = catalogue_entry(hook)?;
        let powers = v1::Call {
            time_left_ms: 1000,
            ..definition.powers(true, true)
        };
        let event = self.event(hook, &payload.to_string(), Some(powers.clone()))?;
        let current = event.payload.get(&definition.field).cloned();

        let answer = self.plugin.handle_call(event).await?;
        match answer.0.judge(definition, &powers, current.as_deref()) {
            Ok(_) => Ok(answer),
            Err(failure) => Err(failure.detail.into()),
        }
    }

    /// Delivers an observed event, and returns what the handler returns. If the handler asks for a
    /// retry, the error downcasts to [`Retry`](super::Retry).
    pub async fn observe(&self, hook: &str, payload: impl ToString) -> Result<()> {
        // A misspelt hook must fail the test, even though no handler would see it.
        catalogue_entry(hook)?;
        let event = self.event(hook, &payload.to_string(), None)?;
        self.plugin.handle_observed(event).await
    }

    /// Delivers an observed event, and waits until its last [`Hold`](super::Hold) is gone. The
    /// result is what the broker would be told.
    pub async fn observe_held(&self, hook: &str, payload: impl ToString) -> Result<()> {
        catalogue_entry(hook)?;
        let event = self.event(hook, &payload.to_string(), None)?;
        let settlement = match Item::Event(event).handle(&self.plugin).await {
            Handled::Settled(settlement) => settlement,
            Handled::Held(acknowledgement) => {
                let (sender, released) = oneshot::channel();
                acknowledgement.on_release(|settlement| {
                    // The send fails if the test has stopped waiting.
                    let _ = sender.send(settlement);
                });
                released.await?
            }
        };
        settlement.into_result()
    }

    /// Tells the plugin of its profile, as a broker does first.
    pub fn welcome(&self) {
        self.plugin.handle_profile(&self.settings());
    }

    /// Delivers a gap. A retry shows as it does in [`observe`](Self::observe).
    pub async fn gap(&self, reason: &str, count: Option<u64>) -> Result<()> {
        let wire = v1::Gap {
            profile: self.profile.clone(),
            reason: reason.to_owned(),
            count,
            ..v1::Gap::default()
        };
        let settings = self.settings();
        self.plugin.handle_gap(Gap { wire, settings }).await
    }

    /// The problem that the plugin is reporting, if any.
    pub fn problem(&self) -> Option<String> {
        Some(self.health().problem).filter(|problem| !problem.is_empty())
    }

    /// The warning that the plugin is reporting, if any.
    pub fn warning(&self) -> Option<String> {
        Some(self.health().warning).filter(|warning| !warning.is_empty())
    }

    fn health(&self) -> v1::Health {
        let reports = self.reports.borrow();
        reports.get(&self.profile).cloned().unwrap_or_default()
    }

    fn settings(&self) -> Arc<Profile> {
        Profile::new(
            self.profile.clone(),
            self.settings.clone(),
            &self.reports,
            &self.plugin.caller,
        )
    }

    fn event(&self, hook: &str, payload: &str, call: Option<v1::Call>) -> Result<Event> {
        let mut wire = v1::Event::new(hook, &self.profile);
        wire.payload = event_file::read_payload(payload.as_bytes())
            .map_err(|why| format!("the payload {why}"))?;
        wire.take_own_ids();
        Ok(Event::new((&wire).into(), call, self.settings()))
    }
}

fn catalogue_entry(hook: &str) -> Result<&'static Hook> {
    let hooks = &Catalogue::bundled().hooks;
    match hooks.get(hook) {
        Some(definition) => Ok(definition),
        None => Err(names::unknown("hook", hook, hooks.keys().map(String::as_str)).into()),
    }
}
