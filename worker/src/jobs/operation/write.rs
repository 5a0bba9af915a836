//! Carries out a state operation: repeats its dry run on a copy, and then writes the real state.

use sluice_model::discovery::Problem;
use sluice_model::operation::{Operation, OperationTask};
use sluice_model::run::{Applied, CredentialScope, Failure, Outcome, Output, StaleReason};
use sluice_plan::Snapshot;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::{EditedCopy, encryption, on_copy};
use crate::attempt::Attempt;
use crate::checkout::branches::check_branches;
use crate::error::{Explain, JobError, Result};
use crate::journal::Journal;
use crate::state::backup::{back_up, content_digest};
use crate::state::resources;
use crate::state::session::StateSession;
use crate::workflow::project_code::ProjectCode;

pub async fn run(attempt: &Attempt, task: &OperationTask) -> Result<Outcome> {
    let OperationTask { project_task, operation, args, .. } = task;
    let target =
        check_branches(attempt, project_task, task.config_blob.as_ref(), task.is_merged).await?;
    // Any change to the target branch may have taken a key from a dependent project.
    if *operation == Operation::Encrypt && target != project_task.source.base {
        return Err(JobError::Stale(StaleReason::TargetChanged));
    }
    let code = ProjectCode::of_task(attempt, project_task).await?;
    let mut session =
        StateSession::new(attempt, &code, &task.release, CredentialScope::Apply).await?;
    let before = on_copy::open(&mut session, operation).await?;
    attempt.client.revoke_module_token().await?;
    if before.as_ref().map(content_digest) != task.state_digest {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    if let Some(state) = &before {
        back_up(&mut session, state).await?;
    }
    let EditedCopy { result, state } =
        on_copy::perform(&mut session, operation, args, before.as_ref()).await?;
    let Some(after) = state.filter(|_| result.digest() == task.effects_digest) else {
        return Err(JobError::Stale(StaleReason::StateChanged));
    };
    check_plan_afterwards(&mut session, task).await?;
    let is_encrypted = encryption::key_providers_of_copy(&session)?.is_some();
    session.open_state(false).await?;

    let mut journal = Journal::open(attempt)?;
    if !attempt.begin().await? {
        return Err(JobError::Stale(StaleReason::StateChanged));
    }
    // The rest of the run is short and cannot be cancelled, as that would only put the state in
    // doubt.
    session.driver.stop = CancellationToken::new();
    let serial = before.map_or(0, |state| state.serial()) + 1;
    let written_and_verified = async {
        write(&mut session, &block_in_place(|| after.with_serial(serial))).await?;
        let verified = match verify(&mut session, task, is_encrypted).await {
            Err(why) => Err(Failure { changed_nothing: false, ..why.into_failure()? }.into()),
            verified => verified,
        };
        verified.explain(
            "The state was written, but did not verify afterwards.",
            format!(
                "Fix the cause below, then comment `sluice plan`. An admin finds the state as it was at `/api/v1/runs/{}/backup`.",
                attempt.assignment.run
            ),
        )
    };
    let outcome =
        written_and_verified.await.map_or_else(Outcome::from, |()| Output::Operate(Applied).into());
    journal.record_outcome(&attempt.dir, &outcome);
    if outcome.is_applied() {
        resources::report(&session.driver, &after).await;
    }
    Ok(outcome)
}

async fn check_plan_afterwards(session: &mut StateSession<'_>, task: &OperationTask) -> Result<()> {
    if !matches!(task.operation, Operation::Encrypt | Operation::HandOver { .. }) {
        return Ok(());
    }
    let plan = on_copy::plan_afterwards(session, &task.args).await??;
    match on_copy::blocker_in(&Ok(plan), &task.operation) {
        Some(problem) => Err(problem.into()),
        None => Ok(()),
    }
}

/// Writes the real state and reads it back, because a backend can store a state and still fail the
/// request.
async fn write(session: &mut StateSession<'_>, state: &Snapshot) -> Result<()> {
    let written = session.write(state).await;
    let stored = async {
        session.open_state(false).await?;
        session.pull_if_any().await
    };
    let stored = stored.await.map_err(|error| {
        session.driver.attempt.log.outcome(&error.into());
        JobError::Interrupted
    })?;
    let masker = session.driver.secrets.masker();
    let is_stored = stored.is_some_and(|stored| {
        stored.serial() >= state.serial()
            && block_in_place(|| stored.effects_since(Some(state), &masker).is_empty())
    });
    match written {
        _ if is_stored => Ok(()),
        Err(error) => Err(Failure { changed_nothing: true, ..error.into_failure()? }.into()),
        Ok(()) => {
            Err(Problem::new("The backend does not show what was written.", "Check it.").into())
        }
    }
}

async fn verify(
    session: &mut StateSession<'_>,
    task: &OperationTask,
    is_encrypted: bool,
) -> Result<()> {
    if task.operation == Operation::Encrypt && is_encrypted {
        encryption::prove_ciphertext(session).await?;
    }
    check_plan_afterwards(session, task).await?;
    session.driver.attempt.log.line("sluice: the state is written and verified");
    Ok(())
}
