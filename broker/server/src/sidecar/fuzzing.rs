//! The fuzzer's entry point: a plugin that sends any frames at all.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use hookwire_core::{
    item::{Gap, GapReason, Item, ObservedEvent},
    lanes::Lanes,
    limits::QueueLimits,
};
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Hello, PluginFrame, plugin_frame::Frame},
};
use prost::Message;
use serde_json::value::RawValue;

use super::Sidecar;
use crate::clock;

/// Reads length-delimited frames, with a call, an event and a gap under way. Each `Hello` opens
/// another stream.
///
/// # Panics
///
/// Panics if the broker accepts a tool's arguments that are not a JSON object.
pub fn read_plugin_frames(mut input: &[u8]) {
    // The call's deadline needs a timer to exist. The runtime is never run.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime without I/O can always be built");
    let _context = runtime.enter();

    let sidecar = Sidecar::new("fuzzed", QueueLimits::default());
    let slot = sidecar.update(|exchange| exchange.add_profile("work", Default::default()));
    let hook = &Catalogue::bundled().hooks["pre_tool_call"];
    let powers = hook.powers(true, true);
    let event = Bytes::from(Event::new("pre_tool_call", "work").encode_to_vec());

    let deadline = clock::now() + Duration::from_secs(60);
    let mut call = pin!(sidecar.call(slot, event.clone(), powers.clone(), deadline));
    assert!(call.as_mut().now_or_never().is_none(), "the call is queued");
    sidecar.observe(slot, Item::Event(ObservedEvent::new(event, false)), None);
    sidecar.observe(slot, Item::Gap(Gap::new(GapReason::Poison, None)), None);

    let mut streams = vec![sidecar.attach(&Hello::default())];
    while let Ok(frame) = PluginFrame::decode_length_delimited(&mut input)
        && let Some((inbound, outbound)) = streams.last_mut()
    {
        // The plugin reads all that it can before it speaks.
        while let Some(Some(_)) = outbound.next().now_or_never() {}
        match &frame.frame {
            Some(Frame::Hello(hello)) => streams.push(sidecar.attach(hello)),
            _ => inbound.handle(frame),
        }
    }

    sidecar.status(slot, "work", Lanes::BOTH);
    if let Some(Ok(reply)) = call.now_or_never()
        && reply.judge(hook, &powers, Some(b"{}")).is_ok()
        && let Some(value) = reply.value
    {
        type Object = indexmap::IndexMap<String, Box<RawValue>>;
        assert!(serde_json::from_slice::<Object>(&value).is_ok());
    }
}
