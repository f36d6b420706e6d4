//! Keeps the redaction up to date with each profile's own secrets.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use hookwire_config::Config;
use tokio::time::sleep;

use super::Control;
use crate::lifecycle::HUNG_AFTER;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PART: &str = "secrets";

impl Control {
    /// Reads the secrets for a configuration, before any event passes through it.
    pub(crate) async fn read_secrets(&self, config: &Arc<Config>) {
        let config = Arc::clone(config);
        if config.has_redacted_plugin()
            && let Err(error) = self.files.try_run(move || config.refresh_secrets()).await
        {
            // `follow_secrets` tries again, and shows a hang in `status`.
            tracing::warn!(%error, "cannot read the profiles' secrets");
        }
    }

    /// Reads each profile's secrets again whenever their file has changed. This never returns.
    pub(crate) async fn follow_secrets(self: Arc<Self>) -> Result<()> {
        let health = &self.lifecycle.health;
        loop {
            sleep(CHECK_EVERY).await;
            let config = Arc::clone(&self.deployment().config);
            if !config.has_redacted_plugin() {
                continue;
            }
            let report_hang = || {
                let problem = format!(
                    "a profile's `.env` has not answered for {HUNG_AFTER:?}, so new secrets are \
                     not masked by their values; check its mount"
                );
                health.report(PART, Some(problem));
            };
            let outcome = self
                .files
                .run(move || config.refresh_secrets(), report_hang)
                .await;
            health.report(PART, outcome.err().map(|error| error.to_string()));
        }
    }
}
