//! Puts the broker together, runs it, and takes it apart in order.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use hookwire_sdk::Home;
use sd_notify::NotifyState;
use tokio::{
    net::TcpListener,
    runtime,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tracing_appender::non_blocking::ErrorCounter;

use crate::{
    config::{Config, SERVICES},
    control::Control,
    ingress::{self, Claim, Inherited},
    launch::Fleet,
    routing::Table,
    web,
};

/// How long gateways are left waiting on an inherited socket while plugins start. It leaves the default budget room for a call.
const HELD_AT_MOST: Duration = Duration::from_secs(3);

/// Runs a broker for `home` on this thread until SIGTERM or SIGINT, and then drains it. SIGHUP reloads it.
///
/// `hookwire` is the path of the `hookwire` command, which the broker starts for each bundled plugin.
pub(crate) fn serve(
    config: Config,
    home: &Home,
    inherited: Inherited,
    hookwire: PathBuf,
    dropped_log_lines: ErrorCounter,
) -> Result<()> {
    // Passing frames on is quickest on one thread. Whatever may block or take long goes to the other.
    let sockets = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let chores = runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("chores")
        .enable_all()
        .build()?;
    sockets.block_on(run(
        Arc::new(config),
        home,
        inherited,
        hookwire,
        chores.handle().clone(),
        dropped_log_lines,
    ))
}

async fn run(
    config: Arc<Config>,
    home: &Home,
    mut inherited: Inherited,
    hookwire: PathBuf,
    chores: runtime::Handle,
    dropped_log_lines: ErrorCounter,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hang_up = signal(SignalKind::hangup())?;
    // With a handler, a limit on file size is an error like a full disk, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    // Everything that can fail comes before the first plugin is launched.
    let (mut claim, mut doors, mut listeners) = (Claim::take(home)?, Vec::new(), BTreeMap::new());
    for service in SERVICES {
        let door = config.listen.door(service);
        let inherited = inherited.listener(service)?;
        let held = if inherited.is_some() && service == "gateway" {
            HELD_AT_MOST
        } else {
            Duration::ZERO
        };
        let socket = inherited.map_or_else(|| claim.listen(service, door), Ok)?;
        doors.push((
            service,
            socket,
            held,
            bind(service, door.address, &mut listeners).await?,
        ));
    }
    let http = bind("http", config.listen.http, &mut listeners).await?;
    let fleet = Fleet::new(home.clone(), hookwire, chores).context("cannot start the warden")?;
    ingress::serve_loopback(&fleet, &config)?;
    let control = Control::start(
        Table::new(config, Arc::clone(&fleet)),
        home,
        listeners,
        dropped_log_lines,
    )?;

    let (mut intake, mut others) = (JoinSet::new(), JoinSet::new());
    for (service, socket, held, tcp) in doors {
        let servers = if service == "gateway" {
            &mut intake
        } else {
            &mut others
        };
        let (started, served) = (
            control.table().until_started(held),
            ingress::serve_socket(service, Arc::clone(&control), socket),
        );
        servers.spawn(started.then(|()| served));
        tcp.map(|listener| {
            servers.spawn(ingress::serve_tcp(service, Arc::clone(&control), listener))
        });
    }
    http.map(|listener| others.spawn(web::serve(Arc::clone(&control), listener)));
    let following = Arc::clone(&control);
    others.spawn(async move { following.follow_registrations().await });
    tracing::info!(home = %home.path().display(), plan = control.table().plan.id, "serving");

    let started = control
        .table()
        .until_started(control.table().config.limits.unresponsive);
    tokio::spawn(started.map(|()| notify(NotifyState::Ready)));
    let reload_on_signal = async {
        while hang_up.recv().await.is_some() {
            // It logs its own outcome. Signals that come meanwhile count as one.
            drop(control.reload(Vec::new()).await);
        }
    };
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        () = reload_on_signal => Ok(()),
        Some(ended) = intake.join_next() => Err(anyhow!("the gateway service ended: {ended:?}")),
        Some(ended) = others.join_next() => Err(anyhow!("a service ended: {ended:?}")),
    };

    let (started, limit) = (Instant::now(), control.table().config.limits.drain);
    tracing::info!("draining for up to {limit:?}");
    notify(NotifyState::Stopping);
    control.stopping.cancel();
    // A frozen gateway never closes its connection, and must not use up the observers' time.
    if timeout_at(started + limit / 2, intake.join_all())
        .await
        .is_err()
    {
        tracing::warn!("stopped waiting for a gateway");
    }
    control.dispatcher.drain(started + limit).await;
    fleet.stop(started + limit).await?;
    control.dispatcher.finish().await;
    tracing::info!("stopped");
    outcome
}

/// Tells a service manager, if there is one.
fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::warn!(%error, "cannot reach the service manager at NOTIFY_SOCKET");
    }
}

/// Notes in `bound` the address that it got, which differs if port 0 was asked for.
async fn bind(
    service: &str,
    address: Option<SocketAddr>,
    bound: &mut BTreeMap<String, String>,
) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address}; change `listen.{service}`"))?;
    tracing::info!(service, address = %listener.local_addr()?, "listening");
    bound.insert(service.to_owned(), listener.local_addr()?.to_string());
    Ok(Some(listener))
}
