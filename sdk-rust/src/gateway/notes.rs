//! The gateway's part of the [ledger](hookwire_home::ledger): what would be lost in silence if this
//! process ended now (promise P7).
//!
//! One task keeps the note up to date, and does its I/O on the blocking pool. So a stalled disk
//! delays no event, and it delays a caller that waits for the note only once (promise P1).
//!
//! A broker on another machine cannot collect the notes in this home. So a gateway that connects to
//! such a broker takes over the losses of the gateways that have ended here.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use hookwire_home::{
    Home,
    ledger::{self, Changes, Ledger, LeftNote, Note, Unsent},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout},
};

use super::outbox::Outbox;

const KEY: &str = "unsent";
/// A note is written again this often, in case its file was deleted or could not be written.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The handle of the task that writes the note. After the handle is dropped, the task writes what
/// was asked of it and then releases the ledger.
pub(super) struct Notes {
    /// How many updates have been asked for.
    asked: watch::Sender<u64>,
    /// How many of those updates are done. The first one claims the ledger's file.
    done: watch::Receiver<u64>,
    /// The disk counts as slow until this update is done.
    overdue: AtomicU64,
    is_closed: Arc<AtomicBool>,
}

impl Notes {
    pub(super) fn start(home: &Home, source_id: String, outbox: Arc<Mutex<Outbox>>) -> Self {
        let (asked, requests) = watch::channel(1);
        let (reports, done) = watch::channel(0);
        let is_closed = Arc::<AtomicBool>::default();
        let writer = Writer {
            home: home.clone(),
            connection: ledger::connection_of(home),
            source_id,
            outbox,
            is_closed: Arc::clone(&is_closed),
            requests,
            reports,
        };
        tokio::spawn(writer.run(Ledger::for_gateway(home)));
        Self {
            asked,
            done,
            overdue: AtomicU64::new(0),
            is_closed,
        }
    }

    /// Has the note brought up to date with the outbox, at once.
    pub(super) fn update(&self) {
        self.asked.send_modify(|asked| *asked += 1);
    }

    /// From now on, the note has exact counts and the goodbye.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.update();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Waits up to `limit` for the updates that were asked for so far.
    pub(super) async fn wait(&self, limit: Duration) {
        let asked = *self.asked.borrow();
        let mut done = self.done.clone();
        let is_late = timeout(limit, done.wait_for(|&done| done >= asked))
            .await
            .is_err();
        if is_late {
            self.overdue.store(asked, Ordering::Relaxed);
        }
    }

    /// Whether an earlier wait has run out, and the disk has still not caught up.
    pub(super) fn is_slow(&self) -> bool {
        *self.done.borrow() < self.overdue.load(Ordering::Relaxed)
    }
}

struct Writer {
    home: Home,
    /// This is empty if the broker is the home's own.
    connection: String,
    source_id: String,
    outbox: Arc<Mutex<Outbox>>,
    is_closed: Arc<AtomicBool>,
    requests: watch::Receiver<u64>,
    reports: watch::Sender<u64>,
}

impl Writer {
    async fn run(mut self, mut ledger: Ledger) {
        let mut has_warned = false;
        let mut takes_over = !self.connection.is_empty();
        let mut next_look = Instant::now();
        let mut taken_over = Vec::new();
        let mut syncer = Syncer::default();
        loop {
            let asked = *self.requests.borrow_and_update();
            let is_closed = self.is_closed.load(Ordering::Relaxed);
            if takes_over && !is_closed && Instant::now() >= next_look {
                next_look = Instant::now() + CHECK_INTERVAL;
                taken_over.extend(self.take_over_losses().await);
            }
            let note = self.note(is_closed);
            let has_note = note.is_some();

            let changes = Changes::from([(KEY.to_owned(), note.map(Note::Unsent))]);
            let writing = spawn_blocking(move || (ledger.write(changes), ledger));
            // The write fails to run only if the runtime is shutting down.
            let Ok((outcome, returned)) = writing.await else {
                return;
            };
            ledger = returned;
            if let Err(error) = &outcome
                && has_note
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    %error,
                    "cannot note which events the broker lacks, so they may be lost without a gap; \
                     give this process a hookwire home that it can write to"
                );
            }
            syncer.handle_write(&ledger, has_note);
            // A note that cannot be cleared would be taken over again and again.
            if outcome.is_ok() && !taken_over.is_empty() {
                takes_over = clear(std::mem::take(&mut taken_over)).await;
            }
            if is_closed && !has_note {
                break;
            }
            self.reports.send_replace(asked);

            let needs_check = has_note || takes_over || outcome.is_err();
            if !self.wait_for_work(needs_check).await {
                break;
            }
        }
        // Dropping `reports` afterwards ends every wait.
        if let Ok(Err(error)) = spawn_blocking(move || ledger.close()).await {
            tracing::debug!(%error, "cannot release the ledger's file in good order");
        }
    }

    /// Queues the losses of the gateways that have ended, and returns their notes.
    async fn take_over_losses(&self) -> Vec<LeftNote> {
        let home = self.home.clone();
        let found = spawn_blocking(move || LeftNote::find_all(&home)).await;
        // A folder that cannot be read fails the next write too, which says so.
        let mut notes = found.ok().and_then(Result::ok).unwrap_or_default();
        for loss in notes.iter_mut().flat_map(|note| note.losses.drain(..)) {
            self.outbox.lock().push(loss);
        }
        notes
    }

    fn note(&self, is_closed: bool) -> Option<Unsent> {
        let outbox = self.outbox.lock();
        let (losses, is_needed) = if is_closed {
            let lacks_goodbye = outbox.has_had_event() && !outbox.is_empty();
            (outbox.abandoned(), lacks_goodbye)
        } else {
            let losses = outbox.at_risk();
            let is_needed = !losses.is_empty();
            (losses, is_needed)
        };
        is_needed.then(|| Unsent {
            source_id: self.source_id.clone(),
            losses,
            is_goodbye: is_closed,
            connection: self.connection.clone(),
        })
    }

    /// Returns false once the gateway is gone.
    async fn wait_for_work(&mut self, needs_check: bool) -> bool {
        let request = self.requests.changed();
        if needs_check {
            !matches!(timeout(CHECK_INTERVAL, request).await, Ok(Err(_)))
        } else {
            request.await.is_ok()
        }
    }
}

/// Has a note that lasts survive a power cut. Most notes are cleared within a millisecond, and a
/// process cannot end during a sync, so syncing each one would hold up short-lived hosts.
#[derive(Default)]
struct Syncer {
    /// When the next sync is due. This is `None` while there is no note.
    due_at: Option<Instant>,
    running: Option<JoinHandle<()>>,
}

impl Syncer {
    fn handle_write(&mut self, ledger: &Ledger, has_note: bool) {
        if !has_note {
            self.due_at = None;
            return;
        }
        let now = Instant::now();
        let due_at = self.due_at.get_or_insert(now + CHECK_INTERVAL);
        if now < *due_at
            || self
                .running
                .as_ref()
                .is_some_and(|sync| !sync.is_finished())
        {
            return;
        }
        *due_at = now + CHECK_INTERVAL;
        let sync = ledger.syncer();
        // A runtime that shuts down would wait for a stalled sync on its blocking pool.
        let started = thread::Builder::new().spawn(move || {
            if let Err(error) = sync() {
                tracing::debug!(%error, "cannot sync the ledger's file");
            }
        });
        self.running = started.ok();
    }
}

/// Returns whether all the notes could be cleared.
async fn clear(notes: Vec<LeftNote>) -> bool {
    let cleared = spawn_blocking(|| notes.into_iter().try_for_each(LeftNote::clear)).await;
    if let Ok(Err(error)) = &cleared {
        tracing::warn!(%error, "cannot clear an ended gateway's note, so its gap may come again");
    }
    matches!(cleared, Ok(Ok(())))
}
