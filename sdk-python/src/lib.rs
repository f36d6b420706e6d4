//! `hookwire._native`: a thin layer over the Rust SDK. No Rust thread ever takes the GIL, so none can be caught out by
//! the interpreter's exit. Python threads call in, and wait with the GIL released.

mod encode;
mod gateway;
mod plugin;
mod runtime;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        encode::encode,
        gateway::{Client, Decision},
        plugin::{Job, Server},
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::gateway::close_at_exit(module.py())
    }
}
