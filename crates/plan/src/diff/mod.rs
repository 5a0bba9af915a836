//! Writes changes as lines for a `diff` code block.
//!
//! A changed value is a `-` line and a `+` line, the only signs that every forge colours. `!`
//! marks a change that has no such pair to show. Values are compared in clear, so that a changed
//! secret shows as changed, but each text is masked whole before it is split, escaped or cut.

mod canvas;
mod lists;
mod objects;
mod strings;
mod values;

pub use canvas::without_log_hints;
use canvas::{Canvas, Slot};

use crate::Masker;
use crate::change::{Change, Verb};
use crate::paths::{NO_PATHS, Paths};
use crate::value::Value;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For one resource, or for all outputs together.
    diff: usize,
    /// For one attribute or output, with all that it holds.
    attribute: usize,
    /// For one string or number, or one line of a string.
    scalar: usize,
}

impl Limits {
    pub const COMMENT: Self = Self { diff: 24 * 1024, attribute: 8 * 1024, scalar: 1024 };
    pub const LOG: Self = Self { diff: 1 << 30, attribute: 1 << 30, scalar: 1 << 30 };
}

/// What is shown under a resource's heading.
pub enum Body<'a> {
    None,
    /// Only what identifies the object.
    Name(&'a Value),
    /// Attributes by their names alone, each with its sign.
    Names(&'a [(char, &'a str)]),
    /// All that is set, under one sign.
    Whole(char, &'a Value),
    Updated {
        before: &'a Value,
        after: &'a Value,
    },
    Replaced {
        before: &'a Value,
        after: &'a Value,
        forced: &'a Paths,
    },
}

struct Painter<'a> {
    canvas: Canvas,
    masker: &'a Masker,
    limits: Limits,
    /// The object is made anew, so its computed and unset attributes say little.
    fresh: bool,
    /// Within a JSON document or an output, where a null or an empty value was put on purpose.
    literal: bool,
}

pub fn resource(
    heading: &str,
    notes: impl Iterator<Item = String>,
    body: &Body,
    masker: &Masker,
    limits: Limits,
) -> String {
    let mut canvas = Canvas::new(heading, limits.diff);
    notes.for_each(|note| canvas.line(' ', 1, &format!("# {note}")));
    let fresh = matches!(body, Body::Whole(..) | Body::Replaced { .. });
    let mut painter = Painter { canvas, masker, limits, fresh, literal: false };
    match *body {
        Body::None | Body::Name(Value::Null) | Body::Whole(_, Value::Null) => {}
        Body::Name(value) => painter.identity(value),
        Body::Names(names) => painter.bare_names(1, names.iter().copied()),
        Body::Whole(sign, Value::Object(fields)) => painter.fields(sign, 1, fields, true),
        Body::Whole(sign, value) => painter.value(sign, Slot::default().inside(), value),
        Body::Updated { before, after } => painter.root(before, after, &NO_PATHS),
        Body::Replaced { before, after, forced } => painter.root(before, after, forced),
    }
    painter.canvas.finish(1)
}

pub fn outputs(outputs: &[Change], masker: &Masker, limits: Limits) -> String {
    let canvas = Canvas::new("", limits.diff);
    let mut painter = Painter { canvas, masker, limits, fresh: false, literal: true };
    let labels = painter.labels(outputs.iter().map(|output| output.address.as_str()));
    for (Change { verb, before, after, .. }, label) in outputs.iter().zip(&labels) {
        let slot = Slot { label, ..Slot::default() };
        let outer = painter.canvas.narrow(limits.attribute);
        match verb {
            Verb::Create => painter.value('+', slot, after),
            Verb::Delete => painter.value('-', slot, before),
            _ => painter.change(slot, before, after, &NO_PATHS),
        }
        painter.canvas.widen(outer, 0);
    }
    painter.canvas.finish(0)
}

/// As [`outputs`], without their values.
pub fn output_names(outputs: &[Change], masker: &Masker) -> String {
    let limits = Limits::COMMENT;
    let canvas = Canvas::new("", limits.diff);
    let mut painter = Painter { canvas, masker, limits, fresh: false, literal: true };
    let sign = |verb| match verb {
        Verb::Create => '+',
        Verb::Delete => '-',
        _ => '!',
    };
    painter.bare_names(0, outputs.iter().map(|it| (sign(it.verb), it.address.as_str())));
    painter.canvas.finish(0)
}

impl Painter<'_> {
    fn bare_names<'n>(&mut self, depth: usize, names: impl Iterator<Item = (char, &'n str)>) {
        for (sign, name) in names {
            let name = self.key(name);
            self.canvas.line(sign, depth, &name);
        }
    }

    fn root(&mut self, before: &Value, after: &Value, forced: &Paths) {
        match (before, after) {
            (Value::Object(old), Value::Object(new)) => {
                self.changed_fields(1, old, new, forced, false)
            }
            _ => self.change(Slot::default().inside(), before, after, forced),
        }
    }
}
