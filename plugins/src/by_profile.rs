//! What a plugin compiles from each profile's `config`, kept until that changes.

use std::{collections::HashMap, sync::Arc};

use hookwire_sdk::{Profile, Result};
use parking_lot::Mutex;
use serde_json::Value;

use crate::Complaint;

type Compile<T> = fn(&Value) -> Result<T, Vec<Complaint>>;
type Compiled<T> = (Arc<Profile>, Arc<T>);

pub(crate) struct ByProfile<T> {
    compile: Compile<T>,
    compiled: Mutex<HashMap<String, Compiled<T>>>,
}

impl<T> ByProfile<T> {
    pub(crate) fn new(compile: Compile<T>) -> Self {
        Self {
            compile,
            compiled: Mutex::default(),
        }
    }

    pub(crate) fn get(&self, profile: &Arc<Profile>) -> Result<Arc<T>> {
        let mut all = self.compiled.lock();
        if let Some((_, compiled)) = all
            .get(profile.name())
            .filter(|(known, _)| Arc::ptr_eq(known, profile))
        {
            return Ok(Arc::clone(compiled));
        }
        let compiled = (self.compile)(&profile.config()?)
            .map(Arc::new)
            .map_err(|complaints| {
                complaints
                    .into_iter()
                    .map(|complaint| complaint.message)
                    .collect::<Vec<_>>()
                    .join("; ")
            })?;
        all.insert(
            profile.name().to_owned(),
            (Arc::clone(profile), Arc::clone(&compiled)),
        );
        Ok(compiled)
    }
}
