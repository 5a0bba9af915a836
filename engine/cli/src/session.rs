//! Loading what a command works on.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sluice_engine_core::{
    EngineResult, InstalledProviders, LoadedProject, OperationControl, check_support,
    check_version, required_providers, used_types,
};
use sluice_engine_eval::{Diagnostics, FunctionHost};
use sluice_engine_install::{Cache, LockFile, Modules, Package, data_dir};
use sluice_engine_module::inputs::{self, VariableArgument};
use sluice_engine_module::tree::{Locate, ModuleTree, StaticVariables};
use sluice_engine_module::{EvalEnvironment, Module, StaticScope};
use sluice_engine_provider::{CALL_LOG, CallLog, PluginLauncher};
use sluice_engine_state::encryption::Encryption;
use sluice_engine_state::{OPENTOFU_VERSION, State};
use sluice_engine_syntax::{Diagnostic, Severity, Sources, Syntax, parse_file};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::{PlanRenderer, schemas, terminal};

/// The environment variable that names a file, which the engine writes if it refuses a project.
pub const REFUSAL_FILE: &str = "SLUICE_ENGINE_REFUSAL";
pub const DEFAULT_PARALLELISM: usize = 10;
const LIVENESS_TIMEOUT_SECONDS: u64 = 60;

static STOP: AtomicBool = AtomicBool::new(false);

/// What one command shares between its steps: the source files, the runtime and the warnings.
pub struct CliSession {
    pub sources: Sources,
    pub runtime: Runtime,
    pub eval_env: EvalEnvironment,
    pub control: OperationControl,
    plan_renderer: PlanRenderer,
    warnings: Diagnostics,
}

/// The root module, with its variables.
pub struct RootModule {
    pub module: Module,
    /// The value of each variable. A missing value is an error only once the variable is used.
    pub variables: StaticVariables,
    /// The values that were given for the variables, before conversion to their types.
    pub given: sluice_engine_core::VariableValues,
    pub encryption: Encryption,
}

pub fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .map(|(name, value)| [name, value].map(|text| text.to_string_lossy().into_owned()).into())
}

pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn file_error(what: impl std::fmt::Display) -> impl Fn(std::io::Error) -> Diagnostic {
    move |why| Diagnostic::error("File error", format!("{what}: {why}."))
}

impl CliSession {
    pub fn new(plan_renderer: PlanRenderer) -> Self {
        let chosen = || {
            std::fs::read_to_string(data_dir().join("environment"))
                .ok()
                .filter(|name| !name.trim().is_empty())
        };
        let workspace = setting("TF_WORKSPACE")
            .or_else(chosen)
            .map_or("default".into(), |name| name.trim().to_owned());
        let host =
            FunctionHost { home: setting("HOME").map(Into::into), ..FunctionHost::default() };
        Self {
            sources: Sources::default(),
            runtime: Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .expect("a thread can be started"),
            eval_env: EvalEnvironment { host, workspace, is_applying: false },
            control: OperationControl::new(DEFAULT_PARALLELISM, &STOP, terminal::print_progress),
            plan_renderer,
            warnings: Vec::new(),
        }
    }

    /// A new session, which has read no files yet.
    pub fn another(&self) -> Self {
        Self::new(self.plan_renderer)
    }

    /// From now on a signal stops the work gracefully, so that the state is saved and unlocked.
    pub fn catch_signals(&self) {
        let _within = self.runtime.enter();
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        for mut signals in kinds.into_iter().filter_map(|kind| signal(kind).ok()) {
            self.runtime.spawn(async move {
                while signals.recv().await.is_some() {
                    terminal::print_message(if STOP.swap(true, Ordering::Relaxed) {
                        "Still waiting. Killing the engine may lose what is being created now."
                    } else {
                        "Interrupt received. Waiting for the work that is under way..."
                    });
                }
            });
        }
    }

    pub fn render_plan(&self, plan_json: &str) -> Result<String, Diagnostic> {
        (self.plan_renderer)(plan_json)
            .map(crate::colour::plan)
            .map_err(|why| Diagnostic::error("The plan cannot be shown", why))
    }

    pub fn take_warnings(&mut self) -> Diagnostics {
        self.warnings.drain(..).chain(self.control.take_warnings()).collect()
    }

    /// Prints the warnings so far, and then `errors`.
    pub fn report(&mut self, errors: &[Diagnostic]) {
        terminal::report(&[&self.take_warnings(), errors].concat(), &self.sources);
        let refusal = errors.iter().find(|error| error.severity == Severity::Refusal);
        if let Some((refusal, path)) = refusal.zip(setting(REFUSAL_FILE)) {
            _ = std::fs::write(path, &refusal.summary);
        }
    }

    fn take_value<T>(&mut self, (value, diagnostics): (T, Diagnostics)) -> EngineResult<T> {
        let (errors, warnings): (Vec<_>, Vec<_>) =
            diagnostics.into_iter().partition(Diagnostic::is_error);
        self.warnings.extend(warnings);
        if errors.is_empty() { Ok(value) } else { Err(errors) }
    }

    pub fn root(&mut self, arguments: &[VariableArgument]) -> EngineResult<RootModule> {
        let loaded = Module::load(Path::new(""), &mut self.sources);
        let module = self.take_value(loaded)?;
        check_version(&module)?;
        let collected = inputs::collect(&module, environment(), arguments, &mut self.sources);
        let given = self.take_value(collected)?;
        let accept =
            |(name, variable): (&sluice_engine_value::Text, &sluice_engine_module::Variable)| {
                (
                    name.clone(),
                    variable.accept(
                        given.get(name).map(|(value, _)| value),
                        given.get(name).and_then(|&(_, span)| span),
                    ),
                )
            };
        let variables = module.variables.iter().map(accept).collect();
        let given = given.into_iter().map(|(name, input)| (name, input.0)).collect();
        Ok(RootModule { module, variables, given, encryption: Encryption::default() })
    }

    /// Adds the blocks in `text` to the root module.
    pub fn add_file(&mut self, root: &mut RootModule, name: &str, text: &str) -> EngineResult {
        let diagnostics = root.module.add_file(name, text, &mut self.sources);
        self.take_value(((), diagnostics))
    }

    /// Loads the root module with its encryption, for a command that reads a state or a plan.
    pub fn root_with_encryption(
        &mut self,
        arguments: &[VariableArgument],
    ) -> EngineResult<RootModule> {
        let mut root = self.root(arguments)?;
        root.encryption = self.encryption(&root)?;
        Ok(root)
    }

    pub fn static_scope<'a>(&'a self, root: &'a RootModule) -> StaticScope<'a> {
        StaticScope::new(&root.module, &self.eval_env, root.variables.clone())
    }

    pub fn encryption(&mut self, root: &RootModule) -> EngineResult<Encryption> {
        let inherited = setting("TF_ENCRYPTION").map(|text| {
            let syntax = Syntax::of(if text.trim_start().starts_with('{') { ".json" } else { "" });
            // The text is blanked out, since an error would quote a line that may hold a
            // passphrase.
            let file = self.sources.add("TF_ENCRYPTION", text.replace(|c| c != '\n', " "));
            self.take_value(parse_file(syntax, file, text.as_bytes()))
        });
        let inherited = inherited.transpose()?;
        let bodies = Vec::from_iter(
            root.module.settings.encryption.iter().map(|block| &*block.body).chain(&inherited),
        );
        let scope = self.static_scope(root);
        Encryption::read(&bodies, &|expr| scope.evaluate(expr), self.runtime.handle())
    }

    pub fn tree(&mut self, root: RootModule, locate: &mut Locate) -> EngineResult<ModuleTree> {
        let loaded = ModuleTree::load(
            root.module,
            root.variables,
            &self.eval_env,
            &mut self.sources,
            locate,
        );
        let tree = self.take_value(loaded)?;
        check_support(&tree).map(|()| tree)
    }

    pub fn launcher(&self) -> PluginLauncher {
        let liveness_timeout = setting("SLUICE_PROVIDER_PATIENCE")
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(LIVENESS_TIMEOUT_SECONDS);
        let calls = CallLog::open(setting(CALL_LOG).as_deref().map(Path::new));
        PluginLauncher::new(
            self.runtime.handle().clone(),
            OPENTOFU_VERSION,
            Duration::from_secs(liveness_timeout),
            calls,
        )
    }

    /// Loads the whole configuration, with the modules and providers that `init` has installed.
    pub fn project(
        &mut self,
        root: RootModule,
        state: Option<&State>,
    ) -> EngineResult<LoadedProject> {
        let modules = Modules::load();
        let encryption = root.encryption.clone();
        let tree = self.tree(root, &mut |remote| modules.find(remote))?;
        let locks = LockFile::load(&mut self.sources)?;
        let cache = Cache::of_user();
        let launcher = self.launcher();
        let required = required_providers(&tree, state);
        let installed: Result<Vec<_>, Diagnostic> = std::thread::scope(|scope| {
            let threads = Vec::from_iter(required.iter().map(|(source, wanted)| {
                scope.spawn(|| {
                    let package = Package::find(source, wanted, &locks, &cache)?;
                    let used = used_types(&tree, state, source);
                    let schema = schemas::load(source, &package, used, &cache, &launcher)?;
                    Ok((source.clone(), schema, package.program))
                })
            }));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("loading a provider does not panic"))
                .collect()
        });
        let providers = InstalledProviders::new(installed?);
        let runtime = self.runtime.handle().clone();
        Ok(LoadedProject {
            tree,
            eval_env: self.eval_env.clone(),
            providers,
            launcher,
            encryption,
            runtime,
        })
    }
}

impl RootModule {
    /// The values of all variables. Fails if any variable has none.
    pub fn values(&self) -> EngineResult<sluice_engine_core::VariableValues> {
        let errors =
            Vec::from_iter(self.variables.values().filter_map(|value| value.clone().err()));
        if errors.is_empty() {
            Ok(self
                .variables
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), value.clone().ok()?)))
                .collect())
        } else {
            Err(errors)
        }
    }

    pub fn require_files(self) -> EngineResult<Self> {
        let detail =
            "This directory has no .tf file. To destroy all that the state holds, use -destroy.";
        if self.module.has_files {
            Ok(self)
        } else {
            Err(Diagnostic::error("No configuration files", detail).into())
        }
    }
}
