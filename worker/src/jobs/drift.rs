//! A drift check: a plan of the default branch, which is never uploaded or applied.

use sluice_model::review::ReviewConfig;
use sluice_model::run::{DriftTask, PlanOutput, Planned, ProjectTask};

use crate::attempt::Attempt;
use crate::checkout::branches::check_untouched;
use crate::error::Result;
use crate::planning::fallback::{Candidates, with_engine_fallback};
use crate::planning::init::StateMatch;
use crate::planning::plan::{PlanOptions, make_plan};
use crate::planning::prepare::{prepare, switch_not_allowed};
use crate::planning::review::review;
use crate::state::resources;

pub async fn run(attempt: &Attempt, task: &DriftTask) -> Result<PlanOutput> {
    if let Some(problem) = &task.problem {
        return Err(problem.clone().into());
    }
    // The run may have waited long, and older code would show later applies as drift.
    let ProjectTask { source, project } = &task.project_task;
    let tips = attempt.git.fetch(&attempt.client, &source.refs).await?;
    check_untouched(attempt, project, &source.base, &tips.target).await?;
    let job = |candidates| plan_default_branch(attempt, task, candidates);
    with_engine_fallback(attempt, project, task.recorded.as_ref(), job).await
}

async fn plan_default_branch(
    attempt: &Attempt,
    DriftTask { project_task, recorded, .. }: &DriftTask,
    candidates: Candidates,
) -> Result<PlanOutput> {
    let mut prepared = match prepare(
        attempt,
        project_task,
        recorded.as_ref(),
        Some(&project_task.project),
        candidates,
    )
    .await?
    {
        StateMatch::Expected(prepared) => prepared,
        StateMatch::Other(state) => return Ok(PlanOutput::OtherState(state)),
    };
    if let Some(change) = prepared.engine_change() {
        return Err(switch_not_allowed(&change));
    }
    prepared.check_out_again_if_dirty(attempt, project_task).await?;
    let mut driver = prepared.driver(attempt, &project_task.project).await?;
    let options = PlanOptions {
        args: &[],
        is_initialised: prepared.is_initialised(),
        calls_no_module: false,
    };
    let saved = match make_plan(&mut driver, project_task, options).await? {
        StateMatch::Expected(saved) => saved,
        StateMatch::Other(state) => return Ok(PlanOutput::OtherState(state)),
    };
    resources::report_planned(&driver, &saved.plan).await;
    let is_on_default_branch = true;
    let review =
        review(&mut driver, project_task, &ReviewConfig::default(), is_on_default_branch, &saved)
            .await?;
    let planned = Planned { release: driver.release, summary: saved.summary, review };
    Ok(PlanOutput::Plan(Box::new(planned)))
}
