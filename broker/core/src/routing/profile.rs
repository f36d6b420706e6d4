//! One profile's part of the routing table.

use std::{collections::HashMap, sync::Arc};

use foldhash::fast::FixedState;
use hookwire_proto::v1::Registration;

use super::{config::RoutingConfig, key::SidecarKey, route::Route};
use crate::plugin::Plugin;

/// Says which hooks a sidecar's code has registered, or `None` if the code has not said.
pub type Registrations<'a> = &'a dyn Fn(&SidecarKey) -> Option<Registration>;

/// One plugin in one profile.
#[derive(Clone)]
pub struct Member {
    /// The plugin as it is configured, which is what its sidecar is started from.
    pub configured: Arc<Plugin>,
    /// The plugin with only those subscriptions that its registration bears out.
    pub plugin: Arc<Plugin>,
    /// What the plugin's code had registered when the table was compiled.
    pub registration: Option<Registration>,
    /// The sidecar that runs the plugin for this profile.
    pub sidecar: SidecarKey,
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
    pub fn compile(config: &RoutingConfig, name: &str, registrations: Registrations) -> Self {
        let catalogue = &config.catalogue;
        let mut members = Vec::new();
        let mut routes: HashMap<String, Vec<Route>, _> = HashMap::default();
        for configured in config.plugins_of(name) {
            let sidecar = SidecarKey::of(configured, name);
            let registration = registrations(&sidecar);
            let plugin = configured.as_registered(registration.as_ref());
            for hook in catalogue.hooks.keys() {
                if let Some(route) = Route::to(&plugin, members.len(), hook, catalogue) {
                    routes.entry(hook.clone()).or_default().push(route);
                }
            }
            members.push(Member {
                configured: Arc::clone(configured),
                plugin,
                registration,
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
