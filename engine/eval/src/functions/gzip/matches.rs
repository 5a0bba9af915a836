//! Finds the repeats in the input, and decides where a block ends.

/// How far back a repeat may start.
const WINDOW: usize = 1 << 15;
const SHORTEST: usize = 4;
const LONGEST: usize = 258;
/// A repeat of the shortest length is not worth its bits if it starts further back than this.
const FURTHEST_SHORTEST: usize = 4096;
/// A repeat of this length is taken without a look at the next position.
const TAKEN_AT_ONCE: usize = 16;
/// A repeat of this length ends the search for a longer one.
const LONG_ENOUGH: usize = 128;
const MOST_CANDIDATES: usize = 128;
const BLOCK_TOKENS: usize = 1 << 14;
const HASH_BITS: u32 = 17;
const HASH_FACTOR: u32 = 0x1e35_a7bd;

#[derive(Clone, Copy)]
pub enum Token {
    Byte(u8),
    Repeat(Repeat),
}

#[derive(Clone, Copy)]
pub struct Repeat {
    pub length: usize,
    pub distance: usize,
}

/// The earlier positions of the input, chained by the hash of the four bytes at each.
struct History<'a> {
    input: &'a [u8],
    latest: Vec<Option<u32>>,
    previous: Vec<Option<u32>>,
}

impl History<'_> {
    /// Records the position `at`, and returns the last one with the same hash.
    fn record(&mut self, at: usize) -> Option<u32> {
        let word = u32::from_be_bytes(*self.input[at..].first_chunk()?);
        let hash = word.wrapping_mul(HASH_FACTOR) >> (u32::BITS - HASH_BITS);
        let last = self.latest[hash as usize].replace(at as u32);
        self.previous[at % WINDOW] = last;
        last
    }

    /// The longest repeat at `at` that starts no earlier than `floor`. Of equals, the nearest wins.
    fn longest(&self, at: usize, first: Option<u32>, floor: usize) -> Option<Repeat> {
        let wanted = &self.input[at..self.input.len().min(at + LONGEST)];
        let (mut best, mut best_length) = (None, SHORTEST - 1);
        let mut candidate = first;
        for _ in 0..MOST_CANDIDATES {
            let Some(start) = candidate.map(|start| start as usize) else { break };
            if start < floor || best_length >= wanted.len().min(LONG_ENOUGH) {
                break;
            }
            let (found, distance) = (&self.input[start..], at - start);
            if found[best_length] == wanted[best_length] {
                let length = wanted.iter().zip(found).take_while(|(a, b)| a == b).count();
                if length > best_length && (length > SHORTEST || distance <= FURTHEST_SHORTEST) {
                    (best, best_length) = (Some(Repeat { length, distance }), length);
                }
            }
            // A whole window back, the link has been overwritten by that of `at`.
            candidate = self.previous[start % WINDOW].filter(|_| distance < WINDOW);
        }
        best
    }
}

/// Calls `write` with the tokens of each block, and with its bytes if it may be stored as it is.
///
/// Go holds two windows of the input, and drops the older when it nears their end. What it has
/// dropped can be neither repeated nor stored, so `held_from` follows that.
pub fn split_into_blocks(input: &[u8], mut write: impl FnMut(&[Token], Option<&[u8]>)) {
    let mut history =
        History { input, latest: vec![None; 1 << HASH_BITS], previous: vec![None; WINDOW] };
    let mut tokens = Vec::new();
    let (mut at, mut held_from, mut block_start) = (0, 0, 0);
    // The token for the position before `at`. It waits, since a longer repeat may start at `at`.
    let mut waiting = None;
    while at < input.len() || waiting.is_some() {
        let held_to = held_from + 2 * WINDOW;
        if held_to < input.len() && held_to - at < SHORTEST + LONGEST {
            held_from += WINDOW;
        }
        let to_beat = match waiting {
            Some(Token::Repeat(repeat)) => repeat.length,
            _ => 0,
        };
        let first = history.record(at).filter(|_| to_beat < TAKEN_AT_ONCE);
        let found = history.longest(at, first, held_from.max(at.saturating_sub(WINDOW)));
        let covered_to = match waiting.take() {
            Some(token) if to_beat > 0 && found.is_none_or(|found| found.length <= to_beat) => {
                tokens.push(token);
                let end = at - 1 + to_beat;
                (at + 1..end).for_each(|skipped| _ = history.record(skipped));
                at = end;
                end
            }
            passed_over => {
                tokens.extend(passed_over.map(|_| Token::Byte(input[at - 1])));
                waiting = found.map(Token::Repeat).or(input.get(at).copied().map(Token::Byte));
                at += 1;
                at - 1
            }
        };
        if tokens.len() == BLOCK_TOKENS || covered_to == input.len() {
            write(&tokens, (block_start >= held_from).then(|| &input[block_start..covered_to]));
            tokens.clear();
            block_start = covered_to;
        }
    }
}
