//! How a host hands over a hook's arguments, so that fields that nobody wants are never encoded.

use std::borrow::Cow;

use hookwire_proto::{Payload, v1::FieldSelection};

/// A hook's arguments, which are encoded only as far as some plugin wants them.
pub trait Fields {
    /// Returns the JSON text of the selected fields, or of all fields if `selection` is `None`.
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload;

    /// The same, without a copy of fields that are encoded already.
    #[doc(hidden)]
    fn encode_or_borrow(&self, selection: Option<&FieldSelection>) -> Cow<'_, Payload> {
        Cow::Owned(self.encode(selection))
    }
}

impl Fields for Payload {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        self.encode_or_borrow(selection).into_owned()
    }

    fn encode_or_borrow(&self, selection: Option<&FieldSelection>) -> Cow<'_, Payload> {
        match selection {
            Some(selection) => Cow::Owned(selection.apply(self)),
            None => Cow::Borrowed(self),
        }
    }
}
