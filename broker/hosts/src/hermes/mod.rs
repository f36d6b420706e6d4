//! Hermes: everything that hookwire knows about this host.
//!
//! Hermes sends its events through the *bridge*, a Python plugin that runs inside Hermes's process.
//! The bridge's code is in `sdk-python/python/hookwire_hermes`. This module installs the bridge,
//! proves that it works, and removes it again. It writes only into a profile's settings and plugin
//! folder, and never into Hermes's Python environment.
//!
//! Start at `adapter`, which implements [`Host`](crate::Host). The other files, by job:
//!
//! | Job | Files |
//! |---|---|
//! | find Hermes and its Python | `installation`, `runtime`, `script` |
//! | read Hermes's files | `settings`, `manifest`, `values`, `langfuse` |
//! | read Hermes's keys in `hookwire.yaml` | `configuration` |
//! | enable and disable | `changes`, `list_edit`, `folder_plugin`, `library`, `sentinel` |
//! | prove that Hermes asks the broker | `probe`, `proof`, `doctor` |
//! | take over Hermes's own hooks | `survey`, `import`, `migration` |

mod adapter;
mod changes;
mod configuration;
mod doctor;
mod folder_plugin;
mod import;
mod installation;
mod langfuse;
mod library;
mod list_edit;
mod manifest;
mod migration;
mod probe;
mod proof;
mod runtime;
mod script;
mod sentinel;
mod settings;
mod survey;
mod values;

pub use configuration::HermesConfig;
pub use installation::Hermes;
pub use runtime::exec_python;

/// Returns the folder of the Python packages that were installed with the running command.
pub fn installed_packages() -> Option<std::path::PathBuf> {
    Some(library::Library::installed()?.folder)
}
