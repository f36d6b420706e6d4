//! Where a durable queue leads, and how its store hears that the observer is done with a record.

use std::{collections::HashMap, fmt, sync::Arc};

use hookwire_proto::encoded::Heading;

use super::{QueueName, Retention};
use crate::{
    config::Delivery,
    delivery::Item,
    fair::Seat,
    link::{Sidecar, Stored},
    routing::{Counts, Table},
};

pub(super) struct Outlet {
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) seat: Seat,
    pub(super) retention: Retention,
    /// By hook, or `"*"`.
    pub(super) counts: HashMap<String, Arc<Counts>>,
}

impl Outlet {
    /// The observer of a queue, if the configuration still has it. A backlog so starts an unlisted profile's plugins.
    fn of(table: &Table, name: &QueueName) -> Option<Self> {
        let mut plugins = table.config.plugins_of(&name.profile).iter();
        let retention = match plugins.find(|plugin| plugin.name == name.plugin)?.delivery {
            Delivery::Durable(retention) => retention,
            // It was durable once, and still gets what was kept for it.
            Delivery::Memory(_) => Retention::default(),
        };
        let profile = table.profile(&name.profile)?;
        let member = profile.member(&name.plugin)?;
        let counts = member
            .subscribers
            .iter()
            .map(|it| (it.subscription().hook.clone(), Arc::clone(&it.counts)))
            .collect();
        Some(Self {
            sidecar: Arc::clone(&member.sidecar),
            seat: member.seat,
            retention,
            counts,
        })
    }

    pub(super) fn feed(&self, mut item: Item, receipt: Receipt) {
        match &mut item {
            Item::Event(event) => {
                let counts = self
                    .counts
                    .get(&Heading::of(&event.encoded).hook)
                    .or_else(|| self.counts.get("*"));
                (event.counts, event._receipt) = (counts.cloned(), Some(receipt));
            }
            Item::Gap(gap) => {
                (gap.id, gap._receipt) = (
                    gap.id.take().or_else(|| Some(crate::new_id())),
                    Some(receipt),
                )
            }
        }
        self.sidecar.exchange().handle_observed(self.seat, item);
    }

    pub(super) fn report(&self, stored: Stored) {
        self.sidecar.stored.lock().insert(self.seat, stored);
    }
}

pub(super) type FindOutlet = Arc<dyn Fn(&QueueName) -> Option<Outlet> + Send + Sync>;

/// The observers of one configuration.
pub(super) struct Outlets {
    /// The queues of the profiles that are known so far.
    pub(super) known: Vec<QueueName>,
    pub(super) find: FindOutlet,
}

impl Outlets {
    pub(super) fn of(table: Arc<Table>) -> Self {
        let mut known = Vec::new();
        for profile in table.profiles() {
            let durable = profile
                .members
                .iter()
                .filter(|member| matches!(member.plugin.delivery, Delivery::Durable(_)));
            known.extend(durable.map(|it| QueueName {
                plugin: it.plugin.name.clone(),
                profile: profile.name.clone(),
            }));
        }
        Self {
            known,
            find: Arc::new(move |name| Outlet::of(&table, name)),
        }
    }
}

/// Where a queue's receipts come back.
pub(super) trait Returns: Send + Sync {
    fn handle_return(&self, number: u64);
}

/// A stored record's place with its observer. Dropping it says that the observer is done with the record.
pub(crate) struct Receipt {
    number: u64,
    returns: Arc<dyn Returns>,
}

impl Receipt {
    pub(super) fn new(number: u64, returns: Arc<dyn Returns>) -> Self {
        Self { number, returns }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.returns.handle_return(self.number);
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Receipt({})", self.number)
    }
}
