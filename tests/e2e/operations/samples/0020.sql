insert into indexed_states (state_id, project_id, read_at)
select s.id, p.id, now() from states s, projects p order by s.id, p.id limit 1;
insert into resources (state_id, address, object_id) select state_id, 'aws_vpc.main', 'vpc-1' from indexed_states;
insert into resource_terms (repo_id, term, resource_id) select r.id, 'vpc-1', x.id from repos r, resources x;
