//! The way from one hook to one subscription, and how much of an event may pass along it.
//!
//! A gateway sends every field that any plugin wants. The route cuts an event down to what its own
//! plugin may see.

use std::sync::Arc;

use bytes::Bytes;
use hookwire_proto::{
    canonical::EncodedEvent,
    catalogue::Catalogue,
    v1::{Event, FieldSelection},
};
use hookwire_redaction::Redactor;
use prost::Message;

use crate::{
    plugin::Plugin,
    subscription::{Capture, Subscription},
};

/// The way from one hook to one subscription.
#[derive(Clone)]
pub struct Route {
    plugin: Arc<Plugin>,
    /// The index of the plugin among its profile's members.
    pub member: usize,
    /// The index of the subscription among the plugin's.
    pub subscription_index: usize,
    /// The fields that the plugin gets on this hook. `None` stands for all of them.
    fields: Option<FieldSelection>,
    /// Whether the plugin gets the values that transforms have replaced.
    has_originals: bool,
}

/// An event as one plugin may see it.
pub enum View {
    /// The encoded event.
    Ready(Bytes),
    /// The event has yet to be redacted. That may take long, so the caller picks the thread.
    Unredacted(Box<Redaction>),
}

/// The work of masking the secrets in one event.
pub struct Redaction {
    event: Event,
    redactor: Arc<Redactor>,
    unmasked_field: Option<String>,
}

impl Route {
    /// Returns the route from `hook` to `plugin`, if the plugin subscribes to that hook.
    pub fn to(
        plugin: &Arc<Plugin>,
        member: usize,
        hook: &str,
        catalogue: &Catalogue,
    ) -> Option<Self> {
        let subscription_index = plugin.subscription(hook, catalogue)?;
        let subscription = &plugin.subscriptions[subscription_index];
        let interest = subscription.interest_in(catalogue.hooks.get(hook)?, catalogue);
        Some(Self {
            plugin: Arc::clone(plugin),
            member,
            subscription_index,
            fields: interest.fields,
            has_originals: interest.originals,
        })
    }

    /// The subscription that the route leads to.
    pub fn subscription(&self) -> &Subscription {
        &self.plugin.subscriptions[self.subscription_index]
    }

    /// Whether `event` passes unchanged. All such routes share the event's bytes.
    pub fn passes_whole(&self, event: &EncodedEvent) -> bool {
        let original = event.decision().and_then(|it| it.original.as_ref());
        self.fields.is_none()
            && matches!(self.subscription().capture, Capture::Full)
            && (self.has_originals || original.is_none())
    }

    /// Returns an observed event as the plugin may see it. This includes any redaction, which
    /// calls `pause` between the strings of a long field.
    pub fn observed_view(&self, event: &EncodedEvent, pause: &dyn Fn()) -> Bytes {
        match self.view(event, None) {
            View::Ready(encoded) => encoded,
            View::Unredacted(redaction) => redaction.run_in_steps(pause),
        }
    }

    /// Returns a call's event as the plugin may see it. `field` is the hook's value, which is never
    /// masked for a plugin that judges or rewrites it (promise P4).
    pub fn call_view(&self, event: &EncodedEvent, field: &str) -> View {
        let has_powers = self.subscription().roles.has_powers();
        self.view(event, has_powers.then_some(field))
    }

    fn view(&self, event: &EncodedEvent, unmasked_field: Option<&str>) -> View {
        if self.passes_whole(event) {
            return View::Ready(event.bytes().clone());
        }
        let mut event = event.decode();
        if let Some(fields) = &self.fields {
            event.payload = fields.apply(&event.payload);
        }
        if let Some(decision) = event.decision.as_mut().filter(|_| !self.has_originals) {
            decision.original = None;
        }

        match &self.subscription().capture {
            Capture::Full => {}
            Capture::Metadata => {
                // What a guard has said may quote the content.
                if let Some(decision) = &mut event.decision {
                    decision.message.clear();
                    decision.context = None;
                    decision.context_pieces.clear();
                    decision.value = None;
                }
            }
            Capture::Redacted(redactors) => {
                return View::Unredacted(Box::new(Redaction {
                    redactor: redactors.of(&event.profile),
                    event,
                    unmasked_field: unmasked_field.map(str::to_owned),
                }));
            }
        }
        View::Ready(event.encode_to_vec().into())
    }
}

impl Redaction {
    /// Masks the secrets, and returns the encoded event.
    pub fn run(self) -> Bytes {
        self.run_in_steps(&|| {})
    }

    fn run_in_steps(mut self, pause: &dyn Fn()) -> Bytes {
        for (name, text) in &mut self.event.payload {
            if self.unmasked_field.as_ref() != Some(name)
                && let Some(masked) = self.redactor.field_in_steps(name, text, pause)
            {
                *text = masked.into();
            }
        }
        if let Some(decision) = &mut self.event.decision {
            // The payload has the same value, masked.
            decision.value = None;
            if let Some(original) = &mut decision.original
                && let Some(masked) = self.redactor.field_in_steps("original", original, pause)
            {
                *original = masked.into();
            }
            mask(&self.redactor, &mut decision.message);
            if let Some(context) = &mut decision.context {
                mask(&self.redactor, context);
                decision.context_pieces.clear();
            }
        }
        self.event.encode_to_vec().into()
    }
}

fn mask(redactor: &Redactor, text: &mut String) {
    if let Some(masked) = redactor.text(text) {
        *text = masked;
    }
}
