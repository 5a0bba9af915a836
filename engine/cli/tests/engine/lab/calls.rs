//! A log of what an engine sends to the test provider, in a form that can be compared.

use std::io::Write;

use bytes::Bytes;
use sluice_engine_module::address::Mode;
use sluice_engine_provider::{ProviderSchema, ResourceType};
use sluice_engine_value::{Value, msgpack};

use super::wire::{field, text_field};

pub const CALLS: &str = "calls.log";

pub fn append(file: &str, line: &str) {
    let mut file = std::fs::File::options().append(true).create(true).open(file).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

pub fn value_at(message: &Bytes, at: u32, kind: &ResourceType) -> Value {
    msgpack::decode(&field(&field(message, at), 1), &kind.block.ty).unwrap()
}

/// Logs the calls that can reach a cloud or shape a plan. `who` tells provider configurations apart.
pub fn log(schema: &ProviderSchema, who: &str, method: &str, message: &Bytes) {
    // The numbers of the fields that hold objects, other bytes, and a resource identity.
    let (mode, objects, bytes, identity): (_, &[u32], _, _) = match method {
        "ReadResource" => (Mode::Managed, &[2], Some(3), Some(6)),
        "PlanResourceChange" => (Mode::Managed, &[2, 3, 4], Some(5), Some(8)),
        "ApplyResourceChange" => (Mode::Managed, &[2, 3, 4], Some(5), Some(7)),
        "ImportResourceState" => (Mode::Managed, &[], Some(2), Some(4)),
        "ReadDataSource" => (Mode::Data, &[2], None, None),
        "OpenEphemeralResource" => (Mode::Ephemeral, &[2], None, None),
        "CloseEphemeralResource" => (Mode::Ephemeral, &[], Some(2), None),
        _ => return,
    };
    let kind = schema.resource_type(mode, &text_field(message, 1).into()).unwrap().unwrap();
    let mut parts = vec![method.to_owned(), who.to_owned(), kind.name.to_string()];
    parts.extend(objects.iter().map(|at| value_at(message, *at, &kind).to_string()));
    parts.extend(bytes.map(|at| format!("{:?}", field(message, at))));
    if let Some((at, schema)) = identity.zip(kind.identity.as_ref()) {
        let packed = field(&field(&field(message, at), 1), 1);
        parts.extend(msgpack::decode(&packed, &schema.block.ty).ok().map(|it| it.to_string()));
    }
    append(CALLS, &Vec::from_iter(parts.iter().flat_map(|it| it.split_whitespace())).join(" "));
}
