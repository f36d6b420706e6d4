//! What the services share: the table that is in force, and the only way in which it changes.

mod gateways;
mod reload;

use std::{collections::BTreeMap, sync::Arc};

use hookwire_proto::v1::StatusResponse;
use hookwire_sdk::{Home, gateway::saved_plan};
use parking_lot::Mutex;
use tokio::{sync::watch, task::spawn_blocking};
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;
use tracing_appender::non_blocking::ErrorCounter;

use crate::{config::Scope, delivery::Dispatcher, routing::Table};
use gateways::Gateways;

pub(crate) struct Control {
    home: Home,
    tables: watch::Sender<Arc<Table>>,
    /// Held while the next table is being made.
    changing: tokio::sync::Mutex<()>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) gateways: Gateways,
    /// By service, where it listens on TCP.
    listeners: BTreeMap<String, String>,
    reload_error: Mutex<String>,
    dropped_log_lines: ErrorCounter,
    pub(crate) stopping: CancellationToken,
}

impl Control {
    pub(crate) fn start(
        table: Table,
        home: &Home,
        listeners: BTreeMap<String, String>,
        dropped_log_lines: ErrorCounter,
    ) -> std::io::Result<Arc<Self>> {
        let table = Arc::new(table);
        let dispatcher = Dispatcher::start(Arc::clone(&table), home)?;
        save_plan(home, &table);
        let (home, tables) = (home.clone(), watch::Sender::new(table));
        let (changing, gateways, reload_error, stopping) = Default::default();
        Ok(Arc::new(Self {
            home,
            tables,
            changing,
            dispatcher,
            gateways,
            listeners,
            reload_error,
            dropped_log_lines,
            stopping,
        }))
    }

    /// Take it anew for each event: a sidecar retires only when no table holds it.
    pub(crate) fn table(&self) -> Arc<Table> {
        Arc::clone(&self.tables.borrow())
    }

    /// This table, and each that follows it.
    pub(crate) fn tables(&self) -> WatchStream<Arc<Table>> {
        WatchStream::new(self.tables.subscribe())
    }

    /// Keeps the table up to date with the hooks that Hermes plugins register.
    pub(crate) async fn follow_registrations(self: &Arc<Self>) -> anyhow::Result<()> {
        let fleet = Arc::clone(&self.table().fleet);
        loop {
            fleet.registered.notified().await;
            let (_changing, table) = (self.changing.lock().await, self.table());
            if let Some(table) = spawn_blocking(move || table.as_registered()).await? {
                self.switch(Arc::new(table)).await?;
            }
        }
    }

    async fn switch(&self, table: Arc<Table>) -> anyhow::Result<()> {
        // Observers first, so that a gateway that has the new plan never sends them an event too early.
        self.dispatcher.switch(Arc::clone(&table)).await;
        self.tables.send_replace(Arc::clone(&table));
        let home = self.home.clone();
        let settle = move || {
            table.settle();
            save_plan(&home, &table);
        };
        Ok(spawn_blocking(settle).await?)
    }

    /// With many profiles this is long enough to hold up a decision, so call it on another thread.
    pub(crate) fn status(&self, scope: &Scope) -> StatusResponse {
        let status = self.table().status(scope);
        StatusResponse {
            ready: status.ready && !self.stopping.is_cancelled(),
            listeners: self.listeners.clone(),
            gateways: self.gateways.count(),
            reload_error: if *scope == Scope::All {
                self.reload_error.lock().clone()
            } else {
                String::new()
            },
            dropped_log_lines: self.dropped_log_lines.dropped_lines() as u64,
            ..status
        }
    }
}

/// Clients save it too, but none may connect before this broker's next outage.
fn save_plan(home: &Home, table: &Table) {
    if let Err(error) = saved_plan::save(home, &table.plan) {
        tracing::warn!(%error, "cannot save the plan");
    }
}
