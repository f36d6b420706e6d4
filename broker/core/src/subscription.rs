//! A subscription: one plugin's role on one hook, and how much of each event the plugin may see.

use std::{sync::Arc, time::Duration};

use hookwire_proto::{
    CLOSING_HOOKS,
    catalogue::{Catalogue, Hook, Transform},
    v1::{Ends, FieldSelection, Interest},
};

use crate::redactors::Redactors;

/// One plugin's role on one hook.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// The name of the hook, or `"*"`.
    pub hook: String,
    /// What the plugin may do on the hook.
    pub roles: Roles,
    /// How long the plugin may take over one call.
    pub deadline: Duration,
    /// The plugin's name, tools, fields and failure policy, as they are configured.
    /// [`Self::interest_in`] gives the fields that the plugin really gets.
    pub interest: Interest,
    /// How much of an event's content the plugin may see.
    pub capture: Capture,
    /// Which values the plugin also gets as they were before a transform replaced them.
    pub originals: Originals,
    /// Whether the subscription follows from the plugin's own `role` key. Such a subscription holds
    /// only if the plugin's code registers the hook.
    pub is_implied: bool,
    /// Whether the plugin is asked only after the host has gone on, and its answer only recorded.
    pub is_shadow: bool,
    /// Whether the plugin is called, and waited for, even once another has blocked the event.
    pub after_block: bool,
}

impl Subscription {
    /// The name of the plugin.
    pub fn plugin(&self) -> &str {
        &self.interest.plugin
    }

    /// Whether the host waits for the plugin's answer.
    pub fn is_awaited(&self) -> bool {
        self.roles.decides() && !self.is_shadow
    }

    /// Whether the plugin gets any observed events. A plugin that tracks a closing hook does, since
    /// nobody waits for the closing events that the broker makes.
    pub fn is_observer(&self) -> bool {
        self.roles.observe || (self.roles.track && CLOSING_HOOKS.contains(&self.hook.as_str()))
    }

    /// Whether the host goes on without the plugin's verdict or transform when the plugin fails.
    pub fn fails_open(&self) -> bool {
        self.roles.has_powers() && !self.interest.fail_closed && !self.is_shadow
    }

    /// Returns the plugin's interest in one of the hooks that the subscription covers.
    pub fn interest_in(&self, hook: &Hook, catalogue: &Catalogue) -> Interest {
        let mut interest = self.interest.clone();
        if matches!(self.capture, Capture::Metadata) {
            interest.fields = Some(self.metadata_fields(hook, catalogue));
        }
        // A plugin cannot judge or rewrite a value that it sees only in part (promise P4).
        if self.roles.has_powers()
            && !hook.field.is_empty()
            && let Some(selection) = &mut interest.fields
        {
            selection.fields.insert(hook.field.clone(), Ends::WHOLE);
        }
        let selection = interest.fields.as_ref();
        interest.originals = self.roles.observe
            && self.originals.includes(hook)
            && selection.is_none_or(|it| it.fields.get(&hook.field) == Some(&Ends::WHOLE));
        interest
    }

    /// Returns the fields that the plugin asked for and that carry no content.
    fn metadata_fields(&self, hook: &Hook, catalogue: &Catalogue) -> FieldSelection {
        let requested = self.interest.fields.as_ref();
        let mut selection = FieldSelection::default();
        for name in catalogue.common_metadata.iter().chain(&hook.metadata) {
            if requested.is_none_or(|requested| requested.fields.contains_key(name)) {
                selection.fields.insert(name.clone(), Ends::WHOLE);
            }
        }
        selection
    }
}

/// Which replaced values an observer gets. A transform may have taken a secret out of one.
#[derive(Clone, Copy, Debug, Default)]
pub enum Originals {
    /// None of them.
    #[default]
    None,
    /// The arguments of a call. Texts, such as a tool's output, are what transforms usually scrub.
    Arguments,
    /// Arguments and texts.
    All,
}

impl Originals {
    fn includes(self, hook: &Hook) -> bool {
        match self {
            Self::None => false,
            Self::Arguments => hook.transform == Some(Transform::Object),
            Self::All => hook.replaces_value(),
        }
    }
}

/// How much of an event's content a plugin may see.
#[derive(Clone, Debug, Default)]
pub enum Capture {
    /// All of the content.
    #[default]
    Full,
    /// The content, with secrets masked.
    Redacted(Arc<Redactors>),
    /// Only the fields that carry no content, such as names, counts and durations.
    Metadata,
}

/// What a plugin may do on a hook. A subscription may have several roles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    /// The plugin may replace the hook's value, or add context to it.
    pub transform: bool,
    /// The plugin may block the call, or have the host ask a human.
    pub veto: bool,
    /// The host waits for the plugin, which can change nothing. A guard keeps its state this way.
    pub track: bool,
    /// The plugin is sent the event, and nobody waits for it.
    pub observe: bool,
}

impl Roles {
    /// The name of each role, in the order in which they are shown.
    pub const NAMES: [&str; 4] = ["transform", "veto", "track", "observe"];

    /// Whether the plugin gets calls.
    pub fn decides(self) -> bool {
        self.has_powers() || self.track
    }

    /// Whether the plugin's answer can change what the host does.
    pub fn has_powers(self) -> bool {
        self.transform || self.veto
    }

    /// Returns the names of the roles that are held.
    pub fn names(self) -> Vec<String> {
        let held = [self.transform, self.veto, self.track, self.observe];
        let mut names = Vec::new();
        for (name, is_held) in Self::NAMES.into_iter().zip(held) {
            if is_held {
                names.push(name.to_owned());
            }
        }
        names
    }
}
