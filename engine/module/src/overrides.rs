//! Override files. Their blocks are merged into those of the same name before anything is read.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_engine_syntax::{Block, Body, Diagnostic, Expr};
use sluice_engine_value::Text;

use crate::Variable;
use crate::reader::BodyReader;
use crate::settings::TERRAFORM;

pub fn apply(
    reader: &mut BodyReader,
    mut blocks: Vec<Block>,
    overriding: Vec<Block>,
) -> Vec<Block> {
    let key = |block: &Block| {
        let alias = block
            .body
            .expr("alias")
            .filter(|_| &*block.kind == "provider")
            .and_then(|alias| alias.as_text());
        [&block.kind]
            .into_iter()
            .chain(&block.labels)
            .map(|name| &name.text)
            .chain(alias)
            .cloned()
            .collect::<Vec<_>>()
    };
    let mut indexes: HashMap<_, _> = blocks
        .iter()
        .enumerate()
        .filter(|_| !overriding.is_empty())
        .map(|(at, block)| (key(block), at))
        .collect();
    for block in overriding {
        match (&*block.kind, indexes.get(&key(&block))) {
            ("moved" | "import" | "removed" | "check" | "language", _) => reader.error(
                "Cannot override",
                block.header(),
                format!("A {} block may not stand in an override file.", block.kind),
            ),
            ("locals", _) => locals(reader, &mut blocks, &block),
            ("terraform", _) => settings(reader, &mut blocks, block),
            ("variable", Some(&at)) => variable(reader, &mut blocks[at], block),
            (_, Some(&at)) => blocks[at].body = merge(reader, &blocks[at].body, &block.body).into(),
            ("provider", None) if block.body.get("alias").is_none() => {
                indexes.insert(key(&block), blocks.len());
                blocks.push(block);
            }
            _ => reader.error(
                "Missing base to override",
                block.header(),
                "No ordinary file declares this. An override can only change what is there.",
            ),
        }
    }
    blocks
}

/// Overrides a variable. Each block's default is first converted to that block's own type.
fn variable(reader: &mut BodyReader, base: &mut Block, mut overriding: Block) {
    let sets_type = overriding.body.get("type").is_some();
    let span = overriding.header();
    let mut has_defaults = false;
    for block in [&mut *base, &mut overriding] {
        let mut own = BodyReader::default();
        let variable = Variable::read(&mut own, block);
        has_defaults |= variable.constraint.has_defaults();
        let attributes = &mut Arc::make_mut(&mut block.body).attributes;
        match (
            attributes.iter_mut().find(|attribute| &*attribute.name == "default"),
            variable.default,
        ) {
            (Some(default), Some(value)) => {
                default.value = Expr::literal(value, default.value.span).into()
            }
            (Some(_), None) => return reader.diagnostics.extend(own.diagnostics),
            (None, _) => {}
        }
    }
    // OpenTofu would pair the new type with the old type's defaults.
    if sets_type && has_defaults {
        let detail = "The embedded engine cannot override a type where optional attributes have \
            defaults. Change the type where the variable is declared.";
        reader.diagnostics.push(Diagnostic::error("Cannot override", detail).at(span).refusing());
    }
    base.body = merge(reader, &base.body, &overriding.body).into();
}

fn locals(reader: &mut BodyReader, blocks: &mut [Block], overriding: &Block) {
    let mut left: HashMap<_, _> = reader
        .attributes(&overriding.body)
        .into_iter()
        .map(|local| (local.name.text.clone(), local))
        .collect();
    for block in blocks.iter_mut().filter(|block| &*block.kind == "locals") {
        for local in &mut Arc::make_mut(&mut block.body).attributes {
            *local = left.remove(&local.name.text).unwrap_or_else(|| local.clone());
        }
    }
    for local in
        overriding.body.attributes.iter().filter(|local| left.contains_key(&local.name.text))
    {
        reader.error(
            "Missing base to override",
            local.name.span,
            format!("No ordinary file declares the local value {:?}.", local.name.text),
        );
    }
}

/// Adds an overriding `terraform` block, and removes what it sets from the earlier ones.
fn settings(reader: &mut BodyReader, blocks: &mut Vec<Block>, overriding: Block) {
    let new = overriding.body.with_blocks(|kind| TERRAFORM.labels(kind), &mut Vec::new());
    let stores_state = |block: &Block| matches!(&*block.kind, "backend" | "cloud");
    for block in blocks.iter_mut().filter(|block| &*block.kind == "terraform") {
        let mut old =
            block.body.with_blocks(|kind| TERRAFORM.labels(kind), &mut reader.diagnostics);
        old.attributes.retain(|attribute| new.get(&attribute.name).is_none());
        old.blocks.retain(|inner| !(stores_state(inner) && new.blocks.iter().any(stores_state)));
        for required in old.blocks.iter_mut().filter(|inner| &*inner.kind == "required_providers") {
            let is_kept = |name: &str| {
                new.blocks_of("required_providers").all(|inner| inner.body.get(name).is_none())
            };
            Arc::make_mut(&mut required.body)
                .attributes
                .retain(|attribute| is_kept(&attribute.name));
        }
        block.body = old.into();
    }
    blocks.push(overriding);
}

/// The name that a block sets: its kind or, for a `dynamic` block, the kind that it generates.
fn subject(block: &Block) -> &Text {
    &block.labels.first().filter(|_| &*block.kind == "dynamic").unwrap_or(&block.kind).text
}

/// Merges an override into a body. An argument replaces the one of its name, and blocks replace all
/// of their kind. Only `lifecycle` is merged in turn.
fn merge(reader: &mut BodyReader, base: &Body, overriding: &Body) -> Body {
    let labels = |kind: &str| {
        [("lifecycle", 0), ("dynamic", 1)]
            .into_iter()
            .find(|&(name, _)| name == kind)
            .map(|(_, count)| count)
    };
    let [mut base, mut new] =
        [base, overriding].map(|body| body.with_blocks(labels, &mut reader.diagnostics));
    let names = new
        .attributes
        .iter()
        .map(|attribute| &attribute.name)
        .chain(new.blocks.iter().map(|block| &block.kind));
    for name in names.filter(|name| {
        ["depends_on", "validation", "precondition", "postcondition"].contains(&&***name)
    }) {
        reader.error(
            "Cannot override",
            name.span,
            format!("{name} may not stand in an override file."),
        );
    }
    for lifecycle in new.blocks.iter_mut().filter(|block| &*block.kind == "lifecycle") {
        let old =
            base.blocks_of("lifecycle").next().map(|block| block.body.clone()).unwrap_or_default();
        lifecycle.body = merge(reader, &old, &lifecycle.body).into();
    }
    let set: std::collections::HashSet<_> = new
        .attributes
        .iter()
        .map(|attribute| &attribute.name.text)
        .chain(new.blocks.iter().map(subject))
        .collect();
    base.attributes.retain(|attribute| !set.contains(&attribute.name.text));
    base.blocks.retain(|block| !set.contains(subject(block)));
    crate::joined(base, &new)
}
