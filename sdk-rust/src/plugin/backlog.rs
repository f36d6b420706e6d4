//! The observed items that wait for their handler. Items stand in named lines, and of each line at
//! most one is taken at a time, in order.

use std::collections::{HashMap, VecDeque};

/// Items in lines. The number of items is bounded by the `max_in_flight` in the stream's `Hello`.
pub(super) struct Backlog<T> {
    /// The first item of each line whose previous item has finished.
    ready: VecDeque<T>,
    /// For each line that has an item ready or taken, the items behind that one.
    lines: HashMap<String, VecDeque<T>>,
}

impl<T> Backlog<T> {
    pub(super) fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            lines: HashMap::new(),
        }
    }

    /// Whether no item waits, and each that was taken has finished.
    pub(super) fn is_idle(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn push(&mut self, line: &str, item: T) {
        match self.lines.get_mut(line) {
            Some(waiting) => waiting.push_back(item),
            None => self.open_line(line, item),
        }
    }

    /// Adds an item to its line, ahead of the first waiting item that `is_later` picks.
    pub(super) fn put_back(&mut self, line: &str, item: T, is_later: impl Fn(&T) -> bool) {
        match self.lines.get_mut(line) {
            Some(waiting) => {
                let place = waiting.iter().position(is_later);
                waiting.insert(place.unwrap_or(waiting.len()), item);
            }
            None => self.open_line(line, item),
        }
    }

    fn open_line(&mut self, line: &str, item: T) {
        self.lines.insert(line.to_owned(), VecDeque::new());
        self.ready.push_back(item);
    }

    /// Takes an item. Its line stands still until [`Self::finish`].
    pub(super) fn take(&mut self) -> Option<T> {
        self.ready.pop_front()
    }

    /// Lets a line move on, after the item that was taken from it.
    pub(super) fn finish(&mut self, line: &str) {
        match self.lines.get_mut(line).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => {
                self.lines.remove(line);
            }
        }
    }
}
