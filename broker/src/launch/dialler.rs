//! Keeps streams open to each address of a plugin that is a gRPC server.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures::StreamExt;
use hookwire_proto::{
    encoded::BrokerFrame,
    v1::{Hello, Lane, PluginFrame},
    wire,
};
use hookwire_sdk::{
    Connection,
    channel::{backoff, root_cause},
};
use tokio::{
    sync::{Notify, oneshot},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status, client::Grpc, codegen::http::uri::PathAndQuery, metadata::MetadataValue,
};
use tracing::Instrument;

use crate::{
    config::{Place, Server},
    link::{HELLO_WITHIN, Lanes, Sidecar, read_hello},
};

/// A name is resolved this often, and sooner after a stream has failed.
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 64;

pub(super) async fn keep(sidecar: &Arc<Sidecar>, server: &Server, lanes: Lanes) {
    let scheme = if server.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let resolve = || async {
        Ok(match &server.place {
            Place::Socket(target) => vec![target.clone()],
            Place::Host(host, port) => tokio::net::lookup_host((host.as_str(), *port))
                .await?
                .map(|it| format!("{scheme}://{it}"))
                .collect(),
        })
    };
    follow(sidecar, server, lanes, resolve).await;
}

async fn follow<F>(sidecar: &Arc<Sidecar>, server: &Server, lanes: Lanes, resolve: impl Fn() -> F)
where
    F: Future<Output = io::Result<Vec<String>>>,
{
    let (mut known, mut streams) = (HashMap::<String, CancellationToken>::new(), JoinSet::new());
    let failed = Arc::new(Notify::new());
    loop {
        match resolve().await {
            // The addresses that it had may well still be right.
            Err(error) => note_failure(sidecar, format!("its name cannot be resolved: {error}")),
            Ok(mut targets) => {
                targets.sort();
                targets.truncate(MAX_ADDRESSES);
                for (target, gone) in known.extract_if(|target, _| !targets.contains(target)) {
                    gone.cancel();
                    sidecar.exchange().handle_drain_of(&target);
                }
                targets.retain(|target| !known.contains_key(target));
                for target in targets {
                    let gone = known.entry(target.clone()).or_default();
                    let connection = Connection::new(target, &server.token)
                        .tls(server.tls.clone().unwrap_or_default());
                    for lane in [Lane::Decisions, Lane::Observer]
                        .into_iter()
                        .filter(|&it| lanes.covers(it.into()))
                    {
                        let (sidecar, connection) = (Arc::clone(sidecar), connection.clone());
                        let replica = Replica {
                            sidecar,
                            connection,
                            lane,
                            gone: gone.clone(),
                        };
                        streams.spawn(replica.keep(Arc::clone(&failed)).in_current_span());
                    }
                }
            }
        }
        while streams.try_join_next().is_some() {}
        sleep(RESOLVE_EVERY / 10).await;
        drop(timeout(RESOLVE_EVERY * 9 / 10, failed.notified()).await);
    }
}

/// Logs each new kind of failure, and not each attempt.
fn note_failure(sidecar: &Sidecar, failure: String) {
    let is_down = sidecar.exchange().is_down();
    let last_end = &mut sidecar.process.lock().last_end;
    if *last_end != failure && is_down {
        tracing::warn!("the plugin is down: {failure}");
    }
    *last_end = failure;
}

/// One lane to one address.
struct Replica {
    sidecar: Arc<Sidecar>,
    connection: Connection,
    lane: Lane,
    /// The name no longer leads to it.
    gone: CancellationToken,
}

impl Replica {
    async fn keep(self, failed: Arc<Notify>) {
        let mut failures = 0_u32;
        while !self.gone.is_cancelled() {
            let started = Instant::now();
            let why = self.converse().await.map_or_else(
                |status| root_cause(&status),
                |()| "it ended the stream".into(),
            );
            note_failure(&self.sidecar, super::printable(&wire::cut(why, 300)));
            failed.notify_one();
            failures = if started.elapsed() > RESOLVE_EVERY {
                0
            } else {
                failures.saturating_add(1)
            };
            sleep(backoff(failures)).await;
        }
    }

    async fn converse(&self) -> Result<(), Status> {
        let mut client = Grpc::new(self.connection.dial().await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES);
        // The plugin speaks first, so the frames for it come from a stream that does not exist yet.
        let (attached, outbound) = oneshot::channel::<crate::link::Outbound>();
        let frames = futures::stream::once(outbound)
            .filter_map(|it| async { it.ok() })
            .flatten();
        let mut request = Request::new(
            frames
                .map(|frame| BrokerFrame { frame: Some(frame) })
                .boxed(),
        );
        let lane = if self.lane == Lane::Observer {
            "observer"
        } else {
            "decisions"
        };
        request
            .metadata_mut()
            .insert(wire::LANE_METADATA, MetadataValue::from_static(lane));
        let open = async {
            client
                .ready()
                .await
                .map_err(|error| Status::from_error(error.into()))?;
            let method = PathAndQuery::from_static("/hookwire.v1.SidecarService/Serve");
            client
                .streaming(
                    request,
                    method,
                    hookwire_proto::Codec::<BrokerFrame, PluginFrame>::default(),
                )
                .await
        };
        let silent = |_| Status::deadline_exceeded("it sent no Hello within 10 seconds");
        let mut frames = timeout(HELLO_WITHIN, open)
            .await
            .map_err(silent)??
            .into_inner();
        let hello = read_hello(&mut frames).await?;
        if self.gone.is_cancelled() {
            return Ok(());
        }
        let instance = self.connection.address().to_owned();
        let (inbound, outbound) = self.sidecar.attach(&Hello {
            instance,
            lane: self.lane.into(),
            ..hello
        });
        drop(attached.send(outbound));
        inbound.read(frames).await
    }
}

#[cfg(test)]
mod tests {
    use hookwire_proto::v1::{Call, Event};
    use hookwire_sdk::{Answer, Plugin, channel::Tls};
    use prost::Message;

    use super::*;
    use crate::delivery::QueueLimits;

    #[tokio::test]
    async fn calls_follow_a_name_to_its_new_address() {
        let mut targets = Vec::new();
        for name in ["old", "new"] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            targets.push(listener.local_addr().unwrap().to_string());
            let plugin = Plugin::new().decide("*", move |_| async move { Ok(Answer::block(name)) });
            tokio::spawn(async {
                plugin
                    .listen(listener, "", Tls::default(), std::future::pending())
                    .await
            });
        }
        let (sidecar, named) = (
            Sidecar::new("guard", QueueLimits::default()),
            std::cell::Cell::new(0),
        );
        let seat = sidecar.exchange().add_profile("work", Default::default());
        let server = Server {
            place: Place::Host("guard".into(), 1),
            token: String::new(),
            tls: None,
        };
        let resolve = || std::future::ready(Ok(vec![targets[named.get()].clone()]));
        let calls = async {
            let ask = || {
                let event = Event {
                    session_id: "s".into(),
                    ..Event::default()
                }
                .encode_to_vec()
                .into();
                sidecar.call(
                    seat,
                    event,
                    Call::default(),
                    Instant::now() + Duration::from_secs(60),
                )
            };
            assert_eq!(ask().await.unwrap().message, "old");
            named.set(1);
            while ask().await.expect("no call fails during the move").message == "old" {
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            () = follow(&sidecar, &server, Lanes::DECISIONS, resolve) => unreachable!(),
            moved = timeout(Duration::from_secs(60), calls) => moved.unwrap(),
        }
    }
}
