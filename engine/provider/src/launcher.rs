//! Starts provider plugins, and fetches their schemas.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use sluice_engine_syntax::Diagnostic;
use tokio::runtime::Handle;

use crate::client::{PluginClient, failure, method};
use crate::convert::WARNING;
use crate::process::PluginProcess;
use crate::tls::TlsIdentity;
use crate::{CallLog, ProviderSchema, wire};

/// Starts provider plugins. Its methods block, so they must be called from outside the runtime.
pub struct PluginLauncher {
    pub(crate) runtime: Handle,
    identity: TlsIdentity,
    engine_version: &'static str,
    liveness_timeout: Duration,
    calls: Arc<CallLog>,
}

impl PluginLauncher {
    pub fn new(
        runtime: Handle,
        engine_version: &'static str,
        liveness_timeout: Duration,
        calls: CallLog,
    ) -> Self {
        let identity = TlsIdentity::new().expect("the system has random numbers");
        Self { runtime, identity, engine_version, liveness_timeout, calls: Arc::new(calls) }
    }

    pub(crate) fn process(&self, name: &str, program: &Path) -> Result<PluginProcess, Diagnostic> {
        let start = PluginProcess::start(program, &self.identity, self.liveness_timeout);
        let process = self.calls.time([name, "Start", ""], || self.runtime.block_on(start));
        process.map_err(|why| failure("The provider cannot start", name, &why))
    }

    /// Returns all of a provider's schemas, for [`ProviderSchema::parse`]. They depend only on the
    /// program, so they can be cached.
    pub fn describe(&self, name: &str, program: &Path) -> Result<Vec<u8>, Diagnostic> {
        let process = self.process(name, program)?;
        let schemas = self.runtime.block_on(schemas(&process));
        let identities = self.runtime.block_on(identity_schemas(&process));
        self.runtime.block_on(process.shut_down());
        let mut schemas =
            schemas.map_err(|why| failure("The provider has no schema", name, &why))?;
        schemas.identities = identities;
        match schemas.diagnostics.iter().find(|diagnostic| diagnostic.severity != WARNING) {
            Some(error) => Err(Diagnostic::error(&error.summary, &error.detail)),
            None => Ok([vec![process.protocol], schemas.encode_to_vec()].concat()),
        }
    }

    pub fn start(
        &self,
        name: &str,
        program: &Path,
        provider_schema: Arc<ProviderSchema>,
    ) -> Result<PluginClient, Diagnostic> {
        let process = self.process(name, program)?;
        let runtime = self.runtime.clone();
        if !provider_schema.capabilities.is_schema_optional {
            let asked = runtime.block_on(schemas(&process));
            asked.map_err(|why| failure("The provider has no schema", name, &why))?;
        }
        Ok(PluginClient::new(
            name,
            process,
            provider_schema,
            runtime,
            self.engine_version,
            self.calls.clone(),
        ))
    }
}

async fn schemas(process: &PluginProcess) -> Result<wire::GetProviderSchemaResponse, String> {
    process.call(method(process, ["GetSchema", "GetProviderSchema"]), ()).await
}

/// A provider that predates resource identities fails this call, and has none.
async fn identity_schemas(process: &PluginProcess) -> Vec<wire::MapEntry> {
    let answer: Result<wire::GetResourceIdentitySchemasResponse, _> =
        process.call(method(process, ["GetResourceIdentitySchemas"; 2]), ()).await;
    answer.map(|answer| answer.identities).unwrap_or_default()
}
