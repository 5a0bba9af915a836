//! Indents lines, spaces their tokens, and aligns the `=` and the comments of adjacent lines.

use sluice_engine_value::text::graphemes;

use super::tokens::{Kind, Token};

const INDENT: usize = 2;

/// A line in three columns. A heredoc is part of the line that starts it.
struct Line<'t> {
    start: &'t [Token<'t>],
    /// From the `=` on, if the line closes each bracket that it opens after that.
    value: &'t [Token<'t>],
    comment: &'t [Token<'t>],
    written: Vec<u8>,
}

fn nesting<'t>(tokens: impl IntoIterator<Item = &'t Token<'t>>) -> isize {
    tokens.into_iter().map(Token::nesting).sum()
}

impl<'t> Line<'t> {
    fn new(tokens: &'t [Token<'t>]) -> Self {
        let has_comment = matches!(tokens, [_, .., last] if last.kind == Kind::Comment);
        let (code, comment) = tokens.split_at(tokens.len() - usize::from(has_comment));
        let equals = (1..code.len()).find(|at| code[*at].is("="));
        let equals = equals.filter(|at| nesting(&code[*at..]) == 0);
        let (start, value) = code.split_at(equals.unwrap_or(code.len()));
        Self { start, value, comment, written: Vec::new() }
    }

    fn width(&self) -> usize {
        graphemes(&String::from_utf8_lossy(&self.written)).count()
    }

    fn append(&mut self, blanks: usize, tokens: &[Token]) {
        self.written.resize(self.written.len() + blanks, b' ');
        for (at, token) in tokens.iter().enumerate() {
            let is_spaced = match &tokens[..at] {
                [] => false,
                [before @ .., left] => has_space(before.last(), left, token),
            };
            self.written.extend(is_spaced.then_some(b' '));
            self.written.extend_from_slice(&token.bytes);
        }
    }
}

pub fn write(tokens: &[Token]) -> Vec<u8> {
    let mut lines = Vec::from_iter(tokens.split_inclusive(Token::ends_line).map(Line::new));
    indent(&mut lines);
    align(&mut lines, |line| line.value);
    align(&mut lines, |line| line.comment);
    lines.into_iter().flat_map(|line| line.written).collect()
}

/// Writes the first column. A line that opens brackets adds one level, however many it opens.
fn indent(lines: &mut [Line]) {
    // The number of brackets that each level has open.
    let mut levels: Vec<isize> = Vec::new();
    for line in lines {
        let opened = nesting(line.start.iter().take_while(|it| it.kind != Kind::OpenHeredoc));
        let mut to_close = -opened;
        while let Some(open) = levels.pop_if(|_| to_close > 0) {
            levels.extend((open > to_close).then_some(open - to_close));
            to_close -= open;
        }
        let is_empty = line.start[0].kind == Kind::LineBreak;
        line.append(if is_empty { 0 } else { INDENT * levels.len() }, line.start);
        levels.extend((opened > 0).then_some(opened));
    }
}

/// Writes a further column, at the same place in adjacent lines that have it.
fn align<'t>(lines: &mut [Line<'t>], column: impl Fn(&Line<'t>) -> &'t [Token<'t>]) {
    let groups = lines.chunk_by_mut(|a, b| column(a).is_empty() == column(b).is_empty());
    for group in groups.filter(|group| !column(&group[0]).is_empty()) {
        let widest = group.iter().map(Line::width).max().unwrap_or(0);
        for line in group {
            line.append(widest - line.width() + 1, column(line));
        }
    }
}

/// Whether a space goes between `left` and `right`. The first rule that fits decides.
fn has_space(before: Option<&Token>, left: &Token, right: &Token) -> bool {
    use Kind::*;
    let is_name_or_call = (left.kind == Name && (right.is("(") || right.is("::")))
        || (left.is("::") && right.kind == Name);
    let is_attached = left.is(".") || [".", ",", "..."].iter().any(|sign| right.is(sign));
    match (left.kind, right.kind) {
        (_, LineBreak) => false,
        _ if is_name_or_call || is_attached => false,
        _ if left.is(",") => true,
        (Text | OpenQuote | OpenHeredoc, _) | (_, Text | CloseQuote | CloseHeredoc) => false,
        _ if left.is("in") && before.is_some_and(|before| before.kind == Name) => true,
        (Name | Number | Close | CloseSequence, _) if right.is("[") => false,
        _ if left.is("!") => false,
        _ if left.is("-") => before.is_some_and(makes_minus_binary),
        _ if left.is("{") || right.is("}") => !(left.is("{") && right.is("}")),
        (OpenSequence, _) if right.is("{") => true,
        (_, CloseSequence) if left.is("}") => true,
        (CloseSequence, OpenSequence) => false,
        _ => left.nesting() <= 0 && right.nesting() >= 0,
    }
}

/// Whether a minus after `token` is spaced as a subtraction. OpenTofu does so after `=>`, `${` and
/// keywords too.
fn makes_minus_binary(token: &Token) -> bool {
    match token.kind {
        Kind::Open => false,
        Kind::Sign => ["=>", "...", ".", "::"].iter().any(|sign| token.is(sign)),
        _ => true,
    }
}
