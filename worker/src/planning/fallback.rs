//! Tries the embedded engine first, and falls back on OpenTofu or Terraform if it refuses.

use sluice_model::engine::{Engine, Release};
use sluice_model::project::Project;
use sluice_model::run::{CredentialScope, ProjectTask};

use crate::attempt::Attempt;
use crate::checkout::Checkout;
use crate::driver::{Driver, embedded_refusal};
use crate::error::{JobError, Result};
use crate::workflow::project_code;

/// Which engines a project that names none may get.
#[derive(Clone, Copy, PartialEq)]
pub enum Candidates {
    WithEmbedded,
    PublishedOnly,
}

fn is_refusal(error: &JobError) -> bool {
    matches!(error, JobError::Failed(failure) if failure.problems.contains(&embedded_refusal()))
}

/// After `error`, repeats `look` with each of the [`other_inspectors`], in a checkout that no failed
/// `init` has touched. Returns the first result that is no failure of the project's.
pub async fn look_with_others<T>(
    attempt: &Attempt,
    project_task: &ProjectTask,
    candidates: Candidates,
    error: &JobError,
    look: impl AsyncFn(Driver<'_>, &ProjectTask) -> Result<T>,
) -> Result<Option<T>> {
    let project = &project_task.project;
    for release in other_inspectors(attempt, project, candidates, error).await {
        let checkout = project_code::check_out(attempt, project_task).await?;
        let looking = async {
            let scope = CredentialScope::Plan;
            look(Driver::new(attempt, project, &checkout, release, scope).await?, project_task)
                .await
        };
        match Box::pin(looking).await {
            Err(JobError::Failed(_)) => {}
            found => return found.map(Some),
        }
    }
    Ok(None)
}

/// The releases to try after `error`, if the embedded engine was only offered and has failed to look at
/// a project's state. That state may be on any engine, and its code may be for that engine alone.
async fn other_inspectors(
    attempt: &Attempt,
    project: &Project,
    candidates: Candidates,
    error: &JobError,
) -> Vec<Release> {
    let toolchain = &attempt.worker.toolchain;
    let was_offered =
        candidates == Candidates::WithEmbedded && toolchain.offers_embedded(&project.engine);
    if !was_offered || !matches!(error, JobError::Failed(_)) || is_refusal(error) {
        return Vec::new();
    }
    attempt.log.line("sluice: the embedded engine cannot open the state, so the others try");
    let terraform = toolchain.installed().into_iter().filter(|it| it.engine == Engine::Terraform);
    let newest = terraform.filter(|it| !it.is_legacy()).max_by(|a, b| a.version.cmp(&b.version));
    let mut releases =
        Vec::from_iter(toolchain.inspector(&project.engine).await.into_iter().chain(newest));
    releases.dedup();
    releases
}

/// Runs `job`, and runs it again without the embedded engine if that does not support the project.
/// A state with a `recorded` release keeps its engine, so the job is then not repeated.
pub async fn with_engine_fallback<T, F: Future<Output = Result<T>>>(
    attempt: &Attempt,
    project: &Project,
    recorded: Option<&Release>,
    job: impl Fn(Candidates) -> F,
) -> Result<T> {
    // A job's future is large, so it goes on the heap.
    let result = Box::pin(job(Candidates::WithEmbedded)).await;
    let was_refused = result.as_ref().is_err_and(is_refusal);
    let may_fall_back =
        || recorded.is_none() && attempt.worker.toolchain.offers_embedded(&project.engine);
    if !(was_refused && may_fall_back()) {
        return result;
    }
    attempt
        .log
        .line("sluice: the embedded engine does not support this project, so it gets another");
    Box::pin(job(Candidates::PublishedOnly)).await
}

/// Creates a driver for any engine that can initialise the project, whose own is not known yet.
pub async fn driver_for_inspection<'a>(
    attempt: &'a Attempt,
    project: &'a Project,
    checkout: &'a Checkout,
    candidates: Candidates,
) -> Result<Driver<'a>> {
    let toolchain = &attempt.worker.toolchain;
    let release =
        if candidates == Candidates::WithEmbedded && toolchain.offers_embedded(&project.engine) {
            Release::EMBEDDED
        } else {
            toolchain.inspector(&project.engine).await?
        };
    Driver::new(attempt, project, checkout, release, CredentialScope::Plan).await
}
