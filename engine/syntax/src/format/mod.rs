//! The canonical form of a file, as OpenTofu's `fmt` writes it.
//!
//! The form is defined on tokens and not on the syntax tree: line breaks and comments stay where
//! they are, and only the spaces between tokens change, apart from a few outdated spellings.

mod layout;
mod spelling;
mod tokens;

use crate::{Diagnostic, FileId, Span, Syntax, parse_file};

/// Formats a file in the native syntax. Fails with its syntax errors, if it has any.
pub fn format_file(file: FileId, bytes: &[u8]) -> Result<Vec<u8>, Vec<Diagnostic>> {
    let errors_in = |bytes| {
        let (_, mut found) = parse_file(Syntax::Native, file, bytes);
        found.retain(Diagnostic::is_error);
        found
    };
    let errors = errors_in(bytes);
    if !errors.is_empty() {
        return Err(errors);
    }
    let (tokens, trailing_space) = tokens::split(bytes);
    let mut formatted = layout::write(&spelling::modernise(&tokens));
    formatted.resize(formatted.len() + trailing_space, b' ');
    if formatted != bytes && !errors_in(&formatted).is_empty() {
        let detail = "Formatting would break this file, so it is left as it is. Look for a \
            \"${ … }\" around a value of several lines, and put parentheses in its place.";
        let error = Diagnostic::error("The file cannot be formatted", detail);
        return Err(error.at(Span::at(file, 0)).into());
    }
    Ok(formatted)
}
