//! The checks of a default branch: starting them after its discovery, and storing what they find.

use std::collections::HashMap;

use sluice_model::discovery::FoundProject;
use sluice_model::engine::Release;
use sluice_model::notifications::NoticeKind;
use sluice_model::run::{DiscoverTask, Discovered, DriftTask, Outcome, Output, Source, Task};
use sluice_model::state::StateKey;
use sluice_reconcile::default_branch::PendingChanges;
use sluice_reconcile::default_branch::checks::{self, AfterChange, DriftFacts, DriftResult};
use sluice_reconcile::{Message, MrRecord, Urgency};
use sqlx::types::Json;
use uuid::Uuid;

use super::catalog;
use crate::api::{Counts, DriftSkip, DriftStatus};
use crate::db::advisory::lock_shared_tables;
use crate::db::codec::{RawJson, digest, json, unwrap_json};
use crate::merge_requests::outbox;
use crate::runs::queue;
use crate::{Notice, Result, Store, Tx, states};

impl Store {
    /// Handles the end of a run of the default branch: a discovery, or a project's check.
    pub(crate) async fn default_branch_run_ended(
        &self,
        tx: &mut Tx,
        repo: Uuid,
        mr: Uuid,
        run: Uuid,
        outcome: &Outcome,
    ) -> Result<()> {
        let row = sqlx::query!(
            r#"select task as "task!: RawJson", changes as "changes: Json<Counts>" from runs where id = $1"#,
            run,
        )
        .fetch_one(&mut **tx)
        .await?;
        let task: Task = row.task.document("runs", run)?;
        let event = match (&task, outcome) {
            (Task::Discover(task), Outcome::Finished(Output::Discover(found))) => {
                lock_shared_tables(tx).await?;
                catalog::store_catalog(tx, repo, run, &found.discovery).await?;
                if task.request.is_for_drift {
                    check_for_drift(tx, repo, mr, task, found).await?;
                } else {
                    check_changes(tx, repo, mr, task, found).await?;
                }
                set_discovery_failed(tx, repo, false).await?;
                None
            }
            (Task::Discover(_), Outcome::Failed(_)) => {
                set_discovery_failed(tx, repo, true).await?.then_some(NoticeKind::DriftFailed)
            }
            (Task::Drift(task), _) => {
                lock_shared_tables(tx).await?;
                store_result(tx, repo, run, task, outcome).await?
            }
            _ => None,
        };
        let Some(event) = event else { return Ok(()) };
        let project = task.project().map(|project_task| project_task.project.id.name.clone());
        let changes = unwrap_json(row.changes)
            .filter(|_| matches!(event, NoticeKind::DriftFound | NoticeKind::ChangesPending));
        let notice = Notice { project, run: Some(run), changes, ..event.into() };
        self.notify(tx, repo, None, &notice).await
    }

    /// What the last check has found for each of the projects `names`, if that is still to apply.
    pub async fn pending_changes(
        &self,
        repo: Uuid,
        names: &[&str],
    ) -> Result<HashMap<String, PendingChanges>> {
        let mut all = HashMap::new();
        if names.is_empty() {
            return Ok(all);
        }
        let rows = sqlx::query!(
            r#"select p.name as project, d.run_id as run, d.status = 'drifted' as "is_drift!",
                   not exists (select from drift_items where project_id = p.id) as "is_overtaken!"
               from drift d join projects p on p.id = d.project_id
               where p.repo_id = $1 and p.name = any($2) and d.status in ('pending', 'drifted')"#,
            repo,
            names as &[&str],
        );
        for row in rows.fetch_all(&self.pool).await? {
            // A check's damaged row must not hold up a merge request's comment.
            let outcome = self.outcome(row.run).await.ok().flatten();
            if let Some(planned) = outcome.as_ref().and_then(Outcome::planned) {
                let fingerprints = planned.review.fingerprints.clone();
                let pending = PendingChanges {
                    run: row.run,
                    is_drift: row.is_drift,
                    is_overtaken: row.is_overtaken,
                    fingerprints,
                };
                all.insert(row.project, pending);
            }
        }
        Ok(all)
    }
}

/// Returns the id of the row of `merge_requests` to which the default branch's runs belong. The
/// row stays locked until `tx` ends.
pub(super) async fn default_branch_row(tx: &mut Tx, repo: Uuid) -> Result<Uuid> {
    Ok(sqlx::query_scalar!(
        "insert into merge_requests (id, repo_id, kind, title)
         values ($1, $2, 'default_branch', 'The default branch')
         on conflict (repo_id) where kind = 'default_branch' do update set title = excluded.title
         returning id",
        Uuid::now_v7(),
        repo,
    )
    .fetch_one(&mut **tx)
    .await?)
}

/// Returns whether the value has changed.
async fn set_discovery_failed(tx: &mut Tx, repo: Uuid, has_failed: bool) -> Result<bool> {
    let updated = sqlx::query!(
        "update repos set drift_has_failed = $2 where id = $1 and drift_has_failed <> $2",
        repo,
        has_failed,
    )
    .execute(&mut **tx)
    .await?;
    Ok(updated.rows_affected() > 0)
}

/// What is known about the state of each project, by the project's name.
async fn load_facts(tx: &mut Tx, repo: Uuid) -> Result<HashMap<String, DriftFacts>> {
    let rows = sqlx::query!(
        r#"select p.name, s.release as "release: Json<Release>", s.version is not null as "is_stored!",
               coalesce(l.applied or l.busy, false) as "is_ahead!", l.id as "lock?", s.matching_code
           from projects p join states s on s.id = p.state_id left join locks l on l.state_id = s.id
           where p.repo_id = $1"#,
        repo,
    );
    let rows = rows.fetch_all(&mut **tx).await?.into_iter();
    let all = rows.map(|row| {
        let facts = DriftFacts {
            release: unwrap_json(row.release),
            is_stored: row.is_stored,
            is_ahead: row.is_ahead,
            lock: row.lock,
            holders_code: None,
            matching_code: row.matching_code,
        };
        (row.name, facts)
    });
    Ok(all.collect())
}

/// Sets `holders_code` for those of `found` that are locked, and applied after the merge.
async fn add_holders_code(
    tx: &mut Tx,
    found: &[FoundProject],
    states: &mut HashMap<String, DriftFacts>,
) -> Result<()> {
    let after_merge = found.iter().filter(|found| found.project_rules.after_merge);
    let locks = after_merge.filter_map(|found| {
        let name = &found.project.id.name;
        Some((states.get(name)?.lock?, name))
    });
    let names: HashMap<_, _> = locks.collect();
    if names.is_empty() {
        return Ok(());
    }
    let holders = sqlx::query!(
        r#"select m.id, m.record as "record!: RawJson", held.locks as "locks!"
           from (select mr_id, array_agg(id) as locks from locks where id = any($1) group by mr_id) held
               join merge_requests m on m.id = held.mr_id"#,
        &Vec::from_iter(names.keys().copied()),
    );
    for holder in holders.fetch_all(&mut **tx).await? {
        // A damaged record applies nothing, so the check need not wait for it.
        let Ok(record) = holder.record.document::<MrRecord>("merge_requests", holder.id) else {
            continue;
        };
        for name in holder.locks.iter().filter_map(|lock| names.get(lock)) {
            if let Some(facts) = states.get_mut(*name) {
                facts.holders_code = record.code_digest_of(name).cloned();
            }
        }
    }
    Ok(())
}

/// Queues a check for each discovered project, and forgets the drift of all other projects.
async fn check_for_drift(
    tx: &mut Tx,
    repo: Uuid,
    mr: Uuid,
    task: &DiscoverTask,
    Discovered { base, discovery, .. }: &Discovered,
) -> Result<()> {
    let source = Source { refs: task.refs.clone(), base: base.clone() };
    let mut states = load_facts(tx, repo).await?;
    let (mut names, mut skips, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    for found in &discovery.found {
        let name = found.project.id.name.as_str();
        let facts = states.remove(name).unwrap_or_default();
        if checks::may_have_drifted(found, &facts) {
            runs.push(checks::check(Uuid::now_v7(), found, &source, &facts, false));
            skips.push(None);
        } else {
            skips.push(Some(if facts.is_ahead {
                DriftSkip::AppliedUnmerged
            } else {
                DriftSkip::NeverApplied
            }));
        }
        names.push(name);
    }
    queue::enqueue(tx, repo, mr, &runs).await?;
    sqlx::query!(
        "with found as (select * from unnest($2::text[], $3::text[]) as f(name, skip)), skips as (
             select p.id, case when f.name is null then $4 else f.skip end as skip
             from projects p left join found f using (name) where p.repo_id = $1
         ), noted as (
             update projects p set drift_skip = s.skip from skips s
             where p.id = s.id and p.drift_skip is distinct from s.skip
         )
         delete from drift d using skips s where s.id = d.project_id and s.skip = $4 and d.status <> 'pending'",
        repo,
        &names as &[&str],
        &skips as &[Option<DriftSkip>],
        DriftSkip::TurnedOff as DriftSkip,
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Queues a check for each project that a push has changed, or whose check was due.
async fn check_changes(
    tx: &mut Tx,
    repo: Uuid,
    mr: Uuid,
    task: &DiscoverTask,
    Discovered { base, discovery, .. }: &Discovered,
) -> Result<()> {
    let due = Vec::from_iter(task.request.keep.iter().map(|id| id.name.as_str()));
    let is_wanted = task.request.rules.plans_pushes(&task.refs.default_branch);
    let source = Source { refs: task.refs.clone(), base: base.clone() };
    let mut states =
        if discovery.found.is_empty() { HashMap::new() } else { load_facts(tx, repo).await? };
    add_holders_code(tx, &discovery.found, &mut states).await?;
    let (mut runs, mut matching, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for found in discovery.found.iter().filter(|found| is_wanted && found.autoplan) {
        let name = found.project.id.name.as_str();
        let facts = states.remove(name).unwrap_or_default();
        match facts.after_change(found) {
            AfterChange::NothingPending => matching.push(name),
            AfterChange::WaitFor(lock) => waiting.push((name, lock)),
            AfterChange::Check => {
                runs.push(checks::check(Uuid::now_v7(), found, &source, &facts, true));
            }
        }
    }
    queue::enqueue(tx, repo, mr, &runs).await?;
    let (waiting, locks): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
    sqlx::query!(
        "with watched as (update repos set watched_commit = $2 where id = $1), reverted as (
             delete from drift d using projects p
             where p.id = d.project_id and p.repo_id = $1 and p.name = any($3)
               and d.status in ('pending', 'failed')
         )
         update projects p
         set is_check_due = false, check_after_lock = coalesce(
             (select lock from unnest($5::text[], $6::uuid[]) as w(name, lock) where w.name = p.name),
             check_after_lock
         )
         where repo_id = $1 and (name = any($4) or name = any($5))",
        repo,
        base.as_str(),
        &matching as &[&str],
        &due as &[&str],
        &waiting as &[&str],
        &locks,
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Stores the result of a project's check, and returns the notification that it calls for. The
/// result is ignored if an apply has changed the state since the check was queued.
async fn store_result(
    tx: &mut Tx,
    repo: Uuid,
    run: Uuid,
    task: &DriftTask,
    outcome: &Outcome,
) -> Result<Option<NoticeKind>> {
    let name = &task.project_task.project.id.name;
    let before = sqlx::query!(
        r#"select p.id as project_id, s.key as "key?", d.verdict as "verdict?: Json<DriftResult>",
               exists (select from drift_items where project_id = p.id and status = 'pending') as "is_pending!",
               coalesce(d.status = 'drifted' and d.code_digest = $4, false) as "had_drifted!",
               coalesce(s.matching_code <> '{}' and $4 <> all(s.matching_code), false) as "has_new_code!",
               (select id from locks where state_id = p.state_id and (applied or busy)) as lock_ahead,
               exists (
                   select from runs
                   where id = s.writer and begun_at > (select created_at from runs where id = $3)
               ) as "is_overtaken!"
           from projects p left join drift d on d.project_id = p.id left join states s on s.id = p.state_id
           where p.repo_id = $1 and p.name_digest = $2 and coalesce(d.run_id < $3, true)"#,
        repo,
        digest(name),
        run,
        task.code_digest,
    )
    .fetch_optional(&mut **tx)
    .await?;
    let (Some(before), Some(verdict)) = (before, DriftResult::of(outcome)) else { return Ok(None) };
    if before.lock_ahead.is_some() || before.is_overtaken {
        if task.follows_change {
            check_after(tx, before.project_id, before.lock_ahead).await?;
        }
        return Ok(None);
    }
    let has_changed = verdict.differs_from(unwrap_json(before.verdict).as_ref());
    // A check for drift can overtake the check that follows a push.
    let follows_change = task.follows_change || before.has_new_code;
    let (status, event) = match verdict {
        DriftResult::Clean => (DriftStatus::Clean, NoticeKind::DriftCleared),
        DriftResult::Drifted { .. }
            if (follows_change && !before.had_drifted) || before.is_pending =>
        {
            (DriftStatus::Pending, NoticeKind::ChangesPending)
        }
        DriftResult::Drifted { .. } => (DriftStatus::Drifted, NoticeKind::DriftFound),
        DriftResult::Failed => (DriftStatus::Failed, NoticeKind::DriftFailed),
    };
    sqlx::query!(
        "with checked as (update projects set drift_skip = null where id = $1 and drift_skip is not null)
         insert into drift (project_id, run_id, verdict, status, code_digest)
         values ($1, $2, $3::text::json, $4, $6)
         on conflict (project_id) do update
         set run_id = excluded.run_id, verdict = excluded.verdict, status = excluded.status,
             code_digest = excluded.code_digest, since = case when $5 then now() else drift.since end",
        before.project_id,
        run,
        json(&verdict)?,
        status as DriftStatus,
        has_changed,
        task.code_digest,
    )
    .execute(&mut **tx)
    .await?;
    if status == DriftStatus::Clean {
        let matching = before.key.map(StateKey::from_stored).zip(task.code_digest.clone());
        states::add_matching_code(tx, matching.as_slice()).await?;
    }
    if has_changed || status != DriftStatus::Clean {
        update_comments(tx, repo, name).await?;
    }
    Ok(has_changed.then_some(event))
}

/// Has the project checked again once `lock` is freed, or else at once.
async fn check_after(tx: &mut Tx, project: Uuid, lock: Option<Uuid>) -> Result<()> {
    let lock = lock.unwrap_or_default();
    sqlx::query!("update projects set check_after_lock = $2 where id = $1", project, lock)
        .execute(&mut **tx)
        .await?;
    Ok(())
}

/// The comment of each open merge request that has planned the project marks what is not its own.
async fn update_comments(tx: &mut Tx, repo: Uuid, project: &str) -> Result<()> {
    let mrs = sqlx::query_scalar!(
        "select m.id from merge_requests m join summary_comments c on c.mr_id = m.id
         where m.repo_id = $1 and m.is_open
           and exists (select from runs where mr_id = m.id and project = $2)",
        repo,
        project,
    );
    for mr in mrs.fetch_all(&mut **tx).await? {
        outbox::enqueue(&mut **tx, mr, &Message::SummaryComment(Urgency::Soon)).await?;
    }
    Ok(())
}
