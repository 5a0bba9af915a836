//! Version 1.2 of the plan's JSON.

use sluice_engine_core::{
    ChangeAction, LoadedProject, OutputChange, Plan, PlanMode, ResourceChange, VariableValues,
    recorded_value,
};
use sluice_engine_module::address::{Instance, Mode};
use sluice_engine_provider::ImportTarget;
use sluice_engine_state::{OPENTOFU_VERSION, ObjectAddress};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Marks;

use crate::checks::checks;
use crate::configuration::configuration;
use crate::json::{Json, object_sensitive_flags, path, plain, sensitive_flags, unknowns};
use crate::state::{ResourcesByModule, names, output, values, with_values};

fn actions(action: ChangeAction) -> Json {
    let names: &[_] = match action {
        ChangeAction::NoOp => &["no-op"],
        ChangeAction::Create => &["create"],
        ChangeAction::Read => &["read"],
        ChangeAction::Update => &["update"],
        ChangeAction::DeleteThenCreate => &["delete", "create"],
        ChangeAction::CreateThenDelete => &["create", "delete"],
        ChangeAction::ForgetThenCreate => &["forget", "create"],
        ChangeAction::Delete => &["delete"],
        ChangeAction::Forget => &["forget"],
    };
    Json::array(names.iter().map(Json::text))
}

fn importing(target: &ImportTarget) -> Json {
    Json::object([match target {
        ImportTarget::Id(id) => ("id", Json::text(id)),
        ImportTarget::Identity(identity) => ("identity", plain(identity)),
    }])
}

fn resource_change(
    object_address: &ObjectAddress,
    change: &ResourceChange,
    previous: Option<&Instance>,
) -> Json {
    let details = Json::object([
        ("actions", actions(change.action)),
        ("before", plain(&change.before)),
        ("after", plain(&change.after)),
        (
            "after_unknown",
            if change.after.is_wholly_known() { Json::word("{}") } else { unknowns(&change.after) },
        ),
        ("before_sensitive", object_sensitive_flags(&change.before, &change.resource_type.block)),
        ("after_sensitive", object_sensitive_flags(&change.after, &change.resource_type.block)),
        ("replace_paths", Json::array(change.replace_paths.iter().map(path)).unless_empty()),
        ("importing", change.importing.as_ref().map_or(Json::NONE, importing)),
        ("before_identity", change.before_identity.as_ref().map_or(Json::NONE, plain)),
        ("after_identity", change.after_identity.as_ref().map_or(Json::NONE, plain)),
    ]);
    let rest = [
        ("previous_address", Json::maybe(previous)),
        ("module_address", Json::text(object_address.instance.module_address()).unless_empty()),
        ("deposed", Json::maybe(object_address.deposed.as_ref())),
        ("change", details),
        ("action_reason", Json::maybe(change.reason)),
    ];
    Json::object(names(object_address, &change.provider.source).into_iter().chain(rest))
}

fn output_change(change: &OutputChange) -> Json {
    Json::object([
        ("actions", actions(change.action)),
        ("before", plain(&change.before)),
        ("after", plain(&change.after)),
        (
            "after_unknown",
            if change.after.is_wholly_known() {
                Json::word(false)
            } else {
                unknowns(&change.after)
            },
        ),
        ("before_sensitive", Json::word(change.is_sensitive)),
        ("after_sensitive", Json::word(change.is_sensitive)),
    ])
}

fn planned_values(plan: &Plan) -> Json {
    let mut tree = ResourcesByModule::default();
    // An object that is forgotten is listed too, with no values.
    let is_listed = |(object_address, change): &(&ObjectAddress, &ResourceChange)| {
        object_address.deposed.is_none() && change.action != ChangeAction::Delete
    };
    let mut listed = Vec::from_iter(plan.changes.iter().filter(is_listed));
    listed.sort_by_cached_key(|(object_address, _)| object_address.instance.to_string());
    for (object_address, change) in listed {
        let names = names(object_address, &change.provider.source);
        let values =
            values(change.resource_type.version, &change.after, sensitive_flags(&change.after));
        let identity = change.after_identity.as_ref().zip(change.resource_type.identity.as_ref());
        let identity = identity.into_iter().flat_map(|(identity, schema)| {
            [("identity", plain(identity)), ("identity_schema_version", Json::word(schema.version))]
        });
        tree.add(
            &object_address.instance.module,
            Json::object(names.into_iter().chain(values).chain(identity)),
        );
    }
    let outputs = plan
        .outputs
        .iter()
        .filter(|(_, change)| change.action.keeps_object())
        .map(|(name, change)| (name, output(&change.after, change.is_sensitive, None)));
    Json::object([
        ("outputs", Json::object(outputs).unless_empty()),
        ("root_module", tree.json(&[])),
    ])
}

/// The value given for an ephemeral variable is never stored, so such a variable shows its default,
/// if it has one.
fn variables(given: &VariableValues, project: &LoadedProject) -> Json {
    let shown = project.tree.root().variables.iter().filter_map(|(name, variable)| {
        let given = given.get(name).filter(|_| !variable.marks.has(Marks::EPHEMERAL));
        Some((name, Json::object([("value", plain(given.or(variable.default.as_ref())?))])))
    });
    Json::object(shown).unless_empty()
}

/// The JSON of a plan. `given` holds the values of the root module's variables before conversion to
/// their types.
pub fn plan_json(
    plan: &Plan,
    project: &LoadedProject,
    given: &VariableValues,
) -> Result<Json, Diagnostic> {
    let is_shown = |(object_address, change): &(&ObjectAddress, &ResourceChange)| {
        object_address.instance.resource.mode == Mode::Managed || change.action.keeps_object()
    };
    let previous = |object_address: &ObjectAddress| plan.moved_from.get(&object_address.instance);
    let mut changes = Vec::from_iter(plan.changes.iter().filter(is_shown));
    changes.sort_by_key(|(object_address, _)| object_address.instance.module.len());
    let changes = changes.into_iter().map(|(object_address, change)| {
        resource_change(
            object_address,
            change,
            previous(object_address).filter(|_| plan.mode != PlanMode::Destroy),
        )
    });
    // An object outside the targets has not been upgraded, and its schema may no longer fit.
    let prior =
        with_values(&plan.prior, &project.providers, &[], |object_address, record, kind| {
            let planned_before = plan
                .changes
                .get(object_address)
                .map(|change| change.before.clone())
                .filter(|before| !before.is_null());
            Ok(planned_before
                .or_else(|| recorded_value(record, kind).ok())
                .unwrap_or_else(|| kind.block.null()))
        })?;
    let drift = plan.drift.iter().filter(|(_, change)| {
        change.action != ChangeAction::NoOp || plan.mode == PlanMode::RefreshOnly
    });
    let relevant = plan.relevant.iter().map(|(instance, attribute)| {
        Json::object([("resource", Json::text(instance)), ("attribute", path(attribute))])
    });
    Ok(Json::object([
        ("format_version", Json::text("1.2")),
        ("terraform_version", Json::text(OPENTOFU_VERSION)),
        ("variables", variables(given, project)),
        ("planned_values", planned_values(plan)),
        (
            "resource_drift",
            Json::array(drift.map(|(object_address, change)| {
                resource_change(object_address, change, previous(object_address))
            }))
            .unless_empty(),
        ),
        ("resource_changes", Json::array(changes).unless_empty()),
        (
            "output_changes",
            Json::object(plan.outputs.iter().map(|(name, change)| (name, output_change(change))))
                .unless_empty(),
        ),
        ("prior_state", if plan.prior.is_empty() { Json::NONE } else { prior }),
        ("configuration", configuration(project)),
        ("relevant_attributes", Json::array(relevant).unless_empty()),
        ("checks", checks(&plan.prior.checks)),
        ("timestamp", Json::text(&plan.planned_at)),
        ("errored", Json::word(false)),
    ]))
}
