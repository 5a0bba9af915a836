//! Reads `.terraform.lock.hcl`.
//!
//! The file comes from a merge request and is read outside the sandbox. Its grammar is flat, so
//! this reader has no recursion for a hostile file to exhaust, as a full HCL parser has.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Match, Regex};
use semver::Version;
use sluice_model::discovery::Problem;

pub const NAME: &str = ".terraform.lock.hcl";
const MAX_BYTES: usize = 1 << 20;
const MAX_PROVIDERS: usize = 200;

/// A comment, a string with no escape or template, a word, or any other one character.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"#[^\n]*|//[^\n]*|/\*(?s:.*?)(?:\*/|\z)|"[^"\\$%\n]*"|[a-z_]+|[^\s\x{feff}]"#)
        .expect("the pattern is valid")
});

#[derive(Clone, Debug)]
pub struct Locked {
    /// `host/namespace/name`, in lower case, and safe both as a path and inside quotes.
    pub address: String,
    pub version: Version,
    pub constraints: Option<String>,
    pub hashes: BTreeSet<String>,
    /// The offset just inside the `[` of `hashes`.
    hashes_at: usize,
}

impl Locked {
    /// Its place in an unpacked mirror, and in `.terraform/providers`.
    pub fn path(&self) -> PathBuf {
        [&self.address, &self.version.to_string(), &crate::platform()].iter().collect()
    }

    pub fn accepts(&self, hash: &str) -> bool {
        self.hashes.is_empty() || self.hashes.contains(hash)
    }
}

fn problem(message: String, line: Option<u32>) -> Problem {
    Problem::new(message, "Delete the file, and make it again with the engine's \"init\" command.")
        .at(NAME, line)
}

pub fn parse(text: &str) -> Result<Vec<Locked>, Problem> {
    parse_within_limits(text)?
}

/// The outer error is a limit that is passed, and the inner one a mistake in the file.
pub fn parse_within_limits(text: &str) -> Result<Result<Vec<Locked>, Problem>, Problem> {
    if text.len() > MAX_BYTES {
        return Err(problem(format!("The lock file is over {} MB.", MAX_BYTES >> 20), None));
    }
    let is_comment = |token: &str| ["#", "//", "/*"].iter().any(|start| token.starts_with(start));
    let tokens = TOKEN.find_iter(text).filter(|token| !is_comment(token.as_str()));
    let mut reader = Reader { tokens, at: 0 };
    let mut providers = Vec::new();
    while let Some(word) = reader.next() {
        let Some(provider) = (word == "provider").then(|| reader.provider()).flatten() else {
            let line = text[..reader.at].matches('\n').count() as u32 + 1;
            return Ok(Err(problem("Sluice cannot read the lock file here.".into(), Some(line))));
        };
        providers.push(provider);
        if providers.len() > MAX_PROVIDERS {
            return Err(problem(
                format!("The lock file has over {MAX_PROVIDERS} providers."),
                None,
            ));
        }
    }
    Ok(Ok(providers))
}

/// `text` with one more hash for each of `additions`, which are in the file's order.
pub fn with_hashes(text: &str, additions: &[(&Locked, String)]) -> String {
    let mut text = text.to_owned();
    for (locked, hash) in additions.iter().rev() {
        text.insert_str(locked.hashes_at, &format!("\n    \"{hash}\","));
    }
    text
}

struct Reader<I> {
    tokens: I,
    /// The end of the last token.
    at: usize,
}

impl<'a, I: Iterator<Item = Match<'a>>> Reader<I> {
    fn next(&mut self) -> Option<&'a str> {
        let token = self.tokens.next()?;
        self.at = token.end();
        Some(token.as_str())
    }

    fn skip(&mut self, sign: &str) -> Option<()> {
        (self.next()? == sign).then_some(())
    }

    fn provider(&mut self) -> Option<Locked> {
        let address = unquote(self.next()?).filter(|text| is_address(text))?.to_lowercase();
        self.skip("{")?;
        let (mut version, mut constraints, mut hashes, mut hashes_at) =
            (None, None, BTreeSet::new(), 0);
        loop {
            let name = self.next()?;
            if name == "}" {
                return Some(Locked { address, version: version?, constraints, hashes, hashes_at });
            }
            self.skip("=")?;
            match (name, self.next()?) {
                ("version", value) => version = Some(unquote(value)?.parse().ok()?),
                ("constraints", value) => constraints = Some(unquote(value)?.to_owned()),
                ("hashes", "[") => (hashes_at, hashes) = (self.at, self.list()?),
                (_, value) => _ = unquote(value)?,
            }
        }
    }

    fn list(&mut self) -> Option<BTreeSet<String>> {
        let mut items = BTreeSet::new();
        loop {
            match self.next()? {
                "]" => return Some(items),
                "," => {}
                item => _ = items.insert(unquote(item)?.to_owned()),
            }
        }
    }
}

fn unquote(token: &str) -> Option<&str> {
    token.strip_prefix('"')?.strip_suffix('"')
}

fn is_address(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c))
    };
    text.len() <= 255 && text.split('/').count() == 3 && text.split('/').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\u{feff}# \"comment\"\r\nprovider \"h.test:8443/acme/a\" {\r\n  version = \"1.2.3\"\r\n  \
        constraints = \">= 1, < 2\" /* ] */\r\n  hashes = [\r\n    \"h1:a//b=\",\r\n \"zh:1\" // x\r\n]\r\n}\r\n\
        provider \"h.test/acme/b\" {\n hashes = [\"zh:2\"]\n version = \"2.0.0-rc1\"\n}\n";

    #[test]
    fn hashes_are_added_to_the_right_providers() {
        let locked = parse(FILE).unwrap();
        let text = with_hashes(FILE, &[(&locked[0], "h1:x".into()), (&locked[1], "h1:y".into())]);
        let hashes = parse(&text).unwrap().into_iter().map(|locked| Vec::from_iter(locked.hashes));
        assert_eq!(
            hashes.collect::<Vec<_>>(),
            [vec!["h1:a//b=", "h1:x", "zh:1"], vec!["h1:y", "zh:2"]]
        );
    }

    #[test]
    fn hostile_files_are_refused() {
        for (from, to) in [
            ("h.test/acme/b", "../../b"),
            ("h.test/acme/b", "/acme/b"),
            ("h.test/acme/b", "h.test/*/*"),
            ("h.test/acme/b", "h.test/acme/${b}"),
            ("2.0.0-rc1", "../2.0.0"),
            ("[\"zh:2\"]", &"[".repeat(500_000)),
        ] {
            assert!(parse(&FILE.replace(from, to)).unwrap_err().line >= Some(10));
        }
        assert!(parse(&FILE.repeat(101)).unwrap_err().message.contains("200 providers"));
        assert!(parse(&" ".repeat(MAX_BYTES + 1)).is_err());
    }
}
