//! What any store must do. Each test runs on both.

#[path = "../../tests/e2e/nats_server.rs"]
mod nats_server;

use std::time::Instant;

use nats_server::NatsServer;

use super::*;
use crate::{
    config::NatsSettings,
    delivery::Gap,
    link::observer::{Observer, PROFILES, Told, numbered},
};

enum Place {
    Home,
    Nats(NatsServer),
}

struct Bench {
    store: Option<Running>,
    observer: Observer,
    retention: Retention,
    sent: [u64; 2],
    place: Place,
    home: tempfile::TempDir,
}

fn name(seat: usize) -> QueueName {
    QueueName {
        plugin: "audit".into(),
        profile: PROFILES[seat].into(),
    }
}

impl Bench {
    fn new(place: Place, retention: Retention) -> Self {
        let mut bench = Self {
            store: None,
            observer: Observer::new(QueueLimits::NONE),
            retention,
            sent: [0, 0],
            place,
            home: tempfile::tempdir().unwrap(),
        };
        bench.restart();
        bench
    }

    fn outlets(&self) -> Outlets {
        let (sidecar, retention) = (Arc::clone(&self.observer.sidecar), self.retention);
        let find = move |name: &QueueName| {
            let seat = PROFILES.iter().position(|it| *it == name.profile)?;
            Some(Outlet {
                sidecar: Arc::clone(&sidecar),
                seat,
                retention,
                counts: Default::default(),
            })
        };
        Outlets {
            known: vec![name(0), name(1)],
            find: Arc::new(find),
        }
    }

    fn restart(&mut self) {
        self.store.take().into_iter().for_each(Running::close);
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
        self.store = Some(match &self.place {
            Place::Home => Running::start(
                Embedded {
                    folder: self.home.path().into(),
                },
                self.outlets(),
            ),
            Place::Nats(server) => {
                let (servers, name) = (vec![server.url.parse().unwrap()], "test".to_owned());
                let settings = NatsSettings {
                    servers,
                    name,
                    partitions: 1,
                    share: Some((0, 1)),
                    ..NatsSettings::default()
                };
                Running::start(
                    Nats {
                        settings,
                        ledger: Ledger::at(self.home.path().into()),
                    },
                    self.outlets(),
                )
            }
        });
    }

    fn request(&self, request: Request) {
        self.store.as_ref().unwrap().send(request);
    }

    /// Waits for the acknowledgement.
    fn store(&self, arrivals: Vec<Arrival>) {
        let (done, acknowledged) = std::sync::mpsc::sync_channel(1);
        let acknowledge = Box::new(move || done.send(()).unwrap());
        self.request(Request::Store(Batch {
            arrivals,
            follows_all: false,
            acknowledge,
            room: None,
        }));
        acknowledged.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    fn send(&mut self, seat: usize, count: u64) {
        self.store(
            (self.sent[seat]..self.sent[seat] + count)
                .map(|number| (name(seat), numbered(seat, number, false)))
                .collect(),
        );
        self.sent[seat] += count;
    }

    /// Has the observer answer, one at a time, until it has been told of this many of the first profile's events.
    fn work_until(&mut self, count: u64) -> &[Told] {
        self.observer.connect(50);
        let stands_for = |told: &Told| {
            if let Told::Gap(_, count) = told {
                count.unwrap_or(0)
            } else {
                1
            }
        };
        while self.observer.told[0].iter().map(stands_for).sum::<u64>() < count {
            self.work();
        }
        &self.observer.told[0]
    }

    /// Waits for one thing, and answers it.
    fn work(&mut self) {
        let started = Instant::now();
        while self.observer.work(1) == 0 {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "{:?}",
                self.observer.told
            );
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn events(numbers: std::ops::Range<u64>) -> Vec<Told> {
    numbers.map(Told::Event).collect()
}

fn a_restart_goes_on_at_the_first_unanswered_event(place: Place) {
    let mut bench = Bench::new(place, Retention::default());
    bench.send(0, 300);
    bench.work_until(120);
    bench.restart();
    bench.send(0, 5);
    assert_eq!(bench.work_until(305), events(0..305));
}

fn a_gap_is_kept_in_its_place_and_its_profile(place: Place) {
    let mut bench = Bench::new(place, Retention::default());
    bench.send(0, 1);
    bench.store(vec![(name(0), Item::Gap(Gap::new("source_lost", None)))]);
    bench.send(0, 1);
    bench.restart();
    assert_eq!(
        bench.work_until(2),
        [
            Told::Event(0),
            Told::Gap("source_lost".into(), None),
            Told::Event(1)
        ]
    );
    assert_eq!(bench.observer.told[1], []);
}

fn what_exceeds_the_limit_is_counted_in_a_gap(place: Place) {
    let mut bench = Bench::new(
        place,
        Retention {
            limits: QueueLimits {
                events: 16,
                bytes: 1 << 20,
            },
            ..Retention::default()
        },
    );
    bench.request(Request::StopFeeding);
    bench.send(0, 100);
    bench.restart();
    assert_eq!(bench.work_until(100).len(), 17);
    bench.observer.assert_accounts_for(0, 100, 0);
}

fn no_gap_counts_an_event_twice_across_restarts(place: Place) {
    let mut bench = Bench::new(
        place,
        Retention {
            limits: QueueLimits {
                events: 10,
                bytes: 1 << 20,
            },
            ..Retention::default()
        },
    );
    for round in 1..=3 {
        bench.request(Request::StopFeeding);
        bench.send(0, 40);
        bench.restart();
        bench.observer.connect(50);
        while bench.observer.told[0].len() < 11 * round {
            bench.work();
        }
    }
    bench.observer.assert_accounts_for(0, 120, 0);
}

fn what_is_too_old_is_counted_in_a_gap(place: Place) {
    let mut bench = Bench::new(
        place,
        Retention {
            age: Duration::from_secs(1),
            ..Retention::default()
        },
    );
    bench.request(Request::StopFeeding);
    bench.send(0, 7);
    thread::sleep(Duration::from_secs(3));
    bench.restart();
    assert_eq!(bench.work_until(7), [Told::Gap("expired".into(), Some(7))]);
}

fn an_observer_that_is_unlisted_and_listed_again_misses_nothing(place: Place) {
    let mut bench = Bench::new(place, Retention::default());
    bench.send(0, 20);
    bench.work_until(1);
    bench.request(Request::Switch(Outlets {
        known: Vec::new(),
        find: Arc::new(|_| None),
    }));
    let (done, switched) = std::sync::mpsc::sync_channel(1);
    let acknowledge = Box::new(move || done.send(()).unwrap());
    bench.request(Request::Store(Batch {
        arrivals: Vec::new(),
        follows_all: true,
        acknowledge,
        room: None,
    }));
    switched.recv().unwrap();
    bench.observer.move_to_new_sidecar(QueueLimits::NONE);
    bench.observer.told[0].clear();
    bench.request(Request::Switch(bench.outlets()));
    bench.work_until(19);
    if bench.observer.told[0][0] == Told::Event(0) {
        bench.observer.told[0].remove(0);
    }
    assert_eq!(bench.work_until(19), events(1..20));
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn embedded() {
                $test(Place::Home);
            }

            #[test]
            fn on_nats() {
                $test(Place::Nats(NatsServer::start("")));
            }
        }
    )*};
}

on_both!(
    a_restart_goes_on_at_the_first_unanswered_event,
    a_gap_is_kept_in_its_place_and_its_profile,
    what_exceeds_the_limit_is_counted_in_a_gap,
    no_gap_counts_an_event_twice_across_restarts,
    what_is_too_old_is_counted_in_a_gap,
    an_observer_that_is_unlisted_and_listed_again_misses_nothing
);
