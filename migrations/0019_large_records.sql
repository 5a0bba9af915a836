-- A row's `xmin` changes whenever its record does. A standby that takes over can give out the same
-- one again, so the time at which Postgres started is part of the version.
create function record_version(row_xmin xid) returns text language sql stable
    return row_xmin::text || ' ' || extract(epoch from pg_postmaster_start_time())::text;

-- Each reconciliation writes its record anew, and lz4 compresses it several times as fast as the default.
do $$
begin
    alter table merge_requests alter record set compression lz4;
exception when feature_not_supported then
    raise notice 'this Postgres has no lz4, so records keep the default compression';
end $$;
