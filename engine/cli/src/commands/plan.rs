//! The command `plan`, and the planning that `apply` shares.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::value::{RawValue, to_raw_value};
use sluice_engine_core::{
    EngineResult, LoadedProject, Plan, PlanMode, PlanOptions, PreviewWatcher, SavedPlan,
};
use sluice_engine_module::address::Instance;
use sluice_engine_state::StateStore;
use sluice_engine_syntax::Diagnostic;

use crate::arguments::{LockFlags, VariableFlags, bool_flags};
use crate::backend::BackendConfig;
use crate::plan_file::PlanFile;
use crate::preview::{PreviewFiles, load_memory, save_memory};
use crate::session::{CliSession, DEFAULT_PARALLELISM};
use crate::targeting::TargetFlags;
use crate::terminal::print_message;
use crate::{generate_config, json_log};

const NO_CHANGES: &str = "No changes. Your infrastructure matches the configuration.";

#[derive(clap::Args)]
pub struct Args {
    /// Save the plan for apply
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Write a resource block to this new file for each import block that has none
    #[arg(long, value_name = "FILE")]
    generate_config_out: Option<PathBuf>,
    #[command(flatten)]
    planning: PlanFlags,
}

/// What `apply` takes too.
#[derive(clap::Args)]
#[command(mut_args = bool_flags(&["destroy", "refresh", "refresh_only"]))]
pub struct PlanFlags {
    /// Plan to destroy every object
    #[arg(long, default_value_t = false)]
    pub destroy: bool,
    /// Only bring the state up to date
    #[arg(long, default_value_t = false)]
    pub refresh_only: bool,
    /// Ask the providers what has changed outside
    #[arg(long, default_value_t = true)]
    refresh: bool,
    #[command(flatten)]
    pub targets: TargetFlags,
    /// Replace this instance even if it has not changed
    #[arg(long, value_name = "ADDRESS")]
    pub replace: Vec<Instance>,
    /// The most objects that are worked on at once. Without it, 10 are changed at once, and up to 64 read
    #[arg(long, value_name = "N")]
    parallelism: Option<NonZeroUsize>,
    /// Print one JSON message on each line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub variables: VariableFlags,
    #[command(flatten)]
    pub locking: LockFlags,
}

/// A plan, with its state still locked.
pub struct LockedPlan {
    pub plan: Plan,
    pub project: LoadedProject,
    pub store: StateStore,
    pub backend: BackendConfig,
    pub json: String,
}

impl PlanFlags {
    pub fn parallelism(&self) -> usize {
        self.parallelism.map_or(DEFAULT_PARALLELISM, NonZeroUsize::get)
    }

    fn options(&self) -> Result<PlanOptions, Diagnostic> {
        let mode = match (self.destroy, self.refresh_only) {
            (false, false) => PlanMode::Normal,
            (true, false) if self.replace.is_empty() => PlanMode::Destroy,
            (false, true) if self.replace.is_empty() && self.refresh => PlanMode::RefreshOnly,
            _ => {
                let detail = "-destroy, -refresh-only and -replace exclude each other, and \
                    -refresh-only needs a refresh.";
                return Err(Diagnostic::error("Incompatible options", detail));
            }
        };
        Ok(PlanOptions {
            mode,
            skips_refresh: !self.refresh,
            targets: self.targets.read()?,
            replace: self.replace.clone(),
            import: None,
            is_parallelism_a_cap: self.parallelism.is_some(),
        })
    }

    /// Locks the state, creates a plan, and prints it. `generate_to` is the file of
    /// `-generate-config-out`.
    pub fn plan(
        &self,
        session: &mut CliSession,
        operation: &str,
        generate_to: Option<&Path>,
    ) -> EngineResult<LockedPlan> {
        let options = self.options()?;
        let generate = |path| generate_config::write(path, &self.variables.0, session);
        let generated = generate_to.map(generate).transpose()?.flatten();
        let mut root = session.root_with_encryption(&self.variables.0)?;
        if let Some((path, text)) = generate_to.zip(generated) {
            session.add_file(&mut root, &path.to_string_lossy(), &text)?;
        }
        let root = if self.destroy { root } else { root.require_files()? };
        let variables = root.values()?;
        let backend = BackendConfig::current(session, &root)?;
        let mut store = backend.open(session, &root, &session.eval_env.workspace)?;
        self.locking.lock(&mut store, operation, session)?;
        let state = store.read()?.unwrap_or_default();
        let given = root.given.clone();
        let project = session.project(root, Some(&state))?;
        session.control.parallelism = self.parallelism();
        session.control.memory = load_memory().filter(|_| options.is_complete());
        let files = PreviewFiles::wanted(&project, &given);
        let watcher = files.as_ref().map(|files| files as &dyn PreviewWatcher);
        let control = &session.control;
        let plan =
            sluice_engine_core::plan(&project, &variables, state, &options, control, watcher)?;
        if let Some(memory) = &control.memory {
            save_memory(&memory.after_plan());
        }
        for unexpected in self
            .replace
            .iter()
            .filter(|instance| !plan.changes.contains_key(&(*instance).clone().into()))
        {
            session.report(&[Diagnostic::warning(
                "Nothing to replace",
                format!("The plan has no {unexpected}. Does it need a key?"),
            )]);
        }
        let json = sluice_engine_show::plan_json(&plan, &project, &given)?.0;
        if self.json {
            json_log::plan(&serde_json::from_str(&json).unwrap_or_default());
        } else {
            let text =
                if plan.has_changes() { session.render_plan(&json)? } else { NO_CHANGES.into() };
            print_message(&format!("\n{text}"));
        }
        Ok(LockedPlan { plan, project, store, backend, json })
    }
}

pub fn to_saved_plan(plan: &Plan) -> Result<SavedPlan, Diagnostic> {
    SavedPlan::of(plan).map_err(|why| Diagnostic::caused("The plan cannot be stored", &why))
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult<ExitCode> {
    if args.planning.json {
        json_log::start();
    }
    let LockedPlan { plan, project, mut store, backend, json } =
        args.planning.plan(session, "OperationTypePlan", args.generate_config_out.as_deref())?;
    if let Some(path) = &args.out {
        let saved_plan =
            to_raw_value(&to_saved_plan(&plan)?).expect("the value has only JSON types");
        let json = RawValue::from_string(json).expect("the text was written as JSON");
        PlanFile::new(&session.sources, backend, &session.eval_env.workspace, &saved_plan, &json)
            .write(path, &project.encryption.plan)?;
        print_message(&format!("\nSaved the plan to: {}", path.display()));
    }
    store.unlock()?;
    Ok(ExitCode::from(if args.detailed_exitcode && plan.has_changes() { 2 } else { 0 }))
}
