//! The processes that the broker launches. All of it runs on a runtime that serves no decisions.

mod describe;
mod output;
mod recipe;
mod supervisor;
mod tokens;
pub(crate) mod warden;

use std::{collections::HashMap, io, net::SocketAddr, path::PathBuf, sync::Arc};

use hookwire_proto::v1::ProfileSettings;
use hookwire_sdk::Home;
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    config::{Config, Delivery, Filling, Plugin, Transport},
    delivery::QueueLimits,
    fair::Seat,
    link::{Lanes, Sidecar},
};
pub(crate) use describe::Description;
pub(crate) use output::printable;
pub(crate) use recipe::{Purpose, Recipe};
use supervisor::Supervisor;
pub(crate) use tokens::Tokens;
use warden::Warden;

/// Every launched plugin.
pub(crate) struct Fleet {
    config: Arc<Config>,
    home: Home,
    /// The `hookwire` command, which is also the warden and each builtin.
    hookwire: PathBuf,
    /// Where the plugin service listens on loopback, if any plugin needs that.
    tcp_address: Option<SocketAddr>,
    pub(crate) tokens: Tokens,
    /// Notified when a plugin has said anew which hooks it registers.
    pub(crate) registered: Notify,
    warden: Warden,
    /// By plugin name.
    shared: Mutex<HashMap<String, Arc<Sidecar>>>,
    runtime: runtime::Handle,
    supervisors: TaskTracker,
    stopping: CancellationToken,
    out_of_time: CancellationToken,
}

impl Fleet {
    pub(crate) fn new(
        config: Arc<Config>,
        home: Home,
        hookwire: PathBuf,
        tcp_address: Option<SocketAddr>,
        runtime: runtime::Handle,
    ) -> io::Result<Arc<Self>> {
        let warden = Warden::start(&hookwire)?;
        let (tokens, registered, shared, supervisors, stopping, out_of_time) = Default::default();
        Ok(Arc::new(Self {
            config,
            home,
            hookwire,
            tcp_address,
            tokens,
            registered,
            warden,
            shared,
            runtime,
            supervisors,
            stopping,
            out_of_time,
        }))
    }

    /// The sidecar that serves `plugin` in `profile`, launched now if it is new.
    pub(crate) fn seat(self: &Arc<Self>, plugin: &Arc<Plugin>, profile: &str) -> (Arc<Sidecar>, Seat) {
        let home = self.config.hermes.profile_home(profile);
        let filling = Filling { profile, profile_home: &home };
        let data_dir = self.home.data_dir().join(&plugin.name).join(profile);
        let config = filling.json(&plugin.config).to_string().into();
        let settings = ProfileSettings { config, data_dir: data_dir.display().to_string() };

        let queue = match plugin.delivery {
            Delivery::Memory(limits) => limits,
            // The store hands over only a bounded part at a time.
            Delivery::Durable(_) => QueueLimits::NONE,
        };
        let mut shared = self.shared.lock();
        let running = shared.get(&plugin.name).cloned();
        let sidecar = running.clone().unwrap_or_else(|| Sidecar::new(&plugin.name, queue));
        let seat = sidecar.exchange().add_profile(profile, settings);
        if plugin.shared {
            shared.insert(plugin.name.clone(), Arc::clone(&sidecar));
            // Its process may be running already, and will hear of this folder at once.
            if let Err(error) = Home::create_private(&data_dir) {
                tracing::error!(%error, "cannot create {}", data_dir.display());
            }
        }
        if running.is_none() {
            let span = tracing::info_span!("plugin", name = plugin.name, profile = (!plugin.shared).then_some(profile));
            let launch = self.launch(plugin, &filling);
            let supervisor = Supervisor { fleet: Arc::clone(self), sidecar: Arc::clone(&sidecar), launch };
            self.supervisors.spawn_on(supervisor.run().instrument(span), &self.runtime);
        }
        (sidecar, seat)
    }

    fn launch(&self, plugin: &Plugin, filling: &Filling) -> Launch {
        let profile = (!plugin.shared).then_some(filling.profile);
        let mut data_dir = self.home.data_dir().join(&plugin.name);
        data_dir.extend(profile);
        let address = match (plugin.transport, self.tcp_address) {
            (Transport::Tcp, Some(address)) => address.to_string(),
            _ => self.home.target("plugin"),
        };

        let recipe = Recipe::new(&self.config, plugin, filling.profile, Purpose::Serve(&self.hookwire));
        Launch { recipe, address, data_dir, lanes: plugin.lanes() }
    }

    /// Lets each plugin finish its queue until `deadline`, and then ends every process.
    pub(crate) async fn stop(&self, deadline: Instant) -> io::Result<()> {
        self.stopping.cancel();
        self.supervisors.close();
        if timeout_at(deadline, self.supervisors.wait()).await.is_err() {
            self.out_of_time.cancel();
            self.supervisors.wait().await;
        }
        self.warden.dismiss()
    }
}

/// How one sidecar's process is started.
struct Launch {
    recipe: Recipe,
    address: String,
    data_dir: PathBuf,
    /// Those that it must keep connected.
    lanes: Lanes,
}
