//! Writes a frame for a plugin around the bytes of its event.

use std::mem;

use bytes::{Bytes, BytesMut};
use hookwire_home::framing::{Outgoing, put_prefix};
use hookwire_proto::{
    canonical::{field_len, start_field},
    encoded::{BrokerFrame, Frame},
};
use prost::{Message, encoding::bool as flag};

/// The numbers of the fields `BrokerFrame.delivery`, `Delivery.event` and `Delivery.resumes`.
const DELIVERY_FIELD: u32 = 2;
const EVENT_FIELD: u32 = 2;
const RESUMES_FIELD: u32 = 4;

/// A frame for a plugin.
pub(crate) struct ToPlugin {
    pub(crate) frame: Frame,
    /// The field `resumes` of a delivery, which the published type [`Frame`] cannot be given.
    pub(crate) resumes: bool,
}

impl Outgoing for ToPlugin {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        let Frame::Delivery(mut delivery) = self.frame else {
            let frame = Some(self.frame);
            return Bytes::from(BrokerFrame { frame }.encode_to_vec()).write(buffer);
        };
        // Fields may come in any order, so the event goes last.
        let event = mem::take(&mut delivery.event);
        let mut length = delivery.encoded_len() + field_len(EVENT_FIELD, event.len());
        if self.resumes {
            length += flag::encoded_len(RESUMES_FIELD, &true);
        }
        put_prefix(field_len(DELIVERY_FIELD, length), buffer);
        start_field(DELIVERY_FIELD, length, buffer);
        delivery.encode_raw(buffer);
        if self.resumes {
            flag::encode(RESUMES_FIELD, &true, buffer);
        }
        start_field(EVENT_FIELD, event.len(), buffer);
        event
    }
}
