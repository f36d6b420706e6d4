//! The events that the broker makes about plugins: one is down, works again, has missed events, or
//! is bypassed. Observers get them by the ordinary path, in the plugin's own profile (promise P5).

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use hookwire_proto::{
    COMMAND_LABEL,
    v1::{BypassRequest, Event, PluginStatus, Source},
};
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::sleep};

use super::Control;
use crate::{clock, deployment::Deployment};

const DOWN: &str = "on_plugin_down";
const UP: &str = "on_plugin_up";
const GAP: &str = "on_plugin_gap";
const BYPASS: &str = "on_plugin_bypass";

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A plugin is down, or up again, once it has been seen so this many times in a row. One that
/// crashes and is back at once thus makes no notice.
const LOOKS_TO_CHANGE: u32 = 3;
/// A queue that overflows does so with each event, and gets one notice in this many looks.
const LOOKS_BETWEEN_GAPS: u32 = 30;

/// What has been said of each plugin, by its profile and its name.
type Watches = HashMap<(String, String), Watch>;

#[derive(Default)]
struct Watch {
    is_down: bool,
    /// How many looks in a row have found the opposite.
    contrary_looks: u32,
    dropped: u64,
    uncounted_gaps: u64,
    looks_until_gap: u32,
}

impl Watch {
    /// Takes one look's findings, and returns the hook and the payload of each notice that is due.
    fn handle_look(
        &mut self,
        status: &PluginStatus,
        is_tripped: bool,
    ) -> Vec<(&'static str, Value)> {
        let mut notices = Vec::new();
        let is_restarting = status.state == "starting" && status.restarts > 0;
        let seems_down = status.state == "down" || is_restarting || is_tripped;
        self.contrary_looks = if seems_down == self.is_down {
            0
        } else {
            self.contrary_looks + 1
        };
        if self.contrary_looks == LOOKS_TO_CHANGE {
            (self.is_down, self.contrary_looks) = (seems_down, 0);
            let detail = match status.detail.as_str() {
                "" if is_tripped => "it has stopped answering",
                detail => detail,
            };
            notices.push(match seems_down {
                true => (DOWN, json!({ "detail": detail })),
                false => (UP, json!({})),
            });
        }

        // A sidecar that a reload has replaced counts from zero again.
        self.dropped = self.dropped.min(status.dropped);
        self.uncounted_gaps = self.uncounted_gaps.min(status.uncounted_gaps);
        self.looks_until_gap = self.looks_until_gap.saturating_sub(1);
        let dropped = status.dropped - self.dropped;
        let uncounted_gaps = status.uncounted_gaps - self.uncounted_gaps;
        if (dropped > 0 || uncounted_gaps > 0) && self.looks_until_gap == 0 {
            notices.push((
                GAP,
                json!({"dropped": dropped, "uncounted_gaps": uncounted_gaps}),
            ));
            (self.dropped, self.uncounted_gaps) = (status.dropped, status.uncounted_gaps);
            self.looks_until_gap = LOOKS_BETWEEN_GAPS;
        }
        notices
    }
}

impl Control {
    /// Publishes a notice when a plugin's state changes. This returns only with an error.
    pub(crate) async fn watch_plugins(self: Arc<Self>) -> Result<()> {
        let mut watches = Watches::new();
        let mut deployments = self.in_force.subscribe();
        loop {
            // Most configurations have no taker for these, and then nothing is to wake the broker.
            if !has_taker(&deployments.borrow_and_update()) {
                watches.clear();
                deployments.changed().await?;
                continue;
            }
            sleep(LOOK_EVERY).await;
            let deployment = self.deployment();
            let notices;
            (watches, notices) = spawn_blocking(move || look(&deployment, watches)).await?;
            // Every plugin goes down as the broker stops.
            if !self.stopping.is_cancelled() {
                // A notice for which there is no room becomes a gap.
                join_all(notices.into_iter().map(|notice| self.publish_own(notice))).await;
            }
        }
    }

    /// Publishes the notice that a bypass has begun or been ended.
    pub(crate) async fn announce_bypass(&self, bypass: &BypassRequest) {
        if self.deployment().config.named_hooks.contains(BYPASS) {
            let payload = json!({"seconds": bypass.seconds, "reason": bypass.reason});
            self.publish_own(notice(BYPASS, &bypass.profile, &bypass.plugin, payload))
                .await;
        }
    }
}

fn has_taker(deployment: &Deployment) -> bool {
    let is_named = |hook| deployment.config.named_hooks.contains(hook);
    [DOWN, UP, GAP].into_iter().any(is_named)
}

/// Looks at each plugin, and returns the new watches and the notices. This may block.
fn look(deployment: &Deployment, mut earlier: Watches) -> (Watches, Vec<Event>) {
    let mut watches = Watches::new();
    let mut notices = Vec::new();
    for profile in deployment.profiles() {
        let name = profile.name();
        let is_wanted = |hook| profile.routes(hook, "").next().is_some();
        if ![DOWN, UP, GAP].into_iter().any(is_wanted) {
            continue;
        }
        for member in &profile.members {
            let plugin = member.plugin();
            let key = (name.to_owned(), plugin.name.clone());
            let mut watch = earlier.remove(&key).unwrap_or_default();
            let status = member.sidecar().status(member.slot(), name, plugin.lanes());
            for (hook, payload) in watch.handle_look(&status, member.is_tripped()) {
                if is_wanted(hook) {
                    notices.push(notice(hook, name, &plugin.name, payload));
                }
            }
            watches.insert(key, watch);
        }
    }
    (watches, notices)
}

fn notice(hook: &str, profile: &str, plugin: &str, mut payload: Value) -> Event {
    payload["plugin"] = plugin.into();
    let fields = payload.as_object().into_iter().flatten();
    let mut event = Event {
        payload: fields
            .map(|(name, value)| (name.clone(), value.to_string().into()))
            .collect(),
        // The label keeps the notice from passing for a sign of life from the profile's host.
        source: Some(Source {
            labels: [(COMMAND_LABEL.to_owned(), "serve".to_owned())].into(),
            ..Source::default()
        }),
        ..Event::new(hook, profile)
    };
    clock::stamp(&mut event);
    event
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the looks that gave a notice. Each character is a look: `d` finds the plugin down,
    /// and `g` finds one more event dropped.
    fn notices(looks: &str) -> Vec<(usize, &'static str, Value)> {
        let mut watch = Watch::default();
        let mut status = PluginStatus::default();
        let mut found = Vec::new();
        for (index, look) in looks.chars().enumerate() {
            status.state = if look == 'd' { "down" } else { "ready" }.to_owned();
            status.dropped += u64::from(look == 'g');
            let due = watch.handle_look(&status, false).into_iter();
            found.extend(due.map(|(hook, payload)| (index, hook, payload["dropped"].clone())));
        }
        found
    }

    #[test]
    fn only_a_lasting_change_makes_a_notice() {
        let wanted = [(6, DOWN, Value::Null), (13, UP, Value::Null)];
        assert_eq!(notices(".dd.dddd..d......"), wanted);
    }

    #[test]
    fn every_dropped_event_is_in_one_notice() {
        let looks = "g".repeat(5) + &".".repeat(70);
        assert_eq!(notices(&looks), [(0, GAP, json!(1)), (30, GAP, json!(4))]);
    }
}
