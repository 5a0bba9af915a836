//! The configuration within a plan's JSON, which policy tools read.

use std::collections::BTreeMap;

use sluice_core::{Project, bind};
use sluice_module::address::Key;
use sluice_module::reference::Reference;
use sluice_module::tree::Tree;
use sluice_module::{ModuleCall, ProviderName, Repetition, Resource};
use sluice_schema::{Block, Nesting};
use sluice_syntax::{Body, Expr, Kind, Step, StepKind};
use sluice_value::{Marks, json};

use crate::json::{Json, plain};
use crate::state::mode;

/// As far as it is spelt out, and then each shorter one down to what it names.
fn traversals(root: &str, steps: &[Step], used: &Expr) -> Vec<String> {
    let spelt = steps.iter().map_while(|step| match &step.kind {
        StepKind::Attribute(name) => Some(format!(".{name}")),
        StepKind::Index(Expr { kind: Kind::Literal(key), .. }) => {
            Key::of(key).map(|it| it.to_string())
        }
        _ => None,
    });
    let (spelt, least) =
        (Vec::from_iter(spelt), Reference::parse(root, steps, used.span).map_or(0, |it| it.1));
    (least..=spelt.len()).rev().map(|count| format!("{root}{}", spelt[..count].concat())).collect()
}

fn expression(expr: &Expr) -> Json {
    let mut references = Vec::new();
    expr.visit_uses(&mut Vec::new(), &mut |used| {
        if let Kind::Reference(root, steps) = &used.kind {
            references.extend(traversals(root, steps, used));
        }
    });
    let constant = references
        .is_empty()
        .then(|| sluice_eval::evaluate(expr, &sluice_eval::Constant).ok())
        .flatten();
    Json::object([
        ("constant_value", constant.as_ref().map_or(Json::NONE, plain)),
        ("references", Json::array(references.iter().map(Json::text)).unless_empty()),
    ])
}

fn expressions(body: &Body, schema: Option<&Block>) -> Json {
    let mut all =
        BTreeMap::from_iter(body.attributes.iter().map(|it| (&*it.name, expression(&it.value))));
    for field in schema.iter().filter(|_| !body.blocks.is_empty()).flat_map(|it| &it.fields) {
        let Some(nested) = &field.nested else { continue };
        let mut blocks = body.blocks_of(&field.name).map(|it| {
            (it.labels.first().map_or("", |it| it), expressions(&it.body, Some(&nested.block)))
        });
        let json = match nested.nesting {
            Nesting::Single | Nesting::Group => blocks.next().map_or(Json::NONE, |it| it.1),
            Nesting::List | Nesting::Set => Json::array(blocks.map(|it| it.1)).unless_empty(),
            Nesting::Map => Json::object(blocks).unless_empty(),
        };
        all.entry(&field.name).or_insert(json);
    }
    Json::object(all)
}

fn meta_arguments(repetition: &Repetition, depends_on: &[Expr]) -> [(&'static str, Json); 2] {
    let name = match repetition {
        Repetition::Count(_) => "count_expression",
        Repetition::ForEach(_) => "for_each_expression",
        _ => "enabled_expression",
    };
    [
        (name, repetition.expression().map_or(Json::NONE, |it| expression(it))),
        ("depends_on", addresses(depends_on)),
    ]
}

fn addresses(exprs: &[Expr]) -> Json {
    let spelt = exprs.iter().filter_map(|it| match &it.kind {
        Kind::Reference(root, steps) => traversals(root, steps, it).into_iter().next(),
        _ => None,
    });
    Json::array(spelt.map(Json::text)).unless_empty()
}

fn provider_key(tree: &Tree, branch: usize, name: &ProviderName) -> String {
    format!("{}:{name}", tree.0[branch].address()).trim_start_matches(':').to_owned()
}

struct Writer<'a> {
    project: &'a Project,
    providers: BTreeMap<String, Json>,
}

pub fn configuration(project: &Project) -> Json {
    let mut writer = Writer { project, providers: BTreeMap::new() };
    let root = writer.module(0);
    Json::object([
        ("provider_config", Json::object(writer.providers).unless_empty()),
        ("root_module", root),
    ])
}

impl Writer<'_> {
    /// Notes the configuration that `name` leads to, and gives its key.
    fn provider(&mut self, branch: usize, name: &ProviderName) -> Option<String> {
        let (tree, providers) = (&self.project.tree, &self.project.providers);
        let address = bind(tree, branch, name).ok()?;
        let branch = tree.find(address.module.iter())?;
        let module = &tree.0[branch].module;
        let required = module.settings.providers.iter().find(|it| it.1.source == address.source);
        let name = ProviderName {
            local: required.map_or(&address.source.name, |it| it.0).clone(),
            alias: address.alias,
        };
        let key = provider_key(tree, branch, &name);
        self.providers.entry(key.clone()).or_insert_with(|| {
            let schema = providers.catalog(&address.source).ok().map(|it| &it.own.block);
            Json::object([
                ("name", Json::text(&name.local)),
                ("full_name", Json::text(&address.source)),
                ("alias", Json::maybe(name.alias.as_ref())),
                (
                    "version_constraint",
                    Json::maybe(
                        required
                            .and_then(|it| Some(it.1.version.as_ref()?.constraints.normalised())),
                    ),
                ),
                ("module_address", Json::text(tree.0[branch].address()).unless_empty()),
                (
                    "expressions",
                    module
                        .providers
                        .get(&name)
                        .map_or(Json::NONE, |it| expressions(&it.body, schema).unless_empty()),
                ),
            ])
        });
        Some(key)
    }

    fn module(&mut self, branch: usize) -> Json {
        let own = &self.project.tree.0[branch];
        own.module.providers.keys().for_each(|name| _ = self.provider(branch, name));
        let outputs = own.module.outputs.iter().map(|(name, it)| {
            let members = [
                ("sensitive", Json::word(it.marks.has(Marks::SENSITIVE)).unless_empty()),
                ("expression", expression(&it.value)),
                ("depends_on", addresses(&it.depends_on)),
                ("description", Json::maybe(it.description.as_ref())),
            ];
            (name, Json::object(members))
        });
        let variables = own.module.variables.iter().map(|(name, it)| {
            let ty = Json(json::encode_type(&it.constraint.ty));
            let members = [
                ("type", if ty.0 == "\"dynamic\"" { Json::NONE } else { ty }),
                ("default", it.default.as_ref().map_or(Json::NONE, plain)),
                ("description", Json::maybe(it.description.as_ref())),
                ("required", Json::word(it.default.is_none()).unless_empty()),
                ("sensitive", Json::word(it.marks.has(Marks::SENSITIVE)).unless_empty()),
            ];
            (name, Json::object(members))
        });
        let resources =
            Json::array(own.module.resources.values().map(|it| self.resource(branch, it)));
        let calls = Json::object(
            own.module.calls.iter().map(|(name, it)| (name, self.call(own.callees[name], it))),
        );
        let members = [
            ("outputs", Json::object(outputs)),
            ("resources", resources),
            ("module_calls", calls),
            ("variables", Json::object(variables)),
        ];
        Json::object(members.map(|(name, it)| (name, it.unless_empty())))
    }

    fn resource(&mut self, branch: usize, it: &Resource) -> Json {
        let source = self.project.tree.0[branch].module.provider_source(&it.provider.local);
        let kind = self.project.providers.kind(&source, &it.name).ok();
        let provisioners = it.provisioners.iter().map(|it| {
            Json::object([
                ("type", Json::text(&it.kind)),
                ("expressions", expressions(&it.body, None)),
            ])
        });
        let members = [
            ("address", Json::text(&it.name)),
            ("mode", mode(it.name.mode)),
            ("type", Json::text(&it.name.kind)),
            ("name", Json::text(&it.name.name)),
            ("provider_config_key", Json::maybe(self.provider(branch, &it.provider))),
            ("provisioners", Json::array(provisioners).unless_empty()),
            (
                "expressions",
                expressions(&it.body, kind.as_ref().map(|it| &it.block)).unless_empty(),
            ),
            ("schema_version", Json::word(kind.map_or(0, |it| it.version))),
        ];
        Json::object(members.into_iter().chain(meta_arguments(&it.repetition, &it.depends_on)))
    }

    fn call(&mut self, callee: usize, it: &ModuleCall) -> Json {
        let text =
            |expr: &Expr| sluice_eval::constant(expr).ok().as_ref().map_or(Json::NONE, plain);
        let members = [
            ("source", text(&it.source)),
            (
                "expressions",
                Json::object(it.arguments.iter().map(|it| (&*it.name, expression(&it.value))))
                    .unless_empty(),
            ),
            ("module", self.module(callee)),
            ("version_constraint", it.version.as_deref().map_or(Json::NONE, text)),
        ];
        Json::object(members.into_iter().chain(meta_arguments(&it.repetition, &it.depends_on)))
    }
}
