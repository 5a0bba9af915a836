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
        let given = match value.get(name) {
            Some(given) => {
                convert(given, &field.ty).map_err(|why| format!("{name} does not fit: {why}."))
            }
            None if field.is_required => Err(format!("The identity of {kind} needs {name}.")),
            None => Ok(Value::null(field.ty.clone())),
        };
        Ok((name.clone(), given.map_err(|detail| invalid(expr, detail))?))
    };
    schema.fields.iter().map(attribute).collect::<Result<Vec<_>, _>>().map(Value::object)
}

fn resolve(
    import: &Import,
    declared: &DeclaredResource,
    scope: EvalScope,
) -> EngineResult<(Instance, ImportTarget)> {
    let value = evaluate(&import.object, &scope)?;
    let target = if import.is_by_identity {
        ImportTarget::Identity(identity_of(
            &import.object,
            &value,
            &declared.subject.resource_type,
        )?)
    } else {
        ImportTarget::Id(id_of(&import.object, &value)?)
    };
    let address = Address::parse_with(&import.to, &mut |expr| {
        let key = evaluate(expr, &scope).map_err(|mut errors| errors.swap_remove(0))?;
        Key::of(&key).filter(|_| key.marks().is_empty()).ok_or_else(|| {
            invalid(
                expr,
                "A key must be a string or a whole number that the plan knows, and not sensitive.",
            )
        })
    })?;
    Ok((address.into_instance().expect("only a resource can be a target"), target))
}

impl Planner<'_> {
    /// Marks an imported object as sensitive wherever its configuration is. Otherwise the plan
    /// would show those values, and would update the object only to change its marks.
    pub(super) fn with_config_marks(
        &self,
        object: InstanceObject,
        declared: &DeclaredResource,
        scope: EvalScope,
    ) -> EngineResult<InstanceObject> {
        let any = RepetitionData::any(&declared.block.repetition);
        let schema = &declared.subject.resource_type.block;
        let sensitive = match schema.decode(&declared.block.body, &scope.of(&any)) {
            Ok(config) => config.paths_marked(Marks::SENSITIVE),
            // A plan that only imports accepts an incomplete resource block.
            Err(_) if self.options.import.is_some() => Vec::new(),
            Err(errors) => return Err(errors),
        };
        Ok(InstanceObject { value: object.value.marked_at(&sensitive, Marks::SENSITIVE), ..object })
    }

    /// What each instance of this block is to import, if anything.
    pub(super) fn imports(
        &self,
        declared: &DeclaredResource,
        present: &HashSet<Instance>,
    ) -> EngineResult<HashMap<Instance, ImportTarget>> {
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
