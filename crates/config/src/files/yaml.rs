//! What both files share: YAML within a budget, and errors that say what to do.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, Location, Spanned, UserMessageFormatter};
use sluice_model::discovery::Problem;
use sluice_model::limits::CONFIG_BYTES;
use sluice_model::project::{WORKSPACE_RULE, is_valid_workspace};
use sluice_model::regexp::Regexp;
use sluice_model::rules::Requirement;

use crate::index;

const NODES: usize = 500_000;
const DEPTH: usize = 32;
const NOT_A_NUMBER: &str = "is not a whole number that fits here";
const EXPANDED_BYTES: usize = 16 * CONFIG_BYTES;

/// A value and its line, which plays no part in comparisons.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub line: Option<u32>,
}

impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { line: line(spanned.defined), value: spanned.value })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Deserializes a whole number, which people also write in quotes.
pub fn number<'de, T: FromStr, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<At<T>>, D::Error> {
    let parse = |At { value, line }: At<String>| match value.trim().parse() {
        Ok(value) => Ok(At { value, line }),
        Err(_) => Err(serde::de::Error::custom(format!("{value:?} {NOT_A_NUMBER}"))),
    };
    Option::deserialize(deserializer)?.map(parse).transpose()
}

fn line(location: Location) -> Option<u32> {
    location.line().try_into().ok().filter(|line| *line > 0)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Requirement")]
pub enum RequirementName {
    Approved,
    Mergeable,
    Undiverged,
    /// This requirement always applies where there are policies.
    PoliciesPassed,
}

pub fn requirements(names: &[RequirementName]) -> BTreeSet<Requirement> {
    let requirement = |name: &RequirementName| match name {
        RequirementName::Approved => Some(Requirement::Approved),
        RequirementName::Mergeable => Some(Requirement::Mergeable),
        RequirementName::Undiverged => Some(Requirement::Undiverged),
        RequirementName::PoliciesPassed => None,
    };
    names.iter().filter_map(requirement).collect()
}

/// Collects all that is wrong in one file.
pub struct ProblemReport<'a> {
    pub file: &'a str,
    problems: Vec<Problem>,
}

impl<'a> ProblemReport<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, problems: Vec::new() }
    }

    pub fn add(&mut self, line: Option<u32>, message: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem::new(message, fix).at(self.file, line));
    }

    /// Checks the name of a workspace, a pool or a stage.
    pub fn check_name(&mut self, what: &str, name: &At<String>) {
        if !is_valid_workspace(&name.value) {
            let message = format!("{:?} is not a valid {what} name", name.value);
            self.add(name.line, message, format!("Rename it: {WORKSPACE_RULE}."));
        }
    }

    /// Checks the patterns of `protect`. A pattern that could match nothing would silently protect
    /// nothing.
    pub fn address_patterns<'p>(
        &mut self,
        patterns: impl Iterator<Item = &'p At<String>>,
    ) -> BTreeSet<String> {
        let mut checked = BTreeSet::new();
        for At { value, line } in patterns {
            let pattern = value.trim();
            if !pattern.contains(['.', '*']) || pattern.starts_with('!') || pattern.len() > 512 {
                self.add(
                    *line,
                    "this pattern in protect can match no address",
                    "Write an address with * for any text, as in aws_db_instance.* or module.db.*.",
                );
            }
            checked.insert(pattern.to_owned());
        }
        checked
    }

    /// Reads a regular expression that is written between slashes.
    pub fn regexp(&mut self, key: &str, At { value, line }: &At<String>) -> Option<Regexp> {
        let inner = value.trim().strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let why = match inner.map(Regexp::new) {
            Some(Ok(regexp)) => return Some(regexp),
            Some(Err(why)) => why.to_string(),
            None => "it must start and end with a slash".to_owned(),
        };
        self.add(*line, format!("this {key} is not valid: {why}"), "Write one such as /^main$/.");
        None
    }

    pub fn finish<T>(mut self, value: T) -> Result<T, Vec<Problem>> {
        self.problems.sort_by_key(|problem| problem.line);
        self.problems.dedup();
        if self.problems.is_empty() { Ok(value) } else { Err(self.problems) }
    }
}

pub fn parse<T: DeserializeOwned + Default>(file: &str, bytes: &[u8]) -> Result<T, Vec<Problem>> {
    if bytes.len() > CONFIG_BYTES {
        return Err(vec![index::too_large(CONFIG_BYTES).at(file, None)]);
    }
    let text = index::text(bytes).map_err(|problem| vec![problem.at(file, None)])?;
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Otherwise `stage: !prod` would silently lose its value.
        reject_unsupported_tags: true,
        budget: serde_saphyr::budget! {
            max_nodes: NODES,
            max_depth: DEPTH,
            max_total_scalar_bytes: EXPANDED_BYTES,
            // One anchor may well serve every project.
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options::<Option<T>>(text, options) {
        Ok(parsed) => Ok(parsed.unwrap_or_default()),
        Err(error) => {
            let line = error.location().and_then(line);
            let mut problem = explain(&error).at(file, line);
            // Text pasted from a web page has no-break spaces, and no editor shows them.
            if let Some(index) =
                text.lines().position(|line| line.contains('\u{a0}') && !line.contains('#'))
            {
                problem.fix = format!(
                    "Line {} has a no-break space: type a plain one there. {}",
                    index + 1,
                    problem.fix
                );
            }
            Err(vec![problem])
        }
    }
}

fn explain(error: &Error) -> Problem {
    match error.original_error() {
        Error::SerdeUnknownField { field, expected, .. } => {
            Problem::new(format!("unknown key {field:?}"), suggest(field, expected))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            Problem::new(format!("unknown value {variant:?}"), suggest(variant, expected))
        }
        Error::SerdeMissingField { field, .. } => {
            Problem::new(format!("this entry has no {field:?}"), "Add it.")
        }
        Error::InvalidScalar { ty: "boolean", .. } | Error::InvalidBooleanStrict { .. } => {
            Problem::new("this value is neither true nor false", "Write true or false.")
        }
        Error::Message { msg, .. } if msg.ends_with(NOT_A_NUMBER) => {
            Problem::new(msg, "Write one such as 2.")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Problem::new(
            format!(
                "with its aliases expanded, this file is over the limit of {NODES} values, \
                 {DEPTH} levels or 16 MB"
            ),
            "Use fewer aliases, or a glob in place of many entries.",
        ),
        other => Problem::new(
            other.render_with_formatter(&UserMessageFormatter),
            "Correct the YAML. Quote a value that starts with *, ! or {, and write a \
             list as [a, b].",
        ),
    }
}

pub fn suggest(word: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    did_you_mean(word, known.iter().copied()).unwrap_or_else(|| match known.as_slice() {
        [] => "Remove it.".to_owned(),
        known => format!("Use one of: {}.", known.join(", ")),
    })
}

/// Suggests the nearest known word. `None` if nothing that is known comes near `word`.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Jaro-Winkler misses two letters that are swapped in a short word.
    let score = |name: &str| {
        let is_slip =
            word.len() == name.len() && word.len() > 2 && strsim::osa_distance(word, name) == 1;
        if is_slip { 1.0 } else { strsim::jaro_winkler(word, name) }
    };
    let scored = known.into_iter().map(|name| (score(name), name));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then(|| format!("Did you mean {nearest:?}?"))
}
