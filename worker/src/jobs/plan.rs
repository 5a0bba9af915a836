//! Plans a merge request's change, and uploads the saved plan so that any worker can apply it.

use std::fs::File;

use sluice_model::discovery::Problem;
use sluice_model::engine::Engine;
use sluice_model::run::{PlanKind, PlanOutput, PlanTask, Planned};
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::checkout::archive::{self, Manifest};
use crate::checkout::states::StateCopies;
use crate::driver::Driver;
use crate::error::{JobError, Result};
use crate::planning::init::StateMatch;
use crate::planning::plan::{PlanOptions, SavedPlan, make_plan};
use crate::planning::prepare::Prepared;
use crate::planning::review::review;
use crate::state::resources;
use crate::workflow::hooks;

pub async fn run(attempt: &Attempt, task: &PlanTask, mut prepared: Prepared) -> Result<PlanOutput> {
    prepared.check_dependents(&task.dependents)?;
    prepared.check_out_again_if_dirty(attempt, &task.project_task).await?;
    let mut driver = prepared.driver(attempt, &task.project_task.project).await?;
    let result = plan_and_upload(&mut driver, task, &prepared).await;
    if matches!(result, Ok(PlanOutput::Plan(_)) | Err(JobError::Failed(_))) {
        hooks::run_after(&driver, &task.args, result.is_err()).await;
    }
    result
}

/// Makes the plan and has it reviewed. A plan that is to be applied or cross-checked is also uploaded.
pub async fn plan_and_upload(
    driver: &mut Driver<'_>,
    task: &PlanTask,
    prepared: &Prepared,
) -> Result<PlanOutput> {
    let Attempt { client, log, .. } = driver.attempt;
    let options = PlanOptions {
        args: &task.args,
        is_initialised: prepared.is_initialised(),
        calls_no_module: task.calls_no_module,
    };
    let saved = match make_plan(driver, &task.project_task, options).await? {
        StateMatch::Expected(saved) => saved,
        StateMatch::Other(state) => return Ok(PlanOutput::OtherState(state)),
    };
    if task.kind == PlanKind::Destroy {
        check_destroys_everything(driver, &saved)?;
    }
    // The plan is packed before the review, whose scripts could swap it.
    let is_cross_checked = task.is_cross_checked && driver.release.engine == Engine::Embedded;
    let has_use = is_cross_checked || !saved.summary.changes.is_empty();
    let packed = if has_use && !task.kind.is_preview() && saved.mocked.is_empty() {
        Some(pack(driver, &saved, &prepared.states, &task.args)?)
    } else {
        None
    };
    if driver.attempt.assignment.lacks_resources {
        resources::report_planned(driver, &saved.plan).await;
    }
    let is_on_default_branch = task.on_default_branch.is_some();
    let review =
        review(driver, &task.project_task, &task.review_config, is_on_default_branch, &saved)
            .await?;
    if let Some(packed) = &packed {
        let (uploaded, ()) = tokio::join!(archive::upload(packed, client), log.flush_to(client));
        uploaded?;
    }
    let planned = Planned { release: driver.release.clone(), summary: saved.summary, review };
    Ok(PlanOutput::Plan(Box::new(planned)))
}

/// A workflow may drop `-destroy`, or narrow the plan. The project would then pass for destroyed.
fn check_destroys_everything(driver: &Driver<'_>, saved: &SavedPlan) -> Result<()> {
    let is_saved = saved.summary.changes.unread == 0
        && driver.project.workflow().is_none_or(|workflow| workflow.applies_saved_plan());
    let problem = if !is_saved {
        Problem::new(
            "Its workflow applies no saved plan, so Sluice cannot tell what it would destroy.",
            "Have the workflow plan with `-out $PLANFILE`, and apply `$PLANFILE`.",
        )
    } else if !saved.plan.ends_empty() {
        Problem::new(
            "This plan would not destroy everything in the project's state.",
            "Have its workflow pass `-destroy` on, as the `plan` step does, and set no `-target` or \
             `-exclude`. A script finds the flag in `COMMENT_ARGS`.",
        )
    } else {
        return Ok(());
    };
    Err(problem.into())
}

/// Packs the plan into a temporary file, with all that the worker which applies it must know.
fn pack(
    driver: &Driver<'_>,
    saved: &SavedPlan,
    states: &StateCopies,
    args: &[String],
) -> Result<File> {
    let checkout = driver.checkout;
    let has_workflow_called = driver.workflow_flags.is_some();
    let manifest = Manifest {
        secrets: driver.secrets.clone(),
        has_secrets_to_come: saved.plan.has_secrets_to_come(),
        needs_schemas: saved.plan.needs_schemas(),
        state_digest: states.own_digest(),
        remote_reads: saved.plan.remote_reads(),
        args: args.to_vec(),
        engine_dirs: has_workflow_called.then(|| checkout.engine_dirs()),
        workspace: has_workflow_called.then(|| driver.workspace().to_owned()),
        dependency_outputs: saved.dependency_outputs.clone(),
        missing_state: checkout.missing_state.get().cloned(),
        secret_inputs: driver.attempt.assignment.secrets.inputs_digest(),
    };
    let mut left_out = states.paths.clone();
    left_out.push(checkout.in_data("providers"));
    let file = tempfile::tempfile_in(driver.attempt.dir.path())?;
    block_in_place(|| archive::pack(checkout, &manifest, &left_out, &file))?;
    Ok(file)
}
