-- The W3C traceparent of what caused each.
alter table inbox add trace text;
alter table outbox add trace text;

alter table runs
    add trace text,
    -- The stage whose gates it has passed, for the identity of a project that is not merged yet.
    add stage text,
    -- Repositories take turns: the lowest goes first among runs of one pool and priority.
    add turn bigint not null default 0,
    -- Whether retention has dealt with its log.
    add is_pruned boolean not null default false;
drop index runs_queue;
create index runs_queue on runs (pool, priority, turn, id) where status = 'queued';
create index runs_queue_by_repo on runs (repo_id, pool, priority, turn) where status = 'queued';
create index runs_to_prune on runs (finished_at) where finished_at is not null and not is_pruned;

create or replace view claimable_runs as
select id, pool, priority, kind, not_before, turn from runs r
where status = 'queued' and not_before <= now()
  and not exists (select from runs where state_id = r.state_id and status = 'running')
  and not exists (select from runs where line_id = r.line_id and status = 'running')
  and not (kind in ('apply', 'rollback', 'test') and exists (
      select from production_lines where repo_id = r.repo_id and is_frozen
  ));

alter table repos
    -- When a webhook last came for one of its merge requests, to the minute.
    add hooked_at timestamptz,
    -- A command from before a restore may have been carried out already.
    add restored_at timestamptz;

-- The RSA key, in PKCS #8, that signs runs' identities.
create table signing_key (
    singleton boolean primary key default true check (singleton),
    sealed bytea not null
);
