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

/// With HTTP/2's default of 16 KiB, a large payload takes 1.6 times as long.
pub const HTTP2_FRAME_BYTES: u32 = 1 << 20;
/// Large enough that no usual payload waits for a window update.
pub const HTTP2_STREAM_WINDOW: u32 = 16 << 20;
/// Twice a stream's window, so that one stalled stream leaves room for the others.
pub const HTTP2_CONNECTION_WINDOW: u32 = 32 << 20;

/// The plugin answers gaps, so the broker keeps each one until it has.
pub const GAP_REPLIES: &str = "gap-replies";
/// The metadata in which a broker that dials a plugin names the stream's lane.
pub const LANE_METADATA: &str = "hookwire-lane";
/// The broker shows `Health` frames in its status; a plugin sends one as soon as it is welcomed.
pub const HEALTH: &str = "health";

/// The most content that a frame may hold for a receiver that stated this frame limit, where zero is gRPC's default.
pub fn content_limit(stated_frame_bytes: u32) -> usize {
    let frame_bytes = if stated_frame_bytes == 0 {
        4 << 20
    } else {
        stated_frame_bytes as usize
    };
    frame_bytes.clamp(2 * FRAME_HEADROOM, MAX_FRAME_BYTES) - FRAME_HEADROOM
}

/// A duration as the wire's milliseconds. It is never zero, which would mean "unset".
pub fn millis(duration: Duration) -> u32 {
    u32::try_from(duration.as_millis())
        .unwrap_or(u32::MAX)
        .max(1)
}

/// Cuts `text` to at most `bytes`, between characters.
pub fn cut(mut text: String, bytes: usize) -> String {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    text.truncate(end.unwrap_or(0));
    text
}
