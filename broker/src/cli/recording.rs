//! Reads an event file, plain or gzipped, one line at a time.
//!
//! No more than one line is in memory, and that line has a size limit. A bad line does not stop the
//! reading, so that a caller can report all of them.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow};
use flate2::bufread::MultiGzDecoder;
use hookwire_proto::{v1::Event, wire};
use hookwire_sdk::event_file::{self, Unreadable};

/// This is above the size of the largest event, whose envelope is longer as JSON than on the wire.
const MAX_LINE_BYTES: usize = wire::MAX_FRAME_BYTES + (1 << 20);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// One line of an event file.
pub(super) struct Line {
    /// The line's number, counted from 1.
    pub(super) number: usize,
    /// The event, or what is wrong with the line, in words that can follow "line 7".
    pub(super) event: Result<Event, String>,
}

impl Line {
    /// Returns the event of a line that an earlier pass over the file has found to be good.
    pub(super) fn checked_event(self) -> Result<Event> {
        let number = self.number;
        self.event
            .map_err(|reason| anyhow!("the file changed: line {number} {reason}"))
    }
}

/// The events and the bad lines of a file. Gaps and blank lines are left out.
pub(super) struct Lines<'a> {
    reader: Box<dyn BufRead + 'a>,
    read_line: fn(&[u8]) -> Result<Option<Event>, Unreadable>,
    /// The number and the text of the line that was read last.
    number: usize,
    text: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(file: impl Read + 'a) -> io::Result<Self> {
        let mut file = BufReader::new(file);
        let reader: Box<dyn BufRead> = if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            Box::new(BufReader::new(MultiGzDecoder::new(file)))
        } else {
            Box::new(file)
        };
        Ok(Self {
            reader,
            read_line: event_file::read_line,
            number: 0,
            text: Vec::new(),
        })
    }

    /// Gives each event the id, the source and the decision that were recorded for it.
    pub(super) fn keeping_the_past(mut self) -> Self {
        self.read_line = event_file::read_recorded_line;
        self
    }

    fn read_line(&mut self) -> io::Result<Option<Line>> {
        loop {
            self.number += 1;
            self.text.clear();
            let mut limited = self.reader.by_ref().take(MAX_LINE_BYTES as u64);
            if limited.read_until(b'\n', &mut self.text)? == 0 {
                return Ok(None);
            }

            let event = if self.text.len() == MAX_LINE_BYTES && !self.text.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
                Err("is too large: the limit for an event is 32 MiB".to_owned())
            } else {
                match (self.read_line)(&self.text) {
                    Ok(Some(event)) => Ok(event),
                    Ok(None) => continue,
                    Err(unreadable) => Err(unreadable.to_string()),
                }
            };
            return Ok(Some(Line {
                number: self.number,
                event,
            }));
        }
    }
}

impl Iterator for Lines<'_> {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_line().transpose()
    }
}
