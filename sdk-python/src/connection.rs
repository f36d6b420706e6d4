//! One process's connection to the broker, with the runtimes that drive it.

use std::collections::BTreeMap;

use hookwire_sdk::{Gateway, Home};
use pyo3::prelude::*;

use crate::{callers::CallersRuntime, fork, runtime::Background};

pub(crate) struct Connection {
    /// The [generation](fork::generation) of the process that made the connection.
    generation: u64,
    pub(crate) gateway: Gateway,
    pub(crate) background: Background,
    pub(crate) callers: CallersRuntime,
}

impl Connection {
    pub(crate) fn open(
        py: Python<'_>,
        home: &Home,
        labels: &BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let callers = CallersRuntime::start()?;
        let mut builder = Gateway::builder(home.clone()).callers_runtime(callers.handle());
        for (name, value) in labels {
            builder = builder.label(name, value);
        }
        let background = Background::start()?;
        Ok(Self {
            generation: fork::generation(),
            gateway: background.wait(py, builder.connect())?,
            background,
            callers,
        })
    }

    /// Whether the connection came to this process through a fork. Its runtimes' threads are then
    /// gone, and its sockets are the parent's.
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }
}
