//! Puts the broker together, runs it, and takes it apart in order.
//!
//! Every listener is bound before the first plugin is launched, so a broker that cannot listen has
//! started nothing. A stop goes the way that events do: the gateways first, then the delivery
//! thread, then the sidecars, and the store last.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use hookwire_config::{Config, Loader, Service};
use hookwire_core::program::Program;
use hookwire_home::Home;
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    runtime,
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tracing_appender::non_blocking::ErrorCounter;

use crate::{
    control::{
        Control,
        canaries::{self, Judgement},
        judge::Judge,
    },
    deployment::Deployment,
    descriptors::{OpenFileLimit, Shortage},
    http::{self, RenderPage},
    lifecycle::Lifecycle,
    net::{HeldLock, HomeLock, InheritedSockets, SocketListener},
    plugin_service, services,
    signals::{self, Requests},
    threads::{Threads, Waits},
};

/// How long gateways are left waiting on an inherited socket while hosted plugins say which hooks
/// they have. This leaves room in the default budget for the call itself.
const MAX_GATEWAY_WAIT: Duration = Duration::from_secs(3);

/// How long after the drain limit the store and the ledger must have closed.
const FINISH_WITHIN: Duration = Duration::from_millis(850);

/// What a broker is started with.
pub struct Options {
    /// The first configuration.
    pub config: Config,
    /// Why the file cannot be used, if `config` is an earlier configuration in its place.
    pub broken_file: Option<String>,
    /// Reads the configuration again at each reload.
    pub loader: Loader,
    /// The folder that has the configuration, the sockets and the data.
    pub home: Home,
    /// The sockets that a service manager has passed to this process.
    pub inherited: InheritedSockets,
    /// The `hookwire` command, which the broker runs for the reaper and for each builtin.
    pub hookwire: PathBuf,
    /// Counts the lines that the log has dropped, for `status`.
    pub dropped_log_lines: ErrorCounter,
    /// Renders the page on the HTTP listener.
    pub render_page: RenderPage,
}

/// Runs a broker on this thread until SIGTERM or SIGINT, and then drains it. SIGHUP reloads it.
pub fn serve(options: Options) -> Result<()> {
    serve_until(options, async |_| std::future::pending().await)
}

/// Runs a broker only for as long as it takes to decide the canaries of its configuration.
pub fn judge_canaries(options: Options) -> Result<Vec<Judgement>> {
    let mut judgements = Err(anyhow!("stopped before every case was judged"));
    serve_until(options, async |control| {
        let deployment = control.deployment();
        deployment
            .until_started(deployment.config.limits.unresponsive)
            .await;
        judgements = canaries::judge_all(&deployment).await;
    })?;
    judgements
}

/// Runs a broker only for as long as `work` has it decide events as dry runs.
pub fn with_judge<T>(options: Options, work: impl AsyncFnOnce(Judge) -> Result<T>) -> Result<T> {
    let mut outcome = Err(anyhow!("stopped before every event was judged"));
    serve_until(options, async |control| {
        outcome = work(Judge::new(control)).await;
    })?;
    outcome
}

/// Runs a broker until `work` is done, or until a signal stops it.
fn serve_until(options: Options, work: impl AsyncFnOnce(&Control)) -> Result<()> {
    // Under a very low limit, the first steps would fail without saying why.
    Shortage::check_config(&options.config, OpenFileLimit::raise().current)?;
    // Most of the work is passing frames on, which one thread does faster than a pool.
    let network = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let threads = Threads::default();
    threads.watch("main", Waits::Never, network.handle());
    // The handlers come first, so that an early signal still leads to an orderly stop.
    let watchdog = threads.start_watchdog()?;
    let requests = signals::handle_on(&watchdog)?;
    let outcome = network.block_on(run(options, threads, requests, work));
    // A read that hangs on the blocking pool must not keep the process.
    network.shutdown_background();
    outcome
}

async fn run(
    options: Options,
    threads: Threads,
    requests: Requests,
    work: impl AsyncFnOnce(&Control),
) -> Result<()> {
    *requests.drain.lock() = options.config.limits.drain;
    let home = options.home;
    let config = Arc::new(options.config);
    let mut lock = HomeLock::acquire(&home)?;
    let listeners = Listeners::bind(&config, &mut lock, options.inherited).await?;

    let background = threads.start("background", Waits::Never)?;
    let lifecycle = Lifecycle::new(
        home.clone(),
        options.hookwire,
        background,
        threads.health.clone(),
    )
    .context("cannot start the reaper")?;
    lifecycle.start_upkeep();
    plugin_service::serve_loopback_if_needed(&lifecycle, &config)?;
    let start_limit = config.limits.unresponsive;
    let control = Control::start(
        Deployment::first(Arc::clone(&config), lifecycle),
        &home,
        &threads,
        options.loader,
        listeners.tcp_addresses.clone(),
        options.dropped_log_lines,
    )?;
    control.read_secrets(&config).await;
    match options.broken_file {
        Some(why) => control.note_last_good(why),
        None => control.keep_first(&config).await,
    }
    drop(config);
    control.save_first_plan().await;
    let mut tasks = listeners.serve(&control, options.render_page);
    tasks.others.spawn(Arc::clone(&control).keep_plan_saved());
    let following = Arc::clone(&control).follow_registrations();
    tasks.others.spawn(following);
    let evicting = Arc::clone(&control).evict_idle_profiles();
    tasks.others.spawn(evicting);
    tasks.others.spawn(Arc::clone(&control).follow_secrets());
    tasks.others.spawn(Arc::clone(&control).watch_plugins());
    tokio::spawn(Arc::clone(&control).resume_busy_profiles());
    let lock = HeldLock::new(lock);
    let repairing = lock.keep_repaired(threads.health.clone());
    let home_thread = threads.start("home", Waits::ForDisk)?;
    tasks.others.spawn_on(repairing, &home_thread);

    let plan = control.deployment().table.plan().id.clone();
    tracing::info!(home = %home.path().display(), plan, "serving");
    let starting = control.deployment().until_started(start_limit);
    tokio::spawn(async {
        starting.await;
        notify(NotifyState::Ready);
    });

    let reloading = async {
        loop {
            requests.reload.notified().await;
            // A reload logs its own outcome.
            drop(control.reload(Vec::new()).await);
        }
    };
    let following_drain_limit = control.deployments().for_each(async |deployment| {
        *requests.drain.lock() = deployment.config.limits.drain;
    });
    // A broker that has lost a service stops, rather than look healthy without it.
    let outcome = tokio::select! {
        () = requests.stop.cancelled() => Ok(()),
        () = work(&control) => Ok(()),
        () = reloading => Ok(()),
        () = following_drain_limit => Ok(()),
        Some(ended) = tasks.gateway.join_next() => {
            Err(anyhow!("the gateway service ended: {ended:?}"))
        }
        Some(ended) = tasks.others.join_next() => Err(anyhow!("a service ended: {ended:?}")),
    };
    requests.stop.cancel();
    let drain = *requests.drain.lock();
    stop(&control, tasks.gateway, drain).await?;
    requests
        .has_stopped
        .store(outcome.is_ok(), Ordering::Relaxed);
    drop(lock);
    outcome
}

/// Drains the broker within `limit`, and closes its files soon after that.
async fn stop(
    control: &Control,
    gateway_service: JoinSet<Result<()>>,
    limit: Duration,
) -> Result<()> {
    let started_at = Instant::now();
    tracing::info!("draining for up to {limit:?}");
    notify(NotifyState::Stopping);
    control.stopping.cancel();

    // A frozen gateway never closes its connection, and must not use up the observers' time.
    let gateways_left = timeout_at(started_at + limit / 2, gateway_service.join_all()).await;
    if gateways_left.is_err() {
        tracing::warn!("stopped waiting for a gateway");
    }
    control.dispatcher.drain(started_at + limit).await;
    control.lifecycle.stop_all(started_at + limit).await;
    control
        .dispatcher
        .finish(started_at + limit + FINISH_WITHIN)
        .await?;
    tracing::info!("stopped");
    Ok(())
}

/// Whether the plan depends on any plugin's code. If not, each call can wait for its own guards.
fn has_hosted_plugin(control: &Control) -> bool {
    let deployment = control.deployment();
    let mut plugins = deployment.config.routing.plugins();
    plugins.any(|plugin| matches!(plugin.program, Program::Hosted(_)))
}

/// Tells the service manager, if there is one.
fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!(%error, "cannot reach the service manager at NOTIFY_SOCKET");
    }
}

/// The broker's listeners, bound but not yet served.
#[derive(Default)]
struct Listeners {
    services: Vec<ServiceListeners>,
    http: Option<TcpListener>,
    /// The address of each TCP listener, by name. For port 0 this has the port that was given.
    tcp_addresses: BTreeMap<String, String>,
}

struct ServiceListeners {
    service: Service,
    socket: SocketListener,
    is_inherited: bool,
    tcp: Option<TcpListener>,
}

/// The tasks that serve the listeners. A stop waits only for those of the gateway service.
#[derive(Default)]
struct Tasks {
    gateway: JoinSet<Result<()>>,
    others: JoinSet<Result<()>>,
}

impl Listeners {
    async fn bind(
        config: &Config,
        lock: &mut HomeLock,
        mut inherited: InheritedSockets,
    ) -> Result<Self> {
        let mut listeners = Self::default();
        for service in Service::ALL {
            let endpoint = config.listen.endpoint(service);
            let passed = inherited.take_listener(service)?;
            let is_inherited = passed.is_some();
            let socket = lock.listen(service, endpoint, passed)?;
            let tcp = listeners.bind_tcp(service.name(), endpoint.address).await?;
            listeners.services.push(ServiceListeners {
                service,
                socket,
                is_inherited,
                tcp,
            });
        }
        listeners.http = listeners.bind_tcp("http", config.listen.http).await?;
        Ok(listeners)
    }

    async fn bind_tcp(
        &mut self,
        service: &str,
        address: Option<SocketAddr>,
    ) -> Result<Option<TcpListener>> {
        let Some(address) = address else {
            return Ok(None);
        };
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; change `listen.{service}`"))?;
        let address = listener.local_addr()?;
        tracing::info!(service, %address, "listening");
        self.tcp_addresses
            .insert(service.to_owned(), address.to_string());
        Ok(Some(listener))
    }

    fn serve(self, control: &Arc<Control>, render_page: RenderPage) -> Tasks {
        let mut tasks = Tasks::default();
        for listeners in self.services {
            let service = listeners.service;
            let is_gateway = service == Service::Gateway;
            let set = if is_gateway {
                &mut tasks.gateway
            } else {
                &mut tasks.others
            };

            let serving = services::serve_socket(service, Arc::clone(control), listeners.socket);
            if is_gateway && listeners.is_inherited && has_hosted_plugin(control) {
                let starting = control.deployment().until_started(MAX_GATEWAY_WAIT);
                set.spawn(async {
                    starting.await;
                    serving.await
                });
            } else {
                set.spawn(serving);
            }
            if let Some(tcp) = listeners.tcp {
                set.spawn(services::serve_tcp(service, Arc::clone(control), tcp));
            }
        }
        if let Some(listener) = self.http {
            let serving = http::serve(Arc::clone(control), render_page, listener);
            tasks.others.spawn(serving);
        }
        tasks
    }
}
