//! Converts between the engine's values and the protocol's messages.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Error, PathStep, Type, Value, json, msgpack};

use crate::{
    EphemeralLease, ProviderDiagnostic, ProviderDiagnostics, ResourceType, StoredAttributes, wire,
};

pub const WARNING: i32 = 2;

pub fn path(written: &wire::AttributePath) -> sluice_engine_value::Path {
    let step = |step: &wire::AttributePathStep| match (&step.attribute, &step.key) {
        (Some(name), _) => PathStep::Attribute(name.as_str().into()),
        (_, Some(key)) => PathStep::Index(key.as_str().into()),
        _ => (step.index.unwrap_or(0) as usize).into(),
    };
    sluice_engine_value::Path(written.steps.iter().map(step).collect())
}

/// Adds a response's diagnostics to `reported`. Returns `None` if any of them is an error.
pub fn collect_diagnostics(
    diagnostics: &[wire::Diagnostic],
    reported: &mut ProviderDiagnostics,
) -> Option<()> {
    reported.extend(diagnostics.iter().map(|diagnostic| ProviderDiagnostic {
        diagnostic: match diagnostic.severity {
            WARNING => Diagnostic::warning(&diagnostic.summary, &diagnostic.detail),
            _ => Diagnostic::error(&diagnostic.summary, &diagnostic.detail),
        },
        path: diagnostic.attribute.as_ref().map(path).unwrap_or_default(),
    }));
    diagnostics.iter().all(|diagnostic| diagnostic.severity == WARNING).then_some(())
}

pub fn encode(value: &Value, ty: &Type) -> sluice_engine_value::Result<wire::DynamicValue> {
    Ok(wire::DynamicValue { msgpack: msgpack::encode(value, ty)?.into(), json: Bytes::new() })
}

pub fn decode(
    written: Option<wire::DynamicValue>,
    ty: &Type,
) -> sluice_engine_value::Result<Value> {
    match written.unwrap_or_default() {
        written if !written.msgpack.is_empty() => msgpack::decode(&written.msgpack, ty),
        written if !written.json.is_empty() => {
            json::decode(str::from_utf8(&written.json).map_err(Error::new)?, ty)
        }
        _ => Ok(Value::null(ty.clone())),
    }
}

pub fn encode_for_provider(
    value: &Value,
    ty: &Type,
    reported: &mut ProviderDiagnostics,
) -> Option<Option<wire::DynamicValue>> {
    let report = |why| reported.push(Diagnostic::caused("Invalid value for provider", &why).into());
    encode(value, ty).map_err(report).ok().map(Some)
}

pub fn raw(stored: StoredAttributes) -> Option<wire::RawState> {
    Some(match stored {
        StoredAttributes::Json(text) => {
            wire::RawState { json: text.into(), flatmap: Default::default() }
        }
        StoredAttributes::Flat(map) => wire::RawState { json: Vec::new(), flatmap: map.clone() },
    })
}

/// A type that has no identity is sent none.
pub fn encode_identity(
    identity: Option<&Value>,
    resource_type: &ResourceType,
    reported: &mut ProviderDiagnostics,
) -> Option<Option<wire::ResourceIdentityData>> {
    let Some((identity, schema)) = identity.zip(resource_type.identity.as_ref()) else {
        return Some(None);
    };
    let data = encode_for_provider(identity, &schema.block.ty, reported)?;
    Some(Some(wire::ResourceIdentityData { data }))
}

pub fn decode_identity(
    written: Option<wire::ResourceIdentityData>,
    resource_type: &ResourceType,
) -> sluice_engine_value::Result<Option<Value>> {
    let Some((written, schema)) = written.zip(resource_type.identity.as_ref()) else {
        return Ok(None);
    };
    Ok(Some(decode(written.data, &schema.block.ty)?).filter(|identity| !identity.is_null()))
}

pub fn lease(private: Vec<u8>, renew_at: Option<wire::Timestamp>) -> EphemeralLease {
    let time = |at: wire::Timestamp| {
        let seconds = Duration::from_secs(at.seconds.try_into().unwrap_or(0));
        UNIX_EPOCH.checked_add(seconds + Duration::from_nanos(at.nanos.try_into().unwrap_or(0)))
    };
    EphemeralLease { private, renew_at: renew_at.and_then(time) }
}
