//! The ledger's thread: writes the broker's notes, and collects those that other processes leave.

use std::{fs, io, mem, time::Duration};

use hookwire_core::{item::GapReason, plugin::QueueName};
use hookwire_home::{
    Home,
    ledger::{self, Changes, Collector, Note, Owed, Running},
};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout_at},
};

use super::{Inherited, Ledger, PART};
use crate::health::Health;

/// How often the writer collects notes, syncs its file, and tries again after a failure.
const TICK: Duration = Duration::from_secs(1);
/// The pause after a write that no acknowledgement was waiting for. Many changes of sessions then
/// share the next write.
const PAUSE: Duration = Duration::from_millis(2);
const REMEDY: &str = "make room in that folder, or make it writable";
const RUNNING_KEY: &str = "running";
/// A sync that has taken this many ticks counts as stalled.
const STALLED_SYNC_TICKS: u32 = 5;

struct Writer {
    handle: Ledger,
    health: Health,
    file: ledger::Ledger,
    /// How many notes have been inherited, which gives each a key.
    inherited: u64,
    /// Whether anything has been written since the last sync began.
    needs_sync: bool,
    sync: Option<Sync>,
}

/// A sync that is under way on another thread.
struct Sync {
    task: JoinHandle<io::Result<()>>,
    ticks: u32,
}

/// Writes until the ledger is closed.
pub(super) async fn run(handle: Ledger, home: Home, health: Health) {
    let mut collector = Collector::new(&home);
    let mut writer = Writer {
        file: ledger::Ledger::for_broker(&home),
        handle: handle.clone(),
        health,
        inherited: 0,
        needs_sync: false,
        sync: None,
    };
    writer.inherit_from_previous_broker();
    writer.collect(&mut collector);
    handle.0.inherited.notify_one();

    let mut next_tick = Instant::now();
    loop {
        let is_woken = timeout_at(next_tick, handle.0.changed.notified()).await;
        if handle.0.state.lock().is_closing {
            return writer.close();
        }
        let was_awaited = writer.write(Changes::new());
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + TICK;
            writer.collect(&mut collector);
            writer.file.keep_witness();
            writer.sync().await;
        }
        if is_woken.is_ok() && !was_awaited {
            sleep(PAUSE).await;
        }
    }
}

impl Writer {
    fn inherit_from_previous_broker(&mut self) {
        let running = Note::Running(Running { boot_id: boot_id() });
        let mut changes = Changes::new();
        let mut notes = Vec::new();
        let mut stored = Vec::new();
        for (key, note) in self.file.notes() {
            changes.insert(key.clone(), None);
            if let Note::Stored(queue) = note {
                stored.push(QueueName {
                    plugin: queue.plugin.clone(),
                    profile: queue.profile.clone(),
                });
            }
            match note {
                note if *note == running => {}
                // The machine has stopped under that broker, and may have lost its last notes.
                Note::Running(_) => notes.push(Note::Anything(())),
                note => notes.push(note.clone()),
            }
        }
        drop(self.handle.0.earlier_queues.set(stored));
        changes.insert(RUNNING_KEY.to_owned(), Some(running));
        self.inherit(notes, GapReason::BrokerRestart, changes);
    }

    fn collect(&mut self, collector: &mut Collector) {
        let outcome = collector.collect(|notes| {
            self.inherit(notes, GapReason::SourceUnsent, Changes::new());
            self.handle.0.inherited.notify_one();
            self.file.has_written_losses()
        });
        let problem = outcome.err().map(|error| {
            format!("cannot be collected, so losses may go unreported: {error}; {REMEDY}")
        });
        self.health.report("gateways' ledgers", problem);
    }

    /// Puts `notes` in the broker's own ledger, in one write with `changes`, and passes them on.
    /// `unknown_reason` is the reason of the gaps if the notes are incomplete.
    fn inherit(&mut self, notes: Vec<Note>, unknown_reason: GapReason, mut changes: Changes) {
        let mut inherited = Vec::new();
        for mut note in notes {
            // With no names, the gap is owed to every observer in every profile.
            if note == Note::Anything(()) {
                note = Note::Owed(Owed {
                    reason: unknown_reason.name().to_owned(),
                    ..Owed::default()
                });
            }
            self.inherited += 1;
            let key = format!("inherited/{:08}", self.inherited);
            changes.insert(key.clone(), Some(note.clone()));
            inherited.push(Inherited { key, note });
        }
        self.write(changes);
        self.handle.0.state.lock().inherited.extend(inherited);
    }

    /// Writes `changes`, and all that the other threads have made. Returns whether an
    /// acknowledgement may have been waiting for that.
    fn write(&mut self, mut changes: Changes) -> bool {
        let shared = &self.handle.0;
        let version = {
            let mut state = shared.state.lock();
            changes.append(&mut mem::take(&mut state.changes));
            state.version
        };
        self.needs_sync |= !changes.is_empty();
        let outcome = self.file.write(changes);

        let mut state = shared.state.lock();
        state.waiting_since = (state.version > version).then(Instant::now);
        drop(state);
        let has_losses = self.file.has_written_losses();
        let was_awaited = has_losses && version > shared.progress.borrow().written;
        shared.progress.send_modify(|progress| {
            progress.is_failing = !has_losses;
            if has_losses {
                progress.written = version;
            }
        });
        self.health.report(PART, outcome.err().map(describe));
        was_awaited
    }

    /// Begins a sync if one is needed, unless the last one is still under way.
    async fn sync(&mut self) {
        let mut problem = None;
        if let Some(ended) = self.sync.take_if(|sync| sync.task.is_finished())
            && let Err(error) = ended.task.await.map_err(io::Error::other).flatten()
        {
            problem = Some(describe(error));
            self.needs_sync = true;
        }
        if let Some(sync) = &mut self.sync {
            sync.ticks += 1;
            if sync.ticks < STALLED_SYNC_TICKS {
                return;
            }
            problem = Some("is stalled; check the disk that has HOOKWIRE_HOME".to_owned());
        } else if mem::take(&mut self.needs_sync) {
            let task = spawn_blocking(self.file.syncer());
            self.sync = Some(Sync { task, ticks: 0 });
        }
        self.health.report("ledger's sync", problem);
    }

    fn close(mut self) {
        self.write(Changes::from([(RUNNING_KEY.to_owned(), None)]));
        if let Err(error) = self.file.close() {
            tracing::error!(%error, "cannot write the ledger, so the next start may report more gaps");
        }
        let progress = &self.handle.0.progress;
        progress.send_modify(|progress| progress.is_closed = true);
    }
}

fn describe(error: io::Error) -> String {
    format!(
        "cannot be written, so a crash could lose events without an exact gap: {error}; {REMEDY}"
    )
}

/// Only Linux has an id for each start of the machine. Elsewhere the result is empty.
fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}
