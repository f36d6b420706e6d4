//! `hookwire setup --undo`: puts each host back as it was, and removes the service.

use anyhow::Result;

use super::{Setup, service::Service};
use crate::cli::{agent, client, enable, output::say};

impl Setup<'_> {
    pub(super) async fn undo(&self) -> Result<()> {
        let service = Service::for_user(self.home, self.host)?;
        let removes_service = !self.args.no_service && service.is_ours();

        let mut steps = Vec::new();
        if self.has_hermes() {
            steps.push(format!(
                "In {}, remove the bridge and any sentinel, and put back what was moved behind \
                 the broker: {}.",
                self.host.home().display(),
                self.profiles.all.join(", ")
            ));
        }
        for host in &self.agents {
            let file = host.settings_file().display();
            steps.push(format!("Take hookwire's hooks out of {file}."));
        }
        if removes_service {
            let file = service.file().display();
            steps.push(format!("Stop the service, and remove {file}."));
        }
        if !self.mode.confirm(&steps)? {
            return Ok(());
        }

        // The hosts go first. While one is enabled, stopping the broker would block its tools.
        if self.has_hermes() {
            enable::disable(self.host, &self.profiles)?;
        }
        self.agents.iter().try_for_each(agent::disable)?;
        if removes_service {
            service.remove()?;
            say!(
                "The service is removed. Until it restarts, a running host blocks its \
                 guarded tools."
            )?;
        }

        if let Ok(status) = client::status(self.home).await {
            let pid = status.pid;
            say!("A broker is still running. Stop it with `kill {pid}`.")?;
        }
        let home = self.home.path().display();
        say!("hookwire's configuration and data are still in {home}.")?;
        Ok(())
    }
}
