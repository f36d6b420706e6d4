//! Everything that passes between the broker and one sidecar: what waits, what is in flight, and what to send to which
//! replica next. It is handed the time and does no I/O. The broker keeps the cursor, so it outlives streams and processes.

use std::{
    task::{Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use hookwire_proto::{
    Cause, Failure,
    encoded::{Delivery, Frame, fit},
    v1::{self, Call, Hello, Outcome, ProfileSettings, Reply},
    wire,
};
use tokio::time::Instant;

use super::{
    Lanes,
    replicas::{self, Owners},
    stream::{Answerer, InFlight, Stream},
};
use crate::{
    delivery::{Gap, Item, Observed, Queue, QueueLimits},
    fair::{Fair, Key, Seat},
};

/// An event that was alone in flight at this many disconnects is taken to cause them.
const POISON_STRIKES: u8 = 3;
/// An observer that keeps a suspect this long is holding its acknowledgements, and may be waiting for more events.
/// Each further disconnect with nothing acknowledged makes it four times as long, in case the crash is a slow one.
const SUSPECT_PATIENCE: Duration = Duration::from_secs(1);

/// A replica that leaves this many calls in a row unanswered is disconnected, if another can take its sessions.
const UNANSWERED_CALLS: u64 = 3;
const MAX_REPLICAS: usize = 64;

struct Waiting {
    event: Bytes,
    session: u64,
    powers: Call,
    deadline: Instant,
    answerer: Answerer,
}

pub(crate) struct Exchange {
    plugin: String,
    /// By seat. One that it no longer serves has no settings.
    profiles: Vec<(String, Option<ProfileSettings>)>,
    profiles_version: u64,
    /// At most one for each replica and lane.
    streams: Vec<Stream>,
    /// `None` while it has never had more than one replica, and is not expected to.
    owners: Option<Owners>,
    /// How many seats of older sidecars have yet to hand their events over. None is sent until they have.
    pub(crate) predecessors: usize,
    /// Bounded by what the ingress admits for each profile.
    calls: Fair<Waiting>,
    queue: Queue,
    next_id: u64,
    /// How many observed items were in flight at the last disconnect. They go one by one, to single out a poisonous one.
    suspects: usize,
    suspect_sent: Option<Instant>,
    fruitless_disconnects: u32,
    /// No process can connect before this time.
    absent_until: Option<Instant>,
    draining: bool,
    /// When a stream for decisions last connected.
    pub(crate) connected_at: Option<Instant>,

    pub(crate) late_replies: u64,
}

impl Exchange {
    pub(crate) fn new(plugin: String, limits: QueueLimits) -> Self {
        Self {
            plugin,
            profiles: Vec::new(),
            profiles_version: 0,
            owners: None,
            predecessors: 0,
            streams: Vec::new(),
            calls: Fair::default(),
            queue: Queue::new(limits),
            next_id: 0,
            suspects: 0,
            suspect_sent: None,
            fruitless_disconnects: 0,
            absent_until: None,
            draining: false,
            connected_at: None,

            late_replies: 0,
        }
    }

    /// Has it remember its sessions from the start, so that a second replica takes none from the first.
    pub(crate) fn expect_replicas(&mut self) {
        self.owners.get_or_insert_default();
    }

    /// The profile's seat. If it serves the profile already, that keeps its settings.
    pub(crate) fn add_profile(&mut self, name: &str, settings: ProfileSettings) -> Seat {
        let seat = self
            .profiles
            .iter()
            .position(|(seated, _)| seated == name)
            .unwrap_or(self.profiles.len());
        self.profiles
            .extend((seat == self.profiles.len()).then(|| (name.to_owned(), None)));
        if self.profiles[seat].1.is_none() {
            self.set_settings(seat, Some(settings));
        }
        seat
    }

    pub(crate) fn set_settings(&mut self, seat: Seat, settings: Option<ProfileSettings>) {
        if self.profiles[seat].1 != settings {
            self.profiles[seat].1 = settings;
            self.profiles_version += 1;
            self.wake(|_| true);
        }
    }

    /// The profiles that it serves.
    pub(crate) fn profiles(&self) -> impl Iterator<Item = (Seat, &String, &ProfileSettings)> {
        self.profiles
            .iter()
            .enumerate()
            .filter_map(|(seat, (name, settings))| Some((seat, name, settings.as_ref()?)))
    }

    /// The lanes that are connected.
    pub(crate) fn lanes(&self) -> Lanes {
        let started = self.streams.iter().filter(|stream| !stream.is_starting);
        started
            .map(|stream| stream.lanes)
            .fold(Lanes::default(), Lanes::union)
    }

    /// Whether it has no stream, though it was not told to drain.
    pub(crate) fn is_down(&self) -> bool {
        self.lanes().is_empty() && !self.draining
    }

    /// The replicas that take new work on any of these lanes.
    pub(crate) fn replicas(&self, lanes: Lanes) -> Vec<u64> {
        let serving = self
            .streams
            .iter()
            .filter(|stream| stream.lanes.overlaps(lanes) && !stream.is_draining);
        let mut replicas: Vec<_> = serving.map(|stream| stream.replica).collect();
        replicas.sort_unstable();
        replicas.dedup();
        replicas
    }

    pub(crate) fn has_room_for(&self, hello: &Hello) -> bool {
        let replicas = self.replicas(Lanes::BOTH);
        replicas.len() < MAX_REPLICAS || replicas.contains(&replicas::hash(&hello.instance))
    }

    /// A stream that has been sent calls for this long, and answered none. One hung call does not count: a restart loses a
    /// guard's state.
    pub(crate) fn silent_stream(&self, now: Instant, limit: Duration) -> Option<u64> {
        let is_silent = |stream: &&Stream| {
            stream
                .silence
                .is_some_and(|(calls, since)| calls > 1 && now - since >= limit)
        };
        self.streams.iter().find(is_silent).map(|stream| stream.id)
    }

    pub(crate) fn has_unsent(&self) -> bool {
        !self.calls.items.is_empty() || !self.queue.is_empty()
    }

    pub(crate) fn has_in_flight(&self) -> bool {
        self.streams
            .iter()
            .any(|stream| !stream.in_flight.is_empty())
    }

    /// How many of this seat's observed events are unacknowledged, and how many have become gaps.
    pub(crate) fn queued_and_dropped(&self, seat: Seat) -> (u64, u64) {
        let (waiting, dropped) = self.queue.waiting_and_dropped(seat);
        (waiting + self.in_flight(seat).count() as u64, dropped)
    }

    pub(crate) fn uncounted_gaps(&self, seat: Seat) -> u64 {
        self.queue.uncounted_gaps(seat)
    }

    /// How many events this seat would miss if the broker stopped now, unless that is unknown.
    pub(crate) fn undelivered(&self, seat: Seat) -> Option<u64> {
        self.queue
            .items(seat)
            .chain(self.in_flight(seat))
            .try_fold(0_u64, |sum, item| match item {
                Item::Event(_) => Some(sum.saturating_add(1)),
                Item::Gap(gap) => Some(sum.saturating_add(gap.count?)),
            })
    }

    fn in_flight(&self, seat: Seat) -> impl Iterator<Item = &Item> {
        self.streams
            .iter()
            .flat_map(|stream| stream.in_flight.values())
            .filter_map(move |sent| match sent {
                InFlight::Observed(key, item) if key.0 == seat => Some(item),
                _ => None,
            })
    }

    /// Opens a stream, in place of any on which its replica served one of its lanes, and returns its id.
    pub(crate) fn handle_hello(&mut self, hello: &Hello, now: Instant) -> u64 {
        let mut stream = Stream::new(self.new_id(), hello);
        self.close_streams(now, |old| {
            old.replica == stream.replica && old.lanes.overlaps(stream.lanes)
        });
        if self
            .streams
            .iter()
            .any(|other| other.lanes.overlaps(stream.lanes))
        {
            self.expect_replicas();
        }
        if stream.lanes.decisions {
            self.connected_at = Some(now);
        }
        if self.draining {
            stream.drain();
        }
        self.streams.push(stream);
        self.next_id
    }

    pub(crate) fn handle_health(&mut self, stream_id: u64) {
        self.streams
            .iter_mut()
            .filter(|stream| stream.id == stream_id)
            .for_each(|stream| stream.is_starting = false);
    }

    pub(crate) fn handle_disconnect(&mut self, stream_id: u64, now: Instant) {
        self.close_streams(now, |stream| stream.id == stream_id);
    }

    /// The process has ended, and the next starts at `restart`. Calls that cannot wait that long fail at once.
    pub(crate) fn handle_exit(&mut self, restart: Instant) {
        self.close_streams(restart, |_| true);
        self.absent_until = Some(restart);
        // Dropping a call's answerer tells its caller that the plugin is unavailable.
        self.calls.items.retain(|_, call| call.deadline > restart);
    }

    fn close_streams(&mut self, now: Instant, is_closed: impl Fn(&Stream) -> bool) {
        let had = self.replicas(Lanes::DECISIONS).len();
        for mut stream in self.streams.extract_if(.., |stream| is_closed(stream)) {
            stream.wake();
            let was_alone = stream.in_flight.len() == 1;
            let mut returned = 0;
            for sent in stream.in_flight.into_values().rev() {
                match sent {
                    InFlight::Call { answerer, .. } => {
                        answer(answerer, Err(Cause::Disconnected.into()))
                    }
                    InFlight::Observed(key, Item::Event(event))
                        if was_alone && event.strikes + 1 == POISON_STRIKES =>
                    {
                        tracing::warn!(
                            plugin = self.plugin,
                            "dropped an event that ended three connections"
                        );
                        self.queue.lose(key, Gap::new("poison", Some(1)));
                    }
                    InFlight::Observed(key, mut item) => {
                        if let Item::Event(event) = &mut item {
                            event.strikes += u8::from(was_alone);
                        }
                        self.queue.put(key, item);
                        returned += 1;
                    }
                }
            }
            self.suspects = self.suspects.max(returned);
            self.fruitless_disconnects = self
                .fruitless_disconnects
                .saturating_add(u32::from(returned > 0));
            self.suspect_sent = None;
        }
        // The calls that one replica has lost must not open the breaker on the others.
        if (1..had).contains(&self.replicas(Lanes::DECISIONS).len()) {
            self.connected_at = Some(now);
        }
        self.wake(|_| true);
    }

    /// Queues a call. Its answerer gets the reply or the failure, or is dropped if the plugin is unavailable.
    pub(crate) fn handle_call(
        &mut self,
        seat: Seat,
        event: Bytes,
        powers: Call,
        deadline: Instant,
        answerer: Answerer,
    ) -> Key {
        let key = (seat, self.new_id());
        if !self.draining && self.absent_until.is_none_or(|restart| restart < deadline) {
            let session = self.session_of(&event).unwrap_or(key.1);
            self.calls.items.insert(
                key,
                Waiting {
                    event,
                    session,
                    powers,
                    deadline,
                    answerer,
                },
            );
            self.wake(|stream| stream.lanes.decisions);
        }
        key
    }

    /// Forgets a call that nobody waits for any more, and says why it had no answer.
    pub(crate) fn handle_withdrawal(&mut self, key: Key, expired: bool, now: Instant) -> Cause {
        self.calls.items.remove(&key);
        let replicas = self.replicas(Lanes::DECISIONS).len();
        let Some((InFlight::Call { sent, .. }, stream)) = self
            .streams
            .iter_mut()
            .find_map(|it| Some((it.remove(key.1)?, it)))
        else {
            return if replicas == 0 {
                Cause::Unavailable
            } else {
                Cause::Overloaded
            };
        };
        stream
            .notices
            .push_back(Frame::Cancel(v1::Cancel { delivery_id: key.1 }));
        stream.wake();
        if expired && stream.last_answer <= Some(sent) {
            stream.silence.get_or_insert((0, sent)).0 += 1;
        }
        if replicas > 1
            && stream
                .silence
                .is_some_and(|(calls, _)| calls >= UNANSWERED_CALLS)
        {
            tracing::warn!(
                plugin = self.plugin,
                "disconnected a replica that had stopped answering"
            );
            let silent = stream.replica;
            self.close_streams(now, |stream| stream.replica == silent);
        }
        Cause::Timeout
    }

    pub(crate) fn handle_observed(&mut self, seat: Seat, mut item: Item) {
        self.note_session(&mut item);
        self.queue.push(seat, item);
        self.wake(|stream| stream.lanes.observer && stream.has_room_for_observed());
    }

    /// What a seat has not acknowledged, once no stream is left.
    pub(crate) fn take_undelivered(&mut self, seat: Seat) -> Vec<Item> {
        self.queue.take_all(seat)
    }

    /// Takes what one of its predecessors left, ahead of all that it has been given itself.
    pub(crate) fn handle_inheritance(&mut self, seat: Seat, mut items: Vec<Item>) {
        items.iter_mut().for_each(|item| self.note_session(item));
        self.queue.prepend(seat, items);
        self.predecessors -= 1;
        self.wake(|stream| stream.lanes.observer);
    }

    fn session_of(&self, event: &[u8]) -> Option<u64> {
        self.owners
            .as_ref()
            .and_then(|_| replicas::session_of(event))
    }

    fn note_session(&self, item: &mut Item) {
        if let Item::Event(event) = item {
            event.session = self.session_of(&event.encoded).unwrap_or(0);
        }
    }

    /// A reply counts only on the stream that its delivery went out on, so no plugin can answer another's call.
    pub(crate) fn handle_reply(&mut self, stream_id: u64, reply: Reply, now: Instant) {
        let Some(stream) = self
            .streams
            .iter_mut()
            .find(|stream| stream.id == stream_id)
        else {
            return;
        };
        let sent = stream.remove(reply.delivery_id);
        if stream.is_draining || !self.calls.items.is_empty() || !self.queue.is_empty() {
            stream.wake();
        }
        match sent {
            Some(InFlight::Observed(_, item)) => {
                if let Item::Event(Observed {
                    counts: Some(counts),
                    ..
                }) = item
                {
                    counts.count_acknowledgement(reply.outcome() == Outcome::Error);
                }
                self.suspects = self.suspects.saturating_sub(1);
                (self.suspect_sent, self.fruitless_disconnects) = (None, 0);
                return;
            }
            Some(InFlight::Call { answerer, .. }) => answer(answerer, Ok(reply)),
            None => self.late_replies += 1,
        }
        (stream.silence, stream.last_answer) = (None, Some(now));
    }

    /// Call it about twice a second.
    pub(crate) fn handle_tick(&mut self, now: Instant) {
        let patience = SUSPECT_PATIENCE * 4_u32.pow(self.fruitless_disconnects.clamp(1, 5) - 1);
        if self.suspect_sent.is_some_and(|sent| now - sent >= patience) {
            (self.suspects, self.suspect_sent) = (0, None);
            self.wake(|stream| stream.lanes.observer);
        }
    }

    /// Sends nothing more. Each stream ends once what it has in flight is answered.
    pub(crate) fn handle_drain(&mut self) {
        self.draining = true;
        self.streams.iter_mut().for_each(Stream::drain);
    }

    /// The same for one replica, whose sessions go to the others.
    pub(crate) fn handle_drain_of(&mut self, instance: &str) {
        self.streams
            .iter_mut()
            .filter(|stream| stream.replica == replicas::hash(instance))
            .for_each(Stream::drain);
        self.wake(|_| true);
    }

    /// The stream's next frame, or `None` when it has ended.
    pub(crate) fn poll_frame(
        &mut self,
        stream_id: u64,
        now: Instant,
        waker: &Waker,
    ) -> Poll<Option<Frame>> {
        let Some(index) = self
            .streams
            .iter()
            .position(|stream| stream.id == stream_id)
        else {
            return Poll::Ready(None);
        };
        let stream = &mut self.streams[index];
        let frame = if stream.welcomed.replace(self.profiles_version) != Some(self.profiles_version)
        {
            Some(self.welcome())
        } else if stream.is_draining || !stream.notices.is_empty() {
            stream.notices.pop_front()
        } else {
            self.next_call(index, now)
                .or_else(|| self.next_observed(index, now))
        };
        if frame.is_some() && self.owners.is_some() {
            // What was beyond another replica's sight may now be within it.
            self.wake(|other| other.id != stream_id);
        }
        if frame.is_some()
            || (self.streams[index].is_draining && self.streams[index].in_flight.is_empty())
        {
            return Poll::Ready(frame);
        }
        self.streams[index].waker = Some(waker.clone());
        Poll::Pending
    }

    fn welcome(&self) -> Frame {
        Frame::Welcome(v1::Welcome {
            plugin: self.plugin.clone(),
            profiles: self
                .profiles()
                .map(|(_, name, settings)| (name.clone(), settings.clone()))
                .collect(),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            features: vec![wire::GAP_REPLIES.to_owned(), wire::HEALTH.to_owned()],
        })
    }

    fn next_call(&mut self, index: usize, now: Instant) -> Option<Frame> {
        let replicas = self
            .owners
            .as_ref()
            .map(|_| self.replicas(Lanes::DECISIONS))
            .unwrap_or_default();
        let stream = Some(&mut self.streams[index]).filter(|stream| stream.lanes.decisions)?;
        let mut is_ours = owned_by(stream.replica, &mut self.owners, &replicas);
        loop {
            let ((_, id), call) = stream
                .has_room_for_call()
                .then(|| self.calls.pop(|seat, it| is_ours(seat, it.session)))??;
            let Waiting {
                event,
                powers,
                deadline,
                answerer,
                ..
            } = call;
            if deadline <= now {
                answer(answerer, Err(Cause::Overloaded.into()));
            } else if event.len() > stream.max_event_bytes {
                let sizes = format!(
                    "{} bytes, and the plugin accepts {}",
                    event.len(),
                    stream.max_event_bytes
                );
                answer(answerer, Err(Cause::Oversize.with(sizes)));
            } else {
                stream.insert(
                    id,
                    InFlight::Call {
                        answerer,
                        sent: now,
                    },
                );
                let call = Call {
                    time_left_ms: wire::millis(deadline - now),
                    ..powers
                };
                return Some(Frame::Delivery(Delivery {
                    id,
                    event,
                    call: Some(call),
                }));
            }
        }
    }

    fn next_observed(&mut self, index: usize, now: Instant) -> Option<Frame> {
        let stream = &self.streams[index];
        if !stream.lanes.observer
            || self.predecessors > 0
            || (self.suspects > 0 && self.suspect_sent.is_some())
        {
            return None;
        }
        let replicas = self
            .owners
            .as_ref()
            .map(|_| self.replicas(Lanes::OBSERVER))
            .unwrap_or_default();
        let is_ours = owned_by(stream.replica, &mut self.owners, &replicas);
        let (key, mut item) = stream
            .has_room_for_observed()
            .then(|| self.queue.pop(is_ours))??;
        let id = self.new_id();
        let stream = &mut self.streams[index];
        let frame = match &mut item {
            Item::Event(observed) => match fit(&observed.encoded, stream.max_event_bytes) {
                Some(event) => Frame::Delivery(Delivery {
                    id,
                    event,
                    call: None,
                }),
                None => {
                    self.queue.lose(key, Gap::new("oversize", Some(1)));
                    return self.next_observed(index, now);
                }
            },
            Item::Gap(gap) => Frame::Gap(v1::Gap {
                delivery_id: id,
                id: gap.id.get_or_insert_with(crate::new_id).clone(),
                profile: self.profiles[key.0].0.clone(),
                reason: gap.reason.to_owned(),
                count: gap.count,
            }),
        };
        if stream.answers_gaps || matches!(item, Item::Event(_)) {
            stream.insert(id, InFlight::Observed(key, item));
            self.suspect_sent = Some(now).filter(|_| self.suspects > 0);
        }
        Some(frame)
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn wake(&mut self, is_concerned: impl Fn(&Stream) -> bool) {
        self.streams
            .iter_mut()
            .filter(|stream| is_concerned(stream))
            .for_each(Stream::wake);
    }
}

/// Says whether a seat's session belongs to `replica`.
fn owned_by(
    replica: u64,
    owners: &mut Option<Owners>,
    replicas: &[u64],
) -> impl FnMut(Seat, u64) -> bool {
    move |seat, session| {
        owners
            .as_mut()
            .is_none_or(|owners| owners.of(seat, session, replicas) == Some(replica))
    }
}

fn answer(answerer: Answerer, answer: Result<Reply, Failure>) {
    // The caller may have left this very moment, and then nobody needs the answer.
    drop(answerer.send(answer));
}
