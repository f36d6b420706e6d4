//! The `history` builtin, which the configuration's section `history` adds to every profile.
//!
//! One process stores all profiles' events in one database. The handlers here only hold each event
//! and pass it on. `worker.rs` commits them in batches on a thread of its own, and only then are
//! they acknowledged. The database itself is in the crate `hookwire-history`.

mod config;
mod worker;

use std::sync::Arc;

use hookwire_history::Item;
use hookwire_sdk::{Plugin, proto::v1};

pub(crate) use self::config::check;
use self::worker::WorkerHandle;

pub(crate) const DEFAULTS: &str = include_str!("defaults.yaml");

pub(crate) fn plugin() -> Plugin {
    let worker = Arc::new(WorkerHandle::default());
    let [for_new, for_removed, for_events, for_gaps] = [(); 4].map(|()| Arc::clone(&worker));
    Plugin::new()
        // A gap's handler waits for its commit, which must not hold up the other profiles.
        .observe_profiles_concurrently()
        .on_profile(move |profile| for_new.add_profile(profile))
        .on_profile_removed(move |profile| for_removed.remove_profile(profile))
        .observe("*", move |event| {
            let worker = Arc::clone(&for_events);
            async move {
                let item = Item::Event(Box::new(v1::Event::clone(&event)));
                let hold = event.hold().explicit();
                let answer = move |outcome| match outcome {
                    Ok(()) => hold.acknowledge(),
                    Err(retry) => hold.retry(retry),
                };
                worker.submit(Some(item), answer).await
            }
        })
        .on_gap(move |gap| {
            let worker = Arc::clone(&for_gaps);
            async move { worker.store(Some(Item::Gap(v1::Gap::clone(&gap)))).await }
        })
        .on_drain(move || {
            let worker = Arc::clone(&worker);
            async move { worker.flush().await }
        })
}

#[cfg(test)]
mod tests;
