//! One profile's part of the routing table.

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::FixedState;
use hookwire_proto::v1::{Provider, Provisions, Registration};

use super::{
    config::RoutingConfig,
    key::SidecarKey,
    provisions::{Owners, Provided},
    route::Route,
};
use crate::plugin::Plugin;

/// What a sidecar has said about its code. Each part is `None` until the sidecar has said it.
#[derive(Clone, Default, PartialEq)]
pub struct Declared {
    /// The hooks for which the code has callbacks.
    pub registration: Option<Registration>,
    /// The tools, commands and skills that the code offers.
    pub provisions: Option<Arc<Provisions>>,
}

/// Says what each sidecar has declared.
pub type Declarations<'a> = &'a dyn Fn(&SidecarKey) -> Declared;

/// One plugin in one profile.
#[derive(Clone)]
pub struct Member {
    /// The plugin as it is configured, which is what its sidecar is started from.
    pub configured: Arc<Plugin>,
    /// The plugin with only those subscriptions that its registration bears out.
    pub plugin: Arc<Plugin>,
    /// What the sidecar had declared when the table was compiled.
    pub declared: Declared,
    /// What has become of the declared provisions.
    pub provided: Provided,
    /// The sidecar that runs the plugin for this profile.
    pub sidecar: SidecarKey,
}

impl Member {
    /// Describes what the plugin's code has registered to no effect, in alphabetical order.
    pub fn ignored(&self) -> Vec<String> {
        let mut ignored = self.provided.ungranted.clone();
        if let Some(registration) = &self.declared.registration {
            ignored.extend_from_slice(&registration.ignored);
        }
        ignored.sort();
        ignored
    }
}

/// One profile's plugins, and the routes to them.
pub struct ProfileRoutes {
    /// The profile's name.
    pub name: String,
    /// Whether the configuration names the profile. Any other profile has the plugins of `"*"`.
    pub is_listed: bool,
    /// Whether the broker follows the profile's turns, because a plugin wants their closing events.
    pub is_tracked: bool,
    /// The profile's plugins, in configured order.
    pub members: Vec<Member>,
    /// The routes of each hook, in configured order.
    routes: HashMap<String, Vec<Route>, FixedState>,
}

impl ProfileRoutes {
    /// Compiles the routes of the profile called `name`, whether it is listed or not.
    pub fn compile(config: &RoutingConfig, name: &str, declarations: Declarations) -> Self {
        let catalogue = &config.catalogue;
        let mut members = Vec::new();
        let mut routes: HashMap<String, Vec<Route>, _> = HashMap::default();
        let mut owners = Owners::default();
        for configured in config.plugins_of(name) {
            let sidecar = SidecarKey::of(configured, name);
            let declared = declarations(&sidecar);
            let plugin = configured.as_registered(declared.registration.as_ref());
            for hook in catalogue.hooks.keys() {
                if let Some(route) = Route::to(&plugin, members.len(), hook, catalogue) {
                    routes.entry(hook.clone()).or_default().push(route);
                }
            }
            members.push(Member {
                configured: Arc::clone(configured),
                provided: Provided::of(&plugin, declared.provisions.as_deref(), &mut owners),
                plugin,
                declared,
                sidecar,
            });
        }

        let is_tracked = members
            .iter()
            .any(|member| member.plugin.observes_closes(catalogue));
        Self {
            name: name.to_owned(),
            is_listed: config.profiles.contains_key(name),
            is_tracked,
            members,
            routes,
        }
    }

    /// Returns the plugins that may provide anything, as the plan has them.
    pub(super) fn providers(&self) -> Vec<Provider> {
        let members = self.members.iter();
        members
            .filter_map(|member| member.provided.provider.clone())
            .collect()
    }

    /// Returns the routes to the plugins that subscribe to this hook and tool in any role, in
    /// configured order. The empty tool matches every subscription.
    pub fn routes<'a, 'tool>(
        &'a self,
        hook: &str,
        tool: &'tool str,
    ) -> impl Iterator<Item = &'a Route> + use<'a, 'tool> {
        let routes = self.routes.get(hook).into_iter().flatten();
        routes.filter(move |route| route.subscription().interest.covers(tool))
    }
}
