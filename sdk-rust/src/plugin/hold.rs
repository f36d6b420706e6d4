//! Lets a plugin acknowledge an observed event later than its handler returns. The event is
//! acknowledged once the handler has returned and the last [`Hold`] is gone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::Result;

/// Keeps an observed event unacknowledged until this value and all its clones are dropped.
///
/// The broker sends nothing more while 1024 events or 8 MiB are unacknowledged. So hold as much as
/// you like for work that is under way, and well below that for work that awaits a later event.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hold(pub(super) Option<Arc<Acknowledgement>>);

impl Hold {
    /// Makes the event count as failed in `hookwire status`. A failed event is not sent again.
    pub fn fail(&self) {
        if let Some(acknowledgement) = &self.0 {
            acknowledgement.has_failed.store(true, Ordering::Relaxed);
        }
    }
}

/// The state that all holds on one event share.
#[derive(Debug, Default)]
pub(super) struct Acknowledgement {
    has_failed: AtomicBool,
    /// Tells the lane, when the last hold is dropped, whether the event has failed.
    released: Mutex<Option<oneshot::Sender<bool>>>,
}

impl Acknowledgement {
    /// Gives up the lane's own reference, after the handler has returned. Returns a future of the
    /// event's result, or `None` if nobody holds the event or has failed it.
    pub(super) fn if_held(
        this: Arc<Self>,
    ) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        let is_held = Arc::strong_count(&this) > 1;
        if !is_held && !this.has_failed.load(Ordering::Relaxed) {
            return None;
        }

        // `this` is still alive here, so the sender is in place before `drop` can look for it.
        let (released, has_failed) = oneshot::channel();
        *this.released.lock() = Some(released);
        Some(async {
            if has_failed.await? {
                return Err("its work failed".into());
            }
            Ok(())
        })
    }
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        if let Some(released) = self.released.get_mut().take() {
            // The send fails if the stream has ended. The broker then sends the event again.
            let _ = released.send(*self.has_failed.get_mut());
        }
    }
}
