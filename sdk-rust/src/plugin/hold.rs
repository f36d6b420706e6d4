//! Lets a plugin answer an observed event later than its handler returns. The event is answered
//! once the handler has returned and the last [`Hold`] is gone.

use std::{
    fmt, mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use super::{Retry, settlement::Settlement};

/// Keeps an observed event unanswered until this value and all its clones are gone.
///
/// End a hold with [`acknowledge`](Self::acknowledge), [`retry`](Self::retry) or
/// [`fail`](Self::fail). Merely dropping it acknowledges the event too, unless the hold is
/// [`explicit`](Self::explicit) or is dropped by a panic, which fails the event.
///
/// The broker sends nothing more while 1024 events or 8 MiB are unacknowledged. So hold as much as
/// you like for work that is under way, and well below that for work that awaits a later event.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hold {
    acknowledgement: Option<Arc<Acknowledgement>>,
    is_explicit: bool,
}

impl Hold {
    pub(super) fn new(acknowledgement: Option<Arc<Acknowledgement>>) -> Self {
        Self {
            acknowledgement,
            is_explicit: false,
        }
    }

    /// Makes this hold, and each clone of it, need an answer. If one is dropped without an answer,
    /// as when its task is cancelled or returns early, the event is sent again.
    pub fn explicit(mut self) -> Self {
        self.is_explicit = true;
        self
    }

    /// Says that this hold lasts until a later event of its session has come. Without this, the
    /// later event would never come if the held one had been retried. Call it before the handler
    /// returns.
    pub fn until_later_event(self) -> Self {
        if let Some(acknowledgement) = &self.acknowledgement {
            acknowledgement
                .awaits_later_event
                .store(true, Ordering::Relaxed);
        }
        self
    }

    /// Says that this hold's work is done.
    pub fn acknowledge(mut self) {
        self.acknowledgement = None;
    }

    /// Asks for the event to be sent again, once its other holds are gone too.
    pub fn retry(self, retry: Retry) {
        self.settle(Settlement::Retry(retry));
    }

    /// Makes the event count as failed in `hookwire status`. A failed event is not sent again.
    pub fn fail(&self) {
        self.settle(Settlement::Failed("its work failed".to_owned()));
    }

    fn settle(&self, settlement: Settlement) {
        if let Some(acknowledgement) = &self.acknowledgement {
            acknowledgement.settlement.lock().merge(settlement);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.is_explicit {
            self.settle(Settlement::Abandoned);
        } else if std::thread::panicking() {
            self.settle(Settlement::Failed("its work panicked".to_owned()));
        }
    }
}

type OnRelease = Box<dyn FnOnce(Settlement) + Send>;

/// The state that the handler of one event and all holds on that event share.
#[derive(Default)]
pub(super) struct Acknowledgement {
    settlement: Mutex<Settlement>,
    on_release: Mutex<Option<OnRelease>>,
    awaits_later_event: AtomicBool,
}

/// Where an event stands when its handler has returned.
pub(super) enum Handled {
    Settled(Settlement),
    Held(Arc<Acknowledgement>),
}

impl Acknowledgement {
    /// Takes in what the handler has made of the event. A retry waits for no hold, since the
    /// session's next event must not run meanwhile.
    pub(super) fn after_handler(self: Arc<Self>, returned: Settlement) -> Handled {
        let is_held = Arc::strong_count(&self) > 1;
        let mut settlement = self.settlement.lock();
        settlement.merge(returned);
        if !is_held || matches!(*settlement, Settlement::Retry(_)) {
            return Handled::Settled(mem::take(&mut settlement));
        }
        drop(settlement);
        Handled::Held(self)
    }

    pub(super) fn awaits_later_event(&self) -> bool {
        self.awaits_later_event.load(Ordering::Relaxed)
    }

    /// Gives up this reference. `on_release` runs, on any thread, when the last one is gone.
    pub(super) fn on_release(
        self: Arc<Self>,
        on_release: impl FnOnce(Settlement) + Send + 'static,
    ) {
        *self.on_release.lock() = Some(Box::new(on_release));
    }
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        if let Some(on_release) = self.on_release.get_mut().take() {
            on_release(mem::take(self.settlement.get_mut()));
        }
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.settlement.fmt(formatter)
    }
}
