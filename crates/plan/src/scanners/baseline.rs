//! Which results the target branch has too. A result is known by its rule, its block and its
//! message, so it stays the same one on another line or in another file of its module.

use std::collections::HashMap;

use sluice_model::scanners::{ScanResult, Severity};

/// These are about a whole module, and point at whichever block comes first.
const RULES_OF_MODULES: [&str; 2] = ["terraform_required_providers", "terraform_required_version"];

/// A result, with where it is in the code.
#[derive(Clone, Debug)]
pub struct Placed {
    pub result: ScanResult,
    pub module: String,
    /// As in `resource.aws_vpc.main`.
    pub block: String,
    /// The text of the result's line.
    pub code: String,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    rule: String,
    severity: Severity,
    module: String,
    block: String,
    message: String,
    code: Option<String>,
}

impl Placed {
    fn identity(&self, with_code: bool) -> Identity {
        let ScanResult { rule, severity, message, .. } = &self.result;
        let has_block = !RULES_OF_MODULES.contains(&rule.as_str());
        Identity {
            rule: rule.clone(),
            severity: *severity,
            module: self.module.clone(),
            block: if has_block { self.block.clone() } else { String::new() },
            message: without_positions(message),
            code: with_code.then(|| self.code.split_whitespace().collect()),
        }
    }
}

/// Leaves out the words that name a file or a line, as in `main.tf:3,5-8` and `line 3`.
fn without_positions(message: &str) -> String {
    let mut previous = "";
    let words = message.split_whitespace().filter(|word| {
        let is_line = previous.eq_ignore_ascii_case("line") && word.starts_with(char::is_numeric);
        previous = word;
        !is_line && !word.contains(".tf:") && !word.ends_with(".tf")
    });
    Vec::from_iter(words).join(" ")
}

/// The results of `merged` that `target` lacks, with the most severe first. Each result of the
/// target excuses only one, so a second call of a module with a result is new.
pub fn introduced(mut merged: Vec<Placed>, mut target: Vec<Placed>) -> Vec<ScanResult> {
    // Where a block has several results of one kind, those on unchanged lines are the old ones.
    for with_code in [true, false] {
        let mut old: HashMap<_, Vec<_>> = HashMap::new();
        for placed in target {
            old.entry(placed.identity(with_code)).or_default().push(placed);
        }
        merged.retain(|new| old.get_mut(&new.identity(with_code)).and_then(Vec::pop).is_none());
        target = old.into_values().flatten().collect();
    }
    let mut results = Vec::from_iter(merged.into_iter().map(|placed| placed.result));
    results.sort_by(|a, b| b.severity.cmp(&a.severity).then_with(|| a.cmp(b)));
    results.dedup();
    results
}
