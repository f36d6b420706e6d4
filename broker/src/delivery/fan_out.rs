//! Puts an event, or the news of its loss, in the queue of each observer that wants it.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
};

use hookwire_proto::v1::{Event, Loss};

use super::{Gap, Item, Observed, ledger::Ledger};
use crate::{
    config::Delivery,
    durable::{Arrival, QueueName},
    routing::{Member, Profile, Table},
};

pub(super) struct FanOut {
    pub(super) table: Arc<Table>,
    ledger: Ledger,
    /// The profiles whose observers have been given what the last broker owed them.
    settled: HashSet<String>,
    /// For the durable queues, until the worker hands it to the store.
    pub(super) to_store: Vec<Arrival>,
}

impl FanOut {
    pub(super) fn new(table: Arc<Table>, ledger: Ledger) -> Self {
        Self { table, ledger, settled: HashSet::new(), to_store: Vec::new() }
    }

    /// The profile of this name, ready for events.
    pub(super) fn profile(&mut self, name: &str) -> Option<Arc<Profile>> {
        let profile = self.table.profile(name)?;
        if !self.settled.contains(name) {
            self.settled.insert(name.to_owned());
            for member in observers(&profile) {
                if let Some(gap) = self.ledger.owed(&member.plugin.name, name) {
                    self.push(&profile, member, Item::Gap(gap));
                }
                let is_in_memory = matches!(member.plugin.delivery, Delivery::Memory(_));
                self.ledger.note(&member.plugin.name, name, if is_in_memory { None } else { Some(0) });
            }
        }
        Some(profile)
    }

    pub(super) fn event(&mut self, profile: &Profile, event: &Event) {
        let mut whole = None;
        for route in profile.routes(&event.hook, &event.tool) {
            // A tracker was called for a real close, and is told only of one that the broker has made.
            let is_made_here = event.synthetic && event.decision.is_none();
            if !(route.subscription().roles.observe || (is_made_here && route.subscription().is_observer())) {
                continue;
            }
            let encoded = if route.passes_all() {
                whole.get_or_insert_with(|| route.view(event)).clone()
            } else {
                route.view(event)
            };
            route.counts.observed.fetch_add(1, Ordering::Relaxed);
            let observed =
                Observed { counts: Some(Arc::clone(&route.counts)), ..Observed::new(encoded, event.is_closing()) };
            self.push(profile, &profile.members[route.member], Item::Event(observed));
        }
    }

    pub(super) fn loss(&mut self, loss: &Loss) {
        let Some(profile) = self.profile(&loss.profile) else { return };
        if loss.hook.is_empty() {
            // Which of the lost events each observer would have got is unknown, and so is its count.
            observers(&profile).for_each(|member| self.push(&profile, member, Item::Gap(Gap::new(&loss.reason, None))));
        }
        for route in
            profile.routes(&loss.hook, &loss.tool).into_iter().filter(|route| route.subscription().roles.observe)
        {
            self.push(&profile, &profile.members[route.member], Item::Gap(Gap::new(&loss.reason, loss.count)));
        }
    }

    fn push(&mut self, profile: &Profile, member: &Member, item: Item) {
        match member.plugin.delivery {
            Delivery::Memory(_) => member.sidecar.exchange().handle_observed(member.seat, item),
            Delivery::Durable(_) => {
                self.to_store
                    .push((QueueName { plugin: member.plugin.name.clone(), profile: profile.name.clone() }, item));
            }
        }
    }

    /// Notes what each queue in memory still holds, for the next broker to report.
    pub(super) fn finish(&self) {
        for profile in self.table.profiles().iter().filter(|profile| self.settled.contains(&profile.name)) {
            for member in observers(profile).filter(|member| matches!(member.plugin.delivery, Delivery::Memory(_))) {
                let (plugin, events) = (&member.plugin.name, member.sidecar.exchange().undelivered(member.seat));
                if events != Some(0) {
                    tracing::warn!(plugin, profile = profile.name, events, "left undelivered");
                }
                self.ledger.note(plugin, &profile.name, events);
            }
        }
    }
}

fn observers(profile: &Profile) -> impl Iterator<Item = &Member> {
    profile.members.iter().filter(|member| member.plugin.lanes().observer)
}
