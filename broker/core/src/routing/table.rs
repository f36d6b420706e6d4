//! The routing table: each profile's routes, and the plan that tells gateways about them.

use std::sync::Arc;

use hookwire_proto::{canonical::EncodedEvent, names, v1::Plan};
use indexmap::IndexMap;

use super::{
    config::RoutingConfig,
    plan,
    profile::{Declarations, Declared, ProfileRoutes},
    provisions::MAX_PLAN_BYTES,
};
use crate::access::Scope;

/// Why the call of an unlisted profile is blocked when the broker has no place for the profile.
pub const TOO_MANY_UNLISTED: &str =
    "too many unlisted profiles are in use. List this one, or raise `limits.unlisted_profiles`.";

/// A compiled configuration. A table never changes.
pub struct Table {
    config: Arc<RoutingConfig>,
    /// The listed profiles in configured order, and then the unlisted ones.
    profiles: IndexMap<String, Arc<ProfileRoutes>>,
    plan: Arc<Plan>,
}

impl Table {
    /// Compiles the table that a broker starts with, before any plugin or event has come.
    pub fn new(config: Arc<RoutingConfig>) -> Self {
        Self::compile(config, &[], &|_| Declared::default())
    }

    /// Compiles a table for a running broker. `seen` are the unlisted profiles that have sent
    /// events, and the table has as many of them as the configuration allows.
    pub fn compile(
        config: Arc<RoutingConfig>,
        seen: &[String],
        declarations: Declarations,
    ) -> Self {
        let mut profiles = IndexMap::new();
        let mut room = MAX_PLAN_BYTES;
        let mut compile = |name| {
            let mut routes = ProfileRoutes::compile(&config, name, declarations);
            for member in &mut routes.members {
                member.provided.take_room(&mut room);
            }
            routes
        };
        for name in config.served_profiles(seen) {
            profiles.insert(name.to_owned(), Arc::new(compile(name)));
        }
        let unseen = compile("*");
        let plan = plan::compile(&config, profiles.values().map(Arc::as_ref), &unseen);
        Self {
            config,
            profiles,
            plan: Arc::new(plan),
        }
    }

    /// Returns the routes of each profile, the listed ones first.
    pub fn profiles(&self) -> impl Iterator<Item = &Arc<ProfileRoutes>> {
        self.profiles.values()
    }

    /// Returns a profile's routes. For a profile that the table lacks, use
    /// [`ProfileRoutes::compile`].
    pub fn profile(&self, name: &str) -> Option<&Arc<ProfileRoutes>> {
        self.profiles.get(name)
    }

    /// The plan for a gateway that may speak for every profile.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The same plan, for a caller that must not keep the table alive.
    pub fn shared_plan(&self) -> Arc<Plan> {
        Arc::clone(&self.plan)
    }

    /// Returns as much of the plan as a caller with this scope may know.
    pub fn plan_for(&self, scope: &Scope) -> Plan {
        plan::narrow(&self.plan, scope, &self.config)
    }

    /// Returns why an event is blocked before any plugin is asked, if it is. `routes` is `None` if
    /// the broker does not serve the event's profile.
    pub fn refusal(&self, routes: Option<&ProfileRoutes>, event: &EncodedEvent) -> Option<String> {
        if routes.is_some_and(|routes| routes.is_listed) {
            return None;
        }
        let planned = self.plan.hook(event.profile(), event.hook())?;
        if !planned.refusal.is_empty() {
            return Some(planned.refusal.clone());
        }

        // The guards of "*" hold for every profile, even one that they cannot be started for.
        let mut deciders = planned.deciders.iter();
        let is_guarded = deciders.any(|guard| guard.fail_closed && guard.covers(event.tool()));
        if routes.is_some() || !is_guarded {
            None
        } else if names::is_valid(event.profile()) {
            Some(TOO_MANY_UNLISTED.to_owned())
        } else {
            Some(format!(
                "the profile's name is invalid, so its guards cannot start; {}.",
                names::RULE
            ))
        }
    }
}
