//! Reports a state's resources to the server, for the search. A failure here fails no run.

use std::time::Duration;

use sluice_plan::{Plan, Snapshot, searchable_resources};
use tokio::task::block_in_place;

use crate::driver::Driver;

/// A backend that does not answer must not keep the run's result back.
const TIME_TO_READ: Duration = Duration::from_secs(30);

/// Reports the resources of the state that `plan` was made from. An empty state is not read, since
/// reading it can make a backend store it.
pub async fn report_planned(driver: &Driver<'_>, plan: &Plan) {
    if !plan.starts_empty() {
        report_current(driver).await;
    }
}

/// Reports the resources of the project's state as it is now.
pub async fn report_current(driver: &Driver<'_>) {
    if driver.has_no_engine() {
        return;
    }
    let state = tokio::time::timeout(TIME_TO_READ, driver.read_own_state()).await;
    match block_in_place(|| Snapshot::parse(state.ok()?.ok()?).ok()) {
        Some(state) => report(driver, &state).await,
        None => tracing::debug!("the state cannot be read for the search"),
    }
}

pub async fn report(driver: &Driver<'_>, state: &Snapshot) {
    let resources = block_in_place(|| searchable_resources(state, driver.secrets.clone()));
    if let Err(error) = driver.attempt.client.write_resources(&resources).await {
        tracing::warn!(?error, "cannot report a state's resources");
    }
}
