//! The command `init`.

use std::path::PathBuf;

use clap::ValueEnum;
use sluice_engine_core::{EngineResult, required_providers};
use sluice_engine_eval::constant;
use sluice_engine_install::{
    Cache, CliConfig, Installer, LOCK_FILE, LockFile, Modules, Registries,
};
use sluice_engine_state::{BlockSettings, State};
use sluice_engine_syntax::{Diagnostic, Syntax, parse_expression, parse_file};

use crate::arguments::{LockFlags, VariableFlags, bool_flags};
use crate::backend::BackendConfig;
use crate::session::{CliSession, RootModule, file_error};
use crate::terminal::{print_message, print_success};

#[derive(clap::Args)]
#[command(mut_args = bool_flags(&["backend", "get", "upgrade", "reconfigure"]))]
pub struct Args {
    /// Set up the backend
    #[arg(long, default_value_t = true)]
    backend: bool,
    /// A setting of the backend, or a file of them
    #[arg(long, value_name = "NAME=VALUE|FILE")]
    backend_config: Vec<String>,
    /// Use the backend as it is now configured, and leave the old one as it is
    #[arg(long, default_value_t = false)]
    reconfigure: bool,
    /// Download modules
    #[arg(long, default_value_t = true)]
    get: bool,
    /// Take the newest versions that are allowed
    #[arg(long, default_value_t = false)]
    upgrade: bool,
    /// Take providers only from this directory
    #[arg(long, value_name = "DIR")]
    plugin_dir: Vec<PathBuf>,
    /// Never change the lock file
    #[arg(long, value_name = "MODE")]
    lockfile: Option<LockFileMode>,
    #[command(flatten)]
    variables: VariableFlags,
    #[command(flatten)]
    locking: LockFlags,
}

#[derive(Clone, ValueEnum)]
enum LockFileMode {
    Readonly,
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult {
    let mut root = session.root(&args.variables.0)?;
    let mut config = CliConfig::load(&mut session.sources)?;
    session.report(&config.warnings);
    if !args.plugin_dir.is_empty() {
        config.use_only(&args.plugin_dir);
    }
    let registries = Registries::new(config, session.runtime.handle().clone());
    let mut modules = Modules::load();
    let state = if args.backend {
        root.encryption = session.encryption(&root)?;
        set_up_backend(args, session, &root)?
    } else {
        None
    };
    let tree = session.tree(root, &mut |remote| match modules.find(remote) {
        found if !args.get || (found.is_ok() && !args.upgrade) => found,
        _ => modules
            .install(remote, &registries)
            .inspect(|dir| print_message(&format!("- {} in {}", remote.key, dir.display()))),
    })?;

    print_message("Initializing provider plugins...");
    let locks = LockFile::load(&mut session.sources)?;
    let cache = Cache::of_user();
    let installer = Installer {
        registries: &registries,
        cache: &cache,
        upgrades: args.upgrade,
        say: &print_message,
    };
    let new = installer.install(&required_providers(&tree, state.as_ref()), &locks)?;
    match args.lockfile {
        _ if new == locks => {}
        None => std::fs::write(LOCK_FILE, new.to_string()).map_err(file_error(LOCK_FILE))?,
        Some(_) if new.0.keys().eq(locks.0.keys()) => {}
        Some(_) => {
            return Err(Diagnostic::error(
                "Provider dependency changes detected",
                "The lock file must change. Run init without -lockfile.",
            )
            .into());
        }
    }
    print_success("The engine has been successfully initialized.");
    Ok(())
}

/// Sets up the backend and returns its state, whose objects may need providers that the
/// configuration no longer names.
fn set_up_backend(
    args: &Args,
    session: &mut CliSession,
    root: &RootModule,
) -> EngineResult<Option<State>> {
    print_message("Initializing the backend...");
    let overrides = overrides(args, session)?;
    let (mut configured, mut settings) = BackendConfig::declared(session, root, overrides)?;
    let changed = |detail: &str| {
        let next = "To move the state, take it with state pull before the change, and store it \
            with state push after init -reconfigure.";
        Err(Diagnostic::error("Backend configuration changed", format!("{detail} {next}")).into())
    };
    match BackendConfig::recorded().filter(|_| !args.reconfigure) {
        Some(old) if args.backend_config.is_empty() && old.comes_from(&configured) => {
            settings = old.settings();
            configured = old;
        }
        Some(old) if !old.is_same_backend(&configured) => {
            return changed("This directory was set up with another backend.");
        }
        None if configured.kind != "local" && !args.reconfigure && has_local_state() => {
            return changed("terraform.tfstate holds objects.");
        }
        _ => {}
    }
    let state =
        configured.open_with(settings, session, root, &session.eval_env.workspace)?.read()?;
    configured.record(root).map(|()| state)
}

fn has_local_state() -> bool {
    std::fs::read("terraform.tfstate").is_ok_and(|bytes| {
        !bytes.is_empty() && !State::decode(&bytes).is_ok_and(|state| state.is_empty())
    })
}

fn overrides(args: &Args, session: &mut CliSession) -> EngineResult<BlockSettings> {
    let mut settings = BlockSettings::default();
    for given in &args.backend_config {
        if let Some((name, text)) = given.split_once('=') {
            let compound = parse_expression(Default::default(), text)
                .ok()
                .filter(|_| text.starts_with(['{', '[']));
            settings.set(
                name.trim().into(),
                &compound.and_then(|expr| constant(&expr).ok()).unwrap_or(text.into()),
                None,
            );
            continue;
        }
        let file = session.sources.add(given, std::fs::read(given).map_err(file_error(given))?);
        let (body, errors) = parse_file(Syntax::of(given), file, session.sources.bytes(file));
        if errors.iter().any(Diagnostic::is_error) {
            return Err(errors);
        }
        settings.extend(BlockSettings::read(&body, &constant)?);
    }
    Ok(settings)
}
