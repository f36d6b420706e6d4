//! Keeps streams open to a plugin that is a gRPC server.
//!
//! Each address that the server's name resolves to is a replica, and gets one stream for each lane.
//! An address that leaves the name is drained, so that a rolling update fails no call.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use hookwire_core::{
    lanes::Lanes,
    program::{Address, Server},
};
use hookwire_home::channel::{Connection, Tls, backoff, root_cause};
use hookwire_proto::{
    text::printable,
    v1::{Hello, Lane},
    wire,
};
use tokio::{
    net::lookup_host,
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, metadata::MetadataValue};
use tracing::Instrument;

use crate::{
    framing,
    pool::{Placement, Pool},
    sidecar::{HELLO_WITHIN, Outbound, PluginFrames, Sidecar, read_hello},
};

/// A name is resolved this often.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
/// When a stream fails, the name is resolved sooner, but no more often than this.
const RESOLVE_AT_MOST_EVERY: Duration = Duration::from_millis(500);
/// After a stream that has lasted this long, the backoff starts from the shortest delay again.
const STEADY_AFTER: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 64;
const MAX_FAILURE_BYTES: usize = 300;

/// Keeps `lanes` open to each of the server's addresses. This never returns, and dropping the
/// future closes the streams.
pub(super) async fn keep_connected(
    pool: &Pool,
    sidecar: &Arc<Sidecar>,
    server: &Server,
    lanes: Lanes,
) {
    let dialler = Dialler::new(pool, sidecar, server, lanes);
    dialler.run(|| resolve(server)).await;
}

/// Returns the gRPC targets that the server has now.
async fn resolve(server: &Server) -> io::Result<Vec<String>> {
    let (host, port) = match &server.address {
        Address::Socket(target) => return Ok(vec![target.clone()]),
        Address::Host(host, port) => (host.as_str(), *port),
    };
    let scheme = if server.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let addresses = lookup_host((host, port)).await?;
    Ok(addresses
        .map(|address| format!("{scheme}://{address}"))
        .collect())
}

struct Dialler<'a> {
    pool: &'a Pool,
    sidecar: &'a Arc<Sidecar>,
    server: &'a Server,
    lanes: Lanes,
    /// Each target that is being dialled, with a token to cancel when the name stops leading there.
    targets: HashMap<String, CancellationToken>,
    /// One task for each target and lane.
    tasks: JoinSet<()>,
    stream_failed: Arc<Notify>,
}

impl<'a> Dialler<'a> {
    fn new(pool: &'a Pool, sidecar: &'a Arc<Sidecar>, server: &'a Server, lanes: Lanes) -> Self {
        Self {
            pool,
            sidecar,
            server,
            lanes,
            targets: HashMap::new(),
            tasks: JoinSet::new(),
            stream_failed: Arc::default(),
        }
    }

    async fn run<F>(mut self, resolve: impl Fn() -> F)
    where
        F: Future<Output = io::Result<Vec<String>>>,
    {
        loop {
            match resolve().await {
                Ok(targets) => self.update_targets(targets),
                // The known addresses may well still be right, so their streams stay.
                Err(error) => {
                    note_failure(
                        self.sidecar,
                        format!("its name cannot be resolved: {error}"),
                    );
                }
            }
            // The tasks of removed targets have ended, and would pile up in the set.
            while let Some(ended) = self.tasks.try_join_next() {
                // A lane's panic is passed on to the sidecar's task, which is supervised.
                if let Err(Ok(panic)) = ended.map_err(|error| error.try_into_panic()) {
                    std::panic::resume_unwind(panic);
                }
            }

            sleep(RESOLVE_AT_MOST_EVERY).await;
            tokio::select! {
                () = sleep(RESOLVE_EVERY - RESOLVE_AT_MOST_EVERY) => {}
                () = self.stream_failed.notified() => {}
            }
        }
    }

    fn update_targets(&mut self, mut targets: Vec<String>) {
        // Sorting makes the same addresses survive the limit each time.
        targets.sort();
        targets.truncate(MAX_ADDRESSES);
        for (target, removed) in self.targets.extract_if(|known, _| !targets.contains(known)) {
            removed.cancel();
            self.sidecar
                .update(|exchange| exchange.handle_drain_of(&target));
        }
        for target in targets {
            if !self.targets.contains_key(&target) {
                self.add_target(target);
            }
        }
    }

    fn add_target(&mut self, target: String) {
        let mut tls = Tls::default();
        if let Some(configured) = self.server.tls.clone() {
            tls.ca = configured.ca;
            tls.identity = configured.identity;
            tls.server_name = configured.server_name;
        }
        let connection = Connection::new(&target, &self.server.token).tls(tls);
        let removed = CancellationToken::new();
        for lane in [Lane::Decisions, Lane::Observer, Lane::Invocations] {
            if self.lanes.covers(lane.into()) {
                let dialled = DialledLane {
                    pool: self.pool.clone(),
                    sidecar: Arc::clone(self.sidecar),
                    connection: connection.clone(),
                    lane,
                    removed: removed.clone(),
                    stream_failed: Arc::clone(&self.stream_failed),
                };
                self.tasks.spawn(dialled.run().in_current_span());
            }
        }
        self.targets.insert(target, removed);
    }
}

/// One lane to one address.
#[derive(Clone)]
struct DialledLane {
    pool: Pool,
    sidecar: Arc<Sidecar>,
    connection: Connection,
    lane: Lane,
    /// Cancelled when the name no longer leads to the address.
    removed: CancellationToken,
    stream_failed: Arc<Notify>,
}

impl DialledLane {
    /// Opens one stream after another, until the address is removed.
    async fn run(self) {
        let mut failures = 0_u32;
        while !self.removed.is_cancelled() {
            let started_at = Instant::now();
            let why = match self.run_stream().await {
                Ok(()) => "it ended the stream".to_owned(),
                Err(status) => root_cause(&status),
            };
            note_failure(&self.sidecar, printable(&wire::cut(why, MAX_FAILURE_BYTES)));
            self.stream_failed.notify_one();

            if started_at.elapsed() > STEADY_AFTER {
                failures = 0;
            } else {
                failures = failures.saturating_add(1);
            }
            sleep(backoff(failures)).await;
        }
    }

    async fn run_stream(&self) -> Result<(), Status> {
        // The request's body is needed now, but the frames for it exist only after the plugin's
        // `Hello`. So the body first waits for the outbound half to be handed to it.
        let (attach, attached) = oneshot::channel::<Outbound>();
        let pool = self.pool.clone();
        let body = stream::once(attached)
            .flat_map(stream::iter)
            .flat_map(move |outbound| outbound.trimmed(&pool));
        let mut request = Request::new(body);
        let lane_name = match self.lane {
            Lane::Observer => "observer",
            Lane::Invocations => "invocations",
            Lane::Decisions | Lane::Unspecified => "decisions",
        };
        let metadata = request.metadata_mut();
        metadata.insert(wire::LANE_METADATA, MetadataValue::from_static(lane_name));

        let channel = self.connection.dial().await?;
        let opening = framing::open_stream(channel, "/hookwire.v1.SidecarService/Serve", request);
        let Ok(response) = timeout(HELLO_WITHIN, opening).await else {
            return Err(Status::deadline_exceeded(
                "it sent no Hello within 10 seconds",
            ));
        };
        let placement = Arc::new(Placement::default());
        let frames = PluginFrames::new(response?, Arc::clone(&placement));
        let reading = self.clone().read(frames, attach).boxed();
        let share = self.sidecar.share(&self.pool);
        share.follow(&placement, reading).await
    }

    /// Reads the plugin's `Hello`, hands the outbound half to `attach`, and reads the rest.
    async fn read(
        self,
        mut frames: PluginFrames,
        attach: oneshot::Sender<Outbound>,
    ) -> Result<(), Status> {
        let hello = read_hello(&mut frames).await?;
        // The drain of a removed address has come too early to reach this stream.
        if self.removed.is_cancelled() {
            return Ok(());
        }

        // The broker knows best which replica and lane it has dialled.
        let (inbound, outbound) = self.sidecar.attach(&Hello {
            instance: self.connection.address().to_owned(),
            lane: self.lane.into(),
            ..hello
        });
        // If the request has ended meanwhile, dropping the half closes the stream.
        drop(attach.send(outbound));
        inbound.read(frames).await
    }
}

/// Keeps a failure for `status`. The log gets each new kind of failure, and not each attempt.
fn note_failure(sidecar: &Sidecar, failure: String) {
    let is_down = sidecar.exchange().is_down();
    let last_end = &mut sidecar.process.lock().last_end;
    if is_down && *last_end != failure {
        tracing::warn!("the plugin is down: {failure}");
    }
    *last_end = failure;
}

#[cfg(test)]
mod tests {
    use std::{
        cell::Cell,
        future::{pending, ready},
    };

    use hookwire_core::limits::QueueLimits;
    use hookwire_proto::v1::{Call, Event};
    use hookwire_sdk::{Answer, Plugin};
    use prost::Message;
    use tokio::net::TcpListener;

    use super::*;
    use crate::clock;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// Starts a server that blocks every call with `message`, and returns its address.
    async fn start_guard(message: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let plugin = Plugin::new().decide("*", move |_| async move { Ok(Answer::block(message)) });
        tokio::spawn(async { plugin.listen(listener, "", Tls::default(), pending()).await });
        address
    }

    #[tokio::test]
    async fn calls_follow_a_name_to_its_new_address() {
        let old = start_guard("old").await;
        let new = start_guard("new").await;
        let resolved = Cell::new(&old);
        let sidecar = Sidecar::new("guard", QueueLimits::default());
        let slot = sidecar.update(|exchange| exchange.add_profile("work", Default::default()));
        let server = Server {
            address: Address::Host("guard".into(), 1),
            token: String::new(),
            tls: None,
        };

        let ask = || {
            let event = Event {
                session_id: "s".into(),
                ..Event::default()
            };
            let deadline = clock::now() + PATIENCE;
            sidecar.call(
                slot,
                event.encode_to_vec().into(),
                Call::default(),
                deadline,
            )
        };
        let calls = async {
            assert_eq!(ask().await.unwrap().message, "old");
            resolved.set(&new);
            while ask().await.expect("no call fails during the move").message == "old" {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let pool = Pool::default();
        let dialler = Dialler::new(&pool, &sidecar, &server, Lanes::DECISIONS);
        tokio::select! {
            () = dialler.run(|| ready(Ok(vec![resolved.get().clone()]))) => unreachable!(),
            moved = timeout(PATIENCE, calls) => moved.unwrap(),
        }
    }
}
