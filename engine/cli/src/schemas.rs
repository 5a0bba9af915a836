//! A provider's schemas, from the cache where that will do.

use std::path::Path;

use sluice_engine_install::{Cache, Package};
use sluice_engine_module::ProviderSource;
use sluice_engine_module::address::ResourceName;
use sluice_engine_provider::{PluginLauncher, ProviderSchema};
use sluice_engine_syntax::Diagnostic;

use crate::session::file_error;

/// The cache has the schemas that a provider gives in an empty directory, which hold for every
/// project. A few providers add types from a project's files. So if one of the `used` types is
/// missing, the provider is asked again in the project's directory.
pub fn load<'a>(
    source: &ProviderSource,
    package: &Package,
    mut used: impl Iterator<Item = &'a ResourceName>,
    cache: &Cache,
    launcher: &PluginLauncher,
) -> Result<ProviderSchema, Diagnostic> {
    let describe = |dir: &Path| launcher.describe(&source.to_string(), &package.program, dir);
    let parse = |schemas: Vec<u8>| {
        ProviderSchema::parse(schemas).map_err(|why| {
            Diagnostic::error("Invalid provider schema", format!("{source}: {why}."))
        })
    };
    let common = match cache.schemas(&package.hash).map(ProviderSchema::parse) {
        Some(Ok(cached)) => Some(cached),
        _ => {
            let empty = tempfile::tempdir().map_err(file_error("a temporary directory"))?;
            let schemas = describe(empty.path()).ok();
            schemas
                .inspect(|it| _ = cache.keep_schemas(&package.hash, it))
                .map(parse)
                .transpose()?
        }
    };
    match common {
        Some(common) if used.all(|name| common.has_type(name.mode, &name.kind)) => Ok(common),
        _ => parse(describe(Path::new("."))?),
    }
}
