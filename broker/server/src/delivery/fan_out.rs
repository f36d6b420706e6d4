//! Puts an event, or a gap in its place, in the queue of each observer that wants it.
//!
//! A queue in memory is noted in the [`Ledger`] before its first event, and each observer is first
//! given any gap that it is owed. So no restart or reload loses events in silence (promise P7).

use std::{collections::HashSet, sync::Arc, thread, time::Duration};

use hookwire_core::{
    exchange::Entry,
    item::{Gap, GapReason, Item, ObservedEvent},
    plugin::QueueName,
};
use hookwire_home::ledger::{Owed, StoredQueue};
use hookwire_proto::{canonical::EncodedEvent, names, v1::Loss};

use super::{debts::Debts, partitioning::Partitioning, stored_queues::StoredQueues};
use crate::{
    counts::Counts,
    deployment::{BoundMember, BoundProfile, Deployment},
    ledger::{Holder, Ledger},
    pool::LARGE_BYTES,
    sidecar::{Receipt, Staged},
    store::Arrivals,
};

pub(super) struct FanOut {
    deployment: Arc<Deployment>,
    ledger: Ledger,
    pub(super) debts: Debts,
    pub(super) partitioning: Partitioning,
    /// The profiles of this deployment whose observers are ready for events.
    prepared: HashSet<String>,
    stored: StoredQueues,
    /// The observers that have had a queue in memory. One that has become durable stays here, since
    /// its sidecar may still hold events that are not stored.
    noted: HashSet<QueueName>,
    staged: Staged,
    /// What is bound for the durable queues, until the worker hands it to the store.
    arrivals: Arrivals,
    /// Whether the broker itself has made any of those, so that no source would send it again.
    has_own_arrivals: bool,
}

impl FanOut {
    pub(super) fn new(deployment: Arc<Deployment>, ledger: Ledger, is_partitioned: bool) -> Self {
        let mut fan_out = Self {
            deployment,
            debts: Debts::new(ledger.clone()),
            stored: StoredQueues::new(ledger.clone()),
            partitioning: Partitioning::new(is_partitioned, ledger.clone()),
            ledger,
            prepared: HashSet::new(),
            noted: HashSet::new(),
            staged: Staged::default(),
            arrivals: Arrivals::new(),
            has_own_arrivals: false,
        };
        fan_out.prepare_all();
        fan_out
    }

    pub(super) fn deployment(&self) -> &Arc<Deployment> {
        &self.deployment
    }

    /// Ends a piece of work: fills the queues in memory, and takes what is bound for the durable
    /// ones.
    pub(super) fn take_arrivals(&mut self) -> Arrivals {
        self.staged.flush();
        self.has_own_arrivals = false;
        std::mem::take(&mut self.arrivals)
    }

    pub(super) fn has_own_arrivals(&self) -> bool {
        self.has_own_arrivals
    }

    /// Returns the profile called `name`, with its observers ready for events.
    pub(super) fn profile(&mut self, name: &str) -> Option<Arc<BoundProfile>> {
        let Some(profile) = self.deployment.profile_for_event(name) else {
            if names::is_valid(name) {
                self.turn_away(name);
                // An evicted profile may still count as prepared.
                self.prepared.remove(name);
            }
            return None;
        };
        self.prepare(&profile);
        Some(profile)
    }

    /// Queues `event` for each observer that wants it.
    pub(super) fn deliver(&mut self, profile: &BoundProfile, event: &EncodedEvent) {
        self.deliver_among(profile, event, None);
    }

    /// Queues `event` for the observer called `plugin`, if that wants it.
    pub(super) fn deliver_to(&mut self, plugin: &str, event: &EncodedEvent) {
        if let Some(profile) = self.profile(event.profile()) {
            self.deliver_among(&profile, event, Some(plugin));
        }
    }

    fn deliver_among(&mut self, profile: &BoundProfile, event: &EncodedEvent, only: Option<&str>) {
        let family = self.partitioning.family_of(event);
        // A tracker was called for each real close. Of one that the broker makes, it can only be
        // told.
        let is_made_by_broker = event.is_synthetic() && event.decision().is_none();
        // All the observers that see the whole event share its bytes.
        let mut whole = None;

        for bound in profile.routes(event.hook(), event.tool()) {
            let subscription = bound.subscription();
            let is_wanted =
                subscription.roles.observe || (is_made_by_broker && subscription.is_observer());
            if !is_wanted || only.is_some_and(|plugin| plugin != subscription.plugin()) {
                continue;
            }
            let view = || {
                let encoded = bound.route.observed_view(event, &give_way);
                let mut observed = ObservedEvent::new(encoded, event.is_closing());
                observed.session = family;
                observed.is_synthetic = is_made_by_broker;
                observed
            };
            let observed = if bound.route.passes_whole(event) {
                whole.get_or_insert_with(view).clone()
            } else {
                // What is staged must not wait for the redaction of a large event.
                if event.bytes().len() > LARGE_BYTES {
                    self.staged.flush();
                }
                view()
            };

            let counts = &bound.subscriber.counts;
            counts.count_queued();
            let member = profile.member_of(bound);
            self.has_own_arrivals |= is_made_by_broker;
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

    /// Queues the gap that the ledger has under `key`, or keeps it until its observer is there.
    pub(super) fn handle_owed(&mut self, key: String, owed: Owed) {
        let reason = GapReason::named(&owed.reason);
        let (plugin, profile, count) = (owed.plugin, owed.profile, owed.count);
        if profile.is_empty() {
            self.debts.owe_all(key, reason, owed.exceptions);
            self.prepared.clear();
            return self.prepare_all();
        }
        if plugin.is_empty() {
            self.turn_away(&profile);
            self.debts.clear_soon(key);
        } else {
            let queue = QueueName {
                plugin,
                profile: profile.clone(),
            };
            self.debts.keep(queue, key, Gap::new(reason, count));
        }
        self.prepare_again(&profile);
    }

    /// Takes over the previous broker's note that a queue may have records in the store.
    pub(super) fn handle_stored(&mut self, StoredQueue { plugin, profile }: StoredQueue) {
        let queue = QueueName { plugin, profile };
        self.stored.insert(&queue);
        self.prepare_again(&queue.profile);
    }

    /// Call this about once a second.
    pub(super) fn handle_tick(&mut self) {
        self.stored.handle_tick(|queue| {
            let profile = self.deployment.known_profile(&queue.profile);
            let member = profile
                .as_ref()
                .and_then(|profile| profile.member(&queue.plugin));
            member.is_some_and(has_empty_store)
        });
    }

    /// Goes on with another deployment. An observer that has a new sidecar there gets what its old
    /// sidecar leaves undelivered.
    ///
    /// The handovers are arranged here, between two events, so that everything in an old sidecar is
    /// older than everything in its successor. Nothing is staged then, because each piece of work
    /// ends with [`Self::take_arrivals`].
    pub(super) fn switch(&mut self, deployment: Arc<Deployment>) {
        let old = std::mem::replace(&mut self.deployment, deployment);
        self.prepared.clear();
        for before in old.profiles() {
            // An unlisted profile may have joined the old deployment after the new one was made.
            let after = if before.table.is_listed || before.is_evicted() {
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
            for member in profile.observers() {
                let queue = profile.queue_name(member);
                if !self.noted.contains(&queue) {
                    continue;
                }
                let events = unstored_events(member);
                let mut gap = None;
                if events != Some(0) {
                    let QueueName { plugin, profile } = &queue;
                    tracing::warn!(plugin, profile, events, "left undelivered");
                    gap = Some(Gap::new(GapReason::BrokerRestart, events));
                }
                self.ledger.note_owed(Holder::Sidecar, &queue, gap);
            }
        }
    }

    fn turn_away(&mut self, name: &str) {
        self.debts.turn_away(name, || {
            let served = self.deployment.profiles().into_iter();
            served.map(|profile| profile.name().to_owned()).collect()
        });
    }

    fn prepare_all(&mut self) {
        for profile in self.deployment.profiles() {
            self.prepare(&profile);
        }
    }

    /// Prepares a profile for what has just been learnt about it, if the deployment has it.
    fn prepare_again(&mut self, name: &str) {
        if let Some(profile) = self.deployment.known_profile(name) {
            self.prepared.remove(name);
            self.prepare(&profile);
        }
    }

    /// Notes a profile's queues in the ledger, and gives its observers what they are owed.
    fn prepare(&mut self, profile: &BoundProfile) {
        if self.prepared.contains(profile.name()) {
            return;
        }
        self.prepared.insert(profile.name().to_owned());
        let owed_to_each = self.debts.take_for_profile(profile.name());
        for member in profile.observers() {
            let queue = profile.queue_name(member);
            self.note_queue(&queue, member);
            let mut gaps = self.debts.take(&queue);
            gaps.extend(owed_to_each.iter().map(|&reason| Gap::new(reason, None)));
            for gap in gaps {
                self.push(profile, member, Item::Gap(gap), None);
            }
        }
    }

    /// Notes where the observer's events wait.
    fn note_queue(&mut self, queue: &QueueName, member: &BoundMember) {
        if member.plugin().is_durable() {
            return self.stored.insert(queue);
        }
        self.stored.drain(queue);
        if self.noted.insert(queue.clone()) {
            let unknown = Gap::new(GapReason::BrokerRestart, None);
            self.ledger.note_owed(Holder::Sidecar, queue, Some(unknown));
        }
    }

    /// Settles the ledger for an observer that the new deployment lacks.
    fn note_removed(&mut self, profile: &BoundProfile, member: &BoundMember) {
        let queue = profile.queue_name(member);
        // An evicted profile has nothing queued, and its name may never come again.
        if profile.is_evicted() {
            self.stored.remove(&queue);
        }
        if !self.noted.remove(&queue) {
            return;
        }
        // The observer may yet take its events as it drains. If it is ever listed again, it is told
        // that it may not have.
        if unstored_events(member) != Some(0) {
            self.debts.add(queue.clone(), GapReason::BrokerRestart);
        }
        self.ledger.note_owed(Holder::Sidecar, &queue, None);
    }

    fn push(
        &mut self,
        profile: &BoundProfile,
        member: &BoundMember,
        item: Item,
        counts: Option<&Arc<Counts>>,
    ) {
        let name = || profile.queue_name(member);
        if member.plugin().is_durable() || self.stored.takes_next_item(name) {
            // The store makes the receipt, when it feeds the item to the sidecar.
            self.has_own_arrivals |= matches!(item, Item::Gap(_));
            self.arrivals.entry(name()).or_default().push(item);
            return;
        }
        let receipt = counts.map(|counts| Receipt {
            counts: Some(Arc::clone(counts)),
            record: None,
        });
        self.staged
            .push(member.sidecar(), member.slot(), Entry { item, receipt });
    }
}

/// Lets any thread run that is waiting for this one's processor. Linux may leave a thread that a
/// decision has woken waiting for milliseconds behind a redaction (promise P1). A yield would
/// forfeit this thread's share of a busy machine, and the shortest sleep does not.
fn give_way() {
    thread::sleep(Duration::from_nanos(1));
}

fn unstored_events(member: &BoundMember) -> Option<u64> {
    let exchange = member.sidecar().exchange();
    exchange.unstored_events(member.slot(), |receipt| receipt.record.is_some())
}

/// Whether the store says that it has nothing for the observer, who has answered all that was fed.
fn has_empty_store(member: &BoundMember) -> bool {
    let (sidecar, slot) = (member.sidecar(), member.slot());
    let status = sidecar.store_status(slot);
    status.is_some_and(|status| status.waiting == 0 && status.problem.is_none())
        && sidecar.exchange().undelivered_events(slot) == Some(0)
}
