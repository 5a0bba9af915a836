//! The values of a state, or those that a plan expects.

use std::collections::BTreeMap;

use sluice_engine_core::{InstalledProviders, recorded_value};
use sluice_engine_module::address::{Address, Key, Mode, ModulePath};
use sluice_engine_provider::ResourceType;
use sluice_engine_state::{
    CheckResult, OPENTOFU_VERSION, ObjectAddress, OutputValue, State, StateObject,
};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Text, Value, json};

use crate::checks::checks;
use crate::json::{Json, object_sensitive_flags, plain};

pub fn mode(mode: Mode) -> Json {
    Json::text(match mode {
        Mode::Managed => "managed",
        Mode::Data => "data",
        Mode::Ephemeral => "ephemeral",
    })
}

pub fn key(key: &Key) -> Json {
    key.value().as_ref().map_or(Json::NONE, plain)
}

/// The JSON members that identify an object.
pub fn names(
    ObjectAddress { instance, .. }: &ObjectAddress,
    provider: impl ToString,
) -> [(&'static str, Json); 6] {
    [
        ("address", Json::text(instance)),
        ("mode", mode(instance.resource.mode)),
        ("type", Json::text(&instance.resource.kind)),
        ("name", Json::text(&instance.resource.name)),
        ("index", key(&instance.key)),
        ("provider_name", Json::text(provider)),
    ]
}

pub fn values(version: u64, value: &Value, sensitive_flags: Json) -> [(&'static str, Json); 3] {
    [
        ("schema_version", Json::word(version)),
        ("values", if value.is_null() { Json::NONE } else { plain(value).unless_empty() }),
        ("sensitive_values", sensitive_flags),
    ]
}

/// Resources, nested by module.
#[derive(Default)]
pub struct ResourcesByModule<'a> {
    resources: Vec<Json>,
    children: BTreeMap<&'a [(Text, Key)], Self>,
}

impl<'a> ResourcesByModule<'a> {
    pub fn add(&mut self, module: &'a ModulePath, resource: Json) {
        (1..=module.len())
            .fold(self, |tree, depth| tree.children.entry(&module[..depth]).or_default())
            .resources
            .push(resource);
    }

    pub fn json(self, path: &[(Text, Key)]) -> Json {
        Json::object([
            ("resources", Json::array(self.resources).unless_empty()),
            (
                "address",
                Json::text(Address { modules: path.to_vec(), resource: None }).unless_empty(),
            ),
            (
                "child_modules",
                Json::array(self.children.into_iter().map(|(path, child)| child.json(path)))
                    .unless_empty(),
            ),
        ])
    }
}

pub fn output(value: &Value, is_sensitive: bool, deprecation: Option<&Text>) -> Json {
    let [ty, value] = if value.is_wholly_known() {
        [Json(json::encode_type(value.ty())), plain(value)]
    } else {
        Default::default()
    };
    Json::object([
        ("sensitive", Json::word(is_sensitive)),
        ("deprecated", Json::maybe(deprecation)),
        ("type", ty),
        ("value", value),
    ])
}

pub fn outputs_json(outputs: &BTreeMap<Text, OutputValue>) -> Json {
    Json::object(outputs.iter().map(|(name, stored)| {
        (name, output(&stored.value, stored.is_sensitive, stored.deprecation.as_ref()))
    }))
}

pub fn state_json(state: &State, providers: &InstalledProviders) -> Result<Json, Diagnostic> {
    with_values(state, providers, &state.checks, |_, record, kind| recorded_value(record, kind))
}

pub(crate) fn with_values(
    state: &State,
    providers: &InstalledProviders,
    checked: &[CheckResult],
    value_of: impl Fn(&ObjectAddress, &StateObject, &ResourceType) -> sluice_engine_value::Result<Value>,
) -> Result<Json, Diagnostic> {
    let mut tree = ResourcesByModule::default();
    for (object_address, record) in &state.objects {
        let resource_type =
            providers.resource_type(&record.provider.source, &object_address.instance.resource)?;
        let value = value_of(object_address, record, &resource_type);
        let value = value.map_err(|why| {
            Diagnostic::error("Unreadable object in the state", format!("{object_address}: {why}."))
        })?;
        let identity = record.identity.as_ref().filter(|(_, identity)| !identity.is_null());
        let rest = [
            ("identity", identity.map_or(Json::NONE, |(_, identity)| Json::word(identity))),
            (
                "identity_schema_version",
                identity.map_or(Json::NONE, |(version, _)| Json::word(version)),
            ),
            ("depends_on", Json::array(record.dependencies.iter().map(Json::text)).unless_empty()),
            ("tainted", Json::word(record.is_tainted).unless_empty()),
            ("deposed_key", Json::maybe(object_address.deposed.as_ref())),
        ];
        let names = names(object_address, providers.named(&record.provider.source));
        // OpenTofu gives no version for a deposed object.
        let version = if object_address.deposed.is_some() { 0 } else { resource_type.version };
        let values = values(version, &value, object_sensitive_flags(&value, &resource_type.block));
        tree.add(
            &object_address.instance.module,
            Json::object(names.into_iter().chain(values).chain(rest)),
        );
    }
    if state.is_empty() {
        return Ok(Json::object([("format_version", Json::text("1.0"))]));
    }
    let values = Json::object([
        ("outputs", outputs_json(&state.outputs).unless_empty()),
        ("root_module", tree.json(&[])),
    ]);
    Ok(Json::object([
        ("format_version", Json::text("1.0")),
        ("terraform_version", Json::text(OPENTOFU_VERSION)),
        ("values", values),
        ("checks", checks(checked)),
    ]))
}
