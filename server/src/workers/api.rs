//! What a worker calls for the run that it has claimed, with that attempt's own token.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use sluice_model::limits::{ARCHIVE_BYTES, LOG_BYTES, MB, STATE_BYTES, WORKSPACES};
use sluice_model::review::{Fingerprints, ReviewConfig};
use sluice_model::run::{HeartbeatReply, LEASE, Outcome, PLAN_PIECE_BYTES, Task};
use sluice_model::state::{StateKey, outputs_only};
use sluice_model::switchover::{Intent, Switchover, SwitchoverStep};
use sluice_model::workspaces::WorkspaceListing;
use sluice_store::{Attempt, StateWrite};
use tracing::Instrument;
use uuid::Uuid;

use super::{discoveries, permission, policies, quick_previews};
use crate::Routes;
use crate::access::tokens::{Worker, check_live, run_has_ended};
use crate::app::App;
use crate::http::body::{read_body, read_state_file};
use crate::http::error::{HttpError, HttpResult};

const OUTCOME_BYTES: usize = 64 * MB;

type Server = State<Arc<App>>;

pub fn routes() -> Routes {
    let run = |path: &str| format!("/worker/v1/runs/{{run}}/{path}");
    Routes::default()
        .post(&run("heartbeat"), heartbeat)
        .put(&run("log/{start}"), append_log)
        .put(&run("unredacted"), write_unredacted)
        .delete(&run("module-token"), revoke_module_token)
        .get(&run("plan/{piece}"), read_plan)
        .put(&run("plan/{piece}"), write_plan)
        .put(&run("quick-preview"), quick_previews::write_preview)
        .put(&run("refreshed"), quick_previews::write_refreshed)
        .get(&run("plan-memory"), quick_previews::read_memory)
        .put(&run("plan-memory"), quick_previews::write_memory)
        .get(&run("working-tree"), read_working_tree)
        .get(&run("state"), read_state)
        .put(&run("state"), write_state)
        .get(&run("reads/{state}"), read_remote_outputs)
        .get(&run("policies"), policies::policies)
        .get(&run("policy-context"), policies::context)
        .get(&run("previous-plan"), previous_plan)
        .get(&run("backup"), read_backup)
        .put(&run("backup"), write_backup)
        .get(&run("unsaved-state"), read_unsaved_state)
        .put(&run("unsaved-state"), write_unsaved_state)
        .put(&run("progress/{start}"), append_progress)
        .put(&run("resources"), write_resources)
        .put(&run("workspaces"), write_workspace_listing)
        .get(&run("intents"), intents)
        .put(&run("intents"), add_intent)
        .put(&run("step"), set_step)
        .post(&run("begin"), begin)
        .put(&run("outcome"), report)
}

pub(super) fn not_for_this_run() -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, "this kind of run may not do that")
}

pub(super) fn content_or_nothing(content: Option<Vec<u8>>) -> Response {
    content.map_or(StatusCode::NO_CONTENT.into_response(), IntoResponse::into_response)
}

async fn heartbeat(
    State(app): Server,
    Worker(attempt): Worker,
) -> HttpResult<Json<HeartbeatReply>> {
    Ok(Json(HeartbeatReply { stop: app.store.heartbeat(&attempt, LEASE).await? }))
}

async fn append_log(
    State(app): Server,
    Worker(attempt): Worker,
    Path((_, start)): Path<(Uuid, u64)>,
    text: bytes::Bytes,
) -> HttpResult<Json<u64>> {
    Ok(Json(app.store.append_log(&attempt, start, &text).await?))
}

async fn write_unredacted(
    State(app): Server,
    Worker(attempt): Worker,
    text: bytes::Bytes,
) -> HttpResult<()> {
    Ok(app.store.store_unredacted(&attempt, text.into()).await?)
}

async fn revoke_module_token(State(app): Server, Worker(attempt): Worker) -> HttpResult<()> {
    Ok(app.store.revoke_module_token(&attempt).await?)
}

async fn write_plan(
    State(app): Server,
    Worker(attempt): Worker,
    Path((_, piece)): Path<(Uuid, u16)>,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<()> {
    if !matches!(&attempt.task, Task::Plan(task) if !task.kind.is_preview())
        || usize::from(piece) >= ARCHIVE_BYTES / PLAN_PIECE_BYTES
    {
        return Err(not_for_this_run());
    }
    let bytes = read_body("a piece of a plan", PLAN_PIECE_BYTES, &headers, body).await?;
    let stored = app.store.store_plan_piece(&attempt, piece.into(), bytes.into()).await?;
    if stored { Ok(()) } else { Err(run_has_ended()) }
}

async fn read_plan(
    State(app): Server,
    Worker(attempt): Worker,
    Path((_, piece)): Path<(Uuid, u16)>,
) -> HttpResult<Response> {
    check_live(&attempt)?;
    let plan = attempt.task.saved_plan().ok_or_else(not_for_this_run)?;
    Ok(content_or_nothing(app.store.plan_piece(plan, piece.into()).await?))
}

async fn read_working_tree(State(app): Server, Worker(attempt): Worker) -> HttpResult<Response> {
    check_live(&attempt)?;
    Ok(content_or_nothing(app.store.working_tree(&attempt).await?))
}

fn managed_state(attempt: &Attempt) -> HttpResult<&StateKey> {
    check_live(attempt)?;
    let state = attempt.task.project().and_then(|project_task| project_task.project.state.as_ref());
    state.filter(|state| state.is_managed()).ok_or_else(not_for_this_run)
}

async fn read_state(State(app): Server, Worker(attempt): Worker) -> HttpResult<Response> {
    Ok(content_or_nothing(app.store.read_state(managed_state(&attempt)?, None).await?))
}

/// Only an apply that has begun may write: a plan's token is read-only.
async fn write_state(
    State(app): Server,
    Worker(attempt): Worker,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<Json<bool>> {
    managed_state(&attempt)?;
    if !attempt.task.writes_state() {
        return Err(not_for_this_run());
    }
    let (header, bytes) = read_state_file(&headers, body).await?;
    match app.store.write_state(&attempt, &header, bytes).await? {
        StateWrite::Current => Ok(Json(true)),
        StateWrite::NotCurrent => Ok(Json(false)),
        StateWrite::Refused => Err(run_has_ended()),
    }
}

async fn read_remote_outputs(
    State(app): Server,
    Worker(attempt): Worker,
    Path((_, state)): Path<(Uuid, Uuid)>,
) -> HttpResult<Response> {
    check_live(&attempt)?;
    let projects = attempt
        .task
        .project()
        .map(|project_task| &project_task.project)
        .into_iter()
        .chain(attempt.task.on_default_branch());
    let mut reads = projects.flat_map(|project| &project.reads);
    let read = reads.find(|read| read.state.id() == state).ok_or_else(not_for_this_run)?;
    let state = app.store.read_state(&read.state, None).await?;
    let outputs = tokio::task::block_in_place(|| state.as_deref().map(outputs_only).transpose());
    Ok(content_or_nothing(
        outputs.map_err(|why| HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, why))?,
    ))
}

fn review_config_of(attempt: &Attempt) -> HttpResult<&ReviewConfig> {
    check_live(attempt)?;
    if let Task::Plan(task) = &attempt.task {
        Ok(&task.review_config)
    } else {
        Err(not_for_this_run())
    }
}

async fn previous_plan(
    State(app): Server,
    Worker(attempt): Worker,
) -> HttpResult<Json<Option<Fingerprints>>> {
    let previous = review_config_of(&attempt)?.previous.ok_or_else(not_for_this_run)?;
    let outcome = app.store.outcome(previous).await?;
    let planned = outcome.as_ref().and_then(Outcome::planned);
    Ok(Json(planned.map(|planned| planned.review.fingerprints.clone())))
}

fn backup_of(attempt: &Attempt) -> HttpResult<Uuid> {
    check_live(attempt)?;
    attempt.task.backup(attempt.run).ok_or_else(not_for_this_run)
}

fn switchover_of(attempt: &Attempt) -> HttpResult<&Switchover> {
    check_live(attempt)?;
    attempt.task.switchover().ok_or_else(not_for_this_run)
}

async fn read_backup(State(app): Server, Worker(attempt): Worker) -> HttpResult<Response> {
    match app.store.backup(backup_of(&attempt)?).await {
        // The answer is 410, since asking again would not help.
        Err(error @ sluice_store::Error::Sealed) => Err(HttpError::new(StatusCode::GONE, error)),
        backup => Ok(content_or_nothing(backup?)),
    }
}

async fn write_backup(
    State(app): Server,
    Worker(attempt): Worker,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<()> {
    if backup_of(&attempt)? != attempt.run {
        return Err(not_for_this_run());
    }
    let bytes = read_body("a state", STATE_BYTES, &headers, body).await?;
    let stored = app.store.store_backup(&attempt, bytes).await?;
    if stored { Ok(()) } else { Err(run_has_ended()) }
}

async fn read_unsaved_state(State(app): Server, Worker(attempt): Worker) -> HttpResult<Vec<u8>> {
    check_live(&attempt)?;
    let Task::SaveState(task) = &attempt.task else { return Err(not_for_this_run()) };
    let gone =
        || HttpError::new(StatusCode::GONE, "the unsaved state is gone, or cannot be decrypted");
    match app.store.unsaved_state(task.apply).await {
        Err(sluice_store::Error::Sealed) => Err(gone()),
        state => state?.ok_or_else(gone),
    }
}

async fn write_unsaved_state(
    State(app): Server,
    Worker(attempt): Worker,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<()> {
    if !matches!(attempt.task, Task::Apply(_)) {
        return Err(not_for_this_run());
    }
    // The file is a string in JSON, whose escapes make it longer.
    let document = read_body("a state", 2 * STATE_BYTES, &headers, body).await?;
    let stored = app.store.keep_unsaved_state(&attempt, document).await?;
    if stored { Ok(()) } else { Err(run_has_ended()) }
}

async fn append_progress(
    State(app): Server,
    Worker(attempt): Worker,
    Path((_, start)): Path<(Uuid, u32)>,
    notes: bytes::Bytes,
) -> HttpResult<()> {
    if !matches!(attempt.task, Task::Apply(_)) || start as usize > LOG_BYTES {
        return Err(not_for_this_run());
    }
    Ok(app.store.append_progress(&attempt, start, notes.into()).await?)
}

async fn write_resources(
    State(app): Server,
    Worker(attempt): Worker,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<()> {
    check_live(&attempt)?;
    let project_task = attempt.task.project().filter(|_| attempt.task.reports_resources());
    let project_task = project_task.ok_or_else(not_for_this_run)?;
    let bytes = read_body("a list of resources", OUTCOME_BYTES, &headers, body).await?;
    let resources = serde_json::from_slice(&bytes).map_err(HttpError::invalid)?;
    Ok(app.store.store_resources(&attempt, project_task, resources).await?)
}

async fn write_workspace_listing(
    State(app): Server,
    Worker(attempt): Worker,
    Json(listing): Json<WorkspaceListing>,
) -> HttpResult<()> {
    check_live(&attempt)?;
    let workspaces = attempt
        .task
        .project()
        .and_then(|project_task| project_task.project.layout.workspaces.as_ref());
    let workspaces = workspaces
        .filter(|_| listing.named.len() + listing.empty.len() <= WORKSPACES)
        .ok_or_else(not_for_this_run)?;
    Ok(app.store.store_workspace_listing(&attempt, &workspaces.backend, &listing).await?)
}

async fn intents(State(app): Server, Worker(attempt): Worker) -> HttpResult<Json<Vec<Intent>>> {
    Ok(Json(app.store.intents(switchover_of(&attempt)?).await?))
}

async fn add_intent(
    State(app): Server,
    Worker(attempt): Worker,
    Json(intent): Json<Intent>,
) -> HttpResult<()> {
    let is_writer = app.store.add_intent(&attempt, switchover_of(&attempt)?, intent).await?;
    if is_writer { Ok(()) } else { Err(HttpError::conflict("this run is not the state's writer")) }
}

async fn set_step(
    State(app): Server,
    Worker(attempt): Worker,
    Json(step): Json<SwitchoverStep>,
) -> HttpResult<()> {
    Ok(app.store.set_switchover_step(&attempt, switchover_of(&attempt)?, step).await?)
}

async fn begin(State(app): Server, Worker(attempt): Worker) -> HttpResult<Json<bool>> {
    if !attempt.task.is_write() {
        return Err(not_for_this_run());
    }
    if !attempt.has_begun
        && let Some(outcome) = permission::refusal(&app, &attempt).await?
        && let Outcome::Refused(why) | Outcome::Postponed(why) = &outcome
        && app.store.refuse_to_begin(&attempt, &outcome).await?
    {
        return Err(HttpError::conflict(why));
    }
    Ok(Json(app.store.begin_run(&attempt).await?))
}

async fn report(
    State(app): Server,
    Worker(attempt): Worker,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<()> {
    let bytes = read_body("an outcome", OUTCOME_BYTES, &headers, body).await?;
    let outcome: Outcome = serde_json::from_slice(&bytes)
        .map_err(|why| HttpError::new(StatusCode::BAD_REQUEST, why))?;
    if let Outcome::Finished(output) = &outcome
        && !output.belongs_to(&attempt.task)
    {
        let why = "this outcome is the result of another kind of run";
        return Err(HttpError::new(StatusCode::BAD_REQUEST, why));
    }
    let outcome = discoveries::complete(&app, &attempt, outcome).await?;
    let kind = attempt.task.kind();
    let status = outcome.status();
    let span = tracing::info_span!("report", run = %attempt.run, trace_id = tracing::field::Empty);
    let trace = headers.get(sluice_telemetry::HEADER).and_then(|value| value.to_str().ok());
    let span = sluice_telemetry::caused_by(span, trace);
    span.in_scope(|| tracing::info!(?kind, ?status, "a run has ended"));
    if let Some(took) = app.store.report(&attempt, &outcome).instrument(span).await? {
        app.metrics.run_ended(kind, status, took);
    }
    Ok(())
}
