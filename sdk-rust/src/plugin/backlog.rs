//! The observed items that wait for their handler. Items stand in named lines, and of each line at
//! most one is taken at a time, in order.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

/// Items in lines. The number of items is bounded by the `max_in_flight` in the stream's `Hello`.
pub(super) struct Backlog<T> {
    /// The waiting items of each line that has any, or has had one taken that has not finished.
    lines: HashMap<Arc<str>, VecDeque<T>>,
    /// The lines whose previous item has finished, in the order of their turns.
    ready: VecDeque<Arc<str>>,
}

impl<T> Backlog<T> {
    pub(super) fn new() -> Self {
        Self {
            lines: HashMap::new(),
            ready: VecDeque::new(),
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
        let line = Arc::from(line);
        self.lines.insert(Arc::clone(&line), VecDeque::from([item]));
        self.ready.push_back(line);
    }

    /// Removes the waiting item that `is_wanted`, if there is one.
    pub(super) fn remove(&mut self, is_wanted: impl Fn(&T) -> bool) {
        for waiting in self.lines.values_mut() {
            if let Some(index) = waiting.iter().position(&is_wanted) {
                waiting.remove(index);
                return;
            }
        }
    }

    /// Takes an item. Its line stands still until [`Self::finish`].
    pub(super) fn take(&mut self) -> Option<T> {
        loop {
            let line = self.ready.pop_front()?;
            match self.lines.get_mut(&line).and_then(VecDeque::pop_front) {
                Some(item) => return Some(item),
                None => self.lines.remove(&line),
            };
        }
    }

    /// Has a line stand still until [`Self::finish`], for an item that has not had to wait in it.
    pub(super) fn occupy(&mut self, line: &str) {
        if !self.lines.contains_key(line) {
            self.lines.insert(line.into(), VecDeque::new());
        }
    }

    /// Lets a line move on, after the item that was taken from it.
    pub(super) fn finish(&mut self, line: &str) {
        match self.lines.get_key_value(line) {
            Some((line, waiting)) if !waiting.is_empty() => self.ready.push_back(Arc::clone(line)),
            Some(_) => drop(self.lines.remove(line)),
            None => {}
        }
    }
}
