//! Lets one profile crowd the others.
//!
//! No other fault is injected meanwhile, so the crowd is the only possible cause of a false block.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::rig::Rig;
use crate::soak::source::Crowd;

impl Rig<'_> {
    /// Runs one more source, which sends the crowd's traffic beside its ordinary sessions. That
    /// source ends by itself, once the broker has taken all its events.
    pub(super) async fn crowd(&mut self, crowd: Crowd) -> Result<()> {
        self.until_calm().await?;

        let kind = crowd.to_possible_value().context("a crowd has a name")?;
        let mut command = tokio::process::Command::from(self.next_source_command()?);
        command
            .args(["--crowd", kind.get_name()])
            .args(self.is_quick.then_some("--quick"))
            .kill_on_drop(true);

        let began = SystemTime::now();
        let status = command.status().await?;
        ensure!(status.success(), "the crowding source ended with {status}");
        let source = self.last_source_number;
        self.timeline
            .crowds
            .insert(source, began..SystemTime::now());
        Ok(())
    }
}
