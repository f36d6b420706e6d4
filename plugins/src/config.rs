//! Reads a builtin's `config`, and says where it is wrong. A value of the wrong type is never
//! quoted, since it may be a secret.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

/// One thing that is wrong with a `config`.
#[derive(Debug)]
pub struct ConfigMistake {
    /// Where the mistake is, as a JSON pointer. The empty pointer stands for the whole `config`.
    pub pointer: String,
    /// What is wrong.
    pub message: String,
}

impl ConfigMistake {
    pub(crate) fn new(pointer: impl Into<String>, message: impl ToString) -> Self {
        Self {
            pointer: pointer.into(),
            message: message.to_string(),
        }
    }
}

/// Reads a `config` into a `T`.
pub(crate) fn parse<T: DeserializeOwned>(config: &Value) -> Result<T, Vec<ConfigMistake>> {
    serde_path_to_error::deserialize(config).map_err(|error| vec![mistake_of(&error)])
}

fn mistake_of(error: &serde_path_to_error::Error<serde_json::Error>) -> ConfigMistake {
    let mut pointer = String::new();
    for segment in error.path() {
        match segment {
            Segment::Seq { index } => pointer += &format!("/{index}"),
            other => pointer += &format!("/{other}"),
        }
    }

    // serde_json offers no structured form of its message, so the value is cut out of the text.
    let message = error.inner().to_string();
    if message.starts_with("invalid ")
        && let Some((_value, expected)) = message.rsplit_once(", expected ")
    {
        let expected = match expected {
            "a duration" => "a duration with its unit, such as `30s` or `7days`",
            _ if expected.starts_with("a nonzero ") => "a whole number above zero",
            other => other,
        };
        return ConfigMistake::new(pointer, format!("`{}` must be {expected}", error.path()));
    }
    ConfigMistake::new(pointer, message)
}

/// The whole check of a builtin for which any `config` is valid that can be read into a `T`.
pub(crate) fn check_shape<T: DeserializeOwned>(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    parse::<T>(config)?;
    Ok(())
}
