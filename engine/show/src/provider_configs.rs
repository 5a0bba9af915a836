//! `provider_config` within the configuration's JSON.
//!
//! Each module has an entry for every provider that it names. An entry that only stands for one of
//! a caller's is left out, and resources point to the caller's.

use std::collections::BTreeMap;

use sluice_engine_core::LoadedProject;
use sluice_engine_module::tree::ModuleNode;
use sluice_engine_module::{Module, ProviderSource, VersionRequirement};

use crate::expressions::expressions;
use crate::json::Json;

pub struct ProviderConfigs(BTreeMap<String, ProviderConfigEntry>);

struct ProviderConfigEntry {
    name: String,
    source: ProviderSource,
    alias: Json,
    version: Json,
    module: String,
    expressions: Json,
    /// The key of the caller's entry that this entry stands for.
    parent: Option<String>,
}

fn key(module_node: &ModuleNode, name: impl std::fmt::Display) -> String {
    format!("{}:{name}", module_node.address()).trim_start_matches(':').to_owned()
}

/// All of one module's constraints on a provider's version.
fn version_constraint(module: &Module, source: &ProviderSource) -> Json {
    let declared =
        module.settings.providers.iter().map(|(local, required)| (local, &required.version));
    let configured = module.providers.values().map(|config| (&config.name.local, &config.version));
    let own =
        declared.chain(configured).filter(|&(local, _)| module.provider_source(local) == *source);
    let all = own
        .filter_map(|(_, version)| version.as_ref())
        .map(|required: &VersionRequirement| required.constraints.clone());
    Json::maybe(all.reduce(|all, one| all.and(one)).map(|all| all.normalised()))
}

impl ProviderConfigEntry {
    fn new(module_node: &ModuleNode, name: impl ToString, source: ProviderSource) -> Self {
        Self {
            name: name.to_string(),
            source,
            alias: Json::NONE,
            version: Json::NONE,
            module: module_node.address().to_string(),
            expressions: Json::NONE,
            parent: None,
        }
    }

    fn required(module_node: &ModuleNode, local: &str) -> Self {
        let source = module_node.module.provider_source(local);
        Self {
            version: version_constraint(&module_node.module, &source),
            ..Self::new(module_node, local, source)
        }
    }
}

impl ProviderConfigs {
    pub fn of(project: &LoadedProject) -> Self {
        let mut configs = Self(BTreeMap::new());
        for at in 0..project.tree.0.len() {
            configs.add_module(project, at);
        }
        configs
    }

    /// The key of the provider configuration that a resource in `module_node` means by `name`.
    pub fn key_for(&self, module_node: &ModuleNode, name: impl std::fmt::Display) -> String {
        let own = key(module_node, name);
        self.0.get(&own).and_then(|entry| entry.parent.clone()).unwrap_or(own)
    }

    pub fn json(self) -> Json {
        let own = self.0.into_iter().filter(|(_, entry)| entry.parent.is_none());
        Json::object(own.map(|(key, entry)| {
            let members = [
                ("name", Json::text(entry.name)),
                ("full_name", Json::text(entry.source)),
                ("alias", entry.alias),
                ("version_constraint", entry.version),
                ("module_address", Json::text(entry.module).unless_empty()),
                ("expressions", entry.expressions.unless_empty()),
            ];
            (key, Json::object(members))
        }))
    }

    /// Makes `entry` stand for the caller's configuration `name`, if that is of the same provider.
    fn inherit(
        &self,
        entry: ProviderConfigEntry,
        caller: Option<&ModuleNode>,
        name: impl std::fmt::Display,
    ) -> ProviderConfigEntry {
        let parent = caller.map(|caller| self.key_for(caller, name));
        let is_same =
            |key: &String| self.0.get(key).is_some_and(|parent| parent.source == entry.source);
        ProviderConfigEntry { parent: parent.filter(is_same), ..entry }
    }

    /// Adds the entries of one module, whose caller must have been added already.
    fn add_module(&mut self, project: &LoadedProject, at: usize) {
        let module_node = &project.tree.0[at];
        let call = project.tree.call_of(at);
        let module = &module_node.module;
        let caller = call.map(|(caller, _)| &project.tree.0[caller]);
        for (inner, outer, _) in call.iter().flat_map(|(_, call)| call.providers.iter().flatten()) {
            let entry =
                ProviderConfigEntry::new(module_node, inner, module.provider_source(&inner.local));
            self.0.insert(key(module_node, inner), self.inherit(entry, caller, outer));
        }
        for (name, block) in &module.providers {
            let mut entry = ProviderConfigEntry::required(module_node, &name.local);
            entry.alias = Json::maybe(name.alias.as_ref());
            if let Ok(provider_schema) = project.providers.provider_schema(&entry.source) {
                entry.expressions = expressions(&block.body, &provider_schema.own.block);
            }
            self.0.insert(key(module_node, name), entry);
        }
        for (local, required) in &module.settings.providers {
            for alias in &required.aliases {
                self.0
                    .entry(key(module_node, alias))
                    .or_insert_with(|| ProviderConfigEntry::required(module_node, local));
            }
            let entry =
                self.inherit(ProviderConfigEntry::required(module_node, local), caller, local);
            self.0.entry(key(module_node, local)).or_insert(entry);
        }
        // Each provider also has an entry under the name of its type, whatever the module calls it.
        let used = module.resources.values().map(|resource| &resource.provider.local);
        let configured = module.providers.keys().map(|name| &name.local);
        let declared = module.settings.providers.keys().chain(configured).chain(used);
        let imported = module.imports.iter().filter_map(|import| import.provider_local_name());
        let locals =
            std::collections::BTreeSet::from_iter(declared.map(|local| &**local).chain(imported));
        for source in locals.into_iter().map(|local| module.provider_source(local)) {
            let name = source.name.clone();
            let entry =
                self.inherit(ProviderConfigEntry::new(module_node, &name, source), caller, &name);
            self.0.entry(key(module_node, name)).or_insert(entry);
        }
    }
}
