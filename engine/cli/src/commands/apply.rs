//! The commands `apply`, `destroy` and `refresh`.

use std::path::{Path, PathBuf};

use sluice_engine_core::{
    ApplyCounts, EngineResult, LoadedProject, PlanMode, SavedPlan, VariableValues, WorkingState,
    refreshed_state,
};
use sluice_engine_state::{State, StateStore};
use sluice_engine_syntax::Diagnostic;

use super::plan::{LockedPlan, PlanFlags, to_saved_plan};
use crate::plan_file::{PlanFile, fingerprint};
use crate::preview::{load_memory, save_memory};
use crate::session::{CliSession, file_error};
use crate::terminal::{confirm, print, print_message, print_success};
use crate::{json_log, persister};

const OPERATION: &str = "OperationTypeApply";

#[derive(clap::Args)]
pub struct Args {
    /// A saved plan
    file: Option<PathBuf>,
    /// Do not ask before changing anything
    #[arg(long)]
    auto_approve: bool,
    /// Succeed even if a destroy only forgets some objects, because of destroy = false
    #[arg(long)]
    suppress_forget_errors: bool,
    #[command(flatten)]
    planning: PlanFlags,
}

impl Args {
    pub fn destroying(mut self) -> Self {
        self.planning.destroy = true;
        self
    }

    pub fn refreshing(mut self) -> Self {
        self.planning.refresh_only = true;
        self.auto_approve = true;
        self
    }
}

struct ApprovedPlan {
    project: LoadedProject,
    saved_plan: SavedPlan,
    variables: VariableValues,
    prior: State,
    store: StateStore,
    backend: String,
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult {
    if args.planning.json {
        json_log::start();
        if args.file.is_none() && !args.auto_approve {
            let detail = "With -json, give -auto-approve or a saved plan.";
            return Err(Diagnostic::error("No approval", detail).into());
        }
    }
    let approved = match &args.file {
        Some(path) => load_saved_plan(path, &args.planning, session)?.0,
        None => plan_and_approve(args, session)?,
    };
    let ApprovedPlan { project, saved_plan, variables, prior, mut store, backend } = approved;
    project.encryption.state.prepare()?;
    session.control.parallelism = args.planning.parallelism();
    session.control.memory = load_memory();
    let working_state = WorkingState::new(prior);
    let control = &session.control;
    let apply =
        || sluice_engine_core::apply(&project, &saved_plan, &variables, &working_state, control);
    let outcome = persister::persist_during(
        &mut store,
        &working_state,
        control,
        persister::interval(&backend),
        apply,
    );
    let unlocked = store.unlock();
    outcome
        .map_err(|errors| errors.into_iter().chain(unlocked.clone().err()).collect::<Vec<_>>())?;
    unlocked?;
    if let Some(memory) = &control.memory {
        save_memory(&memory.after_apply());
    }

    report_result(args, saved_plan.mode, &working_state)
}

fn report_result(args: &Args, mode: PlanMode, working_state: &WorkingState) -> EngineResult {
    let counts = working_state.counts();
    let ApplyCounts { imported, added, changed, destroyed, forgotten } = counts;
    if mode == PlanMode::Destroy && forgotten > 0 && !args.suppress_forget_errors {
        let detail = format!(
            "Because of destroy = false, {forgotten} of the objects still exist, and are no longer \
             in the state. To accept that, give -suppress-forget-errors."
        );
        return Err(Diagnostic::error("Destroy has left objects behind", detail).into());
    }
    let imported = if imported > 0 { format!("{imported} imported, ") } else { String::new() };
    let forgotten = if forgotten > 0 { format!(", {forgotten} forgotten") } else { String::new() };
    let (operation, message) = match mode {
        PlanMode::Destroy => {
            ("destroy", format!("Destroy complete! Resources: {destroyed} destroyed{forgotten}."))
        }
        _ => (
            "apply",
            format!(
                "Apply complete! Resources: {imported}{added} added, {changed} changed, \
             {destroyed} destroyed{forgotten}."
            ),
        ),
    };
    let outputs = working_state.snapshot().outputs;
    if args.planning.json {
        json_log::summary(operation, &message, counts);
        if mode != PlanMode::Destroy {
            json_log::outputs(&outputs);
        }
        return Ok(());
    }
    print_success(&format!("\n{message}"));
    let outputs = sluice_engine_show::outputs_text(&outputs);
    if !outputs.is_empty() {
        print_message(&format!("\nOutputs:\n\n{outputs}"));
    }
    Ok(())
}

/// The hidden command `refreshed-state`. It prints the stored state as the refresh of a saved plan
/// found it, encrypted if the state is.
pub fn print_refreshed_state(args: &Args, session: &mut CliSession) -> EngineResult {
    let missing = || Diagnostic::error("No saved plan", "Give the plan's file.");
    let path = args.file.as_ref().ok_or_else(missing)?;
    let (ApprovedPlan { project, saved_plan, mut store, .. }, stored) =
        load_saved_plan(path, &args.planning, session)?;
    store.unlock()?;
    let state = refreshed_state(&project.tree, &saved_plan, stored, &session.control)?;
    Ok(print(&project.encryption.state.seal_state(&state)?)?)
}

fn plan_and_approve(args: &Args, session: &mut CliSession) -> EngineResult<ApprovedPlan> {
    let LockedPlan { plan, project, store, backend, .. } =
        args.planning.plan(session, OPERATION, None)?;
    session.report(&[]);
    if plan.has_changes() && !args.auto_approve {
        if !args.planning.locking.input {
            let detail = "With -input=false, give -auto-approve or a saved plan.";
            return Err(Diagnostic::error("No approval", detail).into());
        }
        confirm("Do you want to perform these actions?")?;
    }
    Ok(ApprovedPlan {
        project,
        saved_plan: to_saved_plan(&plan)?,
        variables: plan.variables,
        prior: plan.prior,
        store,
        backend: backend.kind,
    })
}

/// Returns the plan, with the stored state that it was made on.
fn load_saved_plan(
    path: &Path,
    planning: &PlanFlags,
    session: &mut CliSession,
) -> EngineResult<(ApprovedPlan, State)> {
    let stale = |detail: &str| {
        Err(Diagnostic::error("Saved plan is stale", format!("{detail} Plan again.")).into())
    };
    if planning.destroy
        || planning.refresh_only
        || !planning.targets.read()?.is_whole()
        || !planning.replace.is_empty()
    {
        return Err(Diagnostic::error(
            "Incompatible options",
            "A saved plan is applied as it is. Give these options to plan.",
        )
        .into());
    }
    let mut root = session.root(&planning.variables.0)?;
    let mut bytes = std::fs::read(path).map_err(file_error(path.display()))?;
    // The keys may need variables, which an unencrypted plan supplies.
    let encryption = session.encryption(&root);
    if encryption.is_ok() || !crate::plan_file::is_plain(&bytes) {
        bytes = encryption?.plan.open(bytes)?.0;
    }
    let file = PlanFile::parse(&bytes)?;
    let damaged = |why: String| Diagnostic::error("The plan is damaged", why);
    let saved_plan: SavedPlan =
        serde_json::from_str(file.saved_plan.get()).map_err(|_| damaged("Plan again.".into()))?;
    for (name, value) in saved_plan.variables().map_err(|why| damaged(why.to_string()))? {
        let is_named = planning.variables.names().any(|given| *given == *name);
        if root
            .variables
            .insert(name.clone(), Ok(value.clone()))
            .is_some_and(|given| is_named && given != Ok(value))
        {
            return stale(&format!("It was made with another value of var.{name}."));
        }
    }
    if file.workspace != session.eval_env.workspace {
        return stale(&format!("It was made in the workspace {}.", file.workspace));
    }
    root.encryption = session.encryption(&root)?;
    let mut store = file.backend.open(session, &root, &file.workspace)?;
    let variables = root.values()?;
    let prior = saved_plan.prior()?;
    let project = session.project(root, Some(&prior))?;
    if fingerprint(&session.sources) != file.fingerprint {
        return stale("The configuration or the lock file has changed since.");
    }
    planning.locking.lock(&mut store, OPERATION, session)?;
    let now = store.read()?.unwrap_or_default();
    let is_still_new = prior.lineage.is_empty() && now.is_empty();
    if (now.serial, &now.lineage) != (prior.serial, &prior.lineage) && !is_still_new {
        return stale("The state has changed since.");
    }
    if planning.json {
        json_log::saved_plan(&serde_json::from_str(file.json.get()).unwrap_or_default());
    }
    let backend = file.backend.kind;
    Ok((ApprovedPlan { project, saved_plan, variables, prior, store, backend }, now))
}
