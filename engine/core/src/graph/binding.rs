//! Which provider configuration a block uses.

use std::collections::BTreeMap;

use sluice_engine_module::address::{Key, ResourceName};
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{
    Module, ProviderConfig, ProviderName, ProviderSource, Repetition, VersionRequirement,
};
use sluice_engine_state::{ProviderAddress, State};
use sluice_engine_syntax::{Diagnostic, Expr};
use sluice_engine_value::{Marks, Text};

use crate::repetition::{RepetitionData, for_each};
use crate::{EngineResult, fail_if_any};

pub(crate) fn block_in<'a>(
    module: &'a Module,
    source: &ProviderSource,
    alias: &Option<Text>,
) -> Option<&'a ProviderConfig> {
    let fits = |config: &&ProviderConfig| {
        config.name.alias == *alias && module.provider_source(&config.name.local) == *source
    };
    module.providers.values().find(fits)
}

/// Finds the provider configuration that `name` means in a module: the one that the caller passes,
/// or else the module's own, or else the caller's default one.
pub fn bind(
    tree: &ModuleTree,
    module_index: usize,
    name: &ProviderName,
) -> Result<ProviderAddress, Diagnostic> {
    bind_with_key(tree, module_index, name).map(|(address, _)| address)
}

/// The expression that picks one instance of a provider block with `for_each`.
#[derive(Clone, Copy)]
pub enum ProviderKey<'a> {
    /// It is in the resource's own `provider`.
    Own(&'a Expr),
    /// It is in the `providers` of the call of the module with this index.
    Passed(usize, &'a Expr),
}

/// Does what [`bind`] does, and also returns the key that a call on the way has given.
pub(crate) fn bind_with_key<'a>(
    tree: &'a ModuleTree,
    mut module_index: usize,
    name: &ProviderName,
) -> Result<(ProviderAddress, Option<ProviderKey<'a>>), Diagnostic> {
    let mut passed_key = None;
    let source = tree.0[module_index].module.provider_source(&name.local);
    let mut alias = name.alias.clone();
    loop {
        let module = &tree.0[module_index].module;
        let call = tree.call_of(module_index);
        let mut passed = call.iter().flat_map(|(_, call)| call.providers.iter().flatten());
        let passed = passed.find(|(inner, _, _)| {
            inner.alias == alias && module.provider_source(&inner.local) == source
        });
        let is_here =
            block_in(module, &source, &alias).is_some() || (module_index == 0 && alias.is_none());
        (module_index, alias) = match (call, passed) {
            (Some((caller, _)), Some((_, outer, key))) => {
                passed_key = key.as_ref().map(|key| ProviderKey::Passed(module_index, key));
                (caller, outer.alias.clone())
            }
            _ if is_here => {
                let module = tree.0[module_index].path.clone();
                return Ok((ProviderAddress { module, source, alias, key: Key::None }, passed_key));
            }
            (Some((caller, _)), _) if alias.is_none() => (caller, None),
            _ => {
                let detail = format!(
                    "{name} is not configured. Add its provider block, and pass it on in \
                     providers of each module block."
                );
                return Err(Diagnostic::error("Provider configuration not present", detail));
            }
        };
    }
}

/// The instances of a provider block. A block without `for_each`, or a provider without a block, has
/// one.
pub(crate) fn instances_of(
    tree: &ModuleTree,
    module_index: usize,
    block: Option<&ProviderConfig>,
) -> EngineResult<Vec<RepetitionData>> {
    let Some((name, expr)) = block.and_then(|it| Some((&it.name, it.for_each.as_ref()?))) else {
        return Ok(vec![RepetitionData::default()]);
    };
    let value = tree.0[module_index].provider_for_each[name].clone()?;
    let instances = match for_each(&value, false) {
        _ if value.deep_marks().has(Marks::EPHEMERAL) => Err("It cannot be ephemeral.".into()),
        Ok(Some(instances)) if value.is_wholly_known() => Ok(instances),
        Ok(_) => Err("On a provider, it must be made only from variables and locals.".into()),
        Err(detail) => Err(detail),
    };
    Ok(instances
        .map_err(|it: String| Diagnostic::error("Invalid for_each argument", it).at(expr.span))?)
}

/// The providers that the configuration and the state need, with their version constraints. The
/// built-in provider is left out.
pub fn required_providers(
    tree: &ModuleTree,
    state: Option<&State>,
) -> BTreeMap<ProviderSource, Vec<VersionRequirement>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for module in tree.0.iter().map(|node| &node.module) {
        let declared = module
            .settings
            .providers
            .iter()
            .map(|(local, required)| (local, required.version.as_ref()));
        let configured =
            module.providers.values().map(|config| (&config.name.local, config.version.as_ref()));
        let used = module.resources.values().map(|resource| (&resource.provider.local, None));
        for (local, wanted) in declared.chain(configured).chain(used) {
            all.entry(module.provider_source(local)).or_default().extend(wanted.cloned());
        }
        // An import may have no resource block yet, which `-generate-config-out` then writes.
        for import in module.imports.iter().filter(|import| import.resource.modules.is_empty()) {
            let name = import.resource.resource.as_ref().map(|(name, _)| name);
            let name = name.filter(|name| !module.resources.contains_key(name));
            if let Some(local) = name.and(import.provider_local_name()) {
                all.entry(module.provider_source(local)).or_default();
            }
        }
    }
    for stored in
        state.iter().flat_map(|state| state.objects.values()).map(|record| &record.provider.source)
    {
        if !all.contains_key(stored) {
            all.entry(stored.as_installed()).or_default();
        }
    }
    all.retain(|source, _| !source.is_built_in());
    all
}

/// The resources of the code and of the state that are of one of `source`'s types.
pub fn used_types<'a>(
    tree: &'a ModuleTree,
    state: Option<&'a State>,
    source: &'a ProviderSource,
) -> impl Iterator<Item = &'a ResourceName> {
    let declared = tree.0.iter().flat_map(move |node| {
        let resources = node.module.resources.values();
        resources.filter(move |it| node.module.provider_source(&it.provider.local) == *source)
    });
    let stored = state.into_iter().flat_map(|state| &state.objects);
    let stored = stored.filter(move |(_, record)| record.provider.source.name == source.name);
    let stored = stored.map(|(address, _)| &address.instance.resource);
    declared.map(|resource| &resource.name).chain(stored)
}

/// Checks that each provider block has known instances, and that each module call passes the
/// providers that its module asks for.
pub(crate) fn check_calls(tree: &ModuleTree) -> EngineResult {
    let mut errors = Vec::new();
    for (module_index, module) in tree.0.iter().map(|node| &node.module).enumerate() {
        let own = module.providers.values().map(|it| instances_of(tree, module_index, Some(it)));
        errors.extend(own.filter_map(Result::err).flatten());
        let Some((caller, call)) = tree.call_of(module_index) else { continue };
        let mut fail = |detail: String| {
            errors.push(Diagnostic::error("Invalid providers for module", detail).at(call.span))
        };
        let passed = call.providers.as_deref().unwrap_or_default();
        for (inner, outer, _) in passed {
            let ours = tree.0[caller].module.provider_source(&outer.local);
            let theirs = module.provider_source(&inner.local);
            if ours != theirs {
                fail(format!(
                    "{outer} is {ours}, and the module's {inner} is {theirs}. Give both the \
                     same source in required_providers."
                ));
            }
        }
        for alias in module.settings.providers.values().flat_map(|required| &required.aliases) {
            if !passed.iter().any(|(inner, _, _)| *inner == *alias) {
                fail(format!("The module needs {alias}. Pass it in providers."));
            }
        }
        for own in module.providers.values().filter(|config| {
            config.body.attributes.len() + config.body.blocks.len() > 0 || config.for_each.is_some()
        }) {
            let mut calls =
                std::iter::successors(Some((caller, call)), |&(caller, _)| tree.call_of(caller))
                    .map(|(_, call)| call);
            if passed.iter().any(|(inner, _, _)| *inner == own.name) {
                fail(format!("The module configures {} itself, so it cannot be passed.", own.name));
            } else if calls.any(|call| {
                !matches!(call.repetition, Repetition::Once) || !call.depends_on.is_empty()
            }) {
                fail(format!(
                    "The module configures {} itself, so neither it nor a caller may have \
                     count, for_each, enabled or depends_on.",
                    own.name
                ));
            }
        }
    }
    fail_if_any(errors)
}
