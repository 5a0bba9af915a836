//! Handing runs to the workers that wait for one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use sluice_model::project::HookProject;
use sluice_model::run::{Assignment, Claim, LEASE, Task};
use sluice_model::workspaces::WorkspaceListing;
use sluice_store::{Channel, Claimed};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::access::tokens::check_pool;
use crate::{App, HttpResult, Routes, Settings};

/// A long poll is shorter than the idle limit of the usual load balancer.
const LONG_POLL: Duration = Duration::from_secs(25);

/// A queue of idle workers for each pool. Only the first worker in a queue asks the database, so the
/// others cost nothing.
pub struct IdleWorkers(HashMap<String, Mutex<()>>);

impl IdleWorkers {
    pub fn new(settings: &Settings) -> Self {
        Self(settings.pools().into_iter().map(|pool| (pool.to_owned(), Mutex::new(()))).collect())
    }
}

pub fn routes() -> Routes {
    Routes::default().post("/worker/v1/claim", claim).get("/worker/v1/pools/{pool}", try_token)
}

/// Lets `sluice doctor` try a pool's token without taking a run.
async fn try_token(
    State(app): State<Arc<App>>,
    Path(pool): Path<String>,
    headers: HeaderMap,
) -> HttpResult<()> {
    check_pool(&app, &headers, &pool)
}

async fn claim(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Json(claim): Json<Claim>,
) -> HttpResult<Response> {
    check_pool(&app, &headers, &claim.pool)?;
    app.store.upsert_worker(&claim).await?;
    let Some(claimed) = wait_for_run(&app, &claim).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    Ok(Json(assign(&app, &claim.pool, claimed).await?).into_response())
}

async fn wait_for_run(app: &App, claim: &Claim) -> sluice_store::Result<Option<Claimed>> {
    let deadline = Instant::now() + LONG_POLL;
    let Ok(_first) = timeout_at(deadline, app.idle_workers.0[&claim.pool].lock()).await else {
        return Ok(None);
    };
    let mut wakeup = app.wakeups.subscribe(Channel::Runs);
    while Instant::now() < deadline && !app.shutdown.is_cancelled() {
        if let Some(claimed) = app.store.claim(&claim.pool, &claim.worker, LEASE).await? {
            return Ok(Some(claimed));
        }
        tokio::select! {
            _ = wakeup.changed() => {}
            () = sleep(Duration::from_secs(1)) => {}
            () = app.shutdown.cancelled() => {}
        }
    }
    Ok(None)
}

/// The default branch's project that has the run's state. Only hooks need it.
async fn state_owner(app: &App, claimed: &Claimed) -> sluice_store::Result<Option<HookProject>> {
    let project = claimed.task.project().map(|project_task| &project_task.project);
    match project
        .filter(|project| !project.workflow_settings.hooks.is_empty())
        .and_then(|project| project.state.as_ref())
    {
        Some(state) => app.store.state_owner(claimed.repo.id, state).await,
        None => Ok(None),
    }
}

async fn workspace_listing(app: &App, claimed: &Claimed) -> sluice_store::Result<WorkspaceListing> {
    let Some(workspaces) = claimed
        .task
        .project()
        .and_then(|project_task| project_task.project.layout.workspaces.as_ref())
    else {
        return Ok(WorkspaceListing::default());
    };
    Ok(app.store.workspace_listing(claimed.repo.id, &workspaces.backend).await?.unwrap_or_default())
}

async fn assign(app: &App, pool: &str, mut claimed: Claimed) -> sluice_store::Result<Assignment> {
    if let Task::Discover(task) = &mut claimed.task {
        task.request.external_facts.forge = Some(claimed.repo.host.kind);
        task.request.external_facts.listings =
            app.store.workspace_listings(claimed.repo.id).await?;
        let secrets = app.store.secrets(claimed.repo.id).await?;
        let names = secrets.into_iter().map(|stored| stored.secret.name);
        task.request.external_facts.variables = names.filter(|it| it.starts_with("TF_")).collect();
    }
    let state_owner = state_owner(app, &claimed).await?;
    let listing = workspace_listing(app, &claimed).await?;
    let lacks_resources = match &claimed.task {
        Task::Plan(task) if claimed.task.reports_resources() => {
            match &task.project_task.project.state {
                Some(state) => !app.store.has_resources_of(state).await?,
                None => false,
            }
        }
        _ => false,
    };
    let has_working_tree = claimed.has_working_tree;
    let Claimed { run, token, module_token, repo, task, secrets, record, trace, waited, .. } =
        claimed;
    app.metrics.run_claimed(pool, waited);
    if let Some(trace) = &trace {
        let now = SystemTime::now();
        sluice_telemetry::record(
            trace,
            "queue",
            now - waited..now,
            &[("pool", pool), ("run", &run.to_string())],
        );
    }
    let runs_url = app.runs_url();
    Ok(Assignment {
        run,
        token,
        module_token,
        repo: repo.id,
        repo_path: repo.repo.path.clone(),
        forge_url: app.forge_of(&repo).map(|forge| forge.api.url().to_string()).unwrap_or_default(),
        variables: record
            .map(|record| record.variables(&repo.repo.path, &runs_url))
            .unwrap_or_default(),
        state_owner,
        listing,
        trace,
        has_identity: !app.settings.audiences.is_empty() && !task.credential_scopes().is_empty(),
        secrets,
        has_working_tree,
        lacks_resources,
        task,
    })
}
