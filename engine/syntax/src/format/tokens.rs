//! Splits a file that is known to be valid into tokens, comments included.

use std::borrow::Cow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    /// An operator, or punctuation other than a bracket.
    Sign,
    Open,
    Close,
    /// `${` or `%{`.
    OpenSequence,
    CloseSequence,
    OpenQuote,
    CloseQuote,
    OpenHeredoc,
    CloseHeredoc,
    /// The literal text of a string or a heredoc.
    Text,
    /// A comment. One that runs to the end of its line includes the line break.
    Comment,
    LineBreak,
}

#[derive(Clone)]
pub struct Token<'a> {
    pub kind: Kind,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Token<'a> {
    pub fn new(kind: Kind, text: &'a str) -> Self {
        Self { kind, bytes: text.as_bytes().into() }
    }

    /// Whether this is the name, sign or bracket `text`.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Name | Kind::Sign | Kind::Open | Kind::Close)
            && *self.bytes == *text.as_bytes()
    }

    pub fn ends_line(&self) -> bool {
        matches!(self.kind, Kind::LineBreak | Kind::Comment) && self.bytes.ends_with(b"\n")
    }

    /// How the token changes the number of open brackets.
    pub fn nesting(&self) -> isize {
        match self.kind {
            Kind::Open | Kind::OpenSequence => 1,
            Kind::Close | Kind::CloseSequence => -1,
            _ => 0,
        }
    }
}

/// What the text at some position is within.
#[derive(Clone, Copy)]
enum Within<'a> {
    Braces,
    Sequence,
    Quotes,
    Heredoc { marker: &'a [u8] },
}

const LONG_SIGNS: [&[u8]; 9] = [b"...", b"==", b"!=", b"<=", b">=", b"&&", b"||", b"::", b"=>"];

/// Returns the tokens, and the number of blanks after the last.
pub fn split(bytes: &[u8]) -> (Vec<Token<'_>>, usize) {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let (mut tokens, mut open) = (Vec::<Token>::new(), Vec::new());
    loop {
        let within = open.last().copied();
        let is_code = !matches!(within, Some(Within::Quotes | Within::Heredoc { .. }));
        let blanks = if is_code { run(rest, |byte| byte == b' ' || byte == b'\t') } else { 0 };
        rest = &rest[blanks..];
        if rest.is_empty() {
            return (tokens, blanks);
        }
        let (kind, length) = match within {
            Some(Within::Quotes) => in_quotes(rest),
            Some(Within::Heredoc { marker }) => {
                in_heredoc(rest, marker, tokens.last().is_some_and(|it| it.bytes.ends_with(b"\n")))
            }
            _ => in_code(rest, matches!(within, Some(Within::Sequence))),
        };
        let (text, after) = rest.split_at(length.clamp(1, rest.len()));
        match (kind, text) {
            (Kind::Open, b"{") => open.push(Within::Braces),
            (Kind::OpenSequence, _) => open.push(Within::Sequence),
            (Kind::OpenQuote, _) => open.push(Within::Quotes),
            (Kind::OpenHeredoc, [_, _, b'-', marker @ ..] | [_, _, marker @ ..]) => {
                open.push(Within::Heredoc { marker: marker.trim_ascii() });
            }
            (Kind::Close, b"}")
            | (Kind::CloseSequence | Kind::CloseQuote | Kind::CloseHeredoc, _) => {
                open.pop();
            }
            _ => {}
        }
        tokens.push(Token { kind, bytes: text.into() });
        rest = after;
    }
}

fn run(bytes: &[u8], holds: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| holds(**byte)).count()
}

/// The length of the first line, with its line break.
fn line_length(bytes: &[u8]) -> usize {
    bytes.len().min(run(bytes, |byte| byte != b'\n') + 1)
}

fn in_code(rest: &[u8], is_in_sequence: bool) -> (Kind, usize) {
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | 128..);
    match rest {
        [b'\n', ..] | [b'\r', b'\n', ..] => (Kind::LineBreak, line_length(rest)),
        [b'#', ..] | [b'/', b'/', ..] => (Kind::Comment, line_length(rest)),
        [b'/', b'*', inside @ ..] => {
            let end = inside.windows(2).position(|pair| pair == b"*/");
            (Kind::Comment, end.map_or(rest.len(), |end| end + 4))
        }
        [b'"', ..] => (Kind::OpenQuote, 1),
        [b'<', b'<', ..] => (Kind::OpenHeredoc, line_length(rest)),
        [b'~', b'}', ..] => (Kind::CloseSequence, 2),
        [b'}', ..] if is_in_sequence => (Kind::CloseSequence, 1),
        [b'(' | b'[' | b'{', ..] => (Kind::Open, 1),
        [b')' | b']' | b'}', ..] => (Kind::Close, 1),
        [b'0'..=b'9', ..] => (Kind::Number, number_length(rest)),
        [first, ..] if *first != b'-' && is_in_name(*first) => (Kind::Name, run(rest, is_in_name)),
        _ => {
            let long = LONG_SIGNS.iter().find(|sign| rest.starts_with(sign));
            (Kind::Sign, long.map_or(1, |sign| sign.len()))
        }
    }
}

/// A number may hold dots, but does not end in one.
fn number_length(bytes: &[u8]) -> usize {
    let (mut at, mut end) = (0, 0);
    loop {
        at += match bytes[at..] {
            [b'0'..=b'9' | b'.', ..] => 1,
            [b'e' | b'E', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return end,
        };
        if bytes[at - 1] != b'.' {
            end = at;
        }
    }
}

fn in_quotes(rest: &[u8]) -> (Kind, usize) {
    if rest.starts_with(b"\"") { (Kind::CloseQuote, 1) } else { in_template(rest, true) }
}

fn in_heredoc(rest: &[u8], marker: &[u8], is_line_start: bool) -> (Kind, usize) {
    if is_line_start {
        let line = &rest[..run(rest, |byte| byte != b'\n')];
        if str::from_utf8(line).is_ok_and(|line| line.trim().as_bytes() == marker) {
            return (Kind::CloseHeredoc, line.strip_suffix(b"\r").unwrap_or(line).len());
        }
    }
    in_template(rest, false)
}

/// The start of a sequence, or else the text up to the next one or to the end of its line.
fn in_template(rest: &[u8], is_quoted: bool) -> (Kind, usize) {
    let mut at = 0;
    loop {
        at += match rest[at..] {
            [b'$' | b'%', b'{', b'~', ..] if at == 0 => return (Kind::OpenSequence, 3),
            [b'$' | b'%', b'{', ..] if at == 0 => return (Kind::OpenSequence, 2),
            [] | [b'$' | b'%', b'{', ..] => return (Kind::Text, at),
            [b'"', ..] if is_quoted => return (Kind::Text, at),
            [b'\n', ..] => return (Kind::Text, at + 1),
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
            [b'\\', _, ..] if is_quoted => 2,
            _ => 1,
        };
    }
}
