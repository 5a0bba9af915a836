//! One run: its result, its log, and cancelling it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use sluice_model::cost::CostReport;
use sluice_model::created::Created;
use sluice_model::discovery::Problem;
use sluice_model::forge::Role;
use sluice_model::limits::MB;
use sluice_model::operation::OperationDryRun;
use sluice_model::plan::PlanSummary;
use sluice_model::policy::PolicyResult;
use sluice_model::progress::{self, ResourceProgress};
use sluice_model::review::Finding;
use sluice_model::run::{Failure, Outcome, Output, PlanOutput, RunStatus};
use sluice_model::scanners::ScanReport;
use sluice_model::switchover::SwitchoverDryRun;
use sluice_model::unsaved::{SaveResult, UnsavedState};
use sluice_reconcile::{AdminActionKind, stale_reason};
use sluice_store::api::RunFacts;
use utoipa::ToSchema;
use uuid::Uuid;

use super::plans::{self, PlanFate};
use super::{Done, admin_action};
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

/// A log is read this much at a time, so that a large one is never in memory.
pub const LOG_CHUNK_BYTES: u64 = MB as u64;

#[derive(Debug, Serialize, ToSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    pub facts: RunFacts,
    /// The plan's `changes`, `resources` with a masked `diff` each, `outputs` and `drift`. An apply
    /// shows the plan that it carries out.
    #[schema(value_type = Option<Object>)]
    pub plan: Option<PlanSummary>,
    /// A switchover's dry run: `route`, `objects`, `providers`, and the `old` and `new` engine's
    /// differences.
    #[schema(value_type = Option<Object>)]
    pub rehearsal: Option<SwitchoverDryRun>,
    /// Why the run failed: `problems`, each with a `message` and a `fix`, and the engine's `output`.
    #[schema(value_type = Option<Object>)]
    pub failure: Option<Failure>,
    /// The findings, the most dangerous first. Each has a `kind`, `reasons`, a `fix` and perhaps
    /// code to `paste`.
    #[schema(value_type = Vec<Object>)]
    pub findings: Vec<Finding>,
    /// Each policy result has a `set`, its `failures` and `warnings`, and an `error` if it did not run.
    #[schema(value_type = Vec<Object>)]
    pub policies: Vec<PolicyResult>,
    /// Each scan has a `scanner`, the severity that would `block`, its new `results` (`severity`,
    /// `file`, `line`, `rule`, `message`), a count of `more_results`, and an `error` if it failed.
    #[schema(value_type = Vec<Object>)]
    pub scans: Vec<ScanReport>,
    /// The estimate: `monthly_cents` in `currency`, the `monthly_limit`, the number of `unpriced`
    /// resources, and an `error` if it failed.
    #[schema(value_type = Option<Object>)]
    pub cost: Option<CostReport>,
    /// A state operation's dry run: the `operation`, its `effects`, `blockers`, `notes` and `files`,
    /// and the plan `afterwards`.
    #[schema(value_type = Option<Object>)]
    pub dry_run: Option<OperationDryRun>,
    /// What has become of the run's plan.
    pub plan_fate: Option<PlanFate>,
    /// Why the run has ended without doing anything, if its plan or its code was out of date.
    pub stale_because: Option<&'static str>,
    /// For an apply that has begun, each resource's `address`, `action`, `status`, `id`, `started_at`
    /// and `finished_at`. The list is empty if the engine has reported on none.
    #[schema(value_type = Vec<Object>)]
    pub progress: Vec<ResourceProgress>,
}

pub async fn find(app: &App, viewer: &Viewer, run: Uuid, role: Role) -> HttpResult<RunFacts> {
    let facts = app.store.run(run).await?.ok_or_else(HttpError::not_found)?;
    viewer.need(role, facts.item.mr.repo_id)?;
    Ok(facts)
}

pub async fn detail(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<RunDetail> {
    let facts = find(app, viewer, run, Role::Reader).await?;
    let outcome = app.store.outcome(run).await?;
    let failure = match &outcome {
        Some(Outcome::Refused(why)) => Some(
            Problem::new(
                format!("The run did not start: {why}"),
                "Once that is fixed, comment again.",
            )
            .into(),
        ),
        Some(Outcome::Finished(Output::SaveState(SaveResult::Conflict { .. }))) => Some(
            Problem::new(
                "Someone else has written the state since.",
                "Sluice's comment says what to do.",
            )
            .into(),
        ),
        outcome => outcome.as_ref().and_then(Outcome::failure).cloned(),
    };
    let stale_because = match outcome {
        Some(Outcome::Stale(reason)) => Some(stale_reason(reason)),
        _ => None,
    };
    let planned = match facts.plan_run {
        Some(plan) => app.store.outcome(plan).await?,
        None => outcome,
    };
    let bare = RunDetail {
        plan_fate: plans::fate(app, &facts.item).await?,
        stale_because,
        progress: progress(app, &facts, planned.as_ref()).await?,
        facts,
        failure,
        plan: None,
        rehearsal: None,
        findings: Vec::new(),
        policies: Vec::new(),
        scans: Vec::new(),
        cost: None,
        dry_run: None,
    };
    let Some(Outcome::Finished(planned)) = planned.map(Outcome::narrow) else { return Ok(bare) };
    Ok(match planned {
        PlanOutput::Plan(planned) => RunDetail {
            plan: Some(planned.summary),
            findings: planned.review.findings,
            policies: planned.review.policies,
            scans: planned.review.scans.unwrap_or_default(),
            cost: planned.review.cost,
            ..bare
        },
        PlanOutput::SwitchoverDryRun(dry_run) => RunDetail { rehearsal: Some(*dry_run), ..bare },
        PlanOutput::OperationDryRun(dry_run) => {
            RunDetail { policies: dry_run.policies.clone(), dry_run: Some(*dry_run), ..bare }
        }
        PlanOutput::OtherState(_) => bare,
    })
}

/// `planned` is the outcome of the run that has made the apply's plan.
async fn progress(
    app: &App,
    facts: &RunFacts,
    planned: Option<&Outcome>,
) -> HttpResult<Vec<ResourceProgress>> {
    let run = &facts.item;
    let Some(planned) = planned.and_then(Outcome::planned).filter(|_| facts.begun_at.is_some())
    else {
        return Ok(Vec::new());
    };
    let notes = app.store.progress(run.id).await?;
    // A workflow may hide the engine's lines, and then no resource is known not to have started.
    if notes.is_empty() && run.status != RunStatus::Succeeded {
        return Ok(Vec::new());
    }
    Ok(progress::of_plan(&planned.summary.resources, &notes, run.status))
}

pub async fn cancel(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<Done> {
    let facts = find(app, viewer, run, Role::Writer).await?;
    // Only the default branch's runs belong to no record.
    if !facts.item.has_ended() && app.store.record(facts.item.mr.mr_id).await?.is_none() {
        app.store.cancel_run(facts.item.mr.mr_id, run, &viewer.name).await?;
        viewer
            .audit(app, "cancel", Some(facts.item.mr.repo_id), "a check of the default branch")
            .await?;
        return Ok(Done { message: "stopped this check.".to_owned() });
    }
    admin_action(app, viewer, facts.item.mr.mr_id, AdminActionKind::Cancel { run }, None).await
}

/// Streams the log as it is now, from the byte `from`. A slow reader holds one chunk in memory, and
/// no database connection.
pub fn log(app: Arc<App>, facts: &RunFacts, from: u64) -> Response {
    let run = facts.item.id;
    let attempt = facts.attempt;
    let end = facts.log_bytes.cast_unsigned();
    let chunks = futures::stream::try_unfold((app, from), move |(app, start)| async move {
        let next = end.min(start.saturating_add(LOG_CHUNK_BYTES));
        if start >= end {
            return Ok(None);
        }
        app.store.read_log(run, attempt, start..next).await.map(|text| Some((text, (app, next))))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (header::CONTENT_LENGTH, end.saturating_sub(from).to_string()),
        (header::HeaderName::from_static("sluice-attempt"), attempt.to_string()),
        (header::HeaderName::from_static("sluice-status"), facts.item.status.to_string()),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

pub async fn unredacted(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<String> {
    let facts = find(app, viewer, run, Role::Admin).await?;
    let text = app.store.unredacted(run).await?.ok_or_else(|| {
        HttpError::missing("nothing is redacted in this run's log, or the log has been deleted")
    })?;
    let detail = format!("`{}`", facts.item.project.unwrap_or_default());
    viewer.audit(app, "read unredacted output", Some(facts.item.mr.repo_id), &detail).await?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

pub async fn backup(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<Vec<u8>> {
    let facts = find(app, viewer, run, Role::Admin).await?;
    let content = app.store.backup(run).await?;
    let content = content.ok_or_else(|| HttpError::missing("this run has made no backup"))?;
    let detail = format!("`{}`", facts.item.project.unwrap_or_default());
    viewer.audit(app, "read backup", Some(facts.item.mr.repo_id), &detail).await?;
    Ok(content)
}

pub async fn unsaved_state(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<Vec<u8>> {
    let facts = find(app, viewer, run, Role::Admin).await?;
    let document = app.store.unsaved_state(run).await?;
    let document =
        document.ok_or_else(|| HttpError::missing("this run has left no unsaved state"))?;
    let state: UnsavedState =
        serde_json::from_slice(&document).map_err(sluice_store::Error::from)?;
    let detail = format!("`{}`", facts.item.project.unwrap_or_default());
    viewer.audit(app, "read unsaved state", Some(facts.item.mr.repo_id), &detail).await?;
    Ok(state.file.into_bytes())
}

/// Only admins may see this list, since an id can hold a secret that the apply has made.
pub async fn created(app: &App, viewer: &Viewer, run: Uuid) -> HttpResult<Vec<Created>> {
    let facts = find(app, viewer, run, Role::Admin).await?;
    let detail = format!("`{}`", facts.item.project.unwrap_or_default());
    viewer.audit(app, "read created ids", Some(facts.item.mr.repo_id), &detail).await?;
    Ok(Created::latest(app.store.progress(run).await?))
}
