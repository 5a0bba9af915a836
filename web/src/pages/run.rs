//! One run's page.

use std::ops::Range;

use askama::Template;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::engine::Release;
use sluice_model::forge::Role;
use sluice_model::plan::PlanSummary;
use sluice_model::progress::{ProgressStatus, ResourceProgress};
use sluice_model::run::RunStatus;
use sluice_model::switchover::{Difference, SwitchoverDryRun};
use sluice_server::HttpResult;
use sluice_server::actions::default_branch::{self, DashboardView};
use sluice_server::actions::plans::PlanStatus;
use sluice_server::actions::runs::{self, RunDetail};
use sluice_server::input::{At, Params};
use sluice_store::Store;
use sluice_store::api::{RunFacts, Stamp};
use uuid::Uuid;

use crate::display;
use crate::layout::Page;
use crate::listing::{self, Listing, PlanFilter};
use crate::log::{self, Anchor, Excerpt};
use crate::visit::{EmptyForm, SubmittedForm, Visit};

const FIRST_PROGRESS_ROWS: usize = 25;
const MAX_PROGRESS_ROWS: usize = 2_000;

/// Which part of the log to show. Each number is a byte offset.
#[derive(Deserialize)]
pub struct LogPart {
    q: Option<String>,
    from: Option<u64>,
    before: Option<u64>,
    at: Option<u64>,
}

impl LogPart {
    fn is_the_end(&self) -> bool {
        self.q.is_none() && self.from.or(self.before).or(self.at).is_none()
    }
}

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    visit: Visit,
    title: String,
    detail: RunDetail,
    /// Set if the run belongs to a request on the dashboard that is still open.
    request: Option<DashboardView>,
    part: LogPart,
    filter: PlanFilter,
    log: Excerpt,
    length: u64,
}

struct TimelineEntry {
    tone: &'static str,
    what: String,
    at: Stamp,
    /// The time since the previous entry.
    after: Option<String>,
}

impl RunPage {
    /// A plan that can no longer be applied must not look as good as a current one.
    fn status(&self) -> (&'static str, String) {
        match self.detail.plan_fate.as_ref().map(|fate| fate.status) {
            Some(PlanStatus::Replaced) => ("idle", "Replaced".to_owned()),
            Some(PlanStatus::Discarded) => ("idle", "Discarded".to_owned()),
            _ if self.detail.stale_because.is_some() => ("warn", "Stale".to_owned()),
            _ => display::run_status(&self.detail.facts.item),
        }
    }

    /// An apply's page leads with its progress, so its plan starts closed.
    fn listing<'a>(&self, plan: &'a PlanSummary) -> Listing<'a> {
        let is_past = self.detail.facts.plan_run.is_some() && self.detail.facts.item.has_ended();
        listing::list(&plan.resources, &self.filter, is_past)
    }

    fn progress_counts(&self) -> Vec<(ProgressStatus, usize)> {
        let alike = self.detail.progress.chunk_by(|a, b| a.status == b.status);
        alike.map(|resources| (resources[0].status, resources.len())).collect()
    }

    /// The first resources that have the status which the URL names, or else the most urgent ones.
    fn shown_progress(&self) -> Vec<&ResourceProgress> {
        let wanted = self.visit.param("progress");
        let has_status =
            |it: &&ResourceProgress| wanted.is_empty() || display::progress(&it.status).1 == wanted;
        let most = if wanted.is_empty() { FIRST_PROGRESS_ROWS } else { MAX_PROGRESS_ROWS };
        self.detail.progress.iter().filter(has_status).take(most).collect()
    }

    fn timeline(&self) -> Vec<TimelineEntry> {
        let (facts, run) = (&self.detail.facts, &self.detail.facts.item);
        let by = |login: &Option<String>| {
            login.as_ref().map(|it| format!(" by {it}")).unwrap_or_default()
        };
        let mut ended = display::capitalise(run.status.as_str());
        if run.status == RunStatus::Cancelled {
            ended += &by(&run.cancelled_by);
        }
        let all = [
            ("good", format!("Requested{}", by(&run.asked_by)), Some(run.created_at)),
            (
                "good",
                format!("Taken by {}", run.worker.as_deref().unwrap_or("a worker")),
                run.started_at,
            ),
            ("good", "Checks passed".to_owned(), facts.begun_at),
            (display::status_tone(run.status.as_str()), ended, run.finished_at),
            ("good", "Posted".to_owned(), facts.shown_at),
        ];
        let mut last: Option<Stamp> = None;
        let entry = |(tone, what, at): (_, _, Option<Stamp>)| {
            let at = at?;
            Some(TimelineEntry {
                tone,
                what,
                at,
                after: last.replace(at).map(|last| display::later(at.0 - last.0)),
            })
        };
        all.into_iter().filter_map(entry).collect()
    }
}

fn planned_by_each_engine(dry_run: &SwitchoverDryRun) -> [(&Release, &Option<Difference>); 2] {
    [(&dry_run.change.from, &dry_run.old), (&dry_run.change.to, &dry_run.new)]
}

struct StoredLog<'a>(&'a Store, &'a RunFacts);

impl log::LogSource for StoredLog<'_> {
    fn length(&self) -> u64 {
        self.1.log_bytes.cast_unsigned()
    }

    async fn read(&self, range: Range<u64>) -> HttpResult<Vec<u8>> {
        Ok(self.0.read_log(self.1.item.id, self.1.attempt, range).await?)
    }
}

pub async fn show(
    visit: Visit,
    At(id): At<Uuid>,
    Params(part): Params<LogPart>,
    Params(filter): Params<PlanFilter>,
) -> HttpResult<Page> {
    let detail = runs::detail(&visit.app, &visit.viewer, id).await?;
    let run = &detail.facts.item;
    let stored = StoredLog(&visit.app.store, &detail.facts);
    let anchor = part
        .at
        .map(Anchor::Around)
        .or(part.from.map(Anchor::From))
        .or(part.before.map(Anchor::Before));
    let log = match &part.q {
        Some(query) => log::search(&stored, query, part.from.unwrap_or(0)).await?,
        None => log::window(&stored, anchor.unwrap_or(Anchor::Before(u64::MAX))).await?,
    };
    let title = format!(
        "{} {}",
        display::capitalise(run.kind.as_str()),
        run.project.as_deref().unwrap_or("projects")
    );
    let request = match detail.facts.project_id.filter(|_| run.mr.merge_request.is_none()) {
        Some(project) => default_branch::view(&visit.app, project).await?,
        None => None,
    };
    let request = request.filter(|it| it.is_open && it.run == Some(id));
    let is_current_plan =
        detail.plan_fate.as_ref().is_some_and(|it| it.status == PlanStatus::Current);
    // The worker of an interrupted run may yet come back.
    let may_change = !run.has_ended() || run.status == RunStatus::Interrupted;
    let is_live = may_change || is_current_plan || request.is_some();
    let length = detail.facts.log_bytes.cast_unsigned();
    let page = RunPage { visit, title, detail, request, part, filter, log, length };
    let tab = format!("{}: {}", page.title, page.status().1.to_lowercase());
    Ok(Page::new(tab, page)?.live(is_live))
}

pub async fn raw_log(visit: Visit, At(id): At<Uuid>) -> HttpResult<Response> {
    let facts = runs::find(&visit.app, &visit.viewer, id, Role::Reader).await?;
    Ok(runs::log(visit.app, &facts, 0))
}

pub async fn unredacted(visit: Visit, At(id): At<Uuid>) -> HttpResult<String> {
    runs::unredacted(&visit.app, &visit.viewer, id).await
}

pub async fn backup(visit: Visit, At(id): At<Uuid>) -> HttpResult<Response> {
    let content = runs::backup(&visit.app, &visit.viewer, id).await?;
    let project = runs::find(&visit.app, &visit.viewer, id, Role::Admin).await?.item.project;
    Ok(super::state_download(&project.unwrap_or_default(), &format!("backup-{id}"), content))
}

pub async fn cancel(
    At(id): At<Uuid>,
    SubmittedForm(visit, _): SubmittedForm<EmptyForm>,
) -> HttpResult<Response> {
    Ok(visit.done(&format!("/runs/{id}"), runs::cancel(&visit.app, &visit.viewer, id).await?))
}
