//! The arguments of a resource block that describes an existing object.

use sluice_engine_core::encode_expression;
use sluice_engine_schema::{BlockSchema, Field, NestedSchema, Nesting};
use sluice_engine_value::json_tree::JsonNode;
use sluice_engine_value::{Value, json};

/// Text that holds a JSON object or list is easier to edit as a call of `jsonencode`.
fn expression(value: &Value) -> String {
    let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    match text.and_then(|text| json::read_untyped(&JsonNode::parse(text).ok()?).ok()) {
        Some(decoded) => format!("jsonencode({})", encode_expression(&decoded)),
        None => encode_expression(value),
    }
}

fn nested_objects(nested: &NestedSchema, value: &Value) -> String {
    let object = |value| format!("{{\n{}}}", generated_body(&nested.block, value));
    match nested.nesting {
        Nesting::Single | Nesting::Group => object(value),
        Nesting::List | Nesting::Set => {
            format!("[\n{}]", String::from_iter(value.parts().map(|it| object(it) + ",\n")))
        }
        Nesting::Map => {
            let entry = |(key, value)| format!("{} = {}\n", encode_expression(&key), object(value));
            format!("{{\n{}}}", String::from_iter(value.pairs().map(entry)))
        }
    }
}

fn argument(field: &Field, value: &Value) -> String {
    let expression = match &field.nested {
        _ if field.is_sensitive || !value.marks().is_empty() => "null # sensitive".to_owned(),
        _ if field.is_write_only => "null # write-only".to_owned(),
        Some(nested) if !value.is_null() => nested_objects(nested, value),
        _ if !value.deep_marks().is_empty() => "null # sensitive".to_owned(),
        _ => expression(value),
    };
    format!("{} = {expression}\n", field.name)
}

fn blocks(field: &Field, nested: &NestedSchema, value: &Value) -> String {
    let name = &field.name;
    let block = |label: &str, value| {
        format!("{name} {label}{{\n{}}}\n", generated_body(&nested.block, value))
    };
    match nested.nesting {
        _ if value.is_null() => String::new(),
        _ if !value.marks().is_empty() => format!("{name} {{}} # sensitive\n"),
        Nesting::Single | Nesting::Group => block("", value),
        Nesting::List | Nesting::Set => value.parts().map(|value| block("", value)).collect(),
        Nesting::Map => value
            .pairs()
            .map(|(key, value)| block(&(encode_expression(&key) + " "), value))
            .collect(),
    }
}

/// All that can be set and is not deprecated, with no indentation. `object` must have its marks, since
/// sensitive values are left out.
pub fn generated_body(schema: &BlockSchema, object: &Value) -> String {
    let (mut arguments, mut nested_blocks) = (String::new(), String::new());
    for (field, value) in
        schema.fields.iter().zip(object.parts()).filter(|(it, _)| !it.is_deprecated)
    {
        // The legacy SDK declares `id` as an argument, though it is none.
        let is_id = &*field.name == "id" && field.is_computed;
        match field.blocks() {
            Some(nested) => nested_blocks += &blocks(field, nested, value),
            None if (field.is_required || field.is_optional) && !is_id => {
                arguments += &argument(field, value)
            }
            None => {}
        }
    }
    arguments + &nested_blocks
}
