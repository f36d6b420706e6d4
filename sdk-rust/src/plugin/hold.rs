//! Acknowledging an observed event later than its handler returns.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Result;

/// Keeps an observed event unacknowledged until this and all its clones are dropped.
///
/// The broker sends nothing more while 1024 events or 8 MiB are unacknowledged. So hold as much as you like for work that
/// is under way, and well below that for work that awaits a later event.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hold(pub(super) Option<Arc<Acknowledgement>>);

impl Hold {
    /// Has the event counted as failed in `hookwire status`. It is not sent again.
    pub fn fail(&self) {
        self.0
            .iter()
            .for_each(|acknowledgement| acknowledgement.has_failed.store(true, Ordering::Relaxed));
    }
}

#[derive(Debug, Default)]
pub(super) struct Acknowledgement {
    has_failed: AtomicBool,
    released: Mutex<Option<oneshot::Sender<bool>>>,
}

impl Acknowledgement {
    /// What becomes of the event, unless nobody has held or failed it.
    pub(super) fn if_held(
        this: Arc<Self>,
    ) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        if Arc::strong_count(&this) == 1 && !this.has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let (released, has_failed) = oneshot::channel();
        *this.released.lock() = Some(released);
        Some(async {
            if has_failed.await? {
                Err("its work failed".into())
            } else {
                Ok(())
            }
        })
    }
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        // If the stream has ended, the broker will send the event again.
        self.released
            .get_mut()
            .take()
            .map(|released| released.send(*self.has_failed.get_mut()));
    }
}
