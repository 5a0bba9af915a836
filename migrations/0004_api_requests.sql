-- A request to /api/plan or /api/apply that names no merge request has a row of merge_requests
-- with a negative number.
create or replace view merge_request_items as
select m.id as mr_id, r.id as repo_id, r.path as repo, r.forge,
    case when m.number > 0 then m.number end as merge_request,
    m.title as merge_request_title, m.url as merge_request_url, m.author as merge_request_author
from merge_requests m join repos r on r.id = m.repo_id;
