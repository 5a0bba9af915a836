//! What has become of a plan, and how it differs from another.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sluice_model::forge::Role;
use sluice_model::plan::ResourceChange;
use sluice_model::run::{Outcome, Planned, RunKind, RunStatus};
use sluice_store::api::{RelatedRuns, RunItem};
use utoipa::ToSchema;
use uuid::Uuid;

use super::runs::find;
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanStatus {
    /// The merge request shows this plan now.
    Current,
    /// An apply has begun to carry it out.
    Used,
    Replaced,
    Discarded,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PlanFate {
    pub status: PlanStatus,
    /// The apply that has used the plan, or the plan that has replaced it.
    pub by: Option<Uuid>,
    /// The project's plan before this one, in the same merge request.
    pub previous_plan: Option<Uuid>,
}

/// `None` unless `run` has made a plan or a preview.
pub(super) async fn fate(app: &App, run: &RunItem) -> HttpResult<Option<PlanFate>> {
    if !matches!(run.kind, RunKind::Plan | RunKind::Preview) || run.status != RunStatus::Succeeded {
        return Ok(None);
    }
    let Some(record) = app.store.record(run.mr.mr_id).await? else { return Ok(None) };
    let RelatedRuns { previous_plan, later_plan, apply } = app.store.runs_related_to(run).await?;
    let (status, by) = match (apply, later_plan) {
        (Some(_), _) => (PlanStatus::Used, apply),
        _ if record.is_current_plan(run.id) => (PlanStatus::Current, None),
        (None, Some(_)) => (PlanStatus::Replaced, later_plan),
        (None, None) => (PlanStatus::Discarded, None),
    };
    Ok(Some(PlanFate { status, by, previous_plan }))
}

pub struct Comparison {
    /// The earlier run, and the later one.
    pub runs: [RunItem; 2],
    /// Each resource that the plans treat differently, as each of them has it.
    pub resources: Vec<[Option<ResourceChange>; 2]>,
    /// How many changes the plans have in common.
    pub same: usize,
    /// The plans' changes to outputs, if those differ.
    pub outputs: Option<[String; 2]>,
}

/// Compares the plan of `run` with that of `other`, or else with the project's plan before it.
pub async fn compare(
    app: &App,
    viewer: &Viewer,
    run: Uuid,
    other: Option<Uuid>,
) -> HttpResult<Comparison> {
    let run = find(app, viewer, run, Role::Reader).await?.item;
    let previous = async || app.store.runs_related_to(&run).await.map(|it| it.previous_plan);
    let other = if other.is_some() { other } else { previous().await? };
    let other = other.ok_or_else(|| HttpError::missing("this project has no earlier plan here"))?;
    let mut runs = [find(app, viewer, other, Role::Reader).await?.item, run];
    runs.sort_by_key(|run| run.id);
    let outcomes = app.store.outcomes(&runs.each_ref().map(|run| run.id)).await?;
    let [Some(before), Some(after)] =
        runs.each_ref().map(|run| outcomes.get(&run.id).and_then(Outcome::planned))
    else {
        return Err(HttpError::missing(
            "one of these runs has made no plan, or that has been deleted",
        ));
    };
    let (resources, same) = differences([before, after]);
    let outputs = [before, after].map(|plan| plan.summary.outputs.clone());
    Ok(Comparison { runs, resources, same, outputs: (outputs[0] != outputs[1]).then_some(outputs) })
}

/// The changes that differ, with the most dangerous first, and the number of those that do not.
fn differences(plans: [&Planned; 2]) -> (Vec<[Option<ResourceChange>; 2]>, usize) {
    let changes = plans.map(|plan| {
        BTreeMap::from_iter(plan.summary.resources.iter().map(|change| (&change.address, change)))
    });
    let addresses: BTreeSet<_> = changes.iter().flat_map(BTreeMap::keys).collect();
    let mut differing = Vec::new();
    for address in &addresses {
        let pair = changes.each_ref().map(|changes| changes.get(*address).copied());
        // A fingerprint also covers the values that a diff masks or leaves out.
        let [before, after] = plans.map(|plan| plan.review.fingerprints.get(**address));
        if before != after || pair[0].is_some() != pair[1].is_some() {
            differing.push(pair.map(|change| change.cloned()));
        }
    }
    differing.sort_by_key(|[before, after]| {
        (after.is_none(), after.as_ref().or(before.as_ref()).map(|it| it.action))
    });
    let same = addresses.len() - differing.len();
    (differing, same)
}
