//! The operator's scanners, and what they find in a change. Every text in a report is masked.

use serde::{Deserialize, Serialize};

use crate::text::count;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scanner {
    pub name: String,
    pub program: Program,
    /// Arguments that follow Sluice's own.
    pub args: Vec<String>,
    /// The text of the operator's config file for the program.
    pub config: Option<String>,
    /// The lowest severity that blocks the apply.
    pub block: Option<Severity>,
    pub allow_inline_ignores: bool,
    /// A digest of all the other fields.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Tflint,
    Trivy,
    Checkov,
    /// The name or the absolute path of a program that prints SARIF.
    Other(String),
}

impl Program {
    pub fn built_in(name: &str) -> Option<Self> {
        [Self::Tflint, Self::Trivy, Self::Checkov].into_iter().find(|it| it.file_name() == name)
    }

    pub fn file_name(&self) -> &str {
        match self {
            Self::Tflint => "tflint",
            Self::Trivy => "trivy",
            Self::Checkov => "checkov",
            Self::Other(name) => name,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ScanResult {
    pub severity: Severity,
    /// The path from the repository's root.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub rule: String,
    pub message: String,
}

impl ScanResult {
    /// `file:line`, or as much of that as the scanner gave.
    pub fn location(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(self.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
    }
}

/// What one scanner says about one project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanReport {
    pub scanner: String,
    /// See [`Scanner::digest`].
    pub digest: String,
    pub block: Option<Severity>,
    /// The first of the results that the change introduces, with the most severe first.
    pub results: Vec<ScanResult>,
    pub more_results: usize,
    /// Why the scanner failed.
    pub error: Option<String>,
    /// What limits the report, as a sentence.
    pub note: Option<String>,
}

impl ScanReport {
    pub fn total(&self) -> usize {
        self.results.len() + self.more_results
    }

    pub fn is_blocking(&self, result: &ScanResult) -> bool {
        self.block.is_some_and(|lowest| result.severity >= lowest)
    }

    /// A scanner that failed may have missed a result of any severity.
    pub fn blocks(&self) -> bool {
        (self.block.is_some() && self.error.is_some())
            || self.results.iter().any(|result| self.is_blocking(result))
    }

    /// What follows the scanner's name, wherever the report shows.
    pub fn verdict(&self) -> String {
        let what = match self.total() {
            _ if self.error.is_some() => "failed".to_owned(),
            0 => "found nothing new".to_owned(),
            total => format!("has {}", count(total, "new result")),
        };
        if self.blocks() { format!("{what}, and blocks the apply") } else { what }
    }
}
