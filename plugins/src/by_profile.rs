//! Keeps what a plugin compiles from each profile's `config`, until that `config` changes. A
//! profile never gets what was compiled for another.

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;

use crate::config::ConfigMistake;

type Compile<T> = fn(&Value) -> Result<T, Vec<ConfigMistake>>;

struct Entry<T> {
    /// The settings that `compiled` was made from. The SDK makes a new `Arc` when they change.
    profile: Arc<Profile>,
    compiled: Arc<T>,
}

/// One `T` for each profile. Nothing is evicted, since the configuration bounds the profiles.
pub(crate) struct ByProfile<T> {
    compile: Compile<T>,
    entries: Mutex<HashMap<String, Entry<T>>>,
}

impl<T> ByProfile<T> {
    pub(crate) fn new(compile: Compile<T>) -> Self {
        Self {
            compile,
            entries: Mutex::default(),
        }
    }

    /// Returns the profile's `T`, compiling it first if the profile is new or has changed.
    pub(crate) fn get(&self, profile: &Arc<Profile>) -> Result<Arc<T>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(profile.name())
            && Arc::ptr_eq(&entry.profile, profile)
        {
            return Ok(Arc::clone(&entry.compiled));
        }

        let config = profile.config()?;
        let compiled = Arc::new((self.compile)(&config).map_err(join_messages)?);
        let entry = Entry {
            profile: Arc::clone(profile),
            compiled: Arc::clone(&compiled),
        };
        entries.insert(profile.name().to_owned(), entry);
        Ok(compiled)
    }
}

fn join_messages(mistakes: Vec<ConfigMistake>) -> String {
    let messages: Vec<String> = mistakes
        .into_iter()
        .map(|mistake| mistake.message)
        .collect();
    messages.join("; ")
}
