//! Replaces the spellings of Terraform 0.11: `"${x}"`, quoted types, and labels without quotes.

use std::fmt::Write;

use sluice_engine_value::text::quote;

use super::tokens::{Kind, Token};
use crate::{FileId, parse_expression};

pub fn modernise<'a>(mut rest: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut out = Vec::with_capacity(rest.len());
    // For each open block, whether it is a `variable`.
    let mut blocks = Vec::new();
    while let [first, after @ ..] = rest {
        out.push(first.clone());
        rest = after;
        if first.is("}") {
            blocks.pop();
        }
        if first.kind != Kind::Name {
            continue;
        }
        let head = rest.iter().position(|it| it.is("=") || it.is("{")).unwrap_or(rest.len());
        if rest.get(head).is_some_and(|sign| sign.is("=")) {
            let start = head + 1 + leading_comments(rest[head + 1..].iter());
            out.extend_from_slice(&rest[..start]);
            let (value, after) = rest[start..].split_at(value_length(&rest[start..]));
            if blocks == [true] && first.is("type") {
                write_type(value, &mut out);
            } else {
                write_value(value, &mut out);
            }
            rest = after;
        } else {
            let (labels, after) = rest.split_at(head - leading_comments(rest[..head].iter().rev()));
            write_labels(labels, &mut out);
            blocks.push(first.is("variable"));
            rest = after;
        }
    }
    out
}

fn leading_comments<'t>(tokens: impl Iterator<Item = &'t Token<'t>>) -> usize {
    tokens.take_while(|token| token.kind == Kind::Comment).count()
}

/// The number of tokens in the attribute's value at the start of `tokens`.
fn value_length(tokens: &[Token]) -> usize {
    let mut depth = 0;
    let is_within = |token: &&Token| {
        depth += token.nesting();
        depth > 0 || (depth == 0 && !token.ends_line())
    };
    let length = tokens.iter().take_while(is_within).count();
    length - leading_comments(tokens[..length].iter().rev())
}

fn write_type<'a>(value: &[Token<'a>], out: &mut Vec<Token<'a>>) {
    let (name, element) = match value {
        [name] if ["list", "map", "set"].iter().any(|it| name.is(it)) => (name, Some("any")),
        [open, name, _] if open.kind == Kind::OpenQuote => match &*name.bytes {
            b"string" => (name, None),
            b"list" | b"map" => (name, Some("string")),
            _ => return out.extend_from_slice(value),
        },
        _ => return out.extend_from_slice(value),
    };
    out.push(Token { kind: Kind::Name, ..name.clone() });
    if let Some(element) = element {
        let parts = [(Kind::Open, "("), (Kind::Name, element), (Kind::Close, ")")];
        out.extend(parts.map(|(kind, text)| Token::new(kind, text)));
    }
}

fn write_value<'a>(value: &[Token<'a>], out: &mut Vec<Token<'a>>) {
    let Some(inner) = sole_interpolation(value) else { return out.extend_from_slice(value) };
    let has_parentheses = matches!(inner, [first, .., last] if first.is("(") && last.is(")"));
    let needs_parentheses = !has_parentheses && inner.iter().any(|it| it.kind == Kind::LineBreak);
    out.extend(needs_parentheses.then(|| Token::new(Kind::Open, "(")));
    out.extend_from_slice(inner);
    out.extend(needs_parentheses.then(|| Token::new(Kind::Close, ")")));
}

/// The `x` of a value that is nothing but `"${x}"`, without line breaks around it.
fn sole_interpolation<'t, 'a>(value: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    let [open, start, inner @ .., end, close] = value else { return None };
    let frame = [Kind::OpenQuote, Kind::OpenSequence, Kind::CloseSequence, Kind::CloseQuote];
    if [open, start, end, close].map(|token| token.kind) != frame || start.bytes[0] != b'$' {
        return None;
    }
    let mut quotes = 0;
    for token in inner {
        match token.kind {
            Kind::OpenQuote => quotes += 1,
            Kind::CloseQuote => quotes -= 1,
            Kind::OpenSequence | Kind::CloseSequence if quotes == 0 => return None,
            _ => {}
        }
    }
    let is_content = |token: &Token| token.kind != Kind::LineBreak;
    Some(&inner[inner.iter().position(is_content)?..=inner.iter().rposition(is_content)?])
}

/// Writes each label in quotes. As in OpenTofu, comments before and between labels are dropped.
fn write_labels<'a>(labels: &[Token<'a>], out: &mut Vec<Token<'a>>) {
    for token in labels {
        match token.kind {
            Kind::Comment => {}
            Kind::Name => out.extend([
                Token::new(Kind::OpenQuote, "\""),
                Token { kind: Kind::Text, ..token.clone() },
                Token::new(Kind::CloseQuote, "\""),
            ]),
            Kind::Text => out.push(match with_canonical_escapes(&token.bytes) {
                Some(text) => Token { kind: Kind::Text, bytes: text.into_bytes().into() },
                None => token.clone(),
            }),
            _ => out.push(token.clone()),
        }
    }
}

fn with_canonical_escapes(written: &[u8]) -> Option<String> {
    let quoted = format!("\"{}\"", str::from_utf8(written).ok()?);
    let mut text = String::new();
    for c in parse_expression(FileId::default(), &quoted).ok()?.as_text()?.chars() {
        let escaped = quote(&c.to_string());
        _ = match c {
            '\n' | '\r' | '\t' | '"' | '\\' => text.write_str(&escaped[1..escaped.len() - 1]),
            _ if !escaped.contains('\\') => text.write_char(c),
            ..='\u{ffff}' => write!(text, "\\u{:04x}", c as u32),
            _ => write!(text, "\\U{:08x}", c as u32),
        };
    }
    Some(text.replace("${", "$${").replace("%{", "%%{"))
}
