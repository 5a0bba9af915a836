//! Which ranges of addresses count as the internet.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

/// The largest private range is a `/8`. Anything larger is public, like the halves of `0.0.0.0/0`.
const LARGEST_PRIVATE_PREFIX: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    V4,
    V6,
}

/// A range that holds much of the internet.
pub struct Source<'a> {
    pub text: Cow<'a, str>,
    pub family: Family,
    pub is_everyone: bool,
}

/// Reads a CIDR range, or one of Azure's words for everyone.
pub fn public(text: &str) -> Vec<Source<'_>> {
    let source = |family, is_everyone| Source { text: text.into(), family, is_everyone };
    if ["*", "any", "internet"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return vec![source(Family::V4, true), source(Family::V6, true)];
    }
    let read = || {
        let (address, prefix) = text.split_once('/')?;
        let prefix = prefix.parse().ok().filter(|&prefix| prefix < LARGEST_PRIVATE_PREFIX)?;
        // The first bytes of public addresses. The rest are multicast, local or reserved.
        let (family, byte, public) = match address.parse().ok()? {
            IpAddr::V4(address) => (Family::V4, address.octets()[0], 0..=223),
            IpAddr::V6(address) => (Family::V6, address.octets()[0], 0x20..=0x3f),
        };
        let free = u8::MAX.checked_shr(prefix)?;
        let overlaps = byte & !free <= *public.end() && byte | free >= *public.start();
        overlaps.then(|| source(family, prefix == 0))
    };
    Vec::from_iter(read())
}

/// Whether the addresses from `first` to `last` are more than any private range holds.
pub fn is_wide(first: &str, last: &str) -> bool {
    let number = |text: &str| text.parse::<Ipv4Addr>().ok().map(u32::from);
    let size = number(last).zip(number(first)).and_then(|(last, first)| last.checked_sub(first));
    size.is_some_and(|size| size >> (32 - LARGEST_PRIVATE_PREFIX) > 0)
}

/// Whether a policy's condition on this range lets much of the internet pass.
pub fn is_public(text: &str) -> bool {
    !public(text).is_empty()
}
