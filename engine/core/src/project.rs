//! A loaded configuration, and the schemas of its providers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::builtin;
use sluice_engine_module::address::{Mode, ResourceName};
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{EvalEnvironment, ProviderSource};
use sluice_engine_provider::{PluginLauncher, ProviderSchema, ResourceType};
use sluice_engine_state::encryption::Encryption;
use sluice_engine_syntax::{Diagnostic, did_you_mean};

/// A configuration with its providers installed.
pub struct LoadedProject {
    pub tree: ModuleTree,
    pub eval_env: EvalEnvironment,
    pub providers: InstalledProviders,
    pub launcher: PluginLauncher,
    /// `terraform_remote_state` reads other states with this encryption and with `runtime`.
    pub encryption: Encryption,
    pub runtime: tokio::runtime::Handle,
}

/// The schemas of the installed providers, each with its program. The built-in provider has no
/// program.
pub struct InstalledProviders(
    pub(crate) BTreeMap<ProviderSource, (Arc<ProviderSchema>, Option<PathBuf>)>,
);

impl InstalledProviders {
    pub fn new(
        installed: impl IntoIterator<Item = (ProviderSource, ProviderSchema, PathBuf)>,
    ) -> Self {
        let own = (ProviderSource::implied("terraform"), (builtin::provider_schema().into(), None));
        let all = installed.into_iter().map(|(source, provider_schema, program)| {
            (source, (provider_schema.into(), Some(program)))
        });
        Self(all.chain([own]).collect())
    }

    /// The installed provider that a state means by the source address `stored`.
    pub fn named(&self, stored: &ProviderSource) -> ProviderSource {
        if self.0.contains_key(stored) { stored.clone() } else { stored.as_installed() }
    }

    pub fn provider_schema(
        &self,
        source: &ProviderSource,
    ) -> Result<&Arc<ProviderSchema>, Diagnostic> {
        let missing = || {
            Diagnostic::error("Provider not installed", format!("{source} is needed. Run init."))
        };
        self.0.get(source).map(|(provider_schema, _)| provider_schema).ok_or_else(missing)
    }

    pub fn resource_type(
        &self,
        source: &ProviderSource,
        name: &ResourceName,
    ) -> Result<Arc<ResourceType>, Diagnostic> {
        let provider_schema = self.provider_schema(&self.named(source))?;
        let resource_type =
            provider_schema.resource_type(name.mode, &name.kind).ok_or_else(|| {
                let hint = did_you_mean(&name.kind, provider_schema.names(name.mode));
                let what = match name.mode {
                    Mode::Managed => "resource type",
                    Mode::Data => "data source",
                    Mode::Ephemeral => "ephemeral resource type",
                };
                Diagnostic::error(
                    format!("Invalid {what}"),
                    format!("{source} has no {what} {:?}.{hint}", name.kind),
                )
            })?;
        resource_type.map_err(|why| Diagnostic::caused("Invalid provider schema", &why))
    }
}
