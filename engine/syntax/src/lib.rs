//! The language's two syntaxes, in one tree with a span on everything.
//!
//! Parsing never gives up on a file: it returns what it could read, and an error for each item that
//! it could not.

mod body;
mod diagnostic;
mod expr;
mod format;
mod json;
mod native;
mod source;

pub use body::{Attribute, Block, Body, Name};
pub use diagnostic::{Diagnostic, Severity, did_you_mean};
pub use expr::{Binding, Call, Expr, ExprKind, For, Operator, StepKind, TraversalStep, Unary};
pub use format::format_file;
pub use native::is_identifier;
pub use source::{FileId, SourceFile, Sources, Span};

use sluice_engine_value::Value;

pub const FILE_BYTES: usize = 64 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syntax {
    Native,
    Json,
}

impl Syntax {
    pub fn of(path: &str) -> Self {
        if path.ends_with(".json") { Self::Json } else { Self::Native }
    }
}

pub fn parse_file(syntax: Syntax, file: FileId, bytes: &[u8]) -> (Body, Vec<Diagnostic>) {
    match check_size(file, bytes) {
        Err(error) => (Body::default(), vec![error]),
        Ok(()) if syntax == Syntax::Native => native::file(file, bytes),
        Ok(()) => json::file(file, bytes)
            .map_or_else(|error| (Body::default(), vec![error]), |body| (body, Vec::new())),
    }
}

pub fn parse_expression(file: FileId, text: &str) -> Result<Expr, Diagnostic> {
    check_size(file, text.as_bytes()).and_then(|()| native::expression(Span::at(file, 0), text))
}

/// Parses a template: text with `${ }` and `%{ }` in it, and no quotes around it.
pub fn parse_template(file: FileId, text: &str) -> Result<Expr, Diagnostic> {
    check_size(file, text.as_bytes()).and_then(|()| native::template(Span::at(file, 0), text))
}

fn check_size(file: FileId, bytes: &[u8]) -> Result<(), Diagnostic> {
    if bytes.len() <= FILE_BYTES {
        return Ok(());
    }
    let detail = format!("A file may be at most {} MB. Split it.", FILE_BYTES >> 20);
    Err(Diagnostic::error("File too large", detail).at(Span::at(file, 0)).refusing())
}

fn number(digits: &str, span: Span) -> Result<Value, Diagnostic> {
    let number = digits.parse::<sluice_engine_value::Number>();
    number.map(Value::from).map_err(|why| Diagnostic::caused("Invalid number", &why).at(span))
}
