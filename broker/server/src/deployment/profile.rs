//! One profile's routes, bound to the profile's sidecars.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use hookwire_config::Config;
use hookwire_core::{
    exchange::Slot,
    handlers::Mismatch,
    lanes::Lanes,
    plugin::{Plugin, QueueName},
    program::Program,
    routing::{Member, ProfileRoutes, Route},
    subscription::Subscription,
};
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{Plan, PluginStatus, ProfileStatus},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::{bypass::Bypasses, subscriber::Subscriber, usage::Usage};
use crate::{
    clock,
    counts::Counts,
    lifecycle::{Binding, SidecarSet},
    sidecar::Sidecar,
};

/// How many calls a profile may have under way. A large call takes one more permit for each
/// [`BYTES_PER_PERMIT`], so this also limits the calls to 256 MiB.
const CALL_PERMITS: usize = 4096;
/// The same for calls to shadows, so that a hung shadow takes no room from a real call.
const SHADOW_PERMITS: usize = 1024;
/// The same for invocations, which may each take hours.
const INVOCATION_PERMITS: usize = 1024;
const BYTES_PER_PERMIT: usize = 64 << 10;

pub(crate) struct BoundProfile {
    pub(crate) table: Arc<ProfileRoutes>,
    /// The profile's plugins, in the same order as in `table`.
    pub(crate) members: Vec<BoundMember>,
    state: Arc<ProfileState>,
}

/// What a profile keeps from one deployment to the next. Each profile has permits of its own, so
/// that a busy profile starves no other (promise P8).
struct ProfileState {
    call_permits: Semaphore,
    shadow_permits: Arc<Semaphore>,
    invocation_permits: Arc<Semaphore>,
    /// When a host last sent an event, in Unix nanoseconds, or 0 if none has.
    last_event: AtomicI64,
    bypasses: Bypasses,
    usage: Usage,
}

/// One plugin in one profile, with its sidecar.
pub(crate) struct BoundMember {
    member: Member,
    pub(crate) binding: Binding,
    /// One subscriber for each of the plugin's subscriptions, in the same order.
    pub(crate) subscribers: Vec<Arc<Subscriber>>,
}

/// A route, with the subscriber that it leads to.
#[derive(Clone, Copy)]
pub(crate) struct BoundRoute<'a> {
    pub(crate) route: &'a Route,
    pub(crate) subscriber: &'a Arc<Subscriber>,
}

impl<'a> BoundRoute<'a> {
    pub(crate) fn subscription(self) -> &'a Subscription {
        self.route.subscription()
    }
}

impl BoundProfile {
    /// Binds each of the profile's plugins, which starts any sidecar that `sidecars` lacks.
    /// `previous` is the same profile in the previous deployment.
    pub(super) fn new(
        table: Arc<ProfileRoutes>,
        sidecars: &SidecarSet,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let mut members = Vec::new();
        for member in &table.members {
            let binding = sidecars.bind(member, &table.name);
            let before = previous.and_then(|previous| previous.member(&member.plugin.name));
            members.push(BoundMember::new(member, &table.name, binding, before));
        }
        let state = match previous {
            Some(previous) => Arc::clone(&previous.state),
            None => Arc::new(ProfileState {
                call_permits: Semaphore::new(CALL_PERMITS),
                shadow_permits: Arc::new(Semaphore::new(SHADOW_PERMITS)),
                invocation_permits: Arc::new(Semaphore::new(INVOCATION_PERMITS)),
                last_event: AtomicI64::new(0),
                bypasses: Bypasses::default(),
                usage: Usage::new(),
            }),
        };
        Arc::new(Self {
            table,
            members,
            state,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.table.name
    }

    pub(crate) fn member(&self, plugin: &str) -> Option<&BoundMember> {
        let mut members = self.members.iter();
        members.find(|member| member.plugin().name == plugin)
    }

    /// Returns the plugin that one of this profile's routes leads to.
    pub(crate) fn member_of(&self, route: BoundRoute) -> &BoundMember {
        &self.members[route.route.member]
    }

    pub(crate) fn queue_name(&self, member: &BoundMember) -> QueueName {
        QueueName {
            plugin: member.plugin().name.clone(),
            profile: self.name().to_owned(),
        }
    }

    /// Returns the plugins that get any observed events.
    pub(crate) fn observers(&self) -> impl Iterator<Item = &BoundMember> {
        self.members.iter().filter(|member| member.is_observer())
    }

    /// Returns the routes for this hook and tool in any role, in configured order.
    pub(crate) fn routes<'a, 'tool>(
        &'a self,
        hook: &str,
        tool: &'tool str,
    ) -> impl Iterator<Item = BoundRoute<'a>> + use<'a, 'tool> {
        self.table.routes(hook, tool).map(|route| BoundRoute {
            route,
            subscriber: &self.members[route.member].subscribers[route.subscription_index],
        })
    }

    /// Takes room for one call of this size, unless the profile has too much under way.
    pub(crate) fn try_reserve_call(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let permits = &self.state.call_permits;
        permits.try_acquire_many(permits_for(bytes)).ok()
    }

    /// Takes room for one call of this size to a shadow.
    pub(crate) fn try_reserve_shadow_call(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let permits = Arc::clone(&self.state.shadow_permits);
        permits.try_acquire_many_owned(permits_for(bytes)).ok()
    }

    /// Takes room for one invocation of this size.
    pub(crate) fn try_reserve_invocation(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.state.usage.note_use();
        let permits = Arc::clone(&self.state.invocation_permits);
        permits.try_acquire_many_owned(permits_for(bytes)).ok()
    }

    /// Notes that a host is sending events. An operator's trial is no proof of that (promise P10).
    pub(crate) fn note_event(&self, event: &EncodedEvent) {
        if !self.table.is_listed {
            self.state.usage.note_use();
            if !event.session_id().is_empty() {
                self.note_session(event);
            }
        }
        if !event.is_trial() {
            let now = clock::unix_now();
            self.state.last_event.store(now, Ordering::Relaxed);
        }
    }

    fn note_session(&self, event: &EncodedEvent) {
        let may_keep_state = |member: &BoundMember| !member.plugin().is_plain_builtin();
        if self.table.is_tracked {
            // The event may open a session. The delivery thread's next tick says whether it has.
            self.state.usage.set_has_open_session(true);
        } else if !event.is_trial() && self.members.iter().any(may_keep_state) {
            self.state.usage.note_untracked_session();
        }
    }

    pub(super) fn usage(&self) -> &Usage {
        &self.state.usage
    }

    /// Whether the profile has lost its place, and is to be left out of the next deployment.
    pub(crate) fn is_evicted(&self) -> bool {
        !self.table.is_listed && self.state.usage.is_evicted()
    }

    /// Whether the profile has a call under way, an undelivered event, a busy plugin or a bypass.
    pub(super) fn is_busy(&self) -> bool {
        let is_busy = |member: &BoundMember| {
            let sidecar = member.sidecar();
            let stored = sidecar
                .stored
                .lock()
                .get(&member.slot())
                .map(|it| it.waiting);
            stored > Some(0)
                || sidecar.is_busy_with(self.name())
                || sidecar.exchange().has_undelivered(member.slot())
                || self.bypasses().of(&member.plugin().name).is_some()
        };
        self.state.call_permits.available_permits() < CALL_PERMITS
            || self.state.invocation_permits.available_permits() < INVOCATION_PERMITS
            || self.members.iter().any(is_busy)
    }

    pub(crate) fn bypasses(&self) -> &Bypasses {
        &self.state.bypasses
    }

    pub(crate) fn status(&self, config: &Config, plan: &Plan) -> ProfileStatus {
        let secrets_problem = config.redactors.problem_of(self.name());
        let mut plugins = Vec::new();
        for member in &self.members {
            let mut status = member.status(self.name());
            status.bypass = self.bypasses().of(&member.plugin().name);
            status.inherited = config
                .inherited_digests(member.plugin())
                .into_iter()
                .collect();
            // Another plugin's few variables might be guessed from their digest.
            if member.plugin().inherit.is_empty() {
                status.files_digest.clear();
            }
            if member.plugin().is_redacted() {
                status.warnings.extend(secrets_problem.clone());
            }
            // A store opens the queue of an unlisted profile only with the queue's first event.
            if self.table.is_listed && member.awaits_store() && status.state == "ready" {
                status.state = "starting".to_owned();
                status.detail = "its durable queue is being opened".to_owned();
            }
            plugins.push(status);
        }
        let last_event = self.state.last_event.load(Ordering::Relaxed);
        let is_refused = |hook: &&String| {
            let planned = plan.hook(self.name(), hook);
            !self.table.is_listed && planned.is_some_and(|it| !it.refusal.is_empty())
        };
        ProfileStatus {
            refused_hooks: plan.hooks.keys().filter(is_refused).cloned().collect(),
            name: self.name().to_owned(),
            listed: self.table.is_listed,
            plugins,
            last_event_unix_nano: (last_event > 0).then_some(last_event),
        }
    }
}

impl BoundMember {
    fn new(member: &Member, profile: &str, binding: Binding, previous: Option<&Self>) -> Self {
        // Another profile's eviction makes a new deployment, which must not reset these breakers.
        if let Some(previous) = previous
            && Arc::ptr_eq(&previous.member.plugin, &member.plugin)
            && Arc::ptr_eq(previous.sidecar(), binding.sidecar())
        {
            return Self {
                member: member.clone(),
                binding,
                subscribers: previous.subscribers.clone(),
            };
        }
        let mut subscribers = Vec::new();
        for subscription in &member.plugin.subscriptions {
            let counts = previous.and_then(|previous| previous.counts_like(subscription));
            subscribers.push(Arc::new(Subscriber::new(
                subscription.clone(),
                profile,
                Arc::clone(binding.sidecar()),
                binding.slot,
                member.plugin.breaker,
                counts.unwrap_or_default(),
            )));
        }
        Self {
            member: member.clone(),
            binding,
            subscribers,
        }
    }

    pub(crate) fn plugin(&self) -> &Plugin {
        &self.member.plugin
    }

    pub(crate) fn sidecar(&self) -> &Arc<Sidecar> {
        self.binding.sidecar()
    }

    /// Whether the plugin has stopped answering on any hook.
    pub(crate) fn is_tripped(&self) -> bool {
        self.subscribers.iter().any(|it| it.breaker().is_open())
    }

    pub(crate) fn slot(&self) -> Slot {
        self.binding.slot
    }

    pub(crate) fn is_observer(&self) -> bool {
        self.plugin().lanes().observer
    }

    /// Why the plugin's durable queue does not work, if it has one that does not.
    pub(super) fn store_problem(&self) -> Option<String> {
        self.sidecar().store_status(self.slot())?.problem
    }

    /// Whether the plugin has a durable queue, of which the store has said nothing yet.
    fn awaits_store(&self) -> bool {
        self.plugin().is_durable() && self.sidecar().store_status(self.slot()).is_none()
    }

    /// Whether the plugin's code has declared anything else since the table was compiled.
    pub(super) fn is_outdated(&self) -> bool {
        let declared = self.sidecar().declared.lock().clone();
        let compiled = &self.member.declared;
        let is_hosted = matches!(self.plugin().program, Program::Hosted(_));
        compiled.provisions != declared.provisions
            || (is_hosted && compiled.registration != declared.registration)
    }

    /// Returns the counts of this plugin's subscription to the same hook in the same mode.
    fn counts_like(&self, subscription: &Subscription) -> Option<Arc<Counts>> {
        let same = self.subscribers.iter().find(|subscriber| {
            subscriber.subscription.hook == subscription.hook
                && subscriber.subscription.is_shadow == subscription.is_shadow
        })?;
        Some(Arc::clone(&same.counts))
    }

    pub(crate) fn status(&self, profile: &str) -> PluginStatus {
        let plugin = self.plugin();
        let provided = &self.member.provided;
        let needed = Lanes {
            invocations: provided.has_anything_to_invoke(),
            ..plugin.lanes()
        };
        let mut status = self.sidecar().status(self.slot(), profile, needed);
        status.name.clone_from(&plugin.name);
        status.kind = self.binding.kind().to_owned();
        // The plugin is connected, but its hooks are not in force yet.
        if self.is_outdated() {
            status.state = "starting".to_owned();
        }
        for subscriber in &self.subscribers {
            status.hooks.push(subscriber.status());
        }
        status.ignored = self.member.ignored();
        status.provided = provided.labels();
        let mut problems = provided.problems.clone();
        let handlers = self.sidecar().exchange().handlers();
        for mismatch in plugin.mismatches(&handlers) {
            match mismatch {
                Mismatch::Problem(problem) => problems.push(problem),
                Mismatch::Warning(warning) => status.warnings.push(warning),
            }
        }
        if status.state == "ready" && !problems.is_empty() {
            status.state = "degraded".to_owned();
            status.detail = problems.join("; ");
        }
        if status.state == "ready" && provided.provider.is_some() && status.provided.is_empty() {
            let warning = "it has `provides`, and has declared nothing of those kinds";
            status.warnings.push(warning.to_owned());
        }
        status.enforces_no_rule = plugin.enforces_no_rule;
        if plugin.enforces_no_rule {
            let warning = "it enforces no rule, and so allows everything; take `mode: shadow` off a \
                           rule, or add a preset";
            status.warnings.push(warning.to_owned());
        }
        status
    }
}

fn permits_for(bytes: usize) -> u32 {
    // The fallback is more than any profile has, and as much as a semaphore takes on any platform.
    u32::try_from(1 + bytes / BYTES_PER_PERMIT).unwrap_or(u32::MAX >> 3)
}
