//! Picks a profile's secrets out of its variables, which also hold ordinary settings.

use std::collections::BTreeMap;

use crate::Redactor;

/// No word, number or model's name has a run of letters and digits as long as this.
const MIN_RANDOM_RUN: usize = 20;

impl Redactor {
    /// Returns a copy that also masks the exact value of each secret among `variables`. A variable
    /// is a secret if its name says so, or if its value looks random.
    #[must_use]
    pub fn with_variables(&self, variables: &BTreeMap<String, String>) -> Self {
        let secrets = variables.iter().filter(|(name, value)| {
            self.is_secret_variable(name) || (looks_random(value) && !name.contains("PUBLIC"))
        });
        self.with_values(secrets.map(|(_, value)| value.clone()))
    }
}

fn looks_random(value: &str) -> bool {
    let mut runs = value.split(|character: char| !character.is_ascii_alphanumeric());
    runs.any(|run| {
        run.len() >= MIN_RANDOM_RUN
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}
