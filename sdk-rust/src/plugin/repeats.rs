//! Remembers what was handled, so that an event whose acknowledgement was lost is not handled twice.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

/// Well above the most that the broker has unacknowledged, which is all that it can repeat.
const REMEMBERED: usize = 8192;

#[derive(Default)]
pub(super) struct Repeats {
    ids: HashSet<Arc<str>>,
    oldest_first: VecDeque<Arc<str>>,
}

impl Repeats {
    pub(super) fn contains(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    pub(super) fn remember(&mut self, id: Arc<str>) {
        if id.is_empty() || !self.ids.insert(Arc::clone(&id)) {
            return;
        }
        self.oldest_first.push_back(id);
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }
}
