//! Jobs: how the SDK's handlers hand their work to Python, and get its answer back.
//!
//! A handler queues a job and waits. If the handler is dropped first, because its call was
//! cancelled, Python gets a second job with the same id that says so.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use hookwire_sdk::{
    Answer, Event, Gap, Profile, Result, Retry,
    proto::v1::{InvocationKind, ServeCallbacksResponse},
};
use parking_lot::Mutex;
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyDict, PyString},
};
use serde_json::value::RawValue;
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
};

use crate::{
    answer::{self, Acknowledgement},
    envelope::{describe_call, describe_callback, describe_event},
    runtime::run_cancellable,
};

/// Room for all that the SDK can have under way, and for a cancellation of each.
const QUEUED_JOBS: usize = 6144;

/// Python's name for each kind of invocation.
pub(crate) const KINDS: [(&str, InvocationKind); 4] = [
    ("tool", InvocationKind::Tool),
    ("command", InvocationKind::Command),
    ("subcommand", InvocationKind::Subcommand),
    ("availability", InvocationKind::Availability),
];

pub(crate) enum Work {
    /// An event for a deciding handler. A synthetic close of a tracked hook goes there too.
    Call(Box<Event>),
    Observed(Box<Event>),
    Gap(Gap),
    Invocation(Box<Event>),
    Profile(Arc<Profile>),
    ProfileRemoved(Arc<Profile>),
    Drain,
    /// For a gateway: a plugin's callback.
    Callback(Box<ServeCallbacksResponse>),
    /// For a gateway: the plan has changed.
    Plan,
    /// The earlier job with the same id is no longer wanted.
    Cancel,
}

/// One thing for Python to do.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Job {
    #[pyo3(get)]
    id: u64,
    work: Work,
    /// Where the job's own callbacks run.
    runtime: runtime::Handle,
    /// The way back to the waiting handler, until the job is finished.
    result_sender: Mutex<Option<oneshot::Sender<Result<Answer>>>>,
}

impl Job {
    fn settings(&self) -> PyResult<&Arc<Profile>> {
        match &self.work {
            Work::Gap(gap) => Ok(gap.settings()),
            Work::Profile(profile) | Work::ProfileRemoved(profile) => Ok(profile),
            _ => Ok(self.event()?.settings()),
        }
    }

    fn event(&self) -> PyResult<&Event> {
        match &self.work {
            Work::Call(event) | Work::Observed(event) | Work::Invocation(event) => Ok(event),
            _ => Err(PyValueError::new_err("this kind of job has no event")),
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
            Work::Invocation(_) => "invocation",
            Work::Profile(_) => "profile",
            Work::ProfileRemoved(_) => "profile_removed",
            Work::Drain => "drain",
            Work::Callback(_) => "callback",
            Work::Plan => "plan",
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

    /// Whether the job's handler has stopped waiting, before the job was finished.
    #[getter]
    fn is_cancelled(&self) -> bool {
        let sender = self.result_sender.lock();
        sender.as_ref().is_some_and(oneshot::Sender::is_closed)
    }

    /// Returns the kind and the name of what an invocation is to run.
    fn invocation(&self) -> PyResult<(&str, &str)> {
        let invocation = self
            .event()?
            .call()
            .and_then(|call| call.invocation.as_ref());
        let invocation = invocation.ok_or_else(|| PyValueError::new_err("not an invocation"))?;
        let kind = KINDS.iter().find(|(_, kind)| *kind == invocation.kind());
        Ok((kind.map_or("", |(name, _)| name), &invocation.name))
    }

    /// Makes a callback about the job's event. Returns the result's JSON text, or else a message.
    fn call_back(
        &self,
        py: Python<'_>,
        kind: &str,
        arguments: Vec<u8>,
    ) -> PyResult<(Option<Vec<u8>>, String)> {
        let callback = self.event()?.host().call_with_json(kind, arguments);
        let is_cancelled = || Ok(self.is_cancelled());
        Ok(
            match run_cancellable(py, &self.runtime, callback, is_cancelled)? {
                Some(Ok(value)) => (Some(value.into()), String::new()),
                Some(Err(error)) => (None, error.to_string()),
                None => (
                    None,
                    "The call that made this callback was cancelled.".to_owned(),
                ),
            },
        )
    }

    /// Returns the keyword arguments for Python's `Event`, `Gap` or `Profile`, or for the bridge's
    /// `Callback`.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        if let Work::Callback(message) = &self.work {
            return describe_callback(py, message);
        }
        if let Ok(event) = self.event() {
            return describe_event(py, event);
        }
        let keywords = PyDict::new(py);
        keywords.set_item("profile", self.settings()?.name())?;
        if let Work::Gap(gap) = &self.work {
            keywords.set_item("reason", &gap.reason)?;
            keywords.set_item("count", gap.count)?;
        }
        Ok(keywords)
    }

    /// Returns the keyword arguments for Python's `Call`, if a host waits for the answer.
    fn describe_call<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let call = self.event()?.call();
        call.map(|call| describe_call(py, call)).transpose()
    }

    /// Keeps the job's observed event unacknowledged after the job is finished.
    fn hold(&self, until_later_event: bool) -> PyResult<Acknowledgement> {
        let mut hold = self.event()?.hold();
        if until_later_event {
            hold = hold.until_later_event();
        }
        Ok(Acknowledgement::new(hold))
    }

    /// Returns the profile's `config` as JSON text, and the profile's data folder if it has one.
    fn profile_settings(&self) -> PyResult<(String, Option<PathBuf>)> {
        let settings = self.settings()?;
        let config: &RawValue = settings
            .config()
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((
            config.get().to_owned(),
            settings.try_data_dir().ok().map(Path::to_owned),
        ))
    }

    fn report_problem(&self, problem: Option<&str>) -> PyResult<()> {
        self.settings()?.report_problem(problem);
        Ok(())
    }

    fn report_warning(&self, warning: Option<&str>) -> PyResult<()> {
        self.settings()?.report_warning(warning);
        Ok(())
    }

    fn report_busy(&self, is_busy: bool) -> PyResult<()> {
        self.settings()?.report_busy(is_busy);
        Ok(())
    }

    /// Answers the job. Any verdict other than "allow", "ask" and "block" fails it with `message`.
    #[pyo3(signature = (verdict, message, value, context, grounds=None))]
    fn finish(
        &self,
        verdict: &str,
        message: &Bound<'_, PyString>,
        value: Option<Vec<u8>>,
        context: Vec<String>,
        grounds: Option<&[u8]>,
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
        answer = answer.with_contexts(context);
        self.send_result(match grounds {
            Some(grounds) => answer::with_grounds(answer, grounds).map_err(Into::into),
            None => Ok(answer),
        });
    }

    /// Asks for the job's event to be sent again, at the earliest after `seconds`.
    fn retry(&self, message: &Bound<'_, PyString>, seconds: Option<f64>) {
        self.send_result(Err(answer::retry(message, seconds).into()));
    }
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
            runtime: runtime::Handle::current(),
            result_sender: Mutex::new(Some(result_sender)),
        };
        self.0
            .send(job)
            .await
            .map_err(|_| Retry::new("the plugin is exiting"))?;

        let mut cancellation = CancelOnDrop {
            jobs: self,
            id,
            runtime: runtime::Handle::current(),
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

    /// Does what [`Self::tell`] does, for a handler that is not async. Python logs any failure.
    pub(crate) fn tell_blocking(&self, work: Work) {
        // A runtime cannot be entered a second time on the thread that is driving it.
        let runtime = runtime::Handle::current();
        thread::scope(|scope| {
            scope.spawn(|| drop(runtime.block_on(self.clone().tell(work))));
        });
    }
}

/// Tells Python that a job is cancelled, if the job's handler is dropped while it waits.
struct CancelOnDrop {
    jobs: JobSender,
    id: u64,
    runtime: runtime::Handle,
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
            runtime: self.runtime.clone(),
            result_sender: Mutex::default(),
        };
        // If the notice is lost, Python's handler merely runs on to an answer that nobody reads.
        let _ = self.jobs.0.try_send(notice);
    }
}
