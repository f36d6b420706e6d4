//! Picks a profile's secrets out of its variables, which also hold ordinary settings.

use std::collections::BTreeMap;

use crate::Redactor;

/// No word, number or model's name has a run of letters and digits as long as this.
const MIN_RANDOM_RUN: usize = 20;
/// What people give a server that wants no key, the defaults that everybody knows, and settings
/// whose names sound secret. Masking these words would damage ordinary code.
const NO_SECRETS: &str = "ollama lm-studio not-needed no-key-required placeholder changeme \
                          password secret postgres example default enabled disabled";

impl Redactor {
    /// Returns a copy that also masks the exact value of each secret among `variables`. A variable
    /// is a secret if its name says so, or if its value looks random.
    #[must_use]
    pub fn with_variables(&self, variables: &BTreeMap<String, String>) -> Self {
        let secrets = variables.iter().filter(|(name, value)| {
            let is_secret =
                self.is_secret_variable(name) || (looks_random(value) && !name.contains("PUBLIC"));
            is_secret && !is_stand_in(value)
        });
        self.with_values(secrets.map(|(_, value)| value.clone()))
    }
}

fn is_stand_in(value: &str) -> bool {
    let value = value.to_lowercase();
    NO_SECRETS.split(' ').any(|word| word == value)
        || (value.starts_with("your") && value.ends_with("here"))
}

fn looks_random(value: &str) -> bool {
    let mut runs = value.split(|character: char| !character.is_ascii_alphanumeric());
    runs.any(|run| {
        run.len() >= MIN_RANDOM_RUN
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_a_secret_by_its_name_or_by_its_random_value() {
        let random = "q8Zr3kV0pLw7Xc2NbT5m";
        let variables = [
            ("SUDO_PASSWORD", "plum orchard"),
            ("LICENCE", random),
            ("OPENAI_API_KEY", "ollama"),
            ("PGPASSWORD", "postgres"),
            ("SHOP_TOKEN", "YOUR_TOKEN_HERE"),
            ("MODEL", "claude-sonnet-4-5-20250929"),
            ("DISCORD_HOME_CHANNEL", "123456789012345678901"),
            ("SIGNING_PUBLIC_KEY", "x8Zr3kV0pLw7Xc2NbT5m"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let redactor = Redactor::default().with_variables(&variables.into());
        assert_eq!(redactor.values(), ["plum orchard", random]);
    }
}
