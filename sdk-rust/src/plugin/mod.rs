//! The plugin side: handlers, and what runs them.

mod answer;
mod event;
mod harness;
mod hold;
mod lane;
mod listen;
mod repeats;
mod serve;

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};

use hookwire_proto::v1::Registration;

use crate::Result;
pub use answer::Answer;
pub use event::{Event, Gap, Profile};
pub use harness::Harness;
pub use hold::Hold;
pub use serve::ServeError;

type Handler<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Result<Out>> + Send + Sync>;

type Welcome = Arc<dyn Fn(&Arc<Profile>) + Send + Sync>;

/// A plugin: handlers by hook. The broker's configuration says which of them are called, and with what powers.
///
/// Calls run concurrently, and a handler is dropped when its call is cancelled. Observed events run one at a time, in
/// order, on another thread, and a repeat is not shown twice. A handler that returns an error or panics fails that one
/// event. Deciding handlers share a thread, so move long blocking work to `tokio::task::spawn_blocking`.
#[derive(Clone, Default)]
#[must_use]
pub struct Plugin {
    deciders: HashMap<String, Handler<Event, Answer>>,
    observers: HashMap<String, Handler<Event, ()>>,
    gaps: Option<Handler<Gap, ()>>,
    welcome: Option<Welcome>,
    drain: Option<Handler<(), ()>>,
    max_concurrent_calls: Option<u32>,
    registration: Option<Registration>,
}

impl Plugin {
    /// A plugin with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers calls on `hook`: vetoes, transforms and tracking. `"*"` takes the hooks that have no handler of their own.
    /// A call that finds no handler fails, so that a guard cannot vanish through a misspelt name.
    pub fn decide<F>(
        mut self,
        hook: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        self.deciders.insert(hook.to_owned(), contain(handler));
        self
    }

    /// Sees observed events of `hook`, each acknowledged when the handler returns. `"*"` takes all other hooks.
    pub fn observe<F>(
        mut self,
        hook: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.observers.insert(hook.to_owned(), contain(handler));
        self
    }

    /// Hears of observed events that are missing, in their place in the order. By default a gap is logged.
    pub fn on_gap<F>(mut self, handler: impl Fn(Gap) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.gaps = Some(contain(handler));
        self
    }

    /// Hears of each profile before its first event, so that bad settings can be reported at once. It may hear of a profile
    /// again, on another lane or after a reconnect.
    pub fn on_profile(mut self, handler: impl Fn(&Arc<Profile>) + Send + Sync + 'static) -> Self {
        self.welcome = Some(Arc::new(handler));
        self
    }

    /// Runs after the last observed event, when the broker is stopping. An event that is still [held](Event::hold) when it
    /// returns stays unacknowledged.
    pub fn on_drain<F>(mut self, handler: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.drain = Some(contain(move |()| handler()));
        self
    }

    /// How many calls may run at once; 1024 by default. The rest wait in the broker, within their deadlines.
    pub fn max_concurrent_calls(mut self, calls: u32) -> Self {
        self.max_concurrent_calls = Some(calls);
        self
    }

    /// For a host of other people's code: tells the broker which hooks that code has registered.
    pub fn registration(mut self, registration: Registration) -> Self {
        self.registration = Some(registration);
        self
    }

    async fn handle_call(&self, event: Event) -> Result<Answer> {
        match self
            .deciders
            .get(&event.hook)
            .or_else(|| self.deciders.get("*"))
        {
            Some(handler) => handler(event).await,
            None => Err(format!("it has no handler that decides `{}`", event.hook).into()),
        }
    }

    async fn handle_observed(&self, event: Event) -> Result<()> {
        for hook in [event.hook.clone().as_str(), "*"] {
            if let Some(handler) = self.observers.get(hook) {
                return handler(event).await;
            }
            // A plugin that tracks a closing hook gets the synthetic closes as observed events.
            if let Some(handler) = self.deciders.get(hook).filter(|_| event.synthetic) {
                return handler(event).await.map(drop);
            }
        }
        Ok(())
    }

    async fn handle_drain(&self) -> Result<()> {
        match &self.drain {
            Some(handler) => handler(()).await,
            None => Ok(()),
        }
    }

    async fn handle_gap(&self, gap: Gap) -> Result<()> {
        if let Some(handler) = &self.gaps {
            return handler(gap).await;
        }
        let count = gap.count.map_or_else(
            || "an unknown number of".to_owned(),
            |count| count.to_string(),
        );
        eprintln!(
            "missed {count} events of profile {}: {}",
            gap.profile, gap.reason
        );
        Ok(())
    }
}

/// Boxes a handler, and turns its panics into errors.
fn contain<In, Out, F>(handler: impl Fn(In) -> F + Send + Sync + 'static) -> Handler<In, Out>
where
    In: Send + 'static,
    F: Future<Output = Result<Out>> + Send + 'static,
{
    let handler = Arc::new(handler);
    Arc::new(move |input| {
        let handler = Arc::clone(&handler);
        let run = AssertUnwindSafe(async move { handler(input).await });
        run.catch_unwind()
            .map(|outcome| outcome.unwrap_or_else(|_| Err("its handler panicked".into())))
            .boxed()
    })
}
