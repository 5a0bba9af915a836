//! The built-in provider: `terraform_data`, `terraform_remote_state`, and three functions.

pub mod tfvars;

use sluice_engine_eval::functions::Parameter;
use sluice_engine_module::address::{Instance, Mode};
use sluice_engine_provider::{
    CallSubject, ChangeRequest, ChangeResponse, FunctionSignature, ImportTarget, MoveSource,
    Provider, ProviderDiagnostics, ProviderObject, ProviderSchema, ResourceType, StoredAttributes,
};
use sluice_engine_schema::{BlockSchema, Field};
use sluice_engine_state::encryption::Encryption;
use sluice_engine_state::{BlockSettings, StateStore, backend};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::json_tree::JsonNode;
use sluice_engine_value::{Error, Path, Text, Type, Value, fail, json};

pub struct BuiltinProvider {
    pub encryption: Encryption,
    pub runtime: tokio::runtime::Handle,
}

pub fn provider_schema() -> ProviderSchema {
    let kind = |mode, name: &str, fields: Vec<_>| ResourceType {
        mode: Some(mode),
        name: name.into(),
        version: 0,
        block: BlockSchema::new(fields),
        identity: None,
    };
    let function = |name: &str, ty, result| FunctionSignature {
        name: name.into(),
        parameters: vec![Parameter { takes_null: true, takes_untyped: true, ..Parameter::of(ty) }],
        rest: None,
        result,
    };
    let any = || Type::Dynamic;
    let text = || Type::String;
    let data = [
        Field::optional("input", any()),
        Field::optional("triggers_replace", any()),
        Field::computed("output", any()),
        Field::computed("id", text()),
    ];
    let remote = [
        Field::required("backend", text()),
        Field::optional("config", any()),
        Field::optional("defaults", any()),
        Field::optional("workspace", text()),
        Field::computed("outputs", any()),
    ];
    ProviderSchema::of(
        vec![
            kind(Mode::Managed, "terraform_data", data.into()),
            kind(Mode::Data, "terraform_remote_state", remote.into()),
        ],
        vec![
            function("encode_tfvars", any(), text()),
            function("decode_tfvars", text(), any()),
            function("encode_expr", any(), text()),
        ],
    )
}

/// The name by which the `encryption` block refers to a `terraform_remote_state`. It reaches the
/// built-in provider in place of `provider_meta`.
pub fn remote_state_name(instance: &Instance) -> Value {
    let modules = instance.module.iter().map(|(name, key)| format!("{name}{key}."));
    format!("{}{}{}", String::from_iter(modules), instance.resource.name, instance.key).into()
}

fn field(object: &Value, name: &str) -> Value {
    object.get(name).cloned().unwrap_or(Value::null(Type::Dynamic))
}

fn with(object: &Value, changes: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let mut entries = std::collections::BTreeMap::from_iter(object.entries().iter().cloned());
    entries.extend(changes.into_iter().map(|(name, value)| (Text::from(name), value)));
    Value::object(entries)
}

fn change_response(value: Value, requires_replace: Vec<Path>) -> Option<ChangeResponse> {
    Some(ChangeResponse { object: value.into(), requires_replace, is_legacy: false })
}

fn report_error<T>(result: Result<T, Diagnostic>, reported: &mut ProviderDiagnostics) -> Option<T> {
    result.map_err(|error| reported.push(error.into())).ok()
}

impl BuiltinProvider {
    fn remote_outputs(&self, name: &str, config: &Value) -> Result<Value, Diagnostic> {
        let kind = field(config, "backend");
        let workspace = field(config, "workspace");
        let settings = BlockSettings::of(&field(config, "config"), None);
        let backend = backend::open(
            kind.as_str().unwrap_or_default(),
            settings,
            workspace.as_str().unwrap_or("default"),
            &self.runtime,
        )?;
        let state = StateStore::new(backend, self.encryption.remote(name)).read()?;
        // OpenTofu stores an empty state on opening these backends, so it always finds one.
        let is_never_missing = matches!(kind.as_str(), Some("azurerm" | "gcs" | "kubernetes"));
        let state = state.or_else(|| is_never_missing.then(Default::default)).ok_or_else(|| {
            Diagnostic::error(
                "Unable to find remote state",
                "The backend holds no state for this workspace. Apply that project first.",
            )
        })?;
        let mut outputs = std::collections::BTreeMap::from_iter(
            field(config, "defaults").entries().iter().cloned(),
        );
        // As in OpenTofu, the outputs lose their marks.
        let sensitive = state.outputs.values().filter(|output| output.is_sensitive);
        for output in sensitive {
            crate::secret_log::log_value(&output.value);
        }
        outputs.extend(state.outputs.into_iter().map(|(name, output)| (name, output.value)));
        Ok(Value::object(outputs))
    }
}

impl Provider for BuiltinProvider {
    fn configure(&self, _: &Value, _: &mut ProviderDiagnostics) -> Option<()> {
        Some(())
    }

    fn validate(
        &self,
        resource_type: &ResourceType,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<()> {
        let is_set =
            |attribute: &&Field| attribute.is_computed && !field(config, &attribute.name).is_null();
        let is_object = |name| {
            let value = field(config, name);
            value.is_null() || !value.is_known() || value.ty().is_mapping()
        };
        let error = match (
            resource_type.block.fields.iter().find(is_set),
            field(config, "backend").as_str(),
        ) {
            (Some(attribute), _) => {
                Diagnostic::error("Invalid argument", format!("{} is read-only.", attribute.name))
            }
            (_, Some(name)) if !backend::KINDS.contains(&name) => backend::unsupported(name),
            _ if !is_object("config") || !is_object("defaults") => {
                Diagnostic::error("Invalid argument", "config and defaults must be objects.")
            }
            _ => return Some(()),
        };
        report_error(Err(error), reported)
    }

    fn upgrade(
        &self,
        resource_type: &ResourceType,
        _: u64,
        old: StoredAttributes,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        let value = match old {
            StoredAttributes::Json(text) => json::decode(text, &resource_type.block.ty),
            StoredAttributes::Flat(_) => Err(Error::new("it is in the format of Terraform 0.11")),
        };
        report_error(
            value.map_err(|why| Diagnostic::caused("Unreadable object in the state", &why)),
            reported,
        )
    }

    fn read(
        &self,
        _: &CallSubject,
        object: &ProviderObject,
        _: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        Some(object.clone())
    }

    fn plan(
        &self,
        _: &CallSubject,
        ChangeRequest { prior, next, .. }: ChangeRequest,
        _: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse> {
        let input = field(next, "input");
        let differs = |name| field(prior, name) != field(next, name);
        let unknown = Value::unknown(input.ty().clone());
        if next.is_null() {
            change_response(next.clone(), Vec::new())
        } else if prior.is_null() || differs("triggers_replace") {
            let output = if input.is_null() { Value::null(Type::Dynamic) } else { unknown };
            let path = Path(vec![(&Text::from("triggers_replace")).into()]);
            let planned =
                with(next, [("id", Value::unknown_not_null(Type::String)), ("output", output)]);
            change_response(planned, Vec::from_iter((!prior.is_null()).then_some(path)))
        } else {
            change_response(with(next, differs("input").then_some(("output", unknown))), Vec::new())
        }
    }

    fn apply(
        &self,
        _: &CallSubject,
        ChangeRequest { next, .. }: ChangeRequest,
        _: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse> {
        let filled =
            [("output", field(next, "input")), ("id", uuid::Uuid::new_v4().to_string().into())];
        let unknown = filled.into_iter().filter(|(name, _)| !field(next, name).is_known());
        change_response(if next.is_null() { next.clone() } else { with(next, unknown) }, Vec::new())
    }

    fn import(
        &self,
        resource_type: &ResourceType,
        target: &ImportTarget,
        _: &mut ProviderDiagnostics,
    ) -> Option<Vec<ProviderObject>> {
        let ImportTarget::Id(id) = target else { return None };
        Some(vec![with(&resource_type.block.empty(), [("id", id.as_str().into())]).into()])
    }

    fn move_state(
        &self,
        resource_type: &ResourceType,
        origin: MoveSource,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject> {
        let old = match origin.stored {
            StoredAttributes::Json(text) if origin.kind == "null_resource" => {
                JsonNode::parse(text).ok().and_then(|node| json::read_untyped(&node).ok())
            }
            _ => None,
        };
        let unsupported = || {
            Diagnostic::error(
                "Unsupported move between types",
                "Only a null_resource can become a terraform_data.",
            )
        };
        let old = report_error(old.ok_or_else(unsupported), reported)?;
        let value = with(
            &resource_type.block.empty(),
            [("id", field(&old, "id")), ("triggers_replace", field(&old, "triggers"))],
        );
        Some(value.into())
    }

    fn read_data(
        &self,
        subject: &CallSubject,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        let name = subject.meta.as_ref().and_then(Value::as_str).unwrap_or_default();
        Some(with(
            config,
            [("outputs", report_error(self.remote_outputs(name, config), reported)?)],
        ))
    }

    fn call(
        &self,
        function: &FunctionSignature,
        arguments: &[Value],
    ) -> sluice_engine_value::Result<Value> {
        match (&*function.name, arguments) {
            (_, [value]) if !value.is_wholly_known() => Ok(Value::unknown(function.result.clone())),
            ("encode_expr", [value]) => Ok(tfvars::encode_expression(value).into()),
            ("encode_tfvars", [value]) => tfvars::encode(value).map(Value::from),
            ("decode_tfvars", [value]) => tfvars::decode(value.as_str().unwrap_or_default()),
            _ => fail!("it takes one argument"),
        }
    }
}
