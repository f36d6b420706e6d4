//! The delivery thread's loop. It does each job, and hands what is durable to the store.

use std::{sync::Arc, time::Duration};

use hookwire_core::item::GapReason;
use hookwire_home::ledger::Note;
use tokio::{
    sync::mpsc::Receiver,
    task::yield_now,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::{
    fan_out::FanOut,
    intake::Intake,
    job::{Handled, Job, SourceBatch, Work},
    unary_room::UnaryRoom,
};
use crate::{
    deployment::Deployment,
    ledger::{Inherited, Ledger},
    store::StoreHandle,
};

/// How often the store is checked for stalls.
const TICK: Duration = Duration::from_millis(250);
/// Looking for silent sources and idle sessions costs more, and is done at only some ticks.
const TICKS_PER_SWEEP: u64 = 4;
/// How long the first events wait for the ledger to be read. On a stalled disk, the gaps of the
/// previous broker come later than their places.
const LEDGER_READ_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    intake: Intake,
    store: StoreHandle,
    ledger: Ledger,
    unary_room: UnaryRoom,
    ticks: u64,
    /// Once the broker is stopping, sources cannot be heard, and their silence means nothing.
    is_stopping: bool,
}

impl Worker {
    pub(super) fn new(
        deployment: Arc<Deployment>,
        store: StoreHandle,
        ledger: Ledger,
        unary_room: UnaryRoom,
    ) -> Self {
        let fan_out = FanOut::new(deployment, ledger.clone(), store.is_partitioned());
        Self {
            intake: Intake::new(fan_out, ledger.clone()),
            store,
            ledger,
            unary_room,
            ticks: 0,
            is_stopping: false,
        }
    }

    /// Works until the dispatcher is dropped.
    pub(super) async fn run(mut self, mut jobs: Receiver<Box<Job>>) {
        // This comes before any source is heard, so that earlier losses are told earlier.
        if let Ok(notes) = timeout(LEDGER_READ_WITHIN, self.ledger.next_inherited()).await {
            self.handle_inherited(notes);
        }
        // The sources' first tick comes before any of them is heard.
        self.intake.handle_tick();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // The jobs come last, so that a flood cannot put the rest off.
            tokio::select! {
                biased;
                _ = ticks.tick() => self.handle_tick(),
                notes = self.ledger.next_inherited(), if !self.is_stopping => {
                    self.handle_inherited(notes);
                }
                job = jobs.recv() => match job {
                    Some(job) => self.handle_job(*job).await,
                    None => return,
                },
            }
            // A run of large jobs must not keep the runtime from its timers.
            if !jobs.is_empty() {
                yield_now().await;
            }
        }
    }

    async fn handle_job(&mut self, Job { work, done }: Job) {
        let mut handled = Handled {
            news: Vec::new(),
            tickets: Vec::new(),
            ledger: self.ledger.clone(),
        };
        match work {
            Work::Batch { batch, room } => {
                self.handle_batch(batch, &mut handled);
                drop(room);
            }
            Work::Unary {
                event,
                is_standalone,
                room,
            } => {
                self.intake.handle_unary(*event, is_standalone);
                drop(room);
            }
            Work::Backfill {
                plugin,
                events,
                room,
            } => {
                for event in &events {
                    self.intake.fan_out.deliver_to(&plugin, event);
                }
                drop(room);
            }
            Work::Barrier { queues, room } => {
                handled.tickets = self.store.last_tickets(&queues);
                drop(room);
            }
            Work::Scrub(scrubbed) => self.store.scrub(scrubbed),
            Work::Switch(deployment) => {
                let hand_over = || self.intake.switch(Arc::clone(&deployment));
                self.store.switch(&deployment, hand_over);
            }
            Work::Drain => {
                self.sweep();
                self.intake.handle_stop();
                self.is_stopping = true;
                self.store.stop_feeding();
            }
            Work::Finish(deadline) => self.finish(deadline).await,
        }
        let arrivals = self.intake.fan_out.take_arrivals();
        handled.tickets.extend(self.store.append(arrivals, None));
        self.settle_notes();
        // Sending fails if nobody is waiting, which is so for most unary callers.
        drop(done.send(handled));
    }

    fn handle_batch(&mut self, batch: SourceBatch, handled: &mut Handled) {
        let source = Arc::clone(&batch.source);
        // A stream may begin with repeats, which are skipped. Their first copies may still be on
        // their way to the store, and the acknowledgement must not overtake those.
        if batch.is_first {
            handled.tickets = self.store.tickets_of(&source);
        }
        handled.news = self.intake.handle_batch(batch);

        let fan_out = &mut self.intake.fan_out;
        let keeper = (!fan_out.has_own_arrivals()).then_some(&source);
        let tickets = self.store.append(fan_out.take_arrivals(), keeper);
        handled.tickets.extend(tickets);
    }

    fn handle_inherited(&mut self, mut notes: Vec<Inherited>) {
        // A gateway's own note is about a source that the other notes must have introduced.
        notes.sort_by_key(|inherited| matches!(inherited.note, Note::Unsent(_)));
        for inherited in notes {
            self.intake.handle_inherited(inherited);
        }
        self.store_own_arrivals();
    }

    fn handle_tick(&mut self) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_SWEEP) && !self.is_stopping {
            self.sweep();
            self.store_own_arrivals();
        }
        self.store.handle_tick();
    }

    fn sweep(&mut self) {
        // The gaps go ahead of the synthetic closes, which come after the events that were lost.
        for profile in self.unary_room.take_overflowed() {
            let fan_out = &mut self.intake.fan_out;
            fan_out.deliver_unknown_loss(&profile, GapReason::QueueFull);
        }
        self.intake.handle_tick();
    }

    /// Stores what the broker itself has made. Notes are cleared only after that, when the store's
    /// own notes have taken over from them.
    fn store_own_arrivals(&mut self) {
        self.store.append(self.intake.fan_out.take_arrivals(), None);
        self.settle_notes();
    }

    fn settle_notes(&mut self) {
        self.intake.settle_notes();
        self.unary_room.settle_notes();
    }

    async fn finish(&mut self, deadline: Instant) {
        self.store.close(deadline).await;
        self.intake.fan_out.finish();
        self.ledger.close().await;
    }
}
