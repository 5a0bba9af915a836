//! Ranges of ports. All protocols lie on one line, each with 65,536 places, so that "all traffic" is
//! a range like any other.

use std::collections::BTreeMap;
use std::fmt;

const TCP: u8 = 6;
const UDP: u8 = 17;
const SCTP: u8 = 132;
const PROTOCOLS: [(u8, &str); 8] = [
    (1, "ICMP"),
    (4, "IPIP"),
    (TCP, "TCP"),
    (UDP, "UDP"),
    (50, "ESP"),
    (51, "AH"),
    (58, "ICMPv6"),
    (SCTP, "SCTP"),
];
const PLACES: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ports {
    start: u32,
    /// The first place after the range.
    end: u32,
}

impl Ports {
    pub const ALL: Self = Self { start: 0, end: 256 * PLACES };

    /// Reads a protocol's name or number, and its ranges, each like `22`, `80-90` or `*`. A range
    /// that is not known is None, which matters only if the protocol has ports.
    pub fn parse(protocol: &str, ranges: &[Option<String>]) -> Option<Vec<Self>> {
        let is_whole = ranges.is_empty() || ranges.iter().any(|it| it.as_deref() == Some("*"));
        let named = PROTOCOLS.iter().find(|(_, name)| name.eq_ignore_ascii_case(protocol));
        let numbers = match protocol.to_lowercase().as_str() {
            "-1" | "all" => return Some(vec![Self::ALL]),
            "*" if is_whole => return Some(vec![Self::ALL]),
            // Unlike the others' words for "all", Azure's heeds the ports.
            "*" => vec![TCP, UDP],
            other => vec![named.map(|it| it.0).or(other.parse().ok())?],
        };
        let mut all = Vec::new();
        for number in numbers {
            let base = u32::from(number) * PLACES;
            if is_whole || ![TCP, UDP, SCTP].contains(&number) {
                all.push(Self { start: base, end: base + PLACES });
                continue;
            }
            for range in ranges {
                let range = range.as_deref()?;
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let place = |port: &str| Some(base + u32::from(port.trim().parse::<u16>().ok()?));
                all.push(Self { start: place(first)?, end: place(last)? + 1 });
            }
        }
        all.retain(|ports| ports.start < ports.end);
        Some(all)
    }

    pub fn spans_protocols(self) -> bool {
        self.start / PLACES != (self.end - 1) / PLACES
    }

    /// Whether these are the high ports on which answers come back.
    pub fn are_ephemeral(self) -> bool {
        !self.spans_protocols()
            && self.start % PLACES >= 1024
            && (self.end - 1) % PLACES >= 60999
            && self.end - self.start > 10_000
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.spans_protocols() {
            return f.write_str(if *self == Self::ALL { "all ports" } else { "most ports" });
        }
        let number = self.start / PLACES;
        let Some((known, name)) = PROTOCOLS.into_iter().find(|it| u32::from(it.0) == number) else {
            return write!(f, "protocol {number}");
        };
        match (self.start % PLACES, (self.end - 1) % PLACES) {
            _ if ![TCP, UDP, SCTP].contains(&known) => f.write_str(name),
            (0 | 1, 65535) => write!(f, "all {name} ports"),
            (first, last) if first == last => write!(f, "{name} port {first}"),
            (first, last) => write!(f, "{name} ports {first}-{last}"),
        }
    }
}

/// Ranges that do not touch, each as its start and its end.
#[derive(Default)]
pub struct PortSet(BTreeMap<u32, u32>);

impl PortSet {
    pub fn add(&mut self, Ports { mut start, mut end }: Ports) {
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    /// The first parts of `ports` that are not in the set. With all of them, many wide rules behind
    /// many narrow ones would take quadratic time.
    pub fn gaps(&self, ports: Ports) -> impl Iterator<Item = Ports> {
        const MAX_GAPS: usize = 64;
        let earlier = self.0.range(..ports.start).next_back();
        let mut start = earlier.map_or(ports.start, |(_, &end)| end.max(ports.start));
        let taken = self.0.range(ports.start..ports.end).map(|(&from, &to)| (from, to));
        let gaps = taken
            .chain([(ports.end, ports.end)])
            .map(move |(from, to)| Ports { start: std::mem::replace(&mut start, to), end: from });
        gaps.filter(|gap| gap.start < gap.end).take(MAX_GAPS)
    }
}
