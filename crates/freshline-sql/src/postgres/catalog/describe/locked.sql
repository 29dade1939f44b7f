-- Preparing a statement locks each relation that it reads, through every view, until the transaction ends.
-- The system's own relations are left out, since the driver and this statement read some.
SELECT json_build_array(
  coalesce(array_agg(relation::bigint), '{}'), coalesce(bool_or(mode <> 'AccessShareLock'), false))::text
FROM pg_locks JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
