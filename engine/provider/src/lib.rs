//! Providers: the calls that the engine makes, and the plugin processes that serve them.

mod call_log;
mod client;
mod convert;
pub mod documentation;
mod launcher;
mod process;
mod provider_schema;
mod tls;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

pub use call_log::{CALL_LOG, CallLog, ProviderCall};
pub use client::PluginClient;
pub use launcher::PluginLauncher;
pub use provider_schema::{FunctionSignature, IdentitySchema, ProviderSchema, ResourceType};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Path, Value};

/// A diagnostic from a provider, with the path of the argument that it is about.
#[derive(Clone)]
pub struct ProviderDiagnostic {
    pub diagnostic: Diagnostic,
    pub path: Path,
}

/// The diagnostics of a call. A call that fails adds at least one error.
pub type ProviderDiagnostics = Vec<ProviderDiagnostic>;

impl From<Diagnostic> for ProviderDiagnostic {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostic, path: Path::default() }
    }
}

/// An object as some version of its provider stored it.
#[derive(Clone, Copy)]
pub enum StoredAttributes<'a> {
    Json(&'a str),
    Flat(&'a BTreeMap<String, String>),
}

/// A value, and the private data that its provider keeps beside it.
#[derive(Clone)]
pub struct ProviderObject {
    pub value: Value,
    pub private: Vec<u8>,
    pub identity: Option<Value>,
}

impl From<Value> for ProviderObject {
    fn from(value: Value) -> Self {
        Self { value, private: Vec::new(), identity: None }
    }
}

/// How an import names its object.
#[derive(Clone, PartialEq)]
pub enum ImportTarget {
    Id(String),
    Identity(Value),
}

impl std::fmt::Display for ImportTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => write!(f, "id={}", id.escape_debug()),
            Self::Identity(value) => {
                let text = sluice_engine_value::json::encode(value, value.ty());
                write!(f, "identity={}", text.unwrap_or_default())
            }
        }
    }
}

/// What a provider needs to renew or close an ephemeral resource.
#[derive(Clone)]
pub struct EphemeralLease {
    pub private: Vec<u8>,
    pub renew_at: Option<SystemTime>,
}

/// What a call is about: a resource type, with the `provider_meta` of the resource's module.
#[derive(Clone)]
pub struct CallSubject {
    pub resource_type: Arc<ResourceType>,
    pub meta: Option<Value>,
}

/// The values that a provider needs to plan or to apply one change.
pub struct ChangeRequest<'a> {
    pub prior: &'a Value,
    /// The proposed value in a plan, and the planned value in an apply.
    pub next: &'a Value,
    pub config: &'a Value,
    pub private: &'a [u8],
    /// The prior resource identity in a plan, and the planned one in an apply.
    pub identity: Option<&'a Value>,
}

/// The object that a provider has planned or applied.
pub struct ChangeResponse {
    pub object: ProviderObject,
    pub requires_replace: Vec<Path>,
    /// The provider uses the legacy SDK, which cannot keep the plan contract and is exempt from it.
    pub is_legacy: bool,
}

/// A stored object that is to be moved to another resource type.
pub struct MoveSource<'a> {
    pub provider: String,
    pub kind: &'a str,
    pub version: u64,
    pub stored: StoredAttributes<'a>,
    pub private: &'a [u8],
}

/// The calls that a provider serves. Providers ignore marks. A call that fails returns `None`,
/// except that `apply` can return a result as well as an error.
pub trait Provider: Send + Sync {
    fn configure(&self, config: &Value, reported: &mut ProviderDiagnostics) -> Option<()>;
    /// Validates the configuration of a resource of any mode, or of the provider itself.
    fn validate(
        &self,
        resource_type: &ResourceType,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<()>;
    fn upgrade(
        &self,
        resource_type: &ResourceType,
        from: u64,
        old: StoredAttributes,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value>;
    fn read(
        &self,
        subject: &CallSubject,
        object: &ProviderObject,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject>;
    fn plan(
        &self,
        subject: &CallSubject,
        values: ChangeRequest,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse>;
    fn apply(
        &self,
        subject: &CallSubject,
        values: ChangeRequest,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ChangeResponse>;
    fn import(
        &self,
        resource_type: &ResourceType,
        target: &ImportTarget,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Vec<ProviderObject>>;
    fn move_state(
        &self,
        resource_type: &ResourceType,
        origin: MoveSource,
        reported: &mut ProviderDiagnostics,
    ) -> Option<ProviderObject>;
    fn read_data(
        &self,
        subject: &CallSubject,
        config: &Value,
        reported: &mut ProviderDiagnostics,
    ) -> Option<Value>;
    fn call(
        &self,
        function: &FunctionSignature,
        arguments: &[Value],
    ) -> sluice_engine_value::Result<Value>;
    /// Upgrades the JSON of a stored resource identity. Only a type that has an identity gets this
    /// call.
    fn upgrade_identity(
        &self,
        _: &ResourceType,
        _from: u64,
        _json: &str,
        _: &mut ProviderDiagnostics,
    ) -> Option<Value> {
        None
    }
    /// Opens an ephemeral resource. Only a provider that has such a type gets this call and the
    /// next two.
    fn open(
        &self,
        _: &ResourceType,
        _config: &Value,
        _: &mut ProviderDiagnostics,
    ) -> Option<(Value, EphemeralLease)> {
        None
    }
    fn renew(
        &self,
        _: &ResourceType,
        _: &EphemeralLease,
        _: &mut ProviderDiagnostics,
    ) -> Option<EphemeralLease> {
        None
    }
    fn close(&self, _: &ResourceType, _: &EphemeralLease, _: &mut ProviderDiagnostics) {}
    /// Asks the provider to stop the calls under way. Those calls still get their responses.
    fn interrupt(&self) {}
}
