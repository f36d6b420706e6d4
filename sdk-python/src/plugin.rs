//! The server behind `hookwire.Plugin`. The SDK runs on a background thread, and each of its
//! handlers becomes a job that Python pulls and finishes.

use hookwire_sdk::{
    Plugin, ServeError,
    proto::v1::{Provisions, Registration},
};
use pyo3::{
    exceptions::{PyConnectionError, PyValueError},
    prelude::*,
};
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinHandle},
};

use crate::{
    job::{Job, JobSender, Work},
    runtime::Background,
};

/// What a waiting Python thread gets next.
enum Next {
    Job(Job),
    Ended(Result<Result<(), ServeError>, JoinError>),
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
    /// Starts serving. `decided` and `observed` are the hooks that have handlers. `registration`
    /// has the hooks that hosted code registered, and what else it registered that has no effect.
    /// `provisions` is the protocol's message of that name, as JSON text.
    #[new]
    fn new(
        decided: Vec<String>,
        observed: Vec<String>,
        hears_gaps: bool,
        max_concurrent_calls: u32,
        registration: Option<(Vec<String>, Vec<String>)>,
        provisions: Option<&[u8]>,
    ) -> PyResult<Self> {
        let (sender, jobs) = JobSender::channel();
        let mut plugin = Plugin::new().max_concurrent_calls(max_concurrent_calls);
        if let Some((hooks, ignored)) = registration {
            plugin = plugin.registration(Registration { hooks, ignored });
        }
        if let Some(provisions) = provisions {
            let provisions: Provisions = serde_json::from_slice(provisions).map_err(|error| {
                PyValueError::new_err(format!("a tool, command or skill is malformed: {error}"))
            })?;
            let sender = sender.clone();
            plugin = plugin.provide(provisions, move |event| {
                sender.clone().ask(Work::Invocation(Box::new(event)))
            });
        }
        for hook in decided {
            let sender = sender.clone();
            plugin = plugin.decide(&hook, move |event| {
                sender.clone().ask(Work::Call(Box::new(event)))
            });
        }
        for hook in observed {
            let sender = sender.clone();
            plugin = plugin.observe(&hook, move |event| {
                sender.clone().tell(Work::Observed(Box::new(event)))
            });
        }
        if hears_gaps {
            plugin = plugin.on_gap(move |gap| sender.clone().tell(Work::Gap(gap)));
        }

        // Signals are Python's business, so the SDK is never told to stop.
        let background = Background::start()?;
        let task = background
            .handle
            .spawn(plugin.serve(std::future::pending()));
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
