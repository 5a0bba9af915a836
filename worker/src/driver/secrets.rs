//! Finds the secrets that a run's output may hold.

use sluice_config::sensitive_inputs;
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, Generation};
use sluice_model::run::{CredentialScope, ProjectTask};
use sluice_model::state::StateHeader;
use sluice_plan::{Plan, Redaction, RemoteRead, Schemas, Secrets};
use tokio::task::block_in_place;

use super::{Driver, remote_outputs};
use crate::attempt::step::FinishedStep;
use crate::error::Result;

/// Adds the secrets that a plan marks, and the sensitive outputs of other states, which a plan does
/// not mark.
pub async fn learn_secrets_of_plan(driver: &mut Driver<'_>, plan: &Plan) -> Result<()> {
    driver.secrets.extend(plan.secrets());
    let mut reads = plan.remote_reads();
    if plan.shows_old_values() && driver.release.generation() != Generation::V011 {
        // An output may have changed since the last apply, or be read no longer.
        let state = driver.read_own_state().await?;
        reads.extend(block_in_place(|| RemoteRead::all_in_state(&state)));
    }
    let secrets = remote_outputs::secrets_of(driver, &reads).await?;
    driver.secrets.extend(secrets);
    Ok(())
}

/// Searches the state and the code for secrets, after a failure has left no plan to name them.
pub async fn learn_secrets_of_failure(
    driver: &mut Driver<'_>,
    project_task: &ProjectTask,
    args: &[String],
    ran: &mut FinishedStep<'_>,
) -> Result<()> {
    driver.secrets.extend(ran.secrets.clone());
    let has_failed = !ran.succeeded() || ran.transcript.errors.contains("Error: ");
    if has_failed && driver.release.engine != Engine::Embedded {
        ran.transcript.require_redaction(Redaction::Everything);
    }
    match driver.state_secrets(false).await {
        Ok(secrets) => driver.secrets.extend(secrets),
        // Until it works on a resource, the engine has no value of the state to print.
        Err(_) if ran.transcript.made_progress => ran.transcript.redact_everything()?,
        Err(_) => {}
    }
    learn_secret_inputs(driver, project_task, args).await;
    Ok(())
}

pub async fn learn_secret_inputs(
    driver: &mut Driver<'_>,
    project_task: &ProjectTask,
    args: &[String],
) {
    let git = &driver.attempt.git;
    if let Ok(merged) = git.merge(&project_task.source.with_code_of(&project_task.project)).await
        && let Ok(tree) = git.tree(&merged).await
    {
        let typed =
            args.iter().filter_map(|arg| arg.trim_start_matches('-').strip_prefix("var-file="));
        let var_files: Vec<_> = project_task
            .project
            .var_files
            .iter()
            .cloned()
            .chain(typed.map(str::to_owned))
            .collect();
        let inputs =
            block_in_place(|| sensitive_inputs(&tree, &project_task.project.id.dir, &var_files));
        let from_env =
            inputs.names.iter().filter_map(|name| driver.env.get(&format!("TF_VAR_{name}")));
        // A map or a list is written as an expression, whose strings are secret one by one.
        let from_env =
            from_env.flat_map(|value| value.split('"').skip(1).step_by(2).chain([value.as_str()]));
        inputs
            .values
            .iter()
            .map(String::as_str)
            .chain(from_env)
            .for_each(|value| driver.secrets.add(value));
    }
}

impl Driver<'_> {
    /// Reads the project's state. A managed state is read from its file, unless it is encrypted.
    pub async fn read_own_state(&self) -> Result<Vec<u8>> {
        let path = self.checkout.managed_state_path(self.project);
        let managed = path.map(|path| self.checkout.read(&path)).transpose()?.flatten();
        let is_plain = |state: &Vec<u8>| StateHeader::read(state).is_ok_and(|it| !it.encrypted);
        match block_in_place(|| managed.filter(is_plain)) {
            Some(state) => Ok(state),
            None => self.pull_state().await,
        }
    }

    /// Returns the secrets in the current state.
    pub async fn state_secrets(&self, needs_schemas: bool) -> Result<Secrets> {
        if self.checkout.stamp(&self.checkout.errored_state_file()).is_some()
            && self.scope == CredentialScope::Apply
        {
            return Err(Problem::new(
                "The backend lacks the state after this apply.",
                "Wait until it is stored.",
            )
            .into());
        }
        if self.release.generation() == Generation::V011 {
            return Ok(Secrets::of_state(&self.pull_state().await?));
        }
        let json = self.capture(&["show", "-json"]).await?;
        let schemas = if needs_schemas || self.release.is_legacy() {
            self.schemas().await?
        } else {
            Schemas::default()
        };
        let reads = block_in_place(|| RemoteRead::all_in_shown_state(&json));
        let mut secrets = remote_outputs::secrets_of(self, &reads).await?;
        secrets.extend(block_in_place(|| Secrets::of_shown_state_with(&json, &schemas)));
        Ok(secrets)
    }
}
