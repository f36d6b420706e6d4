//! Puts an event, or the news of its loss, in the queue of each observer that wants it.

use std::{collections::HashSet, sync::Arc};

use hookwire_proto::v1::{Event, Loss};

use super::{Gap, Item, Observed, families::Families, ledger::Ledger};
use crate::{
    config::Delivery,
    durable::{Arrival, QueueName},
    routing::{Member, Profile, Table},
};

pub(super) struct FanOut {
    pub(super) table: Arc<Table>,
    ledger: Ledger,
    families: Families,
    /// This table's profiles whose observers have been given what the last broker owed them.
    settled: HashSet<String>,
    /// The observers, by plugin and profile, whose entry in the ledger is this broker's own.
    noted: HashSet<QueueName>,
    /// For the durable queues, until the worker hands it to the store.
    pub(super) to_store: Vec<Arrival>,
}

impl FanOut {
    pub(super) fn new(table: Arc<Table>, ledger: Ledger) -> Self {
        Self {
            table,
            ledger,
            families: Families::default(),
            settled: HashSet::new(),
            noted: HashSet::new(),
            to_store: Vec::new(),
        }
    }

    /// The profile of this name, ready for events.
    pub(super) fn profile(&mut self, name: &str) -> Option<Arc<Profile>> {
        let profile = self.table.profile(name)?;
        if !self.settled.contains(name) {
            self.settled.insert(name.to_owned());
            for member in observers(&profile) {
                let is_new = self.noted.insert(queue_name(&profile, member));
                if let Some(gap) = is_new
                    .then(|| self.ledger.owed(&member.plugin.name, name))
                    .flatten()
                {
                    self.push(&profile, member, Item::Gap(gap));
                }
                let is_in_memory = matches!(member.plugin.delivery, Delivery::Memory(_));
                self.ledger
                    .note(&member.plugin.name, name, (!is_in_memory).then_some(0));
            }
        }
        Some(profile)
    }

    /// Goes on with another table. Where that has a new sidecar for an observer, it gets what the old one leaves.
    pub(super) fn switch(&mut self, table: Arc<Table>) {
        let old = std::mem::replace(&mut self.table, table);
        self.settled.clear();
        for before in old.profiles() {
            let after = if before.is_listed {
                self.table.known(&before.name)
            } else {
                self.table.profile(&before.name)
            };
            for member in observers(&before) {
                match after
                    .as_ref()
                    .and_then(|it| it.member(&member.plugin.name))
                    .filter(|it| it.plugin.lanes().observer)
                {
                    Some(heir) if Arc::ptr_eq(&heir.sidecar, &member.sidecar) => {}
                    Some(heir) => member
                        .sidecar
                        .bequeath(member.seat, &heir.sidecar, heir.seat),
                    None if self.noted.remove(&queue_name(&before, member)) => {
                        // It may yet take these as it drains. If it is ever listed again, it is told that it may not have.
                        let is_empty =
                            member.sidecar.exchange().undelivered(member.seat) == Some(0);
                        let is_kept = matches!(member.plugin.delivery, Delivery::Durable(_));
                        self.ledger.note(
                            &member.plugin.name,
                            &before.name,
                            (is_empty || is_kept).then_some(0),
                        );
                    }
                    None => {}
                }
            }
        }
        self.table
            .profiles()
            .iter()
            .for_each(|profile| drop(self.profile(&profile.name)));
    }

    pub(super) fn event(&mut self, profile: &Profile, event: &Event) {
        let (mut whole, session) = (
            None,
            if self.table.config.nats.is_some() {
                self.families.of(event)
            } else {
                0
            },
        );
        for route in profile.routes(&event.hook, &event.tool) {
            // A tracker was called for a real close, and is told only of one that the broker has made.
            let is_made_here = event.synthetic && event.decision.is_none();
            if !(route.subscription().roles.observe
                || (is_made_here && route.subscription().is_observer()))
            {
                continue;
            }
            let encoded = if route.passes_all() {
                whole.get_or_insert_with(|| route.view(event)).clone()
            } else {
                route.view(event)
            };
            route.counts.count_queued();
            let observed = Observed {
                session,
                counts: Some(Arc::clone(&route.counts)),
                ..Observed::new(encoded, event.is_closing())
            };
            self.push(
                profile,
                &profile.members[route.member],
                Item::Event(observed),
            );
        }
    }

    pub(super) fn loss(&mut self, loss: &Loss) {
        let Some(profile) = self.profile(&loss.profile) else {
            return;
        };
        if loss.hook.is_empty() {
            // Which of the lost events each observer would have got is unknown, and so is its count.
            observers(&profile).for_each(|member| {
                self.push(&profile, member, Item::Gap(Gap::new(&loss.reason, None)))
            });
        }
        for route in profile
            .routes(&loss.hook, &loss.tool)
            .filter(|route| route.subscription().roles.observe)
        {
            self.push(
                &profile,
                &profile.members[route.member],
                Item::Gap(Gap::new(&loss.reason, loss.count)),
            );
        }
    }

    fn push(&mut self, profile: &Profile, member: &Member, item: Item) {
        match member.plugin.delivery {
            Delivery::Memory(_) => member.sidecar.exchange().handle_observed(member.seat, item),
            Delivery::Durable(_) => self.to_store.push((queue_name(profile, member), item)),
        }
    }

    /// Notes what each queue in memory still holds, for the next broker to report.
    pub(super) fn finish(&self) {
        for profile in self
            .table
            .profiles()
            .iter()
            .filter(|profile| self.settled.contains(&profile.name))
        {
            for member in observers(profile)
                .filter(|member| matches!(member.plugin.delivery, Delivery::Memory(_)))
            {
                let (plugin, events) = (
                    &member.plugin.name,
                    member.sidecar.exchange().undelivered(member.seat),
                );
                if events != Some(0) {
                    tracing::warn!(plugin, profile = profile.name, events, "left undelivered");
                }
                self.ledger.note(plugin, &profile.name, events);
            }
        }
    }
}

fn queue_name(profile: &Profile, member: &Member) -> QueueName {
    QueueName {
        plugin: member.plugin.name.clone(),
        profile: profile.name.clone(),
    }
}

fn observers(profile: &Profile) -> impl Iterator<Item = &Member> {
    profile
        .members
        .iter()
        .filter(|member| member.plugin.lanes().observer)
}
