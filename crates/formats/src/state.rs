//! State files: format 3 (Terraform 0.11), format 4, and OpenTofu's encrypted envelope.
//!
//! Values stay unparsed slices of the file. Reading a state therefore copies no attribute, does not
//! recurse into one, and keeps every digit of a number.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::address::with_key;

/// A JSON value that is not parsed yet. `None` if it is absent or `null`.
pub type Raw<'a> = Option<&'a RawValue>;

pub type Outputs<'a> = BTreeMap<String, StoredOutput<'a>>;

/// Reads `null` as the default, since Go sometimes writes an empty list or map that way.
pub fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The fields that every format has. Read this when the format is in doubt, since the rest of an
/// unknown format may have any shape.
#[derive(Deserialize)]
pub struct FormatHeader {
    pub version: Option<u64>,
    pub serial: Option<u64>,
    pub lineage: Option<String>,
    pub encrypted_data: Option<IgnoredAny>,
}

/// A state file. The type parameters say how much is kept of its outputs (`O`), of its instances
/// (`I`) and of its format 3 resources (`L`). See [`SkimmedState`].
#[derive(Default, Deserialize)]
#[serde(
    default,
    bound(deserialize = "'de: 'a, O: Default + Deserialize<'de>, I: Default + Deserialize<'de>, \
                         L: Default + Deserialize<'de>")
)]
pub struct StateFile<'a, O = Outputs<'a>, I = StoredInstance<'a>, L = LegacyResource<'a>> {
    /// The file's format. An encrypted file has none.
    pub version: Option<u64>,
    pub terraform_version: Option<String>,
    pub serial: Option<u64>,
    pub lineage: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub outputs: O,
    #[serde(deserialize_with = "nullable")]
    pub resources: Vec<StoredResource<'a, I>>,
    pub check_results: Raw<'a>,
    /// Format 3 has modules in place of `outputs` and `resources`.
    #[serde(deserialize_with = "nullable")]
    pub modules: Vec<LegacyModule<O, L>>,
    /// OpenTofu's encryption leaves only the serial, the lineage, this field and `meta`.
    pub encrypted_data: Option<IgnoredAny>,
    /// An encrypted file has an entry for each of its key providers.
    #[serde(deserialize_with = "nullable")]
    pub meta: BTreeMap<String, IgnoredAny>,
}

/// A state whose instances are only counted, so that a large one takes little memory.
pub type SkimmedState<'a> = StateFile<'a, Raw<'a>, IgnoredAny, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct StoredOutput<'a> {
    pub value: Raw<'a>,
    #[serde(rename = "type")]
    pub ty: Raw<'a>,
    pub sensitive: bool,
    /// OpenTofu's deprecation message.
    pub deprecated: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a, I: Default + Deserialize<'de>"))]
pub struct StoredResource<'a, I = StoredInstance<'a>> {
    /// The module's address, which is empty for the root module.
    pub module: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub provider: Raw<'a>,
    #[serde(deserialize_with = "nullable")]
    pub instances: Vec<I>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct StoredInstance<'a> {
    pub index_key: Option<serde_json::Value>,
    pub deposed: Option<String>,
    pub status: Option<String>,
    /// OpenTofu names the provider here if the provider has `for_each`.
    pub provider: Raw<'a>,
    pub schema_version: u64,
    pub attributes: Raw<'a>,
    pub attributes_flat: Raw<'a>,
    #[serde(deserialize_with = "nullable")]
    pub sensitive_attributes: Vec<StoredPath<'a>>,
    pub identity_schema_version: Option<u64>,
    pub identity: Raw<'a>,
    pub private: Raw<'a>,
    pub dependencies: Raw<'a>,
    pub create_before_destroy: bool,
    pub skip_destroy: bool,
}

/// A path into an instance's attributes.
pub type StoredPath<'a> = Vec<StoredPathStep<'a>>;

#[derive(Deserialize)]
pub struct StoredPathStep<'a> {
    /// Either `get_attr` or `index`.
    #[serde(default, rename = "type")]
    pub kind: String,
    /// An attribute's name, or an index as `{"value": …, "type": …}`.
    #[serde(borrow)]
    pub value: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    bound(deserialize = "O: Default + Deserialize<'de>, L: Default + Deserialize<'de>")
)]
pub struct LegacyModule<O, L> {
    /// The names of the module calls, after a first element `root`.
    pub path: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub outputs: O,
    /// Each key is `type.name`, with `data.` before it or an index after it.
    #[serde(deserialize_with = "nullable")]
    pub resources: BTreeMap<String, L>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct LegacyResource<'a> {
    provider: Raw<'a>,
    primary: Option<LegacyInstance<'a>>,
    #[serde(deserialize_with = "nullable")]
    deposed: Vec<Option<LegacyInstance<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct LegacyInstance<'a> {
    id: String,
    tainted: bool,
    attributes: Raw<'a>,
}

/// A managed object or a data source, in terms that hold for both formats.
#[derive(Default)]
pub struct StoredObject<'a> {
    /// The address as a plan writes it.
    pub address: String,
    pub mode: &'a str,
    pub kind: &'a str,
    pub is_deposed: bool,
    pub is_tainted: bool,
    /// The provider configuration's address. Before Terraform 0.13, that is like `provider.aws.eu`.
    pub provider: Raw<'a>,
    pub attributes: Raw<'a>,
    /// Terraform 0.11 keeps attributes as strings under dotted names, and they stay that way until
    /// a newer engine refreshes them.
    pub flat_attributes: Raw<'a>,
    /// Format 3 also keeps the id outside the attributes.
    pub id: Option<&'a str>,
    pub sensitive_paths: &'a [StoredPath<'a>],
}

impl<O, I, L> StateFile<'_, O, I, L> {
    pub fn root_outputs(&self) -> &O {
        let root = self.modules.iter().find(|module| module.path.len() == 1);
        root.map_or(&self.outputs, |root| &root.outputs)
    }

    /// The outputs of each module. Format 4 keeps only those of the root module.
    pub fn all_outputs(&self) -> impl Iterator<Item = &O> {
        self.modules.iter().map(|module| &module.outputs).chain([&self.outputs])
    }
}

impl<'a> StateFile<'a> {
    pub fn objects(&self) -> impl Iterator<Item = StoredObject<'_>> {
        let legacy = self.modules.iter().flat_map(LegacyModule::objects);
        self.resources.iter().flat_map(StoredResource::objects).chain(legacy)
    }

    /// Each provider address of a format 4 file, in the order of its resources.
    pub fn providers(&self) -> impl Iterator<Item = &'a RawValue> {
        self.resources.iter().flat_map(|resource| {
            let own = resource.instances.iter().filter_map(|instance| instance.provider);
            resource.provider.into_iter().chain(own)
        })
    }
}

impl<I> StoredResource<'_, I> {
    pub fn address(&self) -> String {
        let mode = if self.mode == "data" { "data" } else { "" };
        let parts = [&self.module, mode, &self.kind, &self.name];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
    }

    /// The provider's address, such as `provider["registry.opentofu.org/hashicorp/aws"].eu`.
    pub fn provider_address(&self) -> Option<String> {
        serde_json::from_str(self.provider?.get()).ok()
    }

    /// Whether the resource has the mode, type and name that every engine writes.
    pub fn is_named(&self) -> bool {
        [&self.mode, &self.kind, &self.name].iter().all(|field| !field.is_empty())
    }
}

impl StoredResource<'_> {
    fn objects(&self) -> impl Iterator<Item = StoredObject<'_>> {
        let address = self.address();
        self.instances.iter().map(move |instance| StoredObject {
            address: with_key(&address, instance.index_key.as_ref()),
            mode: &self.mode,
            kind: &self.kind,
            is_deposed: instance.deposed.as_ref().is_some_and(|key| !key.is_empty()),
            is_tainted: instance.status.as_deref() == Some("tainted"),
            provider: instance.provider.or(self.provider),
            attributes: instance.attributes,
            flat_attributes: instance.attributes_flat,
            id: None,
            sensitive_paths: &instance.sensitive_attributes,
        })
    }
}

impl<O> LegacyModule<O, LegacyResource<'_>> {
    fn objects(&self) -> impl Iterator<Item = StoredObject<'_>> {
        let calls = self.path.iter().skip(1);
        let module: String = calls.flat_map(|call| ["module.", call, "."]).collect();
        self.resources.iter().flat_map(move |(key, resource)| {
            let (mode, name) =
                key.strip_prefix("data.").map_or(("managed", &**key), |name| ("data", name));
            let mut parts = name.splitn(3, '.');
            let kind = parts.next().unwrap_or_default();
            let address = match parts.nth(1) {
                Some(index) => format!("{module}{}[{index}]", &key[..key.len() - index.len() - 1]),
                None => format!("{module}{key}"),
            };
            let deposed = resource.deposed.iter().flatten().map(|instance| (instance, true));
            let all = resource.primary.iter().map(|instance| (instance, false)).chain(deposed);
            // To Terraform 0.11, an instance without an id does not exist.
            let existing = all.filter(|(instance, _)| !instance.id.is_empty());
            existing.map(move |(instance, is_deposed)| StoredObject {
                address: address.clone(),
                mode,
                kind,
                is_deposed,
                is_tainted: instance.tainted,
                provider: resource.provider,
                flat_attributes: instance.attributes,
                id: Some(&instance.id),
                ..StoredObject::default()
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(json: &str) -> Vec<String> {
        let file: StateFile = serde_json::from_str(json).unwrap();
        file.objects().map(|object| object.address).collect()
    }

    #[test]
    fn both_formats_give_the_addresses_of_a_plan() {
        let format_3 = r#"{"version":3,"modules":[{"path":["root","net"],"outputs":null,
          "resources":{"t.a.0":{"primary":{"id":"1"}},"t.gone":{"primary":{"id":""}}}}]}"#;
        let format_4 = r#"{"version":4,"outputs":null,"resources":[{"module":"module.net",
          "mode":"managed","type":"t","name":"a","instances":[{"index_key":0}]}]}"#;
        assert_eq!([addresses(format_3), addresses(format_4)], [["module.net.t.a[0]"]; 2]);
    }

    #[test]
    fn attributes_of_any_depth_are_read_without_recursion() {
        let deep = "[".repeat(500_000) + &"]".repeat(500_000);
        let json = format!(
            r#"{{"resources":[{{"type":"t","name":"a","instances":[{{"attributes":{deep}}}]}}]}}"#
        );
        assert_eq!(addresses(&json), ["t.a"]);
        let skimmed: SkimmedState = serde_json::from_str(&json).unwrap();
        let instances = &skimmed.resources[0].instances;
        assert_eq!((instances.len(), size_of_val(&instances[..])), (1, 0));
    }
}
