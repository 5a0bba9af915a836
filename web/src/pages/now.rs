//! `/`: what needs attention, what is running and what waits.

use std::num::NonZeroU16;

use askama::Template;
use sluice_model::run::{RunKind, RunStatus};
use sluice_server::HttpResult;
use sluice_server::actions::overview::{Overview, overview};
use sluice_store::api::{RunFilter, RunItem};

use crate::layout::Page;
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "now.html")]
struct NowPage {
    now: Overview,
    ended: Vec<RunItem>,
    has_runs: bool,
    needing_attention: usize,
    waiting: usize,
}

pub async fn show(visit: Visit) -> HttpResult<Page> {
    let now = overview(&visit.app, &visit.viewer).await?;
    let latest = RunFilter { limit: NonZeroU16::new(60), ..RunFilter::default() };
    let latest = visit.app.store.runs(&visit.viewer.visible_repos(), &latest).await?.items;
    let has_runs = !latest.is_empty();
    let ended = latest
        .into_iter()
        .filter(|run| {
            run.has_ended()
                && (run.status == RunStatus::Failed
                    || (run.project.is_some() && run.kind != RunKind::Drift))
        })
        .take(8)
        .collect();
    let needing_attention = now.needing_attention;
    let in_production_queues: usize = now.lines.iter().map(|line| line.waiting.len()).sum();
    let waiting = now.waiting_for_locks.len()
        + in_production_queues
        + now.pools.iter().map(|pool| pool.queued as usize).sum::<usize>();
    let title =
        if needing_attention > 0 { format!("({needing_attention}) Now") } else { "Now".to_owned() };
    Page::new(title, NowPage { now, ended, has_runs, needing_attention, waiting })
}
