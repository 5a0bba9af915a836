-- The same records, under the new compression.
update merge_requests set record = record::text::json;
