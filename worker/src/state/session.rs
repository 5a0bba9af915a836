//! A state session: one engine on one branch's code, working on the real state or on a copy of it.

use sluice_model::discovery::Problem;
use sluice_model::engine::{Generation, Release};
use sluice_model::plan::PlanSummary;
use sluice_model::run::{CredentialScope, ProjectTask};
use sluice_model::switchover::Difference;
use sluice_plan::{Secrets, Snapshot};
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::attempt::step::FinishedStep;
use crate::attempt::transcript::Stdout;
use crate::checkout::{BACKEND_FILE, states};
use crate::driver::Driver;
use crate::driver::init::{Backend, OVERRIDE_FILE};
use crate::driver::secrets::{learn_secret_inputs, learn_secrets_of_failure};
use crate::error::{JobError, Result};
use crate::planning::plan::plan_and_show;
use crate::planning::summary::abridged;
use crate::workflow::plan::prepare_in_place;
use crate::workflow::project_code::ProjectCode;

const PUSHED_FILE: &str = "pushed.tfstate";

pub struct StateSession<'a> {
    pub driver: Driver<'a>,
    pub project_task: &'a ProjectTask,
    /// The backend of the last `init`, or `None` before the first.
    backend: Option<Backend>,
}

impl<'a> StateSession<'a> {
    pub async fn new(
        attempt: &'a Attempt,
        ProjectCode { project_task, checkout }: &'a ProjectCode,
        release: &Release,
        scope: CredentialScope,
    ) -> Result<Self> {
        let mut driver =
            Driver::new(attempt, &project_task.project, checkout, release.clone(), scope).await?;
        let project = &project_task.project;
        let upstream = states::write_upstream_outputs(checkout, &attempt.client, project).await?;
        driver.secrets.extend(upstream.secrets());
        prepare_in_place(&mut driver, project_task).await?;
        Ok(Self { driver, project_task, backend: None })
    }

    pub fn is_managed(&self) -> bool {
        self.driver.checkout.managed_state_path(&self.project_task.project).is_some()
    }

    /// Reads the copy as the engine has left it, encrypted or not.
    pub fn stored_copy(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.driver.checkout.read(&self.driver.copy_path())?)
    }

    fn write_copy(&self, stored: Option<&[u8]>) -> Result<()> {
        Ok(self.driver.checkout.replace(self.driver.copy_path(), stored).map(drop)?)
    }

    async fn init(&mut self, backend: Backend) -> Result<FinishedStep<'a>> {
        let ran = self.driver.init_on(backend, self.backend.replace(backend)).await?;
        if !ran.succeeded() {
            learn_secret_inputs(&mut self.driver, self.project_task, &[]).await;
        }
        Ok(ran)
    }

    /// Points the engine at an empty copy, which cannot reach the backend.
    pub async fn open_copy(&mut self) -> Result<()> {
        self.write_copy(None)?;
        if self.backend == Some(Backend::Copy) {
            return Ok(());
        }
        self.driver.override_backend()?;
        self.init_copy().await
    }

    /// Initialises the copy. Once a state is loaded, this also installs the providers that only the
    /// state names.
    pub async fn init_copy(&mut self) -> Result<()> {
        let ran = self.init(Backend::Copy).await?;
        self.driver.check_init_of_copy(ran)
    }

    /// Points the engine at the real state. `init` sets the backend up before it looks at the state
    /// and its providers, so it may fail on the other engine's state and still allow `read` and
    /// `write`. Such a failure is ignored only if `may_fail`.
    pub async fn open_state(&mut self, may_fail: bool) -> Result<()> {
        if self.is_managed() {
            self.open_copy().await?;
            return self.write_copy(self.driver.attempt.client.read_state().await?.as_deref());
        }
        let checkout = self.driver.checkout;
        // The engine would offer to move any local state into the backend.
        for name in [OVERRIDE_FILE, "terraform.tfstate", "terraform.tfstate.d"] {
            checkout.replace(checkout.in_project(name), None)?;
        }
        checkout.replace(checkout.in_data(BACKEND_FILE), None)?;
        let ran = self.init(Backend::Own).await?;
        let is_in_place = self.driver.initialised_state().ok() == self.project_task.project.state;
        if !(may_fail && is_in_place) {
            self.driver.log_and_check(ran)?;
        }
        if is_in_place {
            return Ok(());
        }
        Err(Problem::new(
            "The merge request and the default branch point this project at different states.",
            "Move the state in one merge request, and switch its engine in another.",
        )
        .into())
    }

    /// Pulls whichever state is open, in clear.
    pub async fn pull(&mut self) -> Result<Snapshot> {
        let pulled = self.driver.pull_state().await?;
        self.parse_state(pulled)
    }

    /// Pulls the open state, or returns `None` if there is none. An engine then prints nothing, or
    /// makes a state up.
    pub async fn pull_if_any(&mut self) -> Result<Option<Snapshot>> {
        let pulled = self.driver.pull_state().await?;
        if pulled.trim_ascii().is_empty() {
            return Ok(None);
        }
        let state = self.parse_state(pulled)?;
        let is_made_up =
            state.lineage().is_empty() || (state.format() == 3 && state.objects() == 0);
        Ok((!is_made_up).then_some(state))
    }

    /// Reads the real state, which must be open. A managed state is returned byte for byte.
    pub async fn read(&mut self) -> Result<Snapshot> {
        let stored = self.stored_copy()?.filter(|_| self.is_managed());
        match stored.map(|stored| self.parse_state(stored)) {
            Some(Ok(snapshot)) => Ok(snapshot),
            _ => self.pull().await,
        }
    }

    /// Parses a state, and adds its secrets to those that the driver masks.
    pub fn parse_state(&mut self, state: Vec<u8>) -> Result<Snapshot> {
        self.driver.secrets.extend(block_in_place(|| Secrets::of_state(&state)));
        block_in_place(|| Snapshot::parse(state)).map_err(|why| {
            let fix = "Check that the state exists and is whole, then plan again.";
            Problem::new(format!("The state cannot be read: {why}."), fix).into()
        })
    }

    /// Parses a state file that the engine has written, decrypting it if the project encrypts its
    /// state.
    pub async fn decrypt(&mut self, file: &[u8]) -> Result<Snapshot> {
        if let Ok(snapshot) = self.parse_state(file.to_vec()) {
            return Ok(snapshot);
        }
        self.open_copy().await?;
        self.write_copy(Some(file))?;
        self.pull().await
    }

    /// Makes `state` the copy. Going through the engine encrypts it, if the project does that.
    pub async fn load(&mut self, state: &Snapshot) -> Result<()> {
        self.open_copy().await?;
        self.push(state).await
    }

    /// Replaces the real state, which must be open. Every engine but Terraform 0.11 refuses if the
    /// backend already holds this serial or a later one.
    pub async fn write(&mut self, state: &Snapshot) -> Result<()> {
        if !self.is_managed() {
            return self.push(state).await;
        }
        self.load(state).await?;
        let stored = self.stored_copy()?.unwrap_or_default();
        if self.driver.attempt.client.write_state(stored.into()).await? {
            return Ok(());
        }
        Err(Problem::new("The state has had another writer since.", "Plan again.").into())
    }

    async fn push(&self, state: &Snapshot) -> Result<()> {
        let checkout = self.driver.checkout;
        let file = checkout.root.join(checkout.replace(PUSHED_FILE.into(), Some(state.bytes()))?);
        let file = file.display().to_string();
        let lock_timeout =
            (self.driver.release.generation() > Generation::V011).then_some("-lock-timeout=30s");
        let args: Vec<_> = ["state", "push", "-no-color"]
            .into_iter()
            .chain(lock_timeout)
            .chain([&*file])
            .collect();
        self.driver.log_and_check(self.driver.run(&args, Stdout::Held).await?)
    }

    /// Refreshes the copy. What `refresh` prints holds outputs, and stays out of the log.
    pub async fn refresh(&mut self) -> Result<()> {
        self.driver.attempt.log.line("sluice: refreshing the copy");
        let var_files = self.driver.var_files();
        let args = ["refresh", "-input=false", "-no-color"];
        let args: Vec<_> = args.into_iter().chain(var_files.iter().map(String::as_str)).collect();
        let mut ran = self.driver.run(&args, Stdout::Captured).await?;
        if !ran.succeeded() {
            learn_secrets_of_failure(&mut self.driver, self.project_task, &[], &mut ran).await?;
        }
        self.driver.log_and_check(ran)
    }

    /// Plans the open state, and returns what would change. `lineage` keeps the digest from being
    /// guessed.
    pub async fn difference(&mut self, lineage: &str) -> Result<Option<Difference>> {
        let plan = plan_and_show(&mut self.driver, self.project_task, &[]).await?;
        let difference = block_in_place(|| plan.difference(&self.driver.secrets.masker(), lineage));
        Ok(difference
            .map(|difference| Difference { summary: abridged(difference.summary), ..difference }))
    }

    /// Plans the open state, and summarises the plan, which stays saved in the checkout.
    pub async fn summary(&mut self, args: &[String]) -> Result<PlanSummary> {
        let plan = plan_and_show(&mut self.driver, self.project_task, args).await?;
        Ok(block_in_place(|| abridged(plan.summary(&self.driver.secrets.masker()))))
    }

    /// Fails unless `state` manages the same objects as `backup`.
    pub fn compare(&self, backup: &Snapshot, state: &Snapshot, when: &str) -> Result<()> {
        let changes =
            block_in_place(|| backup.object_changes(state, &self.driver.secrets.masker()));
        if changes.is_empty() {
            return Ok(());
        }
        Err(JobError::from(Problem::new(
            format!("{when}, the state does not hold the same objects:\n{}", changes.join("\n")),
            "A switchover may not add, move or lose an object. Settle that first with the old \
             engine, in a merge request of its own.",
        )))
    }
}
