//! For the fuzzer: a plugin that sends any frames at all.

use std::{task::Waker, time::Duration};

use futures::StreamExt;
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Hello, PluginFrame, plugin_frame::Frame},
};
use prost::Message;
use tokio::{sync::oneshot, time::Instant};

use super::Sidecar;
use crate::delivery::{Gap, Item, Observed, QueueLimits};

/// Reads length-delimited frames, with a call, an event and a gap under way. Each hello opens another stream.
pub fn read_plugin_frames(mut input: &[u8]) {
    let (sidecar, hook) = (
        Sidecar::new("fuzzed", QueueLimits::default()),
        &Catalogue::bundled().hooks["pre_tool_call"],
    );
    let seat = sidecar.exchange().add_profile("work", Default::default());
    let (event, powers) = (
        bytes::Bytes::from(Event::new("pre_tool_call", "work").encode_to_vec()),
        hook.powers(true, true),
    );
    let (answerer, mut answer) = oneshot::channel();
    sidecar.exchange().handle_call(
        seat,
        event.clone(),
        powers.clone(),
        Instant::now() + Duration::from_secs(60),
        answerer,
    );
    sidecar
        .exchange()
        .handle_observed(seat, Item::Event(Observed::new(event, false)));
    sidecar
        .exchange()
        .handle_observed(seat, Item::Gap(Gap::new("poison", None)));

    let mut streams = vec![sidecar.attach(&Hello::default())];
    while let (Ok(frame), Some((inbound, outbound))) = (
        PluginFrame::decode_length_delimited(&mut input),
        streams.last_mut(),
    ) {
        while let std::task::Poll::Ready(Some(_)) =
            outbound.poll_next_unpin(&mut std::task::Context::from_waker(Waker::noop()))
        {}
        match &frame.frame {
            Some(Frame::Hello(hello)) => streams.push(sidecar.attach(hello)),
            _ => inbound.handle(frame),
        }
    }
    sidecar.status(seat, "work", super::Lanes::BOTH);
    if let Ok(Ok(reply)) = answer.try_recv()
        && reply.judge(hook, &powers, Some(b"{}")).is_ok()
    {
        assert!(
            reply
                .value
                .is_none_or(|value| serde_json::from_slice::<hookwire_sdk::Object>(&value).is_ok())
        );
    }
}
