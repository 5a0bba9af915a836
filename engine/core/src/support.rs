//! What this engine refuses, found from the configuration alone.

use sluice_engine_eval::functions::UNSUPPORTED;
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{Condition, Expression, Module};
use sluice_engine_state::{OPENTOFU_VERSION, backend};
use sluice_engine_syntax::{Body, Diagnostic, ExprKind, Span};

use crate::{EngineResult, fail_if_any};

/// The engine has counted as this version too. A project that asks for it stays on the engine.
const FIRST_VERSION: &str = "1.11.5";

fn refuse(what: &str, span: Span) -> Diagnostic {
    let detail =
        format!("The embedded engine does not support {what}. Use OpenTofu for this project.");
    Diagnostic::error("Unsupported by the embedded engine", detail).at(span).refusing()
}

pub fn check_version(module: &Module) -> EngineResult {
    let own = [OPENTOFU_VERSION, FIRST_VERSION].map(|it| it.parse().expect("it is a version"));
    let unmet = module
        .settings
        .versions
        .iter()
        .filter(|required| !own.iter().any(|version| required.constraints.allows(version)));
    let errors = unmet.map(|required| {
        let detail = format!(
            "The embedded engine counts as OpenTofu {OPENTOFU_VERSION}, which {:?} excludes.",
            required.text
        );
        Diagnostic::error("Unsupported engine version", detail).at(required.span).refusing()
    });
    fail_if_any(errors.collect())
}

pub fn check_support(tree: &ModuleTree) -> EngineResult {
    let unknown = tree
        .root()
        .settings
        .backend
        .iter()
        .filter(|declared| !backend::KINDS.contains(&&*declared.kind));
    let mut errors = Vec::from_iter(
        unknown.map(|declared| backend::unsupported(&declared.kind).at(declared.span)),
    );
    let mut seen = std::collections::HashSet::new();
    for module in tree.0.iter().map(|node| &node.module).filter(|module| seen.insert(&module.dir)) {
        errors.extend(check_version(module).err().into_iter().flatten());
        let remote_states = module
            .resources
            .values()
            .filter(|resource| &*resource.name.kind == "terraform_remote_state");
        let named = remote_states
            .filter_map(|resource| resource.body.expr("backend"))
            .filter_map(|expr| Some((expr.as_text()?, expr.span)));
        errors.extend(
            named
                .filter(|&(kind, _)| !backend::KINDS.contains(&&**kind))
                .map(|(kind, span)| backend::unsupported(kind).at(span)),
        );
        let provisioners = module.resources.values().flat_map(|resource| &resource.provisioners);
        let provisioners =
            provisioners.chain(module.removals.iter().flat_map(|removal| &removal.provisioners));
        let others = provisioners.filter(|provisioner| &*provisioner.kind != "local-exec");
        errors.extend(others.map(|provisioner| {
            refuse(&format!("the provisioner {:?}", provisioner.kind), provisioner.span)
        }));
        for expr in expressions(module) {
            expr.visit_uses(&mut Vec::new(), &mut |used| {
                if let ExprKind::Call(call) = &used.kind
                    && UNSUPPORTED.contains(&call.name.trim_start_matches("core::"))
                {
                    errors.push(refuse(&format!("the function {}", call.name), call.name.span));
                }
            });
        }
    }
    fail_if_any(errors)
}

fn expressions(module: &Module) -> Vec<&Expression> {
    let mut bodies: Vec<&Body> = module.providers.values().map(|config| &*config.body).collect();
    let mut conditions: Vec<&Condition> =
        module.variables.values().flat_map(|variable| &variable.validations).collect();
    let mut all = Vec::from_iter(module.locals.values().map(|local| &local.value));
    for resource in module.resources.values() {
        bodies.extend(
            [&resource.body]
                .into_iter()
                .chain(resource.provisioners.iter().map(|provisioner| &provisioner.body))
                .map(|body| &**body),
        );
        conditions.extend(
            resource.lifecycle.preconditions.iter().chain(&resource.lifecycle.postconditions),
        );
        all.extend(resource.repetition.expression());
    }
    for call in module.calls.values() {
        all.extend(
            call.arguments
                .iter()
                .map(|argument| &argument.value)
                .chain(call.repetition.expression()),
        );
    }
    all.extend(module.outputs.values().map(|output| &output.value));
    all.extend(
        module
            .imports
            .iter()
            .flat_map(|import| [&import.object].into_iter().chain(&import.for_each)),
    );
    conditions.extend(module.outputs.values().flat_map(|output| &output.preconditions));
    conditions.extend(module.checks.values().flat_map(|check| &check.assertions));
    all.extend(conditions.into_iter().flat_map(|condition| [&condition.test, &condition.message]));
    while let Some(body) = bodies.pop() {
        all.extend(body.attributes.iter().map(|attribute| &attribute.value));
        bodies.extend(body.blocks.iter().map(|block| &*block.body));
    }
    all
}
