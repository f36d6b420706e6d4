//! Keeps each configuration that comes into force, and shows when an earlier one is standing in.

use std::sync::{Arc, atomic::Ordering};

use hookwire_config::Config;
use hookwire_home::accepted;
use hookwire_proto::wire;

use super::{Control, reload::MAX_KEPT_ERROR_BYTES};

impl Control {
    /// Notes that the file, as `config` has it, is in force. Returns a warning if it cannot be kept.
    pub(crate) async fn keep_accepted(&self, config: &Arc<Config>) -> Option<String> {
        self.is_on_last_good.store(false, Ordering::Relaxed);
        let (home, config) = (self.home.clone(), Arc::clone(config));
        let keeping = move || accepted::keep(&home, &config.source);
        let error = self.files.try_run(keeping).await.flatten().err()?;
        Some(format!(
            "cannot keep this configuration for `rollback` and `--last-good`: {error}; \
             make room in {}, and reload",
            accepted::folder(&self.home).display()
        ))
    }

    /// Shows the broker as degraded until a reload succeeds. `why` is what is wrong with the file.
    pub(crate) fn note_last_good(&self, why: String) {
        tracing::error!(
            error = ?why,
            "hookwire.yaml cannot be used, so the last accepted configuration is in force; \
             fix the file, and run `hookwire reload`"
        );
        self.is_on_last_good.store(true, Ordering::Relaxed);
        *self.reload_error.lock() = wire::cut(why, MAX_KEPT_ERROR_BYTES);
    }
}
