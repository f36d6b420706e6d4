//! Writes a frame for a plugin around the bytes of its events.

use std::mem;

use bytes::{Bytes, BytesMut};
use hookwire_core::exchange::Sending;
use hookwire_home::framing::{Outgoing, PREFIX_BYTES, put_prefix};
use hookwire_proto::{
    canonical::{
        field_len,
        number::{
            broker_frame::DELIVERY,
            delivery::{EVENT, FOLLOWING, RESUMES},
        },
        start_field,
    },
    encoded::{BrokerFrame, Frame},
};
use prost::{Message, encoding::bool as flag};

/// A frame for a plugin.
pub(crate) struct ToPlugin(pub(crate) Sending);

impl Outgoing for ToPlugin {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        let Sending {
            frame,
            resumes,
            following,
        } = self.0;
        let Frame::Delivery(mut delivery) = frame else {
            let frame = Some(frame);
            return Bytes::from(BrokerFrame { frame }.encode_to_vec()).write(buffer);
        };
        // Fields may come in any order, so the events go last.
        let mut last_event = mem::take(&mut delivery.event);
        let mut length = delivery.encoded_len() + field_len(EVENT, last_event.len());
        if resumes {
            length += flag::encoded_len(RESUMES, &true);
        }
        for event in &following {
            length += field_len(FOLLOWING, event.len());
        }
        if !following.is_empty() {
            buffer.reserve(PREFIX_BYTES + field_len(DELIVERY, length));
        }

        put_prefix(field_len(DELIVERY, length), buffer);
        start_field(DELIVERY, length, buffer);
        delivery.encode_raw(buffer);
        if resumes {
            flag::encode(RESUMES, &true, buffer);
        }
        start_field(EVENT, last_event.len(), buffer);
        for event in following {
            buffer.extend_from_slice(&last_event);
            start_field(FOLLOWING, event.len(), buffer);
            last_event = event;
        }
        last_event
    }
}
