//! Colours a line of a log or a diff, by how it starts and by the escape codes that it holds.

use std::sync::LazyLock;

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use regex::bytes::Regex;

/// Each CSS class, with the beginnings of the lines that get it.
const SHAPES: [(&str, &[&str]); 6] = [
    ("del", &["- ", "-/+ ", "+/- ", "Error", "│ Error"]),
    ("add", &["+ ", "Apply complete!", "No changes."]),
    ("mod", &["~ ", "! ", "Warning", "│ Warning"]),
    ("own", &["sluice: ", "$ ", "<= "]),
    ("bold", &["Plan: ", "Changes to Outputs:", "Outputs:"]),
    ("dim", &["# ", "["]),
];

/// `init` lists providers and modules with a dash, and deletes none of them.
static INIT_ITEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^- (?:[A-Z][a-z]+ [^=\s]|\S+ in \S+\s*$|\S+ is built in)").expect("it is valid")
});

pub struct ColouredLine {
    pub class: &'static str,
    /// Pieces of the text, each with its CSS class, which may be empty.
    pub spans: Vec<(&'static str, String)>,
}

impl ColouredLine {
    /// Matches of `search` get the class `hit`.
    pub fn new(line: &[u8], search: Option<&Regex>) -> Self {
        let mut painter = Painter { search, colour: "", text: String::new(), spans: Vec::new() };
        let mut parser = Parser::<DefaultCharAccumulator>::new();
        // The parser would drop the byte that follows invalid UTF-8.
        for byte in String::from_utf8_lossy(line).bytes() {
            parser.advance(&mut painter, byte);
        }
        painter.end_span();
        let line = line.trim_ascii_start();
        let shape = SHAPES
            .iter()
            .find(|(_, starts)| starts.iter().any(|start| line.starts_with(start.as_bytes())));
        let shape = shape.filter(|_| !INIT_ITEM.is_match(line));
        Self { class: shape.map_or("", |(class, _)| class), spans: painter.spans }
    }
}

/// Collects printable text and tabs into spans. Drops every escape code but those for colours.
struct Painter<'a> {
    search: Option<&'a Regex>,
    colour: &'static str,
    /// The text since the last change of colour.
    text: String,
    spans: Vec<(&'static str, String)>,
}

impl Painter<'_> {
    fn end_span(&mut self) {
        let text = std::mem::take(&mut self.text).into_bytes();
        let mut push = |class, piece: &[u8]| {
            if !piece.is_empty() {
                self.spans.push((class, String::from_utf8_lossy(piece).into_owned()));
            }
        };
        let mut done = 0;
        for hit in self.search.iter().flat_map(|pattern| pattern.find_iter(&text)) {
            push(self.colour, &text[done..hit.start()]);
            push("hit", hit.as_bytes());
            done = hit.end();
        }
        push(self.colour, &text[done..]);
    }
}

impl Perform for Painter<'_> {
    fn print(&mut self, character: char) {
        if !character.is_ascii_control() {
            self.text.push(character);
        }
    }

    fn execute(&mut self, control: u8) {
        if control == b'\t' {
            self.text.push('\t');
        }
    }

    fn csi_dispatch(&mut self, codes: &Params, intermediates: &[u8], _ignore: bool, action: u8) {
        if action == b'm' && intermediates.is_empty() {
            self.end_span();
            self.colour = recolour(self.colour, codes);
        }
    }
}

/// Maps terminal colours to the page's own few classes, which are readable in both themes.
fn recolour(colour: &'static str, codes: &Params) -> &'static str {
    let codes = codes.iter().filter_map(<[u16]>::first);
    // The numbers after 38 or 48 are the parts of one colour, and not codes.
    let codes = codes.take_while(|code| !matches!(code, 38 | 48));
    codes.fold(colour, |colour, code| match code {
        0 | 39 => "",
        1 if colour.is_empty() => "bold",
        90 => "dim",
        31 | 91 => "del",
        32 | 92 => "add",
        33 | 93 => "mod",
        34..=36 | 94..=96 => "own",
        _ => colour,
    })
}

pub fn diff(text: &str) -> Vec<ColouredLine> {
    text.lines().map(|line| ColouredLine::new(line.as_bytes(), None)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_become_colours_or_go() {
        let line = ColouredLine::new(
            b"  + a \x1b[1;31mred\x1b[0m\x1b[2K\x1b]0;title\x07 \x1b[38;5;31mend\r\n",
            Some(&Regex::new("e").unwrap()),
        );
        let spans: Vec<_> =
            line.spans.iter().map(|(class, text)| format!("{class}:{text}")).collect();
        assert_eq!(
            (line.class, spans.join("|").as_str()),
            ("add", ":  + a |del:r|hit:e|del:d|: |hit:e|:nd")
        );
    }

    #[test]
    fn only_a_deletion_is_coloured_as_one() {
        let class = |line: &str| ColouredLine::new(line.as_bytes(), None).class;
        for line in [
            "- Installing hashicorp/aws v6.1.0...",
            "- Using previously-installed",
            "- db in ../db",
        ] {
            assert_eq!(class(line), "", "{line}");
        }
        for line in
            ["- aws_vpc.main will be destroyed", "      - Name = \"web\"", "  - resource \"a\" {"]
        {
            assert_eq!(class(line), "del", "{line}");
        }
    }

    #[test]
    fn tabs_and_invalid_utf_8_stay_and_control_characters_go() {
        let line = ColouredLine::new(b"\x1b[32mcaf\xe9 \t\xe2\x94\x82\x00\x7f\x1b[m!\x1b[", None);
        assert_eq!(line.spans, [("add", "caf\u{fffd} \t│".to_owned()), ("", "!".to_owned())]);
    }
}
