//! `hookwire._native`, a thin layer over the Rust SDK for the Python package.
//!
//! `gateway.rs` is behind `hookwire.Gateway`, and `plugin.rs` is behind `hookwire.Plugin`. Read
//! `runtime.rs` first, which both use. `invocations.rs` is the bridge's way to plugins' tools and
//! callbacks. `python/hookwire/_native.pyi` declares what Python sees.
//!
//! No Rust thread ever takes the GIL, so none can hang or crash when the interpreter exits. Python
//! threads call in, and wait with the GIL released.

mod answer;
mod callers;
mod connection;
mod decision;
mod encode;
mod envelope;
mod fork;
mod gateway;
mod harness;
mod invocations;
mod job;
mod plugin;
mod runtime;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        answer::Acknowledgement,
        decision::Decision,
        encode::encode,
        gateway::Client,
        harness::{describe_sample, judge},
        invocations::Listener,
        job::Job,
        plugin::{Server, Stop},
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::fork::start_counting()?;
        crate::gateway::close_at_exit(module.py())
    }
}
