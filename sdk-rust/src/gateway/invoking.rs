//! A gateway's invocations of plugins' tools and commands.
//!
//! Each invocation has a connection of its own, so that neither a decision nor another invocation
//! waits behind it. None is ever sent twice.

use std::{sync::Arc, time::Duration};

use hookwire_home::channel::root_cause;
use hookwire_proto::{
    Cause, NOT_GRANTED,
    v1::{
        Completion, Event, Invocation, InvokeRequest, Plan, Provider,
        invocation_service_client::InvocationServiceClient,
    },
    wire,
};
use prost::Message;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::Gateway;

/// How much longer than the plugin's time limit the broker may take to say that it has run out.
const BROKER_MARGIN: Duration = Duration::from_secs(2);

impl Gateway {
    /// The plugins that may provide tools, commands or skills to `profile`, according to the plan.
    pub fn providers(&self, profile: &str) -> Vec<Provider> {
        let plan = self.plan();
        let planned = plan.as_ref().and_then(|plan| plan.profile(profile));
        planned.map_or_else(Vec::new, |planned| planned.providers.clone())
    }

    /// Waits until the plan in use is another than `known`, and returns it.
    pub async fn next_plan(&self, known: Option<&Plan>) -> Option<Arc<Plan>> {
        let known = known.map(|plan| &plan.id);
        self.link
            .wait_until(|state| state.plan.as_ref().map(|plan| &plan.id) != known)
            .await;
        self.plan()
    }

    /// Runs one of `plugin`'s provisions, at most once and within its time limit. `event` has the
    /// profile, the ids and the input. Dropping the future cancels the work.
    ///
    /// Without an `invocation`, this waits for the plugin to start, and the result is whether the
    /// plugin has declared any provisions.
    pub async fn invoke(
        &self,
        plugin: &str,
        invocation: Option<Invocation>,
        mut event: Event,
    ) -> Completion {
        let mut providers = self.providers(&event.profile).into_iter();
        let Some(provider) = providers.find(|provider| provider.plugin == plugin) else {
            return Completion::not_provided(plugin, &event.profile);
        };
        self.stamp(&mut event);
        event.source = Some(self.source.clone());
        if event.encoded_len() > wire::MAX_EVENT_BYTES {
            let failure = Cause::Oversize.with("the input is over 32 MiB");
            return Completion::unanswered(plugin, &failure);
        }
        let request = InvokeRequest {
            plugin: plugin.to_owned(),
            invocation,
            event: Some(event),
        };

        let channel = match self.link.connection().dial().await {
            Ok(channel) => channel,
            Err(status) => {
                let failure = Cause::BrokerUnreachable.with(root_cause(&status));
                return Completion::unanswered(plugin, &failure);
            }
        };
        let mut client =
            InvocationServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        let limit = Duration::from_millis(provider.time_limit_ms.into()) + BROKER_MARGIN;
        match timeout(limit, client.invoke(request)).await {
            Ok(Ok(response)) => response.into_inner().completion.unwrap_or_default(),
            Ok(Err(status)) => of_status(plugin, &status),
            Err(_) => Completion::unanswered(plugin, &Cause::BrokerTimeout.into()),
        }
    }
}

fn of_status(plugin: &str, status: &Status) -> Completion {
    let cause = root_cause(status);
    if matches!(
        status.code(),
        Code::PermissionDenied | Code::Unauthenticated
    ) {
        let message = format!("hookwire's broker refused the call: {cause}. Nothing was run.");
        return Completion::failed(NOT_GRANTED, message);
    }
    let failure = Cause::Disconnected.with(format_args!("the broker was lost: {cause}"));
    Completion::unanswered(plugin, &failure)
}
