//! Turns a state file, as `sluice_formats` reads it, into typed values.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use sluice_engine_module::address::{Address, Instance, Key, Mode, ResourceName};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Error, Path, PathStep, Result, Text, Value, fail, json};
use sluice_formats::state::{
    FormatHeader, Raw, StateFile, StoredInstance, StoredOutput, StoredPath, StoredPathStep,
    StoredResource,
};

use crate::{Attributes, ObjectAddress, OutputValue, ProviderAddress, State, StateObject};

/// The instances of one block have the same dependencies, so each list is kept only once.
type DependencyLists = HashSet<Arc<[Text]>>;

impl State {
    pub fn decode(bytes: &[u8]) -> crate::Result<Self> {
        read(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|why| {
            let (summary, next) = if why.is_refusal {
                ("Unsupported state", "Use OpenTofu or Terraform for this project.")
            } else {
                ("Corrupt state", "Restore it from a backup or an earlier version.")
            };
            let error = Diagnostic::error(
                summary,
                format!("The state cannot be read: {why}. It is left as it is. {next}"),
            );
            if why.is_refusal { error.refusing() } else { error }
        })
    }
}

fn read(bytes: &[u8]) -> Result<State> {
    let file = serde_json::from_slice::<StateFile>(bytes).map_err(malformed);
    let version = match &file {
        Ok(file) => file.version,
        Err(_) => serde_json::from_slice::<FormatHeader>(bytes).map_err(malformed)?.version,
    };
    let version = version.ok_or_else(|| Error::new("it names no format"))?;
    if version != 4 {
        return Err(Error::refusal(format!("its format is {version}, and this engine reads 4")));
    }
    let file = file?;
    let mut state = State {
        serial: file.serial.ok_or_else(|| Error::new("it has no serial"))?,
        lineage: file.lineage.ok_or_else(|| Error::new("it has no lineage"))?,
        checks: field("check_results", file.check_results)?,
        ..State::default()
    };
    for (name, stored) in file.outputs {
        let value = typed_value(&stored)
            .map_err(|_| Error::new(format!("output {name} does not fit its type")))?;
        let deprecation = field::<Option<String>>("deprecated", stored.deprecated)?.map(Text::from);
        let output = OutputValue { value, is_sensitive: stored.sensitive, deprecation };
        state.outputs.insert(name.into(), output);
    }
    let mut lists = DependencyLists::new();
    for resource in file.resources {
        add_resource(resource, &mut state, &mut lists)?;
    }
    Ok(state)
}

/// Describes a JSON error by its position only, since serde's own message may quote a secret.
fn malformed(why: serde_json::Error) -> Error {
    let line = why.line();
    let column = why.column();
    let problem = if why.is_data() { "has the wrong shape" } else { "is not valid JSON" };
    Error::new(format!("it {problem} at line {line}, column {column}"))
}

/// Parses a field that was left as text. An absent field has its type's default.
fn field<'a, T: Default + Deserialize<'a>>(name: &str, json: Raw<'a>) -> Result<T> {
    let Some(json) = json else { return Ok(T::default()) };
    serde_json::from_str(json.get()).map_err(|_| Error::new(format!("{name} has the wrong shape")))
}

fn typed_value(stored: &StoredOutput) -> Result<Value> {
    let [value, ty] = [stored.value, stored.ty].map(|json| json.map_or("null", RawValue::get));
    json::decode(value, &json::decode_type(ty)?)
}

pub fn read_paths(text: &str) -> Result<Vec<Path>> {
    typed_paths(&serde_json::from_str::<Vec<StoredPath>>(text).map_err(malformed)?)
}

fn typed_paths(paths: &[StoredPath]) -> Result<Vec<Path>> {
    let step = |stored: &StoredPathStep| match &*stored.kind {
        "get_attr" => serde_json::from_str::<String>(stored.value.get())
            .map(|name| PathStep::Attribute(name.into()))
            .map_err(malformed),
        // An index is stored with its type, in the same way as an output.
        "index" => typed_value(&serde_json::from_str(stored.value.get()).map_err(malformed)?)
            .map(PathStep::Index),
        other => fail!("{other:?} is not a kind of step in a path"),
    };
    paths.iter().map(|steps| steps.iter().map(step).collect::<Result<_>>().map(Path)).collect()
}

fn add_resource(
    stored: StoredResource,
    state: &mut State,
    lists: &mut DependencyLists,
) -> Result<()> {
    if !stored.is_named() {
        fail!("a resource lacks its mode, type or name");
    }
    let mode = match &*stored.mode {
        "managed" => Mode::Managed,
        "data" => Mode::Data,
        "ephemeral" => return Ok(()),
        other => return Err(Error::refusal(format!("it holds a resource of mode {other:?}"))),
    };
    let module = match &*stored.module {
        "" => Vec::new(),
        path => path.parse::<Address>().map_err(Error::new)?.modules,
    };
    let provider =
        ProviderAddress::parse(&field::<String>("provider", stored.provider)?).map(Arc::new);
    let resource = ResourceName { mode, kind: stored.kind.into(), name: stored.name.into() };
    for mut object in stored.instances {
        let key = match &object.index_key {
            None => Some(Key::None),
            Some(serde_json::Value::String(name)) => Some(Key::Name(name.as_str().into())),
            Some(other) => other.as_u64().and_then(|index| index.try_into().ok()).map(Key::Index),
        };
        let key = key.ok_or_else(|| Error::new(format!("{resource} has an invalid key")))?;
        let instance = Instance { module: module.clone(), resource: resource.clone(), key };
        let address = ObjectAddress { instance, deposed: object.deposed.take().map(Text::from) };
        let record = record(&object, provider.as_ref(), lists)
            .map_err(|why| Error { message: format!("{address}: {}", why.message), ..why })?;
        if state.objects.insert(address.clone(), record.into()).is_some() {
            fail!("it holds {address} twice");
        }
    }
    Ok(())
}

fn record(
    stored: &StoredInstance,
    provider: Option<&Arc<ProviderAddress>>,
    lists: &mut DependencyLists,
) -> Result<StateObject> {
    let own = ProviderAddress::parse(&field::<String>("provider", stored.provider)?).map(Arc::new);
    let provider = own.or(provider.cloned()).ok_or_else(|| {
        Error::refusal("a provider's name from before Terraform 0.13 is not supported")
    })?;
    let attributes = match stored.attributes {
        Some(json) => Attributes::Json(json.get().to_owned()),
        None => Attributes::Flat(field("attributes_flat", stored.attributes_flat)?),
    };
    let dependencies: Vec<String> = field("dependencies", stored.dependencies)?;
    let mut dependencies: Arc<[Text]> = dependencies.into_iter().map(Text::from).collect();
    match lists.get(&dependencies) {
        Some(known) => dependencies = known.clone(),
        None => _ = lists.insert(dependencies.clone()),
    }
    let private: String = field("private", stored.private)?;
    Ok(StateObject {
        provider,
        is_tainted: match stored.status.as_deref().unwrap_or_default() {
            "" => false,
            "tainted" => true,
            other => fail!("{other:?} is not a status"),
        },
        schema_version: stored.schema_version,
        attributes,
        sensitive: typed_paths(&stored.sensitive_attributes)?,
        private: BASE64_STANDARD.decode(private).map_err(Error::new)?,
        dependencies,
        create_before_destroy: stored.create_before_destroy,
        skip_destroy: stored.skip_destroy,
        identity: match (stored.identity_schema_version, stored.identity) {
            (None, None) => None,
            (version, identity) => Some((version.unwrap_or(0), field("identity", identity)?)),
        },
    })
}
