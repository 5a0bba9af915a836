//! Gathers the inputs of a plan's review, and has the plan reviewed.

use sluice_model::review::{ProviderVersions, Review, ReviewConfig};
use sluice_model::run::{CredentialScope, ProjectTask};
use sluice_plan::ReviewInputs;
use sluice_toolchain::Selected;
use tokio::task::block_in_place;

use super::plan::SavedPlan;
use super::{cost, first_state, policies, scanners, split_credentials};
use crate::attempt::variables;
use crate::checkout::LOCK_FILE;
use crate::driver::Driver;
use crate::error::Result;

/// Reviews the plan that is saved in the checkout. No policy is run on a plan that changes nothing.
pub async fn review(
    driver: &mut Driver<'_>,
    project_task: &ProjectTask,
    review_config: &ReviewConfig,
    is_on_default_branch: bool,
    SavedPlan { plan, summary, mocked, quick_preview, .. }: &SavedPlan,
) -> Result<Review> {
    let (attempt, changes) = (driver.attempt, &summary.changes);
    let providers = versions(if driver.release.is_legacy() {
        driver.providers().await?
    } else {
        Selected::locked_in(&driver.checkout.lock_file()?.unwrap_or_default())
    });
    let mut providers_before = review_config.providers.clone();
    let was_applied_before = is_on_default_branch && !plan.starts_empty();
    // A new version that changed nothing is merged without an apply, so the lock file counts first.
    if !providers.is_empty() && was_applied_before && providers_before != providers {
        let path = match project_task.project.id.dir.as_str() {
            "." => LOCK_FILE.to_owned(),
            dir => format!("{dir}/{LOCK_FILE}"),
        };
        let committed = attempt.git.text(&project_task.source.base, &path).await;
        providers_before.extend(versions(Selected::locked_in(&committed.unwrap_or_default())));
    }
    let previous = match review_config.previous {
        Some(_) => attempt.client.previous_plan().await?,
        None => None,
    };
    let (root, project) = (&driver.checkout.root, driver.project);
    let for_plan = attempt.project_environment(root, CredentialScope::Plan, Some(project));
    let for_apply = attempt.expected_apply_environment(root, project);
    let inputs = ReviewInputs {
        protection: review_config.protection.clone(),
        previous,
        quick_preview: quick_preview.clone(),
        providers_before,
        providers,
        split_credentials: split_credentials::between(&for_plan, &for_apply),
    };
    let mut review = block_in_place(|| plan.review(&driver.secrets.masker(), inputs));
    if driver.checkout.missing_state.get().is_some() && !changes.is_empty() {
        review.findings.push(first_state::finding());
    }
    review.findings.extend(attempt.assignment.secrets.withheld.as_ref().map(variables::finding));
    review.findings.sort_by_key(|finding| finding.kind);
    for finding in &review.findings {
        attempt.log.line(&format!("sluice: {}:", finding.kind.title()));
        finding.reasons.iter().for_each(|reason| attempt.log.line(&format!("  {reason}")));
    }
    if let Some(all) = &review_config.scanners {
        review.scans = Some(scanners::scan_change(driver, &project_task.source, all).await?);
    }
    // The estimate goes before the policies, whose scripts could swap the plan.
    if let Some(settings) = review_config.cost.as_ref().filter(|_| !changes.is_empty()) {
        review.cost = Some(cost::estimate(driver, settings, summary).await?);
    }
    if review_config.has_policies && !changes.is_empty() {
        review.policies = policies::check(driver, changes.unread == 0).await?;
    }
    Ok(Review { mocked: mocked.clone(), ..review })
}

/// Maps each provider to its version. The registry's host is left out, as it changes with the
/// engine.
fn versions(selected: Vec<Selected>) -> ProviderVersions {
    let name = |address: &str| address.split_once('/').map_or(address, |(_, name)| name).to_owned();
    selected.into_iter().map(|provider| (name(&provider.address), provider.version)).collect()
}
