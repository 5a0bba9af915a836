//! `base64gzip` must give OpenTofu's very bytes.

use fastrand::Rng;

use crate::oracle::{Answer, Project, assert_none};

/// A long run of the other tests asks for more rounds than would fit in memory here.
const MOST_ROUNDS: usize = 2_800;

/// Text of about `length` bytes, in one of several kinds that lead an encoder down different paths.
fn input(kind: usize, length: usize, rng: &mut Rng) -> String {
    let word = |rng: &mut Rng| String::from_iter((0..rng.usize(1..12)).map(|_| rng.lowercase()));
    let words = Vec::from_iter((0..rng.usize(2..3_000)).map(|_| word(rng)));
    let letters = rng.u8(1..6);
    let mut text = String::new();
    while text.len() < length {
        match kind {
            0 => text.extend([&words[rng.usize(..words.len())], [" ", "\n"][rng.usize(..2)]]),
            1 => text.push(rng.alphanumeric()),
            // So many different bytes that a short input does not shrink.
            2 => {
                let ranges = ['\0'..='\x7f', '\0'..='\u{2af}', '\u{3400}'..='\u{d7a3}'];
                text.push(rng.char(ranges[text.len() % 3].clone()));
            }
            3 => text.push((b'a' + rng.u8(..letters)).into()),
            4 => text.push_str(&word(rng).repeat(rng.usize(..400))),
            // Some letters are so rare that their codes reach the limit of their length.
            5 => text
                .extend([(b'A' + rng.u32(1..).leading_zeros() as u8).into(), rng.alphanumeric()]),
            // Copies from the very edge of the window.
            _ => match text.len().checked_sub(rng.usize(32_480..32_790)) {
                Some(start) => text.extend_from_within(start..start + rng.usize(3..300)),
                None => text.push(rng.alphanumeric()),
            },
        }
    }
    text
}

#[test]
fn each_input_is_compressed_as_by_opentofu() {
    let (rounds, mut rng) = crate::seeded(140);
    let inputs = Vec::from_iter((0..rounds.min(MOST_ROUNDS)).map(|round| {
        let length = match (round / 7 % 20, round % 700) {
            (_, 699) => rng.usize(2_000_000..4_000_000),
            (0, _) => rng.usize(100_000..200_000),
            (1, _) => rng.usize(65_200..65_600),
            (2..6, _) => rng.usize(..20_000),
            (6..12, _) => rng.usize(..1_000),
            _ => rng.usize(..100),
        };
        (format!("{round}.txt"), input(round % 7, length, &mut rng))
    }));
    let project = Project::of(&Vec::from_iter(inputs.iter().map(|(name, text)| (&**name, text))));
    let lines =
        Vec::from_iter(inputs.iter().map(|(name, _)| format!("md5(base64gzip(file({name:?})))")));
    let answers = project.ours(&lines).into_iter().zip(project.theirs(&lines));
    let differing = lines.iter().zip(answers).filter_map(|(line, (ours, theirs))| {
        (ours != theirs || !matches!(ours, Answer::Printed(_))).then(|| line.clone())
    });
    assert_none(&differing.collect::<Vec<_>>());
}
