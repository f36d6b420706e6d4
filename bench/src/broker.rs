//! The real thing: the release broker, the SDK's gateway client, and a launched SDK guard.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use hookwire_sdk::{
    Answer, Gateway, Home, Plugin,
    proto::{Payload, v1},
};

use crate::{measure::VetoPath, party::Party};

const CONFIG: &str = "version: 1
plugins: {guard: {command: ['${BENCH}', guard], hooks: {pre_tool_call: {role: veto}}}}
profiles: {work: {plugins: [guard]}}";

/// Like the raw guard, it receives the whole call and does not parse it.
pub(crate) fn guard() -> Plugin {
    Plugin::new().decide("pre_tool_call", |_| async { Ok(Answer::allow()) })
}

pub(crate) struct Hookwire {
    gateway: Gateway,
    envelope: v1::Event,
    payload: Payload,
    _broker: Party,
}

impl VetoPath for Hookwire {
    async fn start(folder: &Path, args: &str) -> Result<Self> {
        let (home, me) = (Home::at(folder)?, env::current_exe()?);
        fs::write(home.config_file(), CONFIG)?;
        let mut serve = Command::new(me.with_file_name("hookwire"));
        serve.arg("serve").env("HOOKWIRE_HOME", folder).env("HOOKWIRE_LOG", "error").env("BENCH", me);
        let broker = Party::listening(&mut serve, &home.socket("admin")).await?;

        let ids = [
            ("tool_name", "terminal"),
            ("session_id", "20261225_090403_9ea0ab"),
            ("tool_call_id", "call_3cbf9a7cd0cd"),
        ];
        let mut payload: Payload = ids.map(|(name, id)| (name.to_owned(), format!("\"{id}\"").into())).into();
        payload.insert("args".to_owned(), args.to_owned().into());
        let mut envelope = v1::Event::new("pre_tool_call", "work");
        envelope.take_ids_from(&payload);
        Ok(Self { gateway: Gateway::builder(home).connect().await, envelope, payload, _broker: broker })
    }

    async fn round_trip(&mut self) -> Result<()> {
        let decision = self.gateway.fire(self.envelope.clone(), &self.payload).await;
        let was_allowed_by_the_guard = matches!(&decision.steps[..], [step] if step.verdict() == v1::Verdict::Allow);
        ensure!(was_allowed_by_the_guard, "the guard did not answer: {decision:?}");
        Ok(())
    }
}
