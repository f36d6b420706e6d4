//! One stream to the broker: frames come in, handlers run, and replies go out.
//!
//! Calls run concurrently. Observed events and gaps go to `observer.rs`. Each delivery is
//! answered once, unless it is cancelled or the stream ends first.

use std::{collections::HashMap, future::ready, pin::pin, sync::Arc};

use bytes::Bytes;
use foldhash::fast::FixedState;
use futures::{
    FutureExt, Stream, StreamExt,
    future::{AbortHandle, Aborted, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{self, broker_frame},
    wire,
};
use tonic::Status;

use super::{
    Answer, Event, Gap, Plugin, Profile,
    event::Reports,
    inbound::{Delivery, Inbound},
    item::Item,
    log::log,
    observer::Observer,
    outbound::{Outbound, stream_ended},
    repeats::Repeats,
};
use crate::error::Result;

/// How far a stream is with its drain.
#[derive(Clone, Copy, PartialEq)]
enum Drain {
    NotAsked,
    /// The drain handler waits for the last observed event.
    Asked,
    Started,
}

/// How a handler ended.
enum Finished {
    Call {
        delivery_id: u64,
        answer: Result<Answer>,
    },
    Cancelled,
    Drained(Result<()>),
}

/// The state of one stream. Its queues are bounded by the `max_in_flight` in the stream's `Hello`.
pub(super) struct Lane<'a> {
    plugin: &'a Plugin,
    reports: &'a Reports,
    observer: Observer<'a>,
    profiles: HashMap<String, Arc<Profile>, FixedState>,
    max_reply_bytes: usize,
    /// The handlers that run: any number of calls, and at the end the drain handler.
    running: FuturesUnordered<BoxFuture<'a, Finished>>,
    /// The means to cancel each running call, by delivery id.
    calls: HashMap<u64, AbortHandle>,
    /// Whether observed events come on this stream.
    carries_observed: bool,
    is_welcomed: bool,
    /// Whether the broker has named the feature `leaving`.
    broker_lets_leave: bool,
    drain: Drain,
}

impl<'a> Lane<'a> {
    pub(super) fn new(
        plugin: &'a Plugin,
        reports: &'a Reports,
        repeats: &'a Repeats,
        lane: v1::Lane,
    ) -> Self {
        Self {
            plugin,
            reports,
            observer: Observer::new(plugin, repeats),
            profiles: HashMap::default(),
            max_reply_bytes: wire::content_limit(0),
            running: FuturesUnordered::new(),
            calls: HashMap::new(),
            carries_observed: matches!(lane, v1::Lane::Observer | v1::Lane::Unspecified),
            is_welcomed: false,
            broker_lets_leave: false,
            drain: Drain::NotAsked,
        }
    }

    /// Serves the stream until it has been drained. Any other end is an error.
    pub(super) async fn run(
        mut self,
        inbound: &mut (impl Stream<Item = Result<Bytes, Status>> + Unpin),
        outbound: Outbound,
    ) -> Result<(), Status> {
        let served = self.serve(inbound, outbound).await;
        if served.is_ok() || self.drain == Drain::NotAsked {
            return served;
        }
        // The broker ends a stream that has nothing left in flight, and does not know of the drain
        // handler, which may be saving the plugin's state.
        for call in self.calls.values() {
            call.abort();
        }
        self.start_drain();
        while let Some(finished) = self.running.next().await {
            self.handle_finished(finished);
        }
        Ok(())
    }

    async fn serve(
        &mut self,
        inbound: &mut (impl Stream<Item = Result<Bytes, Status>> + Unpin),
        outbound: Outbound,
    ) -> Result<(), Status> {
        let mut reports = self.reports.subscribe();
        let plugin = self.plugin;
        let mut leaving = pin!(plugin.leaving.cancelled());
        let mut is_leaving = false;
        while !self.is_drained() {
            // Finished work goes before new work, so that a flood of frames cannot delay a call's
            // reply. Acknowledgements that are not due yet go once there is nothing else to do.
            tokio::select! {
                biased;
                Some(finished) = self.running.next() => {
                    outbound.send_reply(self.handle_finished(finished)).await?;
                }
                reply = self.observer.step() => outbound.send_reply(reply).await?,
                frame = inbound.next() => match Inbound::read(frame.ok_or_else(stream_ended)??)? {
                    Inbound::Delivery(delivery) => self.handle_delivery(delivery, &outbound).await?,
                    Inbound::Other(Some(frame)) => {
                        if matches!(*frame, broker_frame::Frame::Welcome(_)) {
                            // The broker expects a report of health after each welcome.
                            reports.mark_changed();
                        }
                        outbound.send_reply(self.handle_frame(*frame)).await?;
                    }
                    Inbound::Other(None) => {}
                },
                () = ready(()), if !self.observer.acknowledgements.is_empty() => {
                    outbound.send_reply(self.observer.acknowledgements.take()).await?;
                }
                Ok(()) = reports.changed(), if self.is_welcomed => {
                    let mut reports = reports.borrow_and_update().clone();
                    // A plugin that listens may serve another broker's profiles too.
                    reports.retain(|profile, _| self.profiles.contains_key(profile));
                    outbound.send_health(reports, is_leaving).await?;
                }
                () = &mut leaving, if !is_leaving => {
                    if !self.broker_lets_leave {
                        return Err(Status::cancelled("the plugin is stopping"));
                    }
                    is_leaving = true;
                    reports.mark_changed();
                }
            }
            self.start_drain_if_due();
        }

        // The drain handler may have released holds. Events that are still held stay
        // unacknowledged.
        while let Some(reply) = self.observer.step().now_or_never() {
            outbound.send_reply(reply).await?;
        }
        let last = self.observer.acknowledgements.take();
        outbound.send_reply(last).await
    }

    fn is_drained(&self) -> bool {
        self.drain == Drain::Started && self.running.is_empty()
    }

    fn start_drain_if_due(&mut self) {
        let is_answered = self.observer.is_idle() && self.observer.acknowledgements.is_empty();
        if is_answered {
            self.start_drain();
        }
    }

    fn start_drain(&mut self) {
        if self.drain != Drain::Asked {
            return;
        }
        self.drain = Drain::Started;
        if self.carries_observed {
            let drained = self.plugin.handle_drain().map(Finished::Drained);
            self.running.push(Box::pin(drained));
        }
    }

    /// Returns the frame's reply, if that is ready at once.
    fn handle_frame(&mut self, frame: broker_frame::Frame) -> Option<v1::Reply> {
        match frame {
            broker_frame::Frame::Welcome(welcome) => self.handle_welcome(welcome),
            // `Inbound` has a variant of its own for a delivery.
            broker_frame::Frame::Delivery(_) => {}
            broker_frame::Frame::Gap(wire) => {
                let (delivery_id, resumes) = (wire.delivery_id, wire.resumes);
                let settings = self.profile(&wire.profile);
                let gap = Item::Gap(Gap { wire, settings });
                return self.observer.push(delivery_id, resumes, gap);
            }
            broker_frame::Frame::Cancel(v1::Cancel { delivery_id }) => {
                match self.calls.remove(&delivery_id) {
                    Some(call) => call.abort(),
                    None => self.observer.cancel(delivery_id),
                }
            }
            broker_frame::Frame::Drain(_) => self.drain = Drain::Asked,
        }
        None
    }

    fn handle_welcome(&mut self, welcome: v1::Welcome) {
        self.is_welcomed = true;
        let has_feature = |feature| welcome.features.iter().any(|name| name == feature);
        self.observer.broker_can_retry = has_feature(wire::RETRY);
        self.observer.broker_takes_batches = has_feature(wire::BATCHES);
        self.observer.broker_knows_holding = has_feature(wire::HOLDING);
        self.broker_lets_leave = has_feature(wire::LEAVING);
        if has_feature(wire::INVOCATIONS) {
            self.plugin.has_invoking_broker.cancel();
        }
        self.max_reply_bytes = wire::content_limit(welcome.max_frame_bytes);
        let is_removed = |name: &String, _: &mut _| !welcome.profiles.contains_key(name);
        for (_, profile) in self.profiles.extract_if(is_removed) {
            self.plugin.handle_profile_removed(&profile);
        }
        for (name, settings) in welcome.profiles {
            // An unchanged profile keeps its `Arc`, by which plugins cache what they derive from
            // it.
            if let Some(known) = self.profiles.get(&name)
                && known.has_same_settings(&settings)
            {
                continue;
            }
            let profile = Profile::new(name.clone(), settings, self.reports, &self.plugin.caller);
            self.plugin.handle_profile(&profile);
            self.profiles.insert(name, profile);
        }
    }

    async fn handle_delivery(
        &mut self,
        delivery: Delivery,
        outbound: &Outbound,
    ) -> Result<(), Status> {
        let mut id = delivery.id;
        let first = self.event(delivery.event, delivery.call);
        let reply = match first.call {
            Some(_) => self.start_call(id, first),
            None => self.observer.push(id, delivery.resumes, Item::Event(first)),
        };
        outbound.send_reply(reply).await?;
        for event in delivery.following {
            id = id.wrapping_add(1);
            let item = Item::Event(self.event(event, None));
            outbound
                .send_reply(self.observer.push(id, false, item))
                .await?;
        }
        Ok(())
    }

    fn event(&self, encoded: EncodedEvent, call: Option<v1::Call>) -> Event {
        let settings = self.profile(encoded.profile());
        Event::new(encoded, call, settings)
    }

    /// A profile that no welcome has named gets empty settings, never another profile's.
    fn profile(&self, name: &str) -> Arc<Profile> {
        match self.profiles.get(name) {
            Some(profile) => Arc::clone(profile),
            None => Profile::new(
                name.to_owned(),
                v1::ProfileSettings::default(),
                self.reports,
                &self.plugin.caller,
            ),
        }
    }

    fn start_call(&mut self, delivery_id: u64, event: Event) -> Option<v1::Reply> {
        // Most handlers never wait, and then there is nothing to keep or to cancel.
        let mut call = self.plugin.handle_call(event);
        if let Some(answer) = (&mut call).now_or_never() {
            return Some(Answer::reply(answer, delivery_id, self.max_reply_bytes));
        }
        let (call, abort) = abortable(call);
        self.calls.insert(delivery_id, abort);
        self.running
            .push(Box::pin(call.map(move |outcome| match outcome {
                Ok(answer) => Finished::Call {
                    delivery_id,
                    answer,
                },
                Err(Aborted) => Finished::Cancelled,
            })));
        None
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
            Finished::Drained(Err(error)) => {
                log!("failed to drain: {error}");
                None
            }
            Finished::Drained(Ok(())) | Finished::Cancelled => None,
        }
    }
}

#[cfg(test)]
mod retry_tests;
#[cfg(test)]
mod tests;
