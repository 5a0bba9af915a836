//! Builds the graph from a configuration and a state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::address::{Instance, Key};
use sluice_engine_module::reference::Reference;
use sluice_engine_module::{Module, Resource};
use sluice_engine_provider::CallSubject;
use sluice_engine_state::{ProviderAddress, State};
use sluice_engine_syntax::Diagnostic;

use super::{
    DeclaredResource, DependencyGraph, Edge, EdgeKind, ModuleVertices, ProviderKey, Vertex,
    VertexId, VertexKind, binding, cycle_error, dependencies, references, topology,
};
use crate::repetition::RepetitionData;
use crate::{EngineResult, LoadedProject, check_support, fail_if_any};

impl<'a> DependencyGraph<'a> {
    /// Builds the graph. `state` adds the providers that only its objects need, and the orphans
    /// that `has_vertex` picks.
    pub fn new(
        project: &'a LoadedProject,
        state: &State,
        has_vertex: &dyn Fn(&Instance) -> bool,
        warn: &dyn Fn(Diagnostic),
    ) -> EngineResult<Self> {
        let (graph, block_errors) = Self::with_errors(project, state, has_vertex, warn)?;
        fail_if_any(block_errors).map(|()| graph)
    }

    /// Builds the graph, and returns the errors of single blocks beside it, so that the other
    /// blocks can still be validated.
    pub fn with_errors(
        project: &'a LoadedProject,
        state: &State,
        has_vertex: &dyn Fn(&Instance) -> bool,
        warn: &dyn Fn(Diagnostic),
    ) -> EngineResult<(Self, Diagnostics)> {
        let tree = &project.tree;
        check_support(tree).and_then(|()| binding::check_calls(tree))?;
        let mut graph = Self {
            tree,
            vertices: Vec::new(),
            modules: Vec::new(),
            providers: BTreeMap::new(),
            orphans: BTreeMap::new(),
            invalid_vertices: BTreeSet::new(),
        };
        let mut block_errors = Vec::from_iter(
            (0..tree.0.len()).flat_map(|module_index| graph.add_module(project, module_index)),
        );
        for (block, stored) in
            BTreeSet::from_iter(state.objects.iter().map(|(object_address, record)| {
                (object_address.instance.block(), &record.provider)
            }))
        {
            let providers = graph.provider(&ProviderAddress {
                source: project.providers.named(&stored.source),
                ..(**stored).clone()
            });
            if graph.declared(&block).is_none() && has_vertex(&block) {
                graph.add_orphan(block, &providers);
            }
        }
        block_errors.extend(references::connect(&mut graph, project, warn));
        match topology::sort(&graph.edges()) {
            Ok(order) => dependencies::trace(&mut graph, &order),
            Err(cycle) => {
                block_errors.push(cycle_error(cycle.iter().map(|id| graph.name(*id))));
                return Err(block_errors);
            }
        }
        Ok((graph, block_errors))
    }

    fn add(&mut self, module_index: usize, node: VertexKind<'a>) -> VertexId {
        let start = self
            .modules
            .get(module_index)
            .map(|members| Edge::new(members.start, EdgeKind::Structure));
        self.vertices.push(Vertex { module_index, node, needs: start.into_iter().collect() });
        self.vertices.len() - 1
    }

    /// Finds or adds the vertices of a provider configuration, whichever instance `address` names.
    /// There are none if no such configuration exists.
    pub(super) fn provider(&mut self, address: &ProviderAddress) -> Vec<VertexId> {
        if let Some(id) = self.providers.get(address).filter(|_| address.key == Key::None) {
            return vec![*id];
        }
        let Some(module_index) = self.tree.find(address.module.iter()) else { return Vec::new() };
        let block =
            binding::block_in(&self.tree.0[module_index].module, &address.source, &address.alias);
        if block.is_none() && (module_index != 0 || address.alias.is_some()) {
            return Vec::new();
        }
        let instances = binding::instances_of(self.tree, module_index, block).unwrap_or_default();
        let vertex = |key_data: RepetitionData| {
            let address = Arc::new(address.with_key(key_data.key.clone()));
            self.providers.get(&address).copied().unwrap_or_else(|| {
                let node = VertexKind::Provider(address.clone(), block, key_data);
                let id = self.add(module_index, node);
                self.providers.insert(address, id);
                id
            })
        };
        instances.into_iter().map(vertex).collect()
    }

    fn add_module(&mut self, project: &LoadedProject, module_index: usize) -> Diagnostics {
        let module: &Module = &self.tree.0[module_index].module;
        let start = self.add(module_index, VertexKind::Start);
        self.modules.push(ModuleVertices { start, ..ModuleVertices::default() });
        let variables = module.variables.iter().map(|(name, variable)| {
            (Reference::Variable(name.clone()), VertexKind::Variable(variable))
        });
        let locals = module
            .locals
            .iter()
            .map(|(name, local)| (Reference::Local(name.clone()), VertexKind::Local(local)));
        for (name, node) in variables.chain(locals) {
            let id = self.add(module_index, node);
            self.modules[module_index].named.insert(name, id);
        }
        for (name, output) in &module.outputs {
            let id = self.add(module_index, VertexKind::Output(output));
            self.modules[module_index].outputs.insert(name.clone(), id);
        }
        module
            .checks
            .values()
            .for_each(|check| _ = self.add(module_index, VertexKind::Check(check)));
        let mut errors = Vec::new();
        for block in module.resources.values() {
            let Err(found) = self.add_resource(project, module_index, block) else { continue };
            errors.extend(
                found
                    .into_iter()
                    .map(|error| if error.span.is_some() { error } else { error.at(block.span) }),
            );
            let id =
                self.add(module_index, VertexKind::Orphan(self.address_of(module_index, block)));
            self.modules[module_index].named.insert(Reference::Resource(block.name.clone()), id);
            self.invalid_vertices.insert(id);
        }
        let end = self.add(module_index, VertexKind::End);
        self.modules[module_index].end = end;
        let members = (start + 1..end)
            .filter(|id| !matches!(self.vertices[*id].node, VertexKind::Provider(..)));
        let members = Vec::from_iter(members.map(|id| Edge::new(id, EdgeKind::Structure)));
        self.vertices[end].needs.extend(members);
        if let Some((caller, call)) = self.tree.call_of(module_index) {
            let ModuleVertices { start: outer_start, end: outer_end, named, .. } =
                &mut self.modules[caller];
            named.insert(Reference::Module(call.name.clone()), end);
            self.vertices[start].needs.push(Edge::new(*outer_start, EdgeKind::Structure));
            self.vertices[*outer_end].needs.push(Edge::new(end, EdgeKind::Structure));
        }
        errors
    }

    fn address_of(&self, module_index: usize, block: &Resource) -> Instance {
        let module = self.tree.0[module_index].address().modules;
        Instance { module, resource: block.name.clone(), key: Key::None }
    }

    fn add_orphan(&mut self, block: Instance, providers: &[VertexId]) {
        let module_index = self.tree.find(block.module.iter().map(|(name, _)| name));
        let id = self.orphans.get(&block).copied().unwrap_or_else(|| {
            self.add(module_index.unwrap_or(0), VertexKind::Orphan(block.clone()))
        });
        self.vertices[id]
            .needs
            .extend(providers.iter().map(|provider| Edge::new(*provider, EdgeKind::Structure)));
        if let Some(module_index) = module_index {
            self.vertices[self.modules[module_index].end]
                .needs
                .push(Edge::new(id, EdgeKind::Structure));
        }
        self.orphans.insert(block, id);
    }

    fn add_resource(
        &mut self,
        project: &LoadedProject,
        module_index: usize,
        block: &'a Resource,
    ) -> EngineResult {
        let (provider, passed_key) =
            binding::bind_with_key(self.tree, module_index, &block.provider)?;
        let provider_ids = self.provider(&provider);
        let module = &self.tree.0[module_index].module;
        let meta = module
            .settings
            .provider_meta
            .iter()
            .find(|meta| module.provider_source(&meta.labels[0]) == provider.source);
        let meta_schema = project.providers.provider_schema(&provider.source)?.meta.as_ref();
        let unsupported_meta = meta.filter(|_| meta_schema.is_none()).map(|meta| meta.header());
        let meta = meta
            .zip(meta_schema)
            .map(|(block, schema)| schema.decode(&block.body, &sluice_engine_eval::Constant))
            .transpose()?;
        let declared = DeclaredResource {
            id: self.vertices.len(),
            block,
            address: self.address_of(module_index, block),
            subject: CallSubject {
                resource_type: project.providers.resource_type(&provider.source, &block.name)?,
                meta,
            },
            provider: provider.into(),
            provider_key: block.provider_key.as_ref().map(ProviderKey::Own).or(passed_key),
            unsupported_meta,
            dependencies: [].into(),
            dependencies_with_imports: [].into(),
            awaited: Vec::new(),
        };
        let id = self.add(module_index, VertexKind::Resource(declared.into()));
        let providers = provider_ids.into_iter().map(|id| Edge::new(id, EdgeKind::Structure));
        self.vertices[id].needs.extend(providers);
        self.modules[module_index].named.insert(Reference::Resource(block.name.clone()), id);
        Ok(())
    }
}
