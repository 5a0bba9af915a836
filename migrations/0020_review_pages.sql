-- Who asked for a run, who cancelled it, and why Sluice dropped it.
alter table runs add asked_by text, add cancelled_by text, add drop_reason text;

-- Who stored a version that no run wrote. A restore also has its source and its reason.
alter table state_versions add stored_by text, add restored_from integer, add reason text;

-- Why the last check for drift left the project out.
alter table projects add drift_skip text;

-- An apply or a restore may have ended the drift, so a result from before either is left out.
create or replace view drift_items as
select p.id as project_id, p.repo_id, r.path as repo, p.name as project, d.run_id as run,
    d.status, u.changes, d.since, u.finished_at as checked_at,
    (select w.id from runs w where w.id = s.writer and w.kind = 'apply'
        and w.status in ('failed', 'cancelled', 'interrupted')) as unfinished_apply
from drift d join projects p on p.id = d.project_id join repos r on r.id = p.repo_id
    join runs u on u.id = d.run_id left join states s on s.id = p.state_id
where p.on_default_branch
  and not exists (select from runs w where w.id = s.writer and w.begun_at > u.created_at)
  and not exists (
      select from state_versions v
      where v.state_id = s.id and v.version = s.version and v.created_at > u.created_at
  );

-- There are more kinds of attention to rank.
update merge_requests set attention_rank = attention_rank + case
    when attention_rank >= 12 then 3 when attention_rank >= 3 then 1 else 0 end
where attention_rank is not null;

-- The search for resources. It holds no sensitive value, and can be built again from the states.
create table indexed_states (
    state_id uuid primary key references states,
    -- The project through which the state was last read. Its readers may find the resources.
    project_id uuid not null references projects,
    read_at timestamptz not null
);

create table resources (
    id bigint generated always as identity primary key,
    state_id uuid not null references indexed_states,
    address text not null,
    object_id text,
    name text,
    arn text,
    created_by uuid,
    -- The last few applies that changed it, newest first.
    changed_by uuid[] not null default '{}'
);
create index resources_by_state on resources (state_id);

-- A search reads a range of terms in each repository, so it needs no extension.
create table resource_terms (
    repo_id uuid not null,
    term text collate "C" not null,
    resource_id bigint not null,
    primary key (repo_id, term, resource_id)
);
create index resource_terms_by_resource on resource_terms (resource_id);
