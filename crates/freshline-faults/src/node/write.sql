-- Raises the version of the item $1 and of its copy. It then sleeps for $2 seconds, and commits with $3 as its
-- `synchronous_commit`. If $4, the item first moves to its other copy, which may not exist yet.
WITH written AS (
  UPDATE items SET version = version + 1, era = greatest(era, (SELECT now FROM era)), copy_id = copy_id # $4::int
  WHERE id = $1 RETURNING *
), copied AS (
  INSERT INTO copies SELECT copy_id, era, version FROM written
  ON CONFLICT (id) DO UPDATE SET era = excluded.era, version = excluded.version
)
SELECT id, era, version, pg_sleep($2)::text, set_config('synchronous_commit', $3, true) FROM written
