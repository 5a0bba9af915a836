-- Values are sealed with the tests' master key. The forge is one that no test's server serves.
insert into repos (id, forge, host, forge_id, path) values ('00000000-0000-7000-8000-000000000001', 'gitea', 'sample.test', 7, 'acme/infra');
insert into forge_pauses (forge, until) values ('gitea', '2026-01-01');
insert into merge_requests (id, repo_id, number, is_open, target_branch, created_at) values
    ('00000000-0000-7000-8000-000000000002', '00000000-0000-7000-8000-000000000001', 1, true, 'main', '2026-01-01'),
    ('00000000-0000-7000-8000-000000000003', '00000000-0000-7000-8000-000000000001', 2, true, 'main', '2026-01-02');
insert into boards (mr_id, comment_id) values ('00000000-0000-7000-8000-000000000002', 11);
insert into inbox (mr_id, dedupe, event) values
    ('00000000-0000-7000-8000-000000000002', 'comment 10', null),
    ('00000000-0000-7000-8000-000000000003', 'delivery a', '{"changed": {"head": null}}');
insert into outbox (id, mr_id, priority, message, not_before)
    values ('00000000-0000-7000-8000-000000000009', '00000000-0000-7000-8000-000000000002', 2, '{"acknowledge": {"comment": 10}}', '2026-01-01');
insert into states (id, key, owner_repo, owner_project, gates, release, managed_repo, version, header, writer) values (
    'd5ace856-d8a3-848b-98f6-19e7be96d404', 'managed:00000000-0000-7000-8000-000000000001/default/app',
    '00000000-0000-7000-8000-000000000001', 'app', '{"stage": null, "requirements": [], "pool": "default", "after_merge": false}',
    '{"engine": "opentofu", "version": "1.11.5"}', '00000000-0000-7000-8000-000000000001', 1,
    '{"serial": 1, "lineage": "sample", "version": null, "registries": [], "encrypted": false, "objects": 0, "roots": []}',
    '00000000-0000-7000-8000-000000000006'
);
insert into state_versions (state_id, version, run_id, serial, sealed) values (
    'd5ace856-d8a3-848b-98f6-19e7be96d404', 1, '00000000-0000-7000-8000-000000000006', 1,
    '\x01fc1ca6656c709a941016ddbcb94695fb07233bb6161e98b92a16a7c8f5becc81e2c60f7e9185a971887839de6a65db017acfc64157c0011e118dfd1a65419d64bfd735da630e63ca7e19da9474d5fedeb4c887889aeed9725bc4ce0b3d4165082af3b240f84c188a925e66'
);
insert into projects (id, repo_id, name, name_digest, dir, workspace, state_id, on_default_branch)
    values ('00000000-0000-7000-8000-000000000004', '00000000-0000-7000-8000-000000000001', 'app', sha256('app'), 'app', 'default', 'd5ace856-d8a3-848b-98f6-19e7be96d404', true);
insert into locks (state_id, id, mr_id, project, applied, busy)
    values ('d5ace856-d8a3-848b-98f6-19e7be96d404', '00000000-0000-7000-8000-00000000000a', '00000000-0000-7000-8000-000000000002', 'app', true, false);
insert into lock_line (mr_id, wants, state_ids)
    values ('00000000-0000-7000-8000-000000000003', '{"managed:00000000-0000-7000-8000-000000000001/default/app": "app"}', '{d5ace856-d8a3-848b-98f6-19e7be96d404}');
insert into production_lines (repo_id, line, is_frozen) values ('00000000-0000-7000-8000-000000000001', '{}', false);
insert into runs (id, repo_id, mr_id, project, kind, status, commit, pool, priority, attempt, log_bytes, begun_at, finished_at) values
    ('00000000-0000-7000-8000-000000000005', '00000000-0000-7000-8000-000000000001', '00000000-0000-7000-8000-000000000002', 'app', 'plan', 'succeeded', repeat('a', 40), 'default', 1, 1, 0, null, now()),
    ('00000000-0000-7000-8000-000000000006', '00000000-0000-7000-8000-000000000001', '00000000-0000-7000-8000-000000000002', 'app', 'apply', 'succeeded', repeat('a', 40), 'default', 0, 1, 16, now(), now()),
    ('00000000-0000-7000-8000-000000000007', '00000000-0000-7000-8000-000000000001', '00000000-0000-7000-8000-000000000003', null, 'discover', 'queued', repeat('b', 40), 'default', 0, 0, 0, null, null);
insert into run_logs (run_id, attempt, start, sealed) values (
    '00000000-0000-7000-8000-000000000006', 1, 0,
    '\x01fc1ca6656c709a9425cce5f1d254becf11117fe2a799107112c61c81bf9c618e9186914160474ed02640d152f0a4d6fbb03a0d969be3fd805c454a0875c82167bb'
);
insert into plan_files (run_id, piece, mr_id, sealed) values (
    '00000000-0000-7000-8000-000000000005', 0, '00000000-0000-7000-8000-000000000002',
    '\x01fc1ca6656c709a94cf33695a3c3f9daef4a3317b454e2491b011fdd0a07b428d76d0cff0f5b26269f091df2d840dd3ef37be58f376358c'
);
insert into switchovers (cutover_id, sealed) values (
    '00000000-0000-7000-8000-000000000006',
    '\x01fc1ca6656c709a94a5d11aecc0ab140f81f7a730d29d7b9e46afc5e901ff2be71d4fbd20d9ff71aec8d5bbd1e61564646f15a55900bf63aa9ec6d22fc0ea4492d2eef892b6b817c2d693d3e0b45af34dbe3ccf682964d2a54f6ad0cc47847e8b316e4814ca929c689d4b11'
);
