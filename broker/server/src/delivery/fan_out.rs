//! Puts an event, or a gap in its place, in the queue of each observer that wants it.
//!
//! An observer is entered in the [`Ledger`] before its first event is queued, and it is first given
//! any gap that the previous broker has left it. So no restart loses events in silence (promise
//! P7).

use std::{collections::HashSet, sync::Arc};

use hookwire_core::{
    families::Families,
    item::{Gap, GapReason, Item, ObservedEvent},
};
use hookwire_proto::v1::{Event, Loss};

use crate::{
    counts::Counts,
    deployment::{BoundMember, BoundProfile, Deployment},
    ledger::Ledger,
    sidecar::Receipt,
    store::{Arrival, QueueName},
};

pub(super) struct FanOut {
    deployment: Arc<Deployment>,
    ledger: Ledger,
    /// `None` unless the store has partitions, among which it divides the families.
    families: Option<Families>,
    /// The profiles of this deployment whose observers have been entered in the ledger.
    prepared: HashSet<String>,
    /// The observers whose entries in the ledger this broker has written. An entry of any other
    /// observer is a debt of the previous broker.
    entered: HashSet<QueueName>,
    /// What is bound for the durable queues, until the worker hands it to the store.
    arrivals: Vec<Arrival>,
}

impl FanOut {
    pub(super) fn new(deployment: Arc<Deployment>, ledger: Ledger, is_partitioned: bool) -> Self {
        let mut fan_out = Self {
            deployment,
            ledger,
            families: is_partitioned.then(Families::default),
            prepared: HashSet::new(),
            entered: HashSet::new(),
            arrivals: Vec::new(),
        };
        fan_out.prepare_all();
        fan_out
    }

    pub(super) fn deployment(&self) -> &Arc<Deployment> {
        &self.deployment
    }

    /// Takes what is bound for the durable queues.
    pub(super) fn take_arrivals(&mut self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals)
    }

    /// Returns the profile called `name`, with its observers ready for events.
    pub(super) fn profile(&mut self, name: &str) -> Option<Arc<BoundProfile>> {
        let profile = self.deployment.profile_for_event(name)?;
        self.prepare(&profile);
        Some(profile)
    }

    /// Queues `event` for each observer that wants it.
    pub(super) fn deliver(&mut self, profile: &BoundProfile, event: &Event) {
        let family = match &mut self.families {
            Some(families) => families.of(event),
            None => 0,
        };
        // A tracker was called for each real close. Of one that the broker makes, it can only be
        // told.
        let is_made_by_broker = event.synthetic && event.decision.is_none();
        // All the observers that see the whole event share one encoding of it.
        let mut whole = None;

        for bound in profile.routes(&event.hook, &event.tool) {
            let subscription = bound.subscription();
            let is_wanted =
                subscription.roles.observe || (is_made_by_broker && subscription.is_observer());
            if !is_wanted {
                continue;
            }
            let view = || bound.route.observed_view(event);
            let encoded = if bound.route.passes_all() {
                whole.get_or_insert_with(view).clone()
            } else {
                view()
            };
            let mut observed = ObservedEvent::new(encoded, event.is_closing());
            observed.session = family;

            let counts = &bound.subscriber.counts;
            counts.count_queued();
            let member = profile.member_of(bound);
            self.push(profile, member, Item::Event(observed), Some(counts));
        }
    }

    /// Queues a gap for each observer that would have got the lost events.
    pub(super) fn deliver_loss(&mut self, loss: &Loss) {
        let reason = GapReason::named(&loss.reason);
        if loss.hook.is_empty() {
            return self.deliver_unknown_loss(&loss.profile, reason);
        }
        let Some(profile) = self.profile(&loss.profile) else {
            return;
        };
        for route in profile.routes(&loss.hook, &loss.tool) {
            if route.subscription().roles.observe {
                let gap = Item::Gap(Gap::new(reason, loss.count));
                self.push(&profile, profile.member_of(route), gap, None);
            }
        }
    }

    /// Tells each of a profile's observers that events of unknown hooks are lost. It is unknown how
    /// many of those each observer would have got, so the gaps have no count.
    pub(super) fn deliver_unknown_loss(&mut self, profile: &str, reason: GapReason) {
        let Some(profile) = self.profile(profile) else {
            return;
        };
        for member in profile.observers() {
            self.push(&profile, member, Item::Gap(Gap::new(reason, None)), None);
        }
    }

    /// Goes on with another deployment. An observer that has a new sidecar there gets what its old
    /// sidecar leaves undelivered.
    ///
    /// The handovers are arranged here, between two events, so that everything in an old sidecar is
    /// older than everything in its successor.
    pub(super) fn switch(&mut self, deployment: Arc<Deployment>) {
        let old = std::mem::replace(&mut self.deployment, deployment);
        self.prepared.clear();
        for before in old.profiles() {
            // An unlisted profile may have joined the old deployment after the new one was made.
            let after = if before.table.is_listed {
                self.deployment.known_profile(before.name())
            } else {
                self.deployment.profile_for_event(before.name())
            };
            for member in before.observers() {
                let plugin = &member.plugin().name;
                match after.as_ref().and_then(|after| after.member(plugin)) {
                    Some(successor) if successor.is_observer() => {
                        member.binding.hand_over_to(&successor.binding);
                    }
                    _ => self.note_removed(&before, member),
                }
            }
        }
        self.prepare_all();
    }

    /// Notes what each queue in memory still holds, for the next broker to report.
    pub(super) fn finish(&self) {
        for profile in self.deployment.profiles() {
            // The ledger may still have the previous broker's entries for such a profile.
            if !self.prepared.contains(profile.name()) {
                continue;
            }
            for member in profile.observers() {
                if member.plugin().is_durable() {
                    continue;
                }
                let plugin = &member.plugin().name;
                let events = undelivered_events(member);
                if events != Some(0) {
                    tracing::warn!(plugin, profile = profile.name(), events, "left undelivered");
                }
                self.ledger.note_undelivered(plugin, profile.name(), events);
            }
        }
    }

    fn prepare_all(&mut self) {
        for profile in self.deployment.profiles() {
            self.prepare(&profile);
        }
    }

    /// Gives a profile's observers what they are owed, and enters them in the ledger.
    fn prepare(&mut self, profile: &BoundProfile) {
        if self.prepared.contains(profile.name()) {
            return;
        }
        self.prepared.insert(profile.name().to_owned());
        for member in profile.observers() {
            let plugin = &member.plugin().name;
            let is_new = self.entered.insert(queue_name(profile, member));
            if is_new && let Some(gap) = self.ledger.owed(plugin, profile.name()) {
                self.push(profile, member, Item::Gap(gap), None);
            }
            if member.plugin().is_durable() {
                self.ledger.clear(plugin, profile.name());
            } else {
                self.ledger.mark_at_risk(plugin, profile.name());
            }
        }
    }

    /// Settles the ledger for an observer that the new deployment lacks.
    fn note_removed(&mut self, profile: &BoundProfile, member: &BoundMember) {
        if !self.entered.remove(&queue_name(profile, member)) {
            return;
        }
        let plugin = member.plugin();
        if plugin.is_durable() || undelivered_events(member) == Some(0) {
            self.ledger.clear(&plugin.name, profile.name());
        } else {
            // The observer may yet take its events as it drains. If it is ever listed again, it is
            // told that it may not have.
            self.ledger.mark_at_risk(&plugin.name, profile.name());
        }
    }

    fn push(
        &mut self,
        profile: &BoundProfile,
        member: &BoundMember,
        item: Item,
        counts: Option<&Arc<Counts>>,
    ) {
        if member.plugin().is_durable() {
            // The store makes the receipt, when it feeds the item to the sidecar.
            self.arrivals.push((queue_name(profile, member), item));
            return;
        }
        let receipt = counts.map(|counts| Receipt {
            counts: Some(Arc::clone(counts)),
            record: None,
        });
        member.sidecar().observe(member.slot(), item, receipt);
    }
}

fn queue_name(profile: &BoundProfile, member: &BoundMember) -> QueueName {
    QueueName {
        plugin: member.plugin().name.clone(),
        profile: profile.name().to_owned(),
    }
}

fn undelivered_events(member: &BoundMember) -> Option<u64> {
    let exchange = member.sidecar().exchange();
    exchange.undelivered_events(member.slot())
}
