//! The gateway client, safe across `fork`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use hookwire_sdk::{Gateway, Home, proto::v1};
use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyConnectionError, PyRuntimeError, PyValueError},
    prelude::*,
    types::{PyDict, PyString},
};

use crate::{encode::Arguments, runtime::Background};

/// An event's hook, profile, session, turn, call, parent session and tool.
type Envelope<'py> = [Bound<'py, PyString>; 7];

fn event(envelope: Envelope<'_>) -> v1::Event {
    let [
        hook,
        profile,
        session_id,
        turn_id,
        call_id,
        parent_session_id,
        tool,
    ] = envelope.map(|id| id.to_string_lossy().into_owned());
    v1::Event {
        session_id,
        turn_id,
        call_id,
        parent_session_id,
        tool,
        ..v1::Event::new(hook, profile)
    }
}

/// One process's connection.
struct Connected {
    pid: u32,
    gateway: Gateway,
    background: Background,
}

/// What `hookwire.Gateway` wraps.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Client {
    home: Home,
    labels: BTreeMap<String, String>,
    /// Locked only with the GIL held, so never at a fork.
    connected: Mutex<Option<Arc<Connected>>>,
}

impl Client {
    /// This process's connection, if it has made one.
    fn current(&self) -> Option<Arc<Connected>> {
        let mut connected = self.connected.lock();
        // After a fork the runtime's thread is gone and its sockets are the parent's. `OPEN` keeps it from being dropped.
        connected.take_if(|connected| connected.pid != std::process::id());
        connected.clone()
    }

    fn connected(&self, py: Python<'_>) -> PyResult<Arc<Connected>> {
        if let Some(connected) = self.current() {
            return Ok(connected);
        }
        let builder = self
            .labels
            .iter()
            .fold(Gateway::builder(self.home.clone()), |it, (name, value)| {
                it.label(name, value)
            });
        let background = Background::start()?;
        let gateway = background.wait(py, builder.connect())?;
        let fresh = Arc::new(Connected {
            pid: std::process::id(),
            gateway,
            background,
        });
        // Another thread may have connected while this one waited.
        let mut connected = self.connected.lock();
        OPEN.lock()
            .extend(connected.is_none().then(|| Arc::clone(&fresh)));
        Ok(Arc::clone(connected.get_or_insert(fresh)))
    }
}

/// Every connection that has not been closed. Locked only with the GIL held, or once Python has ended.
static OPEN: Mutex<Vec<Arc<Connected>>> = Mutex::new(Vec::new());

/// Has each connection closed after Python's own `atexit` functions, from which a host may still fire hooks.
#[allow(unsafe_code)]
pub(crate) fn close_at_exit(_attached: Python<'_>) -> PyResult<()> {
    extern "C" fn close_all() {
        let open = std::mem::take(&mut *OPEN.lock());
        for connected in open
            .iter()
            .filter(|connected| connected.pid == std::process::id())
        {
            connected
                .background
                .handle
                .block_on(connected.gateway.close(Duration::from_secs(1)));
        }
        std::mem::forget(open);
    }
    // SAFETY: the GIL is held, and `close_all` does not touch Python.
    let is_registered = unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) } == 0;
    is_registered
        .then_some(())
        .ok_or_else(|| PyRuntimeError::new_err("Python has no room for another exit function"))
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        py: Python<'_>,
        home: Option<PathBuf>,
        labels: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let client = Self {
            home: home.map_or_else(Home::from_env, Home::at)?,
            labels,
            connected: Mutex::default(),
        };
        client.connected(py).map(|_| client)
    }

    fn is_live(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.connected(py)?.gateway.is_live())
    }

    fn ignores(&self, hook: &str) -> bool {
        self.current()
            .is_some_and(|connected| connected.gateway.ignores(hook))
    }

    fn wants(
        &self,
        py: Python<'_>,
        profile: &Bound<'_, PyString>,
        hook: &str,
        tool: &Bound<'_, PyString>,
    ) -> PyResult<(bool, bool)> {
        let wanted = self.connected(py)?.gateway.wants(
            &profile.to_string_lossy(),
            hook,
            &tool.to_string_lossy(),
        );
        Ok((wanted.decided, wanted.observed))
    }

    fn decide(&self, envelope: Envelope<'_>, arguments: &Bound<'_, PyDict>) -> PyResult<Decision> {
        let (py, mut event, fields) = (
            arguments.py(),
            event(envelope),
            Arguments::for_deciders(arguments),
        );
        let connected = self.connected(py)?;
        let decision = connected
            .background
            .wait(py, connected.gateway.decide(&mut event, &fields))?;
        fields.finish().map(|()| Decision { event, decision })
    }

    /// Returns the message of the broker's block.
    fn probe(&self, py: Python<'_>, envelope: Envelope<'_>) -> PyResult<String> {
        let (event, connected) = (event(envelope), self.connected(py)?);
        let answer = connected
            .background
            .wait(py, connected.gateway.probe(&event))?;
        answer
            .map(|decision| decision.message)
            .map_err(|error| PyConnectionError::new_err(error.to_string()))
    }

    fn undecided(&self, py: Python<'_>, envelope: Envelope<'_>, why: &str) -> PyResult<Decision> {
        let event = event(envelope);
        Ok(Decision {
            decision: self.connected(py)?.gateway.undecided(&event, why),
            event,
        })
    }

    /// Returns whether it was a closing event.
    fn settle(&self, decided: &Decision, arguments: &Bound<'_, PyDict>) -> PyResult<bool> {
        let fields = Arguments::for_observers(arguments);
        self.connected(arguments.py())?.gateway.settle(
            decided.event.clone(),
            &fields,
            decided.decision.clone(),
        );
        fields.finish().map(|()| decided.event.is_closing())
    }

    /// Returns whether it was a closing event.
    fn emit(&self, envelope: Envelope<'_>, arguments: &Bound<'_, PyDict>) -> PyResult<bool> {
        let (event, fields) = (event(envelope), Arguments::for_observers(arguments));
        let is_closing = event.is_closing();
        self.connected(arguments.py())?.gateway.emit(event, &fields);
        fields.finish().map(|()| is_closing)
    }

    fn linger(&self, py: Python<'_>) -> PyResult<()> {
        self.current()
            .map_or(Ok(()), |it| it.background.wait(py, it.gateway.linger()))
    }

    fn flush(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let limit = duration(seconds)?;
        self.current().map_or(Ok(true), |it| {
            it.background.wait(py, it.gateway.flush(limit))
        })
    }

    /// Ends this source. A later call starts another.
    fn close(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let (limit, Some(connected)) = (duration(seconds)?, self.current()) else {
            return Ok(true);
        };
        self.connected.lock().take();
        OPEN.lock().retain(|open| !Arc::ptr_eq(open, &connected));
        connected
            .background
            .wait(py, connected.gateway.close(limit))
    }
}

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| PyValueError::new_err("a timeout is a number of seconds, zero or more"))
}

/// The answer of all a hook's plugins together.
#[pyclass(frozen, module = "hookwire")]
pub(crate) struct Decision {
    event: v1::Event,
    decision: v1::Decision,
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

#[pymethods]
impl Decision {
    #[getter]
    fn verdict(&self) -> Option<&str> {
        self.decision.verdict().name()
    }

    #[getter]
    fn message(&self) -> Option<&str> {
        unless_empty(&self.decision.message)
    }

    #[getter]
    fn cause(&self) -> Option<&str> {
        unless_empty(&self.decision.cause)
    }

    #[getter]
    fn decided_by(&self) -> Option<&str> {
        unless_empty(&self.decision.decided_by)
    }

    #[getter]
    fn context(&self) -> Option<&str> {
        self.decision.context.as_deref()
    }

    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let loads = |text| py.import("json")?.call_method1("loads", (text,));
        self.decision.value.as_deref().map(loads).transpose()
    }

    #[getter]
    fn steps(&self) -> Vec<(&str, Option<&str>)> {
        self.decision
            .steps
            .iter()
            .map(|step| (step.plugin.as_str(), unless_empty(&step.failure)))
            .collect()
    }

    /// The same, but blocked by the host. `reason` completes "Blocked by hookwire because".
    fn refused(&self, reason: &str) -> Self {
        let mut decision = v1::Decision {
            value: None,
            ..self.decision.clone()
        };
        decision.refuse(reason, false);
        Self {
            event: self.event.clone(),
            decision,
        }
    }

    /// The same steps, but with nothing applied.
    fn waived(&self) -> Self {
        Self {
            event: self.event.clone(),
            decision: v1::Decision {
                steps: self.decision.steps.clone(),
                ..v1::Decision::allow()
            },
        }
    }

    fn __repr__(&self) -> String {
        format!(
            "<Decision {} {:?}>",
            self.verdict().unwrap_or_default(),
            self.decision.message
        )
    }
}
