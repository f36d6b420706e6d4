//! The section `canaries`: events whose verdicts a new configuration must get right before it is
//! put in force. This module only reads them; the server runs them.

use std::path::Path;

use hookwire_core::template::Placeholders;
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Verdict},
};

use crate::{
    host::HostConfig,
    reader::{Map, Reader},
    yaml::Node,
};

const KEYS: [&str; 4] = ["hook", "profile", "payload", "expect"];
const VERDICTS: [(&str, Verdict); 3] = [
    ("allow", Verdict::Allow),
    ("ask", Verdict::Ask),
    ("block", Verdict::Block),
];

/// An event, and the verdict that it must get.
pub struct Canary {
    /// The event to decide.
    pub event: Event,
    /// The right verdict.
    pub expected: Verdict,
}

/// Reads `canaries`.
pub(crate) fn read_all(
    reader: &Reader,
    top: &Map,
    catalogue: &Catalogue,
    host: &dyn HostConfig,
    host_home: &Path,
) -> Vec<Canary> {
    let mut canaries = Vec::new();
    for node in reader.list_at(top, "canaries") {
        let keys = reader.record(node, &KEYS);
        let Some(mut canary) = read_without_payload(reader, node, &keys, catalogue) else {
            continue;
        };

        let event = &mut canary.event;
        let profile_home = host.profile_home(host_home, &event.profile);
        let placeholders = Placeholders::new(&event.profile, &profile_home);
        for (name, entry) in reader.map_at(&keys, "payload") {
            let value = placeholders.json(&reader.json(entry.value));
            event
                .payload
                .insert(name.to_owned(), value.to_string().into());
        }
        event.take_own_ids();
        canaries.push(canary);
    }
    canaries
}

fn read_without_payload(
    reader: &Reader,
    at: &Node,
    keys: &Map,
    catalogue: &Catalogue,
) -> Option<Canary> {
    let (Some(hook), Some(profile), Some(expect)) =
        (keys.get("hook"), keys.get("profile"), keys.get("expect"))
    else {
        return reader.mistake(
            at,
            "write `{hook: pre_tool_call, profile: NAME, payload: {…}, expect: block}`",
        );
    };

    // All three are read before the first `?`, so that each of their mistakes is reported.
    let hook_names = catalogue.hooks.keys().map(String::as_str);
    let hook = reader
        .text(hook.value)
        .filter(|name| reader.check_known(hook.value, "hook", name, hook_names));
    let profile = reader
        .text(profile.value)
        .filter(|name| reader.check_name(profile.value, "profile", name));
    let expected = reader.choice(expect.value, "verdict", &VERDICTS);

    Some(Canary {
        event: Event::new(hook?, profile?),
        expected: expected?,
    })
}
