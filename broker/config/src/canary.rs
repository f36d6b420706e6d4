//! Events with the verdicts that they must get: the section `canaries`, which a configuration must
//! get right before it is put in force, and the cases of `hookwire test`. This module only reads
//! them; the server runs them.

use std::path::Path;

use hookwire_core::template::Placeholders;
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Verdict},
};
use serde_json::{Value, json};

use crate::{
    host::HostConfig,
    reader::{Map, Reader, optional},
    yaml::{self, Node},
};

const KEYS: [&str; 5] = ["hook", "profile", "payload", "command", "expect"];
const VERDICTS: [(&str, Verdict); 3] = [
    ("allow", Verdict::Allow),
    ("ask", Verdict::Ask),
    ("block", Verdict::Block),
];

/// An event, and the verdict that it must get.
#[derive(Clone)]
pub struct Canary {
    /// The event to decide.
    pub event: Event,
    /// The right verdict.
    pub expected: Verdict,
    node_number: usize,
}

impl Canary {
    /// Returns the line of `source`, the text that was read, on which this one begins.
    pub fn line_in(&self, source: &str) -> usize {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        yaml::locate(source, self.node_number).map_or(1, |location| location.line())
    }
}

/// Reads a list of canaries.
pub(crate) fn read_all(
    reader: &Reader,
    list: &[Node],
    catalogue: &Catalogue,
    host: &dyn HostConfig,
    host_home: &Path,
) -> Vec<Canary> {
    let mut canaries = Vec::new();
    for node in list {
        let keys = reader.record(node, &KEYS);
        let Some(mut canary) = read_without_payload(reader, node, &keys, catalogue) else {
            continue;
        };

        let event = &mut canary.event;
        let profile_home = host.profile_home(host_home, &event.profile);
        let placeholders = Placeholders::new(&event.profile, &profile_home);
        let mut payload = serde_json::Map::new();
        for (name, entry) in reader.map_at(&keys, "payload") {
            payload.insert(
                name.to_owned(),
                placeholders.json(&reader.json(entry.value)),
            );
        }
        // A command has shell variables of its own, so nothing in it is replaced.
        if let Some(command) = optional(&keys, "command", |node| reader.literal(node)) {
            payload.insert("tool_name".to_owned(), "terminal".into());
            match payload.get_mut("args") {
                Some(Value::Object(args)) => args.insert("command".to_owned(), command.into()),
                _ => payload.insert("args".to_owned(), json!({"command": command})),
            };
        }
        for (name, value) in payload {
            event.payload.insert(name, value.to_string().into());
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
    let names_event = keys.contains_key("hook") || keys.contains_key("command");
    let Some(expect) = keys.get("expect").filter(|_| names_event) else {
        return reader.mistake(
            at,
            "write `{command: git push -f, expect: block}`, or \
             `{hook: pre_tool_call, profile: NAME, payload: {…}, expect: block}`",
        );
    };

    // All three are read before the first `?`, so that each of their mistakes is reported.
    let hook_names = catalogue.hooks.keys().map(String::as_str);
    let hook = match keys.get("hook") {
        Some(hook) => reader
            .text(hook.value)
            .filter(|name| reader.check_known(hook.value, "hook", name, hook_names)),
        None => Some("pre_tool_call".to_owned()),
    };
    let profile = match keys.get("profile") {
        Some(profile) => reader
            .text(profile.value)
            .filter(|name| reader.check_name(profile.value, "profile", name)),
        None => Some("default".to_owned()),
    };
    let expected = reader.choice(expect.value, "verdict", &VERDICTS);

    Some(Canary {
        event: Event::new(hook?, profile?),
        expected: expected?,
        node_number: at.number,
    })
}
