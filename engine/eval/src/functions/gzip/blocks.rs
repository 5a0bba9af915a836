//! Writes the blocks of RFC 1951.

use super::huffman::Code;
use super::matches::Token;

const END_OF_BLOCK: usize = 256;
const MAIN_SYMBOLS: usize = 286;
const DISTANCE_SYMBOLS: usize = 30;
/// The order in which a block's header lists the code of its code lengths.
const HEADER_ORDER: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// A value, and the number of bits that it takes.
type Bits = (usize, usize);

/// A symbol of some code, and the plain bits that follow it.
#[derive(Clone, Copy)]
struct Symbol {
    number: usize,
    extra: Bits,
}

impl Symbol {
    fn plain(number: usize) -> Self {
        Self { number, extra: (0, 0) }
    }

    /// Lengths and distances have `1 << precision` symbols for each power of two.
    fn scaled(value: usize, precision: u32) -> Self {
        let width = value.checked_ilog2().unwrap_or(0).saturating_sub(precision) as usize;
        Self {
            number: (width << precision) + (value >> width),
            extra: (value % (1 << width), width),
        }
    }

    /// A token's symbol in the main code, and that in the code of distances.
    fn of(token: Token) -> (Self, Option<Self>) {
        match token {
            Token::Byte(byte) => (Self::plain(byte.into()), None),
            Token::Repeat(repeat) => {
                let length = match repeat.length {
                    258 => Self::plain(28),
                    shorter => Self::scaled(shorter - 3, 2),
                };
                let main = Self { number: END_OF_BLOCK + 1 + length.number, ..length };
                (main, Some(Self::scaled(repeat.distance - 1, 1)))
            }
        }
    }
}

fn count(symbols: impl Iterator<Item = Symbol>, size: usize) -> Vec<usize> {
    let mut counts = vec![0; size];
    symbols.for_each(|symbol| counts[symbol.number] += 1);
    counts
}

fn fixed_codes() -> [Code; 2] {
    let main = [(144, 8), (112, 9), (24, 7), (8, 8)].map(|(times, length)| vec![length; times]);
    [main.concat(), vec![5; DISTANCE_SYMBOLS]].map(Code::with_lengths)
}

/// Code lengths as a header holds them, with runs shortened.
fn shortened(lengths: &[u8]) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for run in lengths.chunk_by(|a, b| a == b) {
        let length = usize::from(run[0]);
        let mut left = run.len();
        while left > 0 {
            // A run's symbol, its least and greatest size, and the bits that hold the size.
            let (number, least, most, width) = match (length, left) {
                (0, 11..) => (18, 11, 138, 7),
                (0, 3..) => (17, 3, 10, 3),
                (1.., 3..) if left < run.len() => (16, 3, 6, 2),
                _ => (length, 1, 1, 0),
            };
            let taken = left.min(most);
            symbols.push(Symbol { number, extra: (taken - least, width) });
            left -= taken;
        }
    }
    symbols
}

/// The start of a block that brings its own codes.
fn header_for(codes: &[Code; 2]) -> Vec<Bits> {
    let [main, distances] = codes.each_ref().map(Code::used_lengths);
    let symbols = shortened(&[main, distances].concat());
    let code = Code::for_counts(&count(symbols.iter().copied(), HEADER_ORDER.len()), 7);
    let lengths = HEADER_ORDER.map(|symbol| usize::from(code.lengths[symbol]));
    let listed = lengths.iter().rposition(|length| *length > 0).map_or(0, |at| at + 1).max(4);
    let mut bits =
        vec![(0b100, 3), (main.len() - 257, 5), (distances.len() - 1, 5), (listed - 4, 4)];
    bits.extend(lengths[..listed].iter().map(|length| (*length, 3)));
    bits.extend(symbols.iter().flat_map(|symbol| [code.word(symbol.number), symbol.extra]));
    bits
}

#[derive(Default)]
pub struct BlockWriter {
    bytes: Vec<u8>,
    /// The bits that do not fill a byte yet.
    rest: Bits,
}

impl BlockWriter {
    fn put(&mut self, (value, width): Bits) {
        self.rest = (self.rest.0 | value << self.rest.1, self.rest.1 + width);
        while self.rest.1 >= 8 {
            self.bytes.push(self.rest.0 as u8);
            self.rest = (self.rest.0 >> 8, self.rest.1 - 8);
        }
    }

    pub fn stored(&mut self, bytes: &[u8], is_last: bool) {
        self.put((is_last.into(), 3));
        self.put((0, (8 - self.rest.1) % 8));
        self.put((bytes.len(), 16));
        self.put((bytes.len() ^ 0xffff, 16));
        self.bytes.extend(bytes);
    }

    /// Writes a block with the fixed codes, with its own, or as `bytes`. Of equals, the first wins.
    pub fn smallest(&mut self, tokens: &[Token], bytes: Option<&[u8]>) {
        let mut symbols = Vec::from_iter(tokens.iter().copied().map(Symbol::of));
        symbols.push((Symbol::plain(END_OF_BLOCK), None));
        let main = count(symbols.iter().map(|pair| pair.0), MAIN_SYMBOLS);
        let mut distances = count(symbols.iter().filter_map(|pair| pair.1), DISTANCE_SYMBOLS);
        // A header cannot list an empty code. The distance that is made up counts in the sizes too.
        if distances.iter().all(|count| *count == 0) {
            distances[0] = 1;
        }
        let extra: usize =
            symbols.iter().map(|(a, b)| a.extra.1 + b.map_or(0, |b| b.extra.1)).sum();
        let size = |(header, codes): &(Vec<Bits>, [Code; 2])| {
            let header: usize = header.iter().map(|bits| bits.1).sum();
            header + codes[0].cost(&main) + codes[1].cost(&distances) + extra
        };
        let own = [&main, &distances].map(|counts| Code::for_counts(counts, 15));
        let best =
            std::cmp::min_by_key((vec![(0b010, 3)], fixed_codes()), (header_for(&own), own), size);
        let is_better =
            |bytes: &&[u8]| bytes.len() <= 0xffff && (bytes.len() + 5) * 8 < size(&best);
        if let Some(bytes) = bytes.filter(is_better) {
            return self.stored(bytes, false);
        }
        let (header, codes) = best;
        header.into_iter().for_each(|bits| self.put(bits));
        for (main, distance) in symbols {
            for (symbol, code) in std::iter::once(main).chain(distance).zip(&codes) {
                self.put(code.word(symbol.number));
                self.put(symbol.extra);
            }
        }
    }

    /// The bytes so far. They are complete after a stored block.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
