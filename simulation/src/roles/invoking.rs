//! Both sides of invocations and callbacks: a plugin's tool, and the host that uses it.

use std::{sync::Arc, time::Duration};

use hookwire_sdk::{
    Event, Plugin,
    proto::v1::{self, Completion, Invocation, InvocationKind, ServeCallbacksResponse},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{GUARD, NOISY, STEADY, TIME_LIMIT, gateway::Host, plugin::receive, rng};
use crate::history::{Fact, Task, record};

/// Gives a plugin a tool of its own name, whose result is the invocation's id.
pub(super) fn providing(plugin: Plugin, name: &'static str) -> Plugin {
    plugin.tool(name, "", json!({}), move |event: Event| async move {
        receive(name, &event).await?;
        let task: Task = event.field("args")?.ok_or("there is no task")?;
        if task == Task::Hang {
            sleep(2 * TIME_LIMIT).await;
        }
        let id = event.id.clone();
        record(Fact::Worked { id: id.clone() });
        match task {
            Task::Answer | Task::Hang => Ok(id),
            Task::CallBack | Task::Loop => event.host().dispatch_tool(name, &task).await,
        }
    })
}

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
