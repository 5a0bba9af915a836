//! The overview of what needs attention, runs or waits, the workers, and the audit log.

use std::num::NonZeroU16;

use serde::Serialize;
use sluice_model::forge::Role;
use sluice_model::run::RunStatus;
use sluice_store::api::{
    AttentionItem, AuditFilter, AuditItem, DriftItem, FailedDiscovery, FaultItem, Page, PoolItem,
    RunFilter, RunItem, WaitItem,
};
use utoipa::ToSchema;

use super::forges::{self, ForgeTokenItem};
use super::production::{self, ProductionQueueView};
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

const LIST_LENGTH: u16 = 50;

/// Each list holds at most 50 items.
#[derive(Debug, Serialize, ToSchema)]
pub struct Overview {
    /// How many things need attention, also those that the lists leave out.
    pub needing_attention: usize,
    /// How many of those the lists leave out.
    pub unlisted: usize,
    /// What is held up inside Sluice.
    pub faults: Vec<FaultItem>,
    /// The merge requests that need attention, the most urgent first.
    pub concerns: Vec<AttentionItem>,
    /// The production queues that are not idle.
    pub lines: Vec<ProductionQueueView>,
    pub drift: Vec<DriftItem>,
    pub failed_discoveries: Vec<FailedDiscovery>,
    pub running: Vec<RunItem>,
    pub waiting_for_locks: Vec<WaitItem>,
    /// The pools that have queued runs.
    pub pools: Vec<PoolItem>,
    /// Sluice's tokens for the forges, with what is left of each quota.
    pub forge_tokens: Vec<ForgeTokenItem>,
}

pub async fn overview(app: &App, viewer: &Viewer) -> HttpResult<Overview> {
    let store = &app.store;
    let visible_repos = viewer.visible_repos();
    let running = RunFilter {
        status: Some(RunStatus::Running),
        limit: NonZeroU16::new(LIST_LENGTH),
        ..RunFilter::default()
    };
    let mut queues = production::queues(app, viewer).await?;
    queues.retain(|queue| !queue.is_idle());
    let mut pools = pools(app, viewer).await?;
    pools.retain(|pool| pool.queued > 0);
    let mut faults = store.faults(&visible_repos).await?;
    let mut failed_discoveries = store.failed_discoveries(&visible_repos, i64::MAX).await?;
    let forge_tokens = forges::tokens(app, viewer).await?;
    let (merge_requests, projects) = store.count_needing_attention(&visible_repos).await?;
    let needing_attention = (merge_requests + projects) as usize
        + faults.len()
        + failed_discoveries.len()
        + queues.iter().filter(|queue| !queue.stopped_by.is_empty()).count()
        + forge_tokens.iter().filter(|token| token.problem.is_some()).count()
        + pools.iter().filter(|pool| !pool.has_workers()).count();
    let lengths =
        [merge_requests as usize, projects as usize, faults.len(), failed_discoveries.len()];
    let unlisted = lengths.map(|length| length.saturating_sub(LIST_LENGTH.into())).iter().sum();
    faults.truncate(LIST_LENGTH.into());
    failed_discoveries.truncate(LIST_LENGTH.into());
    Ok(Overview {
        needing_attention,
        unlisted,
        faults,
        concerns: store.needing_attention(&visible_repos, LIST_LENGTH.into()).await?,
        drift: store.drifted(&visible_repos, Some(LIST_LENGTH.into())).await?,
        failed_discoveries,
        running: store.runs(&visible_repos, &running).await?.items,
        waiting_for_locks: store.lock_waits(&visible_repos, LIST_LENGTH.into()).await?,
        lines: queues,
        pools,
        forge_tokens,
    })
}

/// Workers serve every repository, so a member of any repository may see them.
pub async fn pools(app: &App, viewer: &Viewer) -> HttpResult<Vec<PoolItem>> {
    if !viewer.is_anywhere(Role::Reader) {
        return Ok(Vec::new());
    }
    let known = app.settings.pools();
    Ok(app.store.pools(&viewer.visible_repos(), &known).await?)
}

pub async fn audit_log(
    app: &App,
    viewer: &Viewer,
    filter: &AuditFilter,
) -> HttpResult<Page<AuditItem>> {
    if !viewer.is_anywhere(Role::Admin) {
        return Err(HttpError::forbidden("the audit log is for the admins of a repository"));
    }
    Ok(app.store.audit_log(&viewer.repos_with_role(Role::Admin), filter).await?)
}
