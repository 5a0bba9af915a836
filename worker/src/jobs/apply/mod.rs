//! Applies a saved plan, if all that it was made from still holds.

mod upstream;

use sluice_model::run::{
    Applied, ApplyTask, CredentialScope, Failure, Outcome, Output, StaleReason,
};
use sluice_model::unsaved::Outline;
use sluice_plan::Snapshot;
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::attempt::step::FinishedStep;
use crate::attempt::transcript::Stdout;
use crate::checkout::archive::{self, Manifest};
use crate::checkout::branches::check_branches;
use crate::checkout::{PLAN_FILE, code, states};
use crate::driver::{Driver, STALE_PLAN};
use crate::error::{JobError, Result};
use crate::journal::Journal;
use crate::planning::{first_state, policies};
use crate::state::resources;
use crate::state::uploader::StateUploader;
use crate::workflow;
use crate::workflow::hooks::{self, HookContext};

pub async fn run(attempt: &Attempt, task: &ApplyTask) -> Result<Outcome> {
    let project = &task.project_task.project;
    let tip =
        check_branches(attempt, &task.project_task, task.config_blob.as_ref(), task.is_merged)
            .await?;
    if task.is_merged {
        attempt.wait_for_merged_secrets(&tip)?;
    }
    let checkout =
        code::check_out(attempt.dir.work(), attempt, &task.project_task.source, Some(project))
            .await?;
    // The hooks run before the plan is downloaded, so that they cannot swap it.
    HookContext::new(attempt, &checkout, CredentialScope::Apply)
        .run(&project.workflow_settings.hooks.before)
        .await?;
    let saved = tempfile::tempfile_in(attempt.dir.path())?;
    archive::download(&attempt.client, &saved).await?;
    let mut manifest = block_in_place(|| archive::unpack(&saved, &checkout))?;
    attempt.check_secret_inputs(manifest.secret_inputs.as_ref())?;
    if let Some(dirs) = &manifest.engine_dirs {
        checkout.set_engine_dirs(dirs.clone());
    }
    let states = states::write_all(&checkout, &attempt.client, project).await?;
    if states.own_digest() != manifest.state_digest {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    let mut driver =
        Driver::new(attempt, project, &checkout, task.release.clone(), CredentialScope::Apply)
            .await?;
    driver.secrets.extend(std::mem::take(&mut manifest.secrets));
    driver.link_providers().await?;
    if manifest.missing_state.is_some() {
        return create_state(&driver).await;
    }
    if !manifest.remote_reads.is_empty() {
        upstream::check_remote_outputs(&driver, &task.project_task, &manifest, &saved).await?;
    }
    if manifest.dependency_outputs.is_some() {
        upstream::check_dependency_outputs(&driver, &task.project_task, &manifest).await?;
    }
    policies::check_before_apply(&driver).await?;

    let memory = driver.give_memory().await;
    // A committed `errored.tfstate` would pass for the engine's.
    checkout.replace(checkout.errored_state_file(), None)?;
    let before = outline_of_backend(&driver).await;
    let mut journal = Journal::open_for_apply(attempt, project, &checkout, before.clone())?;
    let uploader = StateUploader::new(&attempt.client, &checkout, project);
    // `false` means that the run was stopped, that its lock was lost, or that the state is on another
    // release. Each is reported as a changed state. A withdrawn permission is an error instead.
    if !attempt.begin().await? {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    attempt
        .progress
        .start(driver.secrets.masker(), manifest.has_secrets_to_come || task.may_ignore_saved_plan);
    let result = tokio::select! {
        result = apply(&mut driver, &manifest, task.may_ignore_saved_plan) => result,
        () = uploader.follow() => Ok(()),
        () = attempt.progress.stream_to(&attempt.client) => Ok(()),
    };
    let outcome = result.map_or_else(Outcome::from, |()| Output::Apply(Applied).into());
    journal.record_outcome(&attempt.dir, &outcome);
    let outcome = uploader.upload_final(&attempt.worker, before, outcome).await;
    attempt.progress.flush_to(&attempt.client).await;
    journal.record_final_outcome(&attempt.dir, &outcome);
    let is_backend_in_doubt = |it: &Failure| it.unsaved_state.is_some() || it.left_lock();
    if outcome != Outcome::Interrupted && !outcome.failure().is_some_and(is_backend_in_doubt) {
        // A cancelled apply has changed the state too.
        let stop = std::mem::take(&mut driver.stop);
        resources::report_current(&driver).await;
        driver.stop = stop;
    }
    driver.keep_memory(memory).await;
    hooks::run_after(&driver, &[], !outcome.is_applied()).await;
    Ok(outcome)
}

/// Creates the project's first state, and reports the plan as stale. An empty state holds nothing
/// that could be lost, so this keeps no journal.
async fn create_state(driver: &Driver<'_>) -> Result<Outcome> {
    if !driver.attempt.begin().await? {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    let created = first_state::create(driver).await;
    Ok(created.map_or_else(Outcome::from, |()| Outcome::Stale(StaleReason::StateCreated)))
}

/// Outlines the backend's state before the apply. If the backend later refuses the new state, the
/// outline tells the apply's own writes from someone else's. Without an outline, more writes count
/// as someone else's, so a failure here stops nothing.
async fn outline_of_backend(driver: &Driver<'_>) -> Outline {
    if driver.checkout.managed_state_path(driver.project).is_some() {
        return Outline::default();
    }
    let Ok(pulled) = driver.run(&["state", "pull"], Stdout::Captured).await else {
        return Outline::default();
    };
    block_in_place(|| Snapshot::parse(pulled.transcript.captured).map(|state| state.outline()))
        .unwrap_or_default()
}

async fn apply(
    driver: &mut Driver<'_>,
    manifest: &Manifest,
    may_ignore_saved_plan: bool,
) -> Result<()> {
    if let Some(workflow) = driver.project.workflow() {
        return workflow::apply::run(driver, workflow, manifest, may_ignore_saved_plan).await;
    }
    let stdout = if manifest.has_secrets_to_come {
        Stdout::Held
    } else {
        Stdout::Live(driver.secrets.masker())
    };
    let plan = driver.checkout.root.join(PLAN_FILE).display().to_string();
    let flags = driver.release.apply_flags();
    let args = [&["apply", "-input=false", "-no-color"], &flags[..], &[&plan]].concat();
    let ran = driver.run(&args, stdout).await;
    let mut ran = ran.map_err(|_| JobError::Interrupted)?;
    if is_stale(&ran) {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    if manifest.has_secrets_to_come {
        match driver.state_secrets(manifest.needs_schemas).await {
            Ok(secrets) => driver.secrets.extend(secrets),
            Err(_) => ran.transcript.redact_everything()?,
        }
    }
    driver.log_and_check_change(ran)
}

fn is_stale(ran: &FinishedStep) -> bool {
    let first_error = ran
        .transcript
        .errors
        .lines()
        .find(|line| line.starts_with("Error: ") || line.starts_with("Failed to "));
    !ran.succeeded()
        && !ran.transcript.made_progress
        && first_error
            .is_some_and(|error| STALE_PLAN.iter().any(|heading| error.starts_with(heading)))
}
