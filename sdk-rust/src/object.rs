//! A JSON object that can be edited without disturbing its other members.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// A JSON object whose members keep their order and their exact text, so that `1.0` and 128-bit ids
/// survive a rewrite.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(IndexMap<String, Box<RawValue>>);

impl Object {
    /// The member `name`, or `None` if it is absent or null. A member of another type is an error.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> serde_json::Result<Option<T>> {
        match self.0.get(name) {
            Some(text) => serde_json::from_str(text.get()),
            None => Ok(None),
        }
    }

    /// Adds or replaces the member `name`.
    pub fn set(
        &mut self,
        name: impl Into<String>,
        value: impl Serialize,
    ) -> serde_json::Result<()> {
        let text = serde_json::value::to_raw_value(&value)?;
        self.0.insert(name.into(), text);
        Ok(())
    }

    /// Removes the member `name`, if it is there.
    pub fn remove(&mut self, name: &str) {
        self.0.shift_remove(name);
    }

    /// Adds or replaces each member of `other`.
    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Each member's name and JSON text, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, text)| (name.as_str(), text.get()))
    }
}
