//! One stream to the broker: frames come in, handlers run, and replies go out.
//!
//! Calls run concurrently. Observed events and gaps run one at a time, in the order of their
//! arrival. Each delivery gets one reply, unless it is cancelled or the stream ends first.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{AbortHandle, Aborted, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use hookwire_proto::{
    v1::{self, BrokerFrame, broker_frame},
    wire,
};
use tokio::task::unconstrained;
use tonic::Status;

use super::{
    Answer, Event, Gap, Plugin, Profile,
    event::Problems,
    hold::Acknowledgement,
    outbound::{Outbound, stream_ended},
    repeats::Repeats,
};
use crate::error::Result;

/// An item of the backlog. The drain waits in the same line, so that it runs after the last event.
enum Observed {
    Event { delivery_id: u64, event: Box<Event> },
    Gap(Gap),
    Drain,
}

/// How a handler ended.
enum Finished {
    Call {
        delivery_id: u64,
        answer: Result<Answer>,
    },
    Cancelled,
    Observed(Observation),
    Drained(Result<()>),
}

/// An observed event or a gap whose handler has returned.
struct Observation {
    delivery_id: u64,
    event_id: Arc<str>,
    result: Result<()>,
    /// The state that the event's holds share. A gap cannot be held.
    acknowledgement: Option<Arc<Acknowledgement>>,
}

/// The state of one stream. Its queues are bounded by the `max_in_flight` in the stream's `Hello`.
pub(super) struct Lane<'a> {
    plugin: &'a Plugin,
    problems: &'a Problems,
    repeats: &'a Repeats,
    profiles: HashMap<String, Arc<Profile>>,
    max_reply_bytes: usize,
    /// The handlers that run: any number of calls, and at most one item of the backlog.
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    /// The replies to held events. Each is ready once its event's last hold is gone.
    held: FuturesUnordered<BoxFuture<'static, v1::Reply>>,
    /// The means to cancel each running call, by delivery id.
    calls: HashMap<u64, AbortHandle>,
    backlog: VecDeque<Observed>,
    /// Whether an item of the backlog is in `running`.
    is_observing: bool,
    /// Whether observed events come on this stream.
    carries_observed: bool,
    is_welcomed: bool,
    is_draining: bool,
}

impl<'a> Lane<'a> {
    pub(super) fn new(
        plugin: &'a Plugin,
        problems: &'a Problems,
        repeats: &'a Repeats,
        lane: v1::Lane,
    ) -> Self {
        Self {
            plugin,
            problems,
            repeats,
            profiles: HashMap::new(),
            max_reply_bytes: wire::content_limit(0),
            running: FuturesUnordered::new(),
            held: FuturesUnordered::new(),
            calls: HashMap::new(),
            backlog: VecDeque::new(),
            is_observing: false,
            carries_observed: lane != v1::Lane::Decisions,
            is_welcomed: false,
            is_draining: false,
        }
    }

    /// Serves the stream until it has been drained. Any other end is an error.
    pub(super) async fn run(
        mut self,
        inbound: &mut (impl Stream<Item = Result<BrokerFrame, Status>> + Unpin),
        outbound: Outbound,
    ) -> Result<(), Status> {
        let mut problems = self.problems.subscribe();
        while !self.is_drained() {
            // Finished work goes before new work, so that a flood of frames cannot delay a reply.
            tokio::select! {
                biased;
                Some(finished) = self.running.next() => {
                    if let Some(reply) = self.handle_finished(finished) {
                        outbound.send_reply(reply).await?;
                    }
                }
                Some(reply) = self.held.next() => outbound.send_reply(reply).await?,
                frame = inbound.next() => {
                    let frame = frame.ok_or_else(stream_ended)??;
                    if matches!(frame.frame, Some(broker_frame::Frame::Welcome(_))) {
                        // The broker expects a report of health after each welcome.
                        problems.mark_changed();
                    }
                    self.handle_frame(frame);
                }
                Ok(()) = problems.changed(), if self.is_welcomed => {
                    let problems = problems.borrow_and_update().clone();
                    outbound.send_health(problems).await?;
                }
            }
        }

        // The drain handler may have released holds. Events that are still held stay
        // unacknowledged. `unconstrained` keeps tokio's scheduling budget from making a ready reply
        // look pending.
        while let Some(Some(reply)) = unconstrained(self.held.next()).now_or_never() {
            outbound.send_reply(reply).await?;
        }
        Ok(())
    }

    fn is_drained(&self) -> bool {
        self.is_draining && self.running.is_empty()
    }

    fn handle_frame(&mut self, frame: BrokerFrame) {
        match frame.frame {
            Some(broker_frame::Frame::Welcome(welcome)) => self.handle_welcome(welcome),
            Some(broker_frame::Frame::Delivery(delivery)) => self.handle_delivery(delivery),
            Some(broker_frame::Frame::Gap(wire)) => {
                let settings = self.profile(&wire.profile);
                self.queue(Observed::Gap(Gap { wire, settings }));
            }
            Some(broker_frame::Frame::Cancel(cancel)) => {
                if let Some(call) = self.calls.remove(&cancel.delivery_id) {
                    call.abort();
                }
            }
            Some(broker_frame::Frame::Drain(_)) => {
                self.is_draining = true;
                if self.carries_observed {
                    self.queue(Observed::Drain);
                }
            }
            // A kind of frame from a newer broker.
            None => {}
        }
    }

    fn handle_welcome(&mut self, welcome: v1::Welcome) {
        self.is_welcomed = true;
        self.max_reply_bytes = wire::content_limit(welcome.max_frame_bytes);
        for (name, settings) in welcome.profiles {
            // An unchanged profile keeps its `Arc`, by which plugins cache what they derive from
            // it.
            if let Some(known) = self.profiles.get(&name)
                && known.has_same_config(&settings)
            {
                continue;
            }
            let profile = Profile::new(name.clone(), settings, self.problems.clone());
            self.plugin.handle_profile(&profile);
            self.profiles.insert(name, profile);
        }
    }

    fn handle_delivery(&mut self, delivery: v1::Delivery) {
        let wire = delivery.event.unwrap_or_default();
        let settings = self.profile(&wire.profile);
        let event = Event::new(wire, delivery.call, settings);
        if event.call.is_some() {
            self.start_call(delivery.id, event);
        } else {
            self.queue(Observed::Event {
                delivery_id: delivery.id,
                event: Box::new(event),
            });
        }
    }

    /// A profile that no welcome has named gets empty settings, never another profile's.
    fn profile(&self, name: &str) -> Arc<Profile> {
        match self.profiles.get(name) {
            Some(profile) => Arc::clone(profile),
            None => Profile::new(
                name.to_owned(),
                v1::ProfileSettings::default(),
                self.problems.clone(),
            ),
        }
    }

    fn start_call(&mut self, delivery_id: u64, event: Event) {
        let (call, abort) = abortable(self.plugin.handle_call(event));
        self.calls.insert(delivery_id, abort);
        self.running
            .push(Box::pin(call.map(move |outcome| match outcome {
                Ok(answer) => Finished::Call {
                    delivery_id,
                    answer,
                },
                Err(Aborted) => Finished::Cancelled,
            })));
    }

    fn queue(&mut self, observed: Observed) {
        self.backlog.push_back(observed);
        if !self.is_observing {
            self.observe_next();
        }
    }

    /// Starts the next item of the backlog, if there is one.
    fn observe_next(&mut self) {
        let next = self.backlog.pop_front();
        self.is_observing = next.is_some();
        if let Some(observed) = next {
            self.running
                .push(Box::pin(observe(self.plugin, self.repeats, observed)));
        }
    }

    /// Returns the reply to send now, if there is one.
    fn handle_finished(&mut self, finished: Finished) -> Option<v1::Reply> {
        match finished {
            Finished::Call {
                delivery_id,
                answer,
            } => {
                self.calls.remove(&delivery_id);
                Some(Answer::reply(answer, delivery_id, self.max_reply_bytes))
            }
            Finished::Observed(observation) => self.handle_observation(observation),
            Finished::Drained(Err(error)) => {
                eprintln!("failed to drain: {error}");
                None
            }
            Finished::Drained(Ok(())) | Finished::Cancelled => None,
        }
    }

    /// Moves on to the next item of the backlog. Returns the event's reply, unless the event is
    /// held.
    fn handle_observation(&mut self, observation: Observation) -> Option<v1::Reply> {
        let Observation {
            delivery_id,
            event_id,
            result,
            acknowledgement,
        } = observation;
        // Nobody reads the reply's message, so the log is the only place where this error can show.
        if let Err(error) = &result {
            eprintln!("failed to observe event {event_id}: {error}");
        }
        self.repeats.remember(event_id);
        self.observe_next();

        let max_bytes = self.max_reply_bytes;
        let reply = move |result: Result<()>| {
            Answer::reply(result.map(|()| Answer::allow()), delivery_id, max_bytes)
        };
        let Some(released) = acknowledgement.and_then(Acknowledgement::if_held) else {
            return Some(reply(result));
        };
        self.held.push(Box::pin(async move {
            let held_result = released.await;
            reply(result.and(held_result))
        }));
        None
    }
}

/// Runs the handler for one item of the backlog. A repeat is acknowledged without being handled.
async fn observe(plugin: &Plugin, repeats: &Repeats, observed: Observed) -> Finished {
    match observed {
        Observed::Event {
            delivery_id,
            mut event,
        } => {
            let event_id: Arc<str> = event.id.as_str().into();
            let acknowledgement = Arc::new(Acknowledgement::default());
            event.acknowledgement = Arc::downgrade(&acknowledgement);
            let result = if repeats.contains(&event_id) {
                Ok(())
            } else {
                plugin.handle_observed(*event).await
            };
            Finished::Observed(Observation {
                delivery_id,
                event_id,
                result,
                acknowledgement: Some(acknowledgement),
            })
        }
        Observed::Gap(gap) => {
            let delivery_id = gap.delivery_id;
            let event_id: Arc<str> = gap.id.as_str().into();
            let result = if repeats.contains(&event_id) {
                Ok(())
            } else {
                plugin.handle_gap(gap).await
            };
            Finished::Observed(Observation {
                delivery_id,
                event_id,
                result,
                acknowledgement: None,
            })
        }
        Observed::Drain => Finished::Drained(plugin.handle_drain().await),
    }
}

#[cfg(test)]
mod tests;
