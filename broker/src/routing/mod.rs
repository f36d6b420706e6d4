//! From an event's profile, hook and tool to its subscribers. Nothing here can reach from one profile to another.

mod counts;
mod plan;
mod profile;
mod route;
mod subscriber;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use hookwire_proto::{
    names,
    v1::{Event, Plan, PluginStatus, StatusResponse},
};
use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::timeout;

use crate::{
    config::{Config, Delivery, Plugin, Scope},
    journal::Journal,
    launch::{Fleet, Post, PostKey},
};
pub(crate) use counts::{Counts, LATENCY_BOUNDS};
pub(crate) use plan::FOREIGN;
pub(crate) use profile::{Member, Profile};
pub(crate) use route::Route;
pub(crate) use subscriber::Subscriber;

/// The routing table. It never changes, except that unlisted profiles join it as they are first seen.
pub(crate) struct Table {
    pub(crate) config: Arc<Config>,
    pub(crate) plan: Plan,
    pub(crate) journal: Arc<Journal>,
    listed: IndexMap<String, Arc<Profile>>,
    unlisted: RwLock<IndexMap<String, Arc<Profile>>>,
    posts: Mutex<HashMap<PostKey, Arc<Post>>>,
    unroutable: Arc<AtomicU64>,
    pub(crate) fleet: Arc<Fleet>,
}

/// The table that a new one follows, and which of its sidecars the new one keeps.
#[derive(Clone, Copy)]
struct Previous<'a> {
    table: &'a Table,
    keeps: &'a dyn Fn(&Post, &Plugin, &str) -> bool,
}

impl Table {
    /// Compiles the first table, and starts the listed profiles' plugins.
    pub(crate) fn new(config: Arc<Config>, fleet: Arc<Fleet>) -> Self {
        Self::empty(config, fleet, Arc::default(), Arc::default()).filled(None)
    }

    /// The table for another configuration. Only the sidecars that differ, or that are named in `restart`, are new.
    pub(crate) fn reconfigured(&self, config: &Arc<Config>, restart: &[String]) -> Self {
        self.successor(config, &|post, plugin, profile| {
            !restart.contains(&plugin.name) && post.fits(&self.fleet, config, plugin, profile)
        })
    }

    /// The same sidecars with the hooks that they have now registered, unless nothing has changed.
    pub(crate) fn as_registered(&self) -> Option<Self> {
        let is_outdated = self
            .profiles()
            .iter()
            .any(|profile| profile.members.iter().any(Member::is_outdated));
        is_outdated.then(|| self.successor(&self.config, &|_, _, _| true))
    }

    fn successor(
        &self,
        config: &Arc<Config>,
        keeps: &dyn Fn(&Post, &Plugin, &str) -> bool,
    ) -> Self {
        let (fleet, journal) = (Arc::clone(&self.fleet), Arc::clone(&self.journal));
        Self::empty(
            Arc::clone(config),
            fleet,
            journal,
            Arc::clone(&self.unroutable),
        )
        .filled(Some(Previous { table: self, keeps }))
    }

    fn empty(
        config: Arc<Config>,
        fleet: Arc<Fleet>,
        journal: Arc<Journal>,
        unroutable: Arc<AtomicU64>,
    ) -> Self {
        let (plan, listed, unlisted, posts) = Default::default();
        Self {
            config,
            plan,
            journal,
            listed,
            unlisted,
            posts,
            unroutable,
            fleet,
        }
    }

    fn filled(mut self, previous: Option<Previous>) -> Self {
        let compile = |name: &String| (name.clone(), self.compile(name, previous));
        let seen: Vec<_> = previous
            .iter()
            .flat_map(|it| it.table.unlisted.read().clone().into_keys())
            .collect();
        let seen = seen
            .iter()
            .filter(|name| !self.config.profiles.contains_key(*name));
        let unlisted: IndexMap<_, _> = seen
            .take(self.config.limits.unlisted_profiles)
            .map(compile)
            .collect();
        (self.listed, self.unlisted) = (
            self.config.profiles.keys().map(compile).collect(),
            unlisted.into(),
        );
        self.plan = plan::compile(&self.config, self.profiles().iter());
        self
    }

    fn compile(&self, name: &str, previous: Option<Previous>) -> Arc<Profile> {
        let before = previous.and_then(|previous| previous.table.known(name));
        let member = |plugin: &Arc<Plugin>| {
            let find = |key: &PostKey| {
                let kept = previous.and_then(|Previous { table, keeps }| {
                    let post = table.posts.lock().get(key).cloned();
                    post.filter(|post| keeps(post, plugin, name))
                });
                kept.unwrap_or_else(|| Post::start(&self.fleet, &self.config, plugin, name))
            };
            let post = Arc::clone(
                self.posts
                    .lock()
                    .entry(PostKey::of(plugin, name))
                    .or_insert_with_key(find),
            );
            let earlier = before
                .as_ref()
                .and_then(|profile| profile.member(&plugin.name));
            Member::new(
                plugin,
                name,
                &post,
                post.seat(&self.config, plugin, name),
                earlier,
            )
        };
        let members = self.config.plugins_of(name).iter().map(member).collect();
        Profile::new(
            name,
            self.config.profiles.contains_key(name),
            members,
            &self.config.catalogue,
            before.as_deref(),
        )
    }

    /// Its sidecars that `other` lacks.
    pub(crate) fn posts_beyond(&self, other: &Self) -> Vec<(PostKey, Arc<Post>)> {
        let (ours, theirs) = (self.posts.lock().clone(), other.posts.lock().clone());
        ours.into_iter()
            .filter(|(key, post)| theirs.get(key).is_none_or(|it| !Arc::ptr_eq(it, post)))
            .collect()
    }

    /// Waits until each sidecar has connected or failed to, but no longer than `limit`.
    pub(crate) fn until_started(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let posts: Vec<_> = self
            .posts
            .lock()
            .values()
            .filter(|_| !limit.is_zero())
            .cloned()
            .collect();
        async move {
            drop(
                timeout(
                    limit,
                    join_all(posts.iter().map(|post| post.until_ready(limit))),
                )
                .await,
            )
        }
    }

    /// Call it as the table is put in force.
    pub(crate) fn settle(&self) {
        let posts = self.posts.lock().clone();
        posts
            .iter()
            .for_each(|(key, post)| post.settle(&self.config, key));
    }

    /// The profile of this name, if it is listed or has been seen.
    pub(crate) fn known(&self, name: &str) -> Option<Arc<Profile>> {
        self.listed
            .get(name)
            .cloned()
            .or_else(|| self.unlisted.read().get(name).cloned())
    }

    /// The profile of this name. `None` if the name is empty or invalid, or there are too many unlisted ones.
    pub(crate) fn profile(&self, name: &str) -> Option<Arc<Profile>> {
        let profile = self.known(name).or_else(|| self.admit(name));
        if profile.is_none() && self.unroutable.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                "an event's profile is missing, invalid or one too many; `hookwire status` counts these"
            );
        }
        profile
    }

    fn admit(&self, name: &str) -> Option<Arc<Profile>> {
        let mut unlisted = self.unlisted.write();
        if !unlisted.contains_key(name)
            && names::is_valid(name)
            && unlisted.len() < self.config.limits.unlisted_profiles
        {
            tracing::info!(
                profile = name,
                "first event of a profile that is not listed"
            );
            unlisted.insert(name.to_owned(), self.compile(name, None));
        }
        unlisted.get(name).cloned()
    }

    /// Whether any subscriber of this event has a durable queue.
    pub(crate) fn is_durable(&self, event: &Event) -> bool {
        self.known(&event.profile).is_some_and(|profile| {
            let mut routes = profile.routes(&event.hook, &event.tool);
            routes.any(|route| {
                matches!(
                    profile.members[route.member].plugin.delivery,
                    Delivery::Durable(_)
                )
            })
        })
    }

    /// The listed profiles, and the unlisted ones that have been seen.
    pub(crate) fn profiles(&self) -> Vec<Arc<Profile>> {
        self.listed
            .values()
            .chain(self.unlisted.read().values())
            .cloned()
            .collect()
    }

    pub(crate) fn status(&self, scope: &Scope) -> StatusResponse {
        let profiles: Vec<_> = self
            .profiles()
            .iter()
            .filter(|it| scope.has(&it.name))
            .map(|it| it.status())
            .collect();
        // A plugin elsewhere is not ours to start, so it only has to have been tried.
        let is_awaited = |it: &PluginStatus| {
            it.state == "starting" || (it.state == "down" && it.kind == "launched")
        };
        StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            ready: !profiles
                .iter()
                .flat_map(|profile| &profile.plugins)
                .any(is_awaited),
            plan_id: self.plan.id.clone(),
            config_digest: if *scope == Scope::All {
                self.config.digest.clone()
            } else {
                String::new()
            },
            unroutable_events: self.unroutable.load(Ordering::Relaxed),
            profiles,
            ..StatusResponse::default()
        }
    }

    /// The plan as far as a caller may know it.
    pub(crate) fn plan_for(&self, scope: &Scope) -> Plan {
        plan::narrow(&self.plan, scope, &self.config)
    }
}
