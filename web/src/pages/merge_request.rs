//! One merge request's page: its projects by stage, and its runs.

use std::collections::HashSet;
use std::num::NonZeroU16;

use askama::Template;
use serde::Deserialize;
use sluice_model::grouping::group_by;
use sluice_model::run::{RunKind, RunStatus};
use sluice_server::HttpResult;
use sluice_server::actions::merge_requests::{self, MrDetail, ProjectRow};
use sluice_server::input::{At, Params};
use sluice_store::api::{self, RunFilter, RunItem};
use uuid::Uuid;

use crate::display;
use crate::layout::Page;
use crate::visit::Visit;

const HISTORY_ROWS: Option<NonZeroU16> = NonZeroU16::new(100);

#[derive(Deserialize)]
pub struct History {
    cursor: Option<Uuid>,
}

#[derive(Template)]
#[template(path = "merge_request.html")]
struct MergeRequestPage {
    visit: Visit,
    detail: MrDetail,
    runs: api::Page<RunItem>,
    /// The plans among `runs` that follow another plan of their project.
    comparable: HashSet<Uuid>,
}

impl MergeRequestPage {
    fn stages(&self) -> Vec<Vec<&ProjectRow>> {
        group_by(&self.detail.summary.projects, |project| project.stage.clone())
    }
}

pub async fn show(
    visit: Visit,
    At((repo, number)): At<(Uuid, i64)>,
    Params(History { cursor }): Params<History>,
) -> HttpResult<Page> {
    let detail = merge_requests::detail(&visit.app, &visit.viewer, repo, number).await?;
    let filter = RunFilter {
        merge_request: Some(number),
        cursor,
        limit: HISTORY_ROWS,
        hides_discoveries: true,
        ..RunFilter::default()
    };
    let runs = visit.app.store.runs(&Some(vec![repo]), &filter).await?;
    let plans = runs.items.iter().rev().filter(|run| {
        matches!(run.kind, RunKind::Plan | RunKind::Preview)
            && run.status == RunStatus::Succeeded
            && run.changes.is_some()
    });
    let mut planned = HashSet::new();
    let comparable = plans.filter(|run| !planned.insert(&run.project)).map(|run| run.id).collect();
    let title = format!("{} {}", display::number(&detail.mr), detail.mr.merge_request_title);
    Page::new(title, MergeRequestPage { visit, detail, runs, comparable })
}
