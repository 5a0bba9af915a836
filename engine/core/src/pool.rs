//! One process for each provider configuration, started when it is first needed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sluice_engine_provider::{Provider, ProviderDiagnostics};
use sluice_engine_state::ProviderAddress;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Value;

use crate::builtin::BuiltinProvider;
use crate::ephemeral::OpenEphemerals;
use crate::memory::{Digest, provider_digest};
use crate::{LoadedProject, locked};

/// The running providers of one operation. Dropping the pool shuts them down.
pub struct ProviderPool<'a> {
    project: &'a LoadedProject,
    entries: Mutex<HashMap<ProviderAddress, Arc<Mutex<PoolEntry>>>>,
    pub ephemerals: OpenEphemerals,
}

#[derive(Default)]
struct PoolEntry {
    started: Option<Result<Arc<dyn Provider>, Diagnostic>>,
    configured: Option<Configured>,
}

struct Configured {
    config: Value,
    reported: ProviderDiagnostics,
    digest: Option<Digest>,
}

impl<'a> ProviderPool<'a> {
    pub fn new(project: &'a LoadedProject) -> Self {
        Self { project, entries: Mutex::default(), ephemerals: OpenEphemerals::default() }
    }

    fn entry(&self, address: &ProviderAddress) -> Arc<Mutex<PoolEntry>> {
        let mut entries = locked(&self.entries);
        entries
            .get(address)
            .cloned()
            .unwrap_or_else(|| entries.entry(address.clone()).or_default().clone())
    }

    pub fn get(&self, address: &ProviderAddress) -> Result<Arc<dyn Provider>, Diagnostic> {
        let LoadedProject { providers, launcher, encryption, runtime, .. } = self.project;
        let start = || -> Result<Arc<dyn Provider>, _> {
            let provider_schema = providers.provider_schema(&address.source)?.clone();
            Ok(match &providers.0[&address.source].1 {
                Some(program) => Arc::new(launcher.start(
                    &address.source.to_string(),
                    program,
                    provider_schema,
                )?),
                None => Arc::new(BuiltinProvider {
                    encryption: encryption.clone(),
                    runtime: runtime.clone(),
                }),
            })
        };
        locked(&self.entry(address)).started.get_or_insert_with(start).clone()
    }

    /// Configures the provider, and returns what it has reported. A process is configured only once:
    /// the same `marked_config` gets the same report again, and another starts a new process.
    pub fn configure(
        &self,
        address: &ProviderAddress,
        marked_config: &Value,
    ) -> Result<ProviderDiagnostics, Diagnostic> {
        let (entry, config) = (self.entry(address), marked_config.unmarked_deep());
        {
            let mut entry = locked(&entry);
            match &entry.configured {
                Some(earlier) if earlier.config == config => return Ok(earlier.reported.clone()),
                Some(_) => *entry = PoolEntry::default(),
                None => {}
            }
        }
        let own = &self.project.providers.provider_schema(&address.source)?.own;
        let (provider, mut reported) = (self.get(address)?, Vec::new());
        provider
            .validate(own, &config, &mut reported)
            .and_then(|()| provider.configure(&config, &mut reported));
        let digest = provider_digest(self.project, address, marked_config);
        locked(&entry).configured = Some(Configured { config, reported: reported.clone(), digest });
        Ok(reported)
    }

    /// The digest of a configured provider, for the plan memory.
    pub fn digest_of(&self, address: &ProviderAddress) -> Option<Digest> {
        locked(&self.entry(address)).configured.as_ref()?.digest
    }

    /// Runs `act` on every entry, each in its own thread, since a provider may be slow to respond.
    fn each(&self, act: impl Fn(&Mutex<PoolEntry>) + Sync) {
        let entries = Vec::from_iter(locked(&self.entries).values().cloned());
        std::thread::scope(|scope| entries.iter().for_each(|entry| _ = scope.spawn(|| act(entry))));
    }

    pub fn interrupt(&self) {
        self.each(|entry| {
            let started = locked(entry).started.clone();
            for provider in started.into_iter().flatten() {
                provider.interrupt();
            }
        });
    }
}

impl Drop for ProviderPool<'_> {
    fn drop(&mut self) {
        self.each(|entry| locked(entry).started = None);
    }
}
