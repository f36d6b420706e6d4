//! Reads a builtin's `config`, and says where it is wrong.

use serde::de::DeserializeOwned;
use serde_json::Value;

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
    T::deserialize(config).map_err(|error| vec![ConfigMistake::new("", error)])
}

/// The whole check of a builtin for which any `config` is valid that can be read into a `T`.
pub(crate) fn check_shape<T: DeserializeOwned>(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    parse::<T>(config)?;
    Ok(())
}
