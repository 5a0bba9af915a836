//! The JSON of `providers schema`.

use std::collections::BTreeMap;

use sluice_engine_module::address::Mode;
use sluice_engine_provider::ProviderSchema;
use sluice_engine_provider::documentation::{
    Block, Documentation, Function, Identity, Parameter, Return, Schema,
};
use sluice_engine_schema::BlockSchema;
use sluice_engine_value::{json, limits};

use crate::Json;

fn text(text: &str) -> Json {
    Json::text(text).unless_empty()
}

fn flag(is_set: bool) -> Json {
    Json::word(is_set).unless_empty()
}

fn description_kind(is_markdown: bool) -> Json {
    Json::text(if is_markdown { "markdown" } else { "plain" })
}

fn ty(written: &str) -> Option<Json> {
    Some(Json(json::encode_type(&json::decode_type(written).ok()?)))
}

fn nesting(number: i32) -> Option<Json> {
    let names = (1..).zip(["single", "list", "set", "map", "group"]);
    names.into_iter().find(|(own, _)| *own == number).map(|(_, name)| Json::text(name))
}

/// An object with its members in order. It is left out if it has none, and `None` if any is.
fn sorted<K: AsRef<str> + Ord>(
    members: impl IntoIterator<Item = Option<(K, Json)>>,
) -> Option<Json> {
    let members: BTreeMap<_, _> = members.into_iter().collect::<Option<_>>()?;
    Some(Json::object(members).unless_empty())
}

/// One provider's schemas. `None` if they break the protocol.
pub fn provider_json(provider: &Documentation) -> Option<Json> {
    let all = &provider.schemas;
    let schemas = |by_name: &BTreeMap<String, Schema>| {
        sorted(by_name.iter().map(|(name, it)| Some((name, schema(provider, it)?))))
    };
    let functions = all.functions.iter().map(|(name, it)| Some((name, function(it)?)));
    let identities =
        provider.identities.iter().filter(|(name, _)| all.resources.contains_key(*name));
    let identities = identities.map(|(name, it)| Some((name, identity(it)?)));
    Some(Json::object([
        ("provider", schema(provider, &all.provider.clone().unwrap_or_default())?),
        ("resource_schemas", schemas(&all.resources)?),
        ("data_source_schemas", schemas(&all.data_sources)?),
        ("ephemeral_resource_schemas", schemas(&all.ephemeral_resources)?),
        ("functions", sorted(functions)?),
        ("resource_identity_schemas", sorted(identities)?),
    ]))
}

fn schema(provider: &Documentation, schema: &Schema) -> Option<Json> {
    let body = block(provider, schema.block.as_ref())?;
    Some(Json::object([("version", Json::word(schema.version)), ("block", body)]))
}

fn block(provider: &Documentation, body: Option<&Block>) -> Option<Json> {
    let empty = Block::default();
    let body = body.unwrap_or(&empty);
    let number = |number: i64| if number > 0 { Json::word(number) } else { Json::NONE };
    let blocks = body.blocks.iter().map(|nested| {
        let members = [
            ("nesting_mode", nesting(nested.nesting)?),
            ("block", block(provider, nested.block.as_ref())?),
            ("min_items", number(nested.min_items)),
            ("max_items", number(nested.max_items)),
        ];
        Some((&nested.name, Json::object(members)))
    });
    Some(Json::object([
        ("attributes", sorted(body.attributes.iter().map(|it| attribute(provider, it, 0)))?),
        ("block_types", sorted(blocks)?),
        ("description", text(&body.description)),
        ("description_kind", description_kind(body.is_markdown)),
        ("deprecated", flag(body.is_deprecated)),
        ("deprecation_message", text(&body.deprecation)),
    ]))
}

fn attribute(provider: &Documentation, encoded: &[u8], depth: usize) -> Option<(String, Json)> {
    let (own, details) = provider.attribute(encoded).filter(|_| depth < limits::NESTING)?;
    let shape = match &details.nested {
        Some(object) => {
            let inner = object.attributes.iter().map(|it| attribute(provider, it, depth + 1));
            let members =
                [("attributes", sorted(inner)?), ("nesting_mode", nesting(object.nesting)?)];
            ("nested_type", Json::object(members))
        }
        None => ("type", ty(&own.ty)?),
    };
    let members = [
        shape,
        ("description", text(&own.description)),
        ("description_kind", description_kind(own.is_markdown)),
        ("deprecated", flag(own.is_deprecated)),
        // OpenTofu has the message only for a block's own attributes.
        ("deprecation_message", if depth == 0 { text(&details.deprecation) } else { Json::NONE }),
        ("required", flag(own.is_required)),
        ("optional", flag(own.is_optional)),
        ("computed", flag(own.is_computed)),
        ("sensitive", flag(own.is_sensitive)),
        ("write_only", flag(details.is_write_only)),
    ];
    Some((own.name, Json::object(members)))
}

fn function(function: &Function) -> Option<Json> {
    let parameter = |parameter: &Parameter| {
        Some(Json::object([
            ("name", Json::text(&parameter.name)),
            ("description", Json::text(&parameter.description)),
            ("type", ty(&parameter.ty)?),
            ("is_nullable", flag(parameter.takes_null)),
        ]))
    };
    let parameters: Vec<_> = function.parameters.iter().map(parameter).collect::<Option<_>>()?;
    Some(Json::object([
        ("description", Json::text(&function.description)),
        ("summary", Json::text(&function.summary)),
        ("return_type", ty(&function.result.as_ref()?.ty)?),
        ("parameters", Json::array(parameters).unless_empty()),
        ("variadic_parameter", function.variadic.as_ref().map_or(Some(Json::NONE), parameter)?),
    ]))
}

fn identity(identity: &Identity) -> Option<Json> {
    let attributes = identity.attributes.iter().map(|attribute| {
        let members = [
            ("type", ty(&attribute.ty)?),
            ("description", text(&attribute.description)),
            ("required_for_import", flag(attribute.is_required)),
            ("optional_for_import", flag(attribute.is_optional)),
        ];
        Some((&attribute.name, Json::object(members)))
    });
    Some(Json::object([
        ("version", Json::word(identity.version)),
        ("attributes", sorted(attributes)?),
    ]))
}

/// The schemas of the built-in provider, which has no descriptions and no nested blocks.
pub fn built_in_provider_json(provider: &ProviderSchema) -> Option<Json> {
    let version = || ("version", Json::word(0));
    let schemas = |mode| {
        sorted(provider.names(mode).map(|name| {
            let body = flat_block(&provider.resource_type(mode, name)?.ok()?.block);
            Some((name, Json::object([version(), ("block", body)])))
        }))
    };
    // A signature does not keep the names of its parameters.
    let parameters =
        [("decode_tfvars", "content"), ("encode_expr", "expr"), ("encode_tfvars", "input")];
    let functions = parameters.map(|(name, parameter)| {
        let signature = provider.function(name)?;
        let parameter = Parameter {
            name: parameter.into(),
            ty: json::encode_type(&signature.parameters.first()?.ty),
            ..Parameter::default()
        };
        let result = Some(Return { ty: json::encode_type(&signature.result) });
        Some((
            name,
            function(&Function { parameters: vec![parameter], result, ..Function::default() })?,
        ))
    });
    Some(Json::object([
        ("provider", Json::object([version()])),
        ("resource_schemas", schemas(Mode::Managed)?),
        ("data_source_schemas", schemas(Mode::Data)?),
        ("functions", sorted(functions)?),
    ]))
}

fn flat_block(schema: &BlockSchema) -> Json {
    let attributes = schema.fields.iter().map(|field| {
        let members = [
            ("type", Json(json::encode_type(&field.ty))),
            ("description_kind", description_kind(false)),
            ("required", flag(field.is_required)),
            ("optional", flag(field.is_optional)),
            ("computed", flag(field.is_computed)),
        ];
        (&field.name, Json::object(members))
    });
    Json::object([
        ("attributes", Json::object(attributes)),
        ("description_kind", description_kind(false)),
    ])
}
