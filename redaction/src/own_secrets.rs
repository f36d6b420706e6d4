//! Picks a profile's secrets out of its variables, which also hold ordinary settings.

use std::collections::BTreeMap;

use crate::{
    Redactor, logins,
    spelling::{self, words},
};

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
        let mut secrets = Vec::new();
        for (name, value) in variables {
            let is_open = name.contains("PUBLIC") || name.ends_with("_ID");
            if self.is_secret_variable(name) || (!is_open && looks_random(value)) {
                secrets.push(value.as_str());
                // A file that is read has a number before each line.
                let lines = value.lines().map(str::trim);
                secrets.extend(lines.filter(|line| looks_random(line)));
            }
            // The password in a URL may also be printed by itself.
            let mut passwords = Vec::new();
            logins::find(value, &mut passwords);
            secrets.extend(passwords.into_iter().filter_map(|range| value.get(range)));
        }
        secrets.retain(|secret| !is_stand_in(secret));
        self.with_values(secrets.into_iter().map(str::to_owned))
    }
}

fn is_stand_in(value: &str) -> bool {
    let value = value.to_lowercase();
    NO_SECRETS.split(' ').any(|word| word == value)
        || (value.starts_with("your") && value.ends_with("here"))
}

fn looks_random(value: &str) -> bool {
    let is_path = value.starts_with(['/', '~']) && value.matches('/').count() > 1;
    let is_random = |run: &str| run.len() >= MIN_RANDOM_RUN && spelling::looks_random(run);
    !is_path && words(value).any(is_random)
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
            ("TERMINAL_CWD", "/home/me/Projects2024ClientWebsite/app"),
            ("DATABASE_URL", "postgres://app:Tr0ub4dor@db/app"),
            ("DB_PASSWORD_PROD", "kiwi-lantern"),
            ("MODEL", "claude-sonnet-4-5-20250929"),
            ("DISCORD_HOME_CHANNEL", "123456789012345678901"),
            ("SIGNING_PUBLIC_KEY", "x8Zr3kV0pLw7Xc2NbT5m"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let redactor = Redactor::default().with_variables(&variables.into());
        assert_eq!(
            redactor.values(),
            ["Tr0ub4dor", "kiwi-lantern", "plum orchard", random]
        );
    }
}
