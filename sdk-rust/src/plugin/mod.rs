//! The plugin side: a plugin's handlers, and what runs them.
//!
//! This file holds the handlers, and picks the one for each event. `serve.rs` starts a plugin,
//! which then either dials its broker (`dial.rs`) or is dialled (`listen.rs`). Either way,
//! `lane.rs` serves each stream, and leaves the observed events to `observer.rs`. An error or a
//! panic in the handler of an event fails only that event. `provide.rs` adds tools, commands and
//! skills, and `host.rs` makes callbacks.

mod acknowledgements;
mod answer;
mod backlog;
mod dial;
mod error;
mod event;
mod harness;
mod held;
mod hold;
mod host;
mod inbound;
mod item;
mod lane;
mod leave;
mod listen;
mod log;
mod observer;
mod outbound;
mod provide;
mod recent;
mod repeats;
mod retry;
mod retry_order;
mod runtime;
mod serve;
mod settlement;

use std::{
    collections::HashMap,
    future::ready,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use foldhash::fast::FixedState;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use hookwire_proto::v1::{InvocationKind, Provisions, Registration};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
pub use answer::Answer;
pub use error::ServeError;
pub use event::{Event, Gap, Profile};
pub use harness::Harness;
pub use hold::Hold;
pub use host::Host;
pub use retry::Retry;

type Handler<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Result<Out>> + Send + Sync>;

type ProfileHandler = Arc<dyn Fn(&Arc<Profile>) + Send + Sync>;

/// A plugin: handlers by hook. The broker's configuration says which of them are called, and with
/// what powers.
///
/// Calls run concurrently, and a handler is dropped when its call is cancelled. Observed events run
/// one at a time, in order, on another thread, and a repeat is not shown twice. A handler that
/// returns an error or panics fails that one event, unless an observer's error is a [`Retry`].
/// Deciding handlers share a thread, so move long blocking work to `tokio::task::spawn_blocking`.
#[derive(Clone, Default)]
#[must_use]
pub struct Plugin {
    deciders: HashMap<String, Handler<Event, Answer>, FixedState>,
    observers: HashMap<String, Handler<Event, ()>, FixedState>,
    on_gap: Option<Handler<Gap, ()>>,
    on_profile: Option<ProfileHandler>,
    on_profile_removed: Option<ProfileHandler>,
    on_drain: Option<Handler<(), ()>>,
    max_concurrent_calls: Option<u32>,
    observes_profiles_concurrently: bool,
    registration: Option<Registration>,
    provisions: Option<Provisions>,
    invokers: HashMap<(InvocationKind, String), Handler<Event, Answer>, FixedState>,
    caller: host::Caller,
    /// Cancelled once a broker has said that it knows the lane for invocations.
    has_invoking_broker: CancellationToken,
    /// Cancelled once the plugin is to have its streams drained, and to open no others.
    leaving: CancellationToken,
}

impl Plugin {
    /// A plugin with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers calls on `hook`: vetoes, transforms and tracking. `"*"` takes the hooks that have no
    /// handler of their own. A call that finds no handler fails, so that a guard cannot vanish
    /// through a misspelt name.
    pub fn decide<F>(
        mut self,
        hook: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        self.deciders
            .insert(hook.to_owned(), boxed_handler(handler));
        self
    }

    /// Sees observed events of `hook`, each acknowledged when the handler returns. `"*"` takes all
    /// other hooks. To get an event again later, return a [`Retry`] as the error.
    pub fn observe<F>(
        mut self,
        hook: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.observers
            .insert(hook.to_owned(), boxed_handler(handler));
        self
    }

    /// Sets the handler for gaps, which stand in the place of observed events that are missing. By
    /// default a gap is logged. The handler may ask for a [`Retry`].
    pub fn on_gap<F>(mut self, handler: impl Fn(Gap) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.on_gap = Some(boxed_handler(handler));
        self
    }

    /// Sets a handler that gets each profile before the profile's first event, so that bad settings
    /// can be reported at once. The handler may get a profile again, on another lane or after a
    /// reconnect.
    pub fn on_profile(mut self, handler: impl Fn(&Arc<Profile>) + Send + Sync + 'static) -> Self {
        self.on_profile = Some(Arc::new(handler));
        self
    }

    /// Sets a handler that gets each profile that the broker has taken away from this process, so
    /// that what the plugin keeps for the profile can be freed. Each lane calls the handler.
    ///
    /// A reconnect removes no profile, because a new broker names an unlisted profile only at that
    /// profile's next event.
    pub fn on_profile_removed(
        mut self,
        handler: impl Fn(&Arc<Profile>) + Send + Sync + 'static,
    ) -> Self {
        self.on_profile_removed = Some(Arc::new(handler));
        self
    }

    /// Sets a handler that runs after the last observed event, when the broker is stopping. An
    /// event that is still [held](Event::hold) when the handler returns stays unacknowledged.
    pub fn on_drain<F>(mut self, handler: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.on_drain = Some(boxed_handler(move |()| handler()));
        self
    }

    /// How many calls may run at once; 1024 by default. The rest wait in the broker, within their
    /// deadlines.
    pub fn max_concurrent_calls(mut self, calls: u32) -> Self {
        self.max_concurrent_calls = Some(calls);
        self
    }

    /// Lets the observed events of different profiles run concurrently, so that a handler that
    /// waits holds up only its own profile. Each profile's events still run one at a time, in
    /// order.
    pub fn observe_profiles_concurrently(mut self) -> Self {
        self.observes_profiles_concurrently = true;
        self
    }

    /// Tells the broker which hooks are registered. This is for a plugin that runs other people's
    /// code, whose hooks are known only once that code is loaded.
    pub fn registration(mut self, registration: Registration) -> Self {
        self.registration = Some(registration);
        self
    }

    fn handle_profile(&self, profile: &Arc<Profile>) {
        if let Some(handler) = &self.on_profile {
            handler(profile);
        }
    }

    fn handle_profile_removed(&self, profile: &Arc<Profile>) {
        if let Some(handler) = &self.on_profile_removed {
            handler(profile);
        }
    }

    fn handle_call(&self, event: Event) -> BoxFuture<'static, Result<Answer>> {
        if let Some(invocation) = event.call().and_then(|call| call.invocation.clone()) {
            return self.handle_invocation(*invocation, event);
        }
        let hook = event.encoded.hook();
        match self.deciders.get(hook).or_else(|| self.deciders.get("*")) {
            Some(handler) => handler(event),
            None => ready(Err(
                format!("it has no handler that decides `{hook}`").into()
            ))
            .boxed(),
        }
    }

    fn handle_observed(&self, event: Event) -> BoxFuture<'static, Result<()>> {
        let (hook, is_synthetic) = (event.encoded.hook(), event.encoded.is_synthetic());
        // A plugin that tracks a closing hook gets the synthetic closes as observed events.
        let tracker_of = |hook| self.deciders.get(hook).filter(|_| is_synthetic);
        let mut handlers = (self.observers.get(hook), tracker_of(hook));
        if let (None, None) = handlers {
            handlers = (self.observers.get("*"), tracker_of("*"));
        }
        match handlers {
            (Some(observer), _) => observer(event),
            // Nobody waits for a synthetic event, so the answer is not used.
            (None, Some(tracker)) => tracker(event).map_ok(drop).boxed(),
            (None, None) => ready(Ok(())).boxed(),
        }
    }

    async fn handle_drain(&self) -> Result<()> {
        match &self.on_drain {
            Some(handler) => handler(()).await,
            None => Ok(()),
        }
    }

    fn handle_gap(&self, gap: Gap) -> BoxFuture<'static, Result<()>> {
        if let Some(handler) = &self.on_gap {
            return handler(gap);
        }
        let count = match gap.count {
            Some(count) => count.to_string(),
            None => "an unknown number of".to_owned(),
        };
        log::log!(
            "missed {count} events of profile {}: {}",
            gap.profile,
            gap.reason
        );
        ready(Ok(())).boxed()
    }
}

/// Boxes a handler, and turns its panics into errors.
fn boxed_handler<In, Out, F>(handler: impl Fn(In) -> F + Send + Sync + 'static) -> Handler<In, Out>
where
    Out: Send + 'static,
    F: Future<Output = Result<Out>> + Send + 'static,
{
    let panicked = |_| Err("its handler panicked".into());
    Arc::new(move |input| {
        // A handler may also panic before it has returned its future.
        match catch_unwind(AssertUnwindSafe(|| handler(input))) {
            Ok(running) => AssertUnwindSafe(running)
                .catch_unwind()
                .unwrap_or_else(panicked)
                .boxed(),
            Err(panic) => ready(panicked(panic)).boxed(),
        }
    })
}
