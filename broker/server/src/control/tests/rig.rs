//! A broker without sockets, all on the test's paused runtime. Its one plugin, `audit`, dials in,
//! and a task stands for the process behind each token.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use futures::StreamExt;
use hookwire_config::Loader;
use hookwire_core::access::TokenDigest;
use hookwire_home::Home;
use hookwire_proto::{
    encoded::Frame,
    v1::{Event, Hello, Outcome, PluginFrame, ReloadResponse, Reply, plugin_frame},
    wire,
};
use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;
use tokio::{
    runtime,
    sync::watch,
    time::{sleep, timeout},
};

use crate::{control::Control, deployment::Deployment, lifecycle::Lifecycle, threads::Threads};

/// A reload that takes longer than this counts as hung. The default `limits.drain` is 3 s.
pub(super) const RELOAD_WITHIN: Duration = Duration::from_secs(15);

/// Something that a plugin has read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Read {
    Welcome,
    Event(u64),
    Gap,
}

/// What the plugin with some token has read about some profile.
#[derive(Clone, Debug)]
pub(super) struct Heard {
    pub(super) token: usize,
    pub(super) profile: String,
    pub(super) read: Read,
}

pub(super) struct Rig {
    pub(super) control: Arc<Control>,
    /// All that the plugins have read, in order.
    pub(super) heard: Arc<Mutex<Vec<Heard>>>,
    home: Home,
    _folder: TempDir,
}

pub(super) fn token(number: usize) -> String {
    format!("the-token-with-number-{number}")
}

/// Returns a profile's entry for `audit`, with this token and this role on `pre_tool_call`.
pub(super) fn entry(profile: &str, number: usize, role: &str) -> String {
    let token = token(number);
    format!(
        "  {profile}: {{plugins: [audit: {{token: {token}, hooks: {{pre_tool_call: {role}}}}}]}}\n"
    )
}

/// Returns a configuration with these entries under `profiles`.
pub(super) fn config(delivery: &str, entries: &[String]) -> String {
    format!(
        "version: 1
plugins:
  audit: {{token: {}, delivery: {delivery}, hooks: {{pre_tool_call: observe}}}}
profiles:
  idle: {{plugins: []}}
{}",
        token(0),
        entries.concat()
    )
}

impl Rig {
    pub(super) fn start(config: &str) -> Self {
        Self::with_delivery_on(config, runtime::Handle::current())
    }

    /// Starts a broker whose delivery thread is the one that drives `delivery`.
    pub(super) fn with_delivery_on(config: &str, delivery: runtime::Handle) -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(&folder).unwrap();
        fs::write(home.config_file(), config).unwrap();
        let config = Arc::new(Loader::bare().load(&home.config_file()).unwrap());
        // `true` stands in for the reaper, which has nothing to do here.
        let here = runtime::Handle::current();
        let lifecycle = Lifecycle::new(
            home.clone(),
            "/usr/bin/true".into(),
            here.clone(),
            Default::default(),
        );
        let threads = Threads::stand_ins(move |name| match name {
            "delivery" => delivery.clone(),
            _ => here.clone(),
        });
        let control = Control::start(
            Deployment::first(config, lifecycle.unwrap()),
            &home,
            &threads,
            Loader::bare(),
            BTreeMap::new(),
            dropped_log_lines(),
        );
        Self {
            control: control.unwrap(),
            heard: Arc::default(),
            home,
            _folder: folder,
        }
    }

    pub(super) fn configure(&self, config: &str) {
        fs::write(self.home.config_file(), config).unwrap();
    }

    pub(super) async fn reload(&self) -> ReloadResponse {
        let reloaded = timeout(RELOAD_WITHIN, self.control.reload(Vec::new())).await;
        reloaded.expect("the reload ends").unwrap()
    }

    /// Publishes an event, and waits until it is in the queues.
    pub(super) async fn publish(&self, profile: &str, number: u64) {
        let event = Event {
            id: number.to_string(),
            ..Event::new("pre_tool_call", profile)
        };
        let event = (&event).into();
        let durable = self.control.deployment().durable_queues(&event);
        let accepted = self.control.dispatcher.publish_now(event, durable, true);
        accepted.unwrap().await.unwrap();
    }

    /// Starts the plugin with this token. While the switch that is returned is `true`, the plugin
    /// still reads, but answers nothing.
    pub(super) fn start_plugin(&self, number: usize) -> watch::Sender<bool> {
        let is_frozen = watch::Sender::new(false);
        let plugin = Plugin {
            number,
            lifecycle: Arc::clone(&self.control.lifecycle),
            heard: Arc::clone(&self.heard),
            is_frozen: is_frozen.clone(),
        };
        tokio::spawn(async move {
            loop {
                plugin.serve_one_stream().await;
                sleep(Duration::from_millis(200)).await;
            }
        });
        is_frozen
    }

    /// Returns what the plugins have read about `profile`, other than its settings.
    pub(super) fn delivered(&self, profile: &str) -> Vec<Read> {
        let mut heard = self.heard.lock().clone();
        heard.retain(|heard| heard.profile == profile && heard.read != Read::Welcome);
        heard.into_iter().map(|heard| heard.read).collect()
    }
}

fn dropped_log_lines() -> tracing_appender::non_blocking::ErrorCounter {
    let (log, _worker) = tracing_appender::non_blocking(std::io::sink());
    log.error_counter()
}

struct Plugin {
    number: usize,
    lifecycle: Arc<Lifecycle>,
    heard: Arc<Mutex<Vec<Heard>>>,
    is_frozen: watch::Sender<bool>,
}

impl Plugin {
    async fn serve_one_stream(&self) {
        let digest = TokenDigest::of(&token(self.number));
        let Some(sidecar) = self.lifecycle.tokens.holder(digest) else {
            return;
        };
        let (inbound, mut outbound) = sidecar.attach(&Hello {
            max_in_flight: 3,
            features: vec![wire::GAP_REPLIES.into()],
            ..Hello::default()
        });
        let mut is_frozen = self.is_frozen.subscribe();
        let mut unanswered = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = is_frozen.changed() => {}
                frame = outbound.next() => match frame {
                    Some(frame) => unanswered.extend(self.read(frame)),
                    None => return,
                },
            }
            if *is_frozen.borrow() {
                continue;
            }
            for delivery_id in unanswered.drain(..) {
                let reply = Reply {
                    delivery_id,
                    outcome: Outcome::Allow.into(),
                    ..Reply::default()
                };
                let frame = Some(plugin_frame::Frame::Reply(reply));
                inbound.handle(PluginFrame { frame });
            }
        }
    }

    /// Notes a frame, and returns the id of the delivery that is to be answered.
    fn read(&self, frame: Frame) -> Option<u64> {
        let note = |profile: String, read| {
            let token = self.number;
            self.heard.lock().push(Heard {
                token,
                profile,
                read,
            });
        };
        match frame {
            Frame::Welcome(welcome) => {
                for profile in welcome.profiles.into_keys() {
                    note(profile, Read::Welcome);
                }
                None
            }
            Frame::Delivery(delivery) => {
                let event = Event::decode(delivery.event).unwrap();
                if delivery.call.is_none() {
                    note(event.profile, Read::Event(event.id.parse().unwrap()));
                }
                Some(delivery.id)
            }
            Frame::Gap(gap) => {
                note(gap.profile, Read::Gap);
                Some(gap.delivery_id)
            }
            Frame::Cancel(_) | Frame::Drain(_) => None,
        }
    }
}
