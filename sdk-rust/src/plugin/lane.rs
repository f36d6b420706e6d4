//! One stream to the broker: frames in, handlers run, replies out.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{AbortHandle, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use hookwire_proto::{
    v1::{self, BrokerFrame, PluginFrame, broker_frame, plugin_frame},
    wire,
};
use tokio::sync::mpsc;
use tonic::Status;

use super::{
    Answer, Event, Gap, Plugin, Profile, event::Problems, hold::Acknowledgement, repeats::Repeats,
};
use crate::Result;

/// Something for the observing handlers, which take one at a time.
enum Observed {
    Event(Box<Event>),
    Gap(Gap),
    Drain,
}

/// A handler's end.
enum Finished {
    Call {
        delivery_id: u64,
        answer: Result<Answer>,
    },
    Cancelled,
    Observed {
        delivery_id: u64,
        id: Arc<str>,
        result: Result<()>,
        acknowledgement: Arc<Acknowledgement>,
    },
    Drained(Result<()>),
}

/// The state of one stream. What it holds is bounded by the `max_in_flight` that it stated.
pub(super) struct Lane<'a> {
    plugin: &'a Plugin,
    problems: &'a Problems,
    repeats: &'a Repeats,
    profiles: HashMap<String, Arc<Profile>>,
    max_reply_bytes: usize,
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    /// The replies to observed events, each ready once its handler has returned and its last hold is gone.
    held: FuturesUnordered<BoxFuture<'static, v1::Reply>>,
    calls: HashMap<u64, AbortHandle>,
    backlog: VecDeque<(u64, Observed)>,
    observing: bool,
    /// Observed events come on this stream.
    observes: bool,
    draining: bool,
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
            observing: false,
            observes: lane != v1::Lane::Decisions,
            draining: false,
        }
    }

    /// Serves until it has been drained. Any other end is an error.
    pub(super) async fn run(
        mut self,
        inbound: &mut (impl Stream<Item = Result<BrokerFrame, Status>> + Unpin),
        outbound: mpsc::Sender<PluginFrame>,
    ) -> Result<(), Status> {
        let ended = || Status::unavailable("the broker ended the stream");
        let send = async |frame| {
            outbound
                .send(PluginFrame { frame: Some(frame) })
                .await
                .map_err(|_| ended())
        };
        let mut problems = self.problems.subscribe();
        let mut is_welcomed = false;
        while !(self.draining && self.running.is_empty()) {
            tokio::select! {
                biased;
                Some(finished) = self.running.next() => {
                    if let Some(reply) = self.handle_finished(finished) {
                        send(plugin_frame::Frame::Reply(reply)).await?;
                    }
                }
                Some(reply) = self.held.next() => send(plugin_frame::Frame::Reply(reply)).await?,
                frame = inbound.next() => {
                    let frame = frame.ok_or_else(ended)??;
                    let is_welcome = matches!(frame.frame, Some(broker_frame::Frame::Welcome(_)));
                    self.handle_frame(frame);
                    if is_welcome {
                        problems.mark_changed();
                        is_welcomed = true;
                    }
                }
                Ok(()) = problems.changed(), if is_welcomed => {
                    let problems = problems.borrow_and_update().clone();
                    // The word for all profiles comes last, as it tells the broker that the plugin has started.
                    for (profile, problem) in problems.into_iter().chain([Default::default()]) {
                        send(plugin_frame::Frame::Health(v1::Health { profile, problem })).await?;
                    }
                }
            }
        }
        while let Some(Some(reply)) = tokio::task::unconstrained(self.held.next()).now_or_never() {
            send(plugin_frame::Frame::Reply(reply)).await?;
        }
        Ok(())
    }

    fn handle_frame(&mut self, frame: BrokerFrame) {
        match frame.frame {
            Some(broker_frame::Frame::Welcome(welcome)) => {
                self.max_reply_bytes = wire::content_limit(welcome.max_frame_bytes);
                for (name, settings) in welcome.profiles {
                    if self
                        .profiles
                        .get(&name)
                        .is_none_or(|known| !known.has(&settings))
                    {
                        let profile = Profile::new(name.clone(), settings, self.problems.clone());
                        self.plugin
                            .welcome
                            .iter()
                            .for_each(|welcome| welcome(&profile));
                        self.profiles.insert(name, profile);
                    }
                }
            }
            Some(broker_frame::Frame::Delivery(v1::Delivery { id, event, call })) => {
                let wire = event.unwrap_or_default();
                let event = Event {
                    settings: self.profile(&wire.profile),
                    wire,
                    call,
                    acknowledgement: Default::default(),
                };
                match event.call {
                    Some(_) => self.start_call(id, event),
                    None => self.queue(id, Observed::Event(Box::new(event))),
                }
            }
            Some(broker_frame::Frame::Gap(wire)) => {
                self.queue(
                    wire.delivery_id,
                    Observed::Gap(Gap {
                        settings: self.profile(&wire.profile),
                        wire,
                    }),
                );
            }
            Some(broker_frame::Frame::Cancel(cancel)) => {
                if let Some(call) = self.calls.remove(&cancel.delivery_id) {
                    call.abort();
                }
            }
            Some(broker_frame::Frame::Drain(_)) => {
                self.draining = true;
                if self.observes {
                    self.queue(0, Observed::Drain);
                }
            }
            None => {}
        }
    }

    fn profile(&self, name: &str) -> Arc<Profile> {
        let unknown = || {
            Profile::new(
                name.to_owned(),
                v1::ProfileSettings::default(),
                self.problems.clone(),
            )
        };
        self.profiles.get(name).cloned().unwrap_or_else(unknown)
    }

    fn start_call(&mut self, delivery_id: u64, event: Event) {
        let (call, abort) = abortable(self.plugin.handle_call(event));
        self.calls.insert(delivery_id, abort);
        let finish = move |answer: Result<_, _>| match answer {
            Ok(answer) => Finished::Call {
                delivery_id,
                answer,
            },
            Err(_) => Finished::Cancelled,
        };
        self.running.push(call.map(finish).boxed());
    }

    fn queue(&mut self, delivery_id: u64, observed: Observed) {
        self.backlog.push_back((delivery_id, observed));
        if !self.observing {
            self.observe_next();
        }
    }

    fn observe_next(&mut self) {
        let next = self.backlog.pop_front();
        self.observing = next.is_some();
        let Some((delivery_id, observed)) = next else {
            return;
        };
        let id: Arc<str> = match &observed {
            Observed::Event(event) => event.id.as_str().into(),
            Observed::Gap(gap) => gap.id.as_str().into(),
            Observed::Drain => "".into(),
        };
        let (plugin, is_repeat) = (self.plugin, self.repeats.contains(&id));
        self.running.push(Box::pin(async move {
            let acknowledgement = Arc::new(Acknowledgement::default());
            let result = match observed {
                _ if is_repeat => Ok(()),
                Observed::Event(event) => {
                    plugin
                        .handle_observed(Event {
                            acknowledgement: Arc::downgrade(&acknowledgement),
                            ..*event
                        })
                        .await
                }
                Observed::Gap(gap) => plugin.handle_gap(gap).await,
                Observed::Drain => return Finished::Drained(plugin.handle_drain().await),
            };
            Finished::Observed {
                delivery_id,
                id,
                result,
                acknowledgement,
            }
        }));
    }

    fn handle_finished(&mut self, finished: Finished) -> Option<v1::Reply> {
        let (delivery_id, answer) = match finished {
            Finished::Cancelled => return None,
            Finished::Call {
                delivery_id,
                answer,
            } => {
                self.calls.remove(&delivery_id);
                (delivery_id, answer)
            }
            Finished::Drained(result) => {
                result.unwrap_or_else(|error| eprintln!("failed to drain: {error}"));
                return None;
            }
            Finished::Observed {
                delivery_id,
                id,
                result,
                acknowledgement,
            } => {
                // Nobody reads the reply's message, so the log is the only place where this error can show.
                if let Err(error) = &result {
                    eprintln!("failed to observe event {id}: {error}");
                }
                self.repeats.remember(id);
                self.observe_next();
                if let Some(released) = Acknowledgement::if_held(acknowledgement) {
                    let max_bytes = self.max_reply_bytes;
                    let reply = move |released| {
                        Answer::reply(
                            result.and(released).map(|()| Answer::allow()),
                            delivery_id,
                            max_bytes,
                        )
                    };
                    self.held.push(released.map(reply).boxed());
                    return None;
                }
                (delivery_id, result.map(|()| Answer::allow()))
            }
        };
        Some(Answer::reply(answer, delivery_id, self.max_reply_bytes))
    }
}

#[cfg(test)]
mod tests;
