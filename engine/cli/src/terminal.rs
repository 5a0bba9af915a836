//! What the user reads and types.

use std::collections::HashSet;
use std::io::Write;

use sluice_engine_core::Progress;
use sluice_engine_syntax::{Diagnostic, Severity, Sources};

use crate::{colour, json_log};

/// The last line of a command that failed because the engine does not support something.
pub const REFUSAL: &str =
    "The embedded engine refuses this project. OpenTofu may be able to run it.";

/// Prints a line and ignores errors, since an apply must not die when its output is closed.
pub fn print_message(text: &str) {
    if json_log::is_on() {
        json_log::log(text);
    } else {
        _ = writeln!(std::io::stdout().lock(), "{text}");
    }
}

pub fn print_progress(progress: &Progress) {
    if json_log::is_on() {
        json_log::progress(progress);
    } else if progress.event.is_logged() {
        print_message(&progress.to_string());
    }
}

/// Prints the last line of a command that has succeeded.
pub fn print_success(text: &str) {
    print_message(&colour::success(text));
}

/// Prints a command's result. A failure is an error here, since a result must not be lost silently.
pub fn print(bytes: &[u8]) -> Result<(), Diagnostic> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(why) if why.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::error("The output cannot be written", format!("{why}.")))
        }
        _ => Ok(()),
    }
}

pub fn confirm(question: &str) -> Result<(), Diagnostic> {
    print_message(&format!("\n{question} Only \"yes\" goes on."));
    match std::io::stdin().lines().next().and_then(Result::ok) {
        Some(answer) if answer.trim() == "yes" => Ok(()),
        _ => Err(Diagnostic::error("Cancelled", "Nothing was changed.")),
    }
}

/// Prints the diagnostics, and returns whether none is an error. A warning is shown once for each
/// position in the source.
pub fn report(diagnostics: &[Diagnostic], sources: &Sources) -> bool {
    const SHOWN: usize = 50;
    let mut seen = HashSet::new();
    let mut err = std::io::stderr().lock();
    let (errors, mut warnings): (Vec<_>, Vec<_>) =
        diagnostics.iter().partition(|diagnostic| diagnostic.is_error());
    warnings.retain(|warning| {
        seen.insert((
            &warning.summary,
            warning.span,
            warning.span.is_none().then_some(&warning.detail),
        ))
    });
    if json_log::is_on() {
        warnings.iter().chain(&errors).for_each(|it| json_log::diagnostic(it, sources));
        return errors.is_empty();
    }
    for all in [&warnings, &errors] {
        for diagnostic in all.iter().take(SHOWN) {
            _ = write!(err, "\n{}", colour::diagnostic(diagnostic.show(sources)));
        }
        if all.len() > SHOWN {
            _ = writeln!(err, "\nAnd {} more.", all.len() - SHOWN);
        }
    }
    if errors.iter().any(|error| error.severity == Severity::Refusal) {
        _ = writeln!(err, "\n{REFUSAL}");
    }
    errors.is_empty()
}

/// Prints a command's result as a line. See [`print`].
pub fn print_line(text: &str) -> sluice_engine_core::EngineResult {
    print(text.as_bytes())?;
    Ok(print(b"\n")?)
}
