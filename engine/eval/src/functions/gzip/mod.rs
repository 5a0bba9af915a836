//! gzip, with the very bytes that OpenTofu's `base64gzip` gives.
//!
//! The format leaves an encoder many choices, and another result would show in a plan as a change,
//! often one that replaces an instance. So each choice here is the one that Go's `compress/flate`
//! makes at its default level, and none may be improved.

mod blocks;
mod huffman;
mod matches;

use self::blocks::BlockWriter;

/// The magic number, the method, no flags, no time, and an unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

pub fn compress(input: &[u8]) -> Vec<u8> {
    let mut writer = BlockWriter::default();
    matches::split_into_blocks(input, |tokens, bytes| writer.smallest(tokens, bytes));
    // OpenTofu flushes the stream and then closes it, and each adds an empty block.
    writer.stored(&[], false);
    writer.stored(&[], true);
    let mut checksum = flate2::Crc::new();
    checksum.update(input);
    let trailer = [checksum.sum(), checksum.amount()].map(u32::to_le_bytes);
    [&HEADER[..], &writer.into_bytes(), trailer.as_flattened()].concat()
}
