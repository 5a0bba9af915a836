-- Each master key that a stored value may be sealed with.
alter table master_key rename to master_keys;
alter table master_keys drop singleton, add primary key (key_id);

-- Their versions, as of the last apply.
alter table states add providers json;

-- The queued runs that nothing holds back but the lack of a worker.
create view claimable_runs as
select id, pool, priority, kind, not_before from runs r
where status = 'queued' and not_before <= now()
  and not exists (select from runs where state_id = r.state_id and status = 'running')
  and not exists (select from runs where line_id = r.line_id and status = 'running')
  and not (kind in ('apply', 'rollback', 'test') and exists (
      select from production_lines where repo_id = r.repo_id and is_frozen
  ));

-- A repository's checks for drift belong to its row of merge_requests with the number 0.
create or replace view merge_request_items as
select m.id as mr_id, r.id as repo_id, r.path as repo, r.forge, nullif(m.number, 0) as merge_request,
    m.title as merge_request_title, m.url as merge_request_url, m.author as merge_request_author
from merge_requests m join repos r on r.id = m.repo_id;

alter table repos
    add drift_started_at timestamptz,
    -- Whether the last check could not even find the projects.
    add drift_has_failed boolean not null default false;

-- What the last check of each project found.
create table drift (
    project_id uuid primary key references projects,
    run_id uuid not null references runs,
    verdict json not null,
    since timestamptz not null default now()
);

-- An apply since then may have mended it, so what was found before that is left out.
create view drift_items as
select p.id as project_id, p.repo_id, r.path as repo, p.name as project, d.run_id as run,
    d.verdict ->> 'status' as status, u.changes, d.since, u.finished_at as checked_at
from drift d join projects p on p.id = d.project_id join repos r on r.id = p.repo_id
    join runs u on u.id = d.run_id left join states s on s.id = p.state_id
where p.on_default_branch
  and not exists (select from runs w where w.id = s.writer and w.begun_at > u.created_at);
