//! The server behind `hookwire.Plugin`. The SDK runs on a background thread, and each of its
//! handlers becomes a job that Python pulls and finishes.

use std::sync::Arc;

use hookwire_sdk::{
    Plugin, ServeError,
    proto::v1::{Provisions, Registration},
};
use pyo3::{
    exceptions::{PyConnectionError, PyValueError},
    prelude::*,
};
use serde::Deserialize;
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinHandle},
};
use tokio_util::sync::CancellationToken;

use crate::{
    job::{Job, JobSender, Work},
    runtime::Background,
};

/// What a waiting Python thread gets next.
enum Next {
    Job(Job),
    Ended(Result<Result<(), ServeError>, JoinError>),
}

/// A Python plugin, as far as the SDK needs to know it.
#[derive(Deserialize)]
struct Description {
    /// The hooks that have handlers.
    decided: Vec<String>,
    observed: Vec<String>,
    /// The other kinds of jobs that have handlers.
    notices: Vec<Notice>,
    max_concurrent_calls: u32,
    observe_profiles_concurrently: bool,
    /// The hooks that hosted code has registered, and what else it has registered to no effect.
    registration: Option<(Vec<String>, Vec<String>)>,
    provisions: Option<Provisions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Notice {
    Gap,
    Profile,
    ProfileRemoved,
    Drain,
}

impl Description {
    fn into_plugin(self, jobs: &JobSender) -> Plugin {
        let mut plugin = Plugin::new().max_concurrent_calls(self.max_concurrent_calls);
        if self.observe_profiles_concurrently {
            plugin = plugin.observe_profiles_concurrently();
        }
        if let Some((hooks, ignored)) = self.registration {
            plugin = plugin.registration(Registration { hooks, ignored });
        }
        if let Some(provisions) = self.provisions {
            let jobs = jobs.clone();
            plugin = plugin.provide(provisions, move |event| {
                jobs.clone().ask(Work::Invocation(Box::new(event)))
            });
        }
        for hook in self.decided {
            let jobs = jobs.clone();
            plugin = plugin.decide(&hook, move |event| {
                jobs.clone().ask(Work::Call(Box::new(event)))
            });
        }
        for hook in self.observed {
            let jobs = jobs.clone();
            plugin = plugin.observe(&hook, move |event| {
                jobs.clone().tell(Work::Observed(Box::new(event)))
            });
        }
        for notice in self.notices {
            let jobs = jobs.clone();
            plugin = match notice {
                Notice::Gap => plugin.on_gap(move |gap| jobs.clone().tell(Work::Gap(gap))),
                Notice::Drain => plugin.on_drain(move || jobs.clone().tell(Work::Drain)),
                Notice::Profile => plugin.on_profile(move |profile| {
                    jobs.tell_blocking(Work::Profile(Arc::clone(profile)));
                }),
                Notice::ProfileRemoved => plugin.on_profile_removed(move |profile| {
                    jobs.tell_blocking(Work::ProfileRemoved(Arc::clone(profile)));
                }),
            };
        }
        plugin
    }
}

/// Tells a server to stop. Signals are Python's business, and its handlers run while the server
/// itself is borrowed.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Stop(CancellationToken);

#[pymethods]
impl Stop {
    #[new]
    fn new() -> Self {
        Self(CancellationToken::new())
    }

    fn request(&self) {
        self.0.cancel();
    }

    #[getter]
    fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// A running plugin: an iterator of jobs, which ends when the broker has drained the plugin.
#[pyclass(module = "hookwire._native")]
pub(crate) struct Server {
    jobs: mpsc::Receiver<Job>,
    /// The task that serves the broker. `None` once its end has been reported.
    task: Option<JoinHandle<Result<(), ServeError>>>,
    background: Background,
}

#[pymethods]
impl Server {
    /// Starts serving what the JSON text `description` describes, until `stop` is requested.
    #[new]
    fn new(description: &[u8], stop: &Stop) -> PyResult<Self> {
        let description: Description = serde_json::from_slice(description).map_err(|error| {
            PyValueError::new_err(format!(
                "a hook, tool, command or skill is malformed: {error}"
            ))
        })?;
        let (sender, jobs) = JobSender::channel();
        let plugin = description.into_plugin(&sender);

        let background = Background::start()?;
        let task = background
            .handle
            .spawn(plugin.serve(stop.0.clone().cancelled_owned()));
        Ok(Self {
            jobs,
            task: Some(task),
            background,
        })
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Job>> {
        let Some(task) = &mut self.task else {
            return Ok(None);
        };
        let next = async {
            tokio::select! {
                Some(job) = self.jobs.recv() => Next::Job(job),
                ended = task => Next::Ended(ended),
            }
        };
        let ended = match self.background.wait(py, next)? {
            Next::Job(job) => return Ok(Some(job)),
            Next::Ended(ended) => ended,
        };

        // A task that has ended must not be polled again.
        self.task = None;
        match ended {
            Ok(Ok(())) => Ok(None),
            Ok(Err(error)) => Err(PyConnectionError::new_err(error.to_string())),
            Err(panic) => Err(PyConnectionError::new_err(panic.to_string())),
        }
    }
}
