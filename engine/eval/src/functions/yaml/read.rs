//! `yamldecode`: one document, with YAML 1.1's words for true and false, and its times and merges.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::{FixedOffset, NaiveDate};
use granit_parser::{Event, Parser, ScalarStyle, Tag};
use regex::Regex;
use sluice_engine_value::convert::convert;
use sluice_engine_value::{Error, Number, Result, Text, Type, Value, fail, limits};

use crate::functions::codecs::from_base64;
use crate::functions::dates;

const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"];
const FALSE: [&str; 11] =
    ["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"];

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-fA-F]+)$")
        .expect("a valid pattern")
});
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?-u)^(\d{4})-(\d\d?)-(\d\d?)",
        r"(?:([Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,]\d+)?(Z|[-+]\d\d:\d\d)?)?$"
    );
    Regex::new(pattern).expect("a valid pattern")
});

/// A mapping or a sequence that is being read.
#[derive(Default)]
struct OpenCollection {
    anchor: usize,
    is_mapping: bool,
    items: Vec<Value>,
    entries: Vec<(Text, Value)>,
    /// The key whose value comes next. `Some(None)` is `<<`.
    key: Option<Option<Text>>,
}

pub fn document(text: &str) -> Result<Value> {
    let mut open = Vec::<OpenCollection>::new();
    let mut anchors = HashMap::new();
    let mut result = None;
    let mut weight = 0;
    let as_libyaml = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
    };
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    for event in Parser::new_from_str_with_options(text, as_libyaml) {
        let (event, span) =
            event.map_err(|why| Error::new(format!("this is not valid YAML: {why}")))?;
        let on_line =
            |why: Error| Error { message: format!("on line {}, {why}", span.start.line()), ..why };
        let awaits_key = open.last_mut().filter(|outer| outer.is_mapping && outer.key.is_none());
        let (anchor, value) = match (&event, awaits_key) {
            (Event::DocumentStart { .. }, _) if result.is_some() => {
                return Err(on_line(Error::new("a second document starts")));
            }
            (Event::Scalar { value, style, tag, .. }, Some(mapping)) => {
                mapping.key = Some(key(value, *style, tag.as_deref()).map_err(on_line)?);
                continue;
            }
            (
                Event::Alias { .. } | Event::SequenceStart { .. } | Event::MappingStart { .. },
                Some(_),
            ) => return Err(on_line(Error::new("a key is no string"))),
            (Event::Scalar { value, style, anchor_id, tag, .. }, _) => {
                (*anchor_id, scalar(value, *style, tag.as_deref()).map_err(on_line)?)
            }
            (Event::Alias { anchor_id, .. }, _) => (
                0,
                anchors.get(anchor_id).cloned().ok_or_else(|| {
                    on_line(Error::new("an alias names no anchor that is complete"))
                })?,
            ),
            (
                Event::SequenceStart { anchor_id, tag, .. }
                | Event::MappingStart { anchor_id, tag, .. },
                _,
            ) => {
                let is_mapping = matches!(event, Event::MappingStart { .. });
                if let Some(tag) = tag
                    .as_ref()
                    .filter(|tag| tag.core_suffix() != Some(if is_mapping { "map" } else { "seq" }))
                {
                    return Err(on_line(unknown_tag(tag)));
                }
                if open.len() == limits::NESTING {
                    return Err(limits::too_deep());
                }
                open.push(OpenCollection {
                    anchor: *anchor_id,
                    is_mapping,
                    ..OpenCollection::default()
                });
                continue;
            }
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => {
                let done = open.pop().unwrap_or_default();
                (
                    done.anchor,
                    if done.is_mapping {
                        Value::object(done.entries)
                    } else {
                        Value::tuple(done.items)
                    },
                )
            }
            _ => continue,
        };
        weight += if matches!(event, Event::Alias { .. }) { value.weight() } else { 1 };
        value.check_limits().and(limits::check_weight(weight))?;
        anchors.extend((anchor > 0).then(|| (anchor, value.clone())));
        match open.last_mut().map(|outer| (outer.key.take(), outer)) {
            None => result = Some(value),
            Some((None, outer)) => outer.items.push(value),
            Some((Some(Some(key)), outer)) => outer.entries.push((key, value)),
            Some((Some(None), outer)) => outer.entries.extend(merged(&value).map_err(on_line)?),
        }
    }
    result.ok_or_else(|| Error::new("there is no document"))
}

/// The entries that `<<` brings in. As in OpenTofu, and unlike in YAML 1.1, the last of a key wins.
fn merged(value: &Value) -> Result<Vec<(Text, Value)>> {
    let mappings =
        if value.ty().is_sequence() { value.items() } else { std::slice::from_ref(value) };
    if !mappings.iter().all(|mapping| mapping.ty().is_mapping()) {
        fail!("only a mapping or a sequence of mappings can be merged with <<");
    }
    Ok(mappings.iter().flat_map(Value::entries).cloned().collect())
}

fn unknown_tag(tag: &Tag) -> Error {
    Error::new(format!("the tag {} is not supported", tag.original()))
}

fn key(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Option<Text>> {
    let is_merge =
        |tag: &Tag| tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() == Some("merge");
    if tag.map_or(text == "<<", is_merge) {
        return Ok(None);
    }
    convert(&scalar(text, style, tag)?, &Type::String)?
        .as_text()
        .cloned()
        .map(Some)
        .ok_or_else(|| Error::new("a key is null"))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
    let is_quoted = style.is_single_quoted() || style.is_double_quoted();
    match tag {
        None if is_quoted => Ok(text.into()),
        // OpenTofu reads a block scalar like a plain word, so `yes` in one becomes "true".
        None if !style.is_plain() => convert(&resolve(text, false, None)?, &Type::String),
        _ => resolve(text, is_quoted, tag),
    }
}

fn resolve(text: &str, is_quoted: bool, tag: Option<&Tag>) -> Result<Value> {
    let name = tag
        .map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").ok_or_else(|| unknown_tag(tag)))
        .transpose()?;
    let could_be_other =
        text.chars().next().is_none_or(|first| "+-0123456789.yYnNtTfFoO~".contains(first));
    match (name.as_deref(), tag) {
        (Some("str"), _) => Ok(text.into()),
        (Some("binary"), _) => from_base64(text).map(|_| text.into()),
        (Some(name), Some(tag))
            if !["bool", "int", "float", "null", "timestamp"].contains(&name) =>
        {
            Err(unknown_tag(tag))
        }
        _ if is_quoted && could_be_other => Ok(text.into()),
        _ if TRUE.contains(&text) || FALSE.contains(&text) => Ok(TRUE.contains(&text).into()),
        _ if ["", "~", "null", "Null", "NULL"].contains(&text) => Ok(Value::null(Type::Dynamic)),
        _ if [".inf", ".Inf", ".INF"].contains(&text.strip_prefix(['+', '-']).unwrap_or(text)) => {
            Ok(Number::infinity(text.starts_with('-')).into())
        }
        (None, _) if [".nan", ".NaN", ".NAN"].contains(&text) => {
            fail!("there is no such number as NaN")
        }
        _ if could_be_other && NUMBER.is_match(text) => number(text),
        (None, _) => {
            Ok(could_be_other.then(|| time(text)).flatten().unwrap_or_else(|| text.into()))
        }
        (Some("int" | "float"), _) => number(&text.replace('_', "")),
        (Some("null"), _) => Ok(Value::null(Type::Dynamic)),
        (Some(name), _) => time(text)
            .filter(|_| name == "timestamp")
            .ok_or_else(|| Error::new(format!("{text:?} is no {name}"))),
    }
}

fn number(text: &str) -> Result<Value> {
    let based = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(mark, base)| Some(u64::from_str_radix(text.strip_prefix(mark)?, base)));
    based
        .map_or_else(
            || text.parse(),
            |integer| Number::from_integer(integer.map_err(Error::new)?.into()),
        )
        .map(Value::from)
}

/// Parses a timestamp, which must have a time zone if and only if it has a T.
fn time(text: &str) -> Option<Value> {
    let found = TIME.captures(text).filter(|found| {
        found.get(4).is_some_and(|t| !t.as_str().starts_with(' ')) == found.get(8).is_some()
    })?;
    let [year, month, day, hour, minute, second] = [1, 2, 3, 5, 6, 7]
        .map(|at| found.get(at).and_then(|group| group.as_str().parse().ok()).unwrap_or(0));
    let zone: FixedOffset =
        found.get(8).map_or("Z", |group| group.as_str()).replace('Z', "+00:00").parse().ok()?;
    let time = NaiveDate::from_ymd_opt(year as i32, month, day)?
        .and_hms_opt(hour, minute, second)?
        .and_local_timezone(zone)
        .single()?;
    Some(dates::write(time).into())
}
