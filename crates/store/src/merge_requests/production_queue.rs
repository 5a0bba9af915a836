//! Reading and writing a repository's production queue, which is done with the shared tables locked.

use sluice_model::notifications::NoticeKind;
use sluice_model::time::in_utc;
use sluice_reconcile::InternalEvent;
use sluice_reconcile::production_queue::{Freeze, ProductionQueue, SharedQueue};
use uuid::Uuid;

use super::inbox::{self, InboxEvent};
use crate::db::advisory::lock_shared_tables;
use crate::db::codec::{RawJson, document};
use crate::{AuditEntry, Error, Notice, Result, Store, Tx, audit};

async fn load_document(tx: &mut Tx, repo: Uuid) -> Result<Option<RawJson>> {
    Ok(sqlx::query_scalar!(
        r#"select queue as "queue: RawJson" from production_queues where repo_id = $1"#,
        repo,
    )
    .fetch_optional(&mut **tx)
    .await?)
}

/// Stands in for a queue that cannot be read. It is frozen, so plans go on and nothing is applied.
pub(crate) fn stand_in() -> ProductionQueue {
    let freeze = freeze_for_unreadable("the stored production queue");
    ProductionQueue { freezes: vec![freeze], ..ProductionQueue::default() }
}

fn freeze_for_unreadable(what: &str) -> Freeze {
    let reason = format!("{what} cannot be read. `sluice doctor` shows the cause");
    Freeze { by: "Sluice".to_owned(), reason: Some(reason), stage: None, until: None }
}

/// Loads the queues of the repositories other than `repo` whose full name passes `is_shared`.
pub(super) async fn load_shared(
    tx: &mut Tx,
    repo: Uuid,
    is_shared: impl Fn(&str) -> bool,
) -> Result<SharedQueue> {
    let rows = sqlx::query!(
        r#"select r.id, r.host, r.path, q.queue as "queue: RawJson"
           from production_queues q join repos r on r.id = q.repo_id
           where not q.is_idle and r.id <> $1 order by r.id"#,
        repo,
    )
    .fetch_all(&mut **tx)
    .await?;
    let mut shared = SharedQueue::default();
    for row in rows.into_iter().filter(|row| is_shared(&format!("{}/{}", row.host, row.path))) {
        match row.queue.document("production_queues", row.id) {
            Ok(queue) => shared.add(&row.path, queue),
            Err(_) => {
                let what = format!("the production queue of {}", row.path);
                shared.unreadable = Some(freeze_for_unreadable(&what));
            }
        }
    }
    Ok(shared)
}

/// Loads the queue for a reconciliation of `mr`. If the queue cannot be read, this returns the
/// stand-in with the cause. It fails only if `mr` has an entry in the unreadable queue.
pub(super) async fn load_for(
    tx: &mut Tx,
    repo: Uuid,
    mr: Uuid,
) -> Result<(ProductionQueue, Option<Error>)> {
    let Some(stored) = load_document(tx, repo).await? else {
        return Ok((ProductionQueue::default(), None));
    };
    match stored.document("production_queues", repo) {
        Ok(queue) => Ok((queue, None)),
        Err(error) if stored.mentions(&mr.to_string()) => Err(error),
        Err(error) => Ok((stand_in(), Some(error))),
    }
}

/// The notifications for a change of the queue, each with the merge request that it is about.
fn notices(before: &ProductionQueue, after: &ProductionQueue) -> Vec<(Option<Uuid>, Notice)> {
    let about = |kind: NoticeKind, project: &str| Notice {
        project: Some(project.to_owned()),
        ..kind.into()
    };
    let mut notices = Vec::new();
    for stop in after.stopped_by.iter().filter(|stop| !before.is_stopped_by(&stop.state)) {
        notices.push((Some(stop.mr), about(NoticeKind::ProductionStopped, &stop.project)));
    }
    if after.stopped_by.is_empty()
        && let Some(stop) = before.stopped_by.first()
    {
        notices.push((Some(stop.mr), about(NoticeKind::ProductionRestarted, &stop.project)));
    }
    notices.extend(freeze_notices(before, after).into_iter().map(|notice| (None, notice)));
    notices
}

fn freeze_notices(before: &ProductionQueue, after: &ProductionQueue) -> Vec<Notice> {
    let begun = after.freezes.iter().filter(|freeze| !before.freezes.contains(freeze)).cloned();
    let frozen = begun.map(|Freeze { by, reason, stage, until }| Notice {
        by: Some(by),
        reason,
        stage,
        until,
        ..NoticeKind::Frozen.into()
    });
    let has_ended = |old: &&Freeze| after.freezes.iter().all(|freeze| freeze.stage != old.stage);
    let ended = before.freezes.iter().filter(has_ended);
    let thawed = ended.map(|old| Notice { stage: old.stage.clone(), ..NoticeKind::Thawed.into() });
    frozen.chain(thawed).collect()
}

/// The comment of each merge request that has a plan to apply says whether a freeze holds that back.
async fn wake_ready_merge_requests(tx: &mut Tx, repo: Uuid) -> Result<()> {
    let mrs = sqlx::query_scalar!(
        "select id from merge_requests m
         where repo_id = $1 and is_open and exists (select from locks where mr_id = m.id)",
        repo,
    );
    for mr in mrs.fetch_all(&mut **tx).await? {
        inbox::post(&mut **tx, mr, &InboxEvent::Internal(InternalEvent::ContextChanged)).await?;
    }
    Ok(())
}

impl Store {
    pub(super) async fn store_production_queue(
        &self,
        tx: &mut Tx,
        repo: Uuid,
        before: &ProductionQueue,
        after: &ProductionQueue,
    ) -> Result<()> {
        sqlx::query!(
            "insert into production_queues (repo_id, queue, thaws_at, is_stopped, is_idle)
             values ($1, $2::text::json, $3, $4, $5)
             on conflict (repo_id) do update
             set queue = excluded.queue, thaws_at = excluded.thaws_at, is_stopped = excluded.is_stopped,
                 is_idle = excluded.is_idle",
            repo,
            document(after)?,
            after.next_thaw(),
            !after.stopped_by.is_empty(),
            after.is_idle(),
        )
        .execute(&mut **tx)
        .await?;
        if before.freezes != after.freezes {
            wake_ready_merge_requests(tx, repo).await?;
        }
        for (mr, notice) in notices(before, after) {
            self.notify(tx, repo, mr, &notice).await?;
        }
        Ok(())
    }

    /// Begins or ends freezes outside a reconciliation. Returns false if `change` changes nothing.
    pub async fn change_freezes(
        &self,
        repo: Uuid,
        by: &str,
        change: impl FnOnce(&mut ProductionQueue),
    ) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        lock_shared_tables(&mut tx).await?;
        let before: ProductionQueue = match load_document(&mut tx, repo).await? {
            Some(stored) => stored.document("production_queues", repo)?,
            None => ProductionQueue::default(),
        };
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(false);
        }
        self.store_production_queue(&mut tx, repo, &before, &after).await?;
        let event = InboxEvent::Internal(InternalEvent::ContextChanged);
        for mr in after.affected_by_change(&before, &SharedQueue::default()) {
            inbox::post(&mut *tx, mr, &event).await?;
        }
        for Notice { event, reason, stage, until, .. } in freeze_notices(&before, &after) {
            let stage = stage.map(|stage| format!("the stage `{stage}`"));
            let until = until.map(|time| format!("until {}", in_utc(time)));
            let entry = AuditEntry {
                actor: by,
                action: if event == NoticeKind::Frozen { "freeze" } else { "thaw" },
                repo: Some(repo),
                detail: &Vec::from_iter(stage.into_iter().chain(until)).join(", "),
                reason: reason.as_deref(),
                ..AuditEntry::default()
            };
            audit::write(&mut *tx, entry).await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// Ends each freeze whose time is up. A queue that cannot be read holds up no other.
    pub async fn end_due_freezes(&self) -> Result<()> {
        let due = sqlx::query!(
            r#"select repo_id, now() as "now!" from production_queues where thaws_at <= now()"#
        );
        let mut result = Ok(());
        for row in due.fetch_all(&self.pool).await? {
            let goes_on = |freeze: &Freeze| freeze.until.is_none_or(|until| until > row.now);
            let changed =
                self.change_freezes(row.repo_id, "Sluice", |it| it.freezes.retain(goes_on));
            result = result.and(changed.await.map(drop));
        }
        result
    }
}
