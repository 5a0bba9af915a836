//! The outbox for notifications. A notice is one notification for one subscriber, and is stored in
//! the same transaction as the change that it reports.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use sluice_model::Time;
use sluice_model::notifications::NoticeKind;
use sqlx::types::Json;
use uuid::Uuid;

use crate::api::{Counts, MrItem, Stamp};
use crate::db::codec::{RawJson, digest, document, unwrap_json, variant};
use crate::{Channel, Fault, Result, Store, Tx};

const SET_ASIDE_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub event: NoticeKind,
    pub project: Option<String>,
    pub run: Option<Uuid>,
    pub changes: Option<Counts>,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// The project's stage, or the one stage that a freeze or a thaw is for.
    pub stage: Option<String>,
    /// When a freeze ends by itself.
    pub until: Option<Time>,
}

impl Document for Notice {
    const KIND: Kind = Kind::Notice;
}

impl From<NoticeKind> for Notice {
    fn from(event: NoticeKind) -> Self {
        Self {
            event,
            project: None,
            run: None,
            changes: None,
            by: None,
            reason: None,
            stage: None,
            until: None,
        }
    }
}

#[derive(Debug)]
pub struct DueNotice {
    pub id: Uuid,
    pub subscriber: String,
    pub created_at: Stamp,
    /// The attempts to send it, including this one.
    pub attempts: i32,
    /// The repository's path on its forge.
    pub repo: String,
    pub host: String,
    pub mr: Option<MrItem>,
    pub notice: Notice,
}

impl Store {
    /// From now on, each of `subscribers` gets every notification.
    pub fn with_subscribers(self, subscribers: Vec<String>) -> Self {
        Self { subscribers: Arc::from(subscribers), ..self }
    }

    pub(crate) async fn notify(
        &self,
        tx: &mut Tx,
        repo: Uuid,
        mr: Option<Uuid>,
        notice: &Notice,
    ) -> Result<()> {
        let mut notice = notice.clone();
        if let Some(project) = notice.project.as_ref().filter(|_| !self.subscribers.is_empty()) {
            let stage = sqlx::query_scalar!(
                "select stage from projects where repo_id = $1 and name_digest = $2",
                repo,
                digest(project),
            );
            notice.stage = stage.fetch_optional(&mut **tx).await?.flatten();
        }
        for subscriber in self.subscribers.iter() {
            sqlx::query!(
                "insert into notices (id, subscriber, repo_id, mr_id, notice)
                 values ($1, $2, $3, $4, $5::text::json)",
                Uuid::now_v7(),
                subscriber,
                repo,
                mr,
                document(&notice)?,
            )
            .execute(&mut **tx)
            .await?;
            Channel::Notices.notify(&mut **tx).await?;
        }
        Ok(())
    }

    pub(crate) async fn notify_of_ended_run(&self, tx: &mut Tx, run: Uuid) -> Result<()> {
        if self.subscribers.is_empty() {
            return Ok(());
        }
        // A check for drift is left out: it notifies only of a change since the check before.
        // Whoever plans a working tree sees the result on their own terminal.
        let row = sqlx::query!(
            r#"select u.repo_id, mr_id, u.kind, status, project, changes as "changes: Json<Counts>"
               from runs u join merge_requests m on m.id = u.mr_id
               where u.id = $1 and m.kind not in ('default_branch', 'working_tree')"#,
            run,
        )
        .fetch_optional(&mut **tx)
        .await?;
        let Some(row) = row else { return Ok(()) };
        let kind = variant(&row.kind, "runs", run)?;
        let status = variant(&row.status, "runs", run)?;
        let Some(event) = NoticeKind::of_run(kind, status) else { return Ok(()) };
        let changes = unwrap_json(row.changes);
        let notice = Notice { project: row.project, run: Some(run), changes, ..event.into() };
        self.notify(tx, row.repo_id, Some(row.mr_id), &notice).await
    }

    /// Takes a notice that is due. Unless it is deleted, it comes due again, but late enough that
    /// no other server sends it meanwhile. A notice that cannot be read is set aside.
    pub async fn next_notice(&self) -> Result<Option<DueNotice>> {
        if self.subscribers.is_empty() {
            return Ok(None);
        }
        loop {
            let row = sqlx::query!(
                r#"update notices n set attempts = attempts + 1, not_before = now() + interval '1 minute'
                   where id = (
                       select id from notices where not_before <= now() and subscriber = any($1)
                       order by id limit 1 for no key update skip locked
                   )
                   returning id, subscriber, created_at, attempts, notice as "notice: RawJson",
                       (select path from repos where id = n.repo_id) as "repo!",
                       (select host from repos where id = n.repo_id) as "host!",
                       (select to_json(m) from merge_request_items m where m.mr_id = n.mr_id) as "mr: MrItem""#,
                &self.subscribers[..],
            )
            .fetch_optional(&self.pool)
            .await?;
            let Some(row) = row else { return Ok(None) };
            match row.notice.document("notices", row.id) {
                Ok(notice) => {
                    return Ok(Some(DueNotice {
                        id: row.id,
                        subscriber: row.subscriber,
                        created_at: row.created_at.into(),
                        attempts: row.attempts,
                        repo: row.repo,
                        host: row.host,
                        mr: row.mr,
                        notice,
                    }));
                }
                Err(error) => self.set_notice_aside(row.id, &error).await?,
            }
        }
    }

    async fn set_notice_aside(&self, id: Uuid, error: &crate::Error) -> Result<()> {
        tracing::error!(%error, "a notification is set aside");
        // Nothing was sent, so this attempt does not count towards giving up.
        sqlx::query!("update notices set attempts = attempts - 1 where id = $1", id)
            .execute(&self.pool)
            .await?;
        self.postpone_notice(id, SET_ASIDE_FOR, Fault::set_aside(error)).await
    }

    pub async fn postpone_notice(&self, id: Uuid, delay: Duration, fault: Fault) -> Result<()> {
        sqlx::query!(
            "update notices set not_before = now() + $2 * interval '1 second', fault = $3, fault_kind = $4
             where id = $1",
            id,
            delay.as_secs_f64(),
            fault.cause,
            fault.kind as _,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Deletes a notice that was sent, or given up.
    pub async fn delete_notice(&self, id: Uuid) -> Result<()> {
        sqlx::query!("delete from notices where id = $1", id).execute(&self.pool).await?;
        Ok(())
    }
}
