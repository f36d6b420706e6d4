//! The contract of [`Store`](super::Store): each test here runs on every store.
//!
//! To put a new store under these tests, extend [`Backend`] and the macro `on_every_store`. A
//! restart makes a new store from the same `Backend` and folder, so the records must be in one of
//! those.
//!
//! Every restart here is orderly, and no write fails. A store needs tests of its own for crashes,
//! for failures, and for its bound on what it feeds.

#[cfg(feature = "nats")]
#[path = "../../../tests/e2e/nats_server.rs"]
pub(super) mod nats_server;

use std::{
    collections::HashSet,
    path::Path,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use hookwire_core::{
    exchange::Slot,
    item::{Gap, GapReason, Item},
    limits::{QueueLimits, Retention},
};
use tempfile::TempDir;

use super::{
    Append, Done, QueueName, Request, Store,
    destination::Destinations,
    embedded::EmbeddedStore,
    testing::{destinations, events, queue_name},
};
use crate::{
    clock,
    ledger::Ledger,
    sidecar::test_observer::{Observer, Told, numbered},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// A kind of store, with whatever must outlast a restart of the broker.
pub(super) enum Backend {
    Embedded,
    #[cfg(feature = "nats")]
    Nats {
        server: nats_server::NatsServer,
        partitions: u32,
    },
}

impl Backend {
    #[cfg(feature = "nats")]
    pub(super) fn nats(partitions: u32) -> Self {
        let server = nats_server::NatsServer::start("");
        Self::Nats { server, partitions }
    }

    /// Starts the store, which may keep files in `folder`.
    pub(super) fn start(&self, folder: &Path, destinations: Destinations) -> StoreThread {
        let folder = folder.to_owned();
        match self {
            Self::Embedded => StoreThread::start(
                EmbeddedStore::new(folder, Vec::new(), Ledger::default(), Default::default()),
                destinations,
            ),
            #[cfg(feature = "nats")]
            Self::Nats { server, partitions } => {
                let settings = hookwire_config::NatsSettings {
                    servers: vec![server.url.parse().unwrap()],
                    name: "test".to_owned(),
                    partitions: *partitions,
                    share: Some((0, 1)),
                    ..Default::default()
                };
                StoreThread::start(
                    super::nats::NatsStore {
                        settings,
                        folder,
                        ledger: Default::default(),
                        health: Default::default(),
                    },
                    destinations,
                )
            }
        }
    }
}

/// A store on a thread of its own.
pub(super) struct StoreThread {
    requests: tokio::sync::mpsc::Sender<Request>,
    thread: thread::JoinHandle<()>,
}

impl StoreThread {
    pub(super) fn start(store: impl Store, destinations: Destinations) -> Self {
        let (requests, receiver) = tokio::sync::mpsc::channel(1024);
        let thread = thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().build().unwrap();
            runtime.block_on(store.run(destinations, receiver));
        });
        Self { requests, thread }
    }

    fn send(&self, request: Request) {
        assert!(self.requests.try_send(request).is_ok());
    }

    pub(super) fn close(self) {
        drop(self.requests);
        self.thread.join().unwrap();
    }
}

/// A running store and its observer. The tests use the observer's first profile.
pub(super) struct Rig {
    store: Option<StoreThread>,
    pub(super) observer: Observer,
    retention: Retention,
    /// How many events have been stored, which is also the number of the next.
    sent: u64,
    pub(super) backend: Backend,
    pub(super) folder: TempDir,
}

const SLOT: Slot = 0;

impl Rig {
    pub(super) fn new(backend: Backend, retention: Retention) -> Self {
        let mut rig = Self {
            store: None,
            observer: Observer::new(QueueLimits::NONE),
            retention,
            sent: 0,
            backend,
            folder: TempDir::new().unwrap(),
        };
        rig.restart();
        rig
    }

    /// Does to the store and the sidecar what an orderly restart of the broker does.
    pub(super) fn restart(&mut self) {
        self.stop();
        self.start(self.destinations());
    }

    pub(super) fn stop(&mut self) {
        if let Some(store) = self.store.take() {
            store.close();
        }
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
    }

    pub(super) fn start(&mut self, destinations: Destinations) {
        self.store = Some(self.backend.start(self.folder.path(), destinations));
    }

    /// Starts a store that has other settings than the backend's.
    #[cfg(feature = "nats")]
    pub(super) fn start_as(&mut self, store: impl Store) {
        self.store = Some(StoreThread::start(store, self.destinations()));
    }

    pub(super) fn destinations(&self) -> Destinations {
        destinations(&self.observer, self.retention)
    }

    pub(super) fn request(&self, request: Request) {
        self.store.as_ref().unwrap().send(request);
    }

    /// Asks for an append, and returns what hears when it is done.
    pub(super) fn start_append(&self, queue: QueueName, items: Vec<Item>) -> mpsc::Receiver<()> {
        let (report, reported) = mpsc::sync_channel(1);
        let done = Done::new(move || report.send(()).unwrap());
        self.request(Request::Append(vec![Append { queue, items, done }]));
        reported
    }

    /// Makes an append, and waits until it is done.
    pub(super) fn append(&self, queue: QueueName, items: Vec<Item>) {
        let reported = self.start_append(queue, items);
        reported.recv_timeout(PATIENCE).unwrap();
    }

    fn store(&self, items: Vec<Item>) {
        self.append(queue_name(SLOT), items);
    }

    /// Stores the next `count` events.
    pub(super) fn send(&mut self, count: u64) {
        let mut arrivals = Vec::new();
        for number in self.sent..self.sent + count {
            arrivals.push(numbered(SLOT, number, false));
        }
        self.store(arrivals);
        self.sent += count;
    }

    pub(super) fn send_gap(&self, reason: GapReason) {
        let gap = Item::Gap(Gap::new(reason, None));
        self.store(vec![gap]);
    }

    /// Switches the store, and waits until it has taken that in.
    pub(super) fn switch(&self, destinations: Destinations) {
        self.request(Request::Switch(destinations));
        self.store(Vec::new());
    }

    /// Connects the observer, and waits until its sidecar holds `count` events.
    fn until_fed(&mut self, count: u64) {
        self.observer.connect(50);
        until("the events are fed", || {
            self.observer.sidecar.exchange().undelivered_events(SLOT) == Some(count)
        });
    }

    /// Has the observer answer one item at a time, until it has been told of `count` events.
    pub(super) fn work_until(&mut self, count: u64) -> &[Told] {
        self.observer.connect(50);
        while self.events_accounted_for() < count {
            self.answer_one();
        }
        &self.observer.told[SLOT]
    }

    fn events_accounted_for(&self) -> u64 {
        let mut events = 0;
        for told in &self.observer.told[SLOT] {
            events += match told {
                Told::Event(_) => 1,
                Told::Gap(_, count) => count.unwrap_or(0),
            };
        }
        events
    }

    /// Waits for the next item, and answers it.
    fn answer_one(&mut self) {
        let started = Instant::now();
        while self.observer.work(1) == 0 {
            assert!(started.elapsed() < PATIENCE, "{:?}", self.observer.told);
            thread::sleep(Duration::from_millis(2));
        }
    }
}

#[track_caller]
pub(super) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

fn holding(events: u64) -> Retention {
    Retention {
        limits: QueueLimits {
            events,
            bytes: 1 << 20,
        },
        ..Retention::default()
    }
}

fn a_restart_goes_on_at_the_first_unanswered_event(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(300);
    rig.work_until(120);
    rig.restart();
    rig.send(5);
    assert_eq!(rig.work_until(305), events(0..305));
}

fn a_gap_is_kept_in_its_place_and_its_profile(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(1);
    rig.send_gap(GapReason::SourceLost);
    rig.send(1);
    rig.restart();

    let gap = Told::Gap("source_lost".into(), None);
    assert_eq!(rig.work_until(2), [Told::Event(0), gap, Told::Event(1)]);
    assert_eq!(rig.observer.told[1], []);
}

fn what_exceeds_the_limit_is_counted_in_a_gap(backend: Backend) {
    let mut rig = Rig::new(backend, holding(16));
    rig.request(Request::StopFeeding);
    rig.send(100);
    rig.restart();
    assert_eq!(rig.work_until(100).len(), 17);
    rig.observer.assert_accounts_for(SLOT, 100, 0);
}

fn no_gap_counts_an_event_twice_across_restarts(backend: Backend) {
    let mut rig = Rig::new(backend, holding(10));
    for round in 1..=3 {
        rig.request(Request::StopFeeding);
        rig.send(40);
        rig.restart();
        rig.observer.connect(50);
        // Each round brings ten events and one gap.
        while rig.observer.told[SLOT].len() < 11 * round {
            rig.answer_one();
        }
    }
    rig.observer.assert_accounts_for(SLOT, 120, 0);
}

fn what_is_too_old_is_counted_in_a_gap(backend: Backend) {
    let retention = Retention {
        age: Duration::from_secs(1),
        ..Retention::default()
    };
    let mut rig = Rig::new(backend, retention);
    rig.request(Request::StopFeeding);
    rig.send(7);
    // A store may be another process, whose clock a test cannot move.
    thread::sleep(Duration::from_secs(3));
    rig.restart();
    assert_eq!(rig.work_until(7), [Told::Gap("expired".into(), Some(7))]);
}

fn an_observer_that_is_unlisted_and_listed_again_misses_nothing(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(20);
    rig.work_until(1);
    rig.switch(Destinations {
        known: Vec::new(),
        handed_over: HashSet::new(),
        find: Box::new(|_| None),
    });

    rig.observer.move_to_new_sidecar(QueueLimits::NONE);
    rig.observer.told[SLOT].clear();
    rig.switch(rig.destinations());
    rig.work_until(19);
    // The first switch may have come before the store had recorded the answer to event 0.
    if rig.observer.told[SLOT][0] == Told::Event(0) {
        rig.observer.told[SLOT].remove(0);
    }
    assert_eq!(rig.work_until(19), events(1..20));
}

fn a_new_sidecar_without_a_handover_is_fed_all_that_the_old_one_held(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(20);
    rig.until_fed(20);

    rig.observer.move_to_new_sidecar(QueueLimits::NONE);
    rig.switch(rig.destinations());
    rig.send(1);
    assert_eq!(rig.work_until(21), events(0..21));
}

fn what_is_handed_over_is_not_fed_again_and_its_answers_count(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(20);
    rig.until_fed(20);

    let entries = rig.observer.sidecar.update(|exchange| {
        exchange.handle_close(clock::now());
        exchange.take_undelivered(SLOT)
    });
    rig.observer.move_to_new_sidecar(QueueLimits::NONE);
    rig.observer.sidecar.update(|exchange| {
        exchange.expect_handover(0);
        exchange.handle_handover(SLOT, entries);
    });
    rig.switch(Destinations {
        handed_over: HashSet::from([queue_name(SLOT)]),
        ..rig.destinations()
    });
    rig.send(1);
    assert_eq!(rig.work_until(21), events(0..21));

    rig.restart();
    rig.send(1);
    assert_eq!(rig.work_until(22), events(0..22));
}

fn a_switch_that_keeps_the_sidecar_repeats_nothing(backend: Backend) {
    let mut rig = Rig::new(backend, Retention::default());
    rig.send(20);
    rig.until_fed(20);
    rig.switch(rig.destinations());
    rig.send(1);
    assert_eq!(rig.work_until(21), events(0..21));
}

/// Makes a module of each named function, with one test for each store.
macro_rules! on_every_store {
    ($($test:ident,)*) => {$(
        mod $test {
            use super::Backend;

            #[test]
            fn embedded() {
                super::$test(Backend::Embedded);
            }

            // With one partition, all of a queue is in one order.
            #[cfg(feature = "nats")]
            #[test]
            fn on_nats() {
                super::$test(Backend::nats(1));
            }
        }
    )*};
}

on_every_store!(
    a_restart_goes_on_at_the_first_unanswered_event,
    a_gap_is_kept_in_its_place_and_its_profile,
    what_exceeds_the_limit_is_counted_in_a_gap,
    no_gap_counts_an_event_twice_across_restarts,
    what_is_too_old_is_counted_in_a_gap,
    an_observer_that_is_unlisted_and_listed_again_misses_nothing,
    a_new_sidecar_without_a_handover_is_fed_all_that_the_old_one_held,
    what_is_handed_over_is_not_fed_again_and_its_answers_count,
    a_switch_that_keeps_the_sidecar_repeats_nothing,
);
