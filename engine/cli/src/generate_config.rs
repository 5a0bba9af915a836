//! `-generate-config-out`, which writes a resource block for each `import` block that has none.

use std::io::Write;
use std::path::Path;

use sluice_engine_core::{
    EngineResult, ImportSource, PlanMode, PlanOptions, Targets, stored_value,
};
use sluice_engine_module::inputs::VariableArgument;
use sluice_engine_module::{Import, Module};
use sluice_engine_syntax::{Diagnostic, format_file};

use crate::session::{CliSession, file_error};

const HEADER: &str =
    "# Generated from imported objects. Review these blocks, and move them to your own files.\n";

/// The imports into the root module that have no resource block. No block can be written for a
/// target with a key, since its `count` or `for_each` is not known.
fn without_blocks(module: &Module) -> Vec<&Import> {
    let lacks_block = |import: &&Import| {
        let to = sluice_engine_module::address::Address::parse(&import.to).ok();
        let to =
            to.filter(|to| to.modules.is_empty() && !to.has_keys() && import.for_each.is_none());
        to.and_then(|to| to.resource).is_some_and(|(name, _)| !module.resources.contains_key(&name))
    };
    module.imports.iter().filter(lacks_block).collect()
}

/// Imports the objects into empty blocks, and returns blocks that describe them.
fn generate(session: &mut CliSession, variables: &[VariableArgument]) -> EngineResult<String> {
    let mut root = session.root_with_encryption(variables)?;
    let head = |import: &Import| {
        let instance = import.resource.clone().into_instance()?;
        let provider = import.provider.as_ref().map(|name| format!("provider = {name}\n"));
        let (kind, name) = (&instance.resource.kind, &instance.resource.name);
        let head = format!("\nresource \"{kind}\" \"{name}\" {{\n{}", provider.unwrap_or_default());
        Some((instance, head))
    };
    let imports = without_blocks(&root.module);
    let included = imports.iter().map(|import| import.resource.clone()).collect();
    let heads = Vec::from_iter(imports.into_iter().filter_map(head));
    if heads.is_empty() {
        return Ok(String::new());
    }
    let empty_blocks = String::from_iter(heads.iter().map(|(_, head)| format!("{head}}}\n")));
    session.add_file(&mut root, "(generated)", &empty_blocks)?;
    let (values, state) = (root.values()?, session.store(&root)?.read()?.unwrap_or_default());
    let project = session.project(root, Some(&state))?;
    let options = PlanOptions {
        mode: PlanMode::RefreshOnly,
        targets: Targets { included, excluded: Vec::new() },
        import: Some(ImportSource::Blocks),
        ..PlanOptions::default()
    };
    let plan =
        sluice_engine_core::plan(&project, &values, state, &options, &session.control, None)?;
    let mut text = HEADER.to_owned();
    for (instance, head) in &heads {
        let Some(record) = plan.prior.current(instance) else { continue };
        let resource_type =
            project.providers.resource_type(&record.provider.source, &instance.resource)?;
        let value = stored_value(record, &resource_type)
            .map_err(|why| Diagnostic::caused("The imported object cannot be read", &why))?;
        text += &format!(
            "{head}{}}}\n",
            sluice_engine_show::generated_body(&resource_type.block, &value)
        );
    }
    let formatted = format_file(session.sources.add("(generated)", &*text), text.as_bytes())?;
    Ok(String::from_utf8_lossy(&formatted).into_owned())
}

/// Writes the file, unless no block is missing. Returns its text if the plan would not find the file by
/// itself.
pub fn write(
    path: &Path,
    variables: &[VariableArgument],
    session: &CliSession,
) -> EngineResult<Option<String>> {
    if path.exists() {
        let detail =
            format!("{} is never overwritten. Move it, or name a new file.", path.display());
        return Err(Diagnostic::error("The file for generated configuration exists", detail).into());
    }
    // A saved plan names the files that its session has read, so this work gets a session of its own.
    let mut own = session.another();
    let text = generate(&mut own, variables).map_err(|errors| {
        own.report(&errors);
        Vec::new()
    })?;
    if text.is_empty() {
        return Ok(None);
    }
    let written =
        std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(file_error(path.display()))?;
    let is_here = std::fs::canonicalize(path).ok().zip(std::fs::canonicalize(".").ok());
    let is_here = is_here.is_some_and(|(file, dir)| file.parent() == Some(&dir));
    let is_code = path.extension().is_some_and(|ending| ending == "tf" || ending == "tofu");
    Ok((!(is_here && is_code)).then_some(text))
}
