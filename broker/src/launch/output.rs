//! Carries what a plugin prints into the broker's log, at a bounded rate.

use std::{io, sync::Arc, time::Duration};

use hookwire_proto::wire;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::{Instant, timeout_at},
};

use crate::link::Sidecar;

const MAX_LINE_BYTES: u64 = 4096;
const MAX_LINES_PER_SECOND: usize = 500;
const KEPT_LINES: usize = 5;

/// Reads until the pipe closes. Output beyond the rate is read and counted, so that a plugin never waits for the log.
pub(super) async fn forward(pipe: impl AsyncRead + Unpin, sidecar: Arc<Sidecar>) -> io::Result<()> {
    let mut pipe = BufReader::new(pipe);
    let (mut second_ends, mut lines) = (Instant::now(), 0);
    loop {
        let mut line = Vec::new();
        if (&mut pipe)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await?
            == 0
        {
            return Ok(());
        }
        let line = printable(String::from_utf8_lossy(&line).trim_end());
        tracing::info!(target: "output", "{line}");
        {
            let kept = &mut sidecar.process.lock().last_output;
            kept.push_back(wire::cut(line, 300));
            kept.drain(..kept.len().saturating_sub(KEPT_LINES));
        }

        if Instant::now() >= second_ends {
            (second_ends, lines) = (Instant::now() + Duration::from_secs(1), 0);
        }
        lines += 1;
        if lines == MAX_LINES_PER_SECOND {
            let mut bytes = 0;
            while Instant::now() < second_ends
                && let Ok(Ok(read @ 1..)) = timeout_at(second_ends, pipe.fill_buf())
                    .await
                    .map(|read| read.map(<[u8]>::len))
            {
                pipe.consume(read);
                bytes += read;
            }
            tracing::warn!(
                bytes,
                "left out of the log, which takes {MAX_LINES_PER_SECOND} lines a second from a plugin"
            );
        }
    }
}

/// `text` with its control characters spelt out, so that it stays one line of text in a log or on a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            printable.extend(character.escape_default())
        } else {
            printable.push(character)
        }
    }
    printable
}
