update repos set hooked_at = '2026-01-02', restored_at = '2026-01-01';
update runs set turn = 3, stage = 'prod', trace = '00-0123456789abcdef0123456789abcdef-0123456789abcdef-01'
where status = 'queued';
insert into signing_key (sealed) values (
    '\x01fc1ca6656c709a9482a745ff0a43a9b6b60351978c7d737b5d4d009bc39d26e6d725c567e1998a866bf45f627206f59c81fbb5168c85f48315256fed44cca0'
);
