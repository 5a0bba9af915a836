//! Asking the forges for what no webhook told.

use std::time::Duration;

use chrono::TimeDelta;
use sluice_store::{Event, PollDue};
use tokio::time::{Instant, sleep};

use crate::app::{App, Connection};
use crate::branches;
use crate::webhooks::of_comment;

/// Each poll looks back this far before the last, for clocks that differ and lists that lag.
const OVERLAP: TimeDelta = TimeDelta::seconds(30);
/// A comment this new is left to its webhook, which tells more exactly when it came.
const TOO_NEW: TimeDelta = TimeDelta::seconds(3);
/// In poll intervals.
const LIST_REPOSITORIES_EVERY: u32 = 10;

pub async fn run(app: &App) {
    futures::future::join_all(app.settings.forges.iter().map(|forge| watch(app, forge))).await;
}

async fn watch(app: &App, forge: &Connection) {
    let interval = app.settings.poll_interval;
    let mut next_listing = Instant::now();
    let mut failures = 0;
    loop {
        let pause = match look(app, forge, &mut next_listing).await {
            Ok(()) => {
                failures = 0;
                interval.min(Duration::from_secs(5))
            }
            Err(error) => {
                tracing::warn!(forge = %forge.site.forge, error = format!("{error:#}"), "polling failed");
                failures += 1;
                let pause = match error.downcast_ref() {
                    Some(error) => app.back_off(&forge.site, error, failures).await.ok(),
                    None => None,
                };
                pause.unwrap_or(Duration::from_secs(1))
            }
        };
        sleep(pause).await;
    }
}

async fn look(app: &App, forge: &Connection, next_listing: &mut Instant) -> anyhow::Result<()> {
    let interval = app.settings.poll_interval;
    while let Some(due) = app.store.next_poll(&forge.site, interval).await? {
        if app.settings.allows(&forge.site, &due.repo.repo) {
            poll(app, forge, &due).await.or_else(|error| skip_if_out_of_reach(&due, error))?;
        }
    }
    // So that a repository is watched even if its very first webhook is lost.
    if Instant::now() >= *next_listing && !app.store.is_paused(forge.site.forge).await? {
        for repo in forge.api.repositories().await? {
            if app.settings.allows(&forge.site, &repo) {
                app.store.see_repo(&forge.site, &repo).await?;
            }
        }
        *next_listing = Instant::now() + interval * LIST_REPOSITORIES_EVERY;
    }
    Ok(())
}

/// One repository that is gone must not slow the polling of the others.
fn skip_if_out_of_reach(due: &PollDue, error: anyhow::Error) -> anyhow::Result<()> {
    use sluice_forge::Error::{NotFound, Refused};
    if !matches!(error.downcast_ref(), Some(NotFound(_) | Refused(_))) {
        return Err(error);
    }
    tracing::warn!(repo = due.repo.repo.path, %error, "cannot poll this repository");
    Ok(())
}

async fn poll(app: &App, forge: &Connection, due: &PollDue) -> anyhow::Result<()> {
    let repo = &due.repo;
    // Merge requests that were last touched before Sluice came are left alone.
    let since = (due.polled_through - OVERLAP).max(repo.first_seen_at - TimeDelta::seconds(1));
    for mr in forge.api.updated_merge_requests(&repo.repo, since).await? {
        let comments = forge.api.comments(&repo.repo, mr.number, Some(since)).await?;
        // Times are whole seconds on some forges: a change that is too new may have a twin to come.
        let is_settled = mr.updated_at + TOO_NEW <= due.now;
        let head = mr.head.as_ref().map_or("", |head| head.as_str());
        let dedupe = format!("poll {} {head} {is_settled}", mr.updated_at);
        let changed = Event::Changed { head: mr.head };
        app.store.receive(repo, mr.number, Some(&dedupe), Some(&changed)).await?;
        for comment in comments {
            if !comment.edited && comment.created_at + TOO_NEW <= due.now {
                let (dedupe, event) = of_comment(app, comment, true);
                app.store.receive(repo, mr.number, Some(&dedupe), event.as_ref()).await?;
            }
        }
    }
    app.store.finish_poll(due).await?;
    for branch in app.store.target_branches(repo).await? {
        if let Some(tip) = branches::tip(forge, &repo.repo, &branch).await? {
            let dedupe = format!("tip {tip}");
            app.store.receive_push(repo, &branch, Some(tip), Some(&dedupe)).await?;
        }
    }
    Ok(())
}
