//! Reads an event file, plain or gzipped, a line at a time.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use hookwire_proto::{
    v1::{Decision, Event},
    wire,
};
use hookwire_sdk::event_file::{self, Unreadable};

/// Above the largest event, whose envelope is longer as JSON than on the wire.
const MAX_LINE_BYTES: usize = wire::MAX_FRAME_BYTES + (1 << 20);

/// A line's number, and its event or what is wrong with it.
pub(super) type Line = (usize, Result<Event, String>);

/// The file's events and bad lines. Gaps and blank lines are left out.
pub(super) fn lines<'a>(
    file: impl Read + 'a,
) -> io::Result<impl Iterator<Item = io::Result<Line>> + 'a> {
    lines_read_by(file, event_file::read_line)
}

/// The same, and each event keeps the verdict that was recorded for it.
pub(super) fn decided_lines<'a>(
    file: impl Read + 'a,
) -> io::Result<impl Iterator<Item = io::Result<Line>> + 'a> {
    lines_read_by(file, |line| {
        let decision = event_file::read_verdict(line).map(|it| Decision {
            verdict: it.into(),
            ..Decision::default()
        });
        Ok(event_file::read_line(line)?.map(|event| Event {
            decision: decision.map(Box::new),
            ..event
        }))
    })
}

fn lines_read_by<'a>(
    file: impl Read + 'a,
    read: fn(&[u8]) -> Result<Option<Event>, Unreadable>,
) -> io::Result<impl Iterator<Item = io::Result<Line>> + 'a> {
    let mut file = BufReader::new(file);
    let mut file: Box<dyn BufRead> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        _ => Box::new(file),
    };
    let (mut number, mut line) = (0, Vec::new());
    let mut next = move || loop {
        line.clear();
        number += 1;
        if file
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut line)?
            == 0
        {
            return Ok(None);
        }
        if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            file.skip_until(b'\n')?;
            return Ok(Some((
                number,
                Err("is too large: the limit for an event is 32 MiB".to_owned()),
            )));
        }
        if let Some(event) = read(&line).transpose() {
            return Ok(Some((number, event.map_err(|why| why.to_string()))));
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
