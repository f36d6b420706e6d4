//! The protobuf codec of every generated client and server. It differs from tonic's only in its
//! buffer sizes, which suit streams of events.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

const INITIAL_BUFFER_BYTES: usize = 64 << 10;
/// tonic gathers this many bytes of messages for one write.
const WRITE_BYTES: usize = 32 << 10;

/// Returns buffers that hold a whole write from the start. tonic's default buffer starts at 8 KiB,
/// and is copied three times as it grows.
fn buffers() -> BufferSettings {
    BufferSettings::new(INITIAL_BUFFER_BYTES, WRITE_BYTES)
}

/// A codec that sends messages of type `Out` and receives messages of type `In`.
pub struct Codec<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> tonic::codec::Codec
    for Codec<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Out, In>::raw_encoder(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Out, In>::raw_decoder(buffers())
    }
}
