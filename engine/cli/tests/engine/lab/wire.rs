//! Protocol buffers by field number, as `tfplugin6.proto` numbers them.

use bytes::{Buf, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn with(mut self, field: u32, bytes: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend(bytes.as_ref());
        self
    }

    pub fn number(mut self, field: u32, number: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(number, &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn of(field: u32, bytes: impl AsRef<[u8]>) -> Message {
    Message::default().with(field, bytes)
}

/// A message as gRPC sends it.
pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// A message's fields with their numbers. A field that is itself a number has no bytes.
pub fn fields(message: &Bytes) -> impl Iterator<Item = (u32, Bytes)> {
    let mut rest = message.clone();
    std::iter::from_fn(move || {
        let (number, kind) = rest.has_remaining().then(|| decode_key(&mut rest).unwrap())?;
        let value = decode_varint(&mut rest).unwrap();
        let length = if kind == WireType::LengthDelimited { value as usize } else { 0 };
        Some((number, rest.split_to(length)))
    })
}

/// The bytes of a message's field, which are empty if the field is absent.
pub fn field(message: &Bytes, wanted: u32) -> Bytes {
    fields(message).find(|(number, _)| *number == wanted).unwrap_or_default().1
}

pub fn text_field(message: &Bytes, wanted: u32) -> String {
    String::from_utf8_lossy(&field(message, wanted)).into_owned()
}
