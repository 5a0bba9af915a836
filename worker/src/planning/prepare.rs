//! The first step of every job that plans: checks the code out, and chooses the engine.

use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, Release};
use sluice_model::project::Project;
use sluice_model::run::{CredentialScope, ProjectTask};
use sluice_model::state::StateKey;
use sluice_model::switchover::{EngineChange, can_read};
use sluice_toolchain::{Choice, Evidence};

use super::fallback::Candidates;
use super::init::StateMatch;
use super::inspect::{InitResult, Inspection, inspect_state};
use super::state_header;
use crate::attempt::Attempt;
use crate::checkout::Checkout;
use crate::checkout::states::{self, StateCopies};
use crate::driver::Driver;
use crate::error::{Explain, JobError, Result};
use crate::workflow::project_code;

/// A checkout with its managed states in place, and the release that its code asks for.
pub struct Prepared {
    pub checkout: Checkout,
    pub states: StateCopies,
    pub release: Release,
    /// The release that the state is on, if the code asks for another.
    leaving: Option<Release>,
    /// Whether the project has no state yet, so that an apply would create one.
    is_new_state: bool,
    condition: Condition,
}

/// What has happened to the checkout since it was created.
#[derive(PartialEq)]
enum Condition {
    Untouched,
    /// The chosen release has run `init`, which need not be repeated.
    Initialised,
    /// Another engine has rewritten the lock file, or a script has left files of its own.
    Dirty,
}

/// Checks the project out and chooses its release. `recorded` is the release that Sluice has on
/// record for the state. Without a record, the state itself is read.
pub async fn prepare(
    attempt: &Attempt,
    project_task: &ProjectTask,
    recorded: Option<&Release>,
    on_default_branch: Option<&Project>,
    candidates: Candidates,
) -> Result<StateMatch<Prepared>> {
    let project = &project_task.project;
    let checkout = project_code::check_out(attempt, project_task).await?;
    let is_managed = project.state.as_ref().is_some_and(StateKey::is_managed);
    let Inspection { mut header, init } = if recorded.is_some() || is_managed {
        Inspection::default()
    } else {
        match inspect_state(attempt, project_task, on_default_branch, &checkout, candidates).await?
        {
            StateMatch::Expected(inspection) => inspection,
            StateMatch::Other(state) => return Ok(StateMatch::Other(state)),
        }
    };
    let states = states::write_all(&checkout, &attempt.client, project).await?;
    if let (None, Some(state)) = (recorded, &states.own) {
        header = Some(state_header::parse(state)?);
    }
    let evidence = Evidence {
        recorded,
        spec: &project.engine,
        on_default_branch: on_default_branch.map(|project| &project.engine),
        state: header.as_ref(),
    };
    let Choice { leaving, release } = choose_engine(attempt, &evidence, candidates).await?;
    let condition = match init {
        InitResult::NotRun => Condition::Untouched,
        InitResult::Succeeded(used) if used == release && project.workflow().is_none() => {
            Condition::Initialised
        }
        InitResult::Succeeded(_) | InitResult::Failed => Condition::Dirty,
    };
    let is_new_state = recorded.is_none() && header.is_none();
    Ok(StateMatch::Expected(Prepared {
        checkout,
        states,
        release,
        leaving,
        is_new_state,
        condition,
    }))
}

async fn choose_engine(
    attempt: &Attempt,
    evidence: &Evidence<'_>,
    candidates: Candidates,
) -> Result<Choice> {
    let toolchain = &attempt.worker.toolchain;
    let written_by = evidence.state.and_then(|state| state.version.as_ref());
    if let Some(version) = written_by {
        attempt.log.line(&format!("sluice: version {version} wrote the state"));
    }
    let mut choice = toolchain.choose(evidence).await?;
    let current = choice.leaving.as_ref().unwrap_or(&choice.release);
    if written_by == Some(&current.version) {
        toolchain.engine(current).await.map_err(JobError::from).explain(
            format!("{current} wrote this project's state, and the state stays on that version."),
            "Have it installed on the workers. To go to a later one with no dry run, set \
             `engine_version` on the default branch, in a merge request of its own.",
        )?;
    }
    if candidates == Candidates::PublishedOnly && choice.release.engine == Engine::Embedded {
        choice.release = toolchain.counterpart(evidence.spec).await?;
    }
    attempt.log.line(&format!("sluice: the engine is {}", choice.release));
    Ok(choice)
}

impl Prepared {
    /// The switchover that the code asks for, if its state is on another release.
    pub fn engine_change(&self) -> Option<EngineChange> {
        let from = self.leaving.clone()?;
        Some(EngineChange { from, to: self.release.clone() })
    }

    /// Fails if the project would create a state that one of its dependents cannot read.
    pub fn check_dependents(&self, dependents: &[(String, Release)]) -> Result<()> {
        if !self.is_new_state {
            return Ok(());
        }
        let release = &self.release;
        let Some((name, theirs)) = dependents.iter().find(|(_, theirs)| !can_read(theirs, release))
        else {
            return Ok(());
        };
        let message = format!(
            "`{name}` reads this project's state, and {theirs} cannot read what {release} writes."
        );
        let fix = format!("Switch `{name}` first, or give this project {theirs} too.");
        Err(Problem::new(message, fix).into())
    }

    pub fn is_initialised(&self) -> bool {
        self.condition == Condition::Initialised
    }

    /// Replaces the checkout if choosing the engine has left files in it that a plan must not see.
    pub async fn check_out_again_if_dirty(
        &mut self,
        attempt: &Attempt,
        project_task: &ProjectTask,
    ) -> Result<()> {
        if self.condition == Condition::Dirty {
            self.check_out_again(attempt, project_task).await?;
        }
        Ok(())
    }

    pub async fn check_out_again(
        &mut self,
        attempt: &Attempt,
        project_task: &ProjectTask,
    ) -> Result<()> {
        self.checkout = project_code::check_out(attempt, project_task).await?;
        self.states =
            states::write_all(&self.checkout, &attempt.client, &project_task.project).await?;
        self.condition = Condition::Untouched;
        Ok(())
    }

    /// Creates a driver for the chosen release, which knows the secrets in the managed states.
    pub async fn driver<'a>(
        &'a self,
        attempt: &'a Attempt,
        project: &'a Project,
    ) -> Result<Driver<'a>> {
        let release = self.release.clone();
        let mut driver =
            Driver::new(attempt, project, &self.checkout, release, CredentialScope::Plan).await?;
        driver.secrets.extend(self.states.secrets());
        Ok(driver)
    }
}

/// The error of a run whose code asks for a switchover, where it may not start one.
pub fn switch_not_allowed(EngineChange { from, to }: &EngineChange) -> JobError {
    let message = format!(
        "This project's state is on {from}, and this code asks for {to}. Only a merge request \
         into the default branch may switch it."
    );
    let fix = format!(
        "Ask for {from} here. If a switchover is under way, bring that in once it is merged."
    );
    Problem::new(message, fix).into()
}
