//! Configured text: `${VAR}` is filled in when the file is read, and `{profile}` and `{profile_home}` at each launch.

use std::path::Path;

use serde_json::Value;

use super::Environment;

// Neither a file nor a variable may hold a NUL. So the holes cannot be forged, and a template can rest in a JSON string.
const PROFILE: &str = "\0p";
const PROFILE_HOME: &str = "\0h";

/// Text with holes for a profile's name and its Hermes home.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Template(String);

/// What goes in the holes.
pub(crate) struct Filling<'a> {
    pub(crate) profile: &'a str,
    pub(crate) profile_home: &'a Path,
}

impl Template {
    pub(super) fn parse(mut rest: &str, environment: &Environment) -> Result<Self, String> {
        if rest.contains('\0') {
            return Err("text cannot hold a NUL character".to_owned());
        }
        let mut text = String::new();
        while let Some(next) = rest.chars().next() {
            let spellings = [
                ("$$", "$"),
                ("{profile}", PROFILE),
                ("{profile_home}", PROFILE_HOME),
            ];
            if let Some((after, meaning)) = spellings
                .iter()
                .find_map(|(it, meaning)| Some((rest.strip_prefix(it)?, meaning)))
            {
                text.push_str(meaning);
                rest = after;
            } else if let Some(opened) = rest.strip_prefix("${") {
                let (name, after) = opened
                    .split_once('}')
                    .ok_or("`${` is not closed; write `$${` to keep it as text")?;
                let unset = || {
                    format!(
                        "`${{{}}}` is not set; set it, or write `$$` for a plain `$`",
                        name.escape_debug()
                    )
                };
                text.push_str(environment.get(name).ok_or_else(unset)?);
                rest = after;
            } else {
                text.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        Ok(Self(text))
    }

    pub(super) fn profile_home() -> Self {
        Self(PROFILE_HOME.to_owned())
    }

    /// Text that is to be taken as it is.
    pub(crate) fn plain(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// A relative path, made absolute.
    pub(super) fn within(self, folder: &Path) -> Self {
        Self(
            folder
                .join(self.0.trim_start_matches("./"))
                .display()
                .to_string(),
        )
    }

    /// Replaces a leading `~/` with the user's home folder.
    pub(crate) fn expand_tilde(self, environment: &Environment) -> Self {
        match (self.0.strip_prefix("~/"), environment.get("HOME")) {
            (Some(rest), Some(home)) => Self(format!("{home}/{rest}")),
            _ => self,
        }
    }

    /// The text, if it has no holes.
    pub(crate) fn fixed(&self) -> Option<String> {
        (!self.0.contains('\0')).then(|| self.0.clone())
    }
}

impl From<Template> for Value {
    fn from(template: Template) -> Self {
        template.0.into()
    }
}

impl Filling<'_> {
    pub(crate) fn text(&self, template: &Template) -> String {
        template
            .0
            .replace(PROFILE, self.profile)
            .replace(PROFILE_HOME, &self.profile_home.to_string_lossy())
    }

    /// `value` with each of its strings taken as a template.
    pub(crate) fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(&Template(text.clone())).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(name, member)| (name, self.json(member)))
                .collect(),
            other => other.clone(),
        }
    }
}
