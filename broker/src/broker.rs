//! Puts the broker together, runs it, and takes it apart in order.

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow};
use hookwire_sdk::{Home, gateway::saved_plan};
use tokio::{
    net::TcpListener,
    runtime,
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use crate::{
    config::{Config, Transport},
    delivery::Dispatcher,
    ingress::{self, Claim},
    launch::Fleet,
    routing::{Router, Table},
};

/// Runs a broker for `home` on this thread until `stop` resolves, and then drains it.
///
/// `hookwire` is the path of the `hookwire` command, which the broker starts for each bundled plugin.
pub fn serve(config: Config, home: &Home, hookwire: PathBuf, stop: impl Future<Output = ()>) -> Result<()> {
    // Passing frames on is quickest on one thread. Whatever may block or take long goes to the other.
    let sockets = runtime::Builder::new_current_thread().enable_all().build()?;
    let chores = runtime::Builder::new_multi_thread().worker_threads(1).thread_name("chores").enable_all().build()?;
    sockets.block_on(run(Arc::new(config), home, hookwire, chores.handle().clone(), stop))
}

async fn run(
    config: Arc<Config>,
    home: &Home,
    hookwire: PathBuf,
    chores: runtime::Handle,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut claim = Claim::take(home)?;
    let mut listen = |service| claim.listen(service).map(UnixListenerStream::new);
    let (gateways, plugins, admins) = (listen("gateway")?, listen("plugin")?, listen("admin")?);
    let loopback = match config.plugins().any(|plugin| plugin.transport == Transport::Tcp) {
        true => Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?),
        false => None,
    };
    let tcp_address = loopback.as_ref().map(TcpListener::local_addr).transpose()?;

    let limits = config.limits;
    let fleet = Fleet::new(Arc::clone(&config), home.clone(), hookwire, tcp_address, chores)
        .context("cannot start the warden")?;
    let table = Arc::new(Table::new(config, Arc::clone(&fleet)));
    let router = Router::new(Arc::clone(&table));
    let dispatcher = Arc::new(Dispatcher::start(Arc::clone(&table), home)?);
    // Clients save it too, but none may connect before this broker's first outage.
    if let Err(error) = saved_plan::save(home, &table.plan) {
        tracing::warn!(%error, "cannot save the plan");
    }

    let (stopping, never) = (CancellationToken::new(), CancellationToken::new());
    let (mut intake, mut others) = (JoinSet::new(), JoinSet::new());
    let gateway = ingress::gateway(router.clone(), Arc::clone(&dispatcher), stopping.clone());
    intake.spawn(gateway.serve(gateways, limits.unresponsive, stopping.clone()));
    others.spawn(ingress::admin(router.clone()).serve(admins, limits.unresponsive, never.clone()));
    others.spawn(ingress::plugin(Arc::clone(&fleet)).serve(plugins, limits.unresponsive, never.clone()));
    if let Some(loopback) = loopback {
        // Without this, small frames wait 40 ms for one another.
        let connections = TcpIncoming::from(loopback).with_nodelay(Some(true));
        others.spawn(ingress::plugin(Arc::clone(&fleet)).serve(connections, limits.unresponsive, never));
    }
    tracing::info!(home = %home.path().display(), profiles = table.config.profiles.len(), plan = table.plan.id, "serving");

    let follow_registrations = async {
        loop {
            fleet.registered.notified().await;
            if let Some(table) = router.table().as_registered().map(Arc::new) {
                dispatcher.switch(Arc::clone(&table)).await;
                router.switch(table);
            }
        }
    };
    let outcome = tokio::select! {
        () = follow_registrations => Ok(()),
        () = stop => Ok(()),
        Some(ended) = intake.join_next() => Err(anyhow!("the gateway service ended: {ended:?}")),
        Some(ended) = others.join_next() => Err(anyhow!("a service ended: {ended:?}")),
    };

    tracing::info!("draining for up to {:?}", limits.drain);
    let started = Instant::now();
    stopping.cancel();
    // A frozen gateway never closes its connection, and must not use up the observers' time.
    if timeout_at(started + limits.drain / 2, intake.join_all()).await.is_err() {
        tracing::warn!("stopped waiting for a gateway");
    }
    dispatcher.drain(started + limits.drain).await;
    fleet.stop(started + limits.drain).await?;
    dispatcher.finish().await;
    tracing::info!("stopped");
    outcome
}
