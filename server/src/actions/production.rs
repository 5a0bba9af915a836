//! Production queues, freezes and switchovers.

use serde::{Deserialize, Serialize};
use sluice_model::forge::Role;
use sluice_reconcile::AdminActionKind;
use sluice_reconcile::checklist::ChecklistRow;
use sluice_reconcile::command::FreezeOptions;
use sluice_reconcile::comment::SummaryComment;
use sluice_reconcile::production_queue::{Freeze, Hold, ProductionQueue, QueueEntry};
use sluice_store::api::{MrItem, ProductionQueueItem, RepoItem, RunItem, SwitchoverItem};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{Done, admin_action, reason};
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

const MAX_SWITCHOVERS: i64 = 20;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = LineView)]
pub struct ProductionQueueView {
    #[serde(flatten)]
    pub repo: RepoItem,
    /// The name of the queue, if the repository shares it. The lists here have only its own applies.
    pub shared_queue: Option<String>,
    /// The freeze of the whole repository, if there is one: `by`, `reason` and `until`.
    #[schema(value_type = Option<Object>)]
    pub freeze: Option<Freeze>,
    /// The freezes of single stages, each with its `stage` too.
    #[schema(value_type = Vec<Object>)]
    pub stage_freezes: Vec<Freeze>,
    pub stopped_by: Vec<QueueEntryView>,
    pub running: Option<QueueEntryView>,
    /// The applies that wait, in order.
    pub waiting: Vec<QueueEntryView>,
}

impl ProductionQueueView {
    pub fn freezes(&self) -> impl Iterator<Item = &Freeze> {
        self.freeze.iter().chain(&self.stage_freezes)
    }

    pub fn is_idle(&self) -> bool {
        self.freezes().next().is_none()
            && self.stopped_by.is_empty()
            && self.running.is_none()
            && self.waiting.is_empty()
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Place)]
pub struct QueueEntryView {
    pub project: String,
    /// `freeze` or `window`, if one of those holds the apply.
    pub held_by: Option<&'static str>,
    /// For an entry that stops the queue, the run that has failed, was cancelled or was interrupted.
    pub run: Option<RunItem>,
    #[serde(flatten)]
    pub mr: MrItem,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SwitchoverView {
    #[serde(flatten)]
    pub mr: MrItem,
    pub headline: String,
    pub routes: Vec<String>,
    /// The projects in order. Their `marks` are for the dry run, the backup, the switch and the
    /// verification.
    #[schema(value_type = Vec<Object>)]
    pub projects: Vec<ChecklistRow>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    pub reason: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFreeze {
    pub reason: String,
    /// The one stage to freeze. Default: all.
    pub stage: Option<String>,
    /// When the freeze ends by itself: a duration such as `3d`, or a time with its offset or zone.
    pub until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Thaw {
    /// The stage whose freeze ends. Default: every freeze ends.
    pub stage: Option<String>,
}

/// Each repository's production queue.
pub async fn queues(app: &App, viewer: &Viewer) -> HttpResult<Vec<ProductionQueueView>> {
    let items = app.store.production_queues(&viewer.visible_repos()).await?;
    let entries = items.iter().flat_map(|ProductionQueueItem { queue, .. }| {
        queue.stopped_by.iter().chain(&queue.running).chain(&queue.waiting)
    });
    let ids: Vec<_> = entries.map(|entry| entry.mr).collect();
    let mrs = app.store.merge_requests(&ids).await?;
    let view = |ProductionQueueItem { repo, queue }: ProductionQueueItem| {
        let entry_view = |entry: &QueueEntry, hold: Option<Hold>| {
            let held_by = hold.map(|hold| match hold {
                Hold::Frozen(_) => "freeze",
                Hold::OutsideWindow(_) => "window",
            });
            let mr = mrs.get(&entry.mr)?.clone();
            Some(QueueEntryView { mr, project: entry.project.clone(), held_by, run: None })
        };
        let (of_stages, mut of_all): (Vec<_>, Vec<_>) =
            queue.freezes.iter().cloned().partition(|freeze| freeze.stage.is_some());
        let waiting = queue.waiting.iter();
        let rules = app.settings.repos.rules_for(&format!("{}/{}", repo.host, repo.repo));
        ProductionQueueView {
            shared_queue: rules.shared_queue,
            repo,
            freeze: of_all.pop(),
            stage_freezes: of_stages,
            stopped_by: queue.stopped_by.iter().filter_map(|it| entry_view(it, None)).collect(),
            running: queue.running.as_ref().and_then(|it| entry_view(it, None)),
            waiting: waiting.filter_map(|it| entry_view(it, queue.hold(&it.timing))).collect(),
        }
    };
    let mut views = Vec::from_iter(items.into_iter().map(view));
    for stop in views.iter_mut().flat_map(|view| &mut view.stopped_by) {
        stop.run = app.store.last_unsuccessful_write(stop.mr.mr_id, &stop.project).await?;
    }
    Ok(views)
}

pub async fn switchovers(app: &App, viewer: &Viewer) -> HttpResult<Vec<SwitchoverView>> {
    let view = |SwitchoverItem { mr, record, steps }| {
        let (forge, url) = (mr.forge.parse().ok()?, &app.settings.url);
        let comment = SummaryComment {
            steps: &steps,
            ..SummaryComment::bare(&record, mr.repo_id, forge, url)
        };
        Some(SwitchoverView {
            headline: comment.headline(),
            routes: comment.engine_changes(),
            projects: comment.checklist(),
            mr,
        })
    };
    Ok(app
        .store
        .switchovers(&viewer.visible_repos(), MAX_SWITCHOVERS)
        .await?
        .into_iter()
        .filter_map(view)
        .collect())
}

async fn queue_for_admin(
    app: &App,
    viewer: &Viewer,
    repo: Uuid,
) -> HttpResult<ProductionQueueItem> {
    viewer.need(Role::Admin, repo)?;
    app.store.production_queues(&Some(vec![repo])).await?.pop().ok_or_else(HttpError::not_found)
}

pub async fn freeze(app: &App, viewer: &Viewer, repo: Uuid, new: &NewFreeze) -> HttpResult<Done> {
    let name = queue_for_admin(app, viewer, repo).await?.repo.repo;
    let (stage, until) = (new.stage.clone(), new.until.clone());
    let options = FreezeOptions { reason: Some(reason(&new.reason)?), stage, until };
    let (stages, now) = (app.store.stages(repo).await?, app.store.now().await?);
    let freeze = Freeze::new(&viewer.name, &options, &stages, now).map_err(HttpError::invalid)?;
    let message = freeze.extent(&format!("`{name}`"), "it is thawed");
    app.store.change_freezes(repo, &viewer.name, |queue| queue.freeze(freeze)).await?;
    Ok(Done { message })
}

pub async fn thaw(app: &App, viewer: &Viewer, repo: Uuid, thaw: &Thaw) -> HttpResult<Done> {
    let ProductionQueueItem { repo: item, mut queue } = queue_for_admin(app, viewer, repo).await?;
    let (name, stage) = (item.repo, &thaw.stage);
    let end = |queue: &mut ProductionQueue| _ = queue.thaw(stage.as_deref());
    let was_frozen = app.store.change_freezes(repo, &viewer.name, end).await?;
    end(&mut queue);
    let message = match (was_frozen, queue.what_holds()) {
        (true, None) => format!("applies in `{name}` may start again."),
        (true, Some(held)) => {
            format!("that freeze of `{name}` has ended, but applies are still held. {held}")
        }
        (false, _) if queue.freezes.is_empty() => format!("applies in `{name}` were not frozen."),
        (false, _) => {
            return Err(HttpError::conflict(
                "that stage has no freeze of its own. Name no stage to end every freeze",
            ));
        }
    };
    Ok(Done { message })
}

pub async fn restart(app: &App, viewer: &Viewer, repo: Uuid, why: &Reason) -> HttpResult<Done> {
    let queue = queue_for_admin(app, viewer, repo).await?.queue;
    let stop = queue
        .stopped_by
        .first()
        .ok_or_else(|| HttpError::conflict("the production queue is not stopped"))?;
    admin_action(app, viewer, stop.mr, AdminActionKind::RestartQueue, Some(reason(&why.reason)?))
        .await
}
