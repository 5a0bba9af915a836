//! What this engine refuses, found from the configuration alone.

use sluice_engine_module::Module;
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_state::{OPENTOFU_VERSION, backend};
use sluice_engine_syntax::{Diagnostic, Span};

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
    }
    fail_if_any(errors)
}
