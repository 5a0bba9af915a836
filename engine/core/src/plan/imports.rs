//! `import` blocks.

use std::collections::{HashMap, HashSet};

use sluice_engine_eval::evaluate;
use sluice_engine_module::Import;
use sluice_engine_module::address::{Address, Instance, Key};
use sluice_engine_provider::{ImportTarget, ResourceType};
use sluice_engine_schema::Field;
use sluice_engine_syntax::{Diagnostic, Expr};
use sluice_engine_value::convert::convert;
use sluice_engine_value::{Marks, Type, Value};

use super::{ImportSource, Planner};
use crate::graph::DeclaredResource;
use crate::object::InstanceObject;
use crate::repetition::{RepetitionData, for_each};
use crate::walk::EvalScope;
use crate::{EngineResult, PlanMode};

fn invalid(expr: &Expr, detail: impl Into<String>) -> Diagnostic {
    Diagnostic::error("Invalid import", detail).at(expr.span)
}

fn id_of(expr: &Expr, value: &Value) -> Result<String, Diagnostic> {
    let id = convert(value, &Type::String).ok().filter(|id| id.marks().is_empty());
    let id = id.and_then(|id| id.as_str().filter(|text| !text.is_empty()).map(str::to_owned));
    id.ok_or_else(|| {
        invalid(expr, "The id must be text that the plan knows, and neither empty nor sensitive.")
    })
}

fn identity_of(
    expr: &Expr,
    value: &Value,
    resource_type: &ResourceType,
) -> Result<Value, Diagnostic> {
    let kind = &resource_type.name;
    let no_identity =
        || invalid(expr, format!("{kind} has no resource identity. Import it by id."));
    let schema = &resource_type.identity.as_ref().ok_or_else(no_identity)?.block;
    if !value.ty().is_mapping()
        || value.is_null()
        || !value.is_wholly_known()
        || !value.deep_marks().is_empty()
    {
        return Err(invalid(
            expr,
            "The identity must be an object that the plan knows, and not sensitive.",
        ));
    }
    let attribute = |field: &Field| {
        let name = &field.name;
        let mut targets = HashMap::new();
        match &self.options.import {
            Some(ImportSource::Command(instance, id)) => {
                return Ok([(instance.clone(), ImportTarget::Id(id.clone()))].into());
            }
            None if self.options.mode != PlanMode::Normal => return Ok(targets),
            _ => {}
        }
        let Some(root) = self.walk.frames(0).next() else { return Ok(targets) };
        let is_own = |import: &&Import| {
            import.resource.modules == declared.address.module
                && import.resource.contains(&declared.address)
        };
        for import in self.walk.graph.module(0).imports.iter().filter(is_own) {
            let members = match &import.for_each {
                Some(expr) => for_each(&evaluate(expr, &self.walk.scope(root))?, true)
                    .and_then(|members| members.ok_or("for_each must be known to the plan.".into()))
                    .map_err(|why| invalid(expr, why))?,
                None => vec![RepetitionData::default()],
            };
            for key_data in &members {
                let (instance, target) =
                    resolve(import, declared, self.walk.scope(root).of(key_data))?;
                if !present.contains(&instance) {
                    return Err(invalid(
                        &import.to,
                        format!(
                            "The configuration has no {instance}. Check its count or for_each."
                        ),
                    )
                    .into());
                }
                if targets.insert(instance.clone(), target).is_some() {
                    return Err(
                        invalid(&import.to, format!("{instance} is imported twice.")).into()
                    );
                }
            }
        }
        Ok(targets)
    }
}
