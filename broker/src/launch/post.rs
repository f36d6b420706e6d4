//! One sidecar and the task that keeps it. It retires when no routing table holds it any more.

use std::{path::PathBuf, sync::Arc, time::Duration};

use hookwire_proto::v1::ProfileSettings;
use hookwire_sdk::Home;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::{
    Fleet, Purpose, Recipe, dialler,
    supervisor::{Launch, Supervisor},
};
use crate::{
    config::{
        Config, Delivery, Filling, Limits, Place, Plugin, Program, Server, TokenDigest, Transport,
    },
    delivery::QueueLimits,
    fair::Seat,
    link::{Lanes, Sidecar},
};

/// How long a reload waits for a server that is new to it.
const DIALLED_WITHIN: Duration = Duration::from_secs(6);

/// Profiles whose plugins have the same key are served by one sidecar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PostKey {
    pub(crate) plugin: String,
    /// Of a process that is not shared.
    pub(crate) profile: Option<String>,
    place: Option<Place>,
    token: Option<TokenDigest>,
}

impl PostKey {
    pub(crate) fn of(plugin: &Plugin, profile: &str) -> Self {
        let (profile, place, token) = match &plugin.program {
            Program::DialsIn(token) => (None, None, Some(*token)),
            Program::Dialled(server) => (
                None,
                Some(server.place.clone()),
                Some(TokenDigest::of(&server.token)),
            ),
            _ => ((!plugin.shared).then(|| profile.to_owned()), None, None),
        };
        Self {
            plugin: plugin.name.clone(),
            profile,
            place,
            token,
        }
    }
}

/// All that cannot change without a new sidecar.
#[derive(Clone, PartialEq)]
enum Reach {
    Launched(Box<Launch>),
    DialsIn(TokenDigest),
    Dialled(Server, Lanes),
    /// Its events go to NATS, and other brokers run it.
    Published,
}

pub(crate) struct Post {
    pub(crate) sidecar: Arc<Sidecar>,
    reach: Reach,
    queue: QueueLimits,
    lanes: Lanes,
    /// Where its profiles' folders are, if it runs on this machine.
    data_dir: Option<PathBuf>,
    /// Cancelled once it has retired, and its process has ended.
    pub(crate) ended: CancellationToken,
    _retire: DropGuard,
}

/// What a post's task knows.
pub(super) struct Duty {
    pub(super) fleet: Arc<Fleet>,
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) limits: Limits,
    /// Those that it must keep connected.
    pub(super) lanes: Lanes,
    pub(super) retiring: CancellationToken,
}

impl Post {
    pub(crate) fn start(
        fleet: &Arc<Fleet>,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Arc<Self> {
        let (reach, queue, lanes) = (
            Reach::of(fleet, config, plugin, profile),
            queue_limits(plugin),
            plugin.lanes(),
        );
        let (sidecar, retiring) = (
            Sidecar::new(&plugin.name, queue),
            fleet.stopping.child_token(),
        );
        let is_launched = matches!(reach, Reach::Launched(_));
        let post = Arc::new(Self {
            sidecar: Arc::clone(&sidecar),
            reach: reach.clone(),
            queue,
            lanes,
            data_dir: is_launched.then(|| fleet.home.data_dir().join(&plugin.name)),
            ended: CancellationToken::new(),
            _retire: retiring.clone().drop_guard(),
        });
        // Before it can connect, so that its first welcome has a profile.
        post.seat(config, plugin, profile);
        if !is_launched {
            sidecar.exchange().expect_replicas();
        }
        if matches!(reach, Reach::DialsIn(_)) {
            "has not dialled in".clone_into(&mut sidecar.process.lock().last_end);
        }

        sidecar.process.lock().is_elsewhere = reach == Reach::Published;
        let duty = Duty {
            fleet: Arc::clone(fleet),
            sidecar,
            limits: config.limits,
            lanes,
            retiring,
        };
        let ended = post.ended.clone().drop_guard();
        let keep = async move {
            match reach {
                Reach::Launched(launch) => {
                    Supervisor {
                        duty: &duty,
                        launch: &launch,
                    }
                    .run()
                    .await
                }
                Reach::DialsIn(token) => {
                    let _valid = duty.fleet.tokens.admit(token, &duty.sidecar);
                    duty.keep_remote(std::future::pending()).await;
                }
                Reach::Dialled(server, lanes) => {
                    duty.keep_remote(dialler::keep(&duty.sidecar, &server, lanes))
                        .await
                }
                Reach::Published => duty.retiring.cancelled().await,
            }
            until(|| duty.sidecar.exchange().predecessors == 0).await;
            duty.sidecar.close();
            drop(ended);
        };
        let span = tracing::info_span!(
            "plugin",
            name = plugin.name,
            profile = PostKey::of(plugin, profile).profile
        );
        fleet.keepers.spawn_on(
            keep.instrument(span),
            if is_launched {
                &fleet.chores
            } else {
                &fleet.sockets
            },
        );
        post
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.reach {
            Reach::Launched(_) => "launched",
            Reach::DialsIn(_) => "dials_in",
            Reach::Dialled(..) => "dialled",
            Reach::Published => "published",
        }
    }

    pub(crate) fn seat(&self, config: &Config, plugin: &Plugin, profile: &str) -> Seat {
        // A shared process may be running already, and will hear of this folder at once.
        if let Some(folder) = self
            .data_dir
            .as_ref()
            .filter(|_| plugin.shared)
            .map(|it| it.join(profile))
            && let Err(error) = Home::create_private(&folder)
        {
            tracing::error!(%error, "cannot create {}", folder.display());
        }
        self.sidecar
            .exchange()
            .add_profile(profile, self.settings(config, plugin, profile))
    }

    /// Whether it can serve a new configuration too. Only a plugin that dials in takes new settings as it runs.
    pub(crate) fn fits(
        &self,
        fleet: &Fleet,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> bool {
        let key = PostKey::of(plugin, profile);
        let is_same = |(_, wanted, given): &(_, Option<_>, _)| {
            wanted.as_ref().is_none_or(|wanted| wanted == given)
        };
        (self.reach == Reach::of(fleet, config, plugin, profile)
            && self.queue == queue_limits(plugin))
            && (matches!(self.reach, Reach::DialsIn(_))
                || self.seats(config, &key).iter().all(is_same))
    }

    /// Gives it the settings of the configuration that is now in force, and takes away the profiles that it has lost.
    pub(crate) fn settle(&self, config: &Config, key: &PostKey) {
        for (seat, wanted, _) in self.seats(config, key) {
            self.sidecar.exchange().set_settings(seat, wanted);
        }
    }

    /// Each seat, with the settings that `config` has for it and those that it was given.
    fn seats(
        &self,
        config: &Config,
        key: &PostKey,
    ) -> Vec<(Seat, Option<ProfileSettings>, ProfileSettings)> {
        let seats: Vec<_> = self
            .sidecar
            .exchange()
            .profiles()
            .map(|(seat, name, it)| (seat, name.clone(), it.clone()))
            .collect();
        let compare = |(seat, profile, given): (_, String, _)| {
            let plugin = config
                .plugins_of(&profile)
                .iter()
                .find(|it| PostKey::of(it, &profile) == *key);
            (
                seat,
                plugin.map(|plugin| self.settings(config, plugin, &profile)),
                given,
            )
        };
        seats.into_iter().map(compare).collect()
    }

    fn settings(&self, config: &Config, plugin: &Plugin, profile: &str) -> ProfileSettings {
        let filling = Filling {
            profile,
            profile_home: &config.hermes.profile_home(profile),
        };
        let data_dir = self
            .data_dir
            .as_ref()
            .map(|folder| folder.join(profile).display().to_string());
        ProfileSettings {
            config: filling.json(&plugin.config).to_string().into(),
            data_dir: data_dir.unwrap_or_default(),
        }
    }

    /// Waits for a new sidecar to connect, or says why it does not. One that dials in may not know its token yet.
    pub(crate) async fn until_ready(&self, launched_within: Duration) -> Result<(), String> {
        let is_ready = || self.sidecar.exchange().lanes().covers(self.lanes);
        let (limit, is_launched) = match self.reach {
            Reach::Launched(_) => (launched_within, true),
            Reach::Dialled(..) => (DIALLED_WITHIN, false),
            Reach::DialsIn(_) | Reach::Published => return Ok(()),
        };
        let has_ended = || is_launched && !self.sidecar.process.lock().last_end.is_empty();
        if timeout(limit, until(|| is_ready() || has_ended()))
            .await
            .is_ok()
            && !has_ended()
        {
            return Ok(());
        }
        let process = self.sidecar.process.lock();
        let end = Some(process.last_end.clone()).filter(|end| !end.is_empty());
        let output: String = process
            .last_output
            .iter()
            .map(|line| format!("\n  | {line}"))
            .collect();
        Err(end.unwrap_or_else(|| format!("did not connect within {limit:?}")) + &output)
    }
}

impl Reach {
    fn of(fleet: &Fleet, config: &Config, plugin: &Plugin, profile: &str) -> Self {
        match &plugin.program {
            _ if config.only_publishes(plugin) => Self::Published,
            Program::DialsIn(token) => Self::DialsIn(*token),
            Program::Dialled(server) => {
                Self::Dialled(server.clone(), config.lanes_of(&plugin.name))
            }
            _ => {
                let recipe = Recipe::new(config, plugin, profile, Purpose::Serve(&fleet.hookwire));
                let address = match (plugin.transport, fleet.loopback.get()) {
                    (Transport::Tcp, Some(address)) => address.to_string(),
                    _ => fleet.home.target("plugin"),
                };
                let mut data_dir = fleet.home.data_dir().join(&plugin.name);
                data_dir.extend((!plugin.shared).then_some(profile));
                Self::Launched(Box::new(Launch {
                    recipe,
                    address,
                    data_dir,
                }))
            }
        }
    }
}

fn queue_limits(plugin: &Plugin) -> QueueLimits {
    match plugin.delivery {
        Delivery::Memory(limits) => limits,
        // The store hands over only a bounded part at a time.
        Delivery::Durable(_) => QueueLimits::NONE,
    }
}

impl Duty {
    /// How often to look at the sidecar.
    pub(super) fn tick(&self) -> Duration {
        (self.limits.unresponsive / 8).min(Duration::from_millis(500))
    }

    /// Waits to be retired, then for the plugin to finish what is queued for it, and then for `last`, all within the limit.
    pub(super) async fn until_drained(&self, last: impl AsyncFnOnce(bool)) {
        self.retiring.cancelled().await;
        let drained = async {
            until(|| !self.sidecar.exchange().has_unsent()).await;
            let was_connected = !self.sidecar.exchange().lanes().is_empty();
            self.sidecar.exchange().handle_drain();
            until(|| !self.sidecar.exchange().has_in_flight()).await;
            last(was_connected).await;
        };
        // What is left over then goes to its heir, or becomes a gap.
        self.fleet
            .out_of_time
            .run_until_cancelled(timeout(self.limits.drain, drained))
            .await;
    }

    /// The broker cannot restart a process elsewhere, so it only hangs up on one that has stopped answering.
    async fn keep_remote(&self, connect: impl Future<Output = ()>) {
        let watch = async {
            loop {
                sleep(self.tick()).await;
                let (now, mut exchange) = (Instant::now(), self.sidecar.exchange());
                exchange.handle_tick(now);
                if let Some(stream) = exchange.silent_stream(now, self.limits.unresponsive) {
                    tracing::warn!(
                        "hung up on the plugin, which answered no call for {:?}",
                        self.limits.unresponsive
                    );
                    exchange.handle_disconnect(stream, now);
                }
            }
        };
        let hung_up = async |_| until(|| self.sidecar.exchange().lanes().is_empty()).await;
        tokio::select! { () = connect => {}, () = watch => {}, () = self.until_drained(hung_up) => {} }
    }
}

/// Polling is enough for the few moments around a sidecar's start and end, and keeps signalling off the path of each event.
pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(5)).await;
    }
}
