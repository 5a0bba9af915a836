//! The configuration within a plan's JSON, which policy tools read.

use sluice_engine_core::LoadedProject;
use sluice_engine_module::address::Mode;
use sluice_engine_module::{ModuleCall, Repetition, Resource};
use sluice_engine_syntax::Expr;
use sluice_engine_value::{Marks, json};

use crate::expressions::{arguments, expression, expressions, subjects};
use crate::json::{Json, plain};
use crate::provider_configs::ProviderConfigs;
use crate::state::mode;

fn meta_arguments(repetition: &Repetition, depends_on: &[Expr]) -> [(&'static str, Json); 2] {
    let repetition = match repetition {
        Repetition::Count(expr) => ("count_expression", expression(expr).unless_empty()),
        Repetition::ForEach(expr) => ("for_each_expression", expression(expr).unless_empty()),
        Repetition::Enabled(_) | Repetition::Once => ("", Json::NONE),
    };
    [repetition, ("depends_on", subjects(depends_on))]
}

fn flag(marks: Marks, mark: Marks) -> Json {
    Json::word(marks.has(mark)).unless_empty()
}

struct ConfigurationWriter<'a> {
    project: &'a LoadedProject,
    providers: ProviderConfigs,
}

pub fn configuration(project: &LoadedProject) -> Json {
    let writer = ConfigurationWriter { project, providers: ProviderConfigs::of(project) };
    let root = writer.module(0);
    Json::object([
        ("provider_config", writer.providers.json().unless_empty()),
        ("root_module", root),
    ])
}

impl ConfigurationWriter<'_> {
    fn module(&self, module_index: usize) -> Json {
        let own = &self.project.tree.0[module_index];
        let outputs = own.module.outputs.iter().map(|(name, output)| {
            let members = [
                ("sensitive", flag(output.marks, Marks::SENSITIVE)),
                ("ephemeral", flag(output.marks, Marks::EPHEMERAL)),
                ("deprecated", Json::maybe(output.deprecation.as_ref())),
                ("expression", expression(&output.value)),
                ("depends_on", subjects(&output.depends_on)),
                ("description", Json::maybe(output.description.as_ref()).unless_empty()),
            ];
            (name, Json::object(members))
        });
        let variables = own.module.variables.iter().map(|(name, variable)| {
            let ty = Json(json::encode_type(&variable.constraint.ty));
            let members = [
                ("type", if ty.0 == "\"dynamic\"" { Json::NONE } else { ty }),
                ("default", variable.default.as_ref().map_or(Json::NONE, plain)),
                ("description", Json::maybe(variable.description.as_ref()).unless_empty()),
                ("required", Json::word(variable.default.is_none()).unless_empty()),
                ("sensitive", flag(variable.marks, Marks::SENSITIVE)),
                ("ephemeral", flag(variable.marks, Marks::EPHEMERAL)),
                ("deprecated", Json::maybe(variable.deprecation.as_ref())),
            ];
            (name, Json::object(members))
        });
        let mut resources = Vec::from_iter(own.module.resources.values());
        resources.sort_by_cached_key(|resource| {
            let mode = resource.name.mode;
            (mode != Mode::Managed, mode, resource.name.to_string())
        });
        let resources = Json::array(
            resources.into_iter().map(|resource| self.resource(module_index, resource)),
        );
        let calls = Json::object(
            own.module.calls.iter().map(|(name, call)| (name, self.call(own.callees[name], call))),
        );
        let members = [
            ("outputs", Json::object(outputs)),
            ("resources", resources),
            ("module_calls", calls),
            ("variables", Json::object(variables)),
        ];
        Json::object(members.map(|(name, member)| (name, member.unless_empty())))
    }

    fn resource(&self, module_index: usize, resource: &Resource) -> Json {
        let own = &self.project.tree.0[module_index];
        let source = own.module.provider_source(&resource.provider.local);
        let resource_type = self.project.providers.resource_type(&source, &resource.name).ok();
        let provisioners = resource.provisioners.iter().map(|provisioner| {
            Json::object([
                ("type", Json::text(&provisioner.kind)),
                ("expressions", arguments(&provisioner.body).unless_empty()),
            ])
        });
        let members = [
            ("address", Json::text(&resource.name)),
            ("mode", mode(resource.name.mode)),
            ("type", Json::text(&resource.name.kind)),
            ("name", Json::text(&resource.name.name)),
            ("provider_config_key", Json::text(self.providers.key_for(own, &resource.provider))),
            ("provisioners", Json::array(provisioners).unless_empty()),
            (
                "expressions",
                resource_type.as_ref().map_or(Json::NONE, |resource_type| {
                    expressions(&resource.body, &resource_type.block).unless_empty()
                }),
            ),
            (
                "schema_version",
                Json::word(resource_type.map_or(0, |resource_type| resource_type.version)),
            ),
        ];
        Json::object(
            members.into_iter().chain(meta_arguments(&resource.repetition, &resource.depends_on)),
        )
    }

    fn call(&self, callee: usize, call: &ModuleCall) -> Json {
        let origin = &self.project.tree.0[callee].origin;
        let members = [
            ("source", Json::text(&origin.source)),
            (
                "expressions",
                Json::object(
                    call.arguments
                        .iter()
                        .map(|argument| (&*argument.name, expression(&argument.value))),
                )
                .unless_empty(),
            ),
            ("module", self.module(callee)),
            ("version_constraint", Json::maybe(origin.version.as_ref())),
        ];
        Json::object(members.into_iter().chain(meta_arguments(&call.repetition, &call.depends_on)))
    }
}
