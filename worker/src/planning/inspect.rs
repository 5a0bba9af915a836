//! Looks into a project's own backend for a state whose engine Sluice has no record of.

use sluice_model::engine::Release;
use sluice_model::project::Project;
use sluice_model::run::ProjectTask;
use sluice_model::state::StateHeader;

use super::fallback::{Candidates, driver_for_inspection, look_with_others};
use super::init::{StateMatch, check_state, initialise};
use super::state_header;
use crate::attempt::Attempt;
use crate::checkout::Checkout;
use crate::driver::Driver;
use crate::error::{JobError, Result};
use crate::workflow::project_code::ProjectCode;

/// What was found in the backend, and what looking has done to the checkout.
#[derive(Default)]
pub struct Inspection {
    /// The header of the state, or `None` if there is no state.
    pub header: Option<StateHeader>,
    pub init: InitResult,
}

/// Whether `init` has run in the checkout.
#[derive(Default)]
pub enum InitResult {
    #[default]
    NotRun,
    Succeeded(Release),
    Failed,
}

/// Reads the header of the project's state. If the merge request changes the engine, the default
/// branch's code looks first, because the new engine may be unable to open the state.
pub async fn inspect_state(
    attempt: &Attempt,
    project_task: &ProjectTask,
    on_default_branch: Option<&Project>,
    checkout: &Checkout,
    candidates: Candidates,
) -> Result<StateMatch<Inspection>> {
    if let Some(old) = on_default_branch.filter(|old| old.engine != project_task.project.engine)
        && let Ok(code) = ProjectCode::of_default_branch(attempt, project_task, old).await
        && let Ok(StateMatch::Expected(Inspection { header, .. })) =
            inspect_in(attempt, &code.project_task, &code.checkout, Candidates::PublishedOnly).await
    {
        return Ok(StateMatch::Expected(Inspection { header, init: InitResult::NotRun }));
    }
    let error = match inspect_in(attempt, project_task, checkout, candidates).await {
        Err(error) => error,
        found => return found,
    };
    match look_with_others(attempt, project_task, candidates, &error, inspect_with).await? {
        // Without a state the project is new, so the first error stands.
        None | Some(StateMatch::Expected(Inspection { header: None, .. })) => Err(error),
        Some(StateMatch::Expected(Inspection { header, .. })) => {
            Ok(StateMatch::Expected(Inspection { header, init: InitResult::Failed }))
        }
        Some(other) => Ok(other),
    }
}

async fn inspect_in(
    attempt: &Attempt,
    project_task: &ProjectTask,
    checkout: &Checkout,
    candidates: Candidates,
) -> Result<StateMatch<Inspection>> {
    let driver =
        driver_for_inspection(attempt, &project_task.project, checkout, candidates).await?;
    inspect_with(driver, project_task).await
}

async fn inspect_with(
    mut driver: Driver<'_>,
    project_task: &ProjectTask,
) -> Result<StateMatch<Inspection>> {
    let inspection = match initialise(&mut driver, project_task).await {
        Ok(StateMatch::Other(state)) => return Ok(StateMatch::Other(state)),
        Ok(StateMatch::Expected(())) => {
            let header =
                if driver.has_no_engine() { None } else { state_header::read(&driver).await? };
            Inspection { header, init: InitResult::Succeeded(driver.release) }
        }
        Err(error @ JobError::Failed(_))
            if matches!(check_state(&driver, project_task), Ok(StateMatch::Expected(()))) =>
        {
            let header = state_header::read_after_failure(&driver).await.ok_or(error)?;
            Inspection { header: Some(header), init: InitResult::Failed }
        }
        Err(error) => return Err(error),
    };
    Ok(StateMatch::Expected(inspection))
}
