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
    runtime: Handle,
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

    fn process(&self, name: &str, program: &Path, dir: &Path) -> Result<PluginProcess, Diagnostic> {
        let start = PluginProcess::start(program, dir, &self.identity, self.liveness_timeout);
        let process = self.calls.time([name, "Start", ""], || self.runtime.block_on(start));
        process.map_err(|why| failure("The provider cannot start", name, &why))
    }

    /// Starts a provider in `dir`, and returns its protocol, its schemas and those of its identities.
    pub(crate) fn fetch_schemas<S: Message + Default + 'static, I: Message + Default + 'static>(
        &self,
        name: &str,
        program: &Path,
        dir: &Path,
    ) -> Result<(u8, S, I), Diagnostic> {
        let process = self.process(name, program, dir)?;
        self.runtime.block_on(async {
            let schemas = schemas(&process).await;
            let identities = process.call(method(&process, ["GetResourceIdentitySchemas"; 2]), ());
            // A provider that predates resource identities fails this call, and has none.
            let identities = identities.await.unwrap_or_default();
            process.shut_down().await;
            let schemas =
                schemas.map_err(|why| failure("The provider has no schema", name, &why))?;
            Ok((process.protocol, schemas, identities))
        })
    }

    /// Returns the schemas that a provider has when it runs in `dir`, for [`ProviderSchema::parse`].
    pub fn describe(&self, name: &str, program: &Path, dir: &Path) -> Result<Vec<u8>, Diagnostic> {
        let (protocol, mut schemas, identities): (
            _,
            wire::GetProviderSchemaResponse,
            wire::GetResourceIdentitySchemasResponse,
        ) = self.fetch_schemas(name, program, dir)?;
        schemas.identities = identities.identities;
        check(&schemas.diagnostics)?;
        Ok([vec![protocol], schemas.encode_to_vec()].concat())
    }

    pub fn start(
        &self,
        name: &str,
        program: &Path,
        provider_schema: Arc<ProviderSchema>,
    ) -> Result<PluginClient, Diagnostic> {
        let process = self.process(name, program, Path::new("."))?;
        let runtime = self.runtime.clone();
        if !provider_schema.capabilities.is_schema_optional {
            let asked = runtime.block_on(schemas::<wire::GetProviderSchemaResponse>(&process));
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

async fn schemas<S: Message + Default + 'static>(process: &PluginProcess) -> Result<S, String> {
    process.call(method(process, ["GetSchema", "GetProviderSchema"]), ()).await
}

/// Fails with the first error that a provider has sent with its schemas.
pub(crate) fn check(diagnostics: &[wire::Diagnostic]) -> Result<(), Diagnostic> {
    match diagnostics.iter().find(|diagnostic| diagnostic.severity != WARNING) {
        Some(error) => Err(Diagnostic::error(&error.summary, &error.detail)),
        None => Ok(()),
    }
}
