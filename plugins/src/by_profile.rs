//! Keeps what a plugin compiles from each profile's `config`, until that `config` changes.
//!
//! Profiles whose `config` is the same share one compiled value. A profile never gets what was
//! compiled from another `config`, and its costly work never holds up another profile (promise P8).

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use hookwire_sdk::{Plugin, Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::config::ConfigMistake;

/// How many threads one profile's calls may occupy. Its other calls wait within their deadlines.
const THREADS_PER_PROFILE: usize = 4;

type Compile<T> = fn(&Value) -> Result<T, Vec<ConfigMistake>>;

/// One `T` for each profile.
pub(crate) struct ByProfile<T> {
    compile: Compile<T>,
    entries: Mutex<HashMap<String, Arc<Entry<T>>>>,
    /// What the entries have compiled, by the text of its `config`.
    by_config: Mutex<HashMap<String, Weak<T>>>,
}

/// What one profile's calls work with.
pub(crate) struct Entry<T> {
    /// The settings that `compiled` was made from. The SDK makes a new `Arc` when they change.
    profile: Arc<Profile>,
    pub(crate) compiled: Arc<T>,
    threads: Arc<Semaphore>,
}

impl<T> ByProfile<T> {
    pub(crate) fn new(compile: Compile<T>) -> Arc<Self> {
        Arc::new(Self {
            compile,
            entries: Mutex::default(),
            by_config: Mutex::default(),
        })
    }

    /// Returns a plugin without handlers for events, which keeps these entries up to date. It has
    /// compiled each profile's `config` by the time that it says it is ready.
    pub(crate) fn plugin(self: &Arc<Self>) -> Plugin
    where
        T: Send + Sync + 'static,
    {
        let (for_new, for_removed) = (Arc::clone(self), Arc::clone(self));
        Plugin::new()
            .on_profile(move |profile| {
                let problem = for_new.get(profile).err().map(|error| error.to_string());
                profile.report_problem(problem.as_deref());
            })
            .on_profile_removed(move |profile| for_removed.remove(profile))
    }

    pub(crate) fn remove(&self, profile: &Profile) {
        self.entries.lock().remove(profile.name());
    }

    /// Whether this process serves more than one profile.
    pub(crate) fn is_shared(&self) -> bool {
        self.entries.lock().len() > 1
    }

    /// Returns the profile's entry, making it first if the profile is new or has changed.
    pub(crate) fn get(&self, profile: &Arc<Profile>) -> Result<Arc<Entry<T>>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(profile.name())
            && Arc::ptr_eq(&entry.profile, profile)
        {
            return Ok(Arc::clone(entry));
        }

        let entry = Arc::new(Entry {
            profile: Arc::clone(profile),
            compiled: self.compiled(&profile.config()?)?,
            threads: Arc::new(Semaphore::new(THREADS_PER_PROFILE)),
        });
        entries.insert(profile.name().to_owned(), Arc::clone(&entry));
        Ok(entry)
    }

    fn compiled(&self, config: &Value) -> Result<Arc<T>> {
        let text = config.to_string();
        let mut by_config = self.by_config.lock();
        if let Some(compiled) = by_config.get(&text).and_then(Weak::upgrade) {
            return Ok(compiled);
        }
        let compiled = Arc::new((self.compile)(config).map_err(join_messages)?);
        by_config.retain(|_, known| known.strong_count() > 0);
        by_config.insert(text, Arc::downgrade(&compiled));
        Ok(compiled)
    }
}

impl<T: Send + Sync + 'static> Entry<T> {
    /// Does `work` on one of the profile's threads, and not on the one that all calls share.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&T) -> R + Send + 'static,
    ) -> Result<R> {
        let permit = Arc::clone(&self.threads).acquire_owned().await?;
        let compiled = Arc::clone(&self.compiled);
        // The permit goes with the work, which goes on even if its call is cancelled.
        let running = spawn_blocking(move || {
            let _permit = permit;
            work(&compiled)
        });
        // The panic's own message may quote the event.
        running.await.map_err(|_| "its handler panicked".into())
    }
}

fn join_messages(mistakes: Vec<ConfigMistake>) -> String {
    let messages: Vec<String> = mistakes
        .into_iter()
        .map(|mistake| mistake.message)
        .collect();
    messages.join("; ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn equal_configs_are_compiled_once_and_others_apart() {
        let by_profile = ByProfile::new(|config| Ok(config.clone()));
        let compiled = |config| by_profile.compiled(&config).unwrap();
        let first = compiled(json!({"rules": [1]}));
        assert!(Arc::ptr_eq(&first, &compiled(json!({"rules": [1]}))));
        assert_eq!(*compiled(json!({"rules": [2]})), json!({"rules": [2]}));
    }
}
