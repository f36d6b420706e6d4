//! Remembers what was handled, so that an event whose acknowledgement was lost is not handled twice.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;

/// Well above the most that the broker has unacknowledged, which is all that it can repeat.
const REMEMBERED: usize = 8192;

/// Its clones share one memory.
#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<Remembered>>);

#[derive(Default)]
struct Remembered {
    ids: HashSet<Arc<str>>,
    oldest_first: VecDeque<Arc<str>>,
}

impl Repeats {
    pub(super) fn contains(&self, id: &str) -> bool {
        self.0.lock().ids.contains(id)
    }

    pub(super) fn remember(&self, id: Arc<str>) {
        let Remembered { ids, oldest_first } = &mut *self.0.lock();
        if id.is_empty() || !ids.insert(Arc::clone(&id)) {
            return;
        }
        oldest_first.push_back(id);
        if oldest_first.len() > REMEMBERED
            && let Some(oldest) = oldest_first.pop_front()
        {
            ids.remove(&oldest);
        }
    }
}
