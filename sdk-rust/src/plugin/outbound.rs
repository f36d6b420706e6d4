//! The frames that a plugin sends on one stream. The first frame is always `Hello`.

use std::{collections::BTreeMap, sync::LazyLock};

use futures::{Stream, StreamExt};
use hookwire_proto::{
    v1::{self, PluginFrame, plugin_frame::Frame},
    wire,
};
use tokio::{sync::mpsc, task::consume_budget};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Plugin;

/// How many frames may wait for the connection before the lane itself waits.
const QUEUED_FRAMES: usize = 256;
const OBSERVED_IN_FLIGHT: u32 = 1024;
const DEFAULT_CONCURRENT_CALLS: u32 = 1024;

/// Tells this process from other replicas. A process id would not do, since it is the same in every
/// container.
static INSTANCE: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());

/// The sending half of a stream to the broker.
pub(super) struct Outbound(pub(super) mpsc::Sender<PluginFrame>);

impl Outbound {
    /// Returns the sending half, and the frames for gRPC to carry, which begin with the `Hello` of
    /// `plugin` on this lane.
    pub(super) fn open(
        plugin: &Plugin,
        lane: v1::Lane,
    ) -> (Self, impl Stream<Item = PluginFrame> + use<>) {
        let (sender, receiver) = mpsc::channel(QUEUED_FRAMES);
        let hello = PluginFrame {
            frame: Some(Frame::Hello(hello(plugin, lane))),
        };
        let frames = futures::stream::iter([hello]).chain(ReceiverStream::new(receiver));
        (Self(sender), frames)
    }

    /// Sends the reply to a step of work, if the step has one. Either way the connection's task
    /// gets a turn from time to time.
    pub(super) async fn send_reply(&self, reply: Option<v1::Reply>) -> Result<(), Status> {
        match reply {
            Some(reply) => self.send(Frame::Reply(reply)).await?,
            None => consume_budget().await,
        }
        Ok(())
    }

    /// Reports the plugin's health in each profile.
    pub(super) async fn send_health(
        &self,
        reports: BTreeMap<String, v1::Health>,
        leaving: bool,
    ) -> Result<(), Status> {
        for (profile, health) in reports {
            self.send(Frame::Health(v1::Health { profile, ..health }))
                .await?;
        }
        // The report for all profiles comes last, because it tells the broker that the plugin has
        // started.
        let of_all = v1::Health {
            leaving,
            ..v1::Health::default()
        };
        self.send(Frame::Health(of_all)).await
    }

    async fn send(&self, frame: Frame) -> Result<(), Status> {
        let frame = PluginFrame { frame: Some(frame) };
        self.0.send(frame).await.map_err(|_| stream_ended())
    }
}

pub(super) fn stream_ended() -> Status {
    Status::unavailable("the broker ended the stream")
}

fn hello(plugin: &Plugin, lane: v1::Lane) -> v1::Hello {
    let carries_calls = match lane {
        v1::Lane::Observer => false,
        v1::Lane::Invocations => true,
        v1::Lane::Decisions | v1::Lane::Unspecified => !plugin.deciders.is_empty(),
    };
    let max_in_flight = if carries_calls {
        plugin
            .max_concurrent_calls
            .unwrap_or(DEFAULT_CONCURRENT_CALLS)
    } else {
        OBSERVED_IN_FLIGHT
    };
    let mut features = vec![wire::GAP_REPLIES, wire::HEALTH, wire::RETRY, wire::BATCHES];
    if plugin.provisions.is_some() {
        features.push(wire::INVOCATIONS);
    }
    v1::Hello {
        instance: INSTANCE.clone(),
        max_in_flight,
        max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
        lane: lane.into(),
        features: features.into_iter().map(str::to_owned).collect(),
        provisions: plugin.provisions.clone(),
        registration: plugin.registration.clone(),
        handlers: Some(v1::Handlers {
            decides: plugin.deciders.keys().cloned().collect(),
            observes: plugin.observers.keys().cloned().collect(),
        }),
    }
}
