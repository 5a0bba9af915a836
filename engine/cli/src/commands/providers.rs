//! The commands `providers lock` and `providers schema`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sluice_engine_core::{EngineResult, InstalledProviders, required_providers};
use sluice_engine_install::{
    Cache, CliConfig, LOCK_FILE, LockFile, Locker, Modules, Package, PackageOrigin, Registries,
    platform,
};
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{Module, ProviderSource};
use sluice_engine_show::{Json, built_in_provider_json, provider_json};
use sluice_engine_syntax::Diagnostic;

use crate::arguments::{VariableFlags, provider_source};
use crate::session::{CliSession, RootModule, file_error};
use crate::terminal::{print_line, print_message, print_success};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add the hashes of providers to the lock file, for any platforms
    Lock(LockArgs),
    /// Print the schemas of the installed providers
    Schema {
        /// Print JSON, which is the only form
        #[arg(long, required = true)]
        json: bool,
        #[command(flatten)]
        variables: VariableFlags,
    },
}

#[derive(clap::Args)]
pub struct LockArgs {
    /// Only these providers
    #[arg(value_parser = provider_source)]
    providers: Vec<ProviderSource>,
    /// A platform, such as darwin_arm64. The default is this machine's
    #[arg(long, value_name = "OS_ARCH", value_parser = platform_name)]
    platform: Vec<String>,
    /// Read this directory, and not each provider's registry
    #[arg(long, value_name = "DIR", conflicts_with = "net_mirror")]
    fs_mirror: Option<PathBuf>,
    /// Ask this mirror, and not each provider's registry
    #[arg(long, value_name = "URL", value_parser = PackageOrigin::https_mirror)]
    net_mirror: Option<PackageOrigin>,
    #[command(flatten)]
    variables: VariableFlags,
}

fn platform_name(text: &str) -> Result<String, &'static str> {
    let is_word =
        |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_alphanumeric());
    match text.split_once('_') {
        Some((system, processor)) if is_word(system) && is_word(processor) => Ok(text.to_owned()),
        _ => Err("a platform is a system and a processor, such as linux_amd64"),
    }
}

pub fn run(command: &Command, session: &mut CliSession) -> EngineResult {
    match command {
        Command::Lock(args) => lock(args, session),
        Command::Schema { variables, .. } => print_schemas(variables, session),
    }
}

fn installed_tree(root: RootModule, session: &mut CliSession) -> EngineResult<ModuleTree> {
    let modules = Modules::load();
    session.tree(root, &mut |remote| modules.find(remote))
}

fn lock(args: &LockArgs, session: &mut CliSession) -> EngineResult {
    let root = session.root(&args.variables.0)?;
    let mut required = required_providers(&installed_tree(root, session)?, None);
    if let Some(other) = args.providers.iter().find(|source| !required.contains_key(source)) {
        let detail = format!("The configuration does not need {other}. Check the address.");
        return Err(Diagnostic::error("Invalid provider argument", detail).into());
    }
    required.retain(|source, _| args.providers.is_empty() || args.providers.contains(source));
    let config = CliConfig::load(&mut session.sources)?;
    session.report(&config.warnings);
    let mirror = args.fs_mirror.clone().map(PackageOrigin::Directory).or(args.net_mirror.clone());
    let own_platform = [platform()];
    let locker = Locker {
        registries: &Registries::new(config, session.runtime.handle().clone()),
        origin: mirror.unwrap_or(PackageOrigin::Registry),
        platforms: if args.platform.is_empty() { &own_platform } else { &args.platform },
        say: &print_message,
    };
    let old = LockFile::load(&mut session.sources)?;
    let mut new = old.clone();
    required.iter().try_for_each(|(source, wanted)| locker.lock(source, wanted, &mut new))?;
    if new == old {
        print_success("The lock file needs no change.");
    } else {
        std::fs::write(LOCK_FILE, new.to_string()).map_err(file_error(LOCK_FILE))?;
        print_success(&format!("Updated {LOCK_FILE}. Review the change, and commit it."));
    }
    Ok(())
}

fn print_schemas(variables: &VariableFlags, session: &mut CliSession) -> EngineResult {
    let root = session.root_with_encryption(&variables.0)?;
    let state = session.store(&root)?.read()?.unwrap_or_default();
    let tree = installed_tree(root, session)?;
    let locks = LockFile::load(&mut session.sources)?;
    let (cache, launcher) = (Cache::of_user(), session.launcher());
    let mut schemas = BTreeMap::new();
    let mut add = |source: &ProviderSource, json: Option<Json>| {
        let detail = || format!("{source} breaks the protocol. Report that to its authors.");
        let json = json.ok_or_else(|| Diagnostic::error("Invalid provider schema", detail()));
        json.map(|json| _ = schemas.insert(source.to_string(), json))
    };
    for (source, wanted) in &required_providers(&tree, Some(&state)) {
        let program = Package::find(source, wanted, &locks, &cache)?.program;
        add(source, provider_json(&launcher.document(&source.to_string(), &program)?))?;
    }
    if tree.0.iter().any(|node| names_built_in(&node.module))
        || state.objects.values().any(|object| object.provider.source.is_built_in())
    {
        let source = ProviderSource::implied("terraform");
        add(
            &source,
            built_in_provider_json(InstalledProviders::new([]).provider_schema(&source)?),
        )?;
    }
    let members = [
        ("format_version", Json::text("1.0")),
        ("provider_schemas", Json::object(schemas).unless_empty()),
    ];
    print_line(&Json::object(members).0)
}

fn names_built_in(module: &Module) -> bool {
    let used = module.resources.values().map(|resource| &resource.provider.local);
    let configured = module.providers.values().map(|config| &config.name.local);
    let mut all = module.settings.providers.keys().chain(used).chain(configured);
    all.any(|local| module.provider_source(local).is_built_in())
}
