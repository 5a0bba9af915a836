//! Colour, for a terminal only.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_OFF: AtomicBool = AtomicBool::new(false);

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

/// Follows `-no-color`.
pub fn set_off(is_off: bool) {
    IS_OFF.store(is_off, Ordering::Relaxed);
}

pub fn is_on(stream: &impl IsTerminal) -> bool {
    !IS_OFF.load(Ordering::Relaxed)
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
        && stream.is_terminal()
}

/// Colours each line of `text` by the first of `styles` whose start it has.
fn by_line(text: &str, styles: &[(&str, &str)]) -> String {
    let painted = text.split('\n').map(|line| {
        match styles.iter().find(|(start, _)| line.starts_with(start)) {
            Some((_, style)) => format!("\x1b[{style}m{line}\x1b[0m"),
            None => line.to_owned(),
        }
    });
    Vec::from_iter(painted).join("\n")
}

/// Colours a plan, whose lines have their sign in the first column.
pub fn plan(text: String) -> String {
    let styles = [("+", GREEN), ("-", RED), ("!", YELLOW), ("#", CYAN), ("Plan: ", BOLD)];
    if is_on(&std::io::stdout()) { by_line(&text, &styles) } else { text }
}

pub fn success(text: &str) -> String {
    if is_on(&std::io::stdout()) { by_line(text, &[("", GREEN)]) } else { text.to_owned() }
}

/// Colours the first line of a diagnostic.
pub fn diagnostic(text: String) -> String {
    match text.split_once('\n').filter(|_| is_on(&std::io::stderr())) {
        Some((first, rest)) => {
            format!("{}\n{rest}", by_line(first, &[("Error", RED), ("", YELLOW)]))
        }
        None => text,
    }
}
