//! Gives a change of Terraform 0.11 the lists and blocks that later engines print.

use std::collections::BTreeMap;

use crate::change::PlannedChange;
use crate::value::Value;

/// No rule reads deeper, and the limit bounds the recursion.
const MAX_STEPS: usize = 8;

pub fn nested(change: &PlannedChange) -> PlannedChange {
    let [before, after] = [&change.before, &change.after].map(|side| match side {
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(name, it)| (name.clone(), attribute(it))).collect())
        }
        other => other.clone(),
    });
    let mut nested = PlannedChange::between(change.address.clone(), change.verb, before, after);
    nested.deposed = change.deposed.clone();
    nested
}

fn attribute(value: &Value) -> Value {
    match value {
        Value::Object(rows) => nest(rows.iter().map(|(key, it)| (key.as_str(), it)).collect(), 0),
        Value::String(text) if is_interpolated(text) => Value::Unknown,
        other => other.clone(),
    }
}

fn nest(rows: Vec<(&str, &Value)>, depth: usize) -> Value {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in rows {
        match key {
            "" => return attribute(value),
            "#" | "%" if value.is_unknown() => return Value::Unknown,
            "#" | "%" => {}
            _ if depth == MAX_STEPS => return Value::Unknown,
            _ => {
                let (step, rest) = key.split_once('.').unwrap_or((key, ""));
                parts.entry(step).or_default().push((rest, value));
            }
        }
    }
    // An item's step is its index or its hash, which has a `~` if part of the item is unknown.
    let is_list = parts.keys().all(|step| step.trim_start_matches('~').parse::<u64>().is_ok());
    let parts = parts.into_iter().map(|(step, rows)| (step.to_owned(), nest(rows, depth + 1)));
    if is_list {
        Value::List(parts.map(|(_, it)| it).collect())
    } else {
        Value::Object(parts.collect())
    }
}

/// An unknown value is printed as its expression. A policy's own variables, like `${aws:userid}`,
/// have a colon.
fn is_interpolated(text: &str) -> bool {
    text.split("${").skip(1).any(|rest| !rest.starts_with("aws:") && !rest.starts_with("s3:"))
}
