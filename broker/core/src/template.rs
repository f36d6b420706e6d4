//! Configured text that may depend on the profile.
//!
//! Substitution happens in two steps. `${VARIABLE}` is replaced when the configuration is read.
//! `{profile}` and `{profile_home}` are replaced for each profile, because a plugin under `"*"`
//! also serves profiles that the broker first hears of later. The value of a variable is never
//! scanned for placeholders.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

/// Environment variables, by name.
pub type Environment = BTreeMap<String, String>;

// A placeholder is stored as a NUL and a letter. Neither a file nor a variable may hold a NUL, so a
// placeholder cannot be forged, and a template can be kept in a JSON string.
const PROFILE: &str = "\0p";
const PROFILE_HOME: &str = "\0h";

/// What the operator writes, and what a template stores for it.
const SPELLINGS: [(&str, &str); 3] = [
    ("$$", "$"),
    ("{profile}", PROFILE),
    ("{profile_home}", PROFILE_HOME),
];

/// Text with placeholders for a profile's name and its home folder.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Template(String);

/// Why a text is not a valid [`Template`].
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    /// The text holds a NUL.
    #[error("text cannot hold a NUL character")]
    Nul,
    /// A `${` has no `}`.
    #[error("`${{` is not closed; write `$${{` to keep it as text")]
    Unclosed,
    /// The text names a variable that is not set.
    #[error("`${{{}}}` is not set; set it, or write `$$` for a plain `$`", .0.escape_debug())]
    Unset(String),
}

impl Template {
    /// Reads configured text, and replaces its variables from `environment`.
    pub fn parse(source: &str, environment: &Environment) -> Result<Self, TemplateError> {
        if source.contains('\0') {
            return Err(TemplateError::Nul);
        }
        let mut text = String::new();
        let mut rest = source;
        while let Some(next) = rest.chars().next() {
            let spelling = SPELLINGS
                .iter()
                .find(|(written, _)| rest.starts_with(written));
            if let Some((written, stored)) = spelling {
                text.push_str(stored);
                rest = &rest[written.len()..];
            } else if let Some(opened) = rest.strip_prefix("${") {
                let (name, after) = opened.split_once('}').ok_or(TemplateError::Unclosed)?;
                let Some(value) = environment.get(name) else {
                    return Err(TemplateError::Unset(name.to_owned()));
                };
                text.push_str(value);
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        Ok(Self(text))
    }

    /// Returns the template `{profile_home}`.
    pub fn profile_home() -> Self {
        Self(PROFILE_HOME.to_owned())
    }

    /// Returns the template for the file called `name` in `{profile_home}`.
    pub fn in_profile_home(name: &str) -> Self {
        Self(format!("{PROFILE_HOME}/{name}"))
    }

    /// Returns a template that always gives `text`.
    pub fn plain(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// Takes the template as a path that is relative to `folder`.
    pub fn within(self, folder: &Path) -> Self {
        let path = folder.join(self.0.trim_start_matches("./"));
        Self(path.display().to_string())
    }

    /// Replaces a leading `~/` with the user's home folder.
    pub fn expand_tilde(self, environment: &Environment) -> Self {
        match (self.0.strip_prefix("~/"), environment.get("HOME")) {
            (Some(rest), Some(home)) => Self(format!("{home}/{rest}")),
            _ => self,
        }
    }

    /// Returns the text, unless it depends on the profile.
    pub fn fixed(&self) -> Option<String> {
        let has_placeholder = self.0.contains('\0');
        if has_placeholder {
            None
        } else {
            Some(self.0.clone())
        }
    }
}

impl From<Template> for Value {
    /// The string keeps its placeholders, for [`Placeholders::json`] to replace.
    fn from(template: Template) -> Self {
        template.0.into()
    }
}

/// Values for the `{profile}` and `{profile_home}` placeholders.
#[derive(Clone)]
pub struct Placeholders {
    profile: String,
    profile_home: String,
}

impl Placeholders {
    /// Returns the values for one profile.
    pub fn new(profile: &str, profile_home: &Path) -> Self {
        Self {
            profile: profile.to_owned(),
            profile_home: profile_home.display().to_string(),
        }
    }

    /// The name of the profile.
    pub fn profile(&self) -> &str {
        &self.profile
    }

    /// Returns the text of `template` for this profile.
    pub fn text(&self, template: &Template) -> String {
        self.replace(&template.0)
    }

    /// Returns `value` with the placeholders in each of its strings replaced.
    pub fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.replace(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(name, member)| (name, self.json(member)))
                .collect(),
            other => other.clone(),
        }
    }

    fn replace(&self, stored: &str) -> String {
        stored
            .replace(PROFILE, &self.profile)
            .replace(PROFILE_HOME, &self.profile_home)
    }
}
