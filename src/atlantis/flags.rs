//! Reads Atlantis's settings from the arguments, the environment and the config file.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail};
use serde_json::Value;
use sluice_config::{did_you_mean, parse_yaml};
use sluice_model::discovery::Problem;

use super::Environment;
use super::reference::{self, Fate, Row};
use crate::settings::as_error;

/// Those that are given, by name. A switch is `true` or `false`.
#[derive(Default)]
pub struct Flags(BTreeMap<&'static str, String>);

fn variable_of(name: &str) -> String {
    format!("ATLANTIS_{}", name.to_uppercase().replace('-', "_"))
}

/// The error is what to do.
fn known(name: &str) -> Result<Row, String> {
    reference::flags().find(|row| row.name() == name).ok_or_else(|| {
        did_you_mean(name, reference::flags().map(|row| row.name()))
            .unwrap_or("`atlantis server --help` lists the flags.".to_owned())
    })
}

impl Flags {
    pub fn read(arguments: &[String], env: &Environment) -> anyhow::Result<Self> {
        let mut given = typed(arguments)?;
        let set = |row: Row| {
            Some((row, env.get(&variable_of(row.name())).filter(|it| !it.is_empty())?.clone()))
        };
        given.extend(reference::flags().filter_map(set));
        if let Some((_, file)) = given.iter().find(|(row, _)| row.name() == "config").cloned() {
            given.extend(filed(&file)?);
        }
        let mut flags = Self::default();
        for (row, value) in given {
            if !flags.0.contains_key(row.name()) {
                flags.0.insert(
                    row.name(),
                    if row.is_switch() { truth(row, &value)?.to_string() } else { value },
                );
            }
        }
        let refused = flags.rows().find(|row| row.fate == Fate::Refused);
        match refused {
            Some(row) => bail!("--{} cannot be used. {}", row.name(), row.note),
            None => Ok(flags),
        }
    }

    /// Those that are in effect.
    fn rows(&self) -> impl Iterator<Item = Row> {
        reference::flags().filter(|row| {
            if row.is_switch() { self.is_on(row.name()) } else { self.get(row.name()).is_some() }
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(known(name).is_ok(), "{name}");
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name)
            .into_iter()
            .flat_map(|all| all.split(','))
            .map(str::trim)
            .filter(|it| !it.is_empty())
    }

    pub fn notes(&self) -> Vec<String> {
        self.rows().filter_map(|row| row.remark("--")).collect()
    }

    /// An empty one is a space, since an empty variable would count as not given.
    pub fn as_variables(&self) -> Environment {
        let spelt = |value: &String| if value.is_empty() { " ".to_owned() } else { value.clone() };
        self.0.iter().map(|(name, value)| (variable_of(name), spelt(value))).collect()
    }
}

fn truth(row: Row, value: &str) -> anyhow::Result<bool> {
    match value.trim().to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" | "" => Ok(false),
        _ => bail!("--{} must be true or false", row.name()),
    }
}

/// Last first, since the last of two wins.
fn typed(arguments: &[String]) -> anyhow::Result<Vec<(Row, String)>> {
    let (mut words, mut given) = (arguments.iter().enumerate(), Vec::new());
    while let Some((at, word)) = words.next() {
        // It may be a token, so it is not repeated.
        let flag = word.strip_prefix("--").with_context(|| {
            format!(
                "argument {} is no flag. Write --name=value, and give a switch its value with `=`",
                at + 1
            )
        })?;
        let (name, attached) =
            flag.split_once('=').map_or((flag, None), |(name, it)| (name, Some(it)));
        let row = known(name).map_err(|fix| anyhow!("there is no flag --{name}. {fix}"))?;
        let value = attached
            .or(row.is_switch().then_some("true"))
            .or_else(|| words.next().map(|it| it.1.as_str()));
        given
            .insert(0, (row, value.with_context(|| format!("--{name} needs a value"))?.to_owned()));
    }
    Ok(given)
}

fn filed(file: &str) -> anyhow::Result<Vec<(Row, String)>> {
    let bytes =
        std::fs::read(file).with_context(|| format!("cannot read {file}, which --config names"))?;
    let keys: BTreeMap<String, Value> = parse_yaml(file, &bytes).map_err(as_error)?;
    let text = String::from_utf8_lossy(&bytes);
    let read = |(key, value): (String, Value)| {
        let row = known(&key.to_lowercase()).map_err(|fix| {
            let line = text.lines().zip(1..).find(|(line, _)| {
                line.trim_start_matches([' ', '"', '\u{feff}']).starts_with(&key)
            });
            Problem::new(format!("unknown key {key:?}"), fix).at(file, line.map(|it| it.1))
        })?;
        Ok((row, spelt(&value)))
    };
    keys.into_iter().map(read).collect()
}

fn spelt(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(spelt)).join(","),
        other => other.to_string(),
    }
}
