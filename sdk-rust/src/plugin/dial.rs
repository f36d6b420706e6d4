//! A plugin that dials its broker: its lanes, and their reconnects.
//!
//! A plugin that the broker launched ends with that broker. Any other plugin keeps dialling, unless
//! the broker refuses it.

use std::{io, pin::pin, time::Duration};

use futures::{FutureExt, StreamExt};
use hookwire_home::{
    channel::{Connection, backoff, root_cause},
    framing::{self, Messages},
};
use hookwire_proto::v1;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Code, Request, Status};

use super::{
    Plugin, ServeError, event::Reports, host::Caller, lane::Lane, leave::leave, log::log,
    outbound::Outbound, repeats::Repeats, runtime::on_own_thread,
};

/// A launched plugin's token dies with its broker, so there is no use in waiting long for another
/// broker.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// How long the lanes get to stop. A handler that blocks its thread cannot be dropped, and must not
/// keep the process alive.
const STOP_TIMEOUT: Duration = Duration::from_millis(250);

/// Who started the plugin's process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StartedBy {
    Broker,
    Operator,
}

/// Serves the broker at `connection` until `stop`.
pub(super) async fn dial(
    mut plugin: Plugin,
    connection: Connection,
    started_by: StartedBy,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    plugin.caller = Caller::through(connection.clone());
    plugin.has_invoking_broker = CancellationToken::new();
    plugin.leaving = CancellationToken::new();
    let leaving = plugin.leaving.clone();
    let stopping = CancellationToken::new();
    // The observer's thread must also stop if this future is dropped, or the other lane fails.
    let _stop_on_drop = stopping.clone().drop_guard();
    let dialer = Dialer {
        plugin,
        connection,
        started_by,
        reports: Reports::default(),
        stopping: stopping.clone(),
    };

    // In a task of their own, the lanes do not have `stop` polled for each of their frames.
    let lanes = AbortOnDropHandle::new(tokio::spawn(dialer.run_lanes()));
    let mut lanes = lanes.map(|ended| ended.map_err(io::Error::other)?);
    tokio::select! {
        served = &mut lanes => return served,
        () = stop => {}
    }
    // A broker drains the plugins that it has launched before it signals them.
    if started_by == StartedBy::Operator
        && let Some(served) = leave(&leaving, &mut lanes).await
    {
        return served;
    }
    stopping.cancel();
    timeout(STOP_TIMEOUT, lanes).await.unwrap_or(Ok(()))
}

/// What all lanes of one plugin share.
#[derive(Clone)]
struct Dialer {
    plugin: Plugin,
    connection: Connection,
    started_by: StartedBy,
    reports: Reports,
    stopping: CancellationToken,
}

impl Dialer {
    async fn run_lanes(self) -> Result<(), ServeError> {
        let mut hooks = pin!(self.clone().run_lanes_for_hooks());
        if self.plugin.invokers.is_empty() {
            return hooks.await;
        }
        // An older broker would take the lane for invocations for one that carries hooks.
        tokio::select! {
            ended = &mut hooks => return ended,
            () = self.plugin.has_invoking_broker.cancelled() => {}
        }
        let invocations = on_own_thread("invocations", self.run_lane(v1::Lane::Invocations));
        tokio::try_join!(hooks, invocations)?;
        Ok(())
    }

    async fn run_lanes_for_hooks(self) -> Result<(), ServeError> {
        if self.plugin.deciders.is_empty() || self.plugin.observers.is_empty() {
            return self.run_lane(v1::Lane::Unspecified).await;
        }

        // Each lane has its own thread and connection, so that a stalled observer cannot hold up a
        // decision.
        let decisions = self.clone().run_lane(v1::Lane::Decisions);
        let observer = on_own_thread("observer", self.run_lane(v1::Lane::Observer));
        tokio::try_join!(decisions, observer)?;
        Ok(())
    }

    async fn run_lane(self, lane: v1::Lane) -> Result<(), ServeError> {
        match self
            .stopping
            .run_until_cancelled(self.keep_attached(lane))
            .await
        {
            Some(result) => Ok(result?),
            None => Ok(()),
        }
    }

    /// Keeps one stream open, attaching again whenever it ends, until there is no broker to wait
    /// for.
    async fn keep_attached(&self, lane: v1::Lane) -> Result<(), Status> {
        let leaving = &self.plugin.leaving;
        let is_launched = self.started_by == StartedBy::Broker;
        // The repeats outlive each stream, since it is a new stream that brings them.
        let repeats = Repeats::default();
        let mut failures = 0_u32;
        let mut last_attached = Instant::now();
        loop {
            let Some(attached) = leaving.run_until_cancelled(self.attach(lane)).await else {
                return Ok(());
            };
            match attached {
                Ok((inbound, outbound)) => {
                    match self.serve_stream(lane, &repeats, inbound, outbound).await {
                        Ok(()) if is_launched => return Ok(()),
                        Err(status) if is_refusal(&status) => return Err(status),
                        // The broker has no room for this stream, so the pauses keep growing.
                        Err(status) if status.code() == Code::ResourceExhausted => {
                            log!("{}", status.message());
                        }
                        _ => failures = 0,
                    }
                    last_attached = Instant::now();
                }
                Err(status) => {
                    let is_broker_gone = is_launched && last_attached.elapsed() > GIVE_UP_AFTER;
                    if is_refusal(&status) || is_broker_gone {
                        return Err(status);
                    }
                    // An outage is logged once, not at every attempt.
                    if failures == 1 {
                        log!("waiting for the broker: {}", root_cause(&status));
                    }
                }
            }
            leaving.run_until_cancelled(sleep(backoff(failures))).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn attach(&self, lane: v1::Lane) -> Result<(Messages, Outbound), Status> {
        let channel = self.connection.dial().await?;
        let (outbound, frames) = Outbound::open(&self.plugin, lane);
        let method = "/hookwire.v1.PluginService/Attach";
        let inbound = framing::open_stream(channel, method, Request::new(frames)).await?;
        Ok((inbound, outbound))
    }

    /// Serves one stream. `Ok` means that the stream was drained.
    async fn serve_stream(
        &self,
        lane: v1::Lane,
        repeats: &Repeats,
        mut inbound: Messages,
        outbound: Outbound,
    ) -> Result<(), Status> {
        let lane = Lane::new(&self.plugin, &self.reports, repeats, lane);
        lane.run(&mut inbound, outbound).await?;

        // After a drain, the broker ends its side once it has read our last replies. Exiting before
        // that could lose them.
        while let Some(Ok(_)) = inbound.next().await {}
        Ok(())
    }
}

/// Whether the broker rejected the plugin's token or its `Hello`, which no retry can change.
fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::InvalidArgument)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::stream::{self, BoxStream};
    use hookwire_proto::v1::{
        BrokerFrame,
        plugin_service_server::{PluginService, PluginServiceServer},
    };
    use tonic::{
        Response, Streaming,
        transport::{Server, server::TcpIncoming},
    };

    use super::*;

    /// A broker that is unavailable at the first stream's start and within the second stream, and
    /// then refuses the token.
    struct Stopping(AtomicUsize);

    #[tonic::async_trait]
    impl PluginService for Stopping {
        type AttachStream = BoxStream<'static, Result<BrokerFrame, Status>>;

        async fn attach(
            &self,
            _: Request<Streaming<v1::PluginFrame>>,
        ) -> Result<Response<Self::AttachStream>, Status> {
            let stopping = Status::unavailable("the broker is stopping");
            match self.0.fetch_add(1, Ordering::Relaxed) {
                0 => Err(stopping),
                1 => Ok(Response::new(stream::iter([Err(stopping)]).boxed())),
                _ => Err(Status::unauthenticated("the last attempt")),
            }
        }
    }

    #[tokio::test]
    async fn a_plugin_dials_again_while_the_broker_is_unavailable() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connection = Connection::new(listener.local_addr().unwrap().to_string(), "token");
        let service = PluginServiceServer::new(Stopping(AtomicUsize::new(0)));
        let server = Server::builder().add_service(service);
        tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));

        let never = std::future::pending();
        let ended = dial(Plugin::new(), connection, StartedBy::Operator, never).await;
        assert!(ended.unwrap_err().to_string().ends_with("the last attempt"));
    }
}
