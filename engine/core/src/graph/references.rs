//! Finds each block's references, and checks what can be checked without values.

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::address::Key;
use sluice_engine_module::reference::Reference;
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{Condition, Import, ProviderName, Repetition};
use sluice_engine_schema::BlockSchema;
use sluice_engine_state::ProviderAddress;
use sluice_engine_syntax::{
    Body, Diagnostic, Expr, ExprKind, Name, StepKind, TraversalStep, did_you_mean,
};

use super::{DeclaredResource, DependencyGraph, Edge, EdgeKind, VertexId, VertexKind, binding};
use crate::LoadedProject;

/// The provider that `provider::NAME::function` or `provider::NAME::ALIAS::function` means.
pub fn function_provider<'n>(
    tree: &ModuleTree,
    module_index: usize,
    name: &'n Name,
) -> Result<(ProviderAddress, &'n str), Diagnostic> {
    let unknown =
        |detail: String| Diagnostic::error("Unknown provider function", detail).at(name.span);
    let (local, alias, function) = match name.split("::").collect::<Vec<_>>()[..] {
        [_, local, function] => (local, None, function),
        [_, local, alias, function] => (local, Some(alias.into()), function),
        _ => return Err(unknown("Write it like provider::aws::arn_parse.".into())),
    };
    if !tree.0[module_index].module.settings.providers.contains_key(local) {
        return Err(unknown(format!("Add {local} to required_providers in this module.")));
    }
    let bound = binding::bind(tree, module_index, &ProviderName { local: local.into(), alias });
    Ok((bound.map_err(|error| error.at(name.span))?, function))
}

pub fn connect(
    graph: &mut DependencyGraph,
    project: &LoadedProject,
    warn: &dyn Fn(Diagnostic),
) -> Diagnostics {
    for (module_index, module) in graph.tree.0.iter().map(|node| &node.module).enumerate() {
        let bound = module
            .providers
            .keys()
            .filter_map(|name| binding::bind(graph.tree, module_index, name).ok());
        for address in Vec::from_iter(bound) {
            graph.provider(&address);
        }
    }
    let mut finder = EdgeFinder {
        graph,
        project,
        warn,
        from: 0,
        module_index: 0,
        needs: Vec::new(),
        errors: Vec::new(),
    };
    let invalid_vertices = Vec::from_iter((0..graph.vertices.len()).filter(|id| {
        let before = finder.errors.len();
        finder.vertex(*id);
        finder.errors.len() > before
    }));
    for import in graph.module(0).imports.iter() {
        finder.import(import);
    }
    let nested = graph.tree.0[1..].iter().flat_map(|node| &node.module.imports);
    finder.errors.extend(nested.map(|import| {
        Diagnostic::error("Invalid import", "Only the root module may import.").at(import.span)
    }));
    let EdgeFinder { mut needs, errors, .. } = finder;
    needs.sort();
    needs.dedup();
    for (from, need) in needs {
        graph.vertices[from].needs.push(need);
    }
    graph.invalid_vertices.extend(invalid_vertices);
    errors
}

struct EdgeFinder<'a> {
    graph: &'a DependencyGraph<'a>,
    project: &'a LoadedProject,
    warn: &'a dyn Fn(Diagnostic),
    from: VertexId,
    /// The module in which the current expression is evaluated.
    module_index: usize,
    needs: Vec<(VertexId, Edge)>,
    errors: Diagnostics,
}

/// The literal key that `steps` start with, if any, and the remaining steps.
fn split_key(steps: &[TraversalStep]) -> (Option<Key>, &[TraversalStep]) {
    match steps.first().map(|step| &step.kind) {
        Some(StepKind::Index(Expr { kind: ExprKind::Literal(key), .. })) => {
            (Key::of(key), &steps[1..])
        }
        _ => (None, steps),
    }
}

impl EdgeFinder<'_> {
    fn vertex(&mut self, id: VertexId) {
        let graph = self.graph;
        let vertex = &self.graph.vertices[id];
        self.from = id;
        self.module_index = vertex.module_index;
        let call = graph.tree.call_of(vertex.module_index);
        match (&vertex.node, call) {
            (VertexKind::Start, Some((caller, call))) => {
                self.module_index = caller;
                self.exprs(call.repetition.expression().map(|expr| &**expr), EdgeKind::Reference);
                self.exprs(&call.depends_on, EdgeKind::DependsOn);
                let keys = call.providers.iter().flatten().filter_map(|(_, _, key)| key.as_ref());
                self.exprs(keys, EdgeKind::Reference);
            }
            (VertexKind::Start | VertexKind::End | VertexKind::Orphan(_), _)
            | (VertexKind::Provider(_, None, _), _) => {}
            (VertexKind::Variable(variable), _) => {
                self.conditions(&variable.validations);
                let Some((caller, given)) =
                    call.and_then(|(caller, call)| Some((caller, call.argument(&variable.name)?)))
                else {
                    return;
                };
                self.module_index = caller;
                self.exprs([&**given], EdgeKind::Reference);
                if let Some(advice) = &variable.deprecation {
                    (self.warn)(
                        Diagnostic::warning("Deprecated variable", &**advice).at(given.span),
                    );
                }
            }
            (VertexKind::Local(local), _) => self.exprs([&*local.value], EdgeKind::Reference),
            (VertexKind::Output(output), _) => {
                self.exprs([&*output.value], EdgeKind::Reference);
                self.exprs(&output.depends_on, EdgeKind::DependsOn);
                self.conditions(&output.preconditions);
            }
            (VertexKind::Check(check), _) => {
                self.conditions(&check.assertions);
                let own = graph
                    .module(vertex.module_index)
                    .resources
                    .values()
                    .filter(|resource| resource.check.as_ref() == Some(&check.name));
                let own = own.map(|data| {
                    graph.modules[vertex.module_index].named
                        [&Reference::Resource(data.name.clone())]
                });
                self.needs.extend(own.map(|data| (id, Edge::new(data, EdgeKind::Reference))));
            }
            (VertexKind::Provider(address, Some(block), _), _) => {
                match self.project.providers.provider_schema(&address.source) {
                    Ok(provider_schema) => self.body(&provider_schema.own.block, &block.body),
                    Err(error) => self.errors.push(error.at(block.span)),
                }
            }
            (VertexKind::Resource(declared), _) => self.resource(declared),
        }
    }

    fn resource(&mut self, declared: &DeclaredResource) {
        let block = declared.block;
        let lifecycle = &declared.block.lifecycle;
        let first = self.needs.len();
        self.body(&declared.subject.resource_type.block, &block.body);
        self.exprs(block.repetition.expression().map(|expr| &**expr), EdgeKind::Reference);
        self.exprs(&block.depends_on, EdgeKind::DependsOn);
        self.exprs(&block.provider_key, EdgeKind::Reference);
        self.exprs(lifecycle.prevent_destroy.as_deref(), EdgeKind::PreventDestroy);
        if self.needs[first..].iter().any(|(from, need)| need.on == *from) {
            let detail = format!("{} cannot refer to itself.", block.name);
            self.errors.push(Diagnostic::error("Self-referential block", detail).at(block.span));
        }
        self.exprs(&lifecycle.replace_triggered_by, EdgeKind::Reference);
        self.conditions(&lifecycle.preconditions);
        self.conditions(&lifecycle.postconditions);
        for provisioner in
            block.provisioners.iter().filter(|provisioner| !provisioner.is_on_destroy)
        {
            let bodies = [&provisioner.body]
                .into_iter()
                .chain(&provisioner.connection)
                .chain(&block.connection);
            self.exprs(
                bodies.flat_map(|body| &body.attributes).map(|attribute| &*attribute.value),
                EdgeKind::Reference,
            );
        }
        self.needs.extract_if(first.., |(from, need)| need.on == *from).for_each(drop);
    }

    fn import(&mut self, import: &Import) {
        let target = import.resource.clone().into_instance();
        let Some(declared) = target.as_ref().and_then(|target| self.graph.declared(target)) else {
            if self.graph.invalid_vertices.iter().any(|id| self.graph.block(*id) == target.as_ref())
            {
                return;
            }
            let detail = format!("There is no resource block {}. Write it first.", import.resource);
            return self.errors.push(
                Diagnostic::error("Import target does not exist", detail).at(import.to.span),
            );
        };
        if import.provider.as_ref().is_some_and(|provider| *provider != declared.block.provider) {
            let detail = "It must be the one that the resource block names.";
            self.errors.push(Diagnostic::error("Invalid import provider", detail).at(import.span));
        }
        self.from = declared.id;
        self.module_index = 0;
        let mut exprs = Vec::from_iter(
            [&import.object].into_iter().chain(&import.for_each).map(|expr| &**expr),
        );
        import.to.visit_children(&mut |key| exprs.push(key));
        self.exprs(exprs, EdgeKind::Import);
    }

    fn conditions(&mut self, conditions: &[Condition]) {
        let first = self.needs.len();
        self.exprs(
            conditions.iter().flat_map(|condition| [&*condition.test, &*condition.message]),
            EdgeKind::Reference,
        );
        if matches!(self.graph.vertices[self.from].node, VertexKind::Variable(_)) {
            self.needs.extract_if(first.., |(from, need)| need.on == *from).for_each(drop);
        }
    }

    fn body(&mut self, schema: &BlockSchema, body: &Body) {
        schema.visit_uses(body, &mut |used| self.used(used, EdgeKind::Reference));
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, cause: EdgeKind) {
        for expr in exprs {
            expr.visit_uses(&mut Vec::new(), &mut |used| self.used(used, cause));
        }
    }

    fn used(&mut self, used: &Expr, cause: EdgeKind) {
        let need = match &used.kind {
            ExprKind::Reference(root, steps) => self.reference(root, steps, used, cause),
            ExprKind::Call(call) if call.name.starts_with("provider::") => {
                self.function(&call.name)
            }
            _ => Ok(None),
        };
        match need {
            Ok(need) => self.needs.extend(need.map(|need| (self.from, need))),
            Err(error) => self.errors.push(error),
        }
    }

    fn function(&self, name: &Name) -> Result<Option<Edge>, Diagnostic> {
        let (address, function) = function_provider(self.graph.tree, self.module_index, name)?;
        if self.project.providers.provider_schema(&address.source)?.function(function).is_none() {
            let detail = format!("The schema of {} has no function {function:?}.", address.source);
            return Err(Diagnostic::error("Unknown provider function", detail)
                .at(name.span)
                .refusing());
        }
        let configured = |id: &&VertexId| {
            **id != self.from
                && matches!(self.graph.vertices[**id].node, VertexKind::Provider(_, Some(_), _))
        };
        Ok(self
            .graph
            .providers
            .get(&address)
            .filter(configured)
            .map(|id| Edge::new(*id, EdgeKind::Structure)))
    }

    fn reference(
        &self,
        root: &str,
        steps: &[TraversalStep],
        used: &Expr,
        cause: EdgeKind,
    ) -> Result<Option<Edge>, Diagnostic> {
        let graph = self.graph;
        let module = self.graph.module(self.module_index);
        let (reference, taken) = module.find(root, steps, used.span)?;
        let Some(&on) = graph.modules[self.module_index].named.get(&reference) else {
            return Ok(None);
        };
        let (key, rest) = split_key(&steps[taken..]);
        let attribute = rest.first().and_then(TraversalStep::attribute).cloned();
        let invalid =
            |summary: &str, detail: String| Err(Diagnostic::error(summary, detail).at(used.span));
        match (&graph.vertices[on].node, &attribute) {
            (VertexKind::End, Some(name)) => {
                let output = graph.modules[graph.vertices[on].module_index].outputs.get(name);
                if let Some(VertexKind::Output(output)) = output.map(|id| &graph.vertices[*id].node)
                    && let Some(advice) = &output.deprecation
                {
                    (self.warn)(Diagnostic::warning("Deprecated output", &**advice).at(used.span));
                }
                Ok(Some(Edge { key, ..Edge::new(output.copied().unwrap_or(on), cause) }))
            }
            (VertexKind::Resource(resource), _) => {
                let name = &resource.block.name;
                let schema = &resource.subject.resource_type.block;
                let is_many = matches!(
                    resource.block.repetition,
                    Repetition::Count(_) | Repetition::ForEach(_)
                );
                let check = match &graph.vertices[self.from].node {
                    VertexKind::Check(check) => Some(&check.name),
                    _ => None,
                };
                match &attribute {
                    _ if resource.block.check.is_some()
                        && resource.block.check.as_ref() != check =>
                    {
                        invalid(
                            "Reference to scoped resource",
                            format!("Only its own check may refer to {name}."),
                        )
                    }
                    Some(_) if is_many && key.is_none() => invalid(
                        "Missing resource instance key",
                        format!(
                            "{name} has count or for_each, so name one instance, as in {name}[0]."
                        ),
                    ),
                    _ if !is_many && matches!(key, Some(Key::Index(_))) => invalid(
                        "Unexpected resource instance key",
                        format!("{name} has no count or for_each. Remove the key."),
                    ),
                    Some(attribute)
                        if (is_many || key.is_none()) && schema.field(attribute).is_none() =>
                    {
                        let hint =
                            did_you_mean(attribute, schema.fields.iter().map(|field| &field.name));
                        invalid(
                            "Unsupported attribute",
                            format!("{} has no attribute {attribute:?}.{hint}", name.kind),
                        )
                    }
                    _ if cause == EdgeKind::DependsOn && !rest.is_empty() => invalid(
                        "Invalid depends_on reference",
                        "It must name a whole resource, and no attribute.".into(),
                    ),
                    _ => Ok(Some(Edge { on, cause, key })),
                }
            }
            (VertexKind::End, None) => Ok(Some(Edge { key, ..Edge::new(on, cause) })),
            _ => Ok(Some(Edge::new(on, cause))),
        }
    }
}
