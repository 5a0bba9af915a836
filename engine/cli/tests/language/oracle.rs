//! Evaluates the same expressions in our console and in OpenTofu's.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use sluice_engine_module::inputs::VariableArgument;
use sluice_engine_syntax::{Diagnostic, Severity, Sources};
use tempfile::TempDir;

use crate::console::{Console, answer};

const BETWEEN: &str = "\"<next>\"\n";

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Printed(String),
    Failed,
    /// Our engine says that it cannot match OpenTofu, or OpenTofu crashes.
    Abstained,
}

pub struct Project {
    pub dir: TempDir,
    pub environment: Vec<(String, String)>,
    pub flags: Vec<String>,
}

impl Project {
    pub fn of<B: AsRef<[u8]>>(files: &[(&str, B)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            std::fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(dir.path().join(name), bytes).unwrap();
        }
        Self {
            environment: vec![("HOME".into(), dir.path().display().to_string())],
            flags: Vec::new(),
            dir,
        }
    }

    pub fn tofu(&self, command: &str, input: &str) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let tofu =
            format!("{}/base/bin/tofu", std::env::var("SLUICE_TOOLS").expect("run scripts/test"));
        let mut tofu = Command::new(tofu);
        tofu.args([command, "-no-color"])
            .args(&self.flags)
            .current_dir(&self.dir)
            .stdin(stdin)
            .env_clear();
        tofu.env("CHECKPOINT_DISABLE", "1").envs(self.environment.iter().cloned()).output().unwrap()
    }

    /// OpenTofu's answer to each line. An error ends its console, so a new console goes on from
    /// there.
    pub fn theirs(&self, lines: &[String]) -> Vec<Answer> {
        let mut answers = Vec::new();
        while answers.len() < lines.len() {
            let input = lines[answers.len()..]
                .iter()
                .fold(BETWEEN.to_owned(), |input, line| input + line + "\n" + BETWEEN);
            let output = self.tofu("console", &input);
            let printed = String::from_utf8_lossy(&output.stdout);
            // Warnings come before the first separator, and are skipped.
            let mut parts: Vec<_> = printed.split(BETWEEN).skip(1).collect();
            parts.pop();
            answers.extend(
                parts.iter().map(|part| Answer::Printed(part.trim_matches('\n').to_owned())),
            );
            if answers.len() < lines.len() {
                answers.push(if output.status.code() == Some(1) || output.status.success() {
                    Answer::Failed
                } else {
                    Answer::Abstained
                });
            }
        }
        answers
    }

    pub fn open(&self, sources: &mut Sources) -> (Console, Vec<Diagnostic>) {
        let argument = |flag: &String| match flag.split_once('=').unwrap() {
            ("-var", pair) => VariableArgument::Value(pair.to_owned()),
            (_, file) => VariableArgument::File(self.dir.path().join(file)),
        };
        Console::open(
            self.dir.path(),
            self.environment.clone(),
            &self.flags.iter().map(argument).collect::<Vec<_>>(),
            sources,
        )
    }

    pub fn ours(&self, lines: &[String]) -> Vec<Answer> {
        let mut sources = Sources::default();
        let (console, found) = self.open(&mut sources);
        let scope = console.scope();
        let is_loaded = !found.iter().any(Diagnostic::is_error);
        let ask = |line: &String| match answer(line, &scope, &mut sources) {
            Ok(printed) if is_loaded => Answer::Printed(printed),
            Err(errors) if errors[0].severity == Severity::Refusal => Answer::Abstained,
            _ => Answer::Failed,
        };
        lines.iter().map(ask).collect()
    }

    /// Compares for each expression whether it fails, its value, its type, its marks, and whether
    /// it may be null. Returns the differences, and the expressions on which an engine abstains.
    pub fn compare(&self, exprs: &[String]) -> (Vec<String>, Vec<String>) {
        let mut differences = Vec::new();
        let mut abstentions = Vec::new();
        let mut probes = Vec::new();
        let mut ask = |lines: &[String]| {
            let ours = self.ours(lines);
            let theirs = self.theirs(lines);
            for ((line, ours), theirs) in lines.iter().zip(&ours).zip(&theirs) {
                if [ours, theirs].contains(&&Answer::Abstained) {
                    abstentions.push(line.clone());
                } else if ours != theirs {
                    differences.push(format!("{line}\n    ours: {ours:?}\n  theirs: {theirs:?}"));
                }
            }
            ours.into_iter()
                .zip(theirs)
                .map(|(ours, theirs)| {
                    ours == theirs
                        && ours != Answer::Failed
                        && ours != Answer::Printed("false".into())
                })
                .collect::<Vec<_>>()
        };
        for (expr, works) in exprs
            .iter()
            .zip(ask(&exprs.iter().map(|expr| format!("can({expr})")).collect::<Vec<_>>()))
        {
            probes.extend(
                [
                    expr.clone(),
                    format!("type({expr})"),
                    format!("[contains([], [{expr}]), ({expr}) == null]"),
                ]
                .into_iter()
                .filter(|_| works),
            );
        }
        ask(&probes);
        (differences, abstentions)
    }
}

#[track_caller]
pub fn assert_none(findings: &[String]) {
    assert!(
        findings.is_empty(),
        "{} findings:\n{}",
        findings.len(),
        findings[..findings.len().min(60)].join("\n")
    );
}
