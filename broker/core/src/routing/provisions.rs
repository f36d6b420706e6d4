//! Which of the tools, commands and skills that a profile's plugins declare reach its hosts.
//!
//! A provision needs a grant, a usable name and a name of its own. Whatever is left out is listed
//! with the reason, for `check` and `status` (promise P10).

use std::collections::HashMap;

use hookwire_proto::{
    text::printable,
    v1::{Provider, Provisions},
    wire,
};
use prost::Message;
use serde_json::{Map, Value};

use crate::{plugin::Plugin, program::Program};

/// How much one plugin may provide.
const MAX_PLUGIN_BYTES: usize = 2 << 20;
/// How much all profiles' plugins may provide. The plan holds it all, and must fit in a frame.
pub(super) const MAX_PLAN_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 128;
/// How many of the provisions that are left out are listed.
const MAX_LISTED: usize = 100;

/// What has become of one plugin's provisions in one profile.
#[derive(Clone, Default)]
pub struct Provided {
    /// The plugin's entry in the plan, if it is granted anything.
    pub provider: Option<Provider>,
    /// The labels of the provisions whose kind is not granted.
    pub ungranted: Vec<String>,
    /// Why each granted provision that hosts do not get is left out.
    pub problems: Vec<String>,
}

/// The plugin that has each of one profile's provisions, by label.
#[derive(Default)]
pub(super) struct Owners(HashMap<String, String>);

impl Provided {
    /// Sorts out what `plugin` has declared, which is `None` until it has connected. Call this for
    /// a profile's plugins in their order, because the first to have a name keeps it.
    pub(super) fn of(plugin: &Plugin, declared: Option<&Provisions>, owners: &mut Owners) -> Self {
        let mut provided = Self::default();
        let provisions = declared.map(|declared| provided.select(plugin, declared, owners));
        if !plugin.grants.provides.is_empty() {
            provided.provider = Some(Provider {
                plugin: plugin.name.clone(),
                provisions,
                time_limit_ms: wire::millis(plugin.grants.time_limit),
            });
        }
        provided
    }

    /// Describes what the profile's hosts get.
    pub fn labels(&self) -> Vec<String> {
        self.provisions()
            .map(Provisions::labels)
            .unwrap_or_default()
    }

    /// Whether the hosts get any tool or command. A skill needs nothing of its plugin.
    pub fn has_anything_to_invoke(&self) -> bool {
        self.provisions().is_some_and(|all| {
            !(all.tools.is_empty() && all.commands.is_empty() && all.subcommands.is_empty())
        })
    }

    fn provisions(&self) -> Option<&Provisions> {
        self.provider.as_ref()?.provisions.as_ref()
    }

    /// Takes the provisions' size from `room`, or leaves them out if they do not fit.
    pub(super) fn take_room(&mut self, room: &mut usize) {
        let provider = self.provider.as_mut();
        let Some(provisions) = provider.and_then(|provider| provider.provisions.as_mut()) else {
            return;
        };
        if let Some(left) = room.checked_sub(provisions.encoded_len()) {
            *room = left;
            return;
        }
        *provisions = Provisions::default();
        let problem = "nothing that it provides is offered, as all plugins together have more than \
                       16 MiB; grant fewer skills";
        self.problems.push(problem.to_owned());
    }

    fn select(
        &mut self,
        plugin: &Plugin,
        declared: &Provisions,
        owners: &mut Owners,
    ) -> Provisions {
        let mut provisions = declared.clone();
        // Any other plugin could otherwise pass for one of the host's, or have it read any file.
        if !matches!(plugin.program, Program::Hosted(_)) {
            provisions.host_name.clone_from(&plugin.name);
            provisions.host_id.clone_from(&plugin.name);
            for skill in &mut provisions.skills {
                skill.path.clear();
            }
        }
        self.ungranted = take_ungranted(&mut provisions, &plugin.grants.provides).labels();
        self.ungranted.truncate(MAX_LISTED);
        if provisions.encoded_len() > MAX_PLUGIN_BYTES {
            let problem = "nothing that it provides is offered, as that is over 2 MiB; shorten it";
            self.problems.push(problem.to_owned());
            return Provisions::default();
        }

        provisions.tools.retain(|tool| {
            let is_object = serde_json::from_str::<Map<String, Value>>(&tool.schema).is_ok();
            if !is_object {
                let label = format!("tool {}", tool.name);
                self.leave_out(&label, "its schema is not a JSON object; fix the plugin");
            }
            is_object
        });
        provisions.retain(|label| {
            if !has_usable_name(label) {
                self.leave_out(label, "a name has 1 to 128 bytes and no space; rename it");
                return false;
            }
            if let Some(owner) = owners.0.get(label) {
                let why = format!("plugin `{owner}` has that name already; rename or remove one");
                self.leave_out(label, &why);
                return false;
            }
            owners.0.insert(label.to_owned(), plugin.name.clone());
            true
        });
        self.problems.truncate(MAX_LISTED);
        provisions
    }

    fn leave_out(&mut self, label: &str, why: &str) {
        let label = printable(&wire::cut(label.to_owned(), 2 * MAX_NAME_BYTES));
        self.problems
            .push(format!("its {label} is not offered: {why}"));
    }
}

/// Moves the kinds that are not among `granted` out of `provisions`.
fn take_ungranted(provisions: &mut Provisions, granted: &[&str]) -> Provisions {
    let mut ungranted = Provisions {
        host_name: provisions.host_name.clone(),
        ..Provisions::default()
    };
    if !granted.contains(&"tools") {
        ungranted.tools.append(&mut provisions.tools);
    }
    if !granted.contains(&"commands") {
        ungranted.commands.append(&mut provisions.commands);
        ungranted.subcommands.append(&mut provisions.subcommands);
    }
    if !granted.contains(&"skills") {
        ungranted.skills.append(&mut provisions.skills);
    }
    ungranted
}

fn has_usable_name(label: &str) -> bool {
    let name = match label.split_once(' ') {
        // A skill's label also has its plugin's name, which is the host's to judge.
        Some(("skill", name)) => name.rsplit(':').next().unwrap_or_default(),
        Some((_, name)) => name.trim_start_matches('/'),
        None => "",
    };
    let is_unusable = |character: char| character.is_whitespace() || character.is_control();
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(is_unusable)
}
