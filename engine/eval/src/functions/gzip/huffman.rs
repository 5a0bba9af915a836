//! Prefix codes of limited length.

/// The length in bits of each symbol's code. A symbol that is not used has 0.
pub struct Code {
    pub lengths: Vec<u8>,
    words: Vec<u16>,
}

impl Code {
    /// The canonical code with these lengths, as RFC 1951 defines it.
    pub fn with_lengths(lengths: Vec<u8>) -> Self {
        let mut words = vec![0; lengths.len()];
        let mut next = 0_u32;
        for length in 1..=15 {
            next <<= 1;
            for (word, _) in words.iter_mut().zip(&lengths).filter(|(_, own)| **own == length) {
                // The stream is filled from the low bit, but a code goes in from its high bit.
                *word = (next as u16).reverse_bits() >> (16 - length);
                next += 1;
            }
        }
        Self { lengths, words }
    }

    /// The best code with no word over `limit` bits, by the package-merge method.
    pub fn for_counts(counts: &[usize], limit: usize) -> Self {
        let mut used = Vec::from_iter((0..counts.len()).filter(|symbol| counts[*symbol] > 0));
        used.sort_by_key(|symbol| counts[*symbol]);
        let mut lengths = vec![0; counts.len()];
        if let [only] = used[..] {
            lengths[only] = 1;
            return Self::with_lengths(lengths);
        }
        // Each row has weights, and whether each is a symbol's. Of equal weights, a pair's is first.
        let mut rows: Vec<Vec<(usize, bool)>> = Vec::new();
        for _ in 0..limit.min(used.len() - 1) {
            let below = rows.last().map_or(&[][..], Vec::as_slice);
            let pairs = below.chunks_exact(2).map(|pair| (pair[0].0 + pair[1].0, false));
            let mut row = Vec::from_iter(pairs.chain(used.iter().map(|it| (counts[*it], true))));
            row.sort();
            rows.push(row);
        }
        let mut taken = 2 * used.len() - 2;
        for row in rows.iter().rev() {
            let symbols = row[..taken].iter().filter(|(_, is_symbol)| *is_symbol).count();
            used[..symbols].iter().for_each(|symbol| lengths[*symbol] += 1);
            taken = 2 * (taken - symbols);
        }
        Self::with_lengths(lengths)
    }

    /// A symbol's bits, and how many they are.
    pub fn word(&self, symbol: usize) -> (usize, usize) {
        (self.words[symbol].into(), self.lengths[symbol].into())
    }

    /// The bits that the symbols take, if each occurs as often as `counts` says.
    pub fn cost(&self, counts: &[usize]) -> usize {
        counts.iter().zip(&self.lengths).map(|(count, length)| count * usize::from(*length)).sum()
    }

    /// The lengths up to the last symbol that is used.
    pub fn used_lengths(&self) -> &[u8] {
        &self.lengths[..self.lengths.iter().rposition(|length| *length > 0).map_or(0, |at| at + 1)]
    }
}
