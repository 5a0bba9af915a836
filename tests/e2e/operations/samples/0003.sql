update states set providers = '{}';
insert into merge_requests (id, repo_id, number, title) values ('00000000-0000-7000-8000-00000000000e', '00000000-0000-7000-8000-000000000001', 0, 'Check for drift');
insert into runs (id, repo_id, mr_id, project, kind, status, commit, pool, priority, finished_at)
    values ('00000000-0000-7000-8000-00000000000f', '00000000-0000-7000-8000-000000000001', '00000000-0000-7000-8000-00000000000e', 'app', 'drift', 'failed', repeat('a', 40), 'default', 2, now());
insert into drift (project_id, run_id, verdict) values ('00000000-0000-7000-8000-000000000004', '00000000-0000-7000-8000-00000000000f', '{"status": "failed"}');
