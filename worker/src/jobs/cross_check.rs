//! Plans with OpenTofu what the embedded engine has planned, and compares the two plans.
//!
//! OpenTofu plans on a copy of the state as the embedded engine has refreshed it. So the cloud is not
//! asked for each resource a second time.

use std::collections::HashSet;
use std::fs::File;

use sluice_model::engine::Release;
use sluice_model::project::DEFAULT_WORKSPACE;
use sluice_model::run::{CredentialScope, CrossCheckTask, CrossChecked, Disagreement, StaleReason};
use sluice_plan::{Plan, Secrets};
use tokio::task::block_in_place;

use crate::attempt::Attempt;
use crate::checkout::archive::{self, Manifest};
use crate::checkout::{Checkout, PLAN_FILE, states};
use crate::driver::Driver;
use crate::driver::init::Backend;
use crate::error::{JobError, Result};
use crate::planning::first_state::forget_backend;
use crate::planning::init::{check_state, initialise};
use crate::planning::plan::plan_and_show;
use crate::workflow::project_code;

/// How many disagreements are reported. The log has them all.
const LISTED: usize = 25;

struct CrossCheck<'a> {
    attempt: &'a Attempt,
    task: &'a CrossCheckTask,
    archive: File,
    /// Every secret that any of the plans has shown.
    secrets: Secrets,
}

/// The embedded engine's saved plan.
struct Ours {
    plan: Plan,
    manifest: Manifest,
    /// The state file after the plan's refresh. `None` if OpenTofu has to refresh by itself.
    refreshed: Option<Vec<u8>>,
}

pub async fn run(attempt: &Attempt, task: &CrossCheckTask) -> Result<CrossChecked> {
    let archive = tempfile::tempfile_in(attempt.dir.path())?;
    archive::download(&attempt.client, &archive).await?;
    let mut check = CrossCheck { attempt, task, archive, secrets: Secrets::default() };
    let ours = Box::pin(check.open_saved_plan()).await?;
    let (theirs, release) = Box::pin(check.plan_with_opentofu(&ours)).await?;
    let compare = |again: Option<&Plan>, secrets: &Secrets| {
        block_in_place(|| ours.plan.disagreements(&theirs, again, &secrets.masker()))
    };
    let mut disagreements = compare(None, &check.secrets);
    if !disagreements.is_empty() {
        attempt.log.line(
            "sluice: the plans differ, so the embedded engine plans again, to show what differs \
             between any two plans",
        );
        let again = unless_failed(Box::pin(check.plan_again(&ours)).await)?;
        let lasting = compare(again.as_ref(), &check.secrets);
        let addresses = HashSet::<_>::from_iter(lasting.iter().map(|it| &it.address));
        for passing in disagreements.iter().filter(|it| !addresses.contains(&it.address)) {
            attempt
                .log
                .line(&format!("sluice: differs between any two plans: {}", in_log(passing)));
        }
        disagreements = lasting;
    }
    for disagreement in &disagreements {
        attempt.log.line(&format!("sluice: {}", in_log(disagreement)));
    }
    let total = disagreements.len();
    disagreements.truncate(LISTED);
    Ok(CrossChecked { release, disagreements, total })
}

fn in_log(Disagreement { address, embedded, opentofu, attributes }: &Disagreement) -> String {
    if attributes.is_empty() {
        format!("{address}: the embedded engine plans {embedded}, and OpenTofu {opentofu}")
    } else {
        format!("{address}: both plan {embedded}, but differ in {}", attributes.join(", "))
    }
}

/// For a step that the check can do without.
fn unless_failed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(JobError::Failed(_)) => Ok(None),
        result => result.map(Some),
    }
}

impl<'a> CrossCheck<'a> {
    /// Each checkout replaces the last at the same path, since a plan can hold absolute paths.
    async fn check_out(&self) -> Result<Checkout> {
        project_code::check_out(self.attempt, &self.task.project_task).await
    }

    /// Writes the managed states into `checkout`, and checks that the plan was made on this one.
    async fn driver<'c>(
        &self,
        checkout: &'c Checkout,
        manifest: &Manifest,
        release: Release,
    ) -> Result<Driver<'c>>
    where
        'a: 'c,
    {
        let project = &self.task.project_task.project;
        let states = states::write_all(checkout, &self.attempt.client, project).await?;
        if manifest.state_digest != states.own_digest() {
            return Err(JobError::Stale(StaleReason::StateChanged));
        }
        let mut driver =
            Driver::new(self.attempt, project, checkout, release, CredentialScope::Plan).await?;
        driver.secrets.extend(manifest.secrets.clone());
        driver.secrets.extend(self.secrets.clone());
        driver.secrets.extend(states.secrets());
        Ok(driver)
    }

    async fn open_saved_plan(&self) -> Result<Ours> {
        let checkout = self.check_out().await?;
        let manifest = block_in_place(|| archive::unpack(&self.archive, &checkout))?;
        self.attempt.check_secret_inputs(manifest.secret_inputs.as_ref())?;
        let driver = self.driver(&checkout, &manifest, Release::EMBEDDED).await?;
        let plan = driver.show_plan(PLAN_FILE).await?;
        let sets_refresh =
            self.task.args.iter().any(|arg| arg.trim_start_matches('-').starts_with("refresh"));
        let mut refreshed = None;
        if !sets_refresh && !plan.starts_empty() {
            driver.link_providers().await?;
            refreshed = unless_failed(driver.refreshed_state().await)?;
        }
        Ok(Ours { plan, manifest, refreshed })
    }

    async fn plan_with_opentofu(&mut self, ours: &Ours) -> Result<(Plan, Release)> {
        let (project_task, checkout) = (&self.task.project_task, self.check_out().await?);
        let release =
            self.attempt.worker.toolchain.counterpart(&project_task.project.engine).await?;
        let mut driver = self.driver(&checkout, &ours.manifest, release).await?;
        let plan = match &ours.refreshed {
            Some(refreshed) => self.plan_on_copy_or_refresh(&mut driver, refreshed).await?,
            None => {
                initialise(&mut driver, project_task).await?.or_fail()?;
                self.plan_with_refresh(&mut driver).await?
            }
        };
        self.secrets = driver.secrets;
        Ok((plan, driver.release))
    }

    async fn plan_on_copy_or_refresh(
        &self,
        driver: &mut Driver<'_>,
        refreshed: &[u8],
    ) -> Result<Plan> {
        let project_task = &self.task.project_task;
        let copy = unless_failed(use_copy(driver, refreshed, None).await)?.map(|()| Backend::Copy);
        if copy.is_some()
            && let Some(plan) = unless_failed(self.plan_on_copy(driver).await)?
        {
            return Ok(plan);
        }
        let line = "sluice: OpenTofu cannot plan on the refreshed copy, so it refreshes by itself";
        self.attempt.log.line(line);
        forget_backend(driver)?;
        states::write_all(driver.checkout, &self.attempt.client, &project_task.project).await?;
        driver.log_and_check(driver.init_on(Backend::Own, copy).await?)?;
        check_state(driver, project_task)?.or_fail()?;
        self.plan_with_refresh(driver).await
    }

    async fn plan_with_refresh(&self, driver: &mut Driver<'_>) -> Result<Plan> {
        self.attempt.client.revoke_module_token().await?;
        plan_and_show(driver, &self.task.project_task, &self.task.args).await
    }

    async fn plan_on_copy(&self, driver: &mut Driver<'_>) -> Result<Plan> {
        self.attempt.client.revoke_module_token().await?;
        let args = [&self.task.args[..], &["-refresh=false".to_owned()]].concat();
        plan_and_show(driver, &self.task.project_task, &args).await
    }

    async fn plan_again(&mut self, ours: &Ours) -> Result<Plan> {
        let checkout = self.check_out().await?;
        block_in_place(|| archive::unpack(&self.archive, &checkout))?;
        let mut driver = self.driver(&checkout, &ours.manifest, Release::EMBEDDED).await?;
        let plan = match &ours.refreshed {
            Some(refreshed) => {
                use_copy(&driver, refreshed, Some(Backend::Own)).await?;
                self.plan_on_copy(&mut driver).await?
            }
            None => {
                driver.link_providers().await?;
                self.plan_with_refresh(&mut driver).await?
            }
        };
        self.secrets = driver.secrets;
        Ok(plan)
    }
}

/// Points the engine at a local copy of `state`. `before` is the backend of an earlier `init`.
async fn use_copy(driver: &Driver<'_>, state: &[u8], mut before: Option<Backend>) -> Result<()> {
    let checkout = driver.checkout;
    driver.override_backend()?;
    // The first `init` would offer to migrate a named workspace's state, if there were one. The
    // default workspace is spared the time of a second `init`.
    if driver.workspace() != DEFAULT_WORKSPACE {
        checkout.replace(checkout.in_project("terraform.tfstate.d"), None)?;
        driver.check_init_of_copy(driver.init_on(Backend::Copy, before).await?)?;
        before = Some(Backend::Copy);
    }
    checkout.replace(driver.copy_path(), Some(state))?;
    driver.check_init_of_copy(driver.init_on(Backend::Copy, before).await?)
}
