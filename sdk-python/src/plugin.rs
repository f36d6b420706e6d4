//! The plugin runtime. The SDK's handlers become jobs, which Python pulls and finishes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use hookwire_sdk::{
    Answer, Event, Gap, Plugin, Profile, Result, ServeError, proto::v1::Registration,
};
use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyConnectionError, PyValueError},
    prelude::*,
    types::PyDict,
};
use tokio::sync::{mpsc, oneshot};

use crate::runtime::Background;

/// Room for all that the SDK can have under way, and a cancellation of each.
const QUEUED_JOBS: usize = 4096;

enum Work {
    /// For a deciding handler. A synthetic close of a tracked hook goes there too.
    Call(Box<Event>),
    Observed(Box<Event>),
    Gap(Gap),
    /// The job with this id is no longer wanted.
    Cancel,
}

/// One thing for Python to do.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Job {
    #[pyo3(get)]
    id: u64,
    work: Work,
    finished: Mutex<Option<oneshot::Sender<Result<Answer>>>>,
}

impl Job {
    fn settings(&self) -> PyResult<&Arc<Profile>> {
        match &self.work {
            Work::Call(event) | Work::Observed(event) => Ok(event.settings()),
            Work::Gap(gap) => Ok(gap.settings()),
            Work::Cancel => Err(PyValueError::new_err("a cancellation has no profile")),
        }
    }

    fn send(&self, result: Result<Answer>) {
        // Nobody listens if the call was cancelled meanwhile.
        drop(
            self.finished
                .lock()
                .take()
                .map(|finished| finished.send(result)),
        );
    }
}

#[pymethods]
impl Job {
    #[getter]
    fn kind(&self) -> &str {
        match &self.work {
            Work::Call(_) => "call",
            Work::Observed(_) => "observed",
            Work::Gap(_) => "gap",
            Work::Cancel => "cancel",
        }
    }

    #[getter]
    fn is_wanted(&self) -> bool {
        self.finished
            .lock()
            .as_ref()
            .is_some_and(|finished| !finished.is_closed())
    }

    /// The keyword arguments of Python's `Event` or `Gap`.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let described = PyDict::new(py);
        described.set_item("profile", self.settings()?.name())?;
        if let Work::Gap(gap) = &self.work {
            described.set_item("reason", &gap.reason)?;
            described.set_item("count", gap.count)?;
        }
        let (Work::Call(event) | Work::Observed(event)) = &self.work else {
            return Ok(described);
        };
        let source = event.source.clone().unwrap_or_default();
        for (name, text) in [
            ("id", &event.id),
            ("hook", &event.hook),
            ("session_id", &event.session_id),
            ("turn_id", &event.turn_id),
            ("call_id", &event.call_id),
            ("parent_session_id", &event.parent_session_id),
            ("tool", &event.tool),
            ("close_reason", &event.close_reason),
            ("cwd", &source.cwd),
        ] {
            described.set_item(name, text)?;
        }
        described.set_item("labels", source.labels)?;
        described.set_item("time", event.time_unix_nano as f64 / 1e9)?;
        described.set_item("synthetic", event.synthetic)?;
        described.set_item("late", event.late)?;
        described.set_item("omitted_fields", &event.omitted_fields)?;
        described.set_item(
            "verdict",
            event
                .decision
                .as_ref()
                .and_then(|decision| decision.verdict().name()),
        )?;
        described.set_item(
            "raw",
            event
                .payload
                .iter()
                .map(|(name, text)| (name, &text[..]))
                .collect::<BTreeMap<_, _>>(),
        )?;
        Ok(described)
    }

    /// The profile's `config` as JSON text, and its data folder.
    fn profile_settings(&self) -> PyResult<(String, std::path::PathBuf)> {
        let config: &serde_json::value::RawValue = self
            .settings()?
            .config()
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((
            config.get().to_owned(),
            self.settings()?.data_dir().to_owned(),
        ))
    }

    fn report_problem(&self, problem: Option<&str>) -> PyResult<()> {
        self.settings()
            .map(|settings| settings.report_problem(problem))
    }

    fn finish(
        &self,
        verdict: &str,
        message: &Bound<'_, pyo3::types::PyString>,
        value: Option<Vec<u8>>,
        context: Option<String>,
    ) {
        let message = message.to_string_lossy();
        let mut answer = match verdict {
            "allow" => Answer::allow(),
            "ask" => Answer::ask(message),
            "block" => Answer::block(message),
            _ => return self.send(Err(message.into())),
        };
        if let Some(value) = value {
            answer = answer.with_json(value);
        }
        self.send(Ok(context.into_iter().fold(answer, Answer::with_context)));
    }
}

/// Hands work to Python.
#[derive(Clone)]
struct Jobs(mpsc::Sender<Job>);

impl Jobs {
    async fn run(self, work: Work) -> Result<Answer> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, (finished, result)) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.0
            .send(Job {
                id,
                work,
                finished: Mutex::new(Some(finished)),
            })
            .await
            .map_err(|_| "the plugin is exiting")?;
        let mut cancel = CancelOnDrop(Some((self, id)));
        let result = result.await;
        cancel.0 = None;
        result.map_err(|_| "its handler gave no answer")?
    }
}

struct CancelOnDrop(Option<(Jobs, u64)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((jobs, id)) = self.0.take() {
            // Without the notice a handler only runs on to an answer that nobody reads.
            drop(jobs.0.try_send(Job {
                id,
                work: Work::Cancel,
                finished: Mutex::default(),
            }));
        }
    }
}

type Served = tokio::task::JoinHandle<Result<(), ServeError>>;

/// A running plugin: an iterator of jobs, which ends when the broker has drained it.
#[pyclass(module = "hookwire._native")]
pub(crate) struct Server {
    jobs: mpsc::Receiver<Job>,
    served: Option<Served>,
    background: Background,
}

#[pymethods]
impl Server {
    #[new]
    fn new(
        decided: Vec<String>,
        observed: Vec<String>,
        hears_gaps: bool,
        max_concurrent_calls: u32,
        registration: Option<(Vec<String>, Vec<String>)>,
    ) -> PyResult<Self> {
        let (sender, jobs) = mpsc::channel(QUEUED_JOBS);
        let sender = Jobs(sender);
        let mut plugin = Plugin::new().max_concurrent_calls(max_concurrent_calls);
        if let Some((hooks, ignored)) = registration {
            plugin = plugin.registration(Registration { hooks, ignored });
        }
        for hook in decided {
            let jobs = sender.clone();
            plugin = plugin.decide(&hook, move |event| {
                jobs.clone().run(Work::Call(Box::new(event)))
            });
        }
        let acknowledge = async |jobs: Jobs, work| jobs.run(work).await.map(drop);
        for hook in observed {
            let jobs = sender.clone();
            plugin = plugin.observe(&hook, move |event| {
                acknowledge(jobs.clone(), Work::Observed(Box::new(event)))
            });
        }
        if hears_gaps {
            plugin = plugin.on_gap(move |gap| acknowledge(sender.clone(), Work::Gap(gap)));
        }
        let background = Background::start()?;
        let served = Some(
            background
                .handle
                .spawn(plugin.serve(std::future::pending())),
        );
        Ok(Self {
            jobs,
            served,
            background,
        })
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Job>> {
        let Some(served) = &mut self.served else {
            return Ok(None);
        };
        let next = async {
            tokio::select! { Some(job) = self.jobs.recv() => Ok(job), ended = served => Err(ended) }
        };
        let ended = match self.background.wait(py, next)? {
            Ok(job) => return Ok(Some(job)),
            Err(ended) => ended
                .map_err(|error| error.to_string())
                .and_then(|it| it.map_err(|error| error.to_string())),
        };
        self.served = None;
        ended.map(|()| None).map_err(PyConnectionError::new_err)
    }
}
