//! The way from one hook to one subscriber, and how much of an event may pass along it.

use std::{ops::Deref, sync::Arc};

use bytes::Bytes;
use futures::future::{Either, ready};
use hookwire_plugins::Redactor;
use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    v1::{Event, FieldSelection},
};
use prost::Message;
use tokio::sync::Semaphore;

use super::Subscriber;
use crate::config::Capture;

/// How many calls are redacted at once. The rest wait within their deadlines, and cost nothing once those have passed.
static REDACTING: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub(crate) struct Route {
    subscriber: Arc<Subscriber>,
    /// The plugin's place among its profile's members.
    pub(crate) member: usize,
    fields: Option<FieldSelection>,
}

impl Deref for Route {
    type Target = Subscriber;

    fn deref(&self) -> &Subscriber {
        &self.subscriber
    }
}

impl Route {
    pub(crate) fn new(
        subscriber: Arc<Subscriber>,
        member: usize,
        hook: &Hook,
        catalogue: &Catalogue,
    ) -> Self {
        let fields = subscriber
            .subscription()
            .interest_in(hook, catalogue)
            .fields;
        Self {
            subscriber,
            member,
            fields,
        }
    }

    /// Whether events pass unchanged, so that one encoding serves all such routes.
    pub(crate) fn passes_all(&self) -> bool {
        self.fields.is_none() && matches!(self.subscription().capture, Capture::Full)
    }

    /// An observed event as the subscriber may see it. This may take long.
    pub(crate) fn view(&self, event: &Event) -> Bytes {
        match &self.subscription().capture {
            _ if self.passes_all() => event.encode_to_vec().into(),
            Capture::Redacted(redactor) => redact(self.narrow(event), redactor, None),
            Capture::Full | Capture::Metadata => self.narrow(event).encode_to_vec().into(),
        }
    }

    /// The same for a call, in which the field that the plugin judges is never masked. Masking runs on another thread.
    pub(crate) fn view_for_call(
        &self,
        event: &Event,
        field: &str,
    ) -> impl Future<Output = Option<Bytes>> + use<> {
        let Capture::Redacted(redactor) = &self.subscription().capture else {
            return Either::Left(ready(Some(self.view(event))));
        };
        let judged = self
            .subscription()
            .roles
            .has_powers()
            .then(|| field.to_owned());
        let (event, redactor) = (self.narrow(event), Arc::clone(redactor));
        Either::Right(async move {
            let turn = REDACTING.acquire().await.ok()?;
            let redacting = move || (redact(event, &redactor, judged.as_deref()), drop(turn)).0;
            tokio::task::spawn_blocking(redacting).await.ok()
        })
    }

    fn narrow(&self, event: &Event) -> Event {
        let mut narrow = event.clone();
        if let Some(fields) = &self.fields {
            narrow.payload = fields.apply(&event.payload);
        }
        // A guard's message may quote the call.
        if let (Capture::Metadata, Some(decision)) =
            (&self.subscription().capture, &mut narrow.decision)
        {
            (decision.message, decision.context, decision.value) = (String::new(), None, None);
        }
        narrow
    }
}

fn redact(mut event: Event, redactor: &Redactor, judged: Option<&str>) -> Bytes {
    for (name, text) in event
        .payload
        .iter_mut()
        .filter(|(name, _)| Some(name.as_str()) != judged)
    {
        if let Some(masked) = redactor.field(name, text) {
            *text = masked.into();
        }
    }
    if let Some(decision) = &mut event.decision {
        decision.value = None;
        for text in [&mut decision.message]
            .into_iter()
            .chain(&mut decision.context)
        {
            *text = redactor.text(text).unwrap_or_else(|| std::mem::take(text));
        }
    }
    event.encode_to_vec().into()
}
