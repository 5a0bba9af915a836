//! The `scanners` of a repository in `repos.yaml`. The doc comments on its keys are the schema's
//! descriptions.

use std::io::{self, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sluice_model::scanners::{Program, Scanner, Severity};

use super::yaml::{self, At, ProblemReport};

/// Each plan's task holds a copy of the config.
const CONFIG_BYTES: usize = 64 * 1024;
const MAX_SCANNERS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Scanner")]
pub struct ScannerEntry {
    /// tflint, trivy or checkov. With a command, any name.
    name: At<String>,
    /// A program on the workers that prints SARIF, and its arguments. No shell reads them.
    command: Option<At<Vec<String>>>,
    /// More arguments for the program.
    args: Option<Vec<String>>,
    /// The program's config file on the server, relative to repos.yaml.
    config: Option<At<String>>,
    /// The lowest severity of a new result that blocks the apply. Default: none does.
    block: Option<SeverityName>,
    /// Let a comment in the merge request's code silence a result. Default: false.
    allow_inline_ignores: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Severity")]
enum SeverityName {
    Low,
    Medium,
    High,
    Critical,
}

/// Reads the config files too, which lie beside `repos.yaml`. `None` for an empty list.
pub fn read(entries: Vec<ScannerEntry>, report: &mut ProblemReport) -> Option<Vec<Scanner>> {
    let mut scanners: Vec<Scanner> = Vec::new();
    for entry in entries {
        let At { value: name, line } = &entry.name;
        report.check_name("scanner", &entry.name);
        if scanners.iter().any(|scanner| scanner.name == *name) {
            report.add(*line, format!("scanner {name:?} is listed twice"), "Remove or rename one.");
        } else if scanners.len() == MAX_SCANNERS {
            report.add(*line, format!("there are over {MAX_SCANNERS} scanners"), "Remove some.");
        }
        scanners.extend(entry.read(report));
    }
    (!scanners.is_empty()).then_some(scanners)
}

impl ScannerEntry {
    fn read(self, report: &mut ProblemReport) -> Option<Scanner> {
        let (program, mut args) = self.program(report)?;
        args.extend(self.args.unwrap_or_default());
        let dir = Path::new(report.file).parent().unwrap_or(Path::new(""));
        let config = self.config.and_then(|At { value, line }| {
            let text = read_config(&dir.join(&value)).map_err(|why| {
                let message = format!("the config {value:?} cannot be used: {why}");
                report.add(line, message, "Give the path of a file that the server can read.");
            });
            text.ok()
        });
        let scanner = Scanner {
            name: self.name.value,
            program,
            args,
            config,
            block: self.block.map(|name| match name {
                SeverityName::Low => Severity::Low,
                SeverityName::Medium => Severity::Medium,
                SeverityName::High => Severity::High,
                SeverityName::Critical => Severity::Critical,
            }),
            allow_inline_ignores: self.allow_inline_ignores == Some(true),
            digest: String::new(),
        };
        let digest = hex::encode(Sha256::digest(serde_json::json!(scanner).to_string()));
        Some(Scanner { digest, ..scanner })
    }

    fn program(&self, report: &mut ProblemReport) -> Option<(Program, Vec<String>)> {
        let Some(command) = &self.command else {
            let At { value: name, line } = &self.name;
            let program = Program::built_in(name);
            if program.is_none() {
                let known = yaml::suggest(name, &["tflint", "trivy", "checkov"]);
                let fix = format!("{known} For another program, add a command.");
                report.add(*line, format!("scanner {name:?} is not built in"), fix);
            }
            return Some((program?, Vec::new()));
        };
        // A relative path would be looked up among the repository's files.
        let is_on_worker = |program: &str| {
            program.starts_with('/') || !(program.is_empty() || program.contains(['/', ' ']))
        };
        match command.value.split_first() {
            Some((program, args)) if is_on_worker(program) => {
                Some((Program::Other(program.clone()), args.to_vec()))
            }
            _ => {
                report.add(
                    command.line,
                    "this command does not start with a program's name or absolute path",
                    "Write one such as [tfsec, --format, sarif, .].",
                );
                None
            }
        }
    }
}

fn read_config(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    if std::fs::File::open(path)?.take(CONFIG_BYTES as u64 + 1).read_to_string(&mut text)?
        > CONFIG_BYTES
    {
        return Err(io::Error::other(format!("it is over {} KB", CONFIG_BYTES / 1024)));
    }
    Ok(text)
}
