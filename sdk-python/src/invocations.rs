//! What the bridge needs for plugins' provisions: invocations, callbacks, and changes of the plan.

use std::{sync::Arc, thread};

use hookwire_sdk::{
    Answer, Gateway, Result,
    proto::{
        Cause,
        v1::{Completion, Event, Invocation},
    },
};
use pyo3::prelude::*;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::Connection,
    job::{Job, JobSender, KINDS, Work},
    runtime::{poll_attached, run_cancellable, unparker},
};

/// An invocation's result as JSON text, or else the reason code and the message of its failure.
pub(crate) type Outcome = (Vec<u8>, String, String);

/// Runs the provision of this kind and name, or only starts the plugin if the kind is none.
pub(crate) fn invoke(
    connection: &Arc<Connection>,
    (plugin, kind, name): (String, String, String),
    event: Event,
    is_cancelled: &Bound<'_, PyAny>,
) -> PyResult<Outcome> {
    let kind = KINDS.into_iter().find(|(known, _)| *known == kind);
    let invocation = kind.map(|(_, kind)| Invocation {
        kind: kind.into(),
        name,
    });
    let own = Arc::clone(connection);
    let invoking = async move { own.gateway.invoke(&plugin, invocation, event).await };
    let runtime = &connection.background.handle;
    let ask = || is_cancelled.call0()?.is_truthy();
    let completion = run_cancellable(is_cancelled.py(), runtime, invoking, ask)?;
    let completion = completion.unwrap_or_else(|| {
        Completion::failed(
            "cancelled",
            "The call was cancelled. Its work may have been done.",
        )
    });
    Ok((
        completion.value.into(),
        completion.failure,
        completion.message,
    ))
}

/// An endless iterator of a gateway's jobs: callbacks, their cancellations, and changes of the
/// plan. The thread that waits here does not notice signals.
#[pyclass(module = "hookwire._native")]
pub(crate) struct Listener {
    jobs: mpsc::Receiver<Job>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub(crate) fn start(connection: Arc<Connection>) -> Self {
        let (sender, jobs) = JobSender::channel();
        let runtime = connection.background.handle.clone();
        let task = runtime.spawn(async move {
            let serving = connection.gateway.serve_callbacks(|message| {
                let asking = sender.clone().ask(Work::Callback(Box::new(message)));
                async { to_completion(asking.await) }
            });
            tokio::select! {
                never = serving => match never {},
                () = announce_plans(&connection.gateway, &sender) => {}
            }
        });
        Self {
            jobs,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

#[pymethods]
impl Listener {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Job>> {
        poll_attached(py, self.jobs.recv(), &unparker(), thread::park)
    }
}

/// Returns once Python has stopped listening.
async fn announce_plans(gateway: &Gateway, jobs: &JobSender) {
    let mut plan = None;
    loop {
        plan = gateway.next_plan(plan.as_deref()).await;
        if jobs.clone().tell(Work::Plan).await.is_err() {
            return;
        }
    }
}

fn to_completion(answer: Result<Answer>) -> Completion {
    match answer.and_then(|answer| Ok(answer.value::<Box<RawValue>>()?)) {
        Ok(value) => Completion::of(value.unwrap_or_default().get().to_owned()),
        Err(error) => Completion::failed(Cause::Error.code(), error.to_string()),
    }
}
