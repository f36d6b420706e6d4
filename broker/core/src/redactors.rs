//! Each profile's redactor, which also masks the exact values of that profile's secrets.
//!
//! No profile's values are used on another's events. Otherwise a mask would tell one profile that it
//! had guessed another's secret (promise P5).

use std::{collections::HashMap, sync::Arc};

use hookwire_redaction::Redactor;
use parking_lot::RwLock;

use crate::template::Environment;

/// The redactors of one configuration.
#[derive(Debug, Default)]
pub struct Redactors {
    common: Arc<Redactor>,
    by_profile: RwLock<HashMap<String, Arc<Redactor>>>,
    /// Why a profile's secrets could not be read, by the profile's name.
    problems: RwLock<HashMap<String, String>>,
}

impl Redactors {
    /// Returns redactors that mask what `common` does, and know no profile's secrets yet.
    pub fn new(common: Redactor) -> Self {
        Self {
            common: Arc::new(common),
            ..Self::default()
        }
    }

    /// The redactor that knows no profile's secrets.
    pub fn common(&self) -> &Redactor {
        &self.common
    }

    /// Returns the redactor for the events of `profile`.
    pub fn of(&self, profile: &str) -> Arc<Redactor> {
        Arc::clone(self.by_profile.read().get(profile).unwrap_or(&self.common))
    }

    /// Takes in a profile's variables, or why they cannot be read. In that case the secrets that
    /// were read before stay masked.
    pub fn handle_variables(&self, profile: &str, variables: Result<Environment, String>) {
        match variables {
            Ok(variables) => {
                let redactor = Arc::new(self.common.with_variables(&variables));
                self.by_profile.write().insert(profile.to_owned(), redactor);
                self.problems.write().remove(profile);
            }
            Err(problem) => {
                self.problems.write().insert(profile.to_owned(), problem);
            }
        }
    }

    /// Says why the secrets of `profile` could not be read, if they could not.
    pub fn problem_of(&self, profile: &str) -> Option<String> {
        self.problems.read().get(profile).cloned()
    }
}
