//! The state: what it holds, its file format, and the backends that store it.

mod atomic_file;
pub mod backend;
pub mod encryption;
mod file;
mod lock;
mod retry;
mod store;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use atomic_file::write_atomically;
pub use file::{OPENTOFU_VERSION, read_paths, write_paths};
pub use lock::LockInfo;
pub use retry::Retries;
use serde::{Deserialize, Serialize};
pub use sluice_engine_cloud::BlockSettings;
use sluice_engine_module::ProviderSource;
use sluice_engine_module::address::{Address, Instance, Key};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Path, Text, Value};
pub use store::StateStore;

pub type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub serial: u64,
    /// The lineage, which is empty until the state is first stored.
    pub lineage: String,
    pub outputs: BTreeMap<Text, OutputValue>,
    pub objects: BTreeMap<ObjectAddress, Arc<StateObject>>,
    pub checks: Vec<CheckResult>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutputValue {
    /// The output's value, without marks.
    pub value: Value,
    pub is_sensitive: bool,
    pub deprecation: Option<Text>,
}

/// The address of one object in the state. An instance has one current object, and any deposed ones
/// that a failed replacement left behind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectAddress {
    pub instance: Instance,
    pub deposed: Option<Text>,
}

impl From<Instance> for ObjectAddress {
    fn from(instance: Instance) -> Self {
        Self { instance, deposed: None }
    }
}

impl fmt::Display for ObjectAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.instance.fmt(f)?;
        match &self.deposed {
            Some(key) => write!(f, " (deposed object {key})"),
            None => Ok(()),
        }
    }
}

/// One object of a resource instance, as the state holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct StateObject {
    pub provider: Arc<ProviderAddress>,
    pub is_tainted: bool,
    pub schema_version: u64,
    pub attributes: Attributes,
    pub sensitive: Vec<Path>,
    pub private: Vec<u8>,
    /// The resource blocks that the object depends on, the indirect ones too.
    pub dependencies: Arc<[Text]>,
    pub create_before_destroy: bool,
    /// Whether the resource had `destroy = false`, which still holds once its block is gone.
    pub skip_destroy: bool,
    /// The resource identity, with its schema's version. Terraform stores
    /// a version even for a type that has no identity, and the identity is null then.
    pub identity: Option<(u64, serde_json::Value)>,
}

/// An object's attributes as they are stored. Only the provider that wrote them can interpret them.
#[derive(Clone, Debug, PartialEq)]
pub enum Attributes {
    Json(String),
    Flat(BTreeMap<String, String>),
}

/// One configuration of a provider.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProviderAddress {
    pub module: Vec<Text>,
    pub source: ProviderSource,
    pub alias: Option<Text>,
    /// Which instance it is, if the provider block has `for_each`.
    pub key: Key,
}

impl fmt::Display for ProviderAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.iter().try_for_each(|name| write!(f, "module.{name}."))?;
        write!(f, "provider[\"{}\"]", self.source)?;
        match &self.alias {
            Some(alias) => write!(f, ".{alias}{}", self.key),
            None => Ok(()),
        }
    }
}

impl ProviderAddress {
    /// Whether both are instances of one provider block.
    pub fn has_same_block(&self, other: &Self) -> bool {
        (&self.module, &self.source, &self.alias) == (&other.module, &other.source, &other.alias)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (modules, rest) = text.split_once("provider[\"")?;
        let (source, alias) = rest.split_once("\"]")?;
        let (alias, key) = alias.split_at(alias.find('[').unwrap_or(alias.len()));
        let modules = match modules {
            "" => Address::default(),
            path => path.strip_suffix('.')?.parse().ok()?,
        };
        let alias = match alias {
            "" => None,
            alias => Some(
                alias
                    .strip_prefix('.')
                    .filter(|alias| sluice_engine_syntax::is_identifier(alias))?,
            ),
        };
        Some(Self {
            module: modules.modules.into_iter().map(|(name, _)| name).collect(),
            source: ProviderSource::parse(source)?,
            alias: alias.map(Text::from),
            key: Key::from_text(key)?,
        })
    }

    /// Another instance of the same provider block.
    pub fn with_key(&self, key: Key) -> Self {
        Self { key, ..self.clone() }
    }
}

/// The results of the conditions of one block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub object_kind: String,
    pub config_addr: String,
    pub status: CheckStatus,
    pub objects: Option<Vec<CheckResultObject>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResultObject {
    pub object_addr: String,
    pub status: CheckStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failure_messages: Vec<String>,
}

/// The result of a condition. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Pass,
    Unknown,
    Fail,
    Error,
}

impl State {
    pub fn current(&self, instance: &Instance) -> Option<&Arc<StateObject>> {
        self.objects.get(&instance.clone().into())
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.outputs.is_empty()
    }
}
