//! Writes a state in format 4.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::RawValue;
use sluice_engine_module::address::{Key, Mode, ResourceName};
use sluice_engine_value::{Path, PathStep, Text, json};

use crate::{
    Attributes, CheckResult, ObjectAddress, OutputValue, ProviderAddress, State, StateObject,
};

/// The release of OpenTofu whose language, states and plans are this engine's.
pub const OPENTOFU_VERSION: &str = "1.12.6";

#[derive(Serialize)]
struct FileJson {
    version: u64,
    terraform_version: String,
    serial: u64,
    lineage: String,
    outputs: Option<BTreeMap<String, OutputJson>>,
    resources: Option<Vec<ResourceJson>>,
    check_results: Option<Vec<CheckResult>>,
}

#[derive(Serialize)]
struct TypedValue {
    value: Box<RawValue>,
    #[serde(rename = "type")]
    ty: Box<RawValue>,
}

#[derive(Serialize)]
struct OutputJson {
    value: Box<RawValue>,
    #[serde(rename = "type")]
    ty: Box<RawValue>,
    #[serde(skip_serializing_if = "is_default")]
    sensitive: bool,
    #[serde(skip_serializing_if = "is_default")]
    deprecated: Option<String>,
}

#[derive(Serialize)]
struct ResourceJson {
    #[serde(skip_serializing_if = "is_default")]
    module: String,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    #[serde(skip_serializing_if = "is_default")]
    provider: Option<String>,
    instances: Option<Vec<ObjectJson>>,
}

#[derive(Serialize)]
struct ObjectJson {
    #[serde(skip_serializing_if = "is_default")]
    index_key: serde_json::Value,
    #[serde(skip_serializing_if = "is_default")]
    status: String,
    #[serde(skip_serializing_if = "is_default")]
    deposed: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    provider: Option<String>,
    schema_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    attributes: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "is_default")]
    attributes_flat: Option<BTreeMap<String, String>>,
    sensitive_attributes: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "is_default")]
    identity_schema_version: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    identity: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "is_default")]
    private: String,
    #[serde(skip_serializing_if = "is_default")]
    dependencies: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    create_before_destroy: bool,
    #[serde(skip_serializing_if = "is_default")]
    skip_destroy: bool,
}

#[derive(Serialize)]
struct StepJson {
    #[serde(rename = "type")]
    kind: String,
    value: Box<RawValue>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).expect("the text was written as JSON")
}

fn to_raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("every map has string keys")
}

impl TypedValue {
    fn of(value: &sluice_engine_value::Value) -> Self {
        let text = json::encode(&value.unmarked_deep(), value.ty());
        let value_json = text.expect("only what JSON can hold is put in a state");
        Self { value: raw(value_json), ty: raw(json::encode_type(value.ty())) }
    }
}

pub fn write_paths(paths: &[Path]) -> Box<RawValue> {
    let step = |step: &PathStep| match step {
        PathStep::Attribute(name) => StepJson { kind: "get_attr".into(), value: to_raw(&&**name) },
        PathStep::Index(key) => {
            StepJson { kind: "index".into(), value: to_raw(&TypedValue::of(key)) }
        }
    };
    to_raw(&Vec::from_iter(paths.iter().map(|path| Vec::from_iter(path.iter().map(step)))))
}

impl State {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec_pretty(&self.file()).expect("every map has string keys");
        bytes.push(b'\n');
        bytes
    }

    /// The state as compact JSON, for embedding in another document.
    pub fn to_raw(&self) -> Box<RawValue> {
        to_raw(&self.file())
    }

    fn file(&self) -> FileJson {
        let output = |(name, output): (&Text, &OutputValue)| {
            let TypedValue { value, ty } = TypedValue::of(&output.value);
            let deprecated = output.deprecation.as_deref().map(str::to_owned);
            (name.to_string(), OutputJson { value, ty, sensitive: output.is_sensitive, deprecated })
        };
        let objects = Vec::from_iter(&self.objects);
        let resources = objects.chunk_by(|(a, _), (b, _)| {
            a.instance.resource == b.instance.resource && a.instance.module == b.instance.module
        });
        FileJson {
            version: 4,
            terraform_version: OPENTOFU_VERSION.into(),
            serial: self.serial,
            lineage: self.lineage.clone(),
            outputs: Some(self.outputs.iter().map(output).collect()),
            resources: Some(resources.map(ResourceJson::of).collect()),
            check_results: Some(self.checks.clone()).filter(|checks| !checks.is_empty()),
        }
    }
}

fn provider_name(record: &StateObject) -> String {
    let source = record.provider.source.as_stored();
    ProviderAddress { source, ..(*record.provider).clone() }.to_string()
}

impl ResourceJson {
    fn of(objects: &[(&ObjectAddress, &Arc<StateObject>)]) -> Self {
        let (ObjectAddress { instance, .. }, record) = objects[0];
        let ResourceName { mode, kind, name } = &instance.resource;
        // With `for_each` on the provider, each object names its own instance of it.
        let names_each = objects.iter().any(|(_, record)| record.provider.key != Key::None);
        let object = |&(object_address, record): &(_, &Arc<StateObject>)| ObjectJson {
            provider: names_each.then(|| provider_name(record)),
            ..ObjectJson::of(object_address, record)
        };
        Self {
            module: instance.module_address().to_string(),
            mode: if *mode == Mode::Data { "data" } else { "managed" }.into(),
            kind: kind.to_string(),
            name: name.to_string(),
            provider: (!names_each).then(|| provider_name(record)),
            instances: Some(objects.iter().map(object).collect()),
        }
    }
}

impl ObjectJson {
    fn of(object_address: &ObjectAddress, record: &StateObject) -> Self {
        let (attributes, attributes_flat) = match &record.attributes {
            Attributes::Json(text) => (Some(raw(text.clone())), None),
            Attributes::Flat(map) => (None, Some(map.clone())),
        };
        let (identity_schema_version, identity) = record.identity.clone().unzip();
        Self {
            index_key: match &object_address.instance.key {
                Key::None => serde_json::Value::Null,
                Key::Index(index) => (*index).into(),
                Key::Name(name) => (**name).into(),
            },
            status: if record.is_tainted { "tainted" } else { "" }.into(),
            deposed: object_address.deposed.as_deref().map(str::to_owned),
            provider: None,
            schema_version: record.schema_version,
            attributes,
            attributes_flat,
            sensitive_attributes: Some(write_paths(&record.sensitive)),
            identity_schema_version,
            identity: identity.filter(|identity| !identity.is_null()),
            private: BASE64_STANDARD.encode(&record.private),
            dependencies: record.dependencies.iter().map(ToString::to_string).collect(),
            create_before_destroy: record.create_before_destroy,
            skip_destroy: record.skip_destroy,
        }
    }
}
