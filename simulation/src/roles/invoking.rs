//! The host's side of invocations and callbacks: it uses a plugin's tool, and answers the plugin.

use std::{sync::Arc, time::Duration};

use hookwire_sdk::proto::v1::{
    self, Completion, Invocation, InvocationKind, ServeCallbacksResponse,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{GUARD, NOISY, STEADY, TIME_LIMIT, gateway::Host, rng};
use crate::history::{Fact, Task, record};

impl Host {
    /// Invokes the profile's tool again and again, and sometimes gives up on it.
    pub(super) async fn use_tool(self: Arc<Self>, profile: &str) {
        let mut rng = rng();
        let tasks = [Task::Answer, Task::Hang, Task::CallBack, Task::Loop];
        loop {
            sleep(Duration::from_millis(rng.u64(..8000))).await;
            let (id, task) = (self.new_id(), tasks[rng.usize(..tasks.len())]);
            let patience = match rng.u8(..4) {
                0 => Duration::from_millis(rng.u64(..500)),
                _ => 100 * TIME_LIMIT,
            };
            // An invocation that is given up has no end in the history.
            drop(timeout(patience, self.invoke(&id, profile, task, 0)).await);
        }
    }

    pub(super) async fn serve_callbacks(self: Arc<Self>) {
        match self
            .gateway
            .serve_callbacks(|message| self.handle_callback(message))
            .await {}
    }

    async fn handle_callback(&self, message: ServeCallbacksResponse) -> Completion {
        let callback = message.callback.unwrap_or_default();
        let v1::Event {
            id,
            profile,
            callback_depth,
            ..
        } = callback.event.unwrap_or_default();
        record(Fact::CalledBack {
            id: id.clone(),
            profile: profile.clone(),
        });
        if String::from_utf8_lossy(&callback.arguments).contains("Loop") {
            self.invoke(&self.new_id(), &profile, Task::Loop, callback_depth + 1)
                .await;
        }
        Completion::of(json!(id).to_string())
    }

    async fn invoke(&self, id: &str, profile: &str, task: Task, depth: u32) {
        let plugin = if profile == NOISY { GUARD } else { STEADY };
        let invocation = Invocation {
            kind: InvocationKind::Tool.into(),
            name: plugin.to_owned(),
        };
        let event = v1::Event {
            id: id.to_owned(),
            callback_depth: depth,
            payload: [("args".to_owned(), json!(task).to_string().into())].into(),
            ..v1::Event::new("", profile)
        };
        let (id, profile) = (id.to_owned(), profile.to_owned());
        record(Fact::Invoked {
            id: id.clone(),
            profile,
            depth,
            task,
        });
        let result = self
            .gateway
            .invoke(plugin, Some(invocation), event)
            .await
            .into_result();
        let result = result.map(|text| serde_json::from_slice(&text).unwrap_or_default());
        record(Fact::InvocationEnded { id, result });
    }
}
