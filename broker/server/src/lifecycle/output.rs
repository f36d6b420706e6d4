//! Carries what a plugin prints into the broker's log, at a bounded rate.
//!
//! Output beyond the rate is read and counted, so a plugin never waits for the log, and one plugin
//! cannot crowd the others out of it (promise P8).

use std::{io, sync::Arc, time::Duration};

use hookwire_proto::text::printable;
use hookwire_proto::wire;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::{Instant, timeout_at},
};

use crate::sidecar::Sidecar;

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: u64 = 4096;
const MAX_LINES_PER_SECOND: usize = 500;
/// How many of the last lines `status` shows, and how much of each.
const KEPT_LINES: usize = 5;
const KEPT_LINE_BYTES: usize = 300;

/// Reads until the pipe closes.
pub(super) async fn forward(pipe: impl AsyncRead + Unpin, sidecar: Arc<Sidecar>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let mut second_ends_at = Instant::now();
    let mut lines_this_second = 0;
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut pipe).take(MAX_LINE_BYTES);
        if limited.read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let line = printable(String::from_utf8_lossy(&line).trim_end());
        tracing::info!(target: "output", "{line}");
        keep_for_status(&sidecar, line);

        if Instant::now() >= second_ends_at {
            second_ends_at = Instant::now() + Duration::from_secs(1);
            lines_this_second = 0;
        }
        lines_this_second += 1;
        if lines_this_second == MAX_LINES_PER_SECOND {
            let bytes = discard_until(&mut pipe, second_ends_at).await;
            tracing::warn!(
                bytes,
                "left out of the log, which takes {MAX_LINES_PER_SECOND} lines a second from a plugin"
            );
        }
    }
}

fn keep_for_status(sidecar: &Sidecar, line: String) {
    let kept = &mut sidecar.process.lock().last_output;
    if kept.len() == KEPT_LINES {
        kept.pop_front();
    }
    kept.push_back(wire::cut(line, KEPT_LINE_BYTES));
}

/// Throws output away until `end`, and returns how many bytes that was. If the pipe ends or fails
/// first, the caller's next read finds that out.
async fn discard_until(pipe: &mut (impl AsyncBufRead + Unpin), end: Instant) -> usize {
    let mut discarded = 0;
    // The clock is read here too, because a timeout does not fire while a read is always ready.
    while Instant::now() < end {
        let bytes = match timeout_at(end, pipe.fill_buf()).await {
            Ok(Ok(buffered)) if !buffered.is_empty() => buffered.len(),
            _ => break,
        };
        pipe.consume(bytes);
        discarded += bytes;
    }
    discarded
}
