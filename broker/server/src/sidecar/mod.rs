//! The broker's handle to one sidecar, which drives the core's [`Exchange`] for async callers.
//!
//! A handle lasts through the restarts of its process, and can be used from any thread. It only
//! carries messages: the `lifecycle` module starts and stops what is behind it, and dropping a
//! handle stops nothing and acknowledges nothing.

mod forwarding;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
pub(crate) mod grant;
mod receipt;
mod staged;
mod startup;
mod status;
mod stream;
#[cfg(test)]
pub(crate) mod test_observer;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    ops::Deref,
    sync::{Arc, OnceLock},
    task::Waker,
    time::Instant,
};

use bytes::Bytes;
use foldhash::fast::FixedState;
use hookwire_core::{
    exchange::{CallId, Entry, Exchange, Output, Slot, StreamId},
    item::Item,
    limits::QueueLimits,
    routing::Declared,
};
use hookwire_proto::{
    Cause, Failure,
    v1::{Call, Reply},
};
use parking_lot::{Mutex, MutexGuard};
use scopeguard::ScopeGuard;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout_at,
};

pub(crate) use self::{
    grant::CallbackGrant,
    receipt::{Ack, Receipt, StoredRecord},
    staged::Staged,
    startup::{Phase, Startup},
    status::{ProcessStatus, StoreStatus},
    stream::{HELLO_WITHIN, Outbound, PluginFrames, read_hello},
};
use crate::clock;

/// One plugin as it runs for one profile, or for several if it is shared.
///
/// Hold only one of the locks at a time, and never across an `await`.
pub(crate) struct Sidecar {
    driver: Mutex<Driver>,
    pub(crate) process: Mutex<ProcessStatus>,
    pub(crate) startup: Startup,
    /// The plugin's hooks and provisions, as its last `Hello` gave them.
    pub(crate) declared: Mutex<Declared>,
    /// Notified when `declared` has changed.
    pub(crate) on_declared: OnceLock<Arc<Notify>>,
    /// What each served profile lets the plugin ask of its hosts.
    pub(crate) callbacks: Mutex<BTreeMap<String, CallbackGrant>>,
    /// The state of each profile's durable queue, if the plugin has one.
    pub(crate) stored: Mutex<BTreeMap<Slot, StoreStatus>>,
    /// The same for the events that are on their way into those queues.
    pub(crate) pending: Mutex<BTreeMap<Slot, StoreStatus>>,
}

/// An exchange, with the tasks that are waiting for its outputs.
struct Driver {
    exchange: Exchange<Receipt>,
    callers: HashMap<CallId, oneshot::Sender<Result<Reply, Failure>>, FixedState>,
    /// The task of each stream that has nothing to write.
    wakers: Vec<(StreamId, Waker)>,
    /// Where each profile that has been handed over has gone.
    successors: BTreeMap<Slot, forwarding::Successor>,
}

impl Driver {
    /// Acts on the exchange's outputs. This must follow every change, under the same lock.
    fn dispatch(&mut self) {
        let unix_now = LazyCell::new(clock::unix_now);
        while let Some(output) = self.exchange.poll_output() {
            match output {
                Output::Answer(id, answer) => {
                    if let Some(caller) = self.callers.remove(&id) {
                        // The caller may have left this very moment, and then needs no answer.
                        drop(caller.send(answer));
                    }
                }
                Output::Settled(receipt, settlement) => receipt.settle(settlement, *unix_now),
                Output::Retried(receipt) => receipt.count_retry(),
                Output::Wake(stream) => {
                    for (_, waker) in self.wakers.extract_if(.., |(id, _)| *id == stream) {
                        waker.wake();
                    }
                }
            }
        }
    }
}

impl Sidecar {
    pub(crate) fn new(plugin: &str, queue: QueueLimits) -> Arc<Self> {
        let driver = Driver {
            exchange: Exchange::new(plugin.to_owned(), queue),
            callers: HashMap::default(),
            wakers: Vec::new(),
            successors: BTreeMap::new(),
        };
        Arc::new(Self {
            driver: Mutex::new(driver),
            process: Mutex::default(),
            startup: Startup::default(),
            declared: Mutex::default(),
            on_declared: OnceLock::new(),
            callbacks: Mutex::default(),
            stored: Mutex::default(),
            pending: Mutex::default(),
        })
    }

    /// Locks the exchange for reading.
    pub(crate) fn exchange(&self) -> impl Deref<Target = Exchange<Receipt>> {
        MutexGuard::map(self.driver.lock(), |driver| &mut driver.exchange)
    }

    /// Changes the exchange, and acts on what follows from the change.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Exchange<Receipt>) -> T) -> T {
        self.drive(|driver| change(&mut driver.exchange))
    }

    /// Does what [`Self::observe_all`] does, for one item.
    pub(crate) fn observe(&self, slot: Slot, item: Item, receipt: Option<Receipt>) {
        self.observe_all([(slot, Entry { item, receipt })]);
    }

    /// Forgets a profile, unless the sidecar serves it or has items for it. Returns whether the
    /// profile is gone.
    pub(crate) fn remove_profile(&self, slot: Slot, name: &str) -> bool {
        let is_removed = self.update(|exchange| exchange.remove_profile(slot));
        if is_removed {
            self.clear_store_status(slot);
            self.process.lock().reports.remove(name);
            self.callbacks.lock().remove(name);
        }
        is_removed
    }

    /// Makes one call, which ends by `deadline` whatever the plugin does (promise P2). Dropping the
    /// future cancels the call.
    pub(crate) async fn call(
        &self,
        slot: Slot,
        event: Bytes,
        powers: Call,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        let (caller, answer) = oneshot::channel();
        let id = self.drive(|driver| {
            let now = clock::now();
            let id = driver
                .exchange
                .handle_call(slot, event, powers, deadline, now);
            driver.callers.insert(id, caller);
            id
        });

        let cancel_on_drop = scopeguard::guard((), |()| {
            self.drive(|driver| {
                driver.callers.remove(&id);
                driver.exchange.handle_cancellation(id);
            });
        });
        let answer = timeout_at(deadline.into(), answer).await;
        ScopeGuard::into_inner(cancel_on_drop);

        match answer {
            // The exchange knows only that no process is there. The operator wants to know why.
            Ok(Ok(Err(failure))) if failure.cause == Cause::Unavailable => {
                Err(Cause::Unavailable.with(&self.process.lock().last_end))
            }
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) | Err(_) => self.drive(|driver| {
                driver.callers.remove(&id);
                Err(driver.exchange.handle_deadline(id, clock::now()).into())
            }),
        }
    }

    fn drive<T>(&self, change: impl FnOnce(&mut Driver) -> T) -> T {
        let mut driver = self.driver.lock();
        let result = change(&mut driver);
        driver.dispatch();
        if driver.exchange.has_unsent() {
            self.startup.note_work();
        }
        result
    }
}
