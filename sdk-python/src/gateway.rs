//! The gateway client behind `hookwire.Gateway`.
//!
//! The client is safe across `fork`: a child never uses or closes its parent's connection, and
//! makes its own on first use. Connections that are still open when Python exits are closed then.

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc, time::Duration};

use hookwire_sdk::{Home, event_file::read_payload, proto::v1};
use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyConnectionError, PyRuntimeError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyString, PyTuple},
};

use crate::{
    connection::Connection,
    decision::Decision,
    encode::Arguments,
    invocations::{self, Listener, Outcome},
};

/// How long each connection may take to flush when Python exits.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Every connection that has not been closed. The lock is taken only with the GIL held, or once
/// Python has ended.
static OPEN: Mutex<Vec<Arc<Connection>>> = Mutex::new(Vec::new());

/// A `hookwire.Envelope`.
type Envelope<'a, 'py> = &'a Bound<'py, PyTuple>;

fn to_event(envelope: Envelope) -> PyResult<v1::Event> {
    let text = |index| -> PyResult<String> {
        let item = envelope.get_borrowed_item(index)?;
        Ok(item.cast::<PyString>()?.to_string_lossy().into_owned())
    };
    Ok(v1::Event {
        callback_depth: callback_depth(envelope.py())?,
        session_id: text(2)?,
        turn_id: text(3)?,
        call_id: text(4)?,
        parent_session_id: text(5)?,
        tool: text(6)?,
        ..v1::Event::new(text(0)?, text(1)?)
    })
}

/// How many callbacks have led to the code that runs in the present context.
fn callback_depth(py: Python<'_>) -> PyResult<u32> {
    static DEPTH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let variable = DEPTH.import(py, "hookwire._gateway", "callback_depth")?;
    variable.call_method0(intern!(py, "get"))?.extract()
}

/// The client that `hookwire.Gateway` wraps.
#[pyclass(frozen, module = "hookwire._native")]
pub(crate) struct Client {
    home: Home,
    labels: BTreeMap<String, String>,
    /// The lock is taken only with the GIL held, so no other thread holds it at a fork.
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Client {
    /// This process's connection, if it has made one.
    fn current(&self) -> Option<Arc<Connection>> {
        let mut slot = self.connection.lock();
        // An inherited connection is only let go here. `OPEN` keeps it from being dropped.
        if let Some(connection) = &*slot
            && connection.is_inherited()
        {
            *slot = None;
        }
        slot.clone()
    }

    /// This process's connection, which is made now if there is none.
    fn connect(&self, py: Python<'_>) -> PyResult<Arc<Connection>> {
        if let Some(connection) = self.current() {
            return Ok(connection);
        }

        let fresh = Arc::new(Connection::open(py, &self.home, &self.labels)?);

        // Another thread may have connected while this one waited without the GIL.
        let mut slot = self.connection.lock();
        if let Some(earlier) = &*slot {
            return Ok(Arc::clone(earlier));
        }
        OPEN.lock().push(Arc::clone(&fresh));
        *slot = Some(Arc::clone(&fresh));
        Ok(fresh)
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        py: Python<'_>,
        home: Option<PathBuf>,
        labels: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let home = match home {
            Some(path) => Home::at(path)?,
            None => Home::from_env()?,
        };
        let client = Self {
            home,
            labels,
            connection: Mutex::default(),
        };
        client.connect(py)?;
        Ok(client)
    }

    fn is_live(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.connect(py)?.gateway.is_live())
    }

    fn ignores(&self, hook: &str) -> bool {
        self.current()
            .is_some_and(|connection| connection.gateway.ignores(hook))
    }

    /// Returns whether such an event is decided, and whether it is observed.
    fn wants(
        &self,
        py: Python<'_>,
        profile: &Bound<'_, PyString>,
        hook: &str,
        tool: &Bound<'_, PyString>,
    ) -> PyResult<(bool, bool)> {
        let profile = profile.to_string_lossy();
        let tool = tool.to_string_lossy();
        let wanted = self.connect(py)?.gateway.wants(&profile, hook, &tool);
        Ok((wanted.decided, wanted.observed))
    }

    fn decide(&self, envelope: Envelope, arguments: &Bound<'_, PyDict>) -> PyResult<Decision> {
        let py = arguments.py();
        let mut event = to_event(envelope)?;
        let fields = Arguments::for_deciders(arguments);

        let connection = self.connect(py)?;
        let deciding = connection.gateway.decide(&mut event, &fields);
        let decision = connection.callers.wait(py, deciding)?;
        fields.finish()?;
        Ok(Decision { event, decision })
    }

    /// Returns the message of the broker's block.
    fn probe(&self, py: Python<'_>, envelope: Envelope) -> PyResult<String> {
        let event = to_event(envelope)?;
        let connection = self.connect(py)?;
        let probing = connection.gateway.probe(&event);
        match connection.background.wait(py, probing)? {
            Ok(decision) => Ok(decision.message),
            Err(error) => Err(PyConnectionError::new_err(error.to_string())),
        }
    }

    fn undecided(&self, py: Python<'_>, envelope: Envelope, why: &str) -> PyResult<Decision> {
        let event = to_event(envelope)?;
        let decision = self.connect(py)?.gateway.undecided(&event, why);
        Ok(Decision { event, decision })
    }

    /// Publishes a decided event, and returns its profile if it is a closing event.
    fn settle(
        &self,
        decided: &Decision,
        arguments: &Bound<'_, PyDict>,
    ) -> PyResult<Option<String>> {
        let fields = Arguments::for_observers(arguments);
        let connection = self.connect(arguments.py())?;
        connection
            .gateway
            .settle(decided.event.clone(), &fields, decided.decision.clone());
        fields.finish()?;
        let event = &decided.event;
        Ok(event.is_closing().then(|| event.profile.clone()))
    }

    /// Publishes an event, and returns whether it is a closing event.
    fn emit(&self, envelope: Envelope, arguments: &Bound<'_, PyDict>) -> PyResult<bool> {
        let event = to_event(envelope)?;
        let is_closing = event.is_closing();
        let fields = Arguments::for_observers(arguments);
        self.connect(arguments.py())?.gateway.emit(event, &fields);
        fields.finish()?;
        Ok(is_closing)
    }

    /// Returns the plan's providers for a profile, as JSON text.
    fn providers(&self, py: Python<'_>, profile: &str) -> PyResult<String> {
        let providers = self.connect(py)?.gateway.providers(profile);
        serde_json::to_string(&providers).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn has_callbacks(&self) -> bool {
        let plan = self
            .current()
            .and_then(|connection| connection.gateway.plan());
        plan.is_some_and(|plan| plan.callbacks)
    }

    /// `target` has the plugin, and the kind and the name of its provision.
    fn invoke(
        &self,
        target: (String, String, String),
        envelope: Envelope,
        payload: &[u8],
        is_cancelled: &Bound<'_, PyAny>,
    ) -> PyResult<Outcome> {
        let mut event = to_event(envelope)?;
        event.payload = read_payload(payload)
            .map_err(|why| PyValueError::new_err(format!("the input {why}")))?;
        invocations::invoke(&self.connect(envelope.py())?, target, event, is_cancelled)
    }

    fn listen(&self, py: Python<'_>) -> PyResult<Listener> {
        Ok(Listener::start(self.connect(py)?))
    }

    fn linger(&self, py: Python<'_>, profile: &Bound<'_, PyString>) -> PyResult<()> {
        let Some(connection) = self.current() else {
            return Ok(());
        };
        let profile = profile.to_string_lossy();
        let lingering = connection.gateway.linger_for(&profile);
        connection.background.wait(py, lingering)
    }

    fn flush(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let limit = to_duration(seconds)?;
        let Some(connection) = self.current() else {
            return Ok(true);
        };
        connection
            .background
            .wait(py, connection.gateway.flush(limit))
    }

    /// Ends this source. A later call on the client starts another source.
    fn close(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let limit = to_duration(seconds)?;
        let Some(connection) = self.current() else {
            return Ok(true);
        };

        // The connection is forgotten before the wait releases the GIL, so that no later call
        // publishes on it after its goodbye.
        *self.connection.lock() = None;
        OPEN.lock().retain(|open| !Arc::ptr_eq(open, &connection));
        connection
            .background
            .wait(py, connection.gateway.close(limit))
    }
}

fn to_duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| PyValueError::new_err("a timeout is a number of seconds, zero or more"))
}

/// Arranges for every connection to be closed after Python's own `atexit` functions, from which a
/// host may still fire hooks.
#[allow(unsafe_code)]
pub(crate) fn close_at_exit(_attached: Python<'_>) -> PyResult<()> {
    // SAFETY: the GIL is held, and `close_all` does not touch Python.
    let status = unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) };
    if status != 0 {
        return Err(PyRuntimeError::new_err(
            "Python has no room for another exit function",
        ));
    }
    Ok(())
}

extern "C" fn close_all() {
    let open = mem::take(&mut *OPEN.lock());
    for connection in &open {
        if !connection.is_inherited() {
            let closing = connection.gateway.close(EXIT_TIMEOUT);
            connection.background.handle.block_on(closing);
        }
    }
    // Inherited connections must never be dropped, and the process is ending anyway.
    mem::forget(open);
}
