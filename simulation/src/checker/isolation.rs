//! P5: a profile's events and settings reach only that profile's plugins.

use super::run::Run;
use crate::{
    history::{Fact, Serves},
    roles::{AUDIT, GUARD, MOVING, NOISY, REWRITE, STEADY},
};

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    for entry in run.history {
        let Fact::Given {
            plugin,
            serves,
            profile,
            settings_of,
            id,
        } = &entry.fact
        else {
            continue;
        };
        // The broker makes some events itself.
        let fired = run.index.get(id.as_str()).map(|&index| &run.events[index]);
        let since = fired.map(|event| event.at).unwrap_or_default();
        let configurations = || run.configurations(since..entry.at).into_iter();

        let is_listed = match (plugin.as_str(), profile.as_str()) {
            (STEADY, _) | (GUARD | AUDIT | REWRITE, NOISY) | (AUDIT, MOVING) => true,
            (GUARD, MOVING) => configurations().any(|config| config.is_guarded),
            _ => false,
        };
        let is_served = match serves {
            Serves::AllProfiles => true,
            Serves::Profile(own) => own == profile,
            Serves::Token(token) if profile == NOISY => *token == 0,
            Serves::Token(token) => configurations().any(|config| config.token == Some(*token)),
        };
        let is_own = fired.is_none_or(|event| event.name.profile == *profile);
        if !(is_listed && is_served && is_own && settings_of == profile) {
            breaches.push(format!(
                "P5: {plugin} for {serves:?} has got {id} of {profile}, with the settings of \
                 {settings_of}"
            ));
        }
    }
}
