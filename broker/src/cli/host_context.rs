//! What the commands that work on a host share: the flag that names the host's executable, and the
//! [`Context`] through which the host reaches the broker.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use hookwire_home::Home;
use hookwire_hosts::{Broker, Context, Host, Names};
use hookwire_proto::v1::{Event, StatusResponse};

use super::client;
use crate::config;

#[derive(clap::Args, Default)]
pub(super) struct HostCommand {
    /// The `hermes` command, if it is not the one on PATH
    #[arg(long = "hermes", value_name = "PATH")]
    path: Option<PathBuf>,
}

/// Returns what a host needs in order to work with the broker of `home`.
pub(super) fn context<'a>(home: &'a Home, command: &'a HostCommand) -> Context<'a> {
    Context {
        home,
        loader: config::loader(),
        broker: Box::new(BrokerClient { home: home.clone() }),
        command: command.path.as_deref(),
        foreign_profiles: Vec::new(),
    }
}

/// Lists the host's profiles. The list is empty if the host has never run.
pub(super) fn profiles(host: &dyn Host) -> Result<Vec<String>> {
    let product = host.names().product;
    host.profiles()
        .with_context(|| format!("cannot list {product}'s profiles"))
}

/// Lists the host's profiles, and fails unless there is at least one.
pub(super) fn existing_profiles(host: &dyn Host) -> Result<Vec<String>> {
    let profiles = profiles(host)?;
    let Names {
        product,
        home_variable,
        ..
    } = host.names();
    ensure!(
        !profiles.is_empty(),
        "there is no {product} home at {}; run {product} once, or set {home_variable}",
        host.home().display()
    );
    Ok(profiles)
}

/// Asks the broker of one home on a host's behalf. Each call makes its own connection.
struct BrokerClient {
    home: Home,
}

#[async_trait(?Send)]
impl Broker for BrokerClient {
    async fn status(&self) -> Result<StatusResponse> {
        client::status(&self.home).await
    }

    async fn probe(&self, profiles: &[String], call_id: &str) -> Result<BTreeMap<String, String>> {
        let gateway = client::gateway(&self.home, "probe").await?;
        let mut messages = BTreeMap::new();
        for profile in profiles {
            let event = Event {
                call_id: call_id.to_owned(),
                ..Event::new("pre_tool_call", profile)
            };
            let decision = gateway.probe(&event).await;
            let message = decision.map_err(anyhow::Error::from_boxed)?.message;
            // Only the answer to a probe quotes the call's id. Any other block would prove nothing.
            ensure!(
                message.contains(call_id),
                "the broker is an older version, or our token lacks the profile `{profile}`"
            );
            messages.insert(profile.clone(), message);
        }
        Ok(messages)
    }
}
