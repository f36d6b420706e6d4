//! How a host hands over a hook's arguments, so that fields that nobody wants are never encoded.

use hookwire_proto::{Payload, v1::FieldSelection};

/// A hook's arguments, which are encoded only as far as some plugin wants them.
pub trait Fields {
    /// Returns the JSON text of the selected fields, or of all fields if `selection` is `None`.
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload;
}

impl Fields for Payload {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        match selection {
            Some(selection) => selection.apply(self),
            None => self.clone(),
        }
    }
}
