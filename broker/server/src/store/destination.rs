//! Where each durable queue leads: the sidecar and the slot that its records are fed to.
//!
//! This is all that a store knows of the rest of the broker.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use hookwire_core::{
    exchange::{Entry, Slot},
    id,
    item::Item,
    limits::Retention,
    plugin::Delivery,
};
use hookwire_proto::canonical::{Reader, number};

use super::QueueName;
use crate::{
    clock,
    counts::Counts,
    deployment::{BoundMember, Deployment},
    sidecar::{Receipt, Sidecar, Staged, StoreStatus, StoredRecord},
};

/// The observer of one queue. A destination holds no lease, so it may outlive its deployment.
pub(super) struct Destination {
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) slot: Slot,
    /// How much the queue may hold, and for how long.
    pub(super) retention: Retention,
    /// The counts of each of the plugin's subscriptions, by its hook or `"*"`.
    pub(super) counts: HashMap<String, Arc<Counts>>,
}

impl Destination {
    /// Returns `None` if the deployment does not have the queue's plugin in the queue's profile. An
    /// unlisted profile joins the deployment here, so its backlog need not wait for a new event.
    fn find(deployment: &Deployment, name: &QueueName) -> Option<Self> {
        // The configuration is asked first, so that a leftover queue starts no other plugin.
        let plugins = deployment.config.routing.plugins_of(&name.profile);
        let plugin = plugins.iter().find(|plugin| plugin.name == name.plugin)?;
        let retention = match plugin.delivery {
            Delivery::Durable(retention) => retention,
            // The plugin was durable once, and still gets what was kept for it.
            Delivery::Memory(_) => Retention::of_former_queue(),
        };

        let known = deployment.known_profile(&name.profile);
        let profile = known.or_else(|| deployment.profile_for_event(&name.profile))?;
        let member = profile.member(&name.plugin)?;
        let mut counts = HashMap::new();
        for subscriber in &member.subscribers {
            let hook = subscriber.subscription.hook.clone();
            counts.insert(hook, Arc::clone(&subscriber.counts));
        }
        Some(Self {
            sidecar: Arc::clone(member.sidecar()),
            slot: member.slot(),
            retention,
            counts,
        })
    }

    /// Stages a stored item for the observer. `record` is acknowledged once the item is settled.
    /// `waited` is how long the item has been in the store, which counts towards `queue.age`.
    pub(super) fn feed(
        &self,
        mut item: Item,
        record: StoredRecord,
        waited: Duration,
        staged: &mut Staged,
    ) {
        let counts = match &mut item {
            Item::Event(event) => {
                event.expires_at = Some(clock::now() + self.retention.age.saturating_sub(waited));
                self.counts_for(hook_of(&event.encoded))
            }
            Item::Gap(gap) => {
                // The gap stands for one record, so it must not grow. An id fixes its count.
                gap.id.get_or_insert_with(id::random);
                None
            }
        };
        let receipt = Receipt {
            counts,
            record: Some(record),
        };
        let receipt = Some(receipt);
        staged.push(&self.sidecar, self.slot, Entry { item, receipt });
    }

    /// Whether the plugin has a stream open for observed events, or opens one when it is fed.
    pub(super) fn is_connected(&self) -> bool {
        let has_stream = self.sidecar.exchange().connected_lanes().observer;
        has_stream || self.sidecar.startup.is_on_standby()
    }

    /// Sets what `hookwire status` says about the queue.
    pub(super) fn report(&self, status: StoreStatus) {
        self.sidecar.stored.lock().insert(self.slot, status);
    }

    fn counts_for(&self, hook: &str) -> Option<Arc<Counts>> {
        let counts = self.counts.get(hook).or_else(|| self.counts.get("*"));
        counts.cloned()
    }
}

/// Reads the hook of an encoded event, which is the field after the id.
fn hook_of(encoded: &[u8]) -> &str {
    let mut fields = Reader(encoded);
    fields.bytes(number::event::ID);
    fields.text(number::event::HOOK)
}

/// Looks a queue's destination up. This is a function so that a test needs no deployment.
type FindDestination = Box<dyn Fn(&QueueName) -> Option<Destination> + Send + Sync>;

/// The destinations of all queues under one deployment. This value holds no lease, so a stalled
/// store holds up no reload. Once the deployment is gone no queue has a destination, and the next
/// destinations are on their way.
pub(super) struct Destinations {
    /// The durable queues of the profiles that the deployment had when it came into force.
    pub(super) known: Vec<QueueName>,
    /// The queues whose previous sidecar hands what it holds over to the new one.
    pub(super) handed_over: HashSet<QueueName>,
    pub(super) find: FindDestination,
}

impl Destinations {
    /// Returns the destinations under `deployment`, which takes the place of `previous`.
    pub(super) fn of(deployment: &Arc<Deployment>, previous: Option<&Deployment>) -> Self {
        let handed_over = match previous {
            Some(previous) => handed_over_queues(previous, deployment),
            None => HashSet::new(),
        };
        let known = durable_queues(deployment);
        let deployment = Arc::downgrade(deployment);
        Self {
            known,
            handed_over,
            find: Box::new(move |name| Destination::find(&*deployment.upgrade()?, name)),
        }
    }

    /// Returns the queue's destination, if it has one. This may start a profile's plugins.
    pub(super) fn find(&self, name: &QueueName) -> Option<Destination> {
        (self.find)(name)
    }

    /// Whether the records that were fed to `old` will still be acknowledged, now that the queue
    /// leads to `new`. If not, the store must forget that it has fed them. They would otherwise
    /// stay in the store undelivered, and use up the room for feeding.
    pub(super) fn keeps_fed_records(
        &self,
        name: &QueueName,
        old: &Destination,
        new: &Destination,
    ) -> bool {
        if Arc::ptr_eq(&old.sidecar, &new.sidecar) {
            return old.slot == new.slot;
        }
        self.handed_over.contains(name)
    }
}

fn durable_queues(deployment: &Deployment) -> Vec<QueueName> {
    let mut queues = Vec::new();
    for profile in deployment.profiles() {
        for member in &profile.members {
            if member.plugin().is_durable() {
                queues.push(profile.queue_name(member));
            }
        }
    }
    queues
}

/// Returns the queues whose plugin is an observer in both deployments.
///
/// When in doubt, a queue is left out: that only repeats some events. So a profile counts only if
/// both deployments have it already. One that is no longer listed, for instance, gets no handover,
/// even though it may join `new` a moment later.
fn handed_over_queues(old: &Deployment, new: &Deployment) -> HashSet<QueueName> {
    let mut queues = HashSet::new();
    for before in old.profiles() {
        let Some(after) = new.known_profile(before.name()) else {
            continue;
        };
        for member in before.observers() {
            let successor = after.member(&member.plugin().name);
            if successor.is_some_and(BoundMember::is_observer) {
                queues.insert(before.queue_name(member));
            }
        }
    }
    queues
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use hookwire_config::{Config, Environment, Loader};
    use hookwire_home::Home;
    use tempfile::TempDir;
    use tokio::runtime;

    use super::*;
    use crate::lifecycle::Lifecycle;

    /// Returns a configuration whose plugin dials in. Another token means another sidecar.
    fn config(token: &str, role: &str) -> Arc<Config> {
        let source = format!(
            "
version: 1
plugins:
  audit: {{token: the-{token}-token-of-the-plugin, hooks: {{pre_tool_call: {role}}}}}
profiles:
  work: {{plugins: [audit]}}
"
        );
        let config = Loader::bare().parse(&source, Path::new("hookwire.yaml"), Environment::new());
        Arc::new(config.unwrap())
    }

    /// Whether a store may count on what it has fed, after a reload from `before` to `after`.
    fn keeps_fed_records(before: Arc<Config>, after: Arc<Config>) -> bool {
        let folder = TempDir::new().unwrap();
        let home = Home::at(&folder).unwrap();
        // `true` stands in for the reaper, which has nothing to do here.
        let lifecycle = Lifecycle::new(
            home,
            "/usr/bin/true".into(),
            runtime::Handle::current(),
            Default::default(),
        );
        let old = Deployment::first(before, lifecycle.unwrap());
        let new = Arc::new(old.reconfigured(after, &[]));

        let name = QueueName {
            plugin: "audit".to_owned(),
            profile: "work".to_owned(),
        };
        let old_destination = Destination::find(&old, &name).unwrap();
        let destinations = Destinations::of(&new, Some(&old));
        let new_destination = destinations.find(&name).unwrap();
        destinations.keeps_fed_records(&name, &old_destination, &new_destination)
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_sidecar_takes_fed_records_over_only_from_observer_to_observer() {
        for (before, after, is_kept) in [
            ("observe", "observe", true),
            ("observe", "veto", false),
            ("veto", "observe", false),
            ("veto", "veto", false),
        ] {
            let keeps = keeps_fed_records(config("old", before), config("new", after));
            assert_eq!(keeps, is_kept, "from {before} to {after}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_sidecar_that_stays_keeps_its_fed_records_in_any_role() {
        let before = config("same", "veto");
        let after = config("same", "veto");
        assert!(keeps_fed_records(before, after));
    }
}
