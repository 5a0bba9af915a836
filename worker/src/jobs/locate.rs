//! Finds out which state a project uses, where only `init` can tell.

use sluice_model::run::ProjectTask;
use sluice_model::state::StateKey;

use crate::attempt::Attempt;
use crate::driver::Driver;
use crate::error::Result;
use crate::planning::fallback::{
    Candidates, driver_for_inspection, look_with_others, with_engine_fallback,
};
use crate::planning::init::{StateMatch, initialise};
use crate::workflow::project_code;

pub async fn run(attempt: &Attempt, project_task: &ProjectTask) -> Result<StateKey> {
    let job = |candidates| locate(attempt, project_task, candidates);
    with_engine_fallback(attempt, &project_task.project, None, job).await
}

async fn locate(
    attempt: &Attempt,
    project_task: &ProjectTask,
    candidates: Candidates,
) -> Result<StateKey> {
    let checkout = project_code::check_out(attempt, project_task).await?;
    let project = &project_task.project;
    let driver = driver_for_inspection(attempt, project, &checkout, candidates).await?;
    let error = match locate_with(driver, project_task).await {
        Err(error) => error,
        found => return found,
    };
    look_with_others(attempt, project_task, candidates, &error, locate_with).await?.ok_or(error)
}

async fn locate_with(mut driver: Driver<'_>, project_task: &ProjectTask) -> Result<StateKey> {
    match initialise(&mut driver, project_task).await? {
        StateMatch::Expected(()) => driver.initialised_state(),
        StateMatch::Other(state) => Ok(state),
    }
}
