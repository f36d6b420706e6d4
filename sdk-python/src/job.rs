//! Jobs: how the SDK's handlers hand their work to Python, and get its answer back.
//!
//! A handler queues a job and waits. If the handler is dropped first, because its call was
//! cancelled, Python gets a second job with the same id that says so.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use hookwire_sdk::{Answer, Event, Gap, Profile, Result, Retry};
use parking_lot::Mutex;
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyDict, PyString},
};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

/// Room for all that the SDK can have under way, and for a cancellation of each.
const QUEUED_JOBS: usize = 4096;

pub(crate) enum Work {
    /// An event for a deciding handler. A synthetic close of a tracked hook goes there too.
    Call(Box<Event>),
    Observed(Box<Event>),
    Gap(Gap),
    /// The earlier job with the same id is no longer wanted.
    Cancel,
}

/// One thing for Python to do.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Job {
    #[pyo3(get)]
    id: u64,
    work: Work,
    /// The way back to the waiting handler, until the job is finished.
    result_sender: Mutex<Option<oneshot::Sender<Result<Answer>>>>,
}

impl Job {
    fn settings(&self) -> PyResult<&Arc<Profile>> {
        match &self.work {
            Work::Call(event) | Work::Observed(event) => Ok(event.settings()),
            Work::Gap(gap) => Ok(gap.settings()),
            Work::Cancel => Err(PyValueError::new_err("a cancellation has no profile")),
        }
    }

    fn send_result(&self, result: Result<Answer>) {
        if let Some(sender) = self.result_sender.lock().take() {
            // The send fails if the call has been cancelled meanwhile.
            let _ = sender.send(result);
        }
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

    /// Whether a handler still waits for this job's result.
    #[getter]
    fn is_wanted(&self) -> bool {
        match &*self.result_sender.lock() {
            Some(sender) => !sender.is_closed(),
            None => false,
        }
    }

    /// Returns the keyword arguments for Python's `Event` or `Gap`.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let keywords = PyDict::new(py);
        keywords.set_item("profile", self.settings()?.name())?;
        match &self.work {
            Work::Call(event) | Work::Observed(event) => describe_event(event, &keywords)?,
            Work::Gap(gap) => {
                keywords.set_item("reason", &gap.reason)?;
                keywords.set_item("count", gap.count)?;
            }
            Work::Cancel => {}
        }
        Ok(keywords)
    }

    /// Returns the profile's `config` as JSON text, and the profile's data folder.
    fn profile_settings(&self) -> PyResult<(String, PathBuf)> {
        let settings = self.settings()?;
        let config: &RawValue = settings
            .config()
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((config.get().to_owned(), settings.data_dir().to_owned()))
    }

    fn report_problem(&self, problem: Option<&str>) -> PyResult<()> {
        self.settings()?.report_problem(problem);
        Ok(())
    }

    /// Answers the job. Any verdict other than "allow", "ask" and "block" fails it with `message`.
    fn finish(
        &self,
        verdict: &str,
        message: &Bound<'_, PyString>,
        value: Option<Vec<u8>>,
        context: Option<String>,
    ) {
        let message = message.to_string_lossy();
        let mut answer = match verdict {
            "allow" => Answer::allow(),
            "ask" => Answer::ask(message),
            "block" => Answer::block(message),
            _ => {
                self.send_result(Err(message.into()));
                return;
            }
        };
        if let Some(value) = value {
            answer = answer.with_json(value);
        }
        if let Some(context) = context {
            answer = answer.with_context(context);
        }
        self.send_result(Ok(answer));
    }

    /// Asks for the job's event to be sent again, at the earliest after `seconds`.
    fn retry(&self, message: &Bound<'_, PyString>, seconds: Option<f64>) {
        let mut retry = Retry::new(message.to_string_lossy());
        if let Some(seconds) = seconds {
            let delay = Duration::try_from_secs_f64(seconds.max(0.0));
            retry = retry.after(delay.unwrap_or(Duration::MAX));
        }
        self.send_result(Err(retry.into()));
    }
}

fn describe_event(event: &Event, keywords: &Bound<'_, PyDict>) -> PyResult<()> {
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
        keywords.set_item(name, text)?;
    }
    keywords.set_item("labels", source.labels)?;
    keywords.set_item("time", event.time_unix_nano as f64 / 1e9)?;
    keywords.set_item("synthetic", event.synthetic)?;
    keywords.set_item("late", event.late)?;
    keywords.set_item("omitted_fields", &event.omitted_fields)?;

    let verdict = event
        .decision
        .as_ref()
        .and_then(|decision| decision.verdict().name());
    keywords.set_item("verdict", verdict)?;

    // The fields go over as JSON text, which Python parses.
    let mut raw: BTreeMap<&str, &[u8]> = BTreeMap::new();
    for (name, text) in &event.payload {
        raw.insert(name, text);
    }
    keywords.set_item("raw", raw)
}

/// The handlers' end of the queue of jobs.
#[derive(Clone)]
pub(crate) struct JobSender(mpsc::Sender<Job>);

impl JobSender {
    /// Makes a queue, and returns both of its ends.
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Job>) {
        let (sender, receiver) = mpsc::channel(QUEUED_JOBS);
        (Self(sender), receiver)
    }

    /// Hands work to Python, and waits for the answer. If Python has gone without one, the result
    /// is a retry, since an error would consume an event that no handler has dealt with (promise
    /// P7).
    pub(crate) async fn ask(self, work: Work) -> Result<Answer> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (result_sender, result) = oneshot::channel();
        let job = Job {
            id,
            work,
            result_sender: Mutex::new(Some(result_sender)),
        };
        self.0
            .send(job)
            .await
            .map_err(|_| Retry::new("the plugin is exiting"))?;

        let mut cancellation = CancelOnDrop {
            jobs: self,
            id,
            is_finished: false,
        };
        let result = result.await;
        cancellation.is_finished = true;
        result.map_err(|_| Retry::new("its handler gave no answer"))?
    }

    /// Hands over work whose answer does not matter, and waits until Python has done it.
    pub(crate) async fn tell(self, work: Work) -> Result<()> {
        let _answer = self.ask(work).await?;
        Ok(())
    }
}

/// Tells Python that a job is cancelled, if the job's handler is dropped while it waits.
struct CancelOnDrop {
    jobs: JobSender,
    id: u64,
    is_finished: bool,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        let notice = Job {
            id: self.id,
            work: Work::Cancel,
            result_sender: Mutex::default(),
        };
        // If the notice is lost, Python's handler merely runs on to an answer that nobody reads.
        let _ = self.jobs.0.try_send(notice);
    }
}
