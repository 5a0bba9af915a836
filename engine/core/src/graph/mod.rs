//! The blocks of a configuration, and what each needs before it can be evaluated.

pub mod binding;
mod build;
mod dependencies;
pub mod outline;
mod references;
pub mod schedule;
pub mod targets;
pub mod topology;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use binding::ProviderKey;
pub use references::function_provider;
use sluice_engine_module::address::{Instance, Key, Mode};
use sluice_engine_module::reference::Reference;
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{CheckBlock, Module, OutputBlock, ProviderConfig, Resource, Variable};
use sluice_engine_provider::CallSubject;
use sluice_engine_state::ProviderAddress;
use sluice_engine_syntax::{Attribute, Body, Diagnostic, Span};
use sluice_engine_value::Text;

use crate::repetition::RepetitionData;

/// A vertex's index in [`DependencyGraph::vertices`].
pub type VertexId = usize;

/// The dependency graph of a configuration, with one vertex for each block and not for each
/// instance.
pub struct DependencyGraph<'a> {
    pub tree: &'a ModuleTree,
    pub vertices: Vec<Vertex<'a>>,
    /// The vertices of each module, by its index in the tree.
    pub modules: Vec<ModuleVertices>,
    /// A provider block with `for_each` has a vertex for each of its instances.
    pub providers: BTreeMap<Arc<ProviderAddress>, VertexId>,
    pub orphans: BTreeMap<Instance, VertexId>,
    /// The vertices that have an error, in a graph built by [`DependencyGraph::with_errors`].
    pub invalid_vertices: BTreeSet<VertexId>,
}

/// The vertices of one module.
#[derive(Default)]
pub struct ModuleVertices {
    pub start: VertexId,
    pub end: VertexId,
    /// The vertex that each reference leads to. For a module call, that is the called module's
    /// `end`.
    pub named: HashMap<Reference, VertexId>,
    pub outputs: BTreeMap<Text, VertexId>,
}

/// One block of the configuration, with the edges to the vertices that must come before it.
pub struct Vertex<'a> {
    pub module_index: usize,
    pub node: VertexKind<'a>,
    pub needs: Vec<Edge>,
}

/// What a vertex stands for.
pub enum VertexKind<'a> {
    /// Expands a module call into its instances.
    Start,
    /// Comes after every other vertex of its module.
    End,
    Variable(&'a Variable),
    Local(&'a Attribute),
    Output(&'a OutputBlock),
    Check(&'a CheckBlock),
    Provider(Arc<ProviderAddress>, Option<&'a ProviderConfig>, RepetitionData),
    Resource(Box<DeclaredResource<'a>>),
    /// A resource block that only the state has. A declared block whose schema or provider is
    /// missing is represented this way too.
    Orphan(Instance),
}

/// A dependency on the vertex `on`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub on: VertexId,
    pub cause: EdgeKind,
    /// The key of the resource or module instance, if the reference has it as a literal.
    pub key: Option<Key>,
}

/// Why one vertex depends on another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EdgeKind {
    Reference,
    DependsOn,
    /// The edge leads to the enclosing module, or to a provider.
    Structure,
    /// The edge comes from an `import` block, so only a plan needs it.
    Import,
    /// The edge comes from `prevent_destroy`, which a destroy plan evaluates too.
    PreventDestroy,
}

impl Edge {
    fn new(on: VertexId, cause: EdgeKind) -> Self {
        Self { on, cause, key: None }
    }
}

/// A `resource`, `data` or `ephemeral` block.
pub struct DeclaredResource<'a> {
    pub id: VertexId,
    pub block: &'a Resource,
    /// The block's address, which has no instance keys.
    pub address: Instance,
    /// The provider configuration, which has no key.
    pub provider: Arc<ProviderAddress>,
    /// Set if that configuration has `for_each`.
    pub provider_key: Option<ProviderKey<'a>>,
    pub subject: CallSubject,
    /// The position of the module's `provider_meta` block, if the provider takes no such block.
    pub unsupported_meta: Option<Span>,
    /// Every resource that the block depends on, however indirectly, as the state names them.
    pub dependencies: Arc<[Text]>,
    /// The dependencies as a plan counts them, which includes what `import` blocks refer to.
    pub dependencies_with_imports: Arc<[Text]>,
    /// For a data source or an ephemeral resource, the resources whose pending changes defer its read to the apply.
    pub awaited: Vec<VertexId>,
}

impl DeclaredResource<'_> {
    pub fn is_ephemeral(&self) -> bool {
        self.address.resource.mode == Mode::Ephemeral
    }

    pub fn is_managed(&self) -> bool {
        self.address.resource.mode == Mode::Managed
    }

    /// Whether `address` is the block's provider configuration, or an instance of that.
    pub fn uses(&self, address: &ProviderAddress) -> bool {
        self.provider.has_same_block(address)
    }

    pub fn has_create_before_destroy(&self) -> bool {
        self.block.lifecycle.create_before_destroy == Some(true)
    }

    pub fn has_conditions(&self) -> bool {
        let lifecycle = &self.block.lifecycle;
        !(lifecycle.preconditions.is_empty() && lifecycle.postconditions.is_empty())
    }
}

impl<'a> DependencyGraph<'a> {
    pub fn edges(&self) -> Vec<Vec<VertexId>> {
        self.vertices
            .iter()
            .map(|vertex| vertex.needs.iter().map(|need| need.on).collect())
            .collect()
    }

    pub fn resource(&self, id: VertexId) -> Option<&DeclaredResource<'a>> {
        if let VertexKind::Resource(declared) = &self.vertices.get(id)?.node {
            Some(declared)
        } else {
            None
        }
    }

    /// The address of a resource block, whether it is declared or an orphan.
    pub fn block(&self, id: VertexId) -> Option<&Instance> {
        match &self.vertices.get(id)?.node {
            VertexKind::Resource(declared) => Some(&declared.address),
            VertexKind::Orphan(block) => Some(block),
            _ => None,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = (VertexId, &Instance)> {
        (0..self.vertices.len()).filter_map(|id| Some((id, self.block(id)?)))
    }

    pub fn resources(&self) -> impl Iterator<Item = &DeclaredResource<'a>> {
        (0..self.vertices.len()).filter_map(|id| self.resource(id))
    }

    /// The block that an instance belongs to.
    pub fn declared(&self, instance: &Instance) -> Option<&DeclaredResource<'a>> {
        let module_index = self.tree.find(instance.module.iter().map(|(name, _)| name))?;
        self.resource(
            *self.modules[module_index]
                .named
                .get(&Reference::Resource(instance.resource.clone()))?,
        )
    }

    pub fn module(&self, module_index: usize) -> &'a Module {
        &self.tree.0[module_index].module
    }

    /// The name of a vertex within its module.
    pub fn local_name(&self, id: VertexId) -> String {
        match &self.vertices[id].node {
            VertexKind::Start | VertexKind::End => String::new(),
            VertexKind::Variable(variable) => format!("var.{}", variable.name),
            VertexKind::Local(local) => format!("local.{}", local.name),
            VertexKind::Output(output) => format!("output.{}", output.name),
            VertexKind::Check(check) => format!("check.{}", check.name),
            VertexKind::Provider(address, ..) => {
                ProviderAddress { module: Vec::new(), ..(**address).clone() }.to_string()
            }
            VertexKind::Resource(declared) => declared.block.name.to_string(),
            VertexKind::Orphan(block) => block.resource.to_string(),
        }
    }

    pub fn name(&self, id: VertexId) -> String {
        let module = self.tree.0[self.vertices[id].module_index].address();
        format!("{module}.{}", self.local_name(id)).trim_matches('.').to_owned()
    }
}

pub fn cycle_error(names: impl Iterator<Item = String>) -> Diagnostic {
    let mut names = Vec::from_iter(names.filter(|name| !name.is_empty()));
    names.dedup();
    Diagnostic::error(
        "Cycle",
        format!(
            "Each of these needs the next, and the last needs the first: {}.",
            names.join(", ")
        ),
    )
}

/// The body of a provider block, or `empty` for a provider that has no block.
pub fn body_of<'a>(block: Option<&'a ProviderConfig>, empty: &'a Body) -> &'a Body {
    block.map_or(empty, |block| &block.body)
}
