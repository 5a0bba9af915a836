//! The first state of a project whose plans may only read.
//!
//! Where there is no state, the `gcs`, `azurerm` and `kubernetes` backends store an empty one when
//! opened, and so does `s3` for a named workspace. If a plan may not do that, it is made on an empty
//! local state instead. Such a plan cannot be applied to the backend, so its apply only creates the
//! empty state, and the project is planned again.

use sluice_model::discovery::Problem;
use sluice_model::engine::Engine;
use sluice_model::review::{Finding, FindingKind};

use crate::attempt::transcript::Stdout;
use crate::checkout::BACKEND_FILE;
use crate::driver::Driver;
use crate::driver::init::{Backend, OVERRIDE_FILE};
use crate::error::Result;

/// Whether this run may not create the workspace that its backend lacks. The embedded engine
/// creates none before an apply.
pub async fn is_refused(driver: &Driver<'_>) -> Result<bool> {
    let may_be_refused = driver.release.engine != Engine::Embedded
        && ["azurerm", "gcs", "kubernetes", "s3"]
            .map(Some)
            .contains(&driver.backend_record()?["type"].as_str());
    Ok(may_be_refused
        && driver.run(&["state", "pull"], Stdout::Captured).await?.could_not_create_state())
}

/// Initialises the checkout on an empty local state, in place of the one that `init` has set up.
pub async fn use_empty_state(driver: &Driver<'_>) -> Result<()> {
    let (checkout, state) = (driver.checkout, driver.initialised_state()?);
    driver.attempt.log.line(
        "sluice: there is no state yet, and a plan may not create one, so it gets an empty local one",
    );
    forget_backend(driver)?;
    driver.override_backend()?;
    driver.check_init_of_copy(driver.init_on(Backend::Copy, None).await?)?;
    _ = checkout.missing_state.set(state);
    Ok(())
}

/// Has the engine store an empty state in the backend, as it does by itself where there is none.
pub async fn create(driver: &Driver<'_>) -> Result<()> {
    forget_backend(driver)?;
    driver.log_and_check_change(driver.init_on(Backend::Own, Some(Backend::Copy)).await?)?;
    if Some(driver.initialised_state()?) != driver.project.state {
        return Err(Problem::new("The backend now points at another state.", "Plan again.").into());
    }
    // `init` may have left a new workspace out.
    driver.pull_state().await?;
    driver.attempt.log.line("sluice: the empty state is created, and nothing else was applied");
    Ok(())
}

/// Removes all that would make `init` offer to move a state from one backend to the next.
pub fn forget_backend(Driver { checkout, .. }: &Driver<'_>) -> Result<()> {
    for name in [OVERRIDE_FILE, "terraform.tfstate", "terraform.tfstate.d"] {
        checkout.replace(checkout.in_project(name), None)?;
    }
    Ok(checkout.replace(checkout.in_data(BACKEND_FILE), None).map(drop)?)
}

pub fn finding() -> Finding {
    Finding {
        kind: FindingKind::FirstState,
        reasons: vec!["Its backend has no state yet, and a plan may not create one.".to_owned()],
        more_reasons: 0,
        fix: "Apply it twice. The first `apply` stores an empty state, and Sluice then plans \
            again. The second applies that plan. Each further new project can take one more `apply`."
            .to_owned(),
        paste: None,
    }
}
