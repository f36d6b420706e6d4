//! The broker's part of the [ledger](hookwire_home::ledger): what the next broker must make good if
//! this one ends now (promises P6 and P7).
//!
//! Any thread can set and clear notes through a [`Ledger`], and never waits for the disk to do so.
//! The ledger's thread (`writer.rs`) writes them. An acknowledgement to a source first waits until
//! the notes that were set before it are written, so nothing is at risk that has not been noted.
//!
//! The notes that other processes have left are *inherited*. Each stays in this broker's ledger
//! until it has been made good, so a second crash loses none of them.

mod writer;

use std::{io, sync::Arc, time::Duration};

use hookwire_core::{
    id,
    item::{Gap, GapReason},
    plugin::QueueName,
};
use hookwire_home::{
    Home,
    ledger::{Changes, Note, Owed},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce, watch},
    time::{Instant, timeout_at},
};

use crate::{
    health::Health,
    threads::{Threads, Waits},
};

/// The name under which [`Health`] lists a problem with the file.
const PART: &str = "ledger";

/// After this long, an acknowledgement stops waiting for a ledger that is stalled. The broker is
/// then not ready, but the observers that need no disk go on getting their events (promise P8).
const PATIENCE: Duration = Duration::from_secs(1);

/// Where the events are that a note is about. Each holder has a note of its own for a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Holder {
    /// An observer's queue in memory.
    Sidecar,
    /// The way from a unary caller to the delivery thread.
    Unary,
    /// The way from the delivery thread to the store.
    Delivery,
    /// The store's memory, which has a gap that the store could not write.
    Store,
}

/// A note that an ended process has left.
pub(crate) struct Inherited {
    /// The key to clear once the note has been made good.
    pub(crate) key: String,
    pub(crate) note: Note,
}

/// A handle to the broker's ledger. The default one is never written, and is for tests.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    health: Health,
    /// Wakes the writer.
    changed: Notify,
    progress: watch::Sender<Progress>,
    /// Set once the writer has read the previous broker's notes.
    earlier_queues: SetOnce<Vec<QueueName>>,
    /// Notified whenever the writer has looked for inherited notes, unless it has found no more.
    inherited: Notify,
}

#[derive(Default)]
struct State {
    /// What the writer has yet to take.
    changes: Changes,
    /// How many notes have been set that an acknowledgement must wait for.
    version: u64,
    /// When the oldest of those that is not written yet was set.
    waiting_since: Option<Instant>,
    inherited: Vec<Inherited>,
    is_closing: bool,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The notes up to this version are written.
    written: u64,
    is_failing: bool,
    is_closed: bool,
}

impl Ledger {
    /// Starts the ledger's thread. Only the holder of the home's lock may call this.
    pub(crate) fn start(home: &Home, threads: &Threads) -> io::Result<Self> {
        let health = &threads.health;
        let ledger = Self(Arc::new(Shared {
            health: health.clone(),
            ..Shared::default()
        }));
        let writing = writer::run(ledger.clone(), home.clone(), health.clone());
        let thread = threads.start("ledger", Waits::ForDisk)?;
        thread.spawn(health.supervise("ledger task", writing));
        Ok(ledger)
    }

    /// Notes the gap that the queue's observer is owed if the broker ends now, or clears that note.
    pub(crate) fn note_owed(&self, holder: Holder, queue: &QueueName, gap: Option<Gap>) {
        let QueueName { plugin, profile } = queue;
        let key = format!("{holder:?}/{plugin}/{profile}");
        let Some(gap) = gap else {
            return self.clear(key);
        };
        let owed = Owed {
            plugin: plugin.clone(),
            profile: profile.clone(),
            reason: gap.reason.name().to_owned(),
            count: gap.count,
            exceptions: None,
        };
        self.set(key, Note::Owed(owed));
    }

    /// Notes a gap that a store holds only in memory, or clears that note.
    pub(crate) fn note_unwritten(&self, queue: &QueueName, gap: Option<Gap>) {
        self.note_owed(Holder::Store, queue, gap);
    }

    /// Notes a gap of unknown size that is already owed, and returns the key that clears the note.
    /// An empty name stands for all plugins, or for all profiles.
    pub(crate) fn note_loss(&self, plugin: &str, profile: &str, reason: GapReason) -> String {
        let key = format!("debt/{}", id::random());
        let owed = Owed {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
            reason: reason.name().to_owned(),
            ..Owed::default()
        };
        self.set(key.clone(), Note::Owed(owed));
        key
    }

    pub(crate) fn set(&self, key: String, note: Note) {
        let mut state = self.0.state.lock();
        if !note.is_about_session() {
            state.version += 1;
            state.waiting_since.get_or_insert_with(Instant::now);
        }
        state.changes.insert(key, Some(note));
        self.0.changed.notify_one();
    }

    /// Clears a note. A note that takes over from this one must be set first.
    pub(crate) fn clear(&self, key: String) {
        self.0.state.lock().changes.insert(key, None);
        self.0.changed.notify_one();
    }

    /// Waits until the notes that have been set so far are written, however long that takes.
    pub(crate) async fn until_written(&self) {
        let version = self.0.state.lock().version;
        self.until(|progress| progress.written >= version).await;
    }

    /// The same, but only for as long as the ledger is neither failing nor stalled.
    pub(crate) async fn until_written_if_possible(&self) {
        let (version, waiting_since) = {
            let state = self.0.state.lock();
            (state.version, state.waiting_since)
        };
        if let Some(since) = waiting_since {
            let ended = self.until(|progress| progress.written >= version || progress.is_failing);
            if timeout_at(since + PATIENCE, ended).await.is_err() {
                // The writer takes this back when it has caught up.
                let problem = "is not being written; check the disk that has HOOKWIRE_HOME";
                self.0.health.report(PART, Some(problem.to_owned()));
            }
        }
    }

    /// Returns the queues in which the previous broker may have left records.
    pub(crate) async fn earlier_queues(&self) -> Vec<QueueName> {
        self.0.earlier_queues.wait().await.clone()
    }

    /// Waits for inherited notes. The first call returns as soon as the ledger has been read, even
    /// if there are none. Dropping the future loses nothing.
    pub(crate) async fn next_inherited(&self) -> Vec<Inherited> {
        self.0.inherited.notified().await;
        std::mem::take(&mut self.0.state.lock().inherited)
    }

    /// Writes the last notes, and records that the broker has stopped in good order.
    pub(crate) async fn close(&self) {
        self.0.state.lock().is_closing = true;
        self.0.changed.notify_one();
        self.until(|progress| progress.is_closed).await;
    }

    async fn until(&self, condition: impl FnMut(&Progress) -> bool) {
        // The wait cannot fail, because `self` holds the sender.
        drop(self.0.progress.subscribe().wait_for(condition).await);
    }

    /// Returns the gaps that are noted in a ledger that is never written.
    #[cfg(test)]
    pub(crate) fn owed(&self) -> Vec<Owed> {
        let mut owed = Vec::new();
        for note in self.0.state.lock().changes.values() {
            if let Some(Note::Owed(note)) = note {
                owed.push(note.clone());
            }
        }
        owed
    }
}
