//! Plays a broker to a lane, a frame at a time and on a paused clock, to check retries, holds and
//! repeats across streams.

use std::{future::pending, time::Duration};

use futures::channel::mpsc::{Sender, channel};
use hookwire_proto::v1::{
    BrokerFrame,
    Outcome::{self, Allow, Error, Retry as Again},
    PluginFrame, plugin_frame,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::mpsc, time::sleep};

use super::*;
use crate::{Harness, Hold, Retry};

/// A plugin that does what each event's hook says, and what it has seen.
#[derive(Clone, Default)]
struct Subject {
    repeats: Repeats,
    /// The ids of the items whose handlers ran.
    seen: Arc<Mutex<Vec<String>>>,
    /// The ids for which the handler asks for a retry, once for each mention.
    refused: Arc<Mutex<Vec<&'static str>>>,
    holds: Arc<Mutex<Vec<Hold>>>,
}

impl Subject {
    fn refusing(ids: &[&'static str]) -> Self {
        let subject = Self::default();
        subject.refused.lock().extend(ids);
        subject
    }

    fn see(&self, id: &str) -> Result<()> {
        self.seen.lock().push(id.to_owned());
        let mut refused = self.refused.lock();
        let Some(index) = refused.iter().position(|refused| *refused == id) else {
            return Ok(());
        };
        refused.remove(index);
        Err(Retry::new("busy").after(Duration::from_secs(7)).into())
    }

    fn seen(&self) -> String {
        self.seen.lock().join(" ")
    }

    fn hold(&self) -> Hold {
        self.holds.lock().remove(0)
    }

    fn plugin(&self) -> Plugin {
        let (for_events, for_gaps) = (self.clone(), self.clone());
        let plugin = Plugin::new().observe("*", move |event| {
            let subject = for_events.clone();
            async move {
                subject.see(&event.id)?;
                match event.hook.as_str() {
                    "hold" => subject.holds.lock().push(event.hold()),
                    "open" => subject.holds.lock().push(event.hold().until_later_event()),
                    "slow" => {
                        tokio::time::sleep(Duration::from_secs(3600)).await;
                        subject.holds.lock().push(event.hold());
                    }
                    "hang" => pending().await,
                    "fail" => {
                        let _hold = event.hold().explicit();
                        return Err("a bug".into());
                    }
                    _ => {}
                }
                Ok(())
            }
        });
        plugin.on_gap(move |gap| std::future::ready(for_gaps.see(&gap.id)))
    }

    fn connect(&self) -> Broker {
        self.connect_as(self.plugin(), &[wire::RETRY])
    }

    fn connect_as(&self, plugin: Plugin, features: &[&str]) -> Broker {
        let (frames, mut inbound) = channel(64);
        let (outbound, replies) = mpsc::channel(64);
        let repeats = self.repeats.clone();
        tokio::spawn(async move {
            let reports = Reports::default();
            let lane = Lane::new(&plugin, &reports, &repeats, v1::Lane::Observer);
            lane.run(&mut inbound, Outbound(outbound)).await
        });
        let broker = Broker {
            frames,
            replies,
            last_id: 0,
            resumes: false,
        };
        broker.send(broker_frame::Frame::Welcome(v1::Welcome {
            features: features.iter().map(ToString::to_string).collect(),
            ..v1::Welcome::default()
        }));
        broker
    }
}

/// The broker's end of one stream, which ends when this value is dropped.
struct Broker {
    frames: Sender<Result<Bytes, Status>>,
    replies: mpsc::Receiver<PluginFrame>,
    last_id: u64,
    /// Whether the next delivery resumes its session.
    resumes: bool,
}

fn event(hook: &str, profile: &str, session: &str, id: &str) -> v1::Event {
    v1::Event {
        id: id.to_owned(),
        session_id: session.to_owned(),
        ..v1::Event::new(hook, profile)
    }
}

impl Broker {
    fn send(&self, frame: broker_frame::Frame) {
        let frame = BrokerFrame { frame: Some(frame) }.encode_to_vec().into();
        self.frames.clone().try_send(Ok(frame)).unwrap();
    }

    fn send_gap(&self, resumes: bool) {
        self.send(broker_frame::Frame::Gap(v1::Gap {
            id: "g".to_owned(),
            profile: "work".to_owned(),
            resumes,
            ..v1::Gap::default()
        }));
    }

    fn deliver(&mut self, event: v1::Event) {
        self.last_id += 1;
        self.send(broker_frame::Frame::Delivery(v1::Delivery {
            id: self.last_id,
            event: Some(event),
            resumes: self.resumes,
            ..v1::Delivery::default()
        }));
        self.resumes = false;
    }

    /// Sends events of one session, and returns the outcomes that come at once.
    async fn play(&mut self, hook: &str, ids: &[&str]) -> Vec<Outcome> {
        for id in ids {
            self.deliver(event(hook, "work", "s", id));
        }
        self.outcomes().await
    }

    /// The same, as the first deliveries after a retry.
    async fn resume(&mut self, hook: &str, ids: &[&str]) -> Vec<Outcome> {
        self.resumes = true;
        self.play(hook, ids).await
    }

    async fn replies(&mut self) -> Vec<v1::Reply> {
        sleep(Duration::from_millis(1)).await;
        let mut replies = Vec::new();
        while let Ok(frame) = self.replies.try_recv() {
            if let Some(plugin_frame::Frame::Reply(reply)) = frame.frame {
                replies.push(reply);
            }
        }
        replies
    }

    async fn outcomes(&mut self) -> Vec<Outcome> {
        let replies = self.replies().await;
        replies.iter().map(v1::Reply::outcome).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_defers_the_later_events_of_its_session_only() {
    let subject = Subject::refusing(&["a", "a"]);
    let mut broker = subject.connect();
    broker.deliver(event("h", "work", "s", "a"));
    let reply = broker.replies().await.remove(0);
    assert_eq!(
        (reply.outcome(), reply.retry_after_ms, &*reply.message),
        (Again, 7000, "busy")
    );

    broker.deliver(event("h", "work", "other", "x"));
    broker.deliver(event("h", "home", "s", "y"));
    assert_eq!(broker.play("h", &["b"]).await, [Allow, Allow, Again]);
    assert_eq!(broker.resume("h", &["a", "b"]).await, [Again, Again]);
    assert_eq!(broker.resume("h", &["a", "b", "c"]).await, [Allow; 3]);
    assert_eq!(subject.seen(), "a x y a a b c");
}

#[tokio::test(start_paused = true)]
async fn only_a_broker_that_knows_the_feature_hears_that_a_hold_awaits_a_later_event() {
    for (feature, wanted) in [(wire::HOLDING, vec![(2, true)]), (wire::RETRY, vec![])] {
        let subject = Subject::default();
        let mut broker = subject.connect_as(subject.plugin(), &[feature]);
        broker.deliver(event("hold", "work", "s", "a"));
        broker.deliver(event("open", "work", "s", "b"));
        let replies = broker.replies().await.into_iter();
        assert_eq!(
            Vec::from_iter(replies.map(|it| (it.delivery_id, it.holding))),
            wanted
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_joined_acknowledgement_covers_no_event_that_is_held_failed_refused_or_running() {
    let subject = Subject::refusing(&["refused"]);
    let mut broker = subject.connect_as(subject.plugin(), &[wire::RETRY, wire::BATCHES]);
    let mut events = Vec::new();
    for (hook, id) in [
        ("h", "1"),
        ("h", "2"),
        ("hold", "held"),
        ("h", "4"),
        ("fail", "failed"),
        ("h", "refused"),
        ("h", "7"),
        ("h", "8"),
        ("h", "9"),
        ("hang", "running"),
        ("h", "waiting"),
    ] {
        events.push(event(hook, "work", id, id));
    }
    broker.send(broker_frame::Frame::Delivery(v1::Delivery {
        id: 1,
        event: Some(events.remove(0)),
        following: events,
        ..v1::Delivery::default()
    }));

    let mut answered = async || {
        let replies = broker.replies().await.into_iter();
        let parts = replies.map(|it| (it.delivery_id, it.acknowledges_from, it.outcome()));
        let mut parts: Vec<_> = parts.collect();
        parts.sort();
        parts
    };
    let (failed, refused) = ((5, 0, Outcome::Error), (6, 0, Again));
    let expected = [(2, 1, Allow), (4, 0, Allow), failed, refused, (9, 7, Allow)];
    assert_eq!(answered().await, expected);
    subject.hold().acknowledge();
    assert_eq!(answered().await, [(3, 0, Allow)]);
}

#[tokio::test(start_paused = true)]
async fn a_session_goes_on_if_its_retried_event_never_comes_again() {
    let subject = Subject::refusing(&["a", "c"]);
    let mut broker = subject.connect();
    assert_eq!(broker.play("h", &["a", "b"]).await, [Again, Again]);
    assert_eq!(broker.resume("h", &["b", "c"]).await, [Allow, Again]);
    assert_eq!(broker.play("h", &["d"]).await, [Again]);
    assert_eq!(broker.resume("h", &["d"]).await, [Allow]);
    assert_eq!(subject.seen(), "a b c d");
}

#[tokio::test(start_paused = true)]
async fn a_second_copy_of_a_deferred_event_does_not_pass_the_retried_one() {
    let subject = Subject::refusing(&["a"]);
    let mut broker = subject.connect();
    assert_eq!(broker.play("h", &["a", "b", "b"]).await, [Again; 3]);
    assert_eq!(broker.resume("h", &["a", "b", "b"]).await, [Allow; 3]);
    assert_eq!(subject.seen(), "a a b");
}

#[tokio::test(start_paused = true)]
async fn a_retried_gap_holds_up_only_the_events_that_have_no_session() {
    let subject = Subject::refusing(&["g"]);
    let mut broker = subject.connect();
    for wanted in [Again, Allow] {
        broker.send_gap(wanted == Allow);
        broker.deliver(event("h", "work", "", "a"));
        assert_eq!(broker.play("h", &["b"]).await, [wanted, wanted, Allow]);
    }
    assert_eq!(subject.seen(), "g b g a");
}

#[tokio::test(start_paused = true)]
async fn for_a_broker_that_cannot_retry_the_handler_runs_again_and_nothing_is_answered_before() {
    let subject = Subject::refusing(&["a", "a"]);
    let mut broker = subject.connect_as(subject.plugin(), &[]);
    assert_eq!(broker.play("h", &["a", "b"]).await, []);
    sleep(Duration::from_secs(13)).await;
    assert_eq!(broker.outcomes().await, []);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(broker.play("hold", &["c"]).await, [Allow, Allow]);

    subject.hold().retry(Retry::default());
    sleep(Duration::from_secs(2)).await;
    assert_eq!(broker.outcomes().await, []);
    subject.hold().acknowledge();
    assert_eq!(broker.outcomes().await, [Allow]);
    assert_eq!(subject.seen(), "a a a b c c");
}

#[tokio::test(start_paused = true)]
async fn a_repeat_of_a_held_event_gets_the_holds_answer_and_no_sooner() {
    let endings: [(fn(Hold), Outcome); 6] = [
        (drop, Allow),
        (|hold| hold.explicit().acknowledge(), Allow),
        (|hold| hold.explicit().fail(), Error),
        (|hold| hold.retry(Retry::default()), Again),
        (|hold| drop(hold.explicit()), Again),
        (
            |hold| {
                let panicked = std::thread::spawn(move || panic!("a bug, with {hold:?}"));
                assert!(panicked.join().is_err());
            },
            Error,
        ),
    ];
    for (end, wanted) in endings {
        let subject = Subject::default();
        assert_eq!(subject.connect().play("hold", &["a"]).await, []);
        let mut broker = subject.connect();
        assert_eq!(broker.play("hold", &["a"]).await, []);
        end(subject.hold());
        assert_eq!(broker.outcomes().await, [wanted]);

        // That reply is lost too. Only an event that has to be retried is handled again.
        let outcomes = subject.connect().play("h", &["a"]).await;
        match wanted {
            Again => assert_eq!((outcomes, &*subject.seen()), (vec![Allow], "a a")),
            _ => assert_eq!((outcomes, &*subject.seen()), (vec![wanted], "a")),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_holds_retry_defers_the_session_and_a_failed_handler_is_not_retried() {
    let subject = Subject::default();
    let mut broker = subject.connect();
    assert_eq!(broker.play("hold", &["a"]).await, []);
    subject.hold().retry(Retry::default());
    assert_eq!(broker.play("h", &["b"]).await, [Again, Again]);
    assert_eq!(broker.resume("fail", &["a", "b"]).await, [Error, Error]);
    assert_eq!(subject.seen(), "a a b");
}

#[tokio::test(start_paused = true)]
async fn a_holds_retry_gives_back_the_later_held_events_whose_holds_still_count() {
    let subject = Subject::default();
    let mut broker = subject.connect();
    assert_eq!(broker.play("hold", &["a", "b", "c"]).await, []);
    let [a, b, c] = [(); 3].map(|()| subject.hold());
    b.retry(Retry::default());
    assert_eq!(broker.outcomes().await, [Again, Again]);
    assert_eq!(broker.resume("h", &["b", "c"]).await, [Allow]);
    drop([a, c]);
    assert_eq!(broker.outcomes().await, [Allow, Allow]);
    assert_eq!(subject.seen(), "a b c b");
}

#[tokio::test(start_paused = true)]
async fn a_holds_retry_gives_back_a_later_event_whose_handler_holds_it_only_afterwards() {
    let subject = Subject::default();
    let mut broker = subject.connect();
    assert_eq!(broker.play("hold", &["a"]).await, []);
    assert_eq!(broker.play("slow", &["b"]).await, []);
    subject.hold().retry(Retry::default());
    assert_eq!(broker.outcomes().await, [Again]);
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert_eq!(broker.outcomes().await, [Again]);
}

#[tokio::test(start_paused = true)]
async fn the_same_id_in_another_profile_or_from_another_source_is_no_repeat() {
    let subject = Subject::default();
    let mut broker = subject.connect();
    for (profile, source) in [("work", "1"), ("home", "1"), ("work", "2"), ("work", "1")] {
        let mut event = event("h", profile, "s", "a");
        event.source.get_or_insert_default().id = source.to_owned();
        broker.deliver(event);
    }
    assert_eq!(broker.outcomes().await, [Allow; 4]);
    assert_eq!(subject.seen(), "a a a");
}

#[tokio::test(start_paused = true)]
async fn a_hanging_handler_holds_up_other_profiles_only_if_they_share_its_line() {
    for (is_concurrent, wanted) in [(false, "a"), (true, "a c")] {
        let subject = Subject::default();
        let mut plugin = subject.plugin();
        if is_concurrent {
            plugin = plugin.observe_profiles_concurrently();
        }
        let mut broker = subject.connect_as(plugin, &[wire::RETRY]);
        broker.deliver(event("hang", "work", "s", "a"));
        broker.deliver(event("h", "work", "other", "b"));
        broker.deliver(event("h", "home", "s", "c"));
        broker.outcomes().await;
        assert_eq!(subject.seen(), wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn the_harness_shows_a_holds_retry() {
    let retry = || Retry::new("busy").after(Duration::from_secs(3));
    let plugin = Plugin::new().observe("*", move |event| async move {
        let hold = event.hold();
        tokio::spawn(async move { hold.retry(retry()) });
        Ok(())
    });
    let harness = Harness::new(plugin);
    let observed = harness.observe_held("on_session_start", "{}").await;
    assert_eq!(observed.unwrap_err().downcast_ref(), Some(&retry()));
}
