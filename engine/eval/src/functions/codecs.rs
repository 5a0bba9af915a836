//! Functions that encode and decode: JSON, CSV, URLs, base64 and character sets.

use std::io::Read;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sluice_engine_value::json_tree::JsonNode;
use sluice_engine_value::{Error, Result, Type, Value, ValueRange, fail, json, limits};

use super::charsets::Charset;
use super::csv::csv_decode;
use super::{ANY, CallArguments, Function, FunctionTable, STRING, gzip, on_text, with_parameters};

pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const IN_QUERY: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');

pub fn define(table: &mut FunctionTable) {
    table.extend([
        ("base64encode", on_text(|text| Ok(BASE64.encode(text)))),
        ("base64decode", decoding(Ok)),
        ("base64gzip", on_text(|text| Ok(BASE64.encode(gzip::compress(text.as_bytes()))))),
        ("base64gunzip", decoding(gunzip)),
        (
            "textencodebase64",
            with_parameters([STRING, STRING]).implemented_by(|args| {
                Ok(BASE64.encode(Charset::named(args.text(1))?.encode(args.text(0))?).into())
            }),
        ),
        (
            "textdecodebase64",
            with_parameters([STRING, STRING]).implemented_by(|args| {
                Charset::named(args.text(1))?.decode(&from_base64(args.text(0))?).map(Value::from)
            }),
        ),
        (
            "urlencode",
            on_text(|text| Ok(utf8_percent_encode(text, IN_QUERY).to_string().replace(' ', "+"))),
        ),
        ("urldecode", on_text(url_decode)),
        ("jsonencode", with_parameters([ANY.or_null().or_unknown()]).implemented_by(json_encode)),
        (
            "jsondecode",
            with_parameters([STRING])
                .returning_with(json_type)
                .or_null()
                .implemented_by(|args| json::read_untyped(&JsonNode::parse(args.text(0))?)),
        ),
        (
            "csvdecode",
            with_parameters([STRING]).returning(Type::Dynamic).implemented_by(csv_decode),
        ),
    ]);
}

/// Decodes base64, and skips any line breaks in it.
pub fn from_base64(text: &str) -> Result<Vec<u8>> {
    BASE64
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|why| Error::new(format!("this is not base64: {why}")))
}

/// Refuses bytes that are not UTF-8. OpenTofu lets a string hold any bytes in a few places, and the
/// embedded engine does not.
pub fn only_text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| Error::refusal("the result is not UTF-8"))
}

fn decoding(further: fn(Vec<u8>) -> Result<Vec<u8>>) -> Function {
    with_parameters([STRING.marked()]).implemented_by(move |args| {
        let text = String::from_utf8(further(from_base64(args.text(0))?)?)
            .map_err(|_| Error::new("the result is not UTF-8"))?;
        Ok(Value::from(text).marked(args.marks()))
    })
}

fn gunzip(packed: Vec<u8>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut reader =
        flate2::read::MultiGzDecoder::new(&packed[..]).take(limits::TEXT_BYTES as u64 * 2);
    reader.read_to_end(&mut bytes).map_err(|why| Error::new(format!("this is not gzip: {why}")))?;
    limits::check_bytes(bytes.len())?;
    only_text(bytes).map(String::into_bytes)
}

fn url_decode(text: &str) -> Result<String> {
    if text.split('%').skip(1).any(|rest| {
        !rest.get(..2).is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }) {
        fail!("a percent sign must have two hexadecimal digits after it");
    }
    only_text(percent_decode_str(&text.replace('+', " ")).collect())
}

fn json_encode(args: &CallArguments) -> Result<Value> {
    let prefix = match args[0].ty() {
        ty if args[0].is_wholly_known() => return json::encode(&args[0], ty).map(Value::from),
        _ if !args[0].is_definitely_not_null() => "",
        Type::String => "\"",
        ty if ty.is_mapping() => "{",
        ty if ty.is_sequence() => "[",
        _ => "",
    };
    Ok(Value::refined(Type::String, ValueRange { prefix: prefix.into(), ..ValueRange::default() }))
}

fn json_type(args: &[Value]) -> Result<Type> {
    match if args[0].is_known() { None } else { args[0].range().prefix.trim_start().chars().next() }
    {
        None | Some('{' | '[' | 'n') => Ok(Type::Dynamic),
        Some('"') => Ok(Type::String),
        Some('t' | 'f') => Ok(Type::Bool),
        Some('-' | '.' | '0'..='9') => Ok(Type::Number),
        Some(other) => fail!("JSON cannot start with {other:?}"),
    }
}
