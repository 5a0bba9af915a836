//! Turns off the comments that silence a scanner. This is done to the target branch's code too, so
//! a result that is silenced there is in the baseline, and is still not new.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The words of TFLint, Checkov, Terrascan, KICS and Semgrep.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"(?i)tflint-ignore|(checkov|bridgecrew|cortex|\bts):skip=|kics-scan|nosemgrep";
    Regex::new(words).expect("it is a regular expression")
});
/// Trivy and tfsec allow other parts before `ignore`, as in `trivy:exp:DATE:ignore:RULE`.
static TRIVY_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(trivy|tfsec):.*ignore:").expect("it is a regular expression")
});
/// JSON can spell any letter of a marker as an escape. An escaped backslash starts none.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\\|\\u00([2-7][0-9a-fA-F])").expect("it is a regular expression")
});

/// The text of the file at `path`, with every line where it was.
pub fn without_inline_ignores(path: &str, text: &str) -> String {
    let unescape = |found: &Captures| {
        let code = found.get(1).and_then(|digits| u8::from_str_radix(digits.as_str(), 16).ok());
        let plain = code.filter(|code| code.is_ascii_alphanumeric() || b"-:=".contains(code));
        plain.map_or_else(|| found[0].to_owned(), |code| char::from(code).to_string())
    };
    let text =
        if path.ends_with(".json") { ESCAPE.replace_all(text, unescape) } else { text.into() };
    // Only a letter changes, so that code which merely has such a word still parses.
    let text = MARKER.replace_all(&text, |found: &Captures| {
        let rest = found[0].chars().skip(1);
        String::from_iter(['x'].into_iter().chain(rest))
    });
    let disarm = |found: &Captures| found[0].replace("ignore:", "xgnore:");
    TRIVY_MARKER.replace_all(&text, disarm).into_owned()
}
