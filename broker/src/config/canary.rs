//! `canaries`: events whose verdicts a new configuration must get right before it is put in force.

use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Verdict},
};

use super::{
    Filling,
    reader::{Reader, get},
    yaml::Node,
};
use crate::hermes::Hermes;

pub(crate) struct Canary {
    pub(crate) event: Event,
    pub(crate) expected: Verdict,
}

impl Canary {
    pub(super) fn read(
        reader: &Reader,
        node: &Node,
        catalogue: &Catalogue,
        hermes: &Hermes,
    ) -> Option<Self> {
        let keys = reader.record(node, &["hook", "profile", "payload", "expect"]);
        let [Some(hook), Some(profile), Some(expect)] =
            ["hook", "profile", "expect"].map(|key| keys.get(key))
        else {
            return reader.mistake(
                node,
                "write `{hook: pre_tool_call, profile: NAME, payload: {…}, expect: block}`",
            );
        };
        let hooks = catalogue.hooks.keys().map(String::as_str);
        let hook = reader
            .text(hook.value)
            .filter(|name| reader.known(hook.value, "hook", name, hooks));
        let profile = reader
            .text(profile.value)
            .filter(|name| reader.valid_name(profile.value, "profile", name));
        let verdicts = [
            ("allow", Verdict::Allow),
            ("ask", Verdict::Ask),
            ("block", Verdict::Block),
        ];
        let (expected, mut event) = (
            reader.choice(expect.value, "verdict", &verdicts)?,
            Event::new(hook?, profile?),
        );

        let filling = Filling {
            profile: &event.profile,
            profile_home: &hermes.profile_home(&event.profile),
        };
        let fields = get(&keys, "payload", |node| Some(reader.map(node)))
            .unwrap_or_default()
            .into_iter();
        let fields = fields.map(|(name, it)| {
            (
                name.to_owned(),
                filling.json(&reader.json(it.value)).to_string().into(),
            )
        });
        event.payload = fields.collect();
        event.take_own_ids();
        Some(Self { event, expected })
    }
}
