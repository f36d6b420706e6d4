//! Sizes, HTTP/2 settings and feature names that both ends of a connection use.

use std::time::Duration;

/// The largest frame that the broker and our SDKs accept.
pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// Room kept in a frame for what surrounds its event or value.
pub const FRAME_HEADROOM: usize = 32 << 10;
/// The largest event that a gateway sends.
pub const MAX_EVENT_BYTES: usize = MAX_FRAME_BYTES - FRAME_HEADROOM;
/// The longest message that a block, an ask or an error carries.
pub const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// The largest HTTP/2 frame. With the default of 16 KiB, a large payload takes 1.6 times as long.
pub const HTTP2_FRAME_BYTES: u32 = 1 << 20;
/// A stream's flow-control window, large enough that no usual payload waits for an update.
pub const HTTP2_STREAM_WINDOW: u32 = 16 << 20;
/// A connection's flow-control window. It is twice a stream's, so that one stalled stream leaves
/// room for the others.
pub const HTTP2_CONNECTION_WINDOW: u32 = 32 << 20;

/// The feature by which a plugin says that it answers gaps. The broker then keeps each gap until
/// the plugin has answered it.
pub const GAP_REPLIES: &str = "gap-replies";
/// The metadata in which a broker that dials a plugin names the stream's lane.
pub const LANE_METADATA: &str = "hookwire-lane";
/// The feature by which a plugin says that it sends `Health` frames, the first as soon as it is
/// welcomed. The broker shows them in its status.
pub const HEALTH: &str = "health";
/// The feature by which a broker says that an observer may ask for an event to be sent again later.
pub const RETRY: &str = "retry";
/// The feature by which a plugin says that it takes several observed events in one delivery, and a
/// broker that it takes one reply for many.
pub const BATCHES: &str = "batches";
/// The file that a plugin keeps in a profile's data folder while it is busy. A broker that starts
/// then starts the plugin too, even if the profile is not listed.
pub const BUSY_FILE: &str = "busy";
/// The feature by which a broker says that it reads a reply's `holding`.
pub const HOLDING: &str = "holding";
/// The feature by which a plugin says that it provides tools, commands or skills, and a broker that
/// it knows the lane for invocations.
pub const INVOCATIONS: &str = "invocations";
/// The feature by which a broker says that it drains a stream whose `Health` has `leaving`.
pub const LEAVING: &str = "leaving";
/// The metadata by which a source asks to hear that a batch was received, before it is stored.
pub const RECEIPTS_METADATA: &str = "hookwire-receipts";
/// The `part` of the problem that a broker has while it stops.
pub const SHUTDOWN: &str = "shutdown";

/// The frame limit of a gRPC receiver that states none.
const GRPC_DEFAULT_FRAME_BYTES: usize = 4 << 20;

/// The most content that a frame may hold for a receiver that stated this frame limit. Zero stands
/// for gRPC's default limit.
pub fn content_limit(stated_frame_bytes: u32) -> usize {
    let frame_bytes = match stated_frame_bytes {
        0 => GRPC_DEFAULT_FRAME_BYTES,
        stated => stated as usize,
    };
    frame_bytes.clamp(2 * FRAME_HEADROOM, MAX_FRAME_BYTES) - FRAME_HEADROOM
}

/// Converts a duration to the wire's milliseconds. The result is never zero, which means "unset".
pub fn millis(duration: Duration) -> u32 {
    u32::try_from(duration.as_millis())
        .unwrap_or(u32::MAX)
        .max(1)
}

/// Cuts `text` to at most `bytes`, between characters.
pub fn cut(mut text: String, bytes: usize) -> String {
    let mut end = bytes.min(text.len());
    while !text.is_char_boundary(end) {
        end -= 1;
    }
    text.truncate(end);
    text
}
