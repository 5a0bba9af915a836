//! As much of SARIF 2.1 as a list of results needs.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use sluice_model::scanners::{ScanResult, Severity};

use crate::Error;

/// How much of a message is read. Far less of it is shown.
const MESSAGE_BYTES: usize = 16 * 1024;
/// How many bases a path may be relative to, one after the other.
const MAX_BASES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct SarifResult {
    /// Its `file` is the URI as the scanner wrote it. Nothing is masked yet.
    pub result: ScanResult,
    pub is_suppressed: bool,
}

#[derive(Deserialize)]
struct Log {
    version: String,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    tool: Tool,
    /// A run without this list has not scanned, and one with an empty list has found nothing.
    results: Option<Vec<Entry>>,
    invocations: Option<Vec<Value>>,
    artifacts: Option<Vec<Value>>,
    #[serde(default)]
    original_uri_base_ids: Value,
}

#[derive(Deserialize)]
struct Tool {
    driver: Driver,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Driver {
    rules: Option<Vec<Value>>,
    #[serde(default)]
    global_message_strings: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    rule_id: Option<String>,
    rule_index: Option<i64>,
    #[serde(default)]
    rule: Value,
    kind: Option<String>,
    level: Option<String>,
    baseline_state: Option<String>,
    message: Message,
    locations: Option<Vec<Value>>,
    suppressions: Option<Vec<Value>>,
    #[serde(default)]
    properties: Value,
}

#[derive(Deserialize)]
struct Message {
    text: Option<String>,
    id: Option<String>,
    arguments: Option<Vec<String>>,
}

/// The error is a clause. It may quote the scanner, so it must be masked.
pub fn parse_sarif(json: &[u8]) -> Result<Vec<SarifResult>, String> {
    let log: Log = serde_json::from_slice(json).map_err(|error| {
        format!("its output is not SARIF: {}", Error::from(error).json_problem())
    })?;
    if !log.version.starts_with("2.") {
        return Err("its output is not SARIF of version 2".to_owned());
    }
    if log.runs.is_empty() {
        return Err("its SARIF has no run".to_owned());
    }
    let mut all = Vec::new();
    for run in &log.runs {
        if let Some(why) = run.invocations.iter().flatten().find_map(failure_of) {
            return Err(why);
        }
        let entries = run.results.as_ref().ok_or("its SARIF has a run with no list of results")?;
        let rules = run.tool.driver.rules.as_deref().unwrap_or_default();
        let by_id: HashMap<_, _> =
            rules.iter().filter_map(|rule| Some((rule["id"].as_str()?, rule))).collect();
        for entry in entries.iter().filter(|entry| entry.is_problem()) {
            let index = entry.rule_index.or(entry.rule["index"].as_i64());
            let rule = entry.id().and_then(|id| by_id.get(id).copied());
            let rule = rule.or_else(|| rules.get(usize::try_from(index?).ok()?));
            all.push(entry.read(rule.unwrap_or(&Value::Null), run));
        }
    }
    Ok(all)
}

fn failure_of(invocation: &Value) -> Option<String> {
    let lists = ["toolExecutionNotifications", "toolConfigurationNotifications"];
    let mut notes = lists.iter().filter_map(|list| invocation[list].as_array()).flatten();
    match notes.find(|note| note["level"] == "error") {
        Some(note) => {
            let text = note["message"]["text"].as_str().unwrap_or("no reason is given");
            Some(format!("its SARIF reports an error: {text}"))
        }
        None => (invocation["executionSuccessful"] == false)
            .then(|| "its SARIF says that it did not finish".to_owned()),
    }
}

impl Run {
    /// The URI of an artifact's location, after the bases that it is relative to.
    fn uri_of(&self, location: &Value) -> Option<String> {
        let mut uri = location["uri"].as_str()?.to_owned();
        let base_of =
            |location: &&Value| self.original_uri_base_ids.get(location["uriBaseId"].as_str()?);
        for base in std::iter::successors(base_of(&location), base_of).take(MAX_BASES) {
            // In a git repository, Trivy 0.68 gives `file:///` in place of the scanned directory.
            let Some(base) = base["uri"].as_str().filter(|base| *base != "file:///") else { break };
            if uri.starts_with('/') || uri.contains("://") || base.len() > MESSAGE_BYTES {
                break;
            }
            uri.insert_str(0, base);
        }
        Some(uri)
    }
}

impl Message {
    /// A message has its own text, or names a text of its rule or of its tool.
    fn read(&self, rule: &Value, tool: &Driver) -> String {
        let named = || {
            let lists = [&rule["messageStrings"], &tool.global_message_strings];
            lists.into_iter().find_map(|list| list[self.id.as_ref()?]["text"].as_str())
        };
        let text = self.text.as_deref().or_else(named);
        let text = text.or(rule["shortDescription"]["text"].as_str()).unwrap_or_default();
        let text = &text[..text.floor_char_boundary(MESSAGE_BYTES)];
        match &self.arguments {
            Some(arguments) => with_arguments(text, arguments),
            None => text.to_owned(),
        }
    }
}

/// Replaces each `{0}` and so on with its argument. A doubled brace stands for one.
fn with_arguments(mut rest: &str, arguments: &[String]) -> String {
    let mut text = String::new();
    while let Some(at) = rest.find(['{', '}']).filter(|_| text.len() < MESSAGE_BYTES) {
        let (brace, after) = (&rest[at..=at], &rest[at + 1..]);
        let (number, end) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let argument = number.parse().ok().and_then(|number: usize| arguments.get(number));
        let (part, after) = match (brace, argument, end.strip_prefix('}')) {
            ("{", Some(argument), Some(after)) => (argument.as_str(), after),
            _ => (brace, after.strip_prefix(brace).unwrap_or(after)),
        };
        text.extend([&rest[..at], part]);
        rest = after;
    }
    text + rest
}

impl Entry {
    fn id(&self) -> Option<&str> {
        self.rule_id.as_deref().or(self.rule["id"].as_str())
    }

    fn is_problem(&self) -> bool {
        !matches!(self.kind.as_deref(), Some("pass" | "notApplicable" | "informational"))
            && self.baseline_state.as_deref() != Some("absent")
    }

    fn read(&self, rule: &Value, run: &Run) -> SarifResult {
        let first = self.locations.iter().flatten().next().unwrap_or(&Value::Null);
        let location = &first["physicalLocation"];
        let artifact = &location["artifactLocation"];
        let listed = || {
            let index = usize::try_from(artifact["index"].as_u64()?).ok()?;
            run.uri_of(&run.artifacts.as_ref()?.get(index)?["location"])
        };
        let line = location["region"]["startLine"].as_u64().filter(|line| *line > 0);
        let result = ScanResult {
            severity: self.severity(rule),
            file: run.uri_of(artifact).or_else(listed),
            line: line.and_then(|line| line.try_into().ok()),
            rule: self.id().or(rule["id"].as_str()).unwrap_or("unnamed").to_owned(),
            message: gist(&self.message.read(rule, &run.tool.driver)).trim().to_owned(),
        };
        let holds = |it: &Value| it["status"].as_str().is_none_or(|status| status == "accepted");
        SarifResult { result, is_suppressed: self.suppressions.iter().flatten().any(holds) }
    }

    /// `security-severity` is GitHub's addition to SARIF, and has the ranges of CVSS.
    fn severity(&self, rule: &Value) -> Severity {
        let score_in = |properties: &Value| {
            let score = &properties["security-severity"];
            score.as_f64().or_else(|| score.as_str()?.parse().ok()).filter(|score| *score > 0.0)
        };
        let level = self.level.as_deref().or(rule["defaultConfiguration"]["level"].as_str());
        match (score_in(&self.properties).or_else(|| score_in(&rule["properties"])), level) {
            (Some(9.0..), _) => Severity::Critical,
            (Some(7.0..), _) => Severity::High,
            (Some(4.0..), _) | (None, None | Some("warning")) => Severity::Medium,
            (Some(_), _) | (None, Some("note" | "none")) => Severity::Low,
            // A level that SARIF does not have must not slip under a blocking severity.
            (None, Some(_)) => Severity::High,
        }
    }
}

/// Trivy wraps its message in lines that repeat the file, the rule and the severity.
fn gist(text: &str) -> &str {
    let inner = text.strip_prefix("Artifact: ").and_then(|rest| rest.split_once("\nMessage: "));
    inner.map_or(text, |(_, rest)| rest.rsplit_once("\nLink: ").map_or(rest, |(gist, _)| gist))
}
